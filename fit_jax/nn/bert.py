"""BERT's encoder (Devlin et al., 2019) in Flax. Reading its published files needs the `bert` extra."""

import functools
import hashlib
import json
from collections.abc import Sequence
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from fit_jax.frames import Frames
from fit_jax.nn.attention import Affine, attend, standardised
from fit_jax.nn.functions import drop
from sweep_jax.runs import Tree

FILES = ("config.json", "tokenizer.json", "model.safetensors")
_LAYERS = {
    "query": "attention.self.query",
    "key": "attention.self.key",
    "value": "attention.self.value",
    "out": "attention.output.dense",
    "up": "intermediate.dense",
    "down": "output.dense",
    "first_norm": "attention.output.LayerNorm",
    "second_norm": "output.LayerNorm",
}


@dataclass(frozen=True)
class Architecture:
    """The entries of a BERT's `config.json` that matter here."""

    vocab_size: int
    hidden_size: int
    intermediate_size: int
    num_hidden_layers: int
    num_attention_heads: int
    max_position_embeddings: int
    layer_norm_eps: float = 1e-12
    hidden_dropout_prob: float = 0.1
    attention_probs_dropout_prob: float = 0.1

    def shapes(self) -> Tree:
        """Returns the shapes of the weights. Those of the layers are stacked."""
        width, inner, depth = self.hidden_size, self.intermediate_size, self.num_hidden_layers
        sizes = dict.fromkeys(_LAYERS, (width, width)) | {"up": (width, inner), "down": (inner, width)}
        shapes = {"words": (self.vocab_size, width), "positions": (self.max_position_embeddings, width)}
        layers = {
            name: {"weight": (depth, *(size[1:] if "norm" in name else size)), "bias": (depth, size[1])}
            for name, size in sizes.items()
        }
        return jax.tree.map(
            lambda shape: jax.ShapeDtypeStruct(shape, jnp.float32),
            shapes | {"norm": {"weight": (width,), "bias": (width,)}, "layers": layers},
            is_leaf=lambda node: isinstance(node, tuple),
        )


def encode(sizes: Architecture, weights: Tree, tokens: Frames, random: Array | None = None) -> Frames:
    """Encodes B×T token numbers. Nothing attends to padding, whose rows of the output are not zero."""
    rate, visible = sizes.hidden_dropout_prob, tokens.mask[:, None, None, :, 0]

    def norm(x: Array, scale: Tree) -> Array:
        return standardised(x, sizes.layer_norm_eps) * scale["weight"] + scale["bias"]

    def layer(x: Array, own: Tree) -> tuple[Array, None]:
        w, noise = own[0], [None] * 3 if own[1] is None else own[1]
        query, key, value, out, up, down = (Affine(w[n]["weight"], w[n]["bias"]) for n in [*_LAYERS][:6])
        heads, attention_rate = sizes.num_attention_heads, sizes.attention_probs_dropout_prob
        mixed = attend(query(x), key(x), value(x), heads, visible, attention_rate, noise[0])
        x = norm(x + drop(out(mixed), rate, noise[1]), w["first_norm"])
        return norm(x + drop(down(nn.gelu(up(x), approximate=False)), rate, noise[2]), w["second_norm"]), None

    x = jnp.asarray(weights["words"])[tokens.values] + weights["positions"][: tokens.values.shape[1]]
    x = drop(norm(x, weights["norm"]), rate, None if random is None else random[0, 0])
    layers = weights["layers"], None if random is None else random[1:]
    return Frames(jax.lax.scan(jax.checkpoint(layer, prevent_cse=False), x, layers)[0], tokens.lengths)


@dataclass(frozen=True)
class Pretrained:
    """A folder with Hugging Face's `FILES` for a BERT."""

    folder: Path
    sizes: Architecture = field(init=False)

    def __post_init__(self) -> None:
        config = json.loads((self.folder / "config.json").read_bytes())
        expected = {"model_type": "bert", "hidden_act": "gelu", "position_embedding_type": "absolute"}
        for name, value in expected.items():
            if config.get(name, value) != value:
                raise ValueError(f"its {name} is {config[name]}, not {value}")
        known = {f.name: config[f.name] for f in fields(Architecture) if f.name in config}
        object.__setattr__(self, "sizes", Architecture(**known))

    @classmethod
    def find(cls, name: str) -> "Pretrained":
        """Opens a folder, or else the model of that name on the Hugging Face Hub, and keeps a copy."""
        if Path(name).expanduser().is_dir():
            return cls(Path(name).expanduser())
        from huggingface_hub import hf_hub_download

        return cls([Path(hf_hub_download(name, file)) for file in FILES][-1].parent)

    @functools.cached_property
    def digest(self) -> str:
        with (self.folder / "model.safetensors").open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()

    @functools.cached_property
    def weights(self) -> Tree:
        from safetensors.numpy import load_file

        stored = {
            name.removeprefix("bert.").replace(".gamma", ".weight").replace(".beta", ".bias"): array
            for name, array in load_file(self.folder / "model.safetensors").items()
        }
        depth, kinds = range(self.sizes.num_hidden_layers), ("weight", "bias")
        weights = {
            "words": stored["embeddings.word_embeddings.weight"],
            # Every token is of the first segment.
            "positions": stored["embeddings.position_embeddings.weight"]
            + stored["embeddings.token_type_embeddings.weight"][0],
            "norm": {kind: stored[f"embeddings.LayerNorm.{kind}"] for kind in kinds},
            "layers": {
                name: {k: np.stack([stored[f"encoder.layer.{i}.{path}.{k}"].T for i in depth]) for k in kinds}
                for name, path in _LAYERS.items()
            },
        }
        return jax.tree.map(lambda array: np.ascontiguousarray(array, np.float32), weights)

    def tokenise(self, texts: Sequence[str], steps: int) -> tuple[Frames, np.ndarray]:
        """Returns [CLS], the word pieces that fit and [SEP], N×`steps`; and each one's word, or −1."""
        from tokenizers import Tokenizer

        described = json.loads((self.folder / "tokenizer.json").read_bytes())
        tokenizer: Any = Tokenizer.from_str(json.dumps(described | {"padding": None, "truncation": None}))
        if hasattr(tokenizer, "compile"):  # From version 1.0, which `transformers` does not allow yet.
            tokenizer = tokenizer.compile()
        pieces = functools.cache(lambda word: tokenizer.encode(word, add_special_tokens=False).ids)
        opening, closing = tokenizer.encode("").ids
        tokens, words = np.zeros((len(texts), steps), np.int32), np.full((len(texts), steps), -1)
        lengths = np.zeros(len(texts), np.int32)
        for row, text in enumerate(texts):
            found = [(piece, index) for index, word in enumerate(text.split()) for piece in pieces(word)]
            found = [(opening, -1), *found[: steps - 2], (closing, -1)]
            lengths[row] = len(found)
            tokens[row, : len(found)], words[row, : len(found)] = zip(*found, strict=True)
        return Frames(tokens, lengths), words
