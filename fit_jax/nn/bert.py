"""BERT's encoder (Devlin et al., 2019) in Flax. Reading its published files needs the `bert` extra."""

import functools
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

from fit_jax.data import media
from fit_jax.data.encoders.files import ModelFiles, loading, require
from fit_jax.frames import Frames
from fit_jax.nn.attention import Affine, attend, standardised
from fit_jax.nn.functions import drop
from sweep_jax.runs import Tree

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


def _normalised(sizes: Architecture, x: Array, scale: Tree) -> Array:
    return standardised(x, sizes.layer_norm_eps) * scale["weight"] + scale["bias"]


@jax.custom_vjp
def _looked_up(table: Array, tokens: Array) -> Array:
    return table[tokens]


def _table_gradient(saved: tuple[Array, Array], gradient: Array) -> tuple[Array, None]:
    """Sums each token's rows by a product, so that the scatter has unique indices (see `apply_layers`)."""
    table, tokens = saved[0], saved[1].ravel()
    same, places = tokens[:, None] == tokens, jnp.arange(len(tokens))
    sums = jnp.matmul(same.astype(gradient.dtype), gradient.reshape(len(tokens), -1), precision="highest")
    rows = jnp.where(same.argmax(axis=1) == places, tokens, len(table) + places)
    return jnp.zeros_like(table).at[rows].add(sums, mode="drop", unique_indices=True), None


_looked_up.defvjp(lambda table, tokens: (table[tokens], (table, tokens)), _table_gradient)


def embed(sizes: Architecture, weights: Tree, tokens: Frames, key: Array | None = None) -> Frames:
    """Converts B×T token numbers to the input of the first layer. With a `key`, it applies dropout."""
    x = _looked_up(jnp.asarray(weights["words"]), jnp.asarray(tokens.values))
    x += weights["positions"][: tokens.values.shape[1]]
    return Frames(
        drop(_normalised(sizes, x, weights["norm"]), sizes.hidden_dropout_prob, key), tokens.lengths
    )


def apply_layers(
    sizes: Architecture,
    weights: Tree,
    states: Frames,
    keys: Array | None = None,
    *,
    skip_padding: bool = False,
    capacity: int | None = None,
) -> Frames:
    """Passes B×T×D states through a stack of layers. Nothing attends to padding.

    Args:
        sizes: The architecture.
        weights: The weights of any number of consecutive layers, stacked.
        states: The input of the first of those layers.
        keys: Three dropout keys for each layer, in training.
        skip_padding: Returns zeros for the padding, which lets a CPU leave it out of the products.
        capacity: With `skip_padding`, a bound on the number of real tokens in the batch. They are then packed
            into that many rows, so that no device computes the padding.
    """
    rate, (count, steps, width) = sizes.hidden_dropout_prob, states.values.shape
    visible, real = states.mask[:, None, None, :, 0], states.mask.ravel()
    # Packing is a permutation. The gradient of a gather is a scatter, and with deterministic operations a GPU
    # runs that serially unless its indices are declared unique.
    order = jnp.argsort(~real, stable=True)
    rows, places = order[:capacity], jnp.argsort(order)
    needed = real if skip_padding and not capacity else None

    def packed(x: Array) -> Array:
        x = jnp.reshape(x, (-1, width))
        return x.at[rows].get(unique_indices=True) if capacity else x

    def padded(x: Array) -> Array:
        x = x.at[places].get(mode="fill", fill_value=0, unique_indices=True) if capacity else x
        return x.reshape(count, steps, width)

    def layer(x: Array, own: Tree) -> tuple[Array, None]:
        w, noise = own[0], [None] * 3 if own[1] is None else own[1]

        def dense(name: str, x: Array) -> Array:
            return Affine(w[name]["weight"], w[name]["bias"])(x, needed)

        query, key, value = (padded(dense(name, x)) for name in ("query", "key", "value"))
        heads, attention_rate = sizes.num_attention_heads, sizes.attention_probs_dropout_prob
        mixed = packed(attend(query, key, value, heads, visible, attention_rate, noise[0]))
        x = _normalised(sizes, x + drop(dense("out", mixed), rate, noise[1]), w["first_norm"])
        x += drop(dense("down", nn.gelu(dense("up", x), approximate=False)), rate, noise[2])
        return _normalised(sizes, x, w["second_norm"]), None

    # Packed activations are small enough to keep. Padded ones are computed again for the gradient.
    step = layer if capacity else jax.checkpoint(layer, prevent_cse=False)
    x = padded(jax.lax.scan(step, packed(states.values), (weights, keys))[0])
    return Frames(jnp.where(states.mask, x, 0) if skip_padding else x, states.lengths)


def encode(sizes: Architecture, weights: Tree, tokens: Frames) -> Frames:
    """Returns the last layer for B×T token numbers. The rows of the padding are not zero."""
    return apply_layers(sizes, weights["layers"], embed(sizes, weights, tokens))


@dataclass(frozen=True)
class Pretrained:
    """A folder with a BERT's config.json, tokenizer.json and model.safetensors, and its commit on the Hub."""

    folder: Path
    revision: str = ""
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
    def load(cls, name: str) -> "Pretrained":
        """Reads a folder, `NAME` or `NAME@REVISION`. The message of its `ValueError` lacks only a subject."""
        require("bert", "huggingface_hub", "safetensors", "tokenizers")
        with loading(name, "a BERT"):
            files = ModelFiles.find(name)
            bert = cls(files.folder, files.revision)
            bert.tokenise([""], 2), bert.weights
        return bert

    @functools.cached_property
    def digest(self) -> str:
        return media.digest(self.folder / "model.safetensors")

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
