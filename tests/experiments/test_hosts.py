"""One command in two real processes on loopback."""

import shutil
import signal
import socket
from pathlib import Path

import jax
import pandas as pd
import pytest

from experiments.harness.cluster import ClusterEnv, Placement
from experiments.harness.errors import UserError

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
    step |= {"SLURM_LOCALID": 0}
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


@pytest.fixture
def joined(monkeypatch):
    """Returns the arguments with which a placement would join the other hosts. Nothing connects."""
    found = {}
    monkeypatch.setattr(jax.distributed, "initialize", lambda *_, **arguments: found.update(arguments))
    monkeypatch.setattr(jax.config, "update", lambda *_: None)
    addresses = {"node1": "192.0.2.1", "debian": "127.0.1.1", "localhost": "127.0.0.1"}
    monkeypatch.setattr(socket, "gethostbyname", lambda name: addresses.get(name, name))
    step = {"JOB_ID": 7, "STEP_NODELIST": "node[1-2]", "STEP_NUM_NODES": 2, "NTASKS": 2, "PROCID": 0}
    for name, value in (step | {"LOCALID": 0}).items():
        monkeypatch.setenv(f"SLURM_{name}", str(value))
    return lambda **flags: Placement(**flags).join() and found


@pytest.mark.parametrize(("tasks", "devices"), [("2", []), ("8", None)])
def test_a_slurm_task_that_has_a_host_to_itself_keeps_all_of_its_gpus(tasks, devices, joined, monkeypatch):
    """An empty list hides no GPU, and with None JAX gives each task the one of its local number."""
    monkeypatch.setenv("SLURM_NTASKS", tasks)
    assert joined(cluster="slurm")["local_device_ids"] == devices


def test_the_coordinator_listens_only_where_the_other_hosts_look_for_it(joined, monkeypatch):
    assert joined(cluster="slurm")["coordinator_bind_address"] == "node1:61447"
    for address in ("node1:8476", "localhost:8476", "[::1]:8476"):
        assert joined(coordinator=address, processes=2, process_id=0)["coordinator_bind_address"] == address
    monkeypatch.setattr(
        ClusterEnv, "auto_detect_unset_distributed_params", lambda *_: ("node1:8482", 2, 0, None)
    )
    assert joined(cluster="tpu")["coordinator_bind_address"] == "node1:8482"


@pytest.mark.parametrize("host", ["debian", "0.0.0.0", "[::]"])
def test_a_name_for_no_interface_or_for_all_is_refused_until_an_address_is_given(host, joined, monkeypatch):
    flags = {"coordinator": f"{host}:8476", "processes": 2, "process_id": 0}
    with pytest.raises(UserError, match="JAX_COORDINATOR_BIND_ADDRESS"):
        joined(**flags)
    monkeypatch.setenv("JAX_COORDINATOR_BIND_ADDRESS", "192.0.2.1:8476")
    assert joined(**flags)["coordinator_bind_address"] == "192.0.2.1:8476"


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
