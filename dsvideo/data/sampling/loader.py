"""Decoding ahead of the training loop, and putting micro-batches on the device."""

import threading
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from queue import Empty, Queue
from typing import Self

import numpy as np
import torch
from torch import Tensor

from dsvideo.data.decode.pool import Pool, WorkerLost
from dsvideo.data.sampling.samples import Decoded, Request, Sample, Samples, Slice
from dsvideo.errors import UnreadableVideo, UserError

Batch = dict[str, Tensor]
_POLL_SECONDS = 0.2


@dataclass
class MicroBatch:
    tensors: Batch
    unreadable: list[str]  # what went wrong with each video that this micro-batch is the first to use
    copied: torch.cuda.Event | None = None


_Started = list[tuple[Request, Future[np.ndarray] | None]]  # A request whose tokens are kept needs no worker.


@dataclass
class _Pending:
    started: _Started
    decoded: Decoded | None = None
    problem: str | None = None


class Loader:
    """Works through `slices` in a thread, `ahead` clips before they are asked for, whatever their epoch."""

    def __init__(self, samples: Samples, slices: Iterable[Slice], pool: Pool, ahead: int, device: torch.device) -> None:
        self._samples, self._pool, self._device = samples, pool, device
        self._index, self._order = samples.source.index, samples.source.order
        self._stream = torch.cuda.Stream(device) if device.type == "cuda" else None
        self._ready: Queue[MicroBatch | BaseException] = Queue()
        self._wanted = threading.Semaphore()  # one micro-batch waits on the device, no more
        self._closed = False
        self._thread = threading.Thread(target=self._run, args=(slices, ahead), name="dsvideo-loader", daemon=True)
        self._thread.start()

    def next(self, give_up: Callable[[], object] = bool) -> MicroBatch | None:
        """None if `give_up` says so while waiting."""
        while not give_up():
            with suppress(Empty):
                batch = self._ready.get(timeout=_POLL_SECONDS)
                if isinstance(batch, BaseException):
                    raise batch
                self._wanted.release()
                if batch.copied:
                    stream = torch.cuda.current_stream(self._device)
                    stream.wait_event(batch.copied)
                    for tensor in batch.tensors.values():
                        tensor.record_stream(stream)
                return batch
        return None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._closed = True
        self._wanted.release()
        self._thread.join()

    def _run(self, slices: Iterable[Slice], ahead: int) -> None:
        try:
            if self._stream:
                torch.cuda.set_device(self._device)
            waiting: deque[tuple[Slice, dict[int, _Pending]]] = deque()
            draws: dict[int, _Pending] = {}
            for part in slices:
                # Repeats and partners that straddle two micro-batches are decoded once.
                needed = {self._samples.position(part, p, other) for p in part.places for other in (False, True)}
                draws = {at: draws.get(at) or _Pending(self._submit(part, at, 0)) for at in sorted(needed)}
                waiting.append((part, draws))
                while sum(len(part.places) or 1 for part, _ in waiting) > ahead:
                    self._deliver(*waiting.popleft())
            while waiting:
                self._deliver(*waiting.popleft())
        except BaseException as error:
            self._ready.put(error)

    def _submit(self, part: Slice, position: int, attempt: int) -> _Started:
        samples, started = self._samples, []
        for request in samples.requests(part, position, self._order.video(position, attempt)):
            is_kept = not samples.needs_pixels and samples.encoder and samples.encoder.has(request)
            started.append((request, None if is_kept else self._pool.submit(request.job, request.video)))
        return started

    def _deliver(self, part: Slice, draws: dict[int, _Pending]) -> None:
        for position, draw in draws.items():
            if not (draw.decoded or draw.problem):
                self._settle(part, position, draw)
        decoded = {position: draw.decoded for position, draw in draws.items() if draw.decoded}
        # ZeRO needs every rank in every micro-step, so one with no clips left runs a filler.
        host = collate([self._samples.sample(part, place, decoded) for place in part.places or [0]], bool(self._stream))
        firsts = [draws[self._samples.position(part, p)] for p in part.places if p % self._samples.repeats == 0]
        batch = MicroBatch(host, [draw.problem for draw in firsts if draw.problem])
        self._wanted.acquire()
        if self._closed:
            raise InterruptedError
        if self._stream:
            with torch.cuda.stream(self._stream):
                batch.tensors = {key: value.to(self._device, non_blocking=True) for key, value in host.items()}
                batch.copied = self._stream.record_event()
        self._ready.put(batch)

    def _settle(self, part: Slice, position: int, draw: _Pending) -> None:
        for attempt in range(self._order.attempts):
            row = self._order.video(position, attempt)
            try:
                draw.decoded = self._collect(self._submit(part, position, attempt) if attempt else draw.started, row)
            except (UnreadableVideo, WorkerLost) as error:
                draw.problem = draw.problem or str(UnreadableVideo(self._index[row].path, error.reason))
            else:
                draw.started = []
                return
        if self._order.attempts > 1:
            raise UserError(
                f"{self._order.attempts} videos in a row are unreadable. The first: {draw.problem}. "
                "Check that the data is still mounted, or run `dsvideo check`."
            )

    def _collect(self, started: _Started, row: int) -> Decoded:
        samples, clips, tokens = self._samples, [], []
        for request, future in started:
            if samples.needs_pixels:
                clips.append(self._result(request, future))
            if samples.encoder:
                tokens.append(samples.encoder.tokens(request, partial(self._result, request, future)))
        return Decoded(_joined(clips), row, _joined(tokens))

    def _result(self, request: Request, future: Future[np.ndarray] | None) -> np.ndarray:
        """Without a future, the tokens were there a moment ago, and have been evicted or found damaged."""
        future = future or self._pool.submit(request.job, request.video)
        while not self._closed:
            with suppress(TimeoutError):
                return future.result(_POLL_SECONDS)
        raise InterruptedError


def _joined(pieces: Sequence[np.ndarray]) -> np.ndarray | None:
    return np.concatenate(pieces) if len(pieces) > 1 else next(iter(pieces), None)


def collate(samples: Sequence[Sample], pinned: bool = False) -> Batch:
    batch = {}
    for key, first in samples[0].items():
        dtype = getattr(torch, first.dtype.name)
        shape = (len(samples), *first.shape)
        try:
            batch[key] = torch.empty(shape, dtype=dtype, pin_memory=pinned)
        except RuntimeError:  # Some hosts, such as WSL2, pin little memory, and offloading may have taken it all.
            batch[key] = torch.empty(shape, dtype=dtype)
        np.stack([sample[key] for sample in samples], out=batch[key].numpy())
    return batch
