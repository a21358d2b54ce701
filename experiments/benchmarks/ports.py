"""Eager PyTorch ports of the models that no package has. Each starts from our weights, and gives our loss."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

Tree = Any


def _filled(layer: nn.Module, kernel: np.ndarray, bias: np.ndarray) -> nn.Module:
    layer.load_state_dict({"weight": torch.tensor(kernel), "bias": torch.tensor(bias)})
    return layer


def _mlp(weights: Tree, index: Any = ...) -> nn.Sequential:
    """Copies the layers `hidden_0`, `hidden_1`, … and `output`. `index` picks one from a stack of MLPs."""
    layers = []
    for own in (weights[name] for name in sorted(weights)):
        kernel = own["kernel"][index]
        layers += [_filled(nn.Linear(*kernel.shape), kernel.T, own["bias"][index]), nn.ReLU()]
    return nn.Sequential(*layers[:-1])


def _conv(weights: Tree, block: int = 1) -> nn.Module:
    """Our 2×2 convolution over blocks of pixels is a strided one over the pixels."""
    outputs = len(weights["bias"])
    kernel = weights["kernel"].reshape(2, 2, block, block, -1, outputs).transpose(5, 4, 0, 2, 1, 3)
    layer = nn.Conv2d(kernel.shape[1], outputs, 2 * block, block)
    return _filled(layer, kernel.reshape(outputs, -1, 2 * block, 2 * block), weights["bias"])


def _upsampling(weights: Tree, block: int) -> nn.Sequential:
    """PyTorch orders a block's values by channel first."""
    order = np.arange(len(weights["bias"])).reshape(block**2, -1).T.ravel()
    return nn.Sequential(_conv({name: w[..., order] for name, w in weights.items()}), nn.PixelShuffle(block))


class Encoder(nn.Module):
    def __init__(self, weights: Tree) -> None:
        super().__init__()
        names = ["first", *sorted(name for name in weights if name.startswith("halving")), "last"]
        convolutions = [weights[name] for name in names if name in weights]
        blocks = [4, *[2] * (len(convolutions) - 2), 1]
        self.convolutions = nn.ModuleList(map(_conv, convolutions, blocks))
        self.dense = _mlp(weights.get("dense", weights))

    def forward(self, x: Tensor) -> Sequence[Tensor]:
        x = x.permute(0, 3, 1, 2)
        for layer in self.convolutions:
            extra = -x.shape[-1] % layer.stride[0]  # type: ignore[index,operator]
            x = F.relu(layer(F.pad(x, (0, extra, 0, extra)) if extra else x))
        return self.dense(x.permute(0, 2, 3, 1).flatten(1)).chunk(2, dim=1)


class Decoder(nn.Module):
    """Returns the logits of square images with this `side`, flattened."""

    def __init__(self, weights: Tree, side: int) -> None:
        super().__init__()
        names = [*sorted((name for name in weights if name.startswith("doubling")), reverse=True), "last"]
        convolutions = [weights[name] for name in names if name in weights]
        self.dense, self.side = _mlp(weights.get("dense", weights)), side
        self.width = convolutions[0]["kernel"].shape[2] if convolutions else 0
        self.convolutions = nn.ModuleList(map(_upsampling, convolutions, [2] * (len(convolutions) - 1) + [4]))

    def forward(self, z: Tensor) -> Tensor:
        x = self.dense(z)
        if not self.convolutions:
            return x
        x = x.view(len(x), -1, int((x.shape[1] // self.width) ** 0.5), self.width).permute(0, 3, 1, 2)
        for layer in self.convolutions:
            x = layer(F.relu(x)[..., : self.side // 4 + 1, : self.side // 4 + 1])
        return x.permute(0, 2, 3, 1).flatten(1)


def images(batch: Mapping[str, Tensor]) -> Tensor:
    """Converts 2×B images of bytes to 2B×H×W×C in [0, 1]."""
    x = batch["x"]
    return x.view(-1, *x.shape[2:4], x[0, 0, 0, 0].numel()) / 255


class VAE(nn.Module):
    """NestedVAE if the weights have a nested encoder, and otherwise β-VAE. β is at its peak."""

    def __init__(self, weights: Tree, side: int) -> None:
        super().__init__()
        self.encoder, self.decoder = Encoder(weights["encoder"]), Decoder(weights["decoder"], side)
        nested = [weights[name] for name in ("nested_encoder", "nested_decoder") if name in weights]
        self.nested = nn.ModuleList(map(_mlp, nested))

    def forward(self, batch: Mapping[str, Tensor]) -> Tensor:
        def sample(name: str, mean: Tensor, log_variance: Tensor) -> Tensor:
            noise = batch[name] if name in batch else torch.randn_like(mean)
            return mean + (0.5 * log_variance).exp() * noise

        x = images(batch)
        mean, log_variance = self.encoder(x)
        logits = self.decoder(sample("noise", mean, log_variance))
        error = F.binary_cross_entropy_with_logits(logits, x.flatten(1), reduction="sum")
        kl = 0.5 * (mean**2 + log_variance.exp() - log_variance - 1).sum()
        if not self.nested:
            return (error + 4 * kl) / len(x)
        guess = self.nested[1](sample("nested_noise", *self.nested[0](mean).chunk(2, dim=1)))
        return (error + kl + F.mse_loss(guess, mean.roll(len(x) // 2, 0), reduction="sum")) / len(x)


class _TorchExtractor(nn.Module):
    def __init__(self, weights: Tree) -> None:
        super().__init__()
        self.shared = _mlp(weights["shared"])
        self.specific = nn.ModuleList(_mlp(weights["private"], m) for m in range(2))

    def forward(self, inputs: Sequence[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
        return [self.shared(x) for x in inputs], [f(x) for f, x in zip(self.specific, inputs, strict=True)]


class MRLNS(nn.Module):
    """The whole objective, for two modalities and two classes."""

    def __init__(self, weights: Tree) -> None:
        super().__init__()
        self.extractor, self.complement = (
            _TorchExtractor(weights["extractor"]),
            _TorchExtractor(weights["complement"]),
        )
        self.predictor = _mlp(weights["predictor"]["layers"])
        self.invariant = nn.ModuleList(_mlp(weights["invariant_heads"], m) for m in range(2))
        self.specific = nn.ModuleList(_mlp(weights["specific_heads"], m) for m in range(2))

    def forward(self, batch: Tree) -> Tensor:
        def error(logits: Tensor) -> Tensor:
            return F.binary_cross_entropy_with_logits(logits, y)

        def closeness(logits: Tensor, to: Tensor) -> Tensor:
            return (1 / (0.01 + (logits.sigmoid() - to).abs())).mean()

        y = batch["label"][:, None].float()
        (r_i, r_s), (c_i, c_s) = self.extractor(batch["inputs"]), self.complement(batch["inputs"])
        loss = error(self.predictor(torch.cat(r_i + r_s, dim=1)))
        for m, (f_i, f_s) in enumerate(zip(self.invariant, self.specific, strict=True)):
            fit, miss, own = error(f_i(r_i[m])), closeness(f_i(c_i[m]), y), f_s(r_s[m])
            loss = loss + fit + error(own) + miss + closeness(f_s(c_s[m]), y)
            loss = loss + fit * miss + closeness(f_s(c_s[1 - m]), own.sigmoid())
        return loss
