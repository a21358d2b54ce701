import json
from pathlib import Path

import dcor
import numpy as np
import pandas as pd
import pytest

from experiments.harness import flags
from experiments.harness.record import Record
from experiments.mrlns.settings import BINARY
from experiments.mrlns.synthetic import Synthetic
from experiments.readers import labelled
from fit_jax.plan import Plan
from mrlns_jax import synthetic_data
from mrlns_jax.methods import network
from mrlns_jax.target import Target

CUSTOM = (
    "mrlns --experiment=custom --data=d.npz --modalities=a,b --seeds=1 --hidden=16 "
    "--learning_rate=0.01 --input_dropout=0"
)
RNG = np.random.default_rng(0)
CLASS = RNG.integers(3, size=300)
ARRAYS = {
    "a": 1e4 + 50 * (np.eye(3)[CLASS] + RNG.normal(0, 0.1, (300, 3))),
    "b": np.column_stack([RNG.normal(size=300), np.ones(300)]),
    "label": CLASS,
    "part": np.array(["train"] * 200 + ["valid"] * 50 + ["test"] * 50),
}


def save(**changes):
    np.savez("d.npz", **ARRAYS | changes)


@pytest.mark.parametrize(
    "label", [CLASS == 1, np.array(["cat", "dog", "eel"])[CLASS]], ids=["binary", "text"]
)
def test_planted_classes_are_learned_from_unscaled_features(label, shell):
    save(label=label)
    means = shell(CUSTOM + " --methods=mrlns,linear --epochs=20 --nocontrols").means()
    assert means["mrlns", "accuracy"] == means["linear", "accuracy"] == 1


@pytest.mark.slow
def test_planted_values_are_learned_in_their_own_units_with_preprocessing_from_training_rows(shell):
    save(label=500 + 100.0 * CLASS)
    means = shell(CUSTOM + " --methods=mrlns --split=part").means()
    assert 0.01 < means["mrlns", "mae"] < 10
    assert "acc7" not in means["mrlns"]
    fitted = json.loads(Path("run/checkpoints/manifest.json").read_text())["preprocessing"]
    offset = fitted["modalities as vector of all"]["a"]["offset"]
    np.testing.assert_allclose(offset, ARRAYS["a"][:200].mean(axis=0))


def test_data_may_move_but_not_change(shell):
    save()
    before = shell(CUSTOM + " --methods=linear").results()
    Path("d.npz").rename("moved.npz")
    shell.refused("mrlns --mode=eval", "d.npz does not exist")
    pd.testing.assert_series_equal(shell("mrlns --mode=eval --data=moved.npz").results(), before)
    save(a=ARRAYS["a"] + 1)
    shell.refused(CUSTOM + " --methods=linear", "not what run was trained on")


def test_users_names_stay_text(shell):
    save(**{"<script>|*x*": ARRAYS["a"]})
    shell(CUSTOM + " --methods=linear --modalities=<script>|*x*")
    assert "&lt;script&gt;|*x*" in Path("run/report.html").read_text("utf-8")
    assert r"\<script\>\|\*x\*" in Path("run/summary.md").read_text("utf-8")


@pytest.mark.parametrize(
    ("changes", "flags", "words"),
    [
        ({}, "--modalities=a,c", ["--modalities", "no array 'c'", "a, b, label"]),
        ({}, "--modalities=", ["Give --modalities", "a, b"]),
        ({}, "--modalities=a,Label", ["includes the label"]),
        ({}, "--label=labels", ["--label", "Did you mean label"]),
        ({"b": ARRAYS["b"][:299]}, "", ["'a' has 300", "'b' has 299"]),
        ({"b": np.where(np.arange(300) == 7, np.inf, 1)}, "", ["'b'", "infinity", "row 7"]),
        ({"b": 1j * ARRAYS["b"]}, "", ["--modalities", "Complex"]),
        ({"label": np.where(np.arange(300) == 9, np.nan, CLASS)}, "", ["missing label", "row 9"]),
        ({"label": np.array(["x", "y", " "])[CLASS]}, "", ["missing label"]),
        ({"label": 0 * CLASS}, "", ["single class"]),
        ({"label": np.arange(300) >= 200}, "--split=part", ["single class in the training rows"]),
        ({"label": np.eye(3)[CLASS]}, "", ["(300, 3)", "one value per row"]),
        ({"label": np.arange(300)}, "", ["300 whole numbers", "--task=regression"]),
        ({"label": np.arange(300)}, "--task=classification", ["300 classes", "--task=regression"]),
        ({"part": CLASS}, "--split=part", ["--split", "'train', 'valid' and 'test'"]),
        ({"part": np.full(300, "train")}, "--split=part", ["no 'test' rows"]),
    ],
)
def test_bad_data_is_named_before_anything_is_written(changes, flags, words, shell):
    save(**changes)
    shell.refused(f"{CUSTOM} {flags}", *words)
    assert not Path("run").exists()


