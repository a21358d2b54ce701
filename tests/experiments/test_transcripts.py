"""Sentiment models on BERT, from training to predictions for raw transcripts."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from fit_jax.nn.bert import Pretrained
from mrlns_jax import MRLNSRegressor

GOOD = np.arange(120) % 2 == 0
TEXT = np.where(GOOD, "a good film", "a ungood bad film.")
CLIPS = {"raw_text": TEXT, "label": 4.0 * GOOD - 2, "split": np.repeat(["train", "valid", "test"], 40)}
RUN = "mrlns --experiment=sentiment --data=d.npz --seeds=1 --hidden=8 --max_words=8"


@pytest.mark.parametrize(
    "flags",
    [
        pytest.param("--methods=net,linear", marks=pytest.mark.slow),
        pytest.param("--methods=net --fine_tune", marks=pytest.mark.slow),
        "--methods=net --fine_tune_layers=1 --batch_size=20",
    ],
)
def test_sentiment_is_learned_and_predicted_from_transcripts(flags, tiny_bert, shell, monkeypatch):
    np.savez("d.npz", **CLIPS)
    command = f"{RUN} --modalities=raw_text --bert={tiny_bert} --epochs=60 --learning_rate=0.01 {flags}"
    assert shell(command).means()["net", "acc2"] == 1
    saved = np.load("run/models/net.npz")
    assert any("/text/" in name for name in saved) == ("fine_tune" in flags)
    assert any(name.endswith("/words") for name in saved) == flags.endswith("fine_tune")
    with monkeypatch.context() as patch:
        patch.setattr("fit_jax.data.encoders.bert.Compiled", lambda *_: None)  # The cache has the states.
        shell("mrlns --mode=predict --data=d.npz --output=out.npz --methods=net")
    written = np.load("out.npz")["prediction"]
    assert ((written > 0) == GOOD).all()
    model = MRLNSRegressor.load("run/models/net.npz")
    for X in ({"text": TEXT.tolist()}, {"bert": TEXT}, {"raw_text": pd.Series(TEXT)}):
        np.testing.assert_allclose(model.predict(X), written, atol=1e-5)
    assert np.isfinite(model.predict({"text": ["", "unknown words"]})).all()


def test_python_aligns_frames_as_the_binary_does_and_finds_a_moved_bert(tiny_bert, shell):
    lengths = np.where(GOOD, 3, 4)
    audio = np.random.default_rng(0).normal(size=(120, 4, 2)) * (np.arange(4) < lengths[:, None])[..., None]
    audio[0, 2] = 0  # The last word is silent.
    np.savez("d.npz", **CLIPS | {"label": audio[:, 1, 0]}, audio=audio, audio_lengths=lengths)
    shutil.copytree(tiny_bert, "first")
    shell(f"{RUN} --modalities=raw_text,audio --bert=first --methods=linear")
    shell("mrlns --mode=predict --data=d.npz --output=out.npz")
    Path("first").rename("second")
    X = {"text": TEXT, "audio": audio}
    with pytest.raises(ValueError, match=r"cannot be loaded .* bert=NAME or bert=FOLDER"):
        MRLNSRegressor.load("run/models/linear.npz").predict(X)
    found = MRLNSRegressor.load("run/models/linear.npz", bert="second").predict(X)
    np.testing.assert_allclose(found, np.load("out.npz")["prediction"], atol=1e-4)

    other = Path(shutil.copytree(tiny_bert, "other")) / "model.safetensors"
    other.write_bytes(other.read_bytes()[:-4] + bytes(4))
    with pytest.raises(ValueError, match="'other' has other weights"):
        MRLNSRegressor.load("run/models/linear.npz", bert="other").predict(X)


def test_a_fine_tuned_model_of_format_1_predicts_from_transcripts():
    folder = Path(__file__).parents[1] / "released" / "format_1" / "bert"
    model = MRLNSRegressor.load(folder / "run" / "models" / "mrlns.npz", bert=folder / "tiny_bert")
    found = model.predict({"text": np.load(folder / "clips.npz")["raw_text"]})
    np.testing.assert_allclose(found, np.load(folder / "predicted.npz")["prediction"], atol=1e-5)
    with pytest.raises(ValueError, match="needs one transcript a row"):
        model.predict({"bert": np.ones((2, 8))})


@pytest.mark.slow
def test_bert_learns_at_its_own_rate(tiny_bert, shell):
    """Adam's first step moves a weight by the rate."""
    np.savez("d.npz", **CLIPS)
    rates = "--learning_rate=0.01 --bert_learning_rate=0.0002 --fine_tune_layers=1"
    shell(f"{RUN} --modalities=raw_text --bert={tiny_bert} --methods=net --epochs=1 {rates}")
    tuned = np.load("run/models/net.npz")["params/text/weights/layers/up/weight"]
    start = Pretrained(tiny_bert).weights["layers"]["up"]["weight"][1:]
    assert np.abs(tuned - start).max() == pytest.approx(0.0002, rel=0.01)


def test_more_layers_than_bert_has_are_refused(tiny_bert, shell):
    np.savez("d.npz", **CLIPS)
    command = f"{RUN} --modalities=raw_text --bert={tiny_bert} --methods=net --fine_tune_layers=3"
    shell.refused(command, "--fine_tune_layers must be at most 2")
