import gzip
import io
import shutil
import tarfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from experiments.harness.errors import UserError
from experiments.readers.adult import read_adult
from experiments.readers.idx import read_idx
from experiments.readers.npz import read_npz
from experiments.readers.utkface import read_utkface

IMAGES, LABELS = np.arange(24).reshape(4, 2, 3), np.array([3, 1, 4, 1])


def write(folder, files):
    for name, contents in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(contents.encode() if isinstance(contents, str) else contents)
    return folder


def packed(folder, kind):
    return Path(shutil.make_archive(f"{folder}-packed", kind, folder))


@pytest.mark.parametrize(
    "names",
    [
        ["t10k-images-idx3-ubyte"],
        ["t10k-images-idx3-ubyte.gz"],
        ["T10K-images.idx3-ubyte"],
        ["MNIST/raw/t10k-images-idx3-ubyte", "MNIST/raw/t10k-images-idx3-ubyte.gz"],
        ["t10k-images.idx3-ubyte", "t10k-images-idx3-ubyte/t10k-images-idx3-ubyte"],
    ],
    ids=str,
)
def test_idx_files_as_they_are_distributed(names, tmp_path, idx_bytes):
    files = {name: idx_bytes(IMAGES) for name in names}
    files |= {name.replace("images", "labels").replace("idx3", "idx1"): idx_bytes(LABELS) for name in names}
    folder = write(
        tmp_path / "d", {n: gzip.compress(b) if n.endswith(".gz") else b for n, b in files.items()}
    )
    for path in (folder, folder / names[0], packed(folder, "zip")):
        images, labels = read_idx(path)
        assert (images.tolist(), labels.tolist()) == (IMAGES.tolist(), LABELS.tolist())


def test_idx_faults_are_named(tmp_path, idx_bytes):
    images, labels = "a-images-idx3-ubyte", "a-labels-idx1-ubyte"
    sound = {images: idx_bytes(IMAGES), labels: idx_bytes(LABELS)}
    faults = {
        "no IDX files": {"notes.txt": "hello"},
        "needs its file of labels": {images: sound[images]},
        "4 images for 3 labels": sound | {labels: idx_bytes(LABELS[:3])},
        f"{images} as an IDX file .it declares": sound | {images: sound[images][:-1]},
        f"{labels} as an IDX file": sound | {labels: b""},
        "lie in both": {f"{folder}/{name}": contents for folder in "xy" for name, contents in sound.items()},
    }
    for index, (message, files) in enumerate(faults.items()):
        with pytest.raises(UserError, match=message):
            read_idx(write(tmp_path / str(index), files))


def test_utkface_counts_malformed_names_and_drops_duplicates_in_any_container(tmp_path, face_files):
    names = list(face_files)
    files = face_files | {
        "39_1_20170116174525125.jpg.chip.jpg": face_files[names[5]],  # a field is missing
        "53__0_20170116184028385.jpg.chip.jpg": face_files[names[5]],
        "31_0_0_20170000000000001.jpg.chip.jpg": face_files[names[0]],  # a copy
        "30_1_0_20170000000000002.jpg.chip.jpg": face_files[names[1]],  # a copy of the other sex
        f"crop_part1/{names[2]}": face_files[names[2]],
        f"._{names[3]}": b"macOS",
        "README.txt": b"not an image",
    }
    files["24_0_0_20170116220224657 .jpg.chip.jpg"] = files.pop(names[6])
    files["55_0_0_20170116232725357jpg.chip.JPG"] = files.pop(names[7])
    folder = write(tmp_path / "faces", files)
    faces = read_utkface(folder, 8)
    assert faces.images.shape == (len(names) - 1, 8, 8, 3)
    assert (faces.malformed, faces.repeats, faces.conflicting) == (2, 2, 2)
    assert ((faces.images.mean(axis=(1, 2, 3)) > 110) == faces.sex).all()
    assert np.bincount(faces.race).tolist() == [59, 30, 0, 4]
    for kind in ("zip", "gztar"):
        np.testing.assert_equal(tuple(read_utkface(packed(folder, kind), 8)), tuple(faces))


def test_utkface_takes_any_size_and_mode_and_names_a_damaged_file(tmp_path):
    Image.new("L", (30, 50), 200).save(tmp_path / "1_0_0_1.png")
    assert (read_utkface(tmp_path, 8).images == np.full((1, 8, 8, 3), 200)).all()
    write(tmp_path, {"2_0_0_2.jpg": b"cut short"})
    with pytest.raises(UserError, match=r"2_0_0_2\.jpg as an image"):
        read_utkface(tmp_path, 8)


