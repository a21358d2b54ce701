"""Compares `nested_vae_plus` with Harmony and ComBat at removing domains. docs/domains.md has the tables.

Usage: python -m experiments.benchmarks.domains DATA_FOLDER [ROW ...]. It needs the `domains` extra.
"""

import functools
import itertools
import multiprocessing
import resource
import sys
import time
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression, RidgeCV
from sklearn.metrics import balanced_accuracy_score, f1_score, r2_score, roc_auc_score
from sklearn.model_selection import train_test_split
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from experiments.benchmarks.integration import combat, components, harmony, nearest, purity, scib_total
from experiments.benchmarks.pairs import Line, summary
from experiments.harness import machine
from nested_vae_jax import NestedVAE
from nested_vae_jax.scores.probes import mixing

_OURS, _SEEDS = "nested_vae_plus", range(3)
_CELLS = ("kang", "cell_lines", "rna_mixtures", "two_species", "jurkat")


def _read(folder: Path, name: str) -> dict[str, np.ndarray]:
    file = dict(np.load(folder / f"domains/{name}.npz"))
    labels = {key: pd.factorize(file[key], sort=True)[0] for key in ("domain", "group") if key in file}
    return file | labels | {"x": file["x"].astype(np.float32)}


def _split(domain: np.ndarray, seed: int) -> list[np.ndarray]:
    return train_test_split(np.arange(len(domain)), test_size=0.3, stratify=domain, random_state=seed)


def cells(folder: Path, name: str) -> Iterator[Line]:
    x, kind, batch = (_read(folder, name)[key] for key in ("x", "group", "domain"))
    before = components(x)
    codes = [("uncorrected", before), ("ComBat", components(combat(x, batch)))]
    codes += [("harmonypy", harmony(before, batch, seed)) for seed in _SEEDS]
    codes += [(_OURS, NestedVAE(random_state=seed).fit_transform(x, domains=batch)) for seed in _SEEDS]
    for method, own in codes:
        yield {"method": method, "total": scib_total(own, before, kind, batch), "purity": purity(own, kind)}


def unequal_shares(folder: Path) -> Iterator[Line]:
    """Thins out the cells, so that each batch has its own shares of the types. Each seed draws them anew."""
    for name, seed in itertools.product(("kang", "rna_mixtures", "two_species"), range(5)):
        x, kind, batch = (_read(folder, name)[key] for key in ("x", "group", "domain"))
        rng = np.random.default_rng([seed, 1])
        shares = rng.dirichlet(np.full(kind.max() + 1, 0.5), batch.max() + 1)
        kept = rng.random(len(x)) < (shares / shares.max(axis=1, keepdims=True))[batch, kind].clip(0.03)
        x, kind, batch = x[kept], kind[kept], batch[kept]
        try:
            ours = NestedVAE(random_state=seed).fit_transform(x, domains=batch)
        except ValueError as error:
            print(f"Draw {seed} of {name} is left out for all methods: {error}")
            continue
        for method, codes in {
            "uncorrected": (before := components(x)),
            "ComBat": components(combat(x, batch)),
            "harmonypy": harmony(before, batch, seed),
            _OURS: ours,
        }.items():
            yield {
                "data": name,
                "method": method,
                "purity": purity(codes, kind),
                "mixing": mixing(codes, batch, kind),
            }


def no_batch_effect(folder: Path) -> Iterator[Line]:
    x, batch, g2m = (_read(folder, "no_batch_effect")[key] for key in ("x", "domain", "g2m"))
    old = nearest(before := components(x))

    def line(method: str, corrected: np.ndarray, codes: np.ndarray | None = None) -> Line:
        kept = (old[:, :, None] == nearest(corrected)[:, None]).any(axis=2).mean()
        guess = g2m[nearest(corrected if codes is None else codes)].mean(axis=1)
        return {"method": method, "neighbours kept": kept, "R² of g2m": r2_score(g2m, guess)}

    yield from (line("uncorrected", before), line("ComBat", components(combat(x, batch))))
    for seed in _SEEDS:
        yield line("harmonypy", harmony(before, batch, seed))
        model = NestedVAE(random_state=seed).fit(x, domains=batch)
        yield line(_OURS, components(model.correct(x, domains=batch)), model.transform(x, domains=batch))


def thickness(folder: Path) -> Iterator[Line]:
    x, site, age, sex = (_read(folder, "thickness")[key] for key in ("x", "domain", "age", "sex"))
    keep = pd.DataFrame({"age": age, "sex": sex})
    peer = combat(x, site, keep)
    for seed in _SEEDS:
        train, test = _split(site, seed)
        model = NestedVAE(random_state=seed).fit(x[train], domains=site[train], keep=keep.iloc[train])
        for method, y in {"uncorrected": x, "ComBat": peer, _OURS: model.correct(x, domains=site)}.items():
            ridge = make_pipeline(StandardScaler(), RidgeCV(np.logspace(-2, 4, 13))).fit(y[train], age[train])
            forest = RandomForestClassifier(random_state=seed).fit(y[train], site[train])
            old, new = (
                own - own.groupby(site[test]).transform("mean")
                for own in map(pd.DataFrame, (x[test], y[test]))
            )
            yield {
                "method": method,
                "R² of age": ridge.score(y[test], age[test]),
                "site": balanced_accuracy_score(site[test], forest.predict(y[test])),
                "own values": old.corrwith(new, axis=1).mean(),
            }


