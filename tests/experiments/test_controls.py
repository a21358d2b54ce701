"""`mrlns_plus`, groups, folds, the controls and the intervals in `mrlns --experiment=custom`."""

import functools
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import log_loss

from mrlns_jax import MRLNSClassifier
from mrlns_jax.audit import intervals

CUSTOM = "mrlns --experiment=custom --data=d.npz --modalities=a,b --seeds=1"
CONTROLS = {"constant", "linear", "late", "trees", "boosting"}
RNG = np.random.default_rng(0)
LABEL, PERSON = np.arange(240) % 2, np.arange(240) // 10
VIEWS = {"a": LABEL[:, None] + RNG.normal(0, 0.4, (240, 2)), "b": RNG.normal(size=(240, 3))}


@pytest.mark.slow
def test_mrlns_plus_trains_resumes_and_predicts_as_its_estimator_does(shell):
    part = np.repeat(["train", "valid", "test"], [140, 40, 60])
    np.savez("d.npz", **VIEWS, label=LABEL, part=part)
    command = f"{CUSTOM} --split=part --methods=mrlns_plus --epochs=2"
    assert "'a' is necessary and sufficient; 'b' is neither" in shell(command).out
    results = shell.results()
    assert set(results.index.unique("method")) == {"mrlns_plus", *CONTROLS}
    for metric in ("auc", "balanced_accuracy", "log_loss", "accuracy_missing", "accuracy_conflict"):
        assert results.xs(metric, level="metric").notna().sum() == 6
    assert [path.stem for path in Path("run/models").glob("*.npz")] == ["mrlns_plus"]
    assert set(pd.read_csv("run/metrics.csv").setting) == {f"inner_fold={n}" for n in range(1, 6)}
    shell.refused("mrlns --mode=predict --data=d.npz --output=p.csv --methods=trees", "no model 'trees'")
    shell("mrlns --mode=predict --data=d.npz --output=p.csv")

    def rows(name):
        return {key: x[part == name] for key, x in VIEWS.items()}, LABEL[part == name]

    model = MRLNSClassifier("mrlns_plus", epochs=2, random_state=0)
    model.fit(*rows("train"), X_val=rows("valid")[0], y_val=rows("valid")[1])
    scored = log_loss(rows("test")[1], model.predict_proba(rows("test")[0]))
    assert results["mrlns_plus", 0, "all", "log_loss"] == pytest.approx(scored, abs=1e-4)
    exported = MRLNSClassifier.load("run/models/mrlns_plus.npz").predict_proba(VIEWS)[:, 1]
    np.testing.assert_allclose(pd.read_csv("p.csv").p_1, exported, atol=1e-6)

    saved = {path: path.stat().st_mtime_ns for path in Path("run/checkpoints/mrlns_plus").rglob("*")}
    shell("mrlns --mode=eval")
    pd.testing.assert_series_equal(shell.results(), results)
    shell(f"{command} --seeds=2")
    pd.testing.assert_series_equal(shell.results()[results.index], results)
    assert all(path.stat().st_mtime_ns == time for path, time in saved.items() if path.is_file())


def test_a_control_that_is_not_named_is_never_chosen_even_if_it_is_best(shell):
    np.savez("d.npz", **VIEWS, label=LABEL)
    assert "constant has a test accuracy" in shell(f"{CUSTOM} --methods=constant").out
    assert "it loses to " in shell.out
    assert "from constant" in shell("mrlns --mode=predict --data=d.npz --output=p.csv").out
    shell(f"{CUSTOM} --methods=late")
    assert "from late, which the run chose" in shell("mrlns --mode=predict --data=d.npz --output=p.csv").out


def test_the_controls_can_be_left_out_and_added_later(shell):
    np.savez("d.npz", **VIEWS, label=LABEL)
    command = f"{CUSTOM} --methods=late"
    shell(f"{command} --nocontrols")
    alone = shell.results()
    assert set(alone.index.unique("method")) == {"late"}
    shell("mrlns --mode=eval")
    pd.testing.assert_series_equal(shell.results(), alone)
    shell(command)
    assert set(shell.results().index.unique("method")) == CONTROLS
    shell(f"{command} --nocontrols")
    pd.testing.assert_series_equal(shell.results(), alone)


@pytest.mark.slow
def test_with_groups_no_score_comes_from_recognising_the_person(shell):
    rng, person = np.random.default_rng(1), np.arange(400) // 5
    a, b = rng.normal(size=(2, 80, 4))[:, person] + rng.normal(0, 0.02, (2, 400, 4))
    np.savez("d.npz", a=a, b=b, label=person % 2, person=np.char.add("p", person.astype(str)))
    shell(f"{CUSTOM} --methods=trees --group=person --folds=3")
    scores = shell.results()["trees", 0].unstack()
    assert list(scores.index) == ["fold=1", "fold=2", "fold=3"]
    assert scores[["accuracy", "valid_accuracy"]].mean().max() < 0.7
    assert "over the test groups" in shell.out and "it ties with" in shell.out and "it beats" not in shell.out
    assert "without a verdict" in shell.out
    shell(f"{CUSTOM} --methods=trees --workdir=leaky")
    assert shell.means("leaky")["trees", "accuracy"] > 0.95


