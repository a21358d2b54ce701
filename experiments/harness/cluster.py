"""Joins the processes that run one command on several hosts."""

import contextlib
import ipaddress
import os
import signal
import socket
from dataclasses import dataclass
from typing import Annotated, Any, Literal

import jax
from jax._src.clusters import ClusterEnv, SlurmCluster  # No public name tells which address JAX will use.

from experiments.harness.errors import UserError
from sweep_jax.devices import Shard

_WAIT_SECONDS = 300  # for the name of a TPU slice's first host to resolve, as in JAX


def _alone_on_its_host() -> bool:
    """Such a Slurm task should use all of the GPUs that it sees. By default, JAX gives each task one."""
    one_each = os.environ.get("SLURM_STEP_NUM_NODES") == os.environ.get("SLURM_NTASKS")
    return one_each and "JAX_LOCAL_DEVICE_IDS" not in os.environ


def _bind_address(coordinator: str) -> str:
    """Returns the one address at which the first process listens. JAX's default is every interface."""
    bind = os.environ.get("JAX_COORDINATOR_BIND_ADDRESS") or coordinator
    host = bind.rpartition(":")[0].strip("[]")
    with contextlib.suppress(OSError):
        address = ipaddress.ip_address(host if ":" in host else socket.gethostbyname(host))
        # Debian maps a host's own name to 127.0.1.1, which the other hosts cannot reach.
        hidden = address.is_loopback and host not in (str(address), "localhost")
        if address.is_unspecified or (hidden and os.environ.get("SLURM_STEP_NUM_NODES") != "1"):
            raise UserError(
                f"'{host}' means {address} here, which is not this host's address on the network. Set "
                "JAX_COORDINATOR_BIND_ADDRESS=ADDRESS:PORT to the one that the other hosts reach it at."
            )
    return bind


@dataclass(frozen=True)
class Placement:
    """Where a command trains and when it saves. A folder does not record it, as it changes only rounding."""

    shard: Annotated[Shard, "What each device gets a share of: the runs, or each run's batch."] = "runs"
    cluster: Annotated[
        Literal["none", "slurm", "tpu"], "Train on all hosts of this Slurm step or Cloud TPU slice."
    ] = "none"
    coordinator: Annotated[str, "On hosts of your own: the first process's ADDRESS:PORT."] = ""
    processes: Annotated[int | None, "With --coordinator: how many processes run this command."] = None
    process_id: Annotated[int | None, "With --coordinator: this one's number.", "[0, 65535]"] = None
    runs_at_once: Annotated[int | None, "The most runs to train side by side. 'auto' fits the memory."] = None
    checkpoint_seconds: Annotated[float, "The time between checkpoints."] = 25.0

    def __post_init__(self) -> None:
        given = [bool(self.coordinator), self.processes is not None, self.process_id is not None]
        if any(given) and (not all(given) or self.cluster != "none"):
            raise UserError("Give all of --coordinator, --processes and --process_id, or else --cluster.")
        if any(given) and (self.process_id or 0) >= (self.processes or 0):
            raise UserError(f"--process_id counts from 0, so it must be below --processes={self.processes}.")
        address, _, port = self.coordinator.rpartition(":")
        if self.coordinator and not (address and port.isdecimal() and 0 < int(port) < 2**16):
            raise UserError(f"--coordinator needs ADDRESS:PORT, like node1:8476, not '{self.coordinator}'.")
        if self.cluster == "slurm" and not SlurmCluster.is_env_present():
            raise UserError("--cluster=slurm found no Slurm step. Start the command with srun.")

    @property
    def distributed(self) -> bool:
        return bool(self.coordinator) or self.cluster != "none"

    def join(self) -> dict[str, Any]:
        """Waits for the other processes, and returns the arguments that place a `Sweep`."""
        if self.distributed:
            # JAX's preemption service takes SIGTERM from us. JAX 0.7 cannot turn it off, so we take it back.
            with contextlib.suppress(AttributeError):
                jax.config.update("jax_enable_preemption_service", False)
            detection = {"none": "deactivate", "slurm": "slurm", "tpu": None}[self.cluster]
            address, number = self.coordinator or os.environ.get("JAX_COORDINATOR_ADDRESS"), self.process_id
            if not self.coordinator:
                detect = ClusterEnv.auto_detect_unset_distributed_params
                address, _, number, _ = detect(address, None, None, None, detection, _WAIT_SECONDS)
            alone = UserError(f"--cluster={self.cluster} found no other hosts. Use --coordinator.")
            if not address:
                raise alone
            bind = address if number else _bind_address(address)
            try:
                jax.distributed.initialize(
                    *(address, self.processes, number),
                    local_device_ids=[] if self.cluster == "slurm" and _alone_on_its_host() else None,
                    coordinator_bind_address=bind,
                    cluster_detection_method=detection,
                )
            except ValueError as error:
                raise alone from error
            signal.signal(signal.SIGTERM, signal.getsignal(signal.SIGTERM))
            if len({len(jax.local_devices(index)) for index in range(jax.process_count())}) > 1:
                raise UserError("The hosts have unequal device counts. Give all one JAX_NUM_CPU_DEVICES.")
        names = "shard", "runs_at_once", "checkpoint_seconds"
        return {"devices": jax.devices()} | {name: getattr(self, name) for name in names}
