"""What was released keeps working. `tests/released/record.py` made the record, which is never rewritten."""

import json
import runpy
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from mrlns_jax import MRLNSClassifier, MRLNSRegressor
from nested_vae_jax import NestedVAE
from sweep_jax import CheckpointError

RELEASED = Path(__file__).parents[1] / "released"
RECORD = runpy.run_path(str(RELEASED / "record.py"))
ESTIMATORS = MRLNSClassifier, MRLNSRegressor, NestedVAE


@pytest.fixture(params=["format_1", "format_2", "format_3"])
def released(request, shell):
    shutil.copytree(RELEASED / request.param, ".", dirs_exist_ok=True)


def assert_close(found, expected):
    assert set(found) == set(expected)
    for name in expected:
        if expected[name].dtype.kind == "f":
            np.testing.assert_allclose(found[name], expected[name], rtol=1e-3, atol=1e-4, err_msg=name)
        else:
            np.testing.assert_array_equal(found[name], expected[name], err_msg=name)


def test_no_public_name_argument_or_flag_has_disappeared_and_each_new_one_is_recorded():
    recorded, present = set(RECORD["SURFACE"].read_text().splitlines()), RECORD["surface"]()
    assert not recorded - present
    assert not present - recorded, "If these are meant to be public, run tests/released/record.py."


def test_saved_estimators_predict_the_same(released):
    models = [kind.load(f"{kind.__name__}.npz") for kind in ESTIMATORS]
    assert_close(RECORD["outputs"](*models), np.load("expected.npz"))


FOLDERS = RECORD["RUNS"] | RECORD["NEWER_RUNS"]
EACH_FOLDER = pytest.mark.parametrize(
    ("released", "folder"),
    [*(("format_1", name) for name in RECORD["RUNS"]), *(("format_2", name) for name in FOLDERS)],
    indirect=["released"],
)


def contents(folder, pattern="**/*"):
    return {path: path.read_bytes() for path in Path(folder).glob(pattern) if path.is_file()}


@EACH_FOLDER
def test_a_run_folder_shows_its_results_and_predicts_the_same_without_being_rewritten(
    folder, released, shell
):
    command, before = f"{FOLDERS[folder][0].name} --workdir={folder}", contents(folder)
    assert Path(folder, "summary.md").read_text("utf-8") in shell(f"{command} --mode=eval").out
    for model in Path(folder).glob("models/*.npz"):
        data = RECORD["data_of"](folder)
        shell(f"{command} --mode=predict --data={data} --methods={model.stem} --output=now.npz")
        assert_close(np.load("now.npz"), np.load(Path("predicted", folder, model.name)))
    if folder != "synthetic":
        shell.refused(f"{command} --flagfile={folder}/config.flags", "other rules for custom", "--flagfile=")
    assert contents(folder) == before


@pytest.mark.parametrize("released", ["format_3"], indirect=True)
@pytest.mark.parametrize("folder", [name for name in FOLDERS if name != "synthetic"])
def test_a_folder_of_format_3_predicts_the_same(folder, released, shell):
    command = (
        f"{FOLDERS[folder][0].name} --workdir={folder} --mode=predict --data={RECORD['data_of'](folder)}"
    )
    for model in Path(folder).glob("models/*.npz"):
        shell(f"{command} --methods={model.stem} --output=now.npz")
        assert_close(np.load("now.npz"), np.load(Path("predicted", folder, model.name)))


@pytest.mark.parametrize("released", ["format_3"], indirect=True)
@pytest.mark.parametrize("folder", ["plus", "found"])
def test_a_folder_of_format_3_gives_its_results_again(folder, released, shell):
    expected = shell.results(folder).filter(regex="'(accuracy|log_loss|neighbours_kept)'")
    found = shell(f"{FOLDERS[folder][0].name} --workdir={folder} --mode=eval").results(folder)
    assert len(expected)
    pd.testing.assert_series_equal(found[expected.index], expected, atol=0.01)


