"""One command in two real processes on loopback."""

import shutil
import signal
import socket
from pathlib import Path

import pandas as pd
import pytest

COMMAND = (
    "mrlns --experiment=custom --data=rows.npz --modalities=a,b --methods=mrlns --hidden=4 --seeds=3 "
    "--epochs=150 --patience=150 --learning_rate=0.0002"
)


def free_port(candidates=(0,)):
    for port in candidates:
        with socket.socket() as probe:
            if probe.connect_ex(("127.0.0.1", port)):
                probe.bind(("127.0.0.1", port))
                return probe.getsockname()[1]


def by_flags(start, command, second=""):
    flags = f"{command} --coordinator=127.0.0.1:{free_port()} --processes=2"
    return [start(f"{flags} --process_id=0"), start(f"{flags} --process_id=1 --workdir=second {second}")]


def by_slurm(start, command):
    port = free_port(range(61440, 65536))  # JAX takes the port from the job's number.
    step = {"SLURM_JOB_ID": port - 61440, "SLURM_STEP_NODELIST": "127.0.0.1", "SLURM_NTASKS": 2}
    step |= {"SLURM_LOCALID": 0, "JAX_COORDINATOR_BIND_ADDRESS": f"127.0.0.1:{port}"}
    return [start(f"{command} --cluster=slurm", **step, SLURM_PROCID=rank) for rank in range(2)]


@pytest.mark.slow
def test_two_processes_match_one_and_their_checkpoint_resumes_on_two_and_on_one(shell, start, rows_file):
    expected = shell(f"{COMMAND} --workdir=one").results("one")
    first, second = by_flags(start, COMMAND)
    first.wait_for(lambda: first.epochs_logged() > 3)
    second.send_signal(signal.SIGTERM)
    assert (first.status(), second.status()) == (143, 143)
    assert not Path("second").exists()
    shell.refused("mrlns --mode=eval", "Finish the training")
    shutil.copytree("run/checkpoints", "copy/checkpoints")

    first, second = by_slurm(start, COMMAND)
    assert (first.status(), second.status()) == (0, 0)
    assert ("Report:" in first.text, "Report:" in second.text) == (True, False)
    shell(f"{COMMAND} --workdir=copy")
    for folder in ("run", "copy"):
        pd.testing.assert_series_equal(shell.results(folder), expected, atol=2e-3)


@pytest.mark.slow
def test_two_processes_share_a_batch(shell, start, rows_file):
    command = "nested-vae --experiment=custom --data=rows.npz --inputs=a --group=label --seeds=1 --epochs=3"
    command += " --methods=contrastive --hidden=4 --batch_size=16"
    assert [each.status() for each in by_flags(start, f"{command} --shard=batch")] == [0, 0]
    shell(f"{command} --workdir=one")
    pd.testing.assert_frame_equal(pd.read_csv("run/metrics.csv"), pd.read_csv("one/metrics.csv"), rtol=1e-4)


def test_a_host_with_other_settings_is_named_and_ends_the_job(start, rows_file):
    first, second = by_flags(start, COMMAND, second="--hidden=5")
    assert second.status() == 2
    assert "--hidden differs from the first host's" in second.text
    assert first.status() == 2
    assert "another host has stopped" in first.text
    assert not Path("run").exists()


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("--processes=2", "all of --coordinator"),
        ("--coordinator=127.0.0.1 --processes=2 --process_id=0", "ADDRESS:PORT"),
        ("--coordinator=127.0.0.1:1 --processes=2 --process_id=2", "counts from 0"),
        ("--cluster=slurm", "srun"),
        ("--shard=rows", "batch"),
    ],
)
def test_a_mistake_in_placement_is_refused_before_any_connection(flags, words, shell, monkeypatch):
    monkeypatch.delenv("SLURM_STEP_NODELIST", raising=False)
    shell.refused(f"{COMMAND} {flags}", words)
