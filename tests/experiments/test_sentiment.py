import pickle
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from mrlns_jax import Frames, MRLNSRegressor, sentiment_metrics
from mrlns_jax.audit.ablations import ablations

RUN = "mrlns --experiment=sentiment --seeds=1 --epochs=1 --hidden=8"
MODALITIES = ("text", "audio", "vision")


def save(name, arrays, parts=(0.6, 0.8)):
    count = len(next(iter(arrays.values())))
    rows = np.split(np.arange(count), [int(share * count) for share in parts])
    contents = {
        p: {k: v[r] for k, v in arrays.items()} for p, r in zip(("train", "valid", "test"), rows, strict=True)
    }
    Path(name).write_bytes(pickle.dumps(contents))


def mmsa_layout(clips, aligned, rows=slice(None)):
    """Words between [CLS] and [SEP] in 50 steps. Unaligned, a word lasts two or three frames."""
    lengths = clips["lengths"][rows].astype(int)
    frames = {key: np.pad(clips[key][rows].astype("f4"), ((0, 0), (1, 5), (0, 0))) for key in MODALITIES}
    mask = np.arange(50) < lengths[:, None] + 2
    frames["text"][~mask] = 0.25
    arrays = frames | {"text_bert": np.stack([4 * mask, mask, 0 * mask], axis=1).astype(float)}
    for key, repeats in {} if aligned else {"audio": 3, "vision": 2}.items():
        arrays |= {key: np.repeat(clips[key][rows], repeats, axis=1), f"{key}_lengths": repeats * lengths}
    return arrays | {
        "regression_labels": clips["label"][rows],
        "id": clips["id"][rows],
        "raw_text": clips["raw_text"][rows],
    }


@pytest.fixture
def real_clips(licensed_data):
    return dict(np.load(licensed_data / "mosi" / "mosi_valid_word_aligned.npz"))


@pytest.fixture
def planted():
    """The label is the audio's first column."""
    rng = np.random.default_rng(0)
    labels, lengths = rng.uniform(-3, 3, 200).astype("f4"), rng.integers(2, 7, 200)
    mask = (np.arange(6) < lengths[:, None])[..., None]
    arrays = {key: rng.normal(size=(200, 6, width)) for key, width in zip(MODALITIES, (5, 4, 3), strict=True)}
    arrays["audio"][..., 0] = 100 + 10 * labels[:, None]
    return {key: values * mask for key, values in arrays.items()} | {"labels": labels[:, None, None]}


@pytest.mark.parametrize("layout", ["aligned", "unaligned"])
@pytest.mark.slow
def test_an_mmsa_pickle_becomes_a_table_with_paired_intervals(layout, real_clips, shell):
    save("d.pkl", mmsa_layout(real_clips, layout == "aligned"))
    shell(RUN + " --data=d.pkl --seeds=2 --methods=net,lmf,linear --corpus=mosi")
    assert f"Table 3: CMU-MOSI, {layout}" in shell.out
    assert ("(published 0.764†)" in shell.out) == (layout == "aligned")
    assert "| net − lmf " in shell.out
    # These clips' audio and vision were each centred within the clip.
    assert re.findall("warning: (.*)", shell.err) == [
        f"Modality '{name}' has one mean over time in all training rows, so `linear` ignores it."
        for name in ("audio", "vision")
    ]
    assert shell.has_the_released_metrics("sentiment")
    assert {"acc7", "acc2", "f1", "mae", "corr", "f1_has_zero", "mae_alone_3"} <= set(
        shell.means()["lmf"].index
    )


@pytest.mark.slow
@pytest.mark.parametrize(("layout", "flags"), [("aligned", ""), ("unaligned", "--methods=mrlns,raven,mctn")])
def test_the_paper_preset_gives_the_papers_table(layout, flags, real_clips, shell):
    """Training has fewer batches than one of DMD's accumulation groups."""
    save("d.pkl", mmsa_layout(real_clips, layout == "aligned", slice(0, 229, 6)))
    shell(
        f"mrlns --experiment=sentiment --data=d.pkl --preset=paper --corpus=mosi --seeds=2 --epochs=1 {flags}"
    )
    published = {
        "aligned": (8 * 3, "0.798", "mrlns − pns"),
        "unaligned": (3 * 3, "0.797", "Pseudo-aligned: raven, mctn"),
    }
    count, figure, words = published[layout]
    assert shell.out.count("(published ") == count
    assert f"(published {figure}†)" in shell.out
    assert words in shell.out
    assert np.isfinite(shell.results().xs("mae", level="metric")).all()


