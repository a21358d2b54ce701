import os
import struct
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import soundfile
from hypothesis import given
from hypothesis import strategies as st

from fit_jax.data import cache, media, sounds
from mrlns_jax import MRLNSClassifier
from nested_vae_jax import NestedVAE

Y = np.arange(40) % 2


def tone(hertz, seconds=0.5, rate=16_000):
    return 0.5 * np.sin(2 * np.pi * hertz * np.arange(int(seconds * rate)) / rate)


@pytest.fixture
def clips(tmp_path, monkeypatch):
    """The pitch tells the class. The rate, the length, the channels and the format do not."""
    monkeypatch.chdir(tmp_path)
    rng, paths = np.random.default_rng(0), []
    for row, y in enumerate(Y):
        rate, suffix = rng.choice([8000, 22_050, 44_100]), rng.choice(["wav", "flac", "WAV"])
        wave = tone((400, 1500)[y] + rng.uniform(0, 20), rng.uniform(0.2, 0.6), rate)
        wave = wave[:, None] + rng.normal(0, 0.01, (len(wave), rng.integers(1, 4)))
        soundfile.write(path := f"{row}.{suffix}", wave, rate)
        paths.append(path)
    return pd.DataFrame({"clip": paths})


@pytest.mark.parametrize("suffix", ["wav", "flac", "ogg", "mp3", "aiff", "caf", "w64"])
def test_each_format_is_mixed_down_and_resampled(suffix, tmp_path):
    wave = tone(440, 1, 44_100)
    soundfile.write(path := tmp_path / f"a.{suffix}", np.c_[wave, 0.5 * wave], 44_100)
    found = sounds.decoded(path)
    assert sounds.is_sound(path.name) and len(found) == 16_000
    np.testing.assert_allclose(found[2000:-2000], 0.75 * tone(440, 1)[2000:-2000], atol=0.03)


