"""Joins the processes that run one command on several hosts."""

import os
from dataclasses import dataclass
from typing import Annotated, Any, Literal

import jax

from experiments.harness.errors import UserError
from sweep_jax.devices import Shard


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
    checkpoint_seconds: Annotated[float, "The time between checkpoints."] = 25.0

    def __post_init__(self) -> None:
        given = [bool(self.coordinator), self.processes is not None, self.process_id is not None]
        if any(given) and (not all(given) or self.cluster != "none"):
            raise UserError("Give all of --coordinator, --processes and --process_id, or else --cluster.")
        if any(given) and (self.process_id or 0) >= (self.processes or 0):
            raise UserError(f"--process_id counts from 0, so it must be below --processes={self.processes}.")
        address, _, port = self.coordinator.rpartition(":")
        if self.coordinator and not (address and port.isdecimal() and 0 < int(port) < 2**16):
            raise UserError(
                f"--coordinator needs ADDRESS:PORT, such as node1:8476, not '{self.coordinator}'."
            )
        if self.cluster == "slurm" and "SLURM_STEP_NODELIST" not in os.environ:
            raise UserError("--cluster=slurm found no Slurm step. Start the command with srun.")

    @property
    def distributed(self) -> bool:
        return bool(self.coordinator) or self.cluster != "none"

    def join(self) -> dict[str, Any]:
        """Waits for the other processes, and returns the arguments that place a `Sweep`."""
        if self.distributed:
            jax.config.update("jax_enable_preemption_service", False)  # It would take SIGTERM from us.
            detection = {"none": "deactivate", "slurm": "slurm", "tpu": None}[self.cluster]
            address = self.coordinator or None
            try:
                jax.distributed.initialize(
                    *(address, self.processes, self.process_id),
                    coordinator_bind_address=address,  # By default it would listen on every interface.
                    cluster_detection_method=detection,
                )
            except ValueError as error:
                raise UserError(
                    f"--cluster={self.cluster} found no other hosts. Use --coordinator."
                ) from error
            if len({len(jax.local_devices(index)) for index in range(jax.process_count())}) > 1:
                raise UserError("The hosts differ in their number of devices. Set JAX_NUM_CPU_DEVICES alike.")
        return {"shard": self.shard, "devices": jax.devices(), "checkpoint_seconds": self.checkpoint_seconds}
