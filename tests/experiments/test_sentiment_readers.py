import collections
import os
import pickle
import shutil

import h5py
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp

from experiments.harness.errors import UserError
from experiments.mrlns.text import with_tokens
from experiments.readers import clips_npz, clips_pickle, csd
from experiments.readers.clips import Clips, Request
from experiments.readers.pickles import read_pickle
from experiments.readers.video_split import split_clips
from fit_jax.nn.bert import Pretrained

LENGTHS = np.array([2, 4, 3])
MASK = np.arange(4) < LENGTHS[:, None]
RIGHT = {
    name: np.random.default_rng(width).normal(size=(3, 4, width)).astype("f4") * MASK[..., None]
    for name, width in {"text": 5, "audio": 3, "vision": 2}.items()
}
RIGHT["vision"][2, 1:] = 0  # The face is lost, and the words go on.
LEFT = {
    name: np.stack([np.roll(x, 4 - n, axis=0) for x, n in zip(v, LENGTHS, strict=True)])
    for name, v in RIGHT.items()
}
LABELS = np.float32([1, -2, 0.5])


@pytest.fixture
def from_pickle(tmp_path):
    def read(arrays, **request):
        parts = {
            p: {k: v[i : i + 1] for k, v in arrays.items()} for i, p in enumerate(("train", "valid", "test"))
        }
        (tmp_path / "d.pkl").write_bytes(pickle.dumps(parts))
        return clips_pickle.read_clips(tmp_path / "d.pkl", Request(**request))

    return read


def assert_clean(clips):
    assert list(clips.modalities) == list(RIGHT)
    for name, (values, lengths) in clips.modalities.items():
        np.testing.assert_array_equal(values, RIGHT[name])
        np.testing.assert_array_equal(lengths, LENGTHS)
    np.testing.assert_array_equal(clips.labels, LABELS)
    assert clips.aligned


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("arrays", [RIGHT, LEFT], ids=["right", "left"])
@pytest.mark.parametrize("stored", [False, True])
def test_either_padding_gives_the_same_clips_in_pickles_and_npz(arrays, stored, from_pickle, tmp_path):
    lengths = {f"{name}_lengths": LENGTHS.tolist() for name in arrays} if stored else {}
    doubles = {name: values.astype(">f8") for name, values in arrays.items()}
    assert_clean(
        from_pickle(doubles | lengths | {"labels": np.tile(LABELS[:, None, None], 7) * [1, *[9] * 6]})
    )
    np.savez(tmp_path / "d.npz", **arrays, Label=LABELS, **({"lengths": LENGTHS} if stored else {}))
    assert_clean(clips_npz.read_clips(tmp_path / "d.npz", Request(("vision", "text", "audio"))))


def test_mmsas_mask_gives_the_lengths_and_berts_padding_is_kept(from_pickle):
    text = np.where(MASK[..., None], RIGHT["text"], 7)
    clips = from_pickle(
        RIGHT | {"text": text, "text_bert": np.stack([MASK] * 3, 1), "regression_labels": LABELS}
    )
    np.testing.assert_array_equal(clips.modalities["text"].values, text)
    assert [x.lengths.tolist() for x in clips.modalities.values()] == [LENGTHS.tolist()] * 3


@pytest.mark.filterwarnings("error")
def test_mmsa_fets_padding_at_the_start_gives_the_same_clips_and_tokens(from_pickle):
    mask = MASK[:, ::-1]
    tokens = np.stack([[[0, 0, 2, 3], [2, 4, 5, 3], [0, 2, 6, 3]], mask, 0 * mask], axis=1)
    arrays = LEFT | {"text_bert": tokens, "regression_labels": LABELS, "id": ["a$_$1", "a$_$2", "b$_$1"]}
    assert_clean(from_pickle(arrays))
    clips = from_pickle(arrays, bert=True)
    assert clips.tokens.values.tolist() == [[2, 3, 0, 0], [2, 4, 5, 3], [2, 6, 3, 0]]
    assert clips.tokens.lengths.tolist() == LENGTHS.tolist()
    np.testing.assert_array_equal(clips.modalities["vision"].values, RIGHT["vision"])
    assert clips.videos.tolist() == ["a", "a", "b"]
    tokens[1, 1, 1] = 0
    with pytest.raises(UserError, match="must be ones, with zeros before or after them"):
        from_pickle(arrays)


