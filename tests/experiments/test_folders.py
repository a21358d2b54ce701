"""Folders and archives of images, tables and arrays, and the labels that they give."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from scipy import sparse

from experiments.harness.errors import UserError
from experiments.mrlns.settings import CustomOptions
from experiments.readers import labelled
from experiments.readers.gathered import new_rows
from experiments.readers.own_data import open_data
from fit_jax.data.cells import pictures
from fit_jax.data.kinds.vector import Vector
from fit_jax.fitted import Fitted
from fit_jax.migrations import from_format_2

pytestmark = pytest.mark.filterwarnings("error::UserWarning")
RAMP = np.arange(1024).reshape(32, 32)
GREY = (RAMP // 4).astype("u1")


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def save(name, pixels=GREY, *arguments, **options):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels).save(name, *arguments, **options)


def pixels(data="d", bits=None):
    paths = open_data(data, "", [], 32).features("inputs", "image").values.image
    shape, usual = pictures.usual_form(paths, 32)
    return pictures.pixels(paths, shape, bits or usual)


def test_a_linked_class_folder_is_read_and_none_is_read_twice():
    save("d/a/1.png")
    save("disk/b/1.png")
    for link, target in {"d/b": "disk/b", "d/latest": "d/a", "d/a/up": ".", "disk/b/loop": "disk/b"}.items():
        Path(link).symlink_to(Path(target).absolute())
    assert open_data("d", "", [], 32).ids().tolist() == ["a/1.png", "b/1.png"]


def test_whatever_pillow_decodes_is_read_and_the_rest_is_counted():
    formats = {"1.jfif": "JPEG", "2.JPE": "JPEG", "3.tga": "TGA", "4.pnm": "PPM", "5": "PNG", "6.png": "PCX"}
    for name, kind in formats.items():
        save(f"d/a/{name}", GREY, kind)
    for name in ("d/README", "d/a/7.heic", "d/a/8.heic", "d/a/9.eps", "d/.DS_Store"):
        Path(name).write_text("%!PS-Adobe-3.0")
    with pytest.warns(UserWarning, match=r"4 files in d are not read.*2 \.heic"):
        found = pixels()
    np.testing.assert_allclose(found, [GREY.astype(int)] * 6, atol=4)


@pytest.mark.parametrize(
    ("name", "levels"),
    [
        ("10.png", RAMP.astype("u2")),
        ("12.tif", 4 * RAMP.astype("u2")),
        ("signed.tif", RAMP.astype("i4") - 1000),
        ("hot.png", np.where(RAMP == 0, 65535, RAMP).astype("u2")),
    ],
)
def test_every_grey_level_of_a_deep_image_survives(name, levels):
    save(f"d/a/{name}", levels)
    assert pixels()[0].tolist() == levels.tolist()


def test_images_of_eight_and_sixteen_bits_are_equally_bright_or_refused():
    save("d/a/1.png", 257 * GREY.astype("u2"))
    save("d/a/2.png")
    np.testing.assert_array_equal(pixels(), [257.0 * GREY] * 2)
    np.testing.assert_array_equal(
        pixels(shutil.make_archive("d", "zip", "d"), bits=8), [GREY] * 2, strict=True
    )
    save("d/a/1.png", RAMP.astype("u2"))
    with pytest.raises(ValueError, match=r"1\.png use only a part of 16 bits"):
        pixels()


def test_a_stack_of_pages_is_refused():
    save("d/a/stack.tif", save_all=True, append_images=[Image.new("L", (32, 32))])
    with pytest.raises(ValueError, match=r"stack\.tif has several pages"):
        pixels()


@pytest.mark.parametrize("packed", [False, True])
@pytest.mark.parametrize("figures", [["plot.png"], ["figures/1.png", "figures/2.jpg"]])
def test_tables_beside_figures_are_tables(figures, packed):
    for name in figures:
        save(f"d/{name}")
    Path("d/labels.csv").write_text("id,label\nw,a\nx,b\n")
    Path("d/sound.csv").write_text("id,pitch\nx,1\nw,2\n")
    source = open_data(shutil.make_archive("d", "zip", "d") if packed else "d", "", ["label"], 32)
    assert source.features("modalities", "sound").values.pitch.tolist() == [2, 1]


def test_images_beside_a_table_are_images_unless_its_columns_are_asked_for():
    save("d/a/1.png")
    save("d/b/1.png")
    Path("d/list.csv").write_text("file,kind\nb/1.png,x\n")
    with pytest.warns(UserWarning, match=r"list\.csv"):
        assert open_data("d", "", ["label"], 32).ids().tolist() == ["a/1.png", "b/1.png"]
    assert open_data("d", "", ["kind"], 32).features("inputs", "file").values.file.tolist() == ["d/b/1.png"]
    Path("d/a/list.csv").write_text("note\nx\n")
    with pytest.warns(UserWarning, match=r"list\.csv"):
        assert open_data("d/a", "", [], 32, inputs={"image": {"image": 8}}).ids().tolist() == ["1.png"]


def test_a_folder_joins_tables_of_any_format_but_no_stray_copy():
    Path("d").mkdir()
    Path("d/labels.csv").write_text("id,label\nw,a\n")
    (sound := pd.DataFrame({"id": ["w"], "pitch": [2]})).to_parquet("d/sound.parquet")
    assert open_data("d", "", ["label"], 32).defaults["modalities"] == ["sound"]
    sound.to_csv("d/sight.csv")
    with pytest.warns(UserWarning, match=r"not read: sound\.parquet"):
        assert open_data("d", "", ["label"], 32).defaults["modalities"] == ["sight"]
    asked = open_data("d", "", ["label"], 32, inputs={"sound": None})
    assert asked.features("modalities", "sound").values.pitch.tolist() == [2]


@pytest.mark.parametrize("form", ["csr", "csc", "coo", "bsr", "dia"])
def test_arrays_and_sparse_matrices_go_row_by_row_with_a_table(form):
    np.save("sound.npy", np.arange(6).reshape(3, 2))
    sparse.save_npz("genes.npz", sparse.eye_array(3, 100_000).asformat(form))
    Path("obs.csv").write_text("id,label\nk,a\nb,b\nx,a\n")
    source = open_data("genes.npz,sound.npy,obs.csv", "", ["label"], 32)
    assert source.defaults["modalities"] == ["genes", "sound"]
    genes = source.features("modalities", "genes").values
    assert (genes.nnz, genes[:, :3].toarray().tolist()) == (3, np.eye(3).tolist())
    assert source.features("modalities", "Sound").values[2].tolist() == [4, 5]
    assert (source.ids().tolist(), source.labels("label", "label").tolist()) == (list("kbx"), list("aba"))


def test_faults_of_array_files_are_named():
    def read(data):
        source = open_data(data, "", ["label"], 32)
        return source.features("modalities", "x"), source.labels("label", "label"), source.ids()

    np.save("x.npy", np.zeros((3, 2)))
    np.save("label.npy", np.arange(2))
    with pytest.raises(UserError, match=r"x\.npy has 3, label\.npy has 2"):
        read("x.npy,label.npy")
    np.savez("both.npz", x=np.zeros(2), id=["b", "k"])
    Path("t.csv").write_text("id,label\nk,a\nb,b\n")
    with pytest.raises(UserError, match="differ in 'id'"):
        read("both.npz,t.csv")
    np.save("x.npy", np.array([{}, {}]))
    with pytest.raises(UserError, match="Python objects"):
        read("x.npy,label.npy")
    np.savez("x.npz", format="csr", shape=[2, 2], data=[1.0], indices=[9], indptr=[0, 1, 1])
    with pytest.raises(UserError, match=r"x\.npz as a sparse matrix"):
        read("x.npz,label.npy")
    np.savez("x.npz", format="coo", shape=[10**13, 2], data=[1.0], row=[0], col=[0])
    with pytest.raises(MemoryError, match=r"x\.npz"):
        read("x.npz,label.npy")


def test_whole_numbers_that_may_be_values_or_classes_need_a_task():
    ages = np.tile(np.arange(18, 80), 3)
    for labels in (ages, 1.0 + ages % 5):
        with pytest.raises(
            UserError, match=r"whole numbers from.*--task=regression or --task=classification"
        ):
            labelled.labels("age", labels, "auto")
    assert labelled.labels("age", ages, "classification")[1]
    assert labelled.labels("age", ages, "regression")[0][:2].tolist() == [18, 19]
    found = [labelled.labels("y", labels, "auto")[1] for labels in (ages % 10, ages % 2.0, 1.0 * ages)]
    assert found == [True, True, False]


def test_mrlns_does_not_take_the_classes_of_a_folder_as_groups(shell):
    for row in range(40):
        Path("photos", str(row % 2)).mkdir(parents=True, exist_ok=True)
        Image.new("L", (4, 4), row + 100 * (row % 2)).save(f"photos/{row % 2}/{row}.png")
    shell("mrlns --experiment=custom --data=photos --methods=linear --seeds=1")
    assert shell.means()["linear", "accuracy"] == 1


def test_a_model_of_format_2_that_took_images_as_vectors_still_gets_their_pixels():
    save("d/a/1.png", 257 * GREY.astype("u2"))
    saved = {"encodings": [{"name": "image", "kind": "vector"}], "layouts": {"image": {"image": [32, 32]}}}
    fitted = Fitted(None, ({}, {}), [Vector("image", (32, 32))], from_format_2(saved)["layouts"])
    _, values = new_rows(CustomOptions(data="d"), fitted, "modalities")
    np.testing.assert_array_equal(values["image"], GREY[None], strict=True)
