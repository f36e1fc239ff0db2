"""Starting the processes that a call asks for, whatever a scheduler's variables say."""

import os
import threading
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from typing import Any

import torch.distributed as dist
from lightning.pytorch.plugins.environments import LightningEnvironment

from .._signals import Stopped, received, stop_on_signals
from .team import Team


class Cluster(LightningEnvironment):
    """``devices`` processes on each of ``nodes`` machines.

    Given this, Lightning does not look for SLURM, LSF or MPI, whose task counts would replace ours.
    """

    def __init__(self, devices: int, nodes: int) -> None:
        super().__init__()
        if min(devices, nodes) < 1:
            raise ValueError(f"Expected at least one device and node, got {devices} and {nodes}")
        self.devices, self.nodes, self.size = devices, nodes, devices * nodes
        if self.size > 1 and self._launched not in (1, self.size):
            raise ValueError(
                f"The launcher started {self._launched} processes (WORLD_SIZE), but the run asks "
                f"for {devices} on each of {nodes} machines"
            )
        if nodes > 1:
            self._check_meeting_place()

    def _check_meeting_place(self) -> None:
        names = ["MASTER_ADDR", "MASTER_PORT"]
        names += [] if "GROUP_RANK" in os.environ else ["NODE_RANK"]  # torchrun's name for it
        if missing := [name for name in names if not os.environ.get(name)]:
            raise ValueError(f"To train on {self.nodes} machines, set {', '.join(missing)} on each")
        if not 0 <= self.node_rank() < self.nodes:
            raise ValueError(f"NODE_RANK must be from 0 to {self.nodes - 1}: {self.node_rank()}")

    @property
    def _launched(self) -> int:
        """How many processes Lightning or torchrun has already started for this run."""
        if dist.is_initialized():
            return dist.get_world_size()
        return int(os.environ.get("WORLD_SIZE", 1)) if "LOCAL_RANK" in os.environ else 1

    @property
    def creates_processes_externally(self) -> bool:
        return self.size > 1 and self._launched == self.size

    @property
    def main_address(self) -> str:
        is_local = self.nodes == 1 and not self.creates_processes_externally
        return "127.0.0.1" if is_local else super().main_address

    def local_rank(self) -> int:
        return super().local_rank() if self.creates_processes_externally else 0

    def node_rank(self) -> int:
        return super().node_rank() if self.nodes > 1 else 0

    @property
    def leads(self) -> bool:
        return self.node_rank() == self.local_rank() == 0


@contextmanager
def assemble(strategy: Any, cluster: Cluster) -> Iterator[Team]:
    """Have Lightning start and connect the processes now, so that they can agree on a folder."""
    if cluster.size == 1:
        yield Team()
        return
    try:
        strategy.launcher.launch(_connect, strategy)
        yield Team(distributed=True)
    except BaseException:
        # Lightning kills this process too if it sees one of these fail, which hides our status.
        children = strategy.launcher.procs[:]
        strategy.launcher.procs.clear()
        for child in children:
            child.kill()
            child.wait()
        raise


def _connect(strategy: Any) -> None:
    """Torch waits for the others without handling signals, so it does that in a thread."""
    connected: Future[None] = Future()

    def connect() -> None:
        try:
            connected.set_result(strategy.setup_environment())
        except Exception as error:
            connected.set_exception(error)

    with stop_on_signals():
        if number := received():
            raise Stopped(number)
        threading.Thread(target=connect, name="connect", daemon=True).start()
        try:
            connected.result()
        except dist.DistError as error:
            reason = str(error).splitlines()[0]
            raise ConnectionError(f"The processes of this run could not meet: {reason}") from error
