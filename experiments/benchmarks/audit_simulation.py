"""Simulates data whose answers are known, and counts how often the audit and the choice are right.

Usage: python -m experiments.benchmarks.audit_simulation [ROWS ...]
"""

import functools
import itertools
import sys
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import stats
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import log_loss, mean_squared_error

from mrlns_jax import audit_modalities, choose_modalities
from mrlns_jax.audit.modalities import NECESSARY, SUFFICIENT

_ROWS, _REPEATS, _FRESH_ROWS, _GROUP_SIZE = (60, 200, 600, 2000, 5000), 10, 40_000, 5
_CLEAR = 0.08  # A case is clear if its true share of the gain is this far from the verdict's line.

# The label follows three hidden factors with these weights. Each source sees one factor, or none, with noise.
_SCENARIOS: dict[str, Any] = {
    "one source": ((2, 0, 0), {"a": (0, 0), "b": (None, 1), "c": (None, 1), "d": (None, 1)}),
    "two equal sources": ((1.5, 1.5, 0), {"a": (0, 0), "b": (1, 0), "c": (None, 1), "d": (None, 1)}),
    "near copies": ((2, 0, 0), {"a": (0, 0.1), "b": (0, 0.15), "c": (0, 0.2), "d": (None, 1)}),
    "fading weights": ((1.7, 0.9, 0.4), {"a": (0, 0), "b": (1, 0), "c": (2, 0), "d": (None, 1)}),
    "weak and noisy": ((1, 0.7, 0), {"a": (0, 0.5), "b": (0, 0.5), "c": (1, 0.5), "d": (None, 1)}),
}


class Simulated(NamedTuple):
    """One kind of data. A group's rows share 64% of the variance of everything."""

    scenario: str
    classes: bool
    grouped: bool

    def drawn(self, rows: int, rng: np.random.Generator) -> tuple[dict[str, np.ndarray], np.ndarray, Any]:
        (weights, sources), groups = _SCENARIOS[self.scenario], np.arange(rows) // _GROUP_SIZE

        def normal(width: int) -> np.ndarray:
            shared, own = rng.normal(size=(2, rows, width))
            return 0.8 * shared[groups] + 0.6 * own if self.grouped else own

        factors, X = normal(3), {}
        for name, (factor, noise) in sources.items():
            X[name] = normal(2) * [noise, 1] + (0 if factor is None else factors[:, [factor]] * [1, 0])
        y = factors @ weights + 1.6 * normal(1)[:, 0]
        return X, y > 0 if self.classes else y, groups if self.grouped else None

    def fitted(self, X: dict[str, np.ndarray], y: np.ndarray, names: Any) -> Any:
        return self.estimator().fit(_joined(X, names), y)

    def estimator(self) -> Any:
        return LogisticRegression() if self.classes else Ridge()


def _joined(X: dict[str, np.ndarray], names: Any) -> np.ndarray:
    return np.hstack([X[name] for name in names])


def _score(model: Any, x: np.ndarray, y: np.ndarray) -> float:
    """Returns the default metric, AUC or R², without the checks that take most of scikit-learn's time."""
    if y.dtype != bool:
        return 1 - np.mean((model.predict(x) - y) ** 2) / y.var()
    ranks = stats.rankdata(model.decision_function(x))
    return (ranks[y].mean() - (y.sum() + 1) / 2) / (~y).sum()


@functools.cache
def _population(kind: Simulated) -> tuple[dict[str, np.ndarray], np.ndarray, pd.DataFrame]:
    """Returns many fresh rows, and how far each source's true shares of the gain are above their lines."""
    X, y, _ = kind._replace(grouped=False).drawn(_FRESH_ROWS, np.random.default_rng(0))

    def gain(*names: str) -> float:
        model, x = kind.fitted(X, y, names), _joined(X, names)
        if kind.classes:
            return log_loss(y, np.full(len(y), y.mean())) - log_loss(y, model.predict_proba(x))
        return y.var() - mean_squared_error(y, model.predict(x))

    whole = gain(*X)
    necessary = [1 - gain(*(other for other in X if other != name)) / whole - NECESSARY for name in X]
    sufficient = [gain(name) / whole - SUFFICIENT for name in X]
    return X, y, pd.DataFrame({"necessary": necessary, "sufficient": sufficient}, list(X))


def outcome(kind: Simulated, rows: int, seed: int) -> dict[str, float]:
    """The true loss of a set is that of a model of it on fresh rows, once fitted on all of these rows."""
    X, y, groups = kind.drawn(rows, np.random.default_rng([rows, seed, *kind.scenario.encode(), *kind[1:]]))
    fresh, labels, margins = _population(kind._replace(grouped=False))
    audit = audit_modalities(kind.estimator(), X, y, groups=groups, random_state=seed)[margins.columns]
    decided, clear = audit.notna().to_numpy(), margins.abs().to_numpy() > _CLEAR
    wrong = decided & (audit.fillna(False).to_numpy(bool) != (margins > 0).to_numpy())
    sets = choose_modalities(kind.estimator(), X, y, scoring=_score, groups=groups, random_state=seed)
    best = sets[sets.recommended].iloc[0]
    whole, own = (_score(kind.fitted(X, y, m), _joined(fresh, m), labels) for m in (X, best.modalities))
    smaller = len(best.modalities) < len(X)
    return {
        "data sets": 1,
        "decided": decided.sum(),
        "wrong": wrong.sum(),
        "clear": clear.sum(),
        "clear and decided": (clear & decided).sum(),
        "smaller": smaller,
        "covered": smaller and best.loss_low <= whole - own <= best.loss_high,
        "too lossy": smaller and whole - own > 0.05 * (whole - 0.5 * kind.classes),
    }


def main(sizes: Any) -> None:
    print("| Rows | Groups | Wrong verdicts | Clear cases decided | Smaller set | Covered | Lost more |")
    for rows, grouped in itertools.product(sizes, (False, True)):
        cases = itertools.product(_SCENARIOS, (False, True), range(_REPEATS))
        n = pd.DataFrame(
            [outcome(Simulated(name, classes, grouped), rows, seed) for name, classes, seed in cases]
        ).sum()
        cells = [f"{rows:,}", f"{rows // _GROUP_SIZE:,}" if grouped else "None"]
        cells += [f"{n.wrong} of {n.decided}", f"{n['clear and decided'] / n.clear:.0%}"]
        cells += [f"{n.smaller} of {n['data sets']}", n.covered, n["too lossy"]]
        print(f"| {' | '.join(map(str, cells))} |", flush=True)


if __name__ == "__main__":
    main([int(rows) for rows in sys.argv[1:]] or _ROWS)
