"""`--experiment=custom` on tables, images and tfds, and `--mode=predict`."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from experiments.harness.errors import UserError, as_user_error
from experiments.readers.own_data import open_data
from fit_jax.data.forms import numbers_of
from mrlns_jax import MRLNSClassifier
from nested_vae_jax import NestedVAE

CLEAN = "id,a_1,a_2,b1,label\n007,1.5,-2,1000.25,cat\n010,0.125,3e-2,7,dog\n"
MRLNS = "mrlns --experiment=custom --seeds=1 --methods=linear --nocontrols"
RNG = np.random.default_rng(0)
CLASS = np.arange(90) % 3
TABLE = pd.DataFrame(np.eye(3)[CLASS] + RNG.normal(0, 0.1, (90, 3)), columns=["a_1", "a_2", "a_3"]).assign(
    b1=RNG.normal(size=90),
    b2=5,
    id=[f"{i:03}" for i in range(90)],
    label=np.array(["cat", "=1+1", "é"])[CLASS],
)


def read(folder, text, name="a"):
    (folder / "t.csv").write_bytes(text.encode())
    source = open_data(str(folder / "t.csv"), "", ["label"], 32)
    features = [source.features("modalities", group) for group in (name, "b")]
    source.check()
    with as_user_error():
        values = [numbers_of(each.name, each.values).tolist() for each in features]
    return source.ids().tolist(), *values, source.labels("label", "label").tolist()


@given(
    separator=st.sampled_from(",;\t|"),
    comma=st.booleans(),
    top=st.sampled_from(
        ["", "\ufeff", "My data\n\n", "My data,,,,\n,,,,\n", "Export,2026-01-02\n", "sep=,\n"]
    ),
    end=st.sampled_from(["\n", "\r\n", "\r", "\n\n", ",\n", "\n,,,,\n"]),
    header=st.sampled_from(
        ["id,a_1,a_2,b1,label", " ID , A_1,a_2 ,B1,Label ", '"id", "a_1","a_2","b1","label"']
    ),
)
def test_a_table_as_people_save_it_reads_like_the_clean_one(
    tmp_path_factory, separator, comma, top, end, header
):
    text = (top + "".join(line + end for line in [header, *CLEAN.split()[1:]])).replace(",", separator)
    text = text.replace(".", ",") if comma and separator != "," else text
    expected = ["007", "010"], [[1.5, -2], [0.125, 0.03]], [[1000.25], [7]], ["cat", "dog"]
    assert read(tmp_path_factory.getbasetemp(), text) == expected


@pytest.mark.parametrize("group", ["a_*", "a_1:a_2", "x=A_1+a_2"])
def test_ways_to_name_a_group_of_columns(group, tmp_path):
    assert read(tmp_path, CLEAN, group) == read(tmp_path, CLEAN)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("Title\n\n" + CLEAN.replace("dog", " "), "t.csv, row 5, column 'label': '' is missing"),
        (CLEAN.replace("3e-2", "3%"), "column 'a_2' has '3%' in row 3, where others have no unit"),
        (CLEAN.replace("1000.25", '"1,001"'), "column 'b1' has '1,001' in row 2, whose mark"),
        ("id;a_1;b1;label\n1;0,5;1.250;x\n", "column 'b1' has '1.250' in row 2, whose mark"),
        (CLEAN + "011,1,2\n", "row 4 has 3 columns"),
        (CLEAN + "011,1,5,2,3,dog\n", "row 4 has 6 columns"),
        (CLEAN.replace("a_2", "A_1"), "2 columns named"),
        (CLEAN.partition("\n")[2], "begins with numbers"),
        (CLEAN + "Total,1.625,-1.97,1007.25,2\n", "row 4: 'Total' sums up"),
        ("", "no rows"),
    ],
)
def test_a_fault_in_a_table_is_named_by_row_and_column(text, message, tmp_path):
    with pytest.raises(UserError, match=message):
        read(tmp_path, text)


def test_predictions_keep_ids_and_order_match_columns_by_name_and_hold_no_formula(shell):
    TABLE.to_csv("t.csv")
    shell(MRLNS + " --data=t.csv --modalities=a,b")
    new = TABLE.iloc[::-1, ::-1].drop(columns="label").rename(columns=str.upper)
    new.to_csv("new.csv", index=False, sep=";", decimal=",")
    Path("t.csv").unlink()
    shell("mrlns --mode=predict --data=new.csv --output=out.csv")
    written = pd.read_csv("out.csv", dtype={"id": str})
    assert written.id.tolist() == new.ID.tolist()
    assert written.prediction.tolist() == TABLE.label[::-1].replace("=1+1", "'=1+1").tolist()
    np.testing.assert_allclose(
        written.iloc[:, 2:],
        MRLNSClassifier.load("run/models/linear.npz").predict_proba(TABLE[::-1]),
        atol=1e-6,
    )
    new.drop(columns="A_2").to_csv("less.csv")
    shell.refused("mrlns --mode=predict --data=less.csv --output=out.csv", "less.csv has no column 'a_2'")
    shell.refused("mrlns --mode=predict --data=new.csv --output=new.csv", "would replace")
    shell.refused("mrlns --mode=predict --data=new.csv --output=run/results.csv", "would replace")
    shell.refused("mrlns --mode=predict --data=new.csv", "--output")


def test_tables_are_joined_by_id_and_a_sample_may_lack_one(shell):
    Path("d").mkdir()
    TABLE[["id", "label"]].to_csv("d/labels.csv", index=False)
    TABLE[["a_1", "a_2", "a_3", "id"]].sample(frac=1, random_state=0).to_csv(
        "d/sound.tsv", index=False, sep="\t"
    )
    TABLE[["id", "b1"]][10:].to_csv("d/sight.csv", index=False)
    assert shell(MRLNS + " --data=d").means()["linear", "accuracy"] == 1
    assert "10 rows lack 'sight'" in shell.err
    shell("mrlns --mode=predict --data=d/sound.tsv,d/sight.csv --output=out.npz")
    assert (
        dict(zip(*(np.load("out.npz")[key] for key in ("id", "prediction")), strict=True))
        == TABLE.set_index("id").label.to_dict()
    )
    TABLE[["id", "b1"]].astype({"id": int}).to_csv("d/sight.csv", index=False)
    shell.refused(
        MRLNS + " --data=d --workdir=other", "sight.csv, row 2, column 'id': '0' is spelled another way"
    )


@pytest.mark.slow
def test_a_sweep_of_any_number_streams_its_curves_and_the_report_opens_with_the_best_on_validation(shell):
    TABLE.to_csv("t.csv")
    flags = (
        "--methods=net --epochs=1,30 --learning_rate=1e-9,0.002 --hidden=8 --input_dropout=0 --tensorboard"
    )
    # At the lower rate only rounding moves the validation error, and it must not decide when a run stops.
    results = shell(f"{MRLNS} --data=t.csv --modalities=a,b {flags} --patience=30").results()
    assert len(results["net"].xs("accuracy", level="metric")) == 4
    advice, choice = shell.out.split("\n\n")[1:3]
    assert advice.startswith("Keep a; b adds")
    assert choice.startswith("The validation rows choose net with epochs=30, learning_rate=0.002")
    assert "'a' is necessary and sufficient; 'b' is neither" in shell.out
    assert Path("run/models/ranking.txt").read_text() == "net/seed=0/epochs=30;learning_rate=0.002\n"
    curves = pd.read_csv("run/metrics.csv").query("term == 'validation'").groupby("setting").epoch.agg(list)
    assert curves["epochs=1;learning_rate=0.002"] == [1]
    assert curves["epochs=30;learning_rate=1e-09"] == list(range(1, 31))
    assert b"validation/net/seed_0" in next(Path("run/tensorboard").iterdir()).read_bytes()


@pytest.mark.slow
def test_nested_vae_on_a_folder_of_rgb_images_that_are_not_square(shell):
    for row, kind in enumerate(CLASS):
        pixels = RNG.integers(60, size=(12, 20, 3), dtype=np.uint8)
        pixels[4 * kind : 4 * kind + 4] += 150
        pixels[..., row % 2] += 40
        (folder := Path("d", f"site {row % 2}", "abc"[kind])).mkdir(parents=True, exist_ok=True)
        image = Image.fromarray(pixels).resize((20, 12) if row % 9 else (40, 24))
        image.convert("RGBA" if row % 7 == 0 else "RGB").save(
            folder / f"{row}.{'PNG' if row % 7 == 0 else 'jpg'}"
        )
    means = shell("nested-vae --experiment=custom --data=d --domain=parent --seeds=1").means()
    assert means["nested_vae_plus", "group_f1"] == 1
    assert "(12×20×3)" in shell.out

    shutil.make_archive("new", "zip", "d/site 0")
    shell("nested-vae --mode=predict --data=new.zip --output=out.csv --methods=nested_vae_plus")
    codes = pd.read_csv("out.csv", index_col="id")
    alone = NestedVAE.load("run/models/nested_vae_plus.npz").transform(
        np.asarray(Image.open("d/site 0/c/2.jpg"))[None]
    )
    np.testing.assert_allclose(codes.loc["c/2.jpg"], alone[0], atol=1e-5)

    paths = sorted(Path("d").glob("*/*/*"))
    pd.DataFrame({"File": paths, "kind": [path.parent.name for path in paths]}).to_csv("t.csv", index=False)
    shell(
        "nested-vae --experiment=custom --data=t.csv --inputs=file --group=kind --methods=pca --workdir=table"
    )
    assert shell.means("table")["pca", "group_f1"] > 0.9
    paths[0].write_bytes(b"cut")
    shell.refused("nested-vae --mode=predict --data=d --output=out.csv", paths[0].name, "as an image")


@pytest.mark.parametrize("prepared", [False, True], ids=["new", "prepared by tfds.load"])
def test_a_data_set_with_tfds(prepared, shell, tmp_path, monkeypatch):
    tfds = pytest.importorskip("tensorflow_datasets")
    monkeypatch.setenv("TFDS_DATA_DIR", str(tmp_path / "tfds"))
    monkeypatch.setattr(tfds.core.constants, "DATA_DIR", str(tmp_path / "tfds"))
    tfds.core.registered._DATASET_REGISTRY.pop("stripes", None)

    class Stripes(tfds.core.GeneratorBasedBuilder):
        VERSION = tfds.core.Version("1.0.0")
        # On Python 3.11, tensorflow-datasets cannot find these for a class in a namespace package.
        code_path, pkg_dir_path = None, tfds.core.Path(tmp_path)

        def _info(self):
            features = {
                "image": tfds.features.Image(shape=(6, 8, 1)),
                "kind": tfds.features.ClassLabel(names=list("abc")),
            }
            return self.dataset_info_from_configs(
                features=tfds.features.FeaturesDict(features), supervised_keys=("image", "kind")
            )

        def _split_generators(self, manager):
            return {
                "train": self._generate_examples(range(60)),
                "test": self._generate_examples(range(60, 90)),
            }

        def _generate_examples(self, rows):
            for row in rows:
                pixels = RNG.integers(50, size=(6, 8, 1), dtype=np.uint8)
                pixels[2 * CLASS[row]] += 200
                yield row, {"image": pixels, "kind": CLASS[row]}

    if prepared:
        tfds.load("stripes")
    assert shell(MRLNS + " --data=tfds:stripes").means()["linear", "accuracy"] == 1
    assert "30 test rows" in shell.out
    shell("mrlns --mode=predict --data=tfds:stripes --output=out.csv")
    assert pd.read_csv("out.csv").prediction.value_counts().to_dict() == dict.fromkeys("abc", 30)
    shell("nested-vae --experiment=custom --data=tfds:stripes --methods=pca --workdir=codes")
    assert shell.means("codes")["pca", "group_f1"] > 0.9
