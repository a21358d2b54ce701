"""Joins the processes that run one command on several hosts."""

import contextlib
import ipaddress
import os
import signal
import socket
from dataclasses import dataclass
from typing import Annotated, Any, Literal

import jax

from experiments.harness.errors import UserError
from sweep_jax.devices import Shard


def _alone_on_its_host() -> bool:
    """Such a Slurm task should use all of the GPUs that it sees. By default, JAX gives each task one."""
    one_each = os.environ.get("SLURM_STEP_NUM_NODES") == os.environ.get("SLURM_NTASKS")
    return one_each and "JAX_LOCAL_DEVICE_IDS" not in os.environ


def _bind_address(coordinator: str) -> str | None:
    """Returns where the first process listens: at that address alone, if other hosts can reach it there.

    Debian maps a host's own name to 127.0.1.1, which they cannot. None lets JAX listen on every interface,
    or at `JAX_COORDINATOR_BIND_ADDRESS`.
    """
    host = coordinator.rpartition(":")[0]
    with contextlib.suppress(OSError):
        address = socket.gethostbyname(host)
        if host not in (address, "localhost") and ipaddress.ip_address(address).is_loopback:
            return None
    return coordinator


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
        if self.cluster == "slurm" and "SLURM_STEP_NODELIST" not in os.environ:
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
            try:
                jax.distributed.initialize(
                    *(self.coordinator or None, self.processes, self.process_id),
                    local_device_ids=[] if self.cluster == "slurm" and _alone_on_its_host() else None,
                    coordinator_bind_address=_bind_address(self.coordinator) if self.coordinator else None,
                    cluster_detection_method=detection,
                )
            except ValueError as error:
                raise UserError(
                    f"--cluster={self.cluster} found no other hosts. Use --coordinator."
                ) from error
            signal.signal(signal.SIGTERM, signal.getsignal(signal.SIGTERM))
            if len({len(jax.local_devices(index)) for index in range(jax.process_count())}) > 1:
                raise UserError("The hosts have unequal device counts. Give all one JAX_NUM_CPU_DEVICES.")
        names = "shard", "runs_at_once", "checkpoint_seconds"
        return {"devices": jax.devices()} | {name: getattr(self, name) for name in names}
