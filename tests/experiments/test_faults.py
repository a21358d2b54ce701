"""The installed binaries, in processes of their own, under kills, signals, full disks and memory caps."""

import os
import random
import shutil
import signal
import sys
import time
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's signals and resource limits")

DATA = "--experiment=custom --data=rows.npz --hidden=4"
MRLNS = f"mrlns {DATA} --modalities=a,b --methods=net,aux --seeds=3 --epochs=60 --patience=60"
NESTED_VAE = f"nested-vae {DATA} --inputs=a --group=label --methods=nested_vae_plus,pca --seeds=3 --epochs=60"
PLUS = f"mrlns {DATA} --modalities=a,b --methods=mrlns_plus --seeds=1 --epochs=400"
FOUND_PAIRS = (
    f"nested-vae {DATA} --inputs=a --domain=label --methods=nested_vae_plus,linear --epochs=60 --noplus_twin"
)
LONG = f"mrlns {DATA} --modalities=a,b --methods=net --seeds=2 --epochs=400 --patience=400"


def contents(folder, pattern="**/*"):
    return {p.relative_to(folder): p.read_bytes() for p in Path(folder).glob(pattern) if p.is_file()}


def outputs(folder):
    """Every file that a user reads. The models are compared by their arrays, as a zip holds times."""
    files = {path: data for path, data in contents(folder).items() if path.parts[0] != "checkpoints"}
    models = {path: dict(np.load(folder / path)) for path in files if path.suffix == ".npz"}
    return files | {path: {k: v.tobytes() for k, v in arrays.items()} for path, arrays in models.items()}


def rewritten(path):
    """A test of whether a file has been made or replaced since now."""

    def identity():
        return os.stat(path).st_ino if os.path.exists(path) else None

    before = identity()
    return lambda: identity() != before


def kill_in_each_phase(start, command, rng):
    """Each kill comes at a random moment after the folder shows that phase."""
    command += " --checkpoint_seconds=0.05"

    def kill(process, reached, within):
        process.wait_for(reached)
        time.sleep(rng.uniform(0, within))
        process.kill()
        assert process.status() == -signal.SIGKILL

    training = start(command)
    kill(training, lambda: training.epochs_logged() > rng.randrange(1, 20), 0.05)
    stale = set(Path("run").glob("checkpoints/*/*/*tmp*"))
    kill(start(command), lambda: set(Path("run").glob("checkpoints/*/*/*tmp*")) - stale, 0.02)
    kill(start(command), rewritten("run/metrics.csv"), 0.1)  # It is settled before a method is scored.
    kill(start(command), rewritten("run/summary.md"), 0.2)
    assert start(command).status() == 0


def test_a_killed_command_goes_on_to_the_results_and_the_model_of_an_unbroken_one(start, shell, rows_file):
    command = f"mrlns {DATA} --modalities=a,b --methods=net --seeds=1 --epochs=40 --patience=40 --nocontrols"
    killed = start(f"{command} --checkpoint_seconds=0.05")
    killed.wait_for(lambda: killed.epochs_logged() > 1)
    killed.kill()
    assert killed.status() == -signal.SIGKILL
    shell(command)(f"{command} --workdir=unbroken")
    pd.testing.assert_series_equal(shell.results(), shell.results("unbroken"))
    np.testing.assert_equal(*(dict(np.load(f"{folder}/models/net.npz")) for folder in ("run", "unbroken")))


@pytest.mark.slow
def test_a_command_killed_in_each_phase_finishes_as_an_unbroken_one(start, rows_file):
    assert start(f"{MRLNS} --workdir=unbroken").status() == 0
    kill_in_each_phase(start, MRLNS, random.Random(0))
    assert outputs(Path("run")) == outputs(Path("unbroken"))

    trained = contents("run", "checkpoints/*/**/*")
    again = start(MRLNS)
    assert (again.status(), contents("run", "checkpoints/*/**/*")) == (0, trained)
    assert "%|" not in again.text
    assert start(f"{MRLNS} --methods=pns --seeds=4").status() == 0
    assert trained.items() < contents("run", "checkpoints/*/**/*").items()
    assert pd.read_csv("run/results.csv").groupby("method").seed.nunique().to_dict() == dict.fromkeys(
        ["net", "aux", "pns", "constant", "linear", "late", "trees", "boosting"], 4
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    ("command", "rounds"),
    [(MRLNS, 2), (NESTED_VAE, 3), (PLUS, 1), (FOUND_PAIRS, 1)],
    ids=["mrlns", "nested-vae", "mrlns_plus", "found-pairs"],
)
def test_repeated_kills(command, rounds, start, rows_file):
    assert start(f"{command} --workdir=unbroken").status() == 0
    for seed in range(1, rounds + 1):
        kill_in_each_phase(start, command, random.Random(seed))
        assert outputs(Path("run")) == outputs(Path("unbroken"))
        shutil.rmtree("run")


