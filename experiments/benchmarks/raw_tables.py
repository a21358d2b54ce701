"""Gives `mrlns_plus` real tables as they come, beside a logistic regression on features made by hand.

Usage: python -m experiments.benchmarks.raw_tables DATA_FOLDER. The encoder needs the `pretrained` extra.
"""

import sys
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from sklearn.compose import make_column_transformer
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import GridSearchCV, GroupKFold, GroupShuffleSplit
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from mrlns_jax import MRLNSClassifier

_ENCODER = "sentence-transformers/all-MiniLM-L6-v2"


class RawTable(NamedTuple):
    name: str
    x: pd.DataFrame
    labels: pd.Series
    modalities: dict[str, Any]
    texts: tuple[str, ...] = ()
    groups: Any = None
    splits: int = 3


def tables(folder: Path) -> Iterator[RawTable]:
    if (path := folder / "tables/reviews.csv.gz").exists():
        reviews, texts = pd.read_csv(path), ("Title", "Review Text")
        facts = ["Age", "Positive Feedback Count", "Division Name", "Department Name", "Class Name"]
        modalities = {"notes": list(texts), "facts": facts}
        yield RawTable(
            "reviews", reviews[[*texts, *facts]], reviews["Recommended IND"], modalities, texts, splits=1
        )
    else:
        print(f"Skipping reviews, as there is no {path}.", file=sys.stderr)

    adult = pd.read_csv(folder / "adult/adult.data.gz", header=None).add_prefix("column_").head(6000)
    income, numbers = adult.pop("column_14"), list(adult.select_dtypes("number"))
    yield RawTable("adult", adult, income, {"numbers": numbers, "others": list(adult.drop(columns=numbers))})

    mice = pd.read_csv(folder / "tables/mice.csv.gz", sep=";", decimal=",")
    proteins, mouse = mice.filter(regex="_N$"), mice.MouseID.str.partition("_")[0].to_numpy()
    others = [name for name in proteins if not name.startswith("p")]
    yield RawTable("mice", proteins, mice.Genotype, {"phospho": "case:p*", "other": others}, groups=mouse)


def by_hand(table: RawTable) -> tuple[pd.DataFrame, GridSearchCV]:
    """Returns the table with its text joined, and a regression whose penalty five folds choose."""
    x = table.x.drop(columns=list(table.texts))
    numbers = list(x.select_dtypes("number"))
    steps: list[Any] = [
        (make_pipeline(SimpleImputer(), StandardScaler()), numbers),
        (OneHotEncoder(handle_unknown="ignore"), list(x.drop(columns=numbers))),
    ]
    if table.texts:
        x["text"] = table.x[list(table.texts)].fillna("").agg(" ".join, axis=1)
        steps.append((TfidfVectorizer(ngram_range=(1, 2), min_df=2, sublinear_tf=True), "text"))
    model = make_pipeline(make_column_transformer(*steps), LogisticRegression(max_iter=1000))
    grid = {"logisticregression__C": np.logspace(-2, 2, 5)}
    return x, GridSearchCV(model, grid, scoring="roc_auc", cv=GroupKFold())


def main(folder: str) -> None:
    lines = []
    for table in tables(Path(folder)):
        groups = np.arange(len(table.x)) if table.groups is None else table.groups
        splits = GroupShuffleSplit(table.splits, test_size=1 / 3, random_state=0).split(
            table.x, groups=groups
        )
        for seed, (train, test) in enumerate(splits):
            kinds: dict[str, dict[str, str]] = {"mrlns_plus": {}} | (
                {"with the encoder": dict.fromkeys(table.texts, f"text:{_ENCODER}")} if table.texts else {}
            )
            models: dict[str, tuple[pd.DataFrame, Any]] = {"by hand": by_hand(table)}
            for name, own in kinds.items():
                model = MRLNSClassifier("mrlns_plus", modalities=table.modalities, kinds=own)
                models[name] = table.x, model.set_params(random_state=seed)
            for name, (x, model) in models.items():
                known = groups[train] if name == "by hand" or table.groups is not None else None
                model.fit(x.iloc[train], table.labels.iloc[train], groups=known)
                auc = roc_auc_score(table.labels.iloc[test], model.predict_proba(x.iloc[test])[:, 1])
                lines.append({"data": table.name, "method": name, "auc": auc})
                print(f"{table.name}, {name}, split {seed}: {auc:.3f}", file=sys.stderr, flush=True)
    results = pd.DataFrame(lines).groupby(["data", "method"], sort=False).auc
    print(
        results.agg(lambda x: f"{x.mean():.3f} ± {x.std():.3f}".removesuffix(" ± nan"))
        .unstack()
        .fillna("")
        .to_markdown()
    )


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    warnings.simplefilter("ignore", UserWarning)
    main(sys.argv[1])
