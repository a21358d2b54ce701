"""A frozen image model on 3,000 UTKFace photos: the error for age, and the parity of NestedVAE's codes.

Usage: python -m experiments.benchmarks.encoders DATA_FOLDER [age] [parity]. It needs the `pretrained` extra.
"""

import re
import sys
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.linear_model import RidgeCV
from sklearn.model_selection import train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from experiments.nested_vae.utkface import sex_scores
from experiments.readers.paths import members
from fit_jax.data.encoders.encoder import PretrainedEncoder
from fit_jax.data.media import ArchivedFile
from mrlns_jax import MRLNSRegressor
from nested_vae_jax import NestedVAE

_ENCODER = "facebook/dinov2-small"
_NAME = re.compile(r"(\d+)_([01])_([01])_(\d+)")
_PER_RACE = 1500
_SEEDS = range(3)


def faces(folder: Path) -> pd.DataFrame:
    """Returns distinct photos with their labels, of which half are labelled white and half black."""
    rows = [
        (ArchivedFile.of(file, contents), contents, *map(int, labels.groups()))
        for file, contents in sorted(members(folder / "utkface" / "utkface64.tar.gz", _NAME.match))
        if (labels := _NAME.match(file.name))
    ]
    table = pd.DataFrame(rows, columns=["photo", "contents", "age", "sex", "race", "time"], dtype=object)
    table = table.drop_duplicates("contents", keep=False).drop_duplicates("time")
    table = table[["photo", "age", "sex", "race"]].astype({"age": float, "sex": int, "race": int})
    return table.groupby("race").sample(_PER_RACE, random_state=0).reset_index(drop=True)


def age_errors(train: pd.DataFrame, test: pd.DataFrame, vectors: np.ndarray, seed: int) -> dict[str, float]:
    """Returns each model's mean absolute error. The ridge tunes its penalty by leaving out each row."""
    ridge = make_pipeline(StandardScaler(), RidgeCV(np.logspace(-2, 5, 29)))
    found = {
        "ridge on the embeddings": ridge.fit(vectors[train.index], train.age).predict(vectors[test.index])
    }
    for name, kinds in {"embeddings": {"photo": f"image:{_ENCODER}"}, "thumbnails": None}.items():
        model = MRLNSRegressor(kinds=kinds, random_state=seed).fit(train[["photo"]], train.age)
        found[f"mrlns_plus on the {name}"] = model.predict(test[["photo"]])
    return {name: np.abs(ages - test.age).mean() for name, ages in found.items()}


def parities(train: pd.DataFrame, test: pd.DataFrame, vectors: np.ndarray, seed: int) -> dict[str, float]:
    """Pairs share the sex, and training never reads the race, as in the experiment `utkface`."""
    model = NestedVAE(kind=f"image:{_ENCODER}", random_state=seed).fit(train[["photo"]], train.sex)
    codes = {
        "the embeddings": (vectors[train.index], vectors[test.index]),
        "NestedVAE's codes": (model.transform(train[["photo"]]), model.transform(test[["photo"]])),
    }
    found: dict[str, float] = {}
    for name, (seen, unseen) in codes.items():
        scores = sex_scores(
            seen, train.sex.to_numpy(), unseen, test.sex.to_numpy(), test.race.to_numpy(), seed
        )
        found |= {f"{sex} parity of {name}": scores[f"adjusted_parity_{sex}"] for sex in ("male", "female")}
    return found


def main(folder: Path, *tasks: str) -> None:
    table = faces(folder)
    vectors = PretrainedEncoder.find("image", _ENCODER).embed(table.photo)
    for task in tasks or ("age", "parity"):
        scores = []
        for seed in _SEEDS:
            strata = 2 * table.race + table.sex
            train, test = train_test_split(table, test_size=0.2, stratify=strata, random_state=seed)
            scores.append({"age": age_errors, "parity": parities}[task](train, test, vectors, seed))
        by_seed = pd.DataFrame(scores).T
        summary = by_seed.assign(mean=by_seed.mean(axis=1), deviation=by_seed.std(axis=1))
        print(summary.to_markdown(floatfmt=".3f"), end="\n\n", flush=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]), *sys.argv[2:])