def test_stored_tokens_are_checked_against_the_transcripts(from_pickle, tiny_bert):
    bert, texts = Pretrained(tiny_bert), ["", "A FILM", "Good"]

    def read(numbers, **more):
        arrays = RIGHT | {"text_bert": np.stack([numbers, MASK, 0 * MASK], axis=1), "labels": LABELS}
        return with_tokens(from_pickle(arrays | more, bert=True), bert, 4).tokens.values.tolist()

    own, others = [[2, 3, 0, 0], [2, 9, 6, 3], [2, 4, 3, 0]], [[2, 3, 0, 0], [2, 5, 6, 3], [2, 7, 3, 0]]
    assert read(own, raw_text=texts) == read(own) == own
    with pytest.raises(UserError, match=r"only 33% of the tokens .* the BERT that the file was made with"):
        read(others, raw_text=texts)
    with pytest.raises(UserError, match=r"do not start with this BERT's \[CLS\]"):
        read(np.array(own) + 1)


def test_stored_lengths_that_presume_the_wrong_side_are_overruled(from_pickle):
    audio = np.pad(LEFT["audio"], ((0, 0), (5, 0), (0, 0)))
    with pytest.warns(UserWarning, match="3 of 3 clips have frames of 'audio' beyond their stored length"):
        clips = from_pickle(LEFT | {"audio": audio, "audio_lengths": [1, 1, 1], "labels": LABELS})
    np.testing.assert_array_equal(clips.modalities["audio"].values[:, :4], RIGHT["audio"])
    assert not clips.aligned


def test_dirt_is_zeroed_counted_and_named_by_ids_that_were_bytes(from_pickle):
    audio, ids = RIGHT["audio"].astype(float), np.array([[b"vid", b"%d.0" % i, b"9"] for i in range(3)])
    audio[1, :3, 0] = -np.inf, np.nan, 1e300
    with pytest.warns(UserWarning) as caught:
        clips = from_pickle(RIGHT | {"audio": audio, "labels": LABELS, "id": ids})
    assert [str(warning.message) for warning in caught] == [
        "1 of 3 clips hold 3 NaN or infinite values of 'audio', which were set to 0 (first: vid_1.0_9).",
    ]
    np.testing.assert_array_equal(
        clips.modalities["audio"].values[1, :, 0], [0, 0, 0, RIGHT["audio"][1, 3, 0]]
    )


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"audio": RIGHT["audio"][:2]}, "'audio' has 0 clips and 'text' has 1"),
        ({"audio": [*RIGHT["audio"][:2], np.ones((4, 43))]}, "43 features in clip test_2, and 3 elsewhere"),
        ({"labels": [1, np.nan, 2]}, "missing label.*valid_1"),
        ({"vision": ["a", "b", "c"]}, "needs numbers"),
        ({"audio_lengths": [1, -1, 2]}, "whole number"),
    ],
)
def test_a_pickles_faults_are_named(changes, message, from_pickle):
    with pytest.raises(UserError, match=message):
        from_pickle(RIGHT | {"labels": LABELS} | changes)


def test_a_words_frame_is_repeated_for_its_pieces(tiny_bert, tmp_path):
    texts = ["ungood film", "a a a a", "a good film"]
    np.savez(tmp_path / "d.npz", **RIGHT, raw_text=texts, label=LABELS)
    clips = with_tokens(
        clips_npz.read_clips(tmp_path / "d.npz", Request(bert=True)), Pretrained(tiny_bert), 6
    )
    np.testing.assert_array_equal(clips.modalities["audio"].values[0], RIGHT["audio"][0, [3, 0, 0, 1, 3, 3]])
    assert clips.aligned