def test_given_folds_are_kept_and_may_not_divide_a_group(shell):
    """The labels are reversed in one fold, which fails only if exactly its rows are tested together."""
    fold = np.digitize(PERSON, [10, 20])
    np.savez("d.npz", **VIEWS, label=LABEL ^ (fold == 2), person=PERSON, fold=fold, mixed=np.arange(240) % 3)
    command = f"{CUSTOM} --methods=linear --nocontrols --group=person --folds=3"
    shell.refused(f"{command} --split=mixed", "divides 24 of the groups")
    shell.refused(f"{command} --split=person", "--folds=3", "'person' has")
    accuracy = shell(f"{command} --split=fold").results()["linear", 0].xs("accuracy", level="metric")
    assert accuracy["fold=3"] < 0.2 and min(accuracy["fold=1"], accuracy["fold=2"]) > 0.7


@pytest.mark.slow
def test_values_have_their_own_scaling_in_each_fold_and_validation_scores_stay_held_out(shell):
    """`mrlns_plus` and `trees` train on the validation rows that were drawn, and could know them by heart."""
    np.savez("d.npz", **VIEWS, label=RNG.normal(100, 10, 240))
    shell(f"{CUSTOM} --methods=mrlns_plus --plus_experts=trees --folds=2")
    means = shell.means().unstack()
    assert (means.valid_mae > 0.9 * means.valid_mae["constant"]).all()
    assert means.mae_missing["constant"] == means.mae["constant"] == pytest.approx(8, abs=1)
    record = json.loads(Path("run/checkpoints/manifest.json").read_text())["preprocessing"]
    first, second = (record[f"modalities as vector of fold={fold}"]["a"]["offset"] for fold in (1, 2))
    assert first != second


@pytest.mark.parametrize(
    ("more", "words"),
    [
        ("--split=part --group=person", ["divides 24 of the groups"]),
        ("--split=part --folds=3", ["--folds", "--split"]),
        ("--group=person --folds=30", ["--folds", "there are 24"]),
        ("--group=label", ["--group", "2 groups"]),
        ("--group=nobody", ["--group", "'nobody'"]),
    ],
)
def test_splits_that_cannot_be_made_are_refused(shell, more, words):
    np.savez("d.npz", **VIEWS, label=LABEL, person=PERSON, part=np.resize(["train", "train", "test"], 240))
    shell.refused(f"{CUSTOM} {more}", *words)
    assert not Path("run").exists()


def test_a_class_that_the_test_rows_lack_and_a_single_test_row_are_named(shell):
    np.savez("d.npz", **VIEWS, label=LABEL, part=np.repeat(["train", "test"], [239, 1]))
    shell(f"{CUSTOM} --methods=linear --split=part")
    assert "The test rows lack 1 of the 2 classes" in shell.err
    assert "too few test rows to tell one method from another" in shell.out


def estimate_of(hits, units):
    """`hits` is seeds × rows."""
    scores = [functools.partial(lambda own, kept: {"accuracy": own[kept].mean()}, own) for own in hits]
    return intervals.jackknife(pd.DataFrame({"accuracy": hits.mean(axis=1)}), scores, units)


def test_the_interval_of_a_mean_over_few_rows_is_students():
    hits = np.array([[1.0, 0, 1, 1, 0, 1, 1, 1, 0, 1]])
    half = 2.262157 * hits.std(ddof=1) / np.sqrt(10)
    assert estimate_of(hits, np.arange(10)).interval("accuracy") == pytest.approx(
        (0.7, 0.7 - half, 0.7 + half)
    )
    assert estimate_of(np.ones((3, 70)), np.arange(70)).cell("accuracy") == "1.000 [0.957, 1.000]"


def test_the_intervals_cover_the_true_score_at_about_95_percent():
    """Groups and seeds both differ in their chance of a hit, which is 0.7 on average."""
    rng, groups, covered = np.random.default_rng(0), np.arange(150) // 10, []
    for _ in range(200):
        chances = 0.7 + rng.uniform(-0.2, 0.2, 15)[groups] + rng.uniform(-0.05, 0.05, (3, 1))
        _, low, high = estimate_of(1.0 * (rng.random(150) < chances), groups).interval("accuracy")
        covered.append(low < 0.7 < high)
    print("Coverage:", np.mean(covered))
    assert np.mean(covered) == pytest.approx(0.95, abs=0.035)