def conditions(folder: Path) -> Iterator[Line]:
    x, kind, sample, condition = (_read(folder, "kang")[key] for key in ("x", "group", "domain", "condition"))
    donor, alike = sample % 2, 2 * kind + (condition == "stim")
    for seed in _SEEDS:
        for method, codes in {
            "harmonypy by donor": harmony(components(x), donor, seed),
            _OURS: NestedVAE(random_state=seed).fit_transform(x, domains=sample, keep=condition),
        }.items():
            yield {
                "method": method,
                "same condition": purity(codes, condition),
                "mixing": mixing(codes, donor, alike),
            }


def office(folder: Path) -> Iterator[Line]:
    x, kind, source = (_read(folder, "office")[key] for key in ("x", "group", "domain"))
    peer = combat(x, source)
    for seed in _SEEDS:
        train, test = _split(source, seed)
        ours = NestedVAE(random_state=seed).fit(x[train], domains=source[train]).correct(x, domains=source)
        for method, y in {"uncorrected": x, "ComBat": peer, _OURS: ours}.items():
            probe = make_pipeline(StandardScaler(), LogisticRegression(C=0.01, max_iter=500))
            kept = probe.fit(y[train], kind[train]).score(y[test], kind[test])
            leaked = balanced_accuracy_score(
                source[test], probe.fit(y[train], source[train]).predict(y[test])
            )
            yield {"method": method, "class": kept, "domain": leaked}


def new_batch(folder: Path) -> Iterator[Line]:
    x, kind, sample, condition = (_read(folder, "kang")[key] for key in ("x", "group", "domain", "condition"))
    old, new, known = (condition == "ctrl") & (kind > 0), condition == "stim", kind > 0  # B cells are 0.

    def line(method: str, codes: np.ndarray, novelty: np.ndarray | None = None) -> Line:
        typing = KNeighborsClassifier(10).fit(codes[old], kind[old])
        novelty = typing.kneighbors(codes[new])[0].mean(axis=1) if novelty is None else novelty
        f1 = f1_score(kind[new & known], typing.predict(codes[new & known]), average="macro")
        return {"method": method, "F1": f1, "AUROC": roc_auc_score(~known[new], novelty)}

    for seed in _SEEDS:
        refitted = np.zeros((len(x), 30))
        refitted[old | new] = harmony(components(x[old | new]), sample[old | new], seed)
        yield line("harmonypy, refitted on both", refitted)
        model = NestedVAE(random_state=seed).fit(x[old], domains=sample[old])
        model = model.add_domains(x[new], domains=sample[new])
        yield line(_OURS, model.transform(x, domains=sample), model.novelty(x[new], domains=sample[new]))


def _timed(method: str, batches: int) -> Line:
    """Embeds 100,000 simulated cells of 500 genes. Harmony's time includes its principal components."""
    warnings.simplefilter("ignore")
    rng, count = np.random.default_rng(0), 100_000
    kind, batch = rng.integers(10, size=count), rng.integers(batches, size=count)
    x = rng.standard_normal((count, 500), np.float32)
    x += 0.4 * rng.standard_normal((10, 500), np.float32)[kind]
    x += 0.2 * rng.standard_normal((batches, 500), np.float32)[batch]
    start, work = time.perf_counter(), time.process_time()
    if method == _OURS:
        codes = NestedVAE(random_state=0).fit_transform(x, domains=batch)
    else:
        codes = harmony(components(x), batch, 0)
    return {
        "seconds": time.perf_counter() - start,
        "CPU seconds": time.process_time() - work,
        "peak GB": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20,
        "mixing": mixing(codes[:10_000], batch[:10_000], kind[:10_000]),
    }


def speed(folder: Path) -> Iterator[Line]:
    """Each run has a new process, so its time includes compiling."""
    for batches in 10, 200:
        for method in "harmonypy", _OURS:
            with multiprocessing.get_context("spawn").Pool(1) as pool:
                yield {"data": f"{batches} batches", "method": method} | pool.apply(_timed, (method, batches))


# A child's peak memory starts from its parent's size, so `speed` comes first.
ROWS: dict[str, Callable[[Path], Any]] = {"speed": speed}
ROWS |= {name: functools.partial(cells, name=name) for name in _CELLS}
ROWS |= {f.__name__: f for f in (unequal_shares, no_batch_effect, thickness, conditions, office, new_batch)}


if __name__ == "__main__":
    if len(sys.argv) < 2 or set(sys.argv[2:]) - set(ROWS):
        sys.exit(f"{__doc__}\nRows: {', '.join(ROWS)}.")
    warnings.simplefilter("ignore")
    machine.keep_compiled_programs()
    for row in sys.argv[2:] or ROWS:
        print(f"{row}\n\n{summary(pd.DataFrame(ROWS[row](Path(sys.argv[1]))))}\n", flush=True)