@given(
    hnp.arrays(
        st.sampled_from(["f2", ">f4", "f8", "i8", "u1", "?", "S3", "U2"]).map(np.dtype),
        hnp.array_shapes(min_side=0),
    ),
    st.integers(0, 5),
    st.booleans(),
)
def test_arrays_unpickle_as_numpy_would(tmp_path_factory, array, protocol, transposed):
    array, path = array.T if transposed else array, tmp_path_factory.getbasetemp() / "any.pkl"
    objects = np.array(["a", [1]], object)
    contents = collections.OrderedDict(
        a=array, b=(np.float32(2), objects), c=collections.defaultdict(list, d=[b""])
    )
    path.write_bytes(pickle.dumps(contents, protocol))
    found = read_pickle(path)
    np.testing.assert_array_equal(found["a"], array, strict=True)
    assert (found["b"][0], found["b"][1].tolist(), found["c"]) == (2, ["a", [1]], {"d": [b""]})


def test_a_pickle_cannot_call_a_function_and_a_cut_one_is_named(tmp_path):
    class Call:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "made"),)

    (tmp_path / "d.pkl").write_bytes(pickle.dumps({"train": np.array([Call()], object)}))
    with pytest.raises(UserError, match=r"mkdir.*can run code"):
        read_pickle(tmp_path / "d.pkl")
    assert not (tmp_path / "made").exists()
    whole = pickle.dumps(RIGHT)
    for size in range(0, len(whole), 37):
        (tmp_path / "d.pkl").write_bytes(whole[:size])
        with pytest.raises(UserError, match=r"Cannot read .*d\.pkl"):
            read_pickle(tmp_path / "d.pkl")


def write_csd(path, videos):
    with h5py.File(path, "w") as file:
        for video, (features, intervals) in videos.items():
            file[f"root/data/{video}/features"], file[f"root/data/{video}/intervals"] = features, intervals


def seconds(count, length=1.0):
    return length * (np.arange(count)[:, None] + [0, 1])


@pytest.fixture
def sdk(tmp_path):
    """Three videos of two clips. Audio frame k lasts half a second and holds k; word 1 is a pause."""
    words, frames = np.array([[b"a"], [b"sp"], [b"good"], [b"film"]]), np.arange(8.0)[:, None] * [1, 1]
    files = {
        "Opinion_Labels": {
            v: (np.array([[i], [-i]]), [[0, 3], [3, 4]]) for i, v in enumerate("abc", start=1)
        },
        "TimestampedWords": dict.fromkeys("abc", (words, seconds(4))),
        "TimestampedWordVectors": dict.fromkeys("abc", (np.eye(4), seconds(4))),
        "COVAREP": dict.fromkeys("abc", (frames, seconds(8, 0.5))),
        "Visual_Facet": dict.fromkeys("abc", (np.ones((1, 3)), [[0, 4]])),
    }

    def read(changes=None, **request):
        for name, videos in (files | (changes or {})).items():
            write_csd(tmp_path / f"CMU_{name}.csd", videos)
        return csd.read_clips(tmp_path, Request(**request))

    return read


def test_csd_frames_are_averaged_over_each_word_without_the_pauses(sdk):
    clips = sdk()
    text, audio, _ = clips.modalities.values()
    assert (clips.ids[:3].tolist(), clips.labels.tolist()) == (
        ["a[0]", "a[1]", "b[0]"],
        [1, -1, 2, -2, 3, -3],
    )
    assert text.values[0].argmax(axis=1).tolist() == [0, 2]
    assert (audio.values[:2, :, 0].tolist(), audio.lengths[:2].tolist()) == ([[0.5, 4.5], [6.5, 0]], [2, 1])
    unaligned = sdk(align=False, max_frames=3, bert=True)
    assert unaligned.modalities["CMU_COVAREP"].values[:2, :, 0].tolist() == [[0.5, 2.5, 4.5], [6, 7, 0]]
    assert unaligned.transcripts[:2].tolist() == ["a good", "film"]


