"""The experts of boosted trees, which read gaps and categories as they are."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import scipy

from mrlns_jax.experts import boosters
from mrlns_jax.experts.base import Expert, ExpertOutputs, by_fold
from mrlns_jax.experts.features import Arrays, joined
from mrlns_jax.experts.table import Rows, baseline
from sweep_jax import Result

_JOINT_RATE, _OWN_RATE = 0.08, 0.3
_RANDOM_CUTS = (
    {"extra_trees": True},
    {"extra_trees": True, "num_leaves": 31, "min_data_in_leaf": 3, "feature_fraction_bynode": 1.0},
)
_NEAR = 1.15
_CHEAP = 5000  # rows times classes
_TRAVEL = 36.0  # the most that the rate times the trees of all classes may come to
_LEAST_ROUNDS, _MOST_RATE = 15, 0.3
_TRIED_COLUMNS = 24  # by one tree
_FLOOR = 0.01  # of a class's share


@boosters.memory_errors()
def boosted(
    x: np.ndarray, rows: Rows, categorical: np.ndarray, seed: int, rate: float, **changes: Any
) -> tuple[list[np.ndarray], float]:
    """Returns trees without each fold and last on all rows, with the folds' loss at their best round.

    The classes share one budget of trees, and a tree tries a bounded number of columns. So many classes or
    columns cost little more than few.
    """
    import lightgbm

    (count, width), classes = x.shape, rows.targets.shape[1]
    per_round = classes if classes > 2 else 1
    rounds = max(_LEAST_ROUNDS, int(_TRAVEL / rate / per_round))
    objective = "multiclass" if classes > 2 else "binary" if classes == 2 else "regression"
    settings = {
        "objective": objective,
        "num_class": per_round,
        "learning_rate": min(rate * np.sqrt(per_round), _MOST_RATE),
        "num_leaves": int(np.clip(np.sqrt(count) / 3, 4, 63)),
        "min_data_in_leaf": int(np.clip(count // 100, 2, 10)),
        "max_bin": int(np.clip(count // 8, 15, 255)),
        "feature_fraction": min(1.0, _TRIED_COLUMNS / width),
        "feature_fraction_bynode": 0.6,
        "bagging_fraction": 0.8 if count > 20 else 1.0,
        "bagging_freq": 1,
        "lambda_l2": 3.0,
        "min_data_per_group": 10,
    }
    settings = boosters.parameters(x, seed, **settings | changes)
    y = rows.targets.argmax(axis=1) if classes > 1 else rows.targets[:, 0]
    known: dict[str, Any] = {
        "weight": rows.weights,
        "categorical_feature": np.flatnonzero(categorical).tolist(),
    }
    folds = np.unique(rows.folds)
    found: Any = lightgbm.cv(
        settings,
        lightgbm.Dataset(x, y, **known),
        rounds,
        [(np.flatnonzero(rows.folds != fold), np.flatnonzero(rows.folds == fold)) for fold in folds],
        callbacks=[lightgbm.early_stopping(int(2 / settings["learning_rate"]), verbose=False)],
        return_cvbooster=True,
    )
    fits, losses = found.pop("cvbooster"), next(iter(found.values()))
    best = int(np.argmin(losses)) + 1
    whole = boosters.grown(settings, x, y, best + best // len(folds) // 2, **known)
    return [*(boosters.stored(each, best) for each in fits.boosters), whole], min(losses)


def joint_boosted(x: np.ndarray, rows: Rows, seed: int) -> list[Arrays]:
    """Boosts on all modalities. Where that is cheap, it also tries cuts that are drawn at random.

    Each model holds the variants whose loss on the folds is near the best, and their mean predicts.
    """
    variants: list[dict[str, Any]] = [{}, *(_RANDOM_CUTS if rows.targets.size <= _CHEAP else ())]
    fits = [boosted(x, rows, np.hstack(rows.categorical), seed, _JOINT_RATE, **own) for own in variants]
    least = min(loss for _, loss in fits)
    return by_fold({str(at): trees for at, (trees, loss) in enumerate(fits) if loss <= _NEAR * least})


def boosted_outputs(variants: Arrays, x: np.ndarray, prior: np.ndarray) -> np.ndarray:
    """Returns B×K log-probabilities, of which none is vanishingly small, or B×1 values."""
    scores = np.mean([boosters.scores(trees, x) for trees in variants.values()], axis=0)
    if len(prior) == 1:
        return scores
    logits = np.hstack([0 * scores, scores]) if len(prior) == 2 else scores
    return np.log((scipy.special.softmax(logits, axis=1) + _FLOOR * prior) / (1 + _FLOOR))


class Boosting(Expert):
    """Boosted trees on each modality and on the joined columns. The folds choose the number of rounds."""

    form = "raw"

    def fit(self, train: Rows, seed: int, results: Sequence[Result]) -> list[Arrays]:
        found = {"joint": joint_boosted(joined(train.xs, train.present), train, seed)}
        for m, categorical in enumerate(train.categorical if len(train.xs) > 1 else ()):
            rows = train.take(np.flatnonzero(train.present[:, m]))
            # If some fold has no row with this modality, the rows without it teach the trees the prior.
            rows = rows if len(np.unique(rows.folds)) > train.folds.max() else train
            x = joined([rows.xs[m]], rows.present[:, [m]])
            found[str(m)] = by_fold({"0": boosted(x, rows, categorical, seed, _OWN_RATE)[0]})
        return by_fold(found, prior=train.prior)

    def outputs(self, model: Arrays, xs: list[np.ndarray]) -> ExpertOutputs:
        def evidence(name: str, x: np.ndarray) -> np.ndarray:
            return boosted_outputs(model[name], x, model["prior"]) - baseline(model["prior"])

        if len(xs) == 1:
            own = evidence("joint", xs[0])
            return own[:, None], lambda seen: 0 * own
        own = np.stack([evidence(str(m), x) for m, x in enumerate(xs)], axis=1)
        return own, lambda seen: evidence("joint", joined(xs, seen))