@pytest.mark.slow
def test_the_audit_finds_the_planted_modality_and_the_export_predicts_what_was_scored(planted, shell):
    save("d.pkl", planted)
    means = shell(
        RUN + " --data=d.pkl --methods=mrlns,linear --epochs=60 --learning_rate=0.01 --hidden=32"
    ).means()
    for method in ("mrlns", "linear"):
        scores = means[method]
        assert max(scores.mae, scores.mae_alone_2, scores.mae_removed_1, scores.mae_shuffled_3) < 0.4
        assert (
            min(scores.mae_removed_2, scores.mae_shuffled_2, scores.mae_alone_1, scores.mae_removed_all) > 1.2
        )
    assert "'text', 'vision' are each neither necessary nor sufficient" in shell.out
    assert "'audio' is necessary and sufficient" in shell.out
    assert means["mrlns", "pns_specific_2"] > 0.3 + abs(means["mrlns", "pns_specific_1"])

    shell("mrlns --mode=predict --data=d.pkl --output=out.csv --methods=mrlns")
    written = pd.read_csv("out.csv")
    assert written.id[[0, 199]].tolist() == ["train_0", "test_199"]
    assert sentiment_metrics(written.prediction[160:], planted["labels"][160:])["mae"] == pytest.approx(
        means["mrlns", "mae"], abs=1e-6
    )
    assert {name.split("/")[1] for name in np.load("run/models/mrlns.npz") if "/" in name} == {
        "extractor",
        "predictor",
    }
    lengths = planted["text"].any(axis=2).sum(axis=1)
    in_python = MRLNSRegressor.load("run/models/mrlns.npz").predict(
        {key: Frames(planted[key], lengths) for key in MODALITIES}
    )
    np.testing.assert_allclose(in_python, written.prediction, atol=1e-5)


def test_a_removed_sequence_loses_its_length(shell):
    """Every frame of the audio is the same, so only its length tells the label."""
    good = np.arange(120) % 2 == 0
    audio = (np.arange(6) < np.where(good, 6, 2)[:, None])[..., None] * np.ones(3)
    noise = np.random.default_rng(0).normal(size=(120, 2))
    split = np.repeat(["train", "valid", "test"], 40)
    np.savez("d.npz", text=noise, audio=audio, label=4.0 * good - 2, split=split)
    shell(f"{RUN} --data=d.npz --modalities=text,audio --nostandardise --methods=linear")
    fitted = MRLNSRegressor.load("run/models/linear.npz")._fitted
    fitted.model.outputs = lambda weights, data, rows: data.values[1].lengths[rows] - 4.0
    data = fitted.encode({"text": noise, "audio": audio})
    errors = ablations(
        fitted, data, np.arange(120), lambda outputs: np.abs(outputs - (4.0 * good - 2)).mean()
    )
    assert (errors["all"], errors["removed"][0], errors["alone"][1]) == (0, 0, 0)
    assert errors["removed"][1] == errors["alone"][0] == pytest.approx(2, abs=0.05)


def test_a_model_refuses_a_file_of_other_widths_and_takes_other_lengths(planted, shell):
    save("d.pkl", planted)
    shell(RUN + " --data=d.pkl --methods=linear")("mrlns --mode=predict --data=d.pkl --output=a.csv")
    save("wide.pkl", planted | {"audio": np.tile(planted["audio"], 2)})
    shell.refused(
        "mrlns --mode=predict --data=wide.pkl --output=b.csv", "wide.pkl", "'audio' has 8", "trained on 4"
    )
    shell.refused("mrlns --mode=eval --data=wide.pkl", "'audio' has 8", "trained on 4")
    save("long.pkl", {key: np.pad(planted[key], ((0, 0), (3, 0), (0, 0))) for key in MODALITIES})
    shell("mrlns --mode=predict --data=long.pkl --output=b.csv")
    assert Path("a.csv").read_text() == Path("b.csv").read_text()


@pytest.mark.slow
def test_a_modality_that_is_all_zero_is_reported_and_trains(planted, shell):
    save("d.pkl", planted | {"vision": 0 * planted["vision"]})
    means = shell(RUN + " --data=d.pkl --methods=mrlns").means()["mrlns"]
    assert "200 of 200 clips are all zero in 'vision'" in shell.err
    assert "all zero in" in Path("run/report.html").read_text("utf-8")
    assert means.mae == means.mae_removed_3


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("--modalities=text,audio --backbone=dmd", ["--backbone=dmd", "three modalities"]),
        ("--modalities=text,adio", ["lacks 'adio'", "Did you mean audio"]),
        ("--text=bert", ["'text_bert' or 'raw_text'"]),
        ("--fine_tune", ["linear cannot train BERT"]),
        ("--fine_tune_layers=2", ["linear cannot train BERT"]),
        ("--label_range=1,-1", ["--label_range", "lowest label and then the highest"]),
        ("--label_range=3", ["--label_range", "as in -1,1"]),
        ("--corpus=mosi --corpus_name=Mine", ["--corpus_name", "Leave one out"]),
        ("--split=mine", ["its own split"]),
    ],
)
def test_flags_that_do_not_suit_the_file_are_named(flags, words, planted, shell):
    save("d.pkl", planted)
    shell.refused(f"{RUN} --data=d.pkl {flags}", *words)
    assert not Path("run").exists()