def test_a_video_missing_from_one_csd_is_reported_and_shifts_no_label(sdk):
    frames = np.array([[-np.inf], [4], *[[1]] * 6])
    with pytest.warns(UserWarning) as caught:
        clips = sdk({"COVAREP": dict.fromkeys("ac", (frames, seconds(8, 0.5)))})
    assert "2 clips are missing from CMU_COVAREP, and are left out (first: b[0])" in str(caught[0].message)
    assert "hold 2 NaN or infinite values" in str(caught[1].message)
    assert dict(zip(clips.ids, clips.labels, strict=True)) == {"a[0]": 1, "a[1]": -1, "c[0]": 3, "c[1]": -3}
    assert clips.modalities["CMU_COVAREP"].values[0, 0, 0] == 2


def test_a_csd_of_mixed_widths_an_ambiguous_one_and_a_damaged_one_are_named(sdk, tmp_path):
    audio = {video: (np.ones((8, 43 if video == "b" else 74)), seconds(8, 0.5)) for video in "abc"}
    with pytest.raises(UserError, match="'CMU_COVAREP' has 43 features in video b, and 74 elsewhere"):
        sdk({"COVAREP": audio})
    with pytest.raises(UserError, match="Several files hold vision, so give --modalities"):
        sdk({"OpenFace": audio})
    assert len(sdk(modalities=("facet", "covarep", "wordvectors")).modalities) == 3
    (tmp_path / "cut.csd").write_bytes((tmp_path / "CMU_COVAREP.csd").read_bytes()[:999])
    with pytest.raises(UserError, match=r"Cannot read .*cut\.csd"):
        sdk()


def test_videos_are_split_by_a_table(sdk, tmp_path):
    (table := tmp_path / "split.csv").write_text("Video_ID;Mode\nc;Train\nc;train\na;test\nb;val\n")
    assert [rows.tolist() for rows in split_clips(sdk(), str(table))[0]] == [[4, 5], [2, 3], [0, 1]]
    table.write_text("video_id,mode\nx,train\ny,test\n")
    with pytest.raises(UserError, match="none of the data's videos, such as a"):
        split_clips(sdk(), str(table))


def test_videos_in_no_fold_are_left_out_and_counted(tmp_path):
    videos = np.array([*"axxbyc"])
    (table := tmp_path / "label.csv").write_text("video_id,mode\na,test\nb,valid\nc,train\n")
    with pytest.warns(
        UserWarning, match=r"3 clips of 2 videos are not in label.csv, and are left out .first: x"
    ):
        split, _ = split_clips(Clips(np.arange(6), {}, False, videos=videos), str(table))
    assert [rows.tolist() for rows in split] == [[5], [3], [0]]


def test_the_real_sdk_files_give_mosis_clips_labels_words_and_split(licensed_data, tmp_path):
    """This copy of the words has each one against the next one's interval, so the test moves them back."""
    folder = licensed_data / "mosi"
    shutil.copy(folder / "CMU_MOSI_Opinion_Labels.csd", tmp_path)
    with h5py.File(folder / "CMU_MOSI_ModifiedTimestampedWords.csd") as file:
        videos = file[next(iter(file))]["data"].items()
        write_csd(tmp_path / "words.csd", {v: (x["features"][1:], x["intervals"][:-1]) for v, x in videos})
    clips, known = csd.read_clips(tmp_path, Request(max_words=200)), pd.read_csv(folder / "label.csv")
    known = known.set_index(known.video_id + "[" + (known.clip_id - 1).astype(str) + "]").loc[clips.ids]
    assert list(map(len, split_clips(clips, str(folder / "label.csv"))[0])) == [1284, 229, 686]
    np.testing.assert_allclose(clips.labels, known.label, atol=1e-6)
    ours, theirs = (
        pd.Series(list(t)).str.lower().str.replace("[^a-z]", "", regex=True)
        for t in (clips.transcripts, known.text)
    )
    assert (ours == theirs).mean() > 0.85  # Its timing slips by another word here and there.
