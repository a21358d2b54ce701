"""The linear experts."""

from collections.abc import Sequence

import numpy as np

from mrlns_jax.experts.base import Expert, ExpertOutputs, by_fold
from mrlns_jax.experts.features import Arrays
from mrlns_jax.experts.ridge import LANDMARKS, applied, ridge
from mrlns_jax.experts.table import Rows
from sweep_jax import Result


def _linear(x: np.ndarray, table: Rows, rows: np.ndarray, rng: np.random.Generator) -> list[Arrays]:
    landmarks, start = x[rng.permutation(rows)[:LANDMARKS]].astype(float), float(x.shape[1])
    if x.shape[1] <= len(landmarks):
        return ridge(lambda block: x[block].astype(float), np.eye(x.shape[1]), table, rows, start)
    # Wide data is solved in the span of the landmarks, so the time is linear in the columns too.
    fits = ridge(lambda block: x[block] @ landmarks.T, landmarks @ landmarks.T, table, rows, start)
    return [fit | {"slope": landmarks.T @ fit["slope"]} for fit in fits]


class LinearRidge(Expert):
    """Ridge regression on each modality, and on the joined columns."""

    form = "plain"

    def fit(self, train: Rows, seed: int, results: Sequence[Result]) -> list[Arrays]:
        rng = np.random.default_rng([seed, 0])
        experts = {
            str(m): _linear(x, train, np.flatnonzero(train.present[:, m]), rng)
            for m, x in enumerate(train.xs)
        }
        if len(train.xs) > 1:
            experts["joint"] = _linear(np.hstack(train.xs), train, np.arange(len(train.rows)), rng)
        return by_fold(experts)

    def outputs(self, model: Arrays, xs: list[np.ndarray]) -> ExpertOutputs:
        """The joint expert is a sum over the modalities, from which those that it may not see drop out."""
        own = np.stack([applied(model[str(m)], x) for m, x in enumerate(xs)], axis=1)
        joint = model["joint" if len(xs) > 1 else "0"]
        slopes = np.split(joint["slope"], np.cumsum([x.shape[1] for x in xs[:-1]], dtype=int))
        terms = np.stack([x @ slope for x, slope in zip(xs, slopes, strict=True)], axis=1)
        return own, lambda seen: np.einsum("bm,bmk->bk", seen, terms) + joint["offset"]