def test_a_tone_lies_in_its_mel_band_and_twice_the_amplitude_has_four_times_the_power():
    frames = sounds.log_mel(tone(1000, 1))
    centres = 700 * (10 ** (np.linspace(0, 2840.02, 82)[1:-1] / 2595) - 1)  # 8 kHz is 2840.02 mel.
    band = abs(centres - 1000).argmin()
    assert frames.shape == (1 + (16_000 - 512) // 320, 80)
    assert (frames.argmax(axis=1) == band).all()
    np.testing.assert_allclose((sounds.log_mel(2 * tone(1000, 1)) - frames)[:, band], np.log(4), atol=1e-4)
    np.testing.assert_allclose(sounds.log_mel(np.zeros(3)), np.full((1, 80), np.log(1e-8)), rtol=1e-6)


@given(st.integers(1, 20), st.integers(1, 5))
def test_shortening_averages_neighbours(most, factor):
    frames = np.arange(2.0 * most * factor).reshape(-1, 2)
    np.testing.assert_allclose(sounds.shortened(frames, most), frames.reshape(most, factor, 2).mean(axis=1))


def test_sounds_are_inferred_learned_and_saved(clips):
    model = MRLNSClassifier("linear").fit(clips[:30], Y[:30])
    assert model.column_kinds_ == {"x": {"clip": "audio"}}
    model.save("model.npz")
    chances = MRLNSClassifier.load("model.npz").predict_proba(clips[30:])
    assert (chances.argmax(axis=1) == Y[30:]).all()
    np.testing.assert_allclose(model.predict_proba(clips[33:34]), chances[3:4], atol=1e-6)
    soundfile.write("long.wav", tone(1510, 30) + np.random.default_rng(0).normal(0, 0.01, 480_000), 16_000)
    assert model.predict(pd.DataFrame({"clip": ["long.wav"]})) == [1]


def test_a_list_of_path_objects_is_a_column(clips):
    model = MRLNSClassifier("linear").fit({"clip": list(map(Path, clips["clip"]))}, Y)
    assert model.score({"clip": clips["clip"]}, Y) == 1


def test_beside_other_columns_and_for_nested_vae_a_sound_is_its_spectrum(clips):
    table = clips.assign(size=np.random.default_rng(0).normal(size=40))
    table.loc[0, "clip"] = None
    model = MRLNSClassifier("linear").fit(table[:30], Y[:30])
    assert model.column_kinds_["x"] == {"clip": "audio", "size": "number"}
    assert model.score(table[30:], Y[30:]) == 1
    coder = NestedVAE("pca", random_state=0).fit(clips, Y)
    assert coder._fitted.encodings[0].shape == (160,) and np.isfinite(coder.transform(clips)).all()


def test_an_empty_cell_is_a_missing_modality(clips):
    x = {"clip": clips["clip"].mask(clips.index == 3), "other": np.c_[Y + 0.1 * np.arange(40) % 1]}
    model = MRLNSClassifier("late").fit(x, Y)
    assert np.flatnonzero(~model._fitted.encodings[0].present(x["clip"].to_frame())).tolist() == [3]
    without = model.predict_proba(x | {"clip": pd.Series([np.nan] * 40)})
    np.testing.assert_allclose(without[3], model.predict_proba(x)[3], atol=1e-6)


def halved(path):
    soundfile.write(path, np.random.default_rng(0).normal(0, 0.1, 160_000), 16_000)
    os.truncate(path, os.path.getsize(path) // 2)


def header(rate, frames):
    size = struct.pack("<I", 2 * frames)
    return (
        b"RIFF"
        + size
        + b"WAVEfmt "
        + struct.pack("<IHHIIHH", 16, 1, 1, rate, 2 * rate, 2, 16)
        + b"data"
        + size
    )


FAULTS = {
    "absent.wav": (lambda path: None, "is not a file"),
    "folder.wav": (os.mkdir, "is not a file"),
    "empty.wav": (Path.touch, "Cannot read"),
    "text.mp3": (lambda path: path.write_text("no sound " * 99), "Cannot read"),
    "memo.m4a": (lambda path: path.write_bytes(b"\0\0\0\x18ftypM4A " + bytes(99)), "Convert it"),
    "silent.wav": (lambda path: soundfile.write(path, np.zeros(0), 8000), "holds no sound"),
    "nan.wav": (lambda path: soundfile.write(path, np.full(99, np.nan), 8000, "FLOAT"), "NaN"),
    "long.wav": (lambda path: path.write_bytes(header(10, 36_001) + bytes(72_002)), "60 minutes"),
    "fast.wav": (lambda path: path.write_bytes(header(999_983, 9) + bytes(18)), "768,000"),
    **{f"cut.{suffix}": (halved, "is whole") for suffix in ("wav", "flac", "ogg", "aiff", "mp3")},
}


@pytest.mark.parametrize("name", FAULTS)
def test_a_bad_file_is_refused_with_its_row(name, clips, monkeypatch):
    write, words = FAULTS[name]
    write(Path(name))
    if name == "long.wav":
        monkeypatch.setattr(soundfile.SoundFile, "read", None)  # It must not be decoded.
    with pytest.raises(ValueError, match=words) as refusal:
        MRLNSClassifier("linear").fit(pd.DataFrame({"clip": [name] * 40}, range(7, 47)), Y)
    assert name in str(refusal.value) and " row " in str(refusal.value)


def test_a_wav_file_from_a_pipe_is_whole_although_it_claims_more(tmp_path):
    (path := tmp_path / "piped.wav").write_bytes(header(16_000, 2**31 - 1) + bytes(200))
    assert len(sounds.decoded(path)) == 100


def lengths(items, asked, recipe="length"):
    def compute(places):
        asked.append(len(places))
        return [np.full(1000, len(items[place])) for place in places]

    found = {
        place: array[0] for places, array in cache.cached("", recipe, items, compute) for place in places
    }
    return [found[place] for place in range(len(items))]


@pytest.fixture
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setattr(cache, "cache_folder", lambda name: tmp_path / name)
    return tmp_path / "embeddings" / "arrays.sqlite3"


def test_each_distinct_item_is_computed_once_for_each_recipe_in_batches(empty_cache):
    items, asked = [b"x" * (n % 40) for n in range(80)], []
    assert lengths(items, asked) == lengths(items, asked) == list(map(len, items))
    assert asked == [32, 8]
    lengths([b"x", b"new"], asked), lengths([b"x"], asked, "another")
    assert asked == [32, 8, 1, 1]


def test_a_full_cache_drops_the_oldest_and_a_damaged_one_only_warns(empty_cache, monkeypatch):
    monkeypatch.setattr(cache, "_MAX_BYTES", 2**20)
    items, asked = [b"x" * n for n in range(640)], []
    lengths(items, [])
    assert empty_cache.stat().st_size < 2**21
    lengths(items[-32:], asked), lengths(items[:5], asked)
    assert asked == [5]
    empty_cache.write_bytes(b"damaged" * 999)
    with pytest.warns(UserWarning, match="cannot be used"):
        assert lengths([b"abc"], []) == [3]


def test_a_file_that_changes_gets_another_digest(tmp_path, monkeypatch):
    (path := tmp_path / "a").write_bytes(b"one")
    first = media.digest(path)
    path.write_bytes(b"two")
    assert media.digest(path) != first == media.digest(media.ArchivedFile.of("b", b"one"))
    monkeypatch.setattr(media, "_SETTLED_SECONDS", -1)
    second = media.digest(path)
    path.write_bytes(b"three")
    assert media.digest(path) != second
