"""The figures of docs/sentiment.md, from its commands. Together they take about three hours.

To let an interrupted check resume, name a folder in MRLNS_NESTED_VAE_RUNS. Empty it when the code changes.
"""

import os
from pathlib import Path

import pytest

from experiments.benchmarks import mosi_glove

pytestmark = pytest.mark.slow

RUN = "mrlns --experiment=sentiment --data=mosi_glove.npz --corpus=mosi"
CONSTANT_MAE, RIDGE_ON_BERT_MAE = 1.464, 0.876
# The mean and the standard deviation of each model's MAE, from the manual.
RECORDED = {
    "base": {
        "lmf": (1.157, 0.059),
        "tfn": (1.139, 0.044),
        "mfn": (1.155, 0.021),
        "graph_mfn": (1.169, 0.044),
    },
    "short": {
        "self_mm": (1.036, 0.019),
        "raven": (1.151, 0.015),
        "mctn": (1.162, 0.007),
        "mfm": (1.16, 0.076),
    },
    "mult": {"mult": (1.206, 0.062)},
    "misa": {"net": (1.222, 0.019)},
    "dmd": {"net": (1.162, 0.015)},
    "bert": {"net": (0.803, 0.021), "mrlns": (0.79, 0.017)},
}


def assert_as_recorded(errors, folder):
    """Each model beats the constant by .2, and is within two of its recorded deviations."""
    assert (errors <= CONSTANT_MAE - 0.2).all(), errors
    for method, (mean, deviation) in RECORDED[folder].items():
        assert errors[method] == pytest.approx(mean, abs=2 * deviation), method


@pytest.fixture
def scores(shell, licensed_data, monkeypatch):
    """Runs a command in a folder that has the data, and returns its means over the seeds."""
    monkeypatch.chdir(os.environ.get("MRLNS_NESTED_VAE_RUNS", "."))
    if not Path("mosi_glove.npz").exists():
        mosi_glove.write(licensed_data / "mosi", Path("mosi_glove.npz"))
    return lambda command, folder: (
        shell(f"{command} --workdir=runs/{folder}").means(f"runs/{folder}").unstack()
    )


@pytest.mark.parametrize(
    ("folder", "flags"),
    [
        ("base", "--epochs=40 --methods=linear,lmf,tfn,mfn,graph_mfn"),
        ("short", "--epochs=12 --methods=self_mm,raven,mctn,mfm"),
        ("mult", "--epochs=12 --methods=mult"),
        ("misa", "--epochs=40 --methods=net --backbone=misa"),
        ("dmd", "--epochs=20 --methods=net --backbone=dmd"),
    ],
)
def test_every_model_beats_the_constant_under_its_own_recipe(folder, flags, scores):
    assert_as_recorded(scores(f"{RUN} --seeds=3 {flags}", folder).mae, folder)


def test_fine_tuned_bert_comes_near_the_published_figures(scores):
    bert = "--modalities=raw_text,audio --fine_tune_layers=8 --bert_learning_rate=0.00005"
    training = "--batch_size=16 --learning_rate=0.001 --average=50 --epochs=3 --runs_at_once=1"
    found = scores(f"{RUN} --methods=net,mrlns --seeds=3 {bert} {training}", "bert")
    assert (found.acc2 >= 0.82).all(), found.acc2
    assert_as_recorded(found.mae, "bert")


def test_mrlns_plus_and_the_audit_see_through_the_over_fitted_vision(scores, shell, licensed_data):
    data = f"--data={licensed_data}/mosi/mosi_utterance.npz --split=split_safe"
    found = scores(f"{RUN} {data} --methods=mrlns_plus,linear --seeds=1", "spurious")
    assert found.mae.mrlns_plus <= RIDGE_ON_BERT_MAE + 0.02
    (verdict,) = (line for line in shell.out.splitlines() if line.startswith("| vision "))
    assert "neither necessary nor sufficient" in verdict
