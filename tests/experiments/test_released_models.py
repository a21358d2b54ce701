"""Every released model opens and predicts the same. `record_models.py` made the record."""

import runpy
import shutil
from pathlib import Path

import numpy as np
import pytest

from mrlns_jax import MRLNSClassifier

RELEASED = Path(__file__).parents[1] / "released" / "format_1"
RECORD = runpy.run_path(str(RELEASED.parent / "record_models.py"))
SENTIMENT = runpy.run_path(str(RELEASED.parent / "record_sentiment_models.py"))
NEWER = runpy.run_path(str(RELEASED.parent / "record_newer_models.py"))


def assert_close(found, expected):
    assert set(found) == set(expected)
    for name in expected:
        if expected[name].dtype.kind == "f":
            np.testing.assert_allclose(found[name], expected[name], rtol=1e-4, atol=1e-4, err_msg=name)
        elif expected[name].dtype == np.uint8:  # A pixel may round the other way.
            np.testing.assert_allclose(found[name].astype(int), expected[name], atol=1, err_msg=name)
        else:
            np.testing.assert_array_equal(found[name], expected[name], err_msg=name)


@pytest.mark.parametrize("name", [*RECORD["MRLNS_MODELS"], *RECORD["VAE_MODELS"]])
def test_a_model_file_gives_the_recorded_outputs(name):
    recorded = np.load(RELEASED / "models" / "expected.npz")
    expected = {key.partition("/")[2]: recorded[key] for key in recorded if key.startswith(f"{name}/")}
    assert_close(RECORD["outputs"](RELEASED / "models", name), expected)


@pytest.mark.parametrize("name", SENTIMENT["METHODS"])
def test_a_sentiment_model_of_format_2_gives_the_recorded_predictions(name):
    folder = RELEASED.with_name("format_2") / "sentiment_models"
    assert_close({name: SENTIMENT["outputs"](folder, name)}, {name: np.load(folder / "expected.npz")[name]})


@pytest.mark.parametrize("name", NEWER["NAMES"])
def test_a_model_of_format_3_gives_the_recorded_outputs(name, tmp_path):
    folder = RELEASED.with_name("format_3") / "newer_models"
    expected = np.load(folder / "expected.npz")[name]
    np.testing.assert_allclose(NEWER["outputs"](folder, name, tmp_path), expected, rtol=1e-3, atol=1e-3)


def test_a_fine_tuned_bert_gives_the_recorded_predictions(shell):
    shutil.copytree(RELEASED / "bert", ".", dirs_exist_ok=True)
    shell("mrlns --mode=predict --data=clips.npz --output=now.npz")
    assert_close(np.load("now.npz"), np.load("predicted.npz"))
    assert "valid_mae" in shell("mrlns --mode=eval").out  # This folder has results, but no summary.


@pytest.mark.parametrize("binary", RECORD["HALF_TRAINED"])
def test_a_half_trained_folder_of_older_rules_is_not_trained_further(binary, shell):
    shutil.copytree(RELEASED / "half_trained", ".", dirs_exist_ok=True)
    shell.refused(
        f"{binary} {RECORD['HALF_TRAINED'][binary]} --workdir={binary}", "other rules", "new folder"
    )
    shell.refused(f"{binary} --mode=eval --workdir={binary}", "no results", "new folder")


def test_a_model_with_a_text_encoder_gives_the_recorded_predictions(monkeypatch):
    monkeypatch.chdir(RELEASED.parent)
    table, folder = runpy.run_path("record_text_encoder.py")["TABLE"], Path("format_2/text_encoder")
    model = MRLNSClassifier.load(folder / "model.npz")
    with pytest.warns(UserWarning, match="1 texts were cut"):
        assert_close({"chances": model.predict_proba(table)}, np.load(folder / "expected.npz"))
    model._fitted.encodings[0].columns["note"]["checksum"] = "other"
    with pytest.raises(ValueError, match="'note' was fitted with other weights"):
        model.predict(table)
