"""Runs models of `transformers` and `sentence-transformers`. Only this module imports PyTorch."""

import contextlib
import json
import re
import warnings
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from PIL import Image

# By its short name, version 5.15 offers this only beside torchvision, which it does not need.
from transformers.models.auto.image_processing_auto import AutoImageProcessor

from fit_jax.data import images, sounds

_LOCAL: dict[str, Any] = {"local_files_only": True, "trust_remote_code": False}
_WEIGHTS: dict[str, Any] = {"use_safetensors": True, "dtype": torch.float32}
_MAX_ASPECT = 200  # A processor scales the shorter side up, so a thinner image could take gigabytes.
_LEAST_SECONDS, _WINDOW_SECONDS = 0.1, 30
_BATCH_CELLS = 2**21  # of the inputs that pass through a network together
_TEXT_MODULES = {"Transformer", "StaticEmbedding", "Pooling", "Dense", "LayerNorm", "Normalize"}
_HUB_KERNEL = re.compile(r'_implementation\w*": (?:{[^}]*)?"([^"]*/[^"]*)"')

Inputs = dict[str, torch.Tensor]


class FrozenNetwork(ABC):
    """Embeds the cells of one column. `prepared` reads one cell, and `embedded` takes several of those."""

    @abstractmethod
    def __init__(self, folder: Path) -> None: ...

    @abstractmethod
    def prepared(self, cell: Any) -> Any:
        """Raises `ValueError` for a cell that cannot be read."""

    @abstractmethod
    def embedded(self, prepared: Sequence[Any]) -> np.ndarray: ...

    @abstractmethod
    def example(self) -> Any:
        """Returns what `prepared` would for some cell."""


def loaded(kind: str, folder: Path) -> FrozenNetwork:
    """Returns the network for `image`, `audio` or `text`, once it has embedded an example."""
    _refuse_own_code(folder)
    with _quiet():
        network = _NETWORKS[kind](folder)
        first, second = (network.embedded([network.example()]) for _ in range(2))
    if not np.isfinite(first).all():
        raise ValueError("its files lack weights that it needs")
    if np.abs(first - second).max() > 1e-3 * np.abs(first).max():
        raise ValueError("its output is random")
    return network


@contextlib.contextmanager
def _quiet() -> Iterator[None]:
    """Hides the list of unused weights, which any model with a head has."""
    logging = transformers.utils.logging
    level, bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        yield
    finally:
        logging.set_verbosity(level)
        if bars:
            logging.enable_progress_bar()


def _device() -> torch.device:
    return torch.accelerator.current_accelerator(check_available=True) or torch.device("cpu")


def _spoil(model: Any, report: dict[str, Any]) -> None:
    """Weights that the files lack start at random. As NaN, they show in any output that they reach."""
    for name, weights in model.named_parameters():
        if name in report["missing_keys"]:
            weights.data.fill_(torch.nan)


def _model(folder: Path) -> Any:
    model, report = transformers.AutoModel.from_pretrained(
        folder, output_loading_info=True, **_LOCAL, **_WEIGHTS
    )
    _spoil(model, report)
    return model.eval()