@pytest.mark.parametrize("released", ["format_2"], indirect=True)
@pytest.mark.slow
def test_the_refusal_gives_a_command_that_repeats_the_folder(released, shell):
    shell("mrlns --experiment=custom --workdir=mrlns", status=2)
    shell(shell.err.partition("run: ")[2] + " --nocontrols")
    old, new = (shell.results(folder)[["mrlns", "linear"]] for folder in ("mrlns", "mrlns-new"))
    assert new.index.equals(old.index)


def test_a_folder_whose_rules_still_hold_takes_more_seeds_and_epochs(released, shell):
    command = "mrlns --flagfile=synthetic/config.flags --workdir=synthetic"
    expected, before = (
        shell.results("synthetic").filter(regex="dcor|accuracy'"),
        pd.read_csv("synthetic/metrics.csv"),
    )
    trained = contents("synthetic", "checkpoints/*/**/*")
    found = shell(f"{command} --seeds=2").results("synthetic")
    pd.testing.assert_series_equal(found[expected.index], expected, atol=1e-3)
    assert trained.items() < contents("synthetic", "checkpoints/*/**/*").items()
    shell(f"{command} --epochs=5")
    after = pd.read_csv("synthetic/metrics.csv").query("seed == 0")
    assert after.epoch.max() == 5
    np.testing.assert_allclose(after.query("epoch <= 3").value, before.value, rtol=1e-6)


@pytest.mark.parametrize("released", ["format_1"], indirect=True)
def test_a_model_of_format_1_keeps_its_text_classes(released):
    assert MRLNSClassifier.load("mrlns/models/mrlns.npz").classes_.tolist() == ["0", "1", "2"]


@pytest.mark.parametrize("released", ["format_2"], indirect=True)
def test_an_old_folder_that_ranked_a_control_first_predicts_with_the_method(released, shell):
    Path("nested-vae/models/ranking.txt").write_text("pca/seed=0/all\nnested_vae/seed=0/all\n")
    command = "nested-vae --workdir=nested-vae --mode=predict --data=rows.npz --output=now.npz"
    assert "from nested_vae," in shell(command).out


@pytest.mark.parametrize("released", ["format_2"], indirect=True)
@pytest.mark.filterwarnings("ignore:.*extreme values")
def test_an_old_mrlns_plus_is_right_on_extreme_rows_and_asks_for_a_refit_to_give_sets(released):
    """Column k of `a` is high for class k."""
    model, rows = MRLNSClassifier.load("plus/models/mrlns_plus.npz"), pd.read_csv("rows.csv")[:30]
    for value in (3, 10, 300):
        assert (model.predict(rows.assign(a_0=0.0, a_1=0.0, a_2=value)) == 2).all()
    with pytest.raises(ValueError, match="Fit it again"):
        model.predict_set(rows)


@pytest.mark.parametrize("released", ["format_2"], indirect=True)
def test_a_folder_resumes_although_a_default_of_another_method_has_changed(released, shell):
    flags = RECORD["RUNS"]["synthetic"][1]
    assert "dcor" in str(
        shell(f"mrlns {flags} --workdir=synthetic --seeds=1 --epochs=3 --hidden=4").results("synthetic")
    )


def test_a_model_file_may_lack_a_setting_or_have_an_unknown_one(released):
    model, x = MRLNSRegressor.load("MRLNSRegressor.npz"), dict(np.load("rows.npz"))
    model.save("again.npz")
    arrays = dict(np.load("again.npz"))
    description = json.loads(arrays["description.json"].item())
    description["settings"]["novel"] = description["notes"]["params"]["novel"] = 1
    del description["settings"]["code_width"]
    np.savez("odd.npz", **arrays | {"description.json": json.dumps(description).encode()})
    with pytest.warns(UserWarning, match="novel"):
        np.testing.assert_array_equal(MRLNSRegressor.load("odd.npz").predict(x), model.predict(x))


@pytest.mark.parametrize("kind", ESTIMATORS)
def test_a_saved_estimator_of_a_newer_format_is_refused(kind, released):
    arrays = dict(np.load(f"{kind.__name__}.npz"))
    description = json.loads(arrays["description.json"].item()) | {"format": 99}
    np.savez("newer.npz", **arrays | {"description.json": json.dumps(description).encode()})
    with pytest.raises(CheckpointError, match=r"newer\.npz has format 99\. Upgrade"):
        kind.load("newer.npz")