def test_an_archive_cut_short_is_refused_wherever_it_ends(tmp_path, face_files):
    archive = packed(write(tmp_path / "faces", face_files), "tar")
    with tarfile.open(archive) as tar:
        between_members = tar.getmembers()[9].offset
    whole = archive.read_bytes()
    for contents in (
        whole[:between_members],
        whole[: between_members + 100],
        gzip.compress(whole)[:9000],
        b"",
    ):
        archive.write_bytes(contents)
        with pytest.raises(UserError, match="Cannot read"):
            read_utkface(archive, 8)


@pytest.mark.parametrize(
    "resave",
    [
        lambda text: "\ufeff" + text.replace("\n", "\r\n"),
        lambda text: text.replace(", ", ","),
        lambda text: text.replace(", ", ";").replace("\n", "\n;;;;\n", 3),
        lambda text: text.replace(", ", "\t").upper(),
        lambda text: "Census, 1994\n\nage,workclass,fnlwgt\n" + text,
        lambda text: text.replace("Cuba", '"Cuba"').replace("?", ""),
    ],
    ids=["windows", "commas", "semicolons", "tabs and capitals", "title and header", "quotes and gaps"],
)
def test_adult_saved_another_way_reads_the_same(resave, tmp_path, adult_text):
    clean = read_adult(write(tmp_path / "clean", adult_text))
    assert [len(table) for table in clean] == [400, 200]
    assert all(((table.age >= 45) == table.income).all() for table in clean)
    assert all(((table.relationship == "husband") == table.sex).all() for table in clean)
    folder = write(tmp_path / "other", {name: resave(text) for name, text in adult_text.items()})
    for path in (folder, folder / "adult.test", packed(folder, "zip")):
        for expected, found in zip(clean, read_adult(path), strict=True):
            pd.testing.assert_frame_equal(expected, found)


@pytest.mark.parametrize("line", [1, 3])
@pytest.mark.parametrize(
    ("old", "new", "message"),
    [(", Cuba", "", "15 fields"), ("13", "many", "education_num"), ("50K", "60K", "income must be")],
)
def test_a_bad_adult_row_is_named_by_its_line(line, old, new, message, tmp_path, adult_text):
    lines = adult_text["adult.data"].splitlines()
    lines[line - 1] = new.join(lines[line - 1].rsplit(old, 1))
    with pytest.raises(UserError, match=rf"adult\.data, line {line}: .*{message}"):
        read_adult(write(tmp_path, adult_text | {"adult.data": "\n".join(lines)}))


def test_npz_matches_names_in_any_case_decodes_bytes_and_runs_no_pickle(tmp_path):
    class Trap:
        def __reduce__(self):
            return Path.touch, (tmp_path / "ran",)

    np.savez(tmp_path / "a.npz", Label=np.array(["é".encode()]), trap=np.array([Trap()]))
    assert read_npz(tmp_path / "a.npz", [("label", "label")])[0].tolist() == ["é"]
    with pytest.raises(UserError, match=r"'trap'.* Python objects"):
        read_npz(tmp_path / "a.npz", [("label", "trap")])
    assert not (tmp_path / "ran").exists()


def test_a_file_that_is_no_npz_is_named(tmp_path):
    np.savez(whole := io.BytesIO(), x=np.zeros(100))
    for contents in (b"", b"x,y\n1,2\n", whole.getvalue()[:500]):
        with pytest.raises(UserError, match=r"a\.npz as an \.npz file"):
            read_npz(write(tmp_path, {"a.npz": contents}) / "a.npz", [("label", "x")])


@pytest.mark.slow
def test_the_real_files(licensed_data):
    images, labels = read_idx(licensed_data / "mnist")
    assert (images.shape, labels[:5].tolist()) == ((10_000, 28, 28), [7, 2, 1, 0, 4])
    train, test = read_adult(licensed_data / "adult")
    assert (len(train), len(test), train.income.sum(), test.income.sum()) == (32_561, 16_281, 7_841, 3_846)
    faces = read_utkface(licensed_data / "utkface" / "utkface64.tar.gz", 8)
    assert faces.malformed == 3
    assert len(faces.images) + faces.malformed + faces.repeats + faces.conflicting == 15_208
    assert len(np.unique(faces.images, axis=0)) == len(faces.images)