class _Batched(FrozenNetwork):
    """Only inputs of one shape share a batch. Nothing is padded, so no row depends on another."""

    @abstractmethod
    def _pooled(self, batch: Inputs) -> torch.Tensor: ...

    @torch.inference_mode()
    def _vectors(self, inputs: Sequence[Inputs]) -> np.ndarray:
        by_shape: dict[Any, list[int]] = {}
        for place, own in enumerate(inputs):
            by_shape.setdefault(tuple(x.shape for x in own.values()), []).append(place)
        vectors: dict[int, np.ndarray] = {}
        for shapes, places in by_shape.items():
            size = max(1, _BATCH_CELLS // sum(shape.numel() for shape in shapes))
            for rows in (places[first : first + size] for first in range(0, len(places), size)):
                batch = {name: torch.cat([inputs[r][name] for r in rows]) for name in inputs[rows[0]]}
                found = self._pooled({name: x.to(_device()) for name, x in batch.items()})
                vectors.update(zip(rows, found.flatten(1).cpu().numpy(), strict=True))
        return np.stack([vectors[place] for place in range(len(inputs))])


class ImageNetwork(_Batched):
    """Gives the model's pooled output. Without one it gives its class token, or else the mean of all."""

    def __init__(self, folder: Path) -> None:
        # Pillow gives the same pixels whether or not torchvision is installed.
        self._processor = AutoImageProcessor.from_pretrained(folder, backend="pil", **_LOCAL)
        self._model = _model(folder).to(_device())
        names = [name for name, _ in self._model.named_parameters()]
        self._has_class_token = any(name.endswith(("cls_token", "class_embedding")) for name in names)
        # A ViT that was saved as a classifier has no weights for its pooler.
        pooler = [w for name, w in self._model.named_parameters() if name.startswith("pooler.")]
        self._has_pooler = not any(weights.isnan().any() for weights in pooler)

    def prepared(self, cell: Any) -> Inputs:
        image = images.opened(cell)
        if max(image.size) > _MAX_ASPECT * min(image.size):
            raise ValueError(f"{cell} has one side over {_MAX_ASPECT} times as long as the other. Crop it.")
        return self._inputs(images.on_white(images.eight_bits(image)).convert("RGB"))

    def embedded(self, prepared: Sequence[Inputs]) -> np.ndarray:
        return self._vectors(prepared)

    def example(self) -> Inputs:
        return self._inputs(Image.radial_gradient("L").convert("RGB"))

    def _inputs(self, image: Image.Image) -> Inputs:
        return dict(self._processor(images=image, return_tensors="pt"))

    def _pooled(self, batch: Inputs) -> torch.Tensor:
        output = getattr(self._model, "get_image_features", self._model)(**batch)  # as CLIP has
        if self._has_pooler and output.get("pooler_output") is not None:
            return output.pooler_output
        states = output.last_hidden_state
        if states.ndim == 4:
            return states.mean(dim=(2, 3))
        return states[:, 0] if self._has_class_token else states.mean(dim=1)


class SoundNetwork(_Batched):
    """Gives the model's pooled output. A speech model has none, and gives the mean over layers and time.

    A clip that is longer than the model reads is cut into equal windows, whose vectors are averaged.
    """

    def __init__(self, folder: Path) -> None:
        self._extractor = transformers.AutoFeatureExtractor.from_pretrained(folder, **_LOCAL)
        self._rate, model = self._extractor.sampling_rate, _model(folder)
        self._model = (model.get_encoder() if model.config.is_encoder_decoder else model).to(_device())
        self._positions = self._model.embed_positions.weight if model.config.model_type == "whisper" else None
        seconds = getattr(self._extractor, "chunk_length", _WINDOW_SECONDS)
        if frames := getattr(self._extractor, "max_length", None):  # AST counts frames of 10 milliseconds.
            seconds = frames / 100
        self._window = int(seconds * self._rate)

    def prepared(self, cell: Any) -> Any:
        """Returns a file's windows. Their features are about as large as the wave."""
        return self._windows(sounds.decoded(cell, self._rate))

    def embedded(self, prepared: Sequence[list[Inputs]]) -> np.ndarray:
        vectors = self._vectors([window for windows in prepared for window in windows])
        ends = np.cumsum([len(windows) for windows in prepared])
        return np.stack([own.mean(axis=0) for own in np.split(vectors, ends[:-1])])

    def example(self) -> list[Inputs]:
        return self._windows(np.sin(np.arange(self._rate // 2, dtype=np.float32)))

    def _windows(self, wave: np.ndarray) -> list[Inputs]:
        wave = np.pad(wave, (0, max(0, int(_LEAST_SECONDS * self._rate) - len(wave))))
        return [self._inputs(part) for part in np.array_split(wave, -(-len(wave) // self._window))]

    def _inputs(self, wave: np.ndarray) -> Inputs:
        options = {}
        if self._positions is not None:  # Whisper takes an even number of frames.
            wave = np.pad(wave, (0, -len(wave) % (2 * self._extractor.hop_length)))
            options = {"padding": "longest"}
        return dict(self._extractor(wave, sampling_rate=self._rate, return_tensors="pt", **options))

    def _pooled(self, batch: Inputs) -> torch.Tensor:
        if self._positions is not None:
            # Whisper would pad each clip to 30 seconds. With only its first positions, it need not.
            steps = self._model.config.max_source_positions = batch["input_features"].shape[-1] // 2
            self._model.embed_positions = torch.nn.Embedding.from_pretrained(self._positions[:steps])
        output = self._model(**batch, output_hidden_states=True)
        if output.get("pooler_output") is not None:
            return output.pooler_output
        return torch.stack([layer.mean(dim=1) for layer in output.hidden_states[1:]]).mean(dim=0)


class TextNetwork(FrozenNetwork):
    """Gives what `SentenceTransformer.encode` does, which is the mean token if the files name no pooling."""

    def __init__(self, folder: Path) -> None:
        from sentence_transformers import SentenceTransformer

        self._model = SentenceTransformer(
            str(folder), device=str(_device()), model_kwargs=dict(_WEIGHTS), **_LOCAL
        )
        self._limit = None
        if (inner := self._model.transformers_model) is not None:
            # `sentence-transformers` does not say which weights were missing.
            _spoil(
                inner,
                type(inner).from_pretrained(inner.name_or_path, output_loading_info=True, **_WEIGHTS)[1],
            )
            self._limit, tokenizer = self._model.max_seq_length, self._model.tokenizer
            tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token

    def prepared(self, cell: str) -> str:
        return cell.encode(errors="replace").decode()

    def embedded(self, prepared: Sequence[str]) -> np.ndarray:
        if self._limit:
            tokens = self._model.tokenizer(list(prepared), truncation=True, max_length=self._limit + 1)
            if max(map(len, tokens["input_ids"])) > self._limit:
                warnings.warn(
                    f"The encoder reads only the first {self._limit} tokens of a text.", stacklevel=1
                )
        return self._model.encode(list(prepared), show_progress_bar=False)

    def example(self) -> str:
        return "a text"


def _refuse_own_code(folder: Path) -> None:
    """Refuses what some versions of the libraries would run even without `trust_remote_code`.

    `transformers` downloads a kernel that a configuration names, and `sentence-transformers` imports the
    classes that a folder lists.
    """
    for file in (*folder.glob("*config.json"), *folder.glob("[0-9]*/*config.json")):
        if kernel := _HUB_KERNEL.search(json.dumps(json.loads(file.read_bytes()))):
            raise ValueError(f"it needs the kernel {kernel[1]}, and no code of a model is run")
    listed = folder / "modules.json"
    for module in json.loads(listed.read_bytes()) if listed.exists() else ():
        package, *_, name = module["type"].split(".")
        if package != "sentence_transformers" or name not in _TEXT_MODULES:
            raise ValueError(f"it needs the class {module['type']}, and no code of a model is run")
        if name == "Dense":
            config = json.loads((folder / module["path"] / "config.json").read_bytes())
            if not (function := config.get("activation_function", "torch.nn.")).startswith("torch.nn."):
                raise ValueError(f"it needs the class {function}, and no code of a model is run")


_NETWORKS: dict[str, type[FrozenNetwork]] = {
    "image": ImageNetwork,
    "audio": SoundNetwork,
    "text": TextNetwork,
}
