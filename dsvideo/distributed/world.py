"""The ranks of one job: joining them, agreeing on small things, and leaving cleanly."""

import atexit
import json
import os
import socket
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from datetime import timedelta
from typing import Any, TypeVar

import torch
import torch.distributed as dist

from dsvideo.distributed.device import find_device
from dsvideo.distributed.launchers import Place, find_place
from dsvideo.distributed.lifeline import Lifeline, abandon
from dsvideo.distributed.network import find_interface, source_address
from dsvideo.distributed.startup import GiveUp, watching_start
from dsvideo.distributed.tuning import release_memory, share_cores
from dsvideo.errors import ReportedElsewhere, UserError

T = TypeVar("T")

STARTUP_TIMEOUT = 300.0
COLLECTIVE_TIMEOUT = timedelta(minutes=30)
_joined: list["World"] = []  # A process joins once, because DeepSpeed keeps handles to the first process group.


class World:
    """Small messages travel over a CPU group of their own, so they never make the host wait for the GPU."""

    def __init__(self, place: Place, device: torch.device) -> None:
        self.rank, self.size, self.local_rank, self.device = place.rank, place.size, place.local_rank, device
        self._host_group: Any = dist.new_group(backend="gloo", timeout=COLLECTIVE_TIMEOUT) if self.size > 1 else None
        hosts = self.gather(socket.gethostname())
        self.hosts, self.local_size = len(set(hosts)), hosts.count(socket.gethostname())
        interface = os.environ.get("GLOO_SOCKET_IFNAME", "").split(",")[0]
        self.lifeline = Lifeline(place, self.gather, interface) if self.size > 1 else None

    @property
    def placement(self) -> list[Any]:
        """This rank's host and cores. Ranks with equal placements compete for those cores."""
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

    def wait(self) -> None:
        """Wait until every rank is here."""
        if self.size > 1:
            dist.barrier(self._host_group)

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
            problem = str(error) if self.rank == 0 else f"{error} (rank {self.rank} on {socket.gethostname()})"
        problems = [message for message in self.gather(problem) if message]
        if problems:
            raise (ReportedElsewhere if self.rank else UserError)(problems[0])

    def from_first(self, compute: Callable[[], T]) -> T:
        """Run `compute` on rank 0 and give its JSON-like result, or its error, to all."""
        value = None
        with self.together():
            if self.rank == 0:
                value = compute()
        return self.gather(value)[0]


@contextmanager
def join(timeout: float = STARTUP_TIMEOUT, give_up: GiveUp = abandon, cpu_will_do: bool = False) -> Iterator[World]:
    """Join the other ranks, if a launcher started any. They stay joined until the process ends.

    After `timeout` seconds without them, another thread calls `give_up` with the reason, to end the process.
    A card that this torch cannot use is an error, or a warning if `cpu_will_do`.
    """
    if not _joined:
        _joined.append(_connect(timeout, give_up, cpu_will_do))
    world = _joined[0]
    with _watching(world, world.lifeline) if world.lifeline else nullcontext():
        yield world
    release_memory(world.device)  # The process may go on to other work.


@contextmanager
def _watching(world: World, lifeline: Lifeline) -> Iterator[None]:
    """End the block if another rank dies."""
    lifeline.armed = True
    try:
        yield
        world.wait()  # A rank that leaves while another still talks makes that one abort.
    except BaseException as error:
        # Leave without closing the group, since NCCL would wait for ever for a rank that is still at work.
        if not (world.device.type == "cpu" and isinstance(error, UserError)):
            atexit.unregister(_leave)
        news = lifeline.news() if isinstance(error, RuntimeError) else ""
        if news:
            raise (ReportedElsewhere if world.local_rank else UserError)(news) from error
        raise
    finally:
        lifeline.armed = False


def _connect(timeout: float, give_up: GiveUp, cpu_will_do: bool) -> World:
    place = find_place()
    device = find_device(place, cpu_will_do)
    # DeepSpeed picks its device by this.
    os.environ["LOCAL_RANK"] = str(place.local_rank if device.index is None else device.index)
    # Otherwise torch 2.7 starts a pool of compiling processes in every rank as soon as DeepSpeed is imported.
    os.environ.setdefault("TORCH_WARM_POOL", "0")
    backend = "nccl" if device.type == "cuda" else "gloo"
    with watching_start(place, device, timeout, give_up):
        store = _meet(place, device) if place.size > 1 else dist.HashStore()
        dist.init_process_group(
            backend, store=store, rank=place.rank, world_size=place.size, timeout=COLLECTIVE_TIMEOUT
        )
        atexit.register(_leave)
        world = World(place, device)
        probe = torch.ones(1, device=device)
        dist.all_reduce(probe)  # NCCL connects on first use, and that is where it hangs.
        probe.item()
    share_cores(world.gather(world.placement).count(world.placement))
    return world


def _leave() -> None:
    dist.destroy_process_group()
    # gloo's threads need the interpreter to free their last tensors, and abort the process if it is shutting down.
    time.sleep(0.2)


def _meet(place: Place, device: torch.device) -> dist.Store:
    """Rank 0's store, through which the ranks settle what they must know before they can talk."""
    os.environ.update(MASTER_ADDR=place.address, MASTER_PORT=str(place.port))
    store, _, _ = next(dist.rendezvous("env://", place.rank, place.size, timeout=COLLECTIVE_TIMEOUT))

    def exchange(key: str, value: str) -> list[str]:
        store.set(f"{key}/{place.rank}", value)
        return [entry.decode() for entry in store.multi_get([f"{key}/{rank}" for rank in range(place.size)])]

    devices = exchange("device", device.type)
    if len(set(devices)) > 1:
        time.sleep(1)  # The store ends with rank 0, so give the others time to read it.
        raise (ReportedElsewhere if place.local_rank else UserError)(
            f"Rank {devices.index('cuda')} has a GPU, but rank {devices.index('cpu')} has none that it can use. "
            "Run `dsvideo doctor` on that rank's host, or leave it out."
        )
    # Left to itself, gloo offers the other hosts whatever this host's name resolves to.
    address = source_address(place.address)
    interface = find_interface(address, exchange("address", address))
    if interface:
        os.environ.setdefault("GLOO_SOCKET_IFNAME", interface)
    return store