@pytest.mark.slow
def test_signals_save_and_every_fault_on_the_way_to_the_end_loses_nothing(start, shell, rows_file):
    def saved():
        return sorted(
            int(path.name) for path in Path("run/checkpoints/net/0").glob("*") if path.name.isdecimal()
        )

    def refused(*words, command=LONG, **limits):
        before, process = contents("run", "checkpoints/net/0/*[0-9]/**/*"), start(command, **limits)
        assert process.status() == 2, process.text
        assert all(word in process.text.splitlines()[-1] for word in words), process.text
        assert "Traceback" not in process.text
        assert contents("run", "checkpoints/net/0/*[0-9]/**/*") == before

    for count, number in enumerate((signal.SIGINT, signal.SIGTERM), start=1):
        process = start(LONG)
        begun = process.epochs_logged()
        process.wait_for(lambda process=process, begun=begun: process.epochs_logged() > begun + 2)
        process.send_signal(signal.SIGSTOP)
        refused("Another command is using run")
        process.send_signal(number)
        process.send_signal(signal.SIGCONT)
        assert process.status() == 128 + number
        assert "the same command goes on" in process.text
        assert len(saved()) == count
        assert saved()[-1] == 2 * process.epochs_logged()  # An epoch has two steps.

    refused("manifest.json", "too large", "Nothing is lost", file_bytes=100)
    Path("run/metrics.csv").unlink()
    refused(
        "Cannot save a checkpoint", "too large", command=f"{LONG} --checkpoint_seconds=0", file_bytes=3000
    )

    for path in [Path("run"), *Path("run").rglob("*")]:
        path.chmod(0o555)
    refused("run/checkpoints", "Permission denied", unprivileged=True)
    for path in [Path("run"), *Path("run").rglob("*")]:
        path.chmod(0o755)

    np.savez("other.npz", **dict(np.load("rows.npz")) | {"b": np.load("rows.npz")["b"] + 1e-3})
    refused("The data is not what run was trained on", command=f"{LONG} --data=other.npz")
    refused("holds other files", command=f"{LONG} --workdir=.")

    newest = Path("run/checkpoints/net/0", str(saved()[-1]))
    for path in newest.rglob("d/*"):  # Which of them holds the weights depends on Orbax's version.
        path.write_bytes(path.read_bytes()[:-50])
    refused(str(newest), "delete it to train on from the one before")
    shutil.rmtree(newest)
    assert start(LONG).status() == 0
    pd.testing.assert_series_equal(
        shell.results(), shell(f"{LONG} --workdir=one").results("one"), check_exact=True
    )


@pytest.mark.slow
def test_one_diverged_seed_is_named_and_left_out_of_the_means_with_the_count_shown(start, rows_file):
    """A planted fault makes one seed's weights NaN."""
    Path("sitecustomize.py").write_text(
        "import jax, sweep_jax.step as s; step = s.Trainer.step\n"
        "def faulty(self, now, inputs, *rest):\n"
        "    nan = jax.numpy.where(inputs.seed == 1, float('nan'), 1)\n"
        "    params = jax.tree.map(lambda x: x * nan, now.model[0])\n"
        "    return step(self, now._replace(model=(params, now.model[1])), inputs, *rest)\n"
        "s.Trainer.step = faulty"
    )
    process = start(f"{MRLNS} --methods=net --epochs=2", PYTHONPATH=".")
    assert process.status() == 1
    assert "run net/seed=1/all diverged at step 0" in process.text
    scores = pd.read_csv("run/results.csv").query("method == 'net' and metric == 'accuracy'")
    assert scores.seed.tolist() == [0, 2]
    row = f"| net | 2 | {scores.value.mean():.3f} ± {scores.value.std():.3f} |"
    assert row in " ".join(Path("run/summary.md").read_text("utf-8").split())


def write_large(name, rows, width, compression):
    """An `.npz` whose `a` is never in memory."""
    with zipfile.ZipFile(name, "w", compression, compresslevel=1) as archive:
        with archive.open("label.npy", "w") as file:
            np.save(file, np.arange(rows) % 2)
        with archive.open("a.npy", "w", force_zip64=True) as file:
            header = {"descr": "<f4", "fortran_order": False, "shape": (rows, width)}
            np.lib.format.write_array_header_1_0(file, header)
            for row in range(rows):
                file.write(np.full(width, row % 2, "f4").data)


CAP = 1_500_000_000
CUSTOM = "mrlns --experiment=custom --modalities=a --methods=net --seeds=1"


@pytest.mark.parametrize("case", ["sweep", "array", "image"])
def test_what_cannot_fit_under_a_memory_cap_is_refused_before_it_is_allocated(case, start, rows_file):
    if case == "sweep":
        command, words = f"{MRLNS} --hidden=20000,20000", "The sweep of run net/seed=0/all needs at least"
    elif case == "array":
        write_large("packed.npz", 1000, 400_000, zipfile.ZIP_DEFLATED)
        command, words = f"{CUSTOM} --data=packed.npz", "Array 'a' of .*packed.npz needs at least 1.6 GB"
    else:
        for name in "ab":
            Path("d", name).mkdir(parents=True)
            Image.new("1", (13_000, 13_000)).save(f"d/{name}/vast.png")
            for shade in range(20):  # The labels are checked before any image is decoded.
                Image.new("L", (8, 8), shade + ord(name)).save(f"d/{name}/{shade}.png")
        command, words = "nested-vae --experiment=custom --data=d", "vast.png, of 169,000,000 pixels, needs"
    process = start(command, memory_bytes=CAP)
    assert process.status() == 2, process.text
    started, *lines = process.text.splitlines()
    assert started == f"{command.split()[0]}: starting"
    assert pd.Series(lines).str.contains(f"{words}.* there is 1.5 GB").tolist() == [True]
    assert not Path("run").exists()


@pytest.mark.slow
@pytest.mark.parametrize(("cap", "rows"), [(CAP, 50_000), (1_800_000_000, 60_000)])
def test_data_larger_than_a_memory_cap_streams_from_disk(cap, rows, start, shell):
    """The higher cap leaves room for Arrow's allocator to reserve 1 GB, and then too little for training."""
    write_large("large.npz", rows, 10_000, zipfile.ZIP_STORED)
    assert os.path.getsize("large.npz") > 1.3 * cap
    process = start(f"{CUSTOM} --data=large.npz --epochs=1", memory_bytes=cap)
    assert process.status() == 0, process.text
    assert shell.means()["net", "accuracy"] == 1
    Path("large.npz").unlink()
