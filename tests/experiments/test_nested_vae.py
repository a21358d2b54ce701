import pkgutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from experiments.harness import flags
from experiments.harness.record import Record
from experiments.harness.study import Case
from experiments.nested_vae.settings import ANGLES, BINARY

SMALL = "--seeds=1 --epochs=1 --hidden=8 --nested_hidden=8 --channels=4 --latent=4"
DIGITS = f"nested-vae --experiment=rotated_mnist --per_class=4 --network=mlp {SMALL}"


def study(**given):
    settings = flags.resolve(BINARY, {name: str(value) for name, value in given.items()})
    return pkgutil.resolve_name(BINARY.experiments[settings.experiment].study)(settings, Record())


def figures():
    return {path.stem for path in Path("run/figures").iterdir()}


@pytest.fixture
def faces(tmp_path, face_files):
    (folder := tmp_path / "faces").mkdir()
    for name, contents in face_files.items():
        (folder / name).write_bytes(contents)
    return folder


@pytest.fixture
def adult(tmp_path, adult_text):
    (folder := tmp_path / "adult").mkdir()
    for name, text in adult_text.items():
        (folder / name).write_text(text)
    return folder


def test_digits_are_disjoint_and_the_held_out_angle_is_never_in_a_training_pair():
    digits = study(experiment="rotated_mnist", preset="paper")
    cases = digits.cases("nested_vae")
    assert {case.fold["held_out"] for case in cases} == set(ANGLES)
    for case, trial in zip(cases, map(digits.trial, cases), strict=True):
        (run,) = trial.model.runs(trial)
        first, second = (
            np.concatenate([run.batches(epoch) for epoch in range(3)]).swapaxes(0, 1).reshape(2, -1)
        )
        paired, scored = np.concatenate([first, second]), digits.split(case)[1]
        assert {ANGLES[index] for index in digits.domain[paired]} == set(ANGLES) - {case.fold["held_out"]}
        assert (digits.group[first] == digits.group[second]).all()
        assert (digits.domain[first] != digits.domain[second]).all()
        assert len(set(digits.source[paired])) == len(set(digits.source[scored])) == 1000
        assert not set(digits.source[paired]) & set(digits.source[scored])
        assert not {x.tobytes() for x in digits.x[paired]} & {x.tobytes() for x in digits.x[scored]}


@pytest.mark.slow
def test_validation_sees_no_test_digit_of_any_seed_and_never_the_held_out_angle():
    test, valid = (
        study(experiment="rotated_mnist", held_out=75, score_on=kind) for kind in ("test", "valid")
    )
    train, scored = valid.split(valid.cases("pca")[0])
    assert not set(valid.source[scored]) & set(test.source)
    assert (set(valid.domain[train]), set(valid.domain[scored])) == ({1, 2, 3, 4}, {0, 1, 2, 3, 4})


def test_rotation_agrees_with_pillow():
    digits = study(experiment="rotated_mnist", per_class=2, seeds=1)
    upright, turned = (digits.x[digits.domain == index][0] for index in (0, 3))
    expected = np.asarray(Image.fromarray(upright).rotate(45, Image.Resampling.BILINEAR))
    assert np.abs(turned.astype(int) - expected).max() <= 2


def test_the_probes_score_planted_codes():
    digits = study(experiment="rotated_mnist", per_class=10, seeds=1)
    case = digits.cases("pca")[0]
    only_class = digits.scores(case, lambda rows: np.eye(10)[digits.group[rows]])
    assert only_class["digit_f1"] == only_class["change_accuracy"] == only_class["same_digit_accuracy"] == 1
    assert only_class["rotation_f1"] <= 1 / 6
    only_angle = digits.scores(case, lambda rows: np.eye(6)[digits.domain[rows]])
    assert only_angle["rotation_f1"] == 1
    assert only_angle["same_digit_accuracy"] == 0.1
    assert only_angle["change_accuracy"] == pytest.approx(0.5, abs=0.02)


@pytest.mark.slow
def test_a_convolutional_run_on_digits_reports_and_evaluates_again(shell):
    shell(DIGITS + " --network=conv --held_out=0,30 --methods=nested_vae_plus,ml_vae,pca")
    results = shell.results()
    f1 = results["pca", 0].xs("digit_f1", level="metric")
    assert list(f1.index) == ["held_out=0", "held_out=30"]
    assert results["pca", 0, "all", "adjusted_parity"] == pytest.approx(f1.mean() * (1 - np.ptp(f1)))
    assert figures() == {
        "before_and_after",
        "kept_and_forgotten",
        "reconstruction",
        "shared",
        "change_detection",
        "loss_nested_vae_plus",
        "loss_ml_vae",
    }
    assert "pip install umap-learn" in Path("run/report.html").read_text("utf-8")
    pd.testing.assert_series_equal(shell("nested-vae --mode=eval").results(), results)


