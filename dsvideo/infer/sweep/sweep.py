"""Runs a model over the clips of many videos, on every rank, and collects the results on the first.

The ranks take the jobs in turn, so one long recording is shared out too and nothing is padded or counted twice.
Results go to a temporary file as they come, so memory does not grow with the data.
"""

import base64
import tempfile
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from itertools import islice, zip_longest
from pathlib import Path
from typing import IO, Any, Self

import numpy as np

from dsvideo.data.decode.pool import Pool, WorkerLost
from dsvideo.data.index import VideoIndex
from dsvideo.data.sampling.clips import ClipSpec
from dsvideo.distributed.world import World
from dsvideo.errors import UnreadableVideo, UserError
from dsvideo.infer.options import SweepOptions
from dsvideo.infer.sweep.jobs import Extent, VideoJob, measure
from dsvideo.infer.sweep.runner import Forward, Runner
from dsvideo.models import Model
from dsvideo.system.files import writing
from dsvideo.system.host import available_cores
from dsvideo.system.printing import progress

Summarise = Callable[[np.ndarray], np.ndarray]  # From (rows, views, outputs) to (rows, width).
Part = tuple[str, str]  # One job's windows and values, as text that can travel between ranks.

_WINDOW = np.dtype([("place", "<i8"), ("start_frame", "<i8"), ("start_time", "<f8"), ("end_time", "<f8")])
_JOBS_PER_ROUND = 64  # The ranks meet after this many jobs each.
_MOST_DEFAULT_WORKERS = 8


@dataclass(frozen=True)
class Results:
    """A row for each window or video, in the order of the jobs."""

    windows: np.ndarray  # Records of place, start_frame, start_time and end_time.
    values: np.ndarray


class Sweep:
    """A video that cannot be read is noted in `problems`, and nothing takes its place."""

    def __init__(self, world: World, options: SweepOptions, index: VideoIndex, spec: ClipSpec) -> None:
        self.unreadable: dict[int, str] = {}  # The reason, by place in the index.
        self._world = world
        self._options = options
        self._index = index
        self._spec = spec
        cores = max(1, available_cores() // world.local_size)
        self._workers = min(_MOST_DEFAULT_WORKERS, cores) if options.num_workers is None else options.num_workers
        self._pool = Pool(self._workers)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._pool.close()

    @property
    def problems(self) -> list[dict[str, str]]:
        return [{"path": self._index[place].path, "reason": reason} for place, reason in self.unreadable.items()]

    def check_same_inputs(self, weights_fingerprint: str) -> None:
        fingerprints = self._world.gather(self._index.fingerprint + weights_fingerprint)
        with self._world.together():
            if len(set(fingerprints)) > 1:
                raise UserError("The hosts see different videos or weights. Give each the same files.")

    def measure(self) -> dict[int, Extent]:
        """The length of every readable video, by its place, on every rank."""
        jobs = [VideoJob(place, measure) for place in range(len(self._index))]
        with self._world.together():
            measured = [(job.place, extent) for job, extent in self._decode(jobs, "Measuring") if extent]
        extents = {place: Extent(*extent) for place, extent in self._merged(measured)}
        self._share_problems(any_readable=bool(extents))
        return extents

    def runner(self, model: Model) -> Runner:
        self._dtype = np.float64 if model.architecture.head.needs_float64 else np.float32
        return Runner(model, self._world.device, self._options.precision, self._options.batch_size)

    def run(
        self, runner: Runner, forward: Forward, jobs: Sequence[VideoJob], summarise: Summarise, folder: Path
    ) -> Results:
        """Only the first rank gets the rows. It keeps them in unnamed files in `folder`."""
        parts = self._parts(runner, forward, jobs, summarise)
        with ExitStack() as stack:
            files: list[IO[bytes]] = []
            with self._world.together(), writing(folder):
                if self._world.rank == 0:
                    files = [stack.enter_context(_scratch_file(folder)) for _ in range(2)]
            any_readable = False
            for _ in range(0, len(jobs), _JOBS_PER_ROUND * self._world.size):
                with self._world.together():
                    finished = list(islice(parts, _JOBS_PER_ROUND))
                in_turn = [part for turn in zip_longest(*self._world.gather(finished)) for part in turn if part]
                any_readable = any_readable or bool(in_turn)
                with self._world.together(), writing(folder):
                    for column, file in enumerate(files):
                        file.writelines(base64.b64decode(part[column]) for part in in_turn)
                        file.flush()
            next(parts, None)  # This ends the progress bar.
            self._share_problems(any_readable)
            if not files:
                return Results(np.empty(0, _WINDOW), np.empty((0, 0)))
            windows = np.memmap(files[0], _WINDOW, "c")
            return Results(windows, np.memmap(files[1], self._dtype, "c").reshape(len(windows), -1))

    def _parts(
        self, runner: Runner, forward: Forward, jobs: Sequence[VideoJob], summarise: Summarise
    ) -> Iterator[Part | None]:
        """One for each of this rank's jobs. It is None for a job that failed."""

        def groups() -> Iterator[tuple[np.ndarray, np.ndarray]]:
            for job, taken in self._decode(jobs, "Running the model"):
                clips, windows = taken or (np.empty(0), [])
                yield np.array([(job.place, *window) for window in windows], _WINDOW), clips

        for windows, outputs in runner.map(forward, groups()):
            if len(windows):
                values = summarise(outputs.reshape(len(windows), -1, outputs.shape[-1]))
                yield _as_text(windows), _as_text(values.astype(self._dtype))
            else:
                yield None

    def _decode(self, jobs: Sequence[VideoJob], title: str) -> Iterator[tuple[VideoJob, Any]]:
        """This rank's jobs with their results, which are decoded a little ahead. A failure's result is None."""
        share = jobs[self._world.rank :: self._world.size]
        unstarted = iter(share)
        started: deque[Future] = deque()
        for job in progress(share, title) if self._world.rank == 0 else share:
            for place, function, args in islice(unstarted, 1 + 2 * self._workers - len(started)):
                started.append(self._pool.submit(function, self._index[place], self._spec, *args))
            try:
                result = started.popleft().result()
            except (UnreadableVideo, WorkerLost) as error:
                self.unreadable[job.place] = error.reason
                result = None
            yield job, result

    def _share_problems(self, any_readable: bool) -> None:
        self.unreadable = dict(self._merged(self.unreadable.items()))
        with self._world.together():
            if not any_readable:
                raise UserError("No video is readable. {path}: {reason}.".format(**self.problems[0]))

    def _merged(self, pairs: Iterable[tuple[int, Any]]) -> list[Any]:
        return sorted(pair for part in self._world.gather(list(pairs)) for pair in part)


def _as_text(array: np.ndarray) -> str:
    return base64.b64encode(array.tobytes()).decode()


@contextmanager
def _scratch_file(folder: Path) -> Iterator[IO[bytes]]:
    file = tempfile.TemporaryFile(dir=folder)  # noqa: SIM115
    try:
        yield file
    finally:
        with suppress(OSError):  # On a full disk, closing repeats the error that has already been reported.
            file.close()
