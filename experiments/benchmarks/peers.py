"""Trains a PyTorch peer. It runs in a process of its own, so that its threads and JAX's never meet."""

import time
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_map

from experiments.benchmarks import ports
from experiments.benchmarks.ports import Tree


class _Pythae(nn.Module):
    """pythae's β-VAE, with our networks."""

    def __init__(self, weights: Tree, side: int) -> None:
        from pythae.models import BetaVAE, BetaVAEConfig
        from pythae.models.base.base_utils import ModelOutput
        from pythae.models.nn import BaseDecoder, BaseEncoder

        class Encoder(ports.Encoder, BaseEncoder):
            def forward(self, x: Tensor) -> Any:
                mean, log_variance = super().forward(x)
                return ModelOutput(embedding=mean, log_covariance=log_variance)

        class Decoder(ports.Decoder, BaseDecoder):
            def forward(self, z: Tensor) -> Any:
                return ModelOutput(reconstruction=super().forward(z).sigmoid())

        super().__init__()
        config = BetaVAEConfig(beta=4, reconstruction_loss="bce")
        self.model = BetaVAE(config, Encoder(weights["encoder"]), Decoder(weights["decoder"], side))

    def forward(self, batch: Tree) -> Tensor:
        return self.model({"data": ports.images(batch)}).loss


class _MMSA(nn.Module):
    """One of MMSA's models with its settings for CMU-MOSI, which are also ours."""

    def __init__(self, name: str, device: str) -> None:
        from MMSA import get_config_regression
        from MMSA.models.AMIO import AMIO

        super().__init__()
        self.settings = get_config_regression(name, "mosi")
        self.settings.update(train_mode="regression", device=device, seq_lens=(50, 50, 50))
        self.model = AMIO(self.settings)

    def forward(self, batch: Tree) -> Tensor:
        text, *others = (values for values, _ in batch["inputs"])
        if self.settings.need_normalized and not self.settings.need_data_aligned:
            others = [x.mean(dim=1, keepdim=True) for x in others]
        return nn.functional.l1_loss(self.model(text, *others)["M"][:, 0], batch["label"])


def port_loss(weights: Tree, batch: Tree) -> float:
    port = ports.VAE(weights, batch["x"].shape[2]) if "x" in batch else ports.MRLNS(weights)
    return port(tree_map(torch.tensor, batch)).item()


_loaded: dict[str, Any] = {}


def load(peer: str, model: str, weights: Tree, data: Tree, device: str) -> None:
    """Makes this process's model."""
    torch.set_flush_denormal(True)  # as XLA does
    torch.backends.cudnn.allow_tf32 = False  # Both sides compute in float32.
    if peer == "MMSA":
        module: nn.Module = _MMSA(model, device)
    elif "x" in data:
        module = (ports.VAE if peer == "port" else _Pythae)(weights, data["x"].shape[1])
    else:
        module = ports.MRLNS(weights)
    optimizer = torch.optim.Adam(module.to(device).parameters(), 1e-3)
    on_device = tree_map(lambda x: torch.tensor(x, device=device), data)
    _loaded.update(module=module, optimizer=optimizer, data=on_device)


def train(rows: np.ndarray, threads: int) -> float:
    """Returns the seconds that the steps on `rows` take. The data is on the device, with no DataLoader."""
    torch.set_num_threads(threads)
    module, optimizer, data = (_loaded[name] for name in ("module", "optimizer", "data"))
    began = time.perf_counter()
    for step in torch.tensor(rows, device=next(module.parameters()).device):
        optimizer.zero_grad()
        loss = module(tree_map(lambda x, step=step: x[step], data))
        loss.backward()
        optimizer.step()
    loss.item()  # Waits for the device.
    return time.perf_counter() - began
