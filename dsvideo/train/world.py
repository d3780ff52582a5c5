"""The ranks of one job: joining them, agreeing on small things, and leaving cleanly."""

import atexit
import json
import os
import socket
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from datetime import timedelta
from typing import Any, TypeVar

import torch
import torch.distributed as dist

from dsvideo.errors import ReportedElsewhere, UserError
from dsvideo.launchers import Place, find_place

T = TypeVar("T")

STARTUP_TIMEOUT = 300.0
_COLLECTIVE_TIMEOUT = timedelta(minutes=30)
_joined: list["World"] = []  # one per process: DeepSpeed keeps handles to the first process group


class World:
    """Small messages travel over a CPU group of their own, so they never make the host wait for the GPU."""

    def __init__(self, place: Place, device: torch.device) -> None:
        self.rank, self.size, self.local_rank, self.device = place.rank, place.size, place.local_rank, device
        self._host_group = (
            dist.new_group(backend="gloo", timeout=_COLLECTIVE_TIMEOUT) if self.size > 1 else None
        )
        hosts = self.gather(socket.gethostname())
        self.hosts, self.local_size = len(set(hosts)), hosts.count(socket.gethostname())

    @property
    def placement(self) -> list[Any]:
        """The same for ranks that compete for the same cores."""
        return [socket.gethostname(), sorted(os.sched_getaffinity(0))]

    def gather(self, value: Any) -> list[Any]:
        """Every rank's `value`, on every rank. Values travel as JSON, so nothing received is unpickled."""
        data = torch.frombuffer(bytearray(json.dumps(value).encode()), dtype=torch.uint8)
        parts = [data]
        if self.size > 1:
            padded = torch.full((int(self.largest([len(data)])[0]),), ord(" "), dtype=torch.uint8)
            padded[: len(data)] = data
            parts = [torch.empty_like(padded) for _ in range(self.size)]
            dist.all_gather(parts, padded, group=self._host_group)
        return [json.loads(part.numpy().tobytes()) for part in parts]

    def largest(self, values: Sequence[float]) -> list[float]:
        """The largest of each of `values` over the ranks."""
        tensor = torch.tensor(values, dtype=torch.float64)
        if self.size > 1:
            dist.all_reduce(tensor, dist.ReduceOp.MAX, group=self._host_group)
        return tensor.tolist()

    @contextmanager
    def together(self) -> Iterator[None]:
        """A `UserError` on any rank ends the block on all of them, and rank 0 alone reports it.

        The block must hold no collective call after a line that can fail.
        """
        problem = None
        try:
            yield
        except UserError as error:
            if self.size == 1:
                raise
            problem = (
                str(error) if self.rank == 0 else f"{error} (rank {self.rank} on {socket.gethostname()})"
            )
        if first := next((found for found in self.gather(problem) if found), None):
            raise (ReportedElsewhere if self.rank else UserError)(first)

    def from_first(self, compute: Callable[[], T]) -> T:
        """Run `compute` on rank 0 and give its JSON-like result, or its error, to all."""
        value = None
        with self.together():
            if self.rank == 0:
                value = compute()
        return self.gather(value)[0]


@contextmanager
def join(timeout: float = STARTUP_TIMEOUT) -> Iterator[World]:
    """Join the other ranks, if a launcher started any. They stay joined until the process ends."""
    if not _joined:
        _joined.append(_connect(timeout))
    world = _joined[0]
    try:
        yield world
    except BaseException as error:
        # NCCL may wait for ever for a rank that is still at work.
        if world.size > 1 and not (world.device.type == "cpu" and isinstance(error, UserError)):
            atexit.unregister(dist.destroy_process_group)
        raise
    world.largest([0])  # a rank that leaves while another still talks makes that one abort


def _connect(timeout: float) -> World:
    place = find_place()
    device = find_device(place)
    # DeepSpeed picks its device by this.
    os.environ["LOCAL_RANK"] = str(place.local_rank if device.index is None else device.index)
    backend = "nccl" if device.type == "cuda" else "gloo"
    with _watching_start(place, timeout):
        if place.size == 1:
            dist.init_process_group(backend, store=dist.HashStore(), rank=0, world_size=1)
        else:
            os.environ.update(MASTER_ADDR=place.address, MASTER_PORT=str(place.port))
            dist.init_process_group(
                backend, rank=place.rank, world_size=place.size, timeout=_COLLECTIVE_TIMEOUT
            )
        atexit.register(dist.destroy_process_group)
        world = World(place, device)
        probe = torch.ones(1, device=device)
        dist.all_reduce(probe)  # NCCL connects on first use, and that is where it hangs
        probe.item()
    if device.type == "cpu" and "OMP_NUM_THREADS" not in os.environ:
        torch.set_num_threads(max(1, torch.get_num_threads() // world.local_size))
    return world


def find_device(place: Place) -> torch.device:
    if not torch.cuda.is_available() or os.environ.get("DS_ACCELERATOR") == "cpu":
        return torch.device("cpu")
    count = torch.cuda.device_count()
    bound = count == 1 and "SLURM_PROCID" in os.environ  # srun --gpus-per-task shows each rank only its own
    if place.local_rank >= count and not bound:
        raise UserError(
            f"Rank {place.local_rank} of this host has no GPU: it has {count}. Start one rank per GPU."
        )
    device = torch.device("cuda", 0 if bound else place.local_rank)
    torch.cuda.set_device(device)
    return device


@contextmanager
def _watching_start(place: Place, timeout: float) -> Iterator[None]:
    causes = (
        f"Likely causes: a rank did not start; a firewall blocks {place.address}:{place.port} or the high ports; "
        "the wrong network interface is used (set NCCL_SOCKET_IFNAME and GLOO_SOCKET_IFNAME); or peer-to-peer "
        "copies between GPUs hang (set NCCL_P2P_DISABLE=1). `dsvideo doctor` under the same launcher tests this."
    )

    def give_up() -> None:
        if place.local_rank == 0:
            print(
                f"error: The {place.size} ranks did not connect within {timeout:g} s (--startup_timeout). {causes}",
                file=sys.stderr,
                flush=True,
            )
        os._exit(2)  # the main thread is stuck inside a library

    timer = threading.Timer(timeout + (2 if place.local_rank else 0), give_up)
    timer.daemon = True
    timer.start()
    try:
        yield
    except RuntimeError as error:
        reason = str(error).splitlines()[0]
        if "EADDRINUSE" in reason:
            raise UserError(f"Port {place.port} is taken. Give the launcher another --master_port.") from None
        raise UserError(f"The ranks could not connect ({reason}). {causes}") from None
    finally:
        timer.cancel()
