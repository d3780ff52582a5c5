"""Where this process stands among the ranks, whichever launcher started it."""

import os
import re
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass

import psutil

from dsvideo.errors import ReportedElsewhere, UserError


@dataclass(frozen=True)
class Place:
    rank: int = 0
    size: int = 1
    local_rank: int = 0
    address: str = "127.0.0.1"  # of rank 0
    port: int = 29500


def find_place(env: Mapping[str, str] = os.environ) -> Place:
    """From the variables of `deepspeed` and `torchrun`, else from those of `srun`, else alone."""
    if "RANK" in env and "WORLD_SIZE" in env:
        rank, size, local_rank = env["RANK"], env["WORLD_SIZE"], env.get("LOCAL_RANK", "0")
        address, port = Place.address, Place.port
    elif "SLURM_STEP_NUM_TASKS" in env and "SLURM_PROCID" in env:  # a batch script has SLURM_PROCID too
        rank, size, local_rank = env["SLURM_PROCID"], env["SLURM_STEP_NUM_TASKS"], env["SLURM_LOCALID"]
        address = _first_host(env["SLURM_STEP_NODELIST"])
        # Jobs and steps that share a host get different ports, all below the ephemeral range.
        port = 15000 + (int(env["SLURM_JOB_ID"]) * 16 + int(env.get("SLURM_STEP_ID", 0))) % 14000
    else:
        return Place()
    return Place(
        int(rank),
        int(size),
        int(local_rank),
        env.get("MASTER_ADDR", address),
        int(env.get("MASTER_PORT", port)),
    )


def _first_host(hosts: str) -> str:
    """`gpu[07-09,12]-ib,other` -> `gpu07-ib`."""
    return re.sub(r"\[(\w+)[^\]]*\]", r"\1", hosts).split(",")[0]


class Launcher:
    """The processes that started this rank. `deepspeed` forwards no signal: it dies and leaves its ranks running.

    Make one early, while they are still this process's ancestors. The shell above them is not watched, so a
    run under `nohup` outlives its terminal.
    """

    def __init__(self) -> None:
        self.started = time.monotonic()
        self._processes: list[psutil.Process] = []
        with suppress(psutil.Error):
            for child in psutil.Process().parents()[:1]:
                command = " ".join(child.cmdline())
                if "deepspeed.launcher.launch" in command:  # started by `deepspeed`, or by its ssh session
                    self._processes = [child, *child.parents()[:1]]
                elif "TORCHELASTIC_RUN_ID" in os.environ:
                    self._processes = [child]

    def gone(self) -> bool:
        try:
            return any(not p.is_running() or p.status() == psutil.STATUS_ZOMBIE for p in self._processes)
        except psutil.NoSuchProcess:
            return True


@contextmanager
def once_per_host() -> Iterator[None]:
    """For errors that every rank of a host meets alike, before the ranks can talk to each other."""
    try:
        yield
    except UserError as error:
        if find_place().local_rank:
            raise ReportedElsewhere(str(error)) from None
        raise
