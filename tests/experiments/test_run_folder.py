import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import filelock
import numpy as np
import pandas as pd
import pytest
from scipy import stats

from experiments.harness import flags, outcome, summary
from experiments.harness.record import Record
from experiments.harness.study import Study
from experiments.mrlns.settings import BINARY as MRLNS
from experiments.mrlns.synthetic import Synthetic
from experiments.nested_vae.rotated_mnist import RotatedMnist
from experiments.nested_vae.settings import BINARY as NESTED_VAE
from mrlns_jax.family import CONTROLS
from sweep_jax import inference, loop

TINY = (
    "mrlns --experiment=synthetic --s=0.3 --train_rows=256 --test_rows=64 "
    "--epochs=2 --hidden=4 --methods=net --seeds=1"
)


def contents(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def test_a_run_writes_the_folder_and_eval_rebuilds_it_from_the_checkpoints_in_a_new_process(shell):
    shell(TINY + " --methods=net,mrlns --seeds=2")
    results, text = shell.results(), Path("run/summary.md").read_text("utf-8")
    assert (
        Path("run/results.csv")
        .read_text()
        .startswith("method,seed,setting,metric,value\nnet,0,s=0.3,accuracy,")
    )
    assert len(results) == 2 * (18 + 18 + 28)  # Only mrlns has a complement to audit.
    assert text in shell.out
    assert "(published 0.631†)" in text
    page = Path("run/report.html").read_text("utf-8")
    assert page.count("<img ") == len(list(Path("run/figures").iterdir())) == 4
    held = {name: results["mrlns", :, "s=0.3", f"dcor_{name}_1"].mean() for name in ("sn", "sc")}
    assert f"under mrlns has a distance correlation of {held['sn']:.3f} with the true cause" in text
    assert f"of {held['sc']:.3f} with the spurious feature" in text
    assert "Spurious feature in code 1<small>lower is better, chance is 0</small>" in page
    assert not any("dcor_" in line for line in text.splitlines() if line.startswith("| setting"))
    assert "://" not in page
    manifest = json.loads(Path("run/checkpoints/manifest.json").read_text())
    assert {"format", "config", "preprocessing", "revisions", "versions", "fingerprint"} <= set(manifest)

    shutil.copytree("run/checkpoints", "moved/checkpoints")
    subprocess.run(
        [sys.executable, "-m", "experiments.mrlns.main", "--mode=eval", "--workdir=moved"], check=True
    )
    pd.testing.assert_series_equal(shell.results("moved"), results, atol=1e-6)
    assert Path("moved/config.flags").read_text() == Path("run/config.flags").read_text()


@pytest.mark.slow
def test_more_seeds_and_methods_train_only_the_new_runs_and_equal_a_rerun_from_the_flag_file(shell):
    shell(TINY)
    first = contents("run/checkpoints/net/0")
    shell(TINY + " --methods=aux --seeds=2")
    assert contents("run/checkpoints/net/0") == first
    shell("mrlns --flagfile=run/config.flags --workdir=again")
    assert len(shell.results()) == 2 * 2 * 18
    pd.testing.assert_series_equal(shell.results("again"), shell.results(), atol=1e-4)


def test_an_interrupted_command_goes_on_to_the_same_results(shell, monkeypatch):
    write = loop.Checkpoint.write

    def write_then_stop(checkpoint, tree):
        write(checkpoint, tree)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(loop.Checkpoint, "write", write_then_stop)
        assert "same command" in shell(f"{TINY} --checkpoint_seconds=0", status=130).err
    shell.refused("mrlns --mode=eval", "Finish the training")
    shell(TINY)(TINY + " --workdir=unbroken")
    pd.testing.assert_series_equal(shell.results(), shell.results("unbroken"), check_exact=True)


def test_a_trained_folder_refuses_what_would_spoil_it_and_is_left_as_it_was(shell):
    shell(TINY)
    before = contents("run")
    shell.refused(TINY + " --learning_rate=0.01", "--learning_rate=auto, not 0.01")
    shell.refused("mrlns --mode=eval --epochs=3", "--epochs=2, not 3")
    shell.refused("mrlns --experiment=custom", "--experiment=synthetic, not custom")
    shell.refused("nested-vae --experiment=rotated_mnist", "belongs to `mrlns`")
    with filelock.FileLock("run/checkpoints/.lock"):
        shell.refused(TINY, "Another command")
    assert contents("run") == before
    manifest = Path("run/checkpoints/manifest.json")
    manifest.write_text(manifest.read_text().replace('"format": 3', '"format": 99'))
    shell.refused(TINY, "format 99", "Upgrade")


@pytest.mark.slow
def test_a_finished_folder_takes_more_epochs_and_then_equals_a_longer_run(shell):
    shorter = shell(TINY).results()
    shell(TINY + " --epochs=4")(TINY + " --epochs=4 --workdir=unbroken")
    pd.testing.assert_series_equal(shell.results(), shell.results("unbroken"), check_exact=True)
    assert not shell.results().equals(shorter)
    assert pd.read_csv("run/metrics.csv").epoch.max() == 4
    shell.refused(TINY, "--epochs=4, not 2")


def test_a_setting_that_the_manifest_lacks_takes_its_default_and_not_the_presets(shell, rows_file):
    shell("mrlns --experiment=custom --data=rows.npz --modalities=a --methods=linear --seeds=1")
    manifest = json.loads((path := Path("run/checkpoints/manifest.json")).read_text())
    assert manifest["config"].pop("input_dropout") == "0.4"
    path.write_text(json.dumps(manifest))
    shell("mrlns --mode=eval")
    assert "--input_dropout=0\n" in Path("run/config.flags").read_text()
    path.write_text(json.dumps(manifest | {"config": manifest["config"] | {"novel": "1"}}))
    shell.refused("mrlns --mode=eval", "--novel", "Upgrade")


def test_a_folder_whose_method_has_a_new_revision_is_shown_and_never_rewritten(shell, monkeypatch):
    summary_text, before = shell(TINY).out.partition("Report:")[0], contents("run")
    monkeypatch.setattr(MRLNS.family.models["net"], "revision", 99)
    shell.refused(TINY + " --seeds=2", "other rules for net", "mrlns --flagfile=run/config.flags --workdir=")
    assert summary_text.strip() in shell("mrlns --mode=eval").out
    assert contents("run") == before


def test_evaluating_resuming_and_predicting_fit_nothing(shell, rows_file, monkeypatch):
    command = "mrlns --experiment=custom --data=rows.npz --modalities=a,b --seeds=1 --plus_folds=2 --epochs=1"
    results, text = shell(command).results(), Path("run/summary.md").read_text("utf-8")
    assert results.index.unique("method").tolist() == sorted(["mrlns_plus", *CONTROLS])
    weights = dict(np.load("run/models/mrlns_plus.npz"))
    for model in MRLNS.family.models.values():
        monkeypatch.setattr(model, "fit", None)
    monkeypatch.setattr("mrlns_jax.plus.model.Stack", None)
    shutil.rmtree("run/models")
    for again in ("mrlns --mode=eval", command):
        pd.testing.assert_series_equal(shell(again).results(), results)
        assert Path("run/summary.md").read_text("utf-8") == text
    np.testing.assert_equal(dict(np.load("run/models/mrlns_plus.npz")), weights)
    assert "from mrlns_plus" in shell("mrlns --mode=predict --data=rows.npz --output=p.csv").out


def test_a_link_in_a_folder_is_replaced_and_not_written_through(shell):
    shell(TINY)
    Path("mine.txt").write_text("mine")
    Path("run/summary.md").unlink()
    Path("run/summary.md").symlink_to("../mine.txt")
    shell("mrlns --mode=eval")
    assert Path("mine.txt").read_text() == "mine"


def test_a_folder_of_other_files_is_refused(shell):
    Path("run").mkdir()
    Path("run/results.csv").write_text("mine")
    shell.refused(TINY, "other files", "results.csv")
    assert contents("run") == {Path("run/results.csv"): b"mine"}


def test_a_diverged_run_is_named_and_left_out_while_its_neighbour_is_reported(shell):
    shell(TINY + " --learning_rate=0.001,1e30", status=1)
    assert "run net/seed=0/s=0.3;learning_rate=1e+30 diverged at step 1: 'task' is not finite" in shell.err
    assert "diverged" in Path("run/report.html").read_text("utf-8")
    assert set(shell.results().index.get_level_values("setting")) == {"s=0.3;learning_rate=0.001"}
    shell(TINY + " --learning_rate=1e30 --workdir=all_fail", status=1)
    assert shell.results("all_fail").empty


@pytest.mark.parametrize(
    ("command", "words"),
    [
        ("mrlns", ["--experiment", "synthetic"]),
        ("mrlns --experiment=synthetik", ["Did you mean synthetic"]),
        (TINY + " --methods=net,mrlsn", ["--methods", "mrlsn", "Did you mean mrlns"]),
        (TINY + " --methods=", ["--methods"]),
        (TINY + " --methods=net, aux", ["'aux' belongs to no flag"]),
        (TINY + " --epoch=3", ["epoch", "Did you mean: epochs"]),
        (TINY + " --epochs=0", ["--epochs", "whole number"]),
        (TINY + " --seeds=0,1,2", ["--seeds", "whole number"]),
        (TINY + " --learning_rate=nan", ["--learning_rate"]),
        (TINY + " --learning_rate=0,001", ["--learning_rate"]),
        (TINY + " --s=0,3", ["--s", "[0, 1)"]),
        (TINY + " --input_dropout=0,1", ["--input_dropout"]),
        (TINY + " --theta=1,05", ["--theta", "decimal point"]),
        (TINY + " --data=x.npz", ["--data does not apply"]),
        (TINY + " --preset=fast", ["--preset", "quick"]),
        (TINY + " --flagfile=absent.flags", ["absent.flags"]),
        ("mrlns --mode=eval", ["no trained run"]),
        ("mrlns --experiment=custom --data=absent.npz", ["absent.npz does not exist"]),
        ("nested-vae --experiment=utkface", ["needs --data"]),
        ("nested-vae --experiment=rotated_mnist --held_out=20", ["--held_out", "20"]),
    ],
)
def test_a_mistake_gets_one_line_and_writes_nothing(command, words, shell):
    shell.refused(command, *words)
    assert not list(Path().iterdir())


@pytest.mark.parametrize("binary", [MRLNS, NESTED_VAE], ids=lambda binary: binary.name)
def test_help_lists_every_flag_and_every_preset_survives_its_flag_file(binary, shell):
    text = shell(f"{binary.name} --help").out
    for name, experiment in binary.experiments.items():
        for preset, overrides in experiment.presets.items():
            settings = flags.resolve(binary, {"experiment": name, "preset": preset})
            assert set(overrides) <= set(settings.values)
            assert all(f"--{flag} " in text for flag in settings.values)
            assert flags.resolve(binary, flags.as_flags(settings)) == settings


def test_help_shows_the_flags_of_the_chosen_experiment(shell):
    def listed(experiment):
        return set(
            re.findall(r"^  --(\w+)", shell(f"mrlns --help --experiment={experiment}").out, re.MULTILINE)
        )

    assert {"s", "theta", "weight_decay"} <= listed("synthetic")
    assert not {"data", "bert", "corpus", "patience"} & listed("synthetic")
    assert {"bert", "corpus", "patience"} <= listed("sentiment") - {"s"}


def tables_of(study: Study, rows):
    results = pd.DataFrame(rows, columns=["method", "seed", "setting", "metric", "value"])
    return [table.cells.to_numpy().tolist() for table in summary.tables(study, results)]


def test_differences_are_paired_by_seed_and_their_interval_is_scipys():
    study = Synthetic(flags.resolve(MRLNS, {"experiment": "synthetic", "train_rows": "2"}), Record())
    net, aux = {0: 0.5, 1: 0.7, 2: 0.9, 3: 0.1}, {2: 0.93, 0: 0.51, 1: 0.72}
    rows = [
        (m, seed, "s=0.3", "accuracy", v)
        for m, runs in {"net": net, "aux": aux}.items()
        for seed, v in runs.items()
    ]
    figures, differences = tables_of(study, rows)
    assert figures == [["s=0.3", "net", "4", "0.550 ± 0.342"], ["s=0.3", "aux", "3", "0.720 ± 0.210"]]
    low, high = stats.ttest_rel([0.51, 0.72, 0.93], [0.5, 0.7, 0.9]).confidence_interval()
    assert differences == [["s=0.3", "aux − net", "3", f"+0.020 [{low:+.3f}, {high:+.3f}]"]]


def test_means_over_folds_leave_out_a_seed_that_lacks_one():
    study = RotatedMnist(
        flags.resolve(NESTED_VAE, {"experiment": "rotated_mnist", "held_out": "0,30", "per_class": "2"}),
        Record(),
    )
    scores = {(0, 0): 0.6, (0, 30): 0.8, (1, 30): 1.0}
    rows = [("pca", seed, f"held_out={angle}", "digit_f1", v) for (seed, angle), v in scores.items()]
    pooled, by_fold = tables_of(study, rows)
    assert pooled == [["pca", "1", "0.700"]]
    assert np.array(by_fold)[:, 2].tolist() == ["1", "2"]


@pytest.mark.parametrize(
    "command",
    [
        "mrlns --experiment=custom --data=rows.npz --modalities=a,b --methods=mrlns",
        "nested-vae --experiment=custom --data=rows.npz --inputs=a --group=label --methods=nested_vae_plus",
    ],
    ids=["mrlns", "nested-vae"],
)
@pytest.mark.slow
def test_runs_that_are_scored_side_by_side_get_the_scores_that_they_get_alone(
    command, shell, rows_file, monkeypatch
):
    alone = shell(f"{command} --hidden=4 --seeds=3 --epochs=1 --runs_at_once=2").results()
    counts, program = [], inference._program
    monkeypatch.setattr(outcome, "device_bytes", lambda: 2**36)
    monkeypatch.setattr(inference, "_program", lambda *key: counts.append(key[-1]) or program(*key))
    pd.testing.assert_series_equal(shell(f"{command.split()[0]} --mode=eval").results(), alone, atol=1e-3)
    assert 3 in counts


@pytest.mark.parametrize("package", ["mrlns", "nested_vae"])
def test_a_binary_speaks_before_its_slow_imports_and_help_needs_no_pandas(package):
    def output(flag):
        command = [sys.executable, "-X", "importtime", "-m", f"experiments.{package}.main", flag]
        return subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True).stdout

    before, line, after = output("--mode=eval").partition(": starting\n")
    assert (" jax\n" in before, bool(line), " jax\n" in after) == (False, True, True)
    assert " pandas\n" not in output("--help")
