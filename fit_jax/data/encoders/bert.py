"""The frozen layers of our own BERT, for models that read each token and may train the layers above."""

import functools
import warnings
from collections.abc import Iterator, Sequence

import jax
import numpy as np

from fit_jax.data.cache import BATCH, cached
from fit_jax.frames import Frames
from fit_jax.nn.bert import Architecture, Pretrained, apply_layers, embed
from sweep_jax.inference import Compiled
from sweep_jax.runs import Tree

_MEAN_TOKENS = 256

loaded_bert = functools.lru_cache(maxsize=2)(Pretrained.load)


def _frozen(sizes: Architecture, skip_padding: bool, weights: Tree, tokens: Frames) -> Frames:
    return apply_layers(sizes, weights["layers"], embed(sizes, weights, tokens), skip_padding=skip_padding)


def _states(
    bert: Pretrained, tokens: Frames, tuned_layers: int, mean: bool
) -> Iterator[tuple[list[int], np.ndarray]]:
    depth, key = bert.sizes.num_hidden_layers - tuned_layers, (bert.sizes, tuned_layers > 0)
    run = Compiled((_frozen, *key), functools.partial(_frozen, *key))

    @functools.cache
    def weights() -> Tree:
        layers = jax.tree.map(lambda x: x[:depth], bert.weights["layers"])
        return jax.device_put(bert.weights | {"layers": layers})

    def computed(rows: list[int]) -> list[np.ndarray]:
        block = np.resize(rows, BATCH)
        steps = 2 ** int(tokens.lengths[rows].max() - 1).bit_length() if mean else None
        states = np.asarray(
            run(weights(), Frames(tokens.values[block, :steps], tokens.lengths[block])).values
        )
        pairs = zip(states, tokens.lengths[rows], strict=False)
        return [own[:length].mean(axis=0) if mean else own for own, length in pairs]

    rows = zip(np.asarray(tokens.values, np.int32), tokens.lengths, strict=True)
    items = [b"%d " % length + row[: length if mean else None].tobytes() for row, length in rows]
    return cached("BERT", f"{bert.digest} {bert.sizes} {tuned_layers} {mean}", items, computed)


def frozen_states(bert: Pretrained, tokens: Frames, tuned_layers: int = 0) -> Frames:
    """Returns the output of the layers below the top `tuned_layers`, N×T×D.

    A model may read the padding of the last layer, as DMD does. Nothing reads that of a lower layer.
    """
    values = np.empty((*tokens.values.shape, bert.sizes.hidden_size), np.float32)
    for rows, states in _states(bert, tokens, tuned_layers, mean=False):
        values[rows] = states
    return Frames(values, tokens.lengths)


def mean_states(name: str, digest: str, texts: Sequence[str]) -> np.ndarray:
    """Returns the mean of the last layer over each text's first tokens, which a model of format 2 reads."""
    if (bert := loaded_bert(name)).digest != digest:
        raise ValueError(f"was fitted with other weights than '{name}' has now. Restore those.")
    tokens, _ = bert.tokenise(texts, most := min(_MEAN_TOKENS, bert.sizes.max_position_embeddings))
    if cut := np.sum(tokens.lengths == most):
        warnings.warn(f"{cut:,} texts were cut to their first {most} tokens.", stacklevel=2)
    means = np.empty((len(texts), bert.sizes.hidden_size), np.float32)
    for rows, mean in _states(bert, tokens, 0, mean=True):
        means[rows] = mean
    return means
