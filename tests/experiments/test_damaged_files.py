"""Each format, cut short, with a byte changed, and declaring more than it holds."""

import contextlib
import gzip
import io
import itertools
import pickle
import struct
import tarfile
import tracemalloc
import zipfile
from pathlib import Path

import h5py
import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp
from PIL import Image

from experiments.harness.errors import UserError, as_user_error
from experiments.readers import csd
from experiments.readers.clips import Request
from experiments.readers.idx import read_idx
from experiments.readers.npz import read_npz
from experiments.readers.paths import members
from experiments.readers.pickles import read_pickle
from fit_jax.data.images import opened
from fit_jax.data.media import ArchivedFile

PIXELS = np.random.default_rng(0).integers(256, size=(6, 5, 3), dtype=np.uint8)
IDX = struct.pack(">4B3I", 0, 0, 8, 3, *PIXELS.shape) + PIXELS.tobytes()
reuses_its_folder = settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=60)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def written(write):
    write(file := io.BytesIO())
    return file.getvalue()


def as_zip(files):
    with zipfile.ZipFile(file := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, contents in files.items():
            archive.writestr(zipfile.ZipInfo(name), contents, zipfile.ZIP_DEFLATED)
    return file.getvalue()


def as_tar(files):
    with tarfile.open(fileobj=(file := io.BytesIO()), mode="w") as archive:
        for name, contents in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(contents)
            archive.addfile(member, io.BytesIO(contents))
    return gzip.compress(file.getvalue(), mtime=0)


def as_csd(features):
    with h5py.File(file := io.BytesIO(), "w") as root:
        root["root/data/a/features"] = features
        root["root/data/a/intervals"] = np.arange(len(features))[:, None] + [0.0, 1.0]
    return file.getvalue()


def idx(path):
    Path("d-labels-idx1-ubyte").write_bytes(struct.pack(">4BI", 0, 0, 8, 1, 6) + bytes(6))
    return read_idx(path)[0]


def hdf5(path):
    Path("labels.csd").write_bytes(as_csd(np.ones((6, 1))))
    Path("words.csd").write_bytes(as_csd(np.full((6, 1), b"a")))
    return csd.read_clips(path, Request(("vectors",))).modalities["vectors"].values


def image(path):
    with as_user_error():
        return np.asarray(opened(ArchivedFile.of(path, path.read_bytes())))


def archive(path):
    return [contents for _, contents in members(path, bool)]


def npz(path):
    return read_npz(path, [("inputs", "x")])


# A file's contents, its reader, and whether the format has a checksum of the values.
FILES = {
    "d.npz": (written(lambda file: np.savez(file, x=PIXELS)), npz, True),
    "packed.npz": (written(lambda file: np.savez_compressed(file, x=PIXELS)), npz, True),
    "d.pkl": (pickle.dumps({"x": PIXELS}, 5), read_pickle, False),
    "vectors.csd": (as_csd(np.eye(6)), hdf5, False),
    "d-images-idx3-ubyte": (IDX, idx, False),
    "d-images-idx3-ubyte.gz": (gzip.compress(IDX, mtime=0), idx, True),
    "d.png": (written(lambda file: Image.fromarray(PIXELS).save(file, "PNG")), image, True),
    **{
        f"d.{kind}": (written(lambda file, kind=kind: Image.fromarray(PIXELS).save(file, kind)), image, False)
        for kind in ("jpeg", "bmp", "gif", "tiff", "webp")
    },
    "d.zip": (as_zip({"a": IDX, "b": b"b"}), archive, True),
    "d.tar.gz": (as_tar({"a": IDX, "b": b"b"}), archive, True),
}


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", FILES)
@reuses_its_folder
@given(st.integers(0, 10**6), st.integers(1, 255), st.booleans())
def test_a_damaged_file_is_named_or_reads_as_before(name, place, change, cut):
    """Only where a format has no checksum may a changed byte change a value."""
    (whole, read, has_checksum), path = FILES[name], Path(name)
    path.write_bytes(whole)
    expected, place = read(path), place % len(whole)
    path.write_bytes(whole[:place] + (b"" if cut else bytes([whole[place] ^ change]) + whole[place + 1 :]))
    try:
        found = read(path)
    except (UserError, MemoryError) as error:
        assert path.stem in str(error)
    else:
        if cut or has_checksum:
            np.testing.assert_equal(found, expected)


def test_no_damage_to_a_zips_list_of_contents_hides_a_member():
    whole, path = as_zip({"a": b"first", "b": b"second"}), Path("d.zip")
    for place, value in itertools.product(range(whole.index(b"PK\1\2"), len(whole)), b"\0./\x7f"):
        path.write_bytes(whole[:place] + bytes([value]) + whole[place + 1 :])
        with contextlib.suppress(UserError):
            assert archive(path) in ([b"first", b"second"], [])  # Each reader refuses an empty archive.


@reuses_its_folder
@given(
    hnp.arrays(st.sampled_from(["f2", ">f4", "f8", "i8", "u1", "?", "U2"]).map(np.dtype), hnp.array_shapes()),
    st.sampled_from([np.savez, np.savez_compressed]),
    st.booleans(),
)
def test_any_array_reads_from_an_npz_as_it_was_saved(array, save, transposed):
    save("d.npz", x=(array := array.T if transposed else array))
    np.testing.assert_array_equal(npz(Path("d.npz"))[0], array, strict=True)


@reuses_its_folder
@given(hnp.arrays(np.uint8, hnp.array_shapes(min_dims=3, max_dims=3)))
def test_any_images_read_from_idx_files_as_they_were_saved(idx_bytes, images):
    Path("d-images-idx3-ubyte").write_bytes(idx_bytes(images))
    Path("d-labels-idx1-ubyte").write_bytes(idx_bytes(images[:, 0, 0]))
    np.testing.assert_equal(read_idx(Path()), (images, images[:, 0, 0]))


def vast_npz():
    header = {"descr": "<f8", "fortran_order": False, "shape": (2**20, 2**10)}
    return as_zip({"x.npy": written(lambda file: np.lib.format.write_array_header_1_0(file, header))})


def vast_csd():
    with h5py.File(file := io.BytesIO(), "w") as root:
        root.create_dataset("root/data/a/features", (2**28, 6), "f4", chunks=True)
        root["root/data/a/intervals"] = [[0.0, 1.0]]
    return file.getvalue()


def vast_bmp():
    small = FILES["d.bmp"][0]
    return small[:18] + struct.pack("<2i", 20_000, 20_000) + small[26:]


@pytest.mark.parametrize(
    ("name", "contents", "words"),
    [
        ("d.npz", vast_npz, r"declares shape \(1048576, 1024\)"),
        ("vectors.csd", vast_csd, "declares 6 GB"),
        ("d-images-idx3-ubyte", lambda: IDX[:4] + struct.pack(">3I", 2**20, 2**10, 2**10), "declares shape"),
        ("d.bmp", vast_bmp, "over 178 million pixels"),
        ("d.pkl", lambda: pickle.NONE + pickle.LONG_BINPUT + struct.pack("<I", 2**26), "Cannot read"),
    ],
)
def test_a_declared_size_is_not_allocated(name, contents, words):
    Path(name).write_bytes(contents())
    tracemalloc.start()
    try:
        with pytest.raises(UserError, match=words):
            FILES[name][1](Path(name))
        assert tracemalloc.get_traced_memory()[1] < 10**8
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(("name", "pack"), [("in/d.zip", as_zip), ("in/d.tar.gz", as_tar)])
def test_an_archives_members_cannot_leave_it(name, pack, tmp_path):
    (path := Path(name)).parent.mkdir()
    path.write_bytes(pack({"../escaped.png": b"x"}))
    with pytest.raises(UserError, match=r"\.\./escaped\.png, which lies outside it"):
        archive(path)
    path.write_bytes(pack({str(tmp_path / "escaped.png"): b"x"}))
    assert [member.is_relative_to(path) for member, _ in members(path, bool)] == [True]
    assert list(Path().rglob("*")) == [path.parent, path]


@pytest.mark.parametrize(
    ("name", "command"),
    [
        ("d.npz", "mrlns --experiment=custom --modalities=x --data=d.npz"),
        ("d.pkl", "mrlns --experiment=sentiment --data=d.pkl"),
        ("vectors.csd", "mrlns --experiment=sentiment --data=vectors.csd"),
        ("d-images-idx3-ubyte", "nested-vae --experiment=rotated_mnist --data=."),
        ("d.png", "nested-vae --experiment=custom --data=."),
        ("d.zip", "nested-vae --experiment=custom --data=d.zip"),
        ("d.tar.gz", "nested-vae --experiment=utkface --data=d.tar.gz"),
    ],
)
def test_a_binary_names_a_file_that_is_cut_short_in_one_line(name, command, shell, idx_bytes):
    path = Path("group", name) if name == "d.png" else Path(name)
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(FILES[name][0][: len(FILES[name][0]) // 2])
    Path("d-labels-idx1-ubyte").write_bytes(idx_bytes(np.zeros(6)))
    for row in range(40 * (name == "d.png")):  # The pixels are read once the labels are found sound.
        Path(f"{row % 2}").mkdir(exist_ok=True)
        Image.fromarray(PIXELS + np.uint8(row)).save(f"{row % 2}/{row}.png")
    shell.refused(command, "Cannot read", name)
    assert not Path("run").exists()