def test_a_run_on_digits_has_the_released_metrics(shell):
    assert shell(DIGITS + " --held_out=0,30 --methods=pca").has_the_released_metrics("rotated_mnist")
    means = shell.means()["pca"]
    assert f"kept, with an F1 of {means.digit_f1:.3f}, against 0.100 by chance" in shell.out
    assert f"forgotten, with an F1 of {means.rotation_f1:.3f}, against 0.167 by chance" in shell.out
    assert {"before_and_after", "kept_and_forgotten"} <= figures()


def test_the_report_with_umap(shell):
    pytest.importorskip("umap")
    shell(DIGITS + " --methods=pca")
    assert "umap" in figures()


@pytest.mark.slow
def test_a_collapsed_code_gets_a_warning_that_names_the_cure(shell):
    shell(DIGITS + " --methods=nested_vae --epochs=150 --learning_rate=0.01 --nested_weight=0.5,100000")
    assert "collapsed in 1 of 2 runs" in shell.err
    assert "nested_weight=100000" in shell.err
    assert "--stop_target_gradient" in shell.err
    assert "collapsed" in Path("run/report.html").read_text("utf-8")


def test_face_mixes_have_one_size_their_share_and_one_test_set(faces):
    mixes = study(experiment="utkface", preset="paper", data=faces, image_size=8)
    splits = [mixes.split(case) for case in mixes.cases("pca")]
    assert [np.mean(mixes.domain[train] == 0) for train, _ in splits[:5]] == [0.5, 0.625, 0.75, 0.875, 1]
    for train, scored in splits:
        assert len(set(train)) == len(train) == 48
        assert list(scored) == list(splits[0][1])
        assert not set(train) & set(scored)
    valid = study(experiment="utkface", data=faces, image_size=8, score_on="valid")
    assert not set(np.concatenate(valid.split(valid.cases("pca")[0]))) & set(splits[0][1])


def test_face_scores_belong_to_the_sex_and_race_that_they_name(faces):
    mixes = study(experiment="utkface", data=faces, image_size=8)
    case = Case("pca", 0, {"white": 1.0}, {})
    # The code is right for white faces, and calls every black face male.
    scores = mixes.scores(case, lambda rows: (mixes.group * (mixes.domain == 0))[rows, None])
    assert scores == pytest.approx(
        {"auroc_white": 1, "f1_male_white": 1, "f1_female_white": 1}
        | {"auroc_black": 0.5, "f1_male_black": 2 / 3, "f1_female_black": 0}
        | {"adjusted_parity_male": 5 / 6 * 2 / 3, "adjusted_parity_female": 0}
    )


@pytest.mark.slow
def test_a_run_on_faces(shell, faces):
    command = (
        f"nested-vae --experiment=utkface --data={faces} --image_size=12 {SMALL} --methods=nested_vae,pca"
    )
    shell.refused(command + " --white=0.1", "--white=0.1")
    assert shell(command).results()["pca", 0, "white=1", "adjusted_parity_female"] == 1
    assert {"race_mix", "reconstruction"} <= figures()
    assert "non-commercial" in shell.out
    assert "hold some images of the data" in Path("run/report.html").read_text("utf-8")
    assert shell.has_the_released_metrics("utkface")


@pytest.mark.slow
def test_a_run_on_adult_keeps_the_planted_income_and_forgets_the_sex(shell, adult):
    command = (
        f"nested-vae --experiment=adult --data={adult} --seeds=1 --epochs=60 --methods=nested_vae_plus,pca"
    )
    shell.refused(command + " --network=conv", "--network=mlp")
    means = shell(command).means()
    assert means["nested_vae_plus", "income_balanced_accuracy"] > 0.95
    assert means["nested_vae_plus", "sex_balanced_accuracy"] < 0.7 < means["pca", "sex_balanced_accuracy"]
    assert "trade_off" in figures()
    assert shell.has_the_released_metrics("adult")


