"""Whole commands on data as it comes."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from mrlns_jax import MRLNSClassifier
from nested_vae_jax.scores.probes import matching_scores

MRLNS = "mrlns --experiment=custom --seeds=1 --methods=linear --nocontrols"
NESTED_VAE = "nested-vae --experiment=custom --seeds=1 --methods=pca"
RNG, CLASS = np.random.default_rng(0), np.arange(120) % 2
RAW = pd.DataFrame(
    {
        "id": [f"s{row // 4}_{row % 4}" for row in range(120)],
        "note": [f"it was a {['poor', 'fine'][kind]} day, take {row}" for row, kind in enumerate(CLASS)],
        "town": RNG.choice(["Zoë", "<b>", None], 120),
        "zip": RNG.choice([10115, 80331], 120),
        "day": pd.date_range("2026-01-01", periods=120).strftime("%d.%m.%Y"),
        "size": np.where(RNG.random(120) < 0.2, np.nan, RNG.normal(size=120)),
        "label": np.array(["déçu", "ravi"])[CLASS],
    }
)


def kinds_in_the_summary():
    lines = Path("run/summary.md").read_text("utf-8").partition("## Columns")[2].splitlines()
    cells = [[cell.strip() for cell in line.split("|")[1:-1]] for line in lines if line.startswith("|")]
    return {(name, kind): columns.replace("\\", "") for name, kind, _, columns in cells[2:]}


@pytest.mark.slow
def test_a_raw_table_goes_to_a_report_and_to_predictions_from_any_format(shell):
    RAW.to_csv("t.csv", index=False, sep=";", decimal=",", encoding="cp1252")
    command = f"{MRLNS} --data=t.csv --modalities=note,facts=rest:* --group=id:before:_ --kinds=ZIP=category"
    shell.refused(command, "t.csv", "--encoding")
    assert shell(f"{command} --encoding=cp1252").means()["linear", "accuracy"] == 1
    assert "30 groups" in shell.out
    assert kinds_in_the_summary() == {
        ("note", "text"): "note",
        ("facts", "category"): "town, zip",
        ("facts", "date"): "day",
        ("facts", "number"): "size",
    }
    expected = MRLNSClassifier.load("run/models/linear.npz").predict_proba(RAW)
    RAW.drop(columns="label").to_parquet("new.parquet")
    RAW.iloc[:, ::-1].rename(columns=str.upper).to_csv("new.csv.gz", encoding="utf-16")
    for data in ("new.parquet", "new.csv.gz --encoding=utf-16"):
        shell(f"mrlns --mode=predict --data={data} --output=out.csv")
        np.testing.assert_allclose(pd.read_csv("out.csv").iloc[:, 2:], expected, atol=1e-6)


def test_the_fingerprint_of_a_raw_table_follows_its_cells_and_not_its_format(shell):
    command = f"{NESTED_VAE} --inputs=town:size --group=label"
    RAW.to_csv("t.csv")
    shell(f"{command} --data=t.csv")
    RAW.to_parquet("t.parquet")
    with pd.option_context("mode.string_storage", "python"):
        shell("nested-vae --mode=eval --data=t.parquet")
    RAW.replace("<b>", "Zoë").to_csv("t.csv")
    shell.refused(f"{command} --data=t.csv", "The data is not what run was trained on")


def test_one_message_names_every_fault(shell):
    table = (
        pd.DataFrame(RNG.normal(size=(9, 3)), columns=["a_1", "a_2", "b_1"]).astype(object).assign(label="x")
    )
    table.loc[1, "a_1"], table.loc[2, "a_2"], table.loc[3, "b_1"], table.loc[4, "label"] = (
        "3%",
        "?!",
        "<1",
        "",
    )
    Path("t.csv").write_text(table.to_csv(index=False) + "1,2\n")
    shell.refused(
        f"{MRLNS} --data=t.csv --modalities=a,b,c",
        *(
            "'a_1' has '3%' in row 3",
            "'a_2' has '?!' in row 4",
            "'b_1' has '<1' in row 5",
            "row 6, column 'label'",
        ),
        *("row 11 has 2 columns", "no columns 'c'"),
    )
    assert shell.err.count("row 11 has 2 columns") == 1
    assert not Path("run").exists()


@pytest.mark.parametrize("word", ["", "NaN", "n/a", "#N/A", "<NA>", "?"])
def test_a_word_for_a_missing_value_is_no_class_in_an_array(word, shell):
    np.savez("d.npz", a=RNG.normal(size=(40, 2)), label=["x", "y"] * 19 + [word] * 2)
    shell.refused(f"{MRLNS} --data=d.npz --modalities=a", "a missing label in 2 of 40 rows")


def test_a_fault_that_the_encoding_finds_is_named_by_its_line_in_the_file(shell):
    RAW.replace("20.01.2026", "31.02.2026").to_csv("t.csv")
    shell.refused(f"{NESTED_VAE} --data=t.csv --inputs=day --group=label", "'31.02.2026' in row 21")
    assert "in --kinds as" in shell.err and "--category" not in shell.err


def test_the_report_shows_an_odd_column_in_a_group_and_warns_of_it(shell):
    table = pd.DataFrame(RNG.normal(size=(120, 200))).add_prefix("text_")
    table.assign(text_label=CLASS, text_row=np.arange(120), label=CLASS).to_csv("t.csv", index=False)
    shell(f"{MRLNS} --data=t.csv --modalities=text")
    assert kinds_in_the_summary() == {
        ("text", "number"): "text_0 … text_199, text_label",
        ("text", "id"): "text_row",
    }
    assert "gives the label away: 'text_label'" in shell.err
    assert "left out as ids: 'text_row'" in shell.err


def test_predicting_without_one_modalitys_file_takes_it_as_missing(shell):
    """Both files have the same names of columns, so neither may stand in for the other."""
    x = {
        "sound": RNG.normal(size=(120, 2)) + CLASS[:, None],
        "sight": RNG.normal(size=(120, 2)) - CLASS[:, None],
    }
    for name, values in x.items():
        pd.DataFrame(values, RAW.id, ["f1", "f2"]).to_csv(f"{name}.csv")
    RAW[["id", "town", "size"]].to_csv("facts.csv")
    RAW[["id", "label"]].to_csv("labels.csv")
    shell(f"{MRLNS} --data=labels.csv,sound.csv,sight.csv,facts.csv")
    shell("mrlns --mode=predict --data=sound.csv --output=out.csv")
    assert all(f"no file for '{name}'" in shell.err for name in ("sight", "facts"))
    lacking = dict.fromkeys(["sight", "facts"], np.full((120, 2), np.nan))
    expected = MRLNSClassifier.load("run/models/linear.npz").predict_proba(x | lacking)
    np.testing.assert_allclose(pd.read_csv("out.csv").iloc[:, 2:], expected, atol=1e-6)


@pytest.mark.parametrize("command", [f"{NESTED_VAE} --group=label", MRLNS], ids=["nested-vae", "mrlns"])
def test_a_sparse_matrix_gives_what_the_dense_array_does(command, shell):
    counts = RNG.poisson(0.2 + np.eye(2, 8)[CLASS])
    sparse.save_npz("genes.npz", sparse.csr_matrix(counts))
    np.save("new.npy", counts)
    RAW[["label"]].to_csv("obs.csv")
    shell(f"{command} --data=genes.npz,obs.csv")
    for name in ("genes.npz", "new.npy"):
        shell(f"{command.split()[0]} --mode=predict --data={name} --output={name}.csv")
    pd.testing.assert_frame_equal(pd.read_csv("genes.npz.csv"), pd.read_csv("new.npy.csv"), atol=1e-6)


def test_matching_scores_by_hand():
    """Of the distances 1 and 5 within groups, the second exceeds two of the four between them."""
    scores = matching_scores(np.array([[0.0], [1], [3], [8]]), np.array([0, 0, 1, 1]))
    assert scores == {"verification_auc": 0.75, "retrieval_accuracy": 0.75}
    collapsed = matching_scores(np.zeros((4, 1)), np.array([0, 0, 1, 1]))
    assert collapsed == pytest.approx({"verification_auc": 0.5, "retrieval_accuracy": 1 / 3})


@pytest.mark.parametrize("size", [2, 4])
def test_small_groups_are_held_out_whole_and_scored_by_matching(size, shell):
    rows = np.arange(50 * size)
    x = RNG.normal(size=(50, 4))[rows // size] + RNG.normal(0, 0.05, (len(rows), 4))
    np.savez("d.npz", x=x, pair=rows // size, site=rows % 2, part=np.where(rows % size, "train", "test"))
    command = f"{NESTED_VAE} --data=d.npz --group=pair --domain=site"
    shell.refused(f"{command} --split=part", "whole groups", "--split")
    means = shell(command).means()["pca"]
    assert min(means["verification_auc"], means["retrieval_accuracy"]) > 0.95
    assert "group_f1" not in means


@pytest.mark.parametrize("flag", ["--workdir=gs://bucket/run", "--data=s3://bucket/t.csv"])
def test_a_url_is_refused_and_makes_no_folder(flag, shell):
    shell.refused(f"{MRLNS} {flag}", flag.partition("=")[0], "URL", "local")
    assert not list(Path().iterdir())


@pytest.mark.slow
def test_the_real_tables_go_untouched_to_a_report(shell, licensed_data):
    flags = "--label=Genotype --group=MouseID:before:_ --modalities=phospho=case:p*,other=rest:*_N"
    assert shell(f"{MRLNS} --data={licensed_data}/tables/mice.csv.gz {flags}").means()["linear", "auc"] > 0.85
    assert "72 groups" in shell.out
    flags = "--label='Recommended IND' --modalities='notes=Title+Review Text,facts=rest:*+not:Rating'"
    shell(f"{MRLNS} --data={licensed_data}/tables/reviews.csv.gz {flags} --workdir=reviews")
    assert shell.means("reviews")["linear", "auc"] > 0.85
