"""Measures the audit with `mrlns_plus`: how its answers vary with the seed, and its time with the modalities.

Usage: python -m experiments.benchmarks.audit seeds FILE [SEED ...], where FILE is tcga.npz or ravdess.npz
       python -m experiments.benchmarks.audit growth [MODALITIES ...]
"""

import sys
import time
from collections.abc import Sequence

import numpy as np
import pandas as pd

from mrlns_jax import MRLNSClassifier
from mrlns_jax.audit.choice import chosen
from mrlns_jax.audit.held_out import HeldOut
from mrlns_jax.audit.modalities import audited

_MODALITIES = ("mrna", "mirna", "protein", "audio", "face")


def seeds(path: str, numbers: Sequence[int]) -> None:
    """Prints how many seeds give each answer. The two functions share each seed's fit."""
    file, answers, sets = np.load(path), [], []
    X = {name: file[name] for name in _MODALITIES if name in file}
    for seed in numbers:
        data = HeldOut(MRLNSClassifier(), X, file["label"], None, file.get("actor"), 5, seed)
        answers.append(
            audited(data)[["necessary", "sufficient"]].astype("string").fillna("undecided").stack()
        )
        sets.append(chosen(data).query("recommended").modalities.item())
        print(seed, *answers[-1], sets[-1], file=sys.stderr, flush=True)
    print(pd.concat(answers).groupby(level=[0, 1]).value_counts().unstack(fill_value=0))
    print(pd.Series(sets, name="recommended").value_counts())


def growth(counts: Sequence[int]) -> None:
    """Prints CPU seconds on 1,000 rows. Each modality has four columns, and two tell the label.

    The two functions share one fit, which counts for both. The first size runs twice, to warm up.
    """
    for count in (counts[0], *counts):
        rng = np.random.default_rng(0)
        X = {f"m{place}": rng.normal(size=(1000, 4)) for place in range(count)}
        y = X["m0"][:, 0] + X["m1"][:, 0] + 0.5 * rng.normal(size=1000) > 0
        began, data = time.process_time(), HeldOut(MRLNSClassifier(), X, y, None, None, 5, 0)
        data.predicted(data.names)
        fit = time.process_time() - began
        print(f"{count} modalities, the fit: {fit:.1f} s", flush=True)
        for name, function in {"audit_modalities": audited, "choose_modalities": chosen}.items():
            data.predicted.cache_clear()
            began = time.process_time()
            function(data)  # type: ignore[operator]
            print(f"{count} modalities, {name}: {fit + time.process_time() - began:.1f} s", flush=True)


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["seeds", path, *numbers]:
            seeds(path, [int(number) for number in numbers] or range(10))
        case ["growth", *counts]:
            growth([int(count) for count in counts] or (3, 30))
        case _:
            sys.exit(__doc__)