@pytest.mark.parametrize(
    "shape", [(4,), pytest.param((6, 10, 3), marks=pytest.mark.slow)], ids=["table", "colour images"]
)
@pytest.mark.slow
def test_own_data_defaults_to_nested_vae_plus_which_keeps_the_group_and_forgets_the_site(shape, shell):
    rng = np.random.default_rng(0)
    group, site = rng.integers(2, size=(2, 600))
    x = 900 + 40 * (rng.normal(size=(2, *shape))[group] + rng.normal(size=(2, *shape))[site])
    np.savez("d.npz", x=x + rng.normal(0, 8, x.shape), kind=np.array(["a", "$b_$"])[group], site=site)
    means = shell("nested-vae --experiment=custom --data=d.npz --group=kind --domain=site --seeds=1").means()
    assert means["nested_vae_plus", "group_f1"] > 0.97
    assert means["nested_vae_plus", "domain_f1"] < means["pca", "domain_f1"] - 0.1


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("", ["Give --group", "site"]),
        ("--group=kind --inputs=images", ["--inputs", "no array 'images'"]),
        ("--group=kind --inputs=planes", ["(3, 8, 8)", "H×W×3"]),
        ("--group=kind --inputs=one", ["'one'", "are equal"]),
        ("--group=one", ["single class"]),
        ("--group=id", ["no two rows share"]),
        ("--group=kind --domain=kind", ["no pairs", "--domain"]),
    ],
)
def test_own_data_that_cannot_work_is_refused(flags, words, shell):
    rows = np.arange(40)
    arrays = {
        "kind": rows % 2,
        "site": rows % 3,
        "id": rows,
        "one": 0 * rows,
        "planes": np.ones((40, 3, 8, 8)),
    }
    np.savez("d.npz", x=rows, **arrays)
    shell.refused(f"nested-vae --experiment=custom --data=d.npz {flags}", *words)
    assert not Path("run").exists()


@pytest.mark.slow
def test_the_quick_preset_on_real_digits(shell):
    means = shell("nested-vae --experiment=rotated_mnist --methods=nested_vae,beta_vae").means()
    assert means["nested_vae", "digit_f1"] >= 0.70
    assert means["nested_vae", "change_accuracy"] > means["beta_vae", "change_accuracy"]


@pytest.mark.slow
def test_nested_vae_plus_on_real_adult(shell, real_data):
    means = shell(
        f"nested-vae --experiment=adult --data={real_data / 'adult'} --methods=nested_vae_plus"
    ).means()
    assert means["nested_vae_plus", "income_balanced_accuracy"] >= 0.78
    assert means["nested_vae_plus", "sex_balanced_accuracy"] <= 0.70


@pytest.mark.slow
@pytest.mark.parametrize("source", ["default", "mnist"])
def test_nested_vae_plus_on_all_six_angles(source, shell, request):
    data = request.getfixturevalue("real_data") / "mnist" if source == "mnist" else ""
    command = f"nested-vae --experiment=rotated_mnist --preset=paper --methods=nested_vae_plus --data={data}"
    means = shell(command).means()["nested_vae_plus"]
    assert means["digit_f1"] >= 0.90
    assert means["rotation_f1"] <= 0.35
    assert means["change_accuracy"] >= 0.95


@pytest.mark.slow
def test_nested_vae_plus_on_real_faces(shell, licensed_data):
    data = licensed_data / "utkface" / "utkface64.tar.gz"
    results = shell(f"nested-vae --experiment=utkface --data={data} --methods=nested_vae_plus,pca").results()
    means = results.xs("white=0.5", level="setting").groupby(["method", "metric"]).mean()
    for metric, target in {"adjusted_parity_male": 0.87, "adjusted_parity_female": 0.84}.items():
        assert means["nested_vae_plus", metric] >= max(target, means["pca", metric])


@pytest.mark.parametrize(("split", "rows"), [("", 60), ("part", 50)])
def test_the_final_model_learns_from_all_rows_but_given_test_rows(split, rows, tmp_path):
    x, part = np.arange(60.0)[:, None], np.repeat(["train", "valid", "test"], [40, 10, 10])
    np.savez(tmp_path / "d.npz", x=x, kind=np.arange(60) % 2, part=part)
    own = study(experiment="custom", data=tmp_path / "d.npz", group="kind", split=split)
    final = own.final_data(own.cases("pca")[0])
    assert final.split.train.tolist() == list(range(rows))
    assert final.encodings[0].offset == pytest.approx([x[:rows].mean()])
