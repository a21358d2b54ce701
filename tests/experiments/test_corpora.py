import numpy as np
import pandas as pd
import pytest

from experiments.mrlns.corpora import Corpus, label_range
from mrlns_jax import sentiment_metrics

RUN = "mrlns --experiment=sentiment --seeds=1 --methods=linear --modalities=text"


def save(name, labels):
    """The text's one column is the label."""
    split = np.resize(["train", "train", "valid", "test"], len(labels))
    np.savez(name, text=10 + np.float32(labels)[:, None], label=labels, split=split)


@pytest.mark.parametrize(
    ("labels", "expected"),
    [
        ([-0.8, 1], (-1, 1)),
        ([-1.2, 0.4], (-3, 3)),
        ([*[-2, 2] * 100, 5], (-3, 3)),
        ([-4, 4.5], (-5, 5)),
        ([1, 4.5], (1, 5)),
        ([0, 0.7], (0, 1)),
        ([2, 2], (2, 3)),
    ],
)
def test_the_range_of_an_unknown_corpus(labels, expected):
    assert label_range(None, np.array(labels)) == expected


def test_the_metrics_of_ch_sims_by_hand():
    labels = np.float32([-1, -0.6, 0, 0.1, 0.2, 0.8])
    predictions = np.array([-1.5, -0.75, 0.05, -0.1, 0.6, 2])
    scores = Corpus("sims", "", -1, 1).metrics(predictions, labels)
    # The five classes are 0 1 2 2 3 4 against 0 0 2 1 3 4, and the two are 0 0 0 1 1 1 against 0 0 1 0 1 1.
    expected = {"acc5": 4 / 6, "acc3": 5 / 6, "acc2": 4 / 6, "f1": 2 / 3, "mae": 1 / 6}
    assert scores == pytest.approx(expected | {"corr": np.corrcoef(predictions.clip(-1, 1), labels)[0, 1]})


def test_another_range_is_scored_as_mosis_and_its_error_keeps_its_units():
    predictions, labels = np.random.default_rng(0).uniform(-3, 3, (2, 50))
    expected = sentiment_metrics(predictions, labels)
    found = Corpus(None, "stars", 1, 5).metrics(3 + predictions / 1.5, 3 + labels / 1.5)
    assert found == pytest.approx(expected | {"mae": expected["mae"] / 1.5}, abs=1e-6)


def test_a_file_of_stars_has_its_own_name_and_is_predicted_in_its_own_units(shell):
    save("stars.npz", labels := np.arange(120) % 5 + 1)
    means = shell(f"{RUN} --data=stars.npz").means()["linear"]
    assert "# Sentiment: stars.npz, unaligned" in shell.out
    assert "CMU" not in shell.out
    assert "warning" not in shell.err
    assert (means.acc2, means.mae) == (1, pytest.approx(0, abs=0.05))
    shell("mrlns --mode=predict --data=stars.npz --output=out.csv")
    np.testing.assert_allclose(pd.read_csv("out.csv").prediction, labels, atol=0.1)


def test_ch_sims_has_its_own_metrics_and_a_stray_label_is_named(shell):
    save("d.npz", np.append(np.resize(np.linspace(-1, 1, 11), 119), 5))
    means = shell(f"{RUN} --data=d.npz --corpus=sims").means()["linear"]
    assert "# Sentiment: CH-SIMS, unaligned" in shell.out
    assert "1 of 120 clips have a label outside -1…1, such as 5, which is kept (first: 119)." in shell.err
    assert "acc7" not in means
    assert means.acc3 == means.acc5 == 1


@pytest.mark.slow
def test_the_flags_name_the_corpus_and_its_range_and_the_number_of_clips_does_not(shell):
    save("d.npz", np.linspace(-2, 2, 2199))
    assert "CMU" not in shell(f"{RUN} --data=d.npz").out
    assert "Table 3: CMU-MOSI" in shell(f"{RUN} --data=d.npz --corpus=mosi --workdir=mosi").out
    shell(f"{RUN} --data=d.npz --corpus_name='<b>Mine' --label_range=-2,2 --workdir=own")
    assert "# Sentiment: \\<b\\>Mine" in shell.out
    assert "The labels run from -2 to 2" in shell.out
