"""The commands and Python read the same cells alike, and names count before positions."""

import datetime
import shutil
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import pytest
from hypothesis import HealthCheck, Phase, example, given, settings
from hypothesis import strategies as st
from PIL import Image

from experiments.readers.own_data import open_data
from mrlns_jax import MRLNSClassifier, MRLNSRegressor
from nested_vae_jax import NestedVAE

ROWS = 80
MRLNS = "mrlns --experiment=custom --seeds=1 --methods=linear --nocontrols"
WORDS = ["fits", "well", "too", "small", "मिला", "好", "😊", "the", "dress"]
few = settings(
    max_examples=3,
    deadline=None,
    derandomize=True,
    phases=[Phase.explicit, Phase.generate],
    suppress_health_check=[HealthCheck.function_scoped_fixture],
)


def photos(rng):
    for row in range(ROWS):
        Image.fromarray(rng.integers(256, size=(4, 4), dtype=np.uint8)).save(f"{row}.png")
    return [f"{row}.png" for row in range(ROWS)]


def days(rng):
    return pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.integers(900, size=ROWS), "D")


# Each column's kind, and what makes its cells.
COLUMNS = {
    "size": ("number", lambda rng: rng.normal(size=ROWS).round(6)),
    "rooms": ("number", lambda rng: rng.integers(9, size=ROWS)),
    "price": ("number", lambda rng: [f"${n:,}" for n in rng.integers(90_000, size=ROWS)]),
    "arrival": (
        "number",
        lambda rng: [datetime.time(n // 60, n % 60) for n in rng.integers(1440, size=ROWS)],
    ),
    "stay": ("number", lambda rng: pd.to_timedelta(rng.integers(10**4, size=ROWS), "min")),
    "member": ("boolean", lambda rng: rng.random(ROWS) < 0.5),
    "agrees": ("boolean", lambda rng: rng.choice(["yes", "no"], ROWS)),
    "job": ("category", lambda rng: rng.choice(["clerk", "Zoë", "?", "-"], ROWS)),
    "zip": ("category", lambda rng: rng.choice(["02139", "00501", "10001"], ROWS)),
    "shop": ("category", lambda rng: pd.Categorical(rng.choice(["a", "b"], ROWS))),
    "joined": ("date", days),
    "seen": ("date", lambda rng: days(rng).strftime("%d/%m/%Y")),
    "note": ("text", lambda rng: [" ".join(rng.choice(WORDS, 6)) for _ in range(ROWS)]),
    "photo": ("image", photos),
    "patient_id": ("id", lambda rng: 1000 + rng.permutation(ROWS)),
}
WRITERS = {"csv": pd.DataFrame.to_csv, "parquet": pd.DataFrame.to_parquet, "xlsx": pd.DataFrame.to_excel}


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("suffix", WRITERS)
@few
@given(st.integers(0, 2**16), st.sets(st.sampled_from(list(COLUMNS))), st.sampled_from([0, 0.2]))
@example(0, set(COLUMNS), 0.1)
def test_a_file_gives_the_kinds_and_predictions_of_its_dataframe(
    suffix, shell, monkeypatch, seed, names, gaps
):
    monkeypatch.setattr("experiments.harness.modes.write_report", lambda *_: "")  # It takes most of the time.
    rng = np.random.default_rng(seed)
    table = pd.DataFrame({name: COLUMNS[name][1](rng) for name in sorted(names)}, range(ROWS))
    for name in sorted(names - {"patient_id"}):
        table[name] = table[name].mask(rng.random(ROWS) < gaps)
    table["base"], label = rng.normal(size=ROWS).round(6), rng.normal(size=ROWS).round(6)
    label += table.base
    part = np.where(np.arange(ROWS) < 70, "train", "test")
    written = table.assign(label=label, part=part)
    if suffix == "xlsx" and "stay" in names:  # pandas would write a duration as a number of days.
        written["stay"] = written.stay.map(str, na_action="ignore")
    WRITERS[suffix](written, f"t.{suffix}", index=False)
    shutil.rmtree("run", ignore_errors=True)
    shell(f"{MRLNS} --data=t.{suffix} --modalities=x=* --split=part")
    shell(f"mrlns --mode=predict --data=t.{suffix} --output=out.csv")

    model, saved = MRLNSRegressor("linear", random_state=0), MRLNSRegressor.load("run/models/linear.npz")
    expected = model.fit(table[:70], label[:70]).predict(table)
    kinds = {name: COLUMNS[name][0] for name in names} | {"base": "number"}
    assert saved.column_kinds_ == model.column_kinds_ == {"x": kinds}
    np.testing.assert_allclose(pd.read_csv("out.csv").prediction, expected, atol=1e-4)
    np.testing.assert_allclose(saved.predict(table), expected, atol=1e-4)


INDEXES = {
    "text": lambda rng: pd.Index([f"s{row}" for row in range(ROWS)]),
    "numbers": lambda rng: pd.Index(rng.permutation(10 * ROWS)[:ROWS]),
    "named row numbers": lambda rng: pd.RangeIndex(ROWS, name="row"),
    "default": lambda rng: pd.RangeIndex(ROWS),
}


def as_anndata(frame):
    anndata = pytest.importorskip("anndata")
    rows, columns = (pd.DataFrame(index=names.astype(str)) for names in frame.axes)
    return anndata.AnnData(frame.to_numpy(), rows, columns)


def shuffled(values, rng, columns=True):
    values = values.iloc[rng.permutation(ROWS)]
    return values.iloc[:, rng.permutation(values.shape[1])] if values.ndim == 2 and columns else values


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("container", [pd.DataFrame, as_anndata])
@pytest.mark.parametrize("index", INDEXES)
@few
@given(st.integers(0, 2**16), st.sampled_from([list("abc"), [7157, 672, 1956]]))
def test_shuffling_one_named_input_gives_the_same_model_or_a_refusal(container, index, seed, columns):
    rng = np.random.default_rng(seed)
    rows = INDEXES[index](rng)
    a, b = (pd.DataFrame(rng.normal(size=(ROWS, 3)), rows, columns) for _ in range(2))
    given = {
        "a": a,
        "b": b,
        "y": a.iloc[:, 0] + b.iloc[:, 1] + rng.normal(size=ROWS) > 0,
        "groups": pd.Series(np.arange(ROWS) % 8, rows),
        "domains": pd.Series(np.arange(ROWS) // 20, rows),
        "weights": pd.Series(rng.random(ROWS), rows),
    }

    def classifier(a, b, y, groups, weights, new, **_):
        model = MRLNSClassifier("linear", random_state=0)
        model.fit({"a": container(a), "b": container(b)}, y, groups=groups, sample_weight=weights)
        return model.predict_proba({"a": container(new), "b": container(given["b"])})

    def from_groups(a, groups, domains, new, **_):
        return (
            NestedVAE("linear", random_state=0).fit(container(a), groups, domains).transform(container(new))
        )

    def from_pairs(a, b, new, **_):
        return (
            NestedVAE("linear", random_state=0)
            .fit_pairs(container(a), container(b))
            .transform(container(new))
        )

    used = {classifier: "b y groups weights", from_groups: "groups domains", from_pairs: "b"}
    for fit, names in used.items():
        expected = fit(**given, new=a)
        np.testing.assert_allclose(fit(**given, new=a.iloc[:, rng.permutation(3)]), expected, atol=1e-4)
        for name in names.split():
            changed = given | {name: shuffled(given[name], rng), "new": a}
            if index == "default":
                with pytest.raises(ValueError, match="sort_index"):
                    fit(**changed)
            else:
                np.testing.assert_allclose(fit(**changed), expected, atol=1e-3)
    if index != "default":  # The rows of X give the order, so without folds the model is the same.
        model = MRLNSRegressor("constant").fit(
            container(shuffled(a, rng)), a.iloc[:, 0], sample_weight=given["weights"]
        )
        same = MRLNSRegressor("constant").fit(container(a), a.iloc[:, 0], sample_weight=given["weights"])
        np.testing.assert_allclose(model.predict(container(a)), same.predict(container(a)), atol=1e-5)


@pytest.mark.parametrize("column", ["id", "patient_id", "copies"])
def test_a_repeated_id_and_copies_stay_on_one_side_of_the_split(column, shell):
    """The label is a coin toss for each patient, and a linear model has the features to learn it by heart."""
    rng, patient = np.random.default_rng(0), np.repeat(np.arange(100), 4)
    table = pd.DataFrame(rng.normal(size=(100, 120))[patient]).add_prefix("f")
    if column != "copies":
        table = (table + rng.normal(0, 0.01, table.shape)).assign(**{column: patient})
    table.assign(label=rng.integers(2, size=100)[patient]).to_csv("t.csv", index=False)
    assert shell(f"{MRLNS} --data=t.csv --modalities=f").means()["linear", "accuracy"] < 0.8
    assert ("Identical rows stay" if column == "copies" else f"100 groups in '{column}'") in shell.out


@pytest.mark.parametrize("drifts", [True, False])
def test_the_latest_rows_are_scored_too_and_lead_if_they_are_worse(drifts, shell):
    rng, day = np.random.default_rng(0), np.random.default_rng(1).permutation(300)
    x = rng.normal(size=300)
    label = x + rng.normal(0, 0.1, 300) + drifts * 5 * (day >= 255)
    dates = pd.Timestamp("2020-01-01") + pd.to_timedelta(day, "D")
    pd.DataFrame(
        {"born": dates[::-1] - pd.Timedelta(9000, "D"), "day": dates, "x": x, "label": label}
    ).to_csv("t.csv")
    errors = shell(f"{MRLNS} --data=t.csv --modalities=x").results()["linear", 0]
    assert errors["latest=1", "mae"] == pytest.approx(5 if drifts else 0.08, abs=0.1)
    opening = Path("run/summary.md").read_text().split("\n\n")[1]
    assert opening.startswith("On the latest 45 rows") == drifts
    assert "On the latest 45 rows" in shell.out and "latest rows by 'day'" in shell.out


def test_the_columns_of_anndata_are_matched_by_name_in_new_cells(shell):
    pytest.importorskip("anndata").settings.allow_write_nullable_strings = True  # pandas 3 has those.
    rng = np.random.default_rng(0)
    cells = as_anndata(pd.DataFrame(rng.normal(size=(ROWS, 2)), columns=["g", "h"]))
    cells.obsm["protein"] = pd.DataFrame(rng.normal(size=(ROWS, 2)), cells.obs_names, ["CD3", "CD8"])
    cells.obs["label"] = cells.obsm["protein"].CD3 + cells.X[:, 0]
    cells.write_h5ad("t.h5ad")
    cells = cells[:, ::-1].copy()
    cells.obsm["protein"] = cells.obsm["protein"].iloc[:, ::-1]
    cells.write_h5ad("new.h5ad")
    shell(f"{MRLNS} --data=t.h5ad --modalities=x,protein")(
        "mrlns --mode=predict --data=new.h5ad --output=out.csv"
    )
    np.testing.assert_allclose(pd.read_csv("out.csv").prediction, cells.obs.label, atol=0.1)


def test_an_h5ad_file_from_before_anndata_07_is_read(tmp_path):
    pytest.importorskip("anndata")
    with h5py.File(tmp_path / "old.h5ad", "w") as file:
        file["X"] = np.eye(2, dtype=np.float32)
        file["obs"] = np.array([("c1", 1), ("c2", 0)], [("index", "S8"), ("label", "i1")])
        file["var"] = np.array([("g",), ("h",)], [("index", "S8")])
        file["uns/label_categories"] = np.array(["B", "T"], "S1")
    source = open_data(str(tmp_path / "old.h5ad"), "", ["label"], 32)
    assert (source.ids().tolist(), source.labels("label", "label").tolist()) == (["c1", "c2"], ["T", "B"])
    assert source.features("modalities", "x").layout == {"columns": ["g", "h"]}


def test_an_id_that_only_numbers_the_classes_is_no_group(shell):
    species = np.arange(300) % 25
    table = pd.DataFrame(np.eye(25)[species] + np.random.default_rng(0).normal(0, 0.05, (300, 25)))
    table.add_prefix("f").assign(species_id=species, label=[f"s{n}" for n in species]).to_csv("t.csv")
    assert shell(f"{MRLNS} --data=t.csv --modalities=f").means()["linear", "accuracy"] == 1
