"""Which model `--mode=predict` uses, which rows it has learnt from, and what `--output` may replace."""

import os
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from mrlns_jax import MRLNSClassifier, MRLNSRegressor

SHOPS = "mrlns --experiment=custom --data=d.csv --modalities=x=shop+noise --kinds=shop=category --nocontrols"
ROWS = "mrlns --experiment=custom --data=rows.npz --modalities=a,b --nocontrols --seeds=1"


@pytest.fixture
def shops(shell):
    """Only a model that has seen a shop can tell its label. The first 40 shops are in the test rows alone."""
    rng, shop = np.random.default_rng(0), np.arange(400) % 100
    table = pd.DataFrame({"shop": [f"shop {s}" for s in shop], "noise": rng.normal(size=400)})
    table["label"] = np.tanh(rng.normal(size=100))[shop] + 0.01 * rng.normal(size=400)
    table["part"] = np.where(shop < 40, "test", np.where(shop < 70, "valid", "train"))
    table.to_csv("d.csv", index=False)
    return table


def errors(shell, table):
    shell("mrlns --mode=predict --data=d.csv --output=p.csv")
    return (pd.read_csv("p.csv").prediction - table.label).abs()


@pytest.mark.parametrize("flags", ["--folds=2", ""])
def test_the_exported_model_has_learnt_from_every_row(flags, shell, shops):
    assert "refitted after scoring, on 400 rows" in shell(f"{SHOPS} --methods=linear --seeds=1 {flags}").out
    assert errors(shell, shops).max() < 0.1
    assert set(shell.results().index.unique("metric")) >= {"mae", "corr"}
    assert not {"acc2", "acc7", "f1"} & set(shell.results().index.unique("metric"))  # Labels lie within ±3.


def test_the_test_rows_of_a_given_split_stay_out_of_the_exported_model(shell, shops):
    assert "on 240 rows" in shell(f"{SHOPS} --methods=linear --seeds=1 --split=part").out
    found = errors(shell, shops).groupby(shops.part).mean()
    assert found.test > 0.3 and max(found.train, found.valid) < 0.1


def test_the_exported_model_is_the_estimators_on_all_rows(shell, rows_file):
    shell(f"{ROWS} --plus_folds=2 --epochs=1")
    rows = dict(np.load("rows.npz"))
    label = rows.pop("label")
    own = MRLNSClassifier(epochs=1, settings={"plus_folds": 2}, random_state=0).fit(rows, label)
    exported = MRLNSClassifier.load("run/models/mrlns_plus.npz")
    np.testing.assert_allclose(exported.predict_proba(rows), own.predict_proba(rows), atol=1e-4)


@pytest.mark.slow
def test_a_network_is_refitted_for_its_best_epochs_and_is_preferred_to_a_better_control(shell, shops):
    shell(f"{SHOPS} --methods=linear,net --seeds=1 --epochs=3 --hidden=4")
    assert shell.means()["linear", "valid_mae"] < shell.means()["net", "valid_mae"]
    assert "--mode=predict uses net" in shell.out
    best = pd.read_csv("run/metrics.csv").query("term == 'validation'").set_index("epoch").value.idxmin()
    assert MRLNSRegressor.load("run/models/net.npz").epochs == best
    assert "from net" in shell("mrlns --mode=predict --data=d.csv --output=p.csv").out


def test_the_report_shows_coverage_and_predictions_get_intervals_or_sets(shell, shops, rows_file):
    quick = "--plus_experts=linear --seeds=1"
    assert "Coverage of the 90% intervals" in shell(f"{SHOPS} {quick}").out
    shell("mrlns --mode=predict --data=d.csv --output=p.csv --coverage=0.8")
    ends = MRLNSRegressor.load("run/models/mrlns_plus.npz").predict_interval(shops, 0.8)
    np.testing.assert_allclose(pd.read_csv("p.csv")[["low", "high"]], ends)
    assert "without 'a'" in shell(f"{ROWS} {quick} --workdir=sets").out
    shell("mrlns --mode=predict --data=rows.npz --output=p.csv --coverage=0.9 --workdir=sets")
    sets = pd.read_csv("p.csv")[["in_set_0", "in_set_1", "in_set_2"]].to_numpy()
    assert 0.85 < sets[np.arange(120), np.arange(120) % 3].mean() < 0.97
    shell.refused("mrlns --mode=predict --data=d.csv --output=p.csv --coverage=90", "--coverage", "(0, 1)")


def test_output_replaces_no_input(shell):
    rng, label = np.random.default_rng(0), np.arange(60) % 2
    for folder in map(Path, ("old", "new")):
        folder.mkdir()
        audio = pd.DataFrame({"id": range(60), "a": label + rng.normal(size=60), "label": label})
        audio.to_csv(folder / "audio.csv", index=False)
        pd.DataFrame({"id": range(60), "v": rng.normal(size=60)}).to_csv(folder / "video.csv", index=False)
    os.link("new/video.csv", "linked.csv")
    shell("mrlns --experiment=custom --data=old --methods=linear --nocontrols --seeds=1")
    before = {path: path.read_bytes() for path in Path().glob("*/*.csv")}
    for output in ("new/video.csv", "old/audio.csv", "linked.csv", "run/results.csv"):
        shell.refused(f"mrlns --mode=predict --data=new --output={output}", "--output would replace")
    assert {path: path.read_bytes() for path in before} == before
    shell("mrlns --mode=predict --data=new --output=p.csv")("mrlns --mode=predict --data=new --output=p.csv")