def test_splits_and_labels_as_people_spell_them():
    parts, _ = labelled.split("s", np.array([" Train", "VAL", "test ", "training", "dev"]), np.zeros(5))
    assert [rows.tolist() for rows in parts] == [[0, 3], [1, 4], [2]]
    given = labelled.one_per_row("label", "y", np.array([["AA"], ["AA "], ["aa"], ["aa"]]), partial=False)
    labels, classes = labelled.labels("y", given, "auto")
    assert (labels.tolist(), classes) == (["AA", "AA", "aa", "aa"], True)
    assert labelled.labels("y", np.array([0.0, 1, 1, 0]), "classification")[1]
    assert not labelled.labels("y", np.array([1, 2, 3]), "regression")[1]


def test_a_random_split_is_disjoint_whole_and_stratified():
    strata = np.repeat([0, 1], [180, 20])
    parts, _ = labelled.split("", None, strata)
    assert sorted(np.concatenate(parts)) == list(range(200))
    assert [np.bincount(strata[rows]).tolist() for rows in parts] == [[126, 14], [27, 3], [27, 3]]


@pytest.mark.slow
def test_mrlns_beats_ridge_on_real_mosi(shell, licensed_data):
    data = licensed_data / "mosi" / "mosi_utterance.npz"
    command = f"mrlns --experiment=custom --data={data} --modalities=text_glove,audio --label=label"
    means = shell(command + " --split=split_standard --methods=mrlns,linear").means()
    assert means["mrlns", "mae"] < min(1.183, means["linear", "mae"])


@pytest.mark.slow
def test_the_papers_synthetic_tables(shell):
    results = shell("mrlns --experiment=synthetic --preset=paper").results()
    assert len(results.xs("accuracy", level="metric")) == 5 * 4 * 10
    assert results["mrlns"].xs("accuracy", level="metric").groupby("setting").mean().min() >= 0.83
    means = results.groupby(["method", "metric", "setting"]).mean()
    first, second = (means["mrlns", name] - means["net", name] for name in ("dcor_sn_1", "dcor_sn_2"))
    assert (second > 0).all()
    assert first.mean() > 0  # At s = 0, the gain on the first modality is within the spread of the seeds.
    for name in ("dcor_sc_1", "dcor_sc_2"):
        assert means["mrlns", name].idxmax() == "s=0.7"


def test_the_synthetic_tables_hold_the_distance_correlation_of_each_code_with_each_variable():
    given = {"experiment": "synthetic", "s": "0.3", "train_rows": "256", "test_rows": "100", "epochs": "2"}
    study = Synthetic(flags.resolve(BINARY, given | {"hidden": "4"}), Record())
    case = study.cases("net")[1]
    plan = Plan([study.trial(case)])
    (fitted,) = plan.fitted(plan.train())
    scores, test = study.evaluate(case, fitted), synthetic_data(100, 0.3, seed=3)
    codes = network("net", {"hidden": (4,)}, Target("binary")).codes(fitted.weights, test.modalities)
    for m, x in enumerate(test.modalities):
        code = np.hstack([codes.invariant[m], codes.specific[m]], dtype=float)
        for index, variable in enumerate(["sn", "sf", "nc", "sc"]):
            expected = dcor.distance_correlation(code, x[:, 5 * index : 5 * index + 5].astype(float))
            assert scores[f"dcor_{variable}_{m + 1}"] == pytest.approx(expected, abs=1e-3)
