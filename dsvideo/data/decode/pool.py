"""Worker processes that outlive their jobs, and whose hangs and crashes cost one job each.

Workers are fresh interpreters, so no CUDA process is forked, `__main__` is not imported twice, and /dev/shm is unused.
"""

import os
import select
import signal
import socket
import subprocess
import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, CancelledError, Future, wait
from contextlib import suppress
from itertools import islice
from queue import SimpleQueue
from typing import Any, Self, TypeVar

from dsvideo.data.decode.worker import IGNORED_SIGNALS, decode, encode, receive, send, serve

T = TypeVar("T")
STARTUP_SECONDS = 600
ENVIRONMENT = {
    "CUDA_VISIBLE_DEVICES": "",
    "OMP_NUM_THREADS": "1",
    "MKL_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
    # glibc would hand each clip's frame buffers back to the kernel, and fault them in again for the next.
    "MALLOC_MMAP_THRESHOLD_": str(32 << 20),
    "MALLOC_TRIM_THRESHOLD_": str(128 << 20),
    # Its cache of small chunks fragments the heap between FFmpeg's aligned ones, by 2 kB a clip.
    "GLIBC_TUNABLES": "glibc.malloc.tcache_count=0",
}


class WorkerLost(Exception):
    """A job hung or crashed two workers in a row."""

    def __init__(self, reason: str) -> None:
        super().__init__(reason)
        self.reason = reason


class Pool:
    """Runs module-level functions in `workers` processes; with none, in one thread and with no timeout."""

    def __init__(self, workers: int, timeout: float = 60) -> None:
        self._jobs: SimpleQueue[tuple[Future, Callable, tuple] | None] = SimpleQueue()
        self._closed = False
        self._workers = [_Worker(timeout) for _ in range(workers)]
        served: list[_Worker | None] = [*self._workers] or [None]  # None stands for this process.
        self._threads = [
            threading.Thread(target=self._serve, args=(worker,), name="dsvideo-pool", daemon=True) for worker in served
        ]
        for thread in self._threads:
            thread.start()

    def submit(self, function: Callable[..., T], *args: Any) -> Future[T]:
        if self._closed:
            raise RuntimeError("the pool is closed")
        future: Future[T] = Future()
        self._jobs.put((future, function, args))
        return future

    def each(self, function: Callable[..., T], jobs: Iterable[tuple]) -> Iterator[tuple[tuple, Future[T]]]:
        """Each job's arguments with its outcome, as they finish. Millions of jobs are never queued at once."""
        submitted = ((self.submit(function, *args), args) for args in jobs)
        running = dict(islice(submitted, 4 * len(self._threads)))
        while running:
            for future in wait(running, return_when=FIRST_COMPLETED).done:
                yield running.pop(future), future
                running.update(islice(submitted, 1))

    def close(self) -> None:
        """Kill the workers and cancel the jobs that are left."""
        self._closed = True
        for worker in self._workers:
            worker.close()
        for _ in self._threads:
            self._jobs.put(None)
        for thread in self._threads:
            thread.join(timeout=2)  # A job that runs in this process cannot be stopped.

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _serve(self, worker: "_Worker | None") -> None:
        # A child process inherits this mask, which shields it from signals until it has started.
        signal.pthread_sigmask(signal.SIG_BLOCK, IGNORED_SIGNALS)
        if worker:
            with suppress(OSError, CancelledError):  # If this fails, the first job tries again and reports it.
                worker.start()
        while job := self._jobs.get():
            self._run(worker, *job)
            del job  # An idle thread would otherwise keep its last clip alive.
        if worker:
            worker.stop()

    def _run(self, worker: "_Worker | None", future: Future, function: Callable, args: tuple) -> None:
        if self._closed:
            future.cancel()
        if future.set_running_or_notify_cancel():
            try:
                future.set_result(worker.run(function, args) if worker else function(*args))
            except BaseException as error:
                future.set_exception(error)


class _Worker:
    """One process at a time. Linux ties its life to the thread that starts it, so one thread drives it."""

    def __init__(self, timeout: float) -> None:
        self._timeout = timeout
        self._process: subprocess.Popen | None = None
        self._lock = threading.Lock()
        self._closed = False

    def start(self) -> None:
        with self._lock:
            if self._closed:
                raise CancelledError
            if self._process is not None:
                return
            self._channel, child_end = socket.socketpair()
            with child_end:
                self._channel.setblocking(True)  # This overrides socket.setdefaulttimeout.
                child_end.setblocking(True)
                code = f"import sys; sys.path[:] = sys.argv[2:]; from {serve.__module__} import serve; serve()"
                self._process = subprocess.Popen(
                    [sys.executable, "-c", code, str(child_end.fileno()), *map(str, sys.path)],
                    stdin=subprocess.DEVNULL,
                    stdout=subprocess.DEVNULL,
                    pass_fds=[child_end.fileno()],
                    env=os.environ | ENVIRONMENT,
                )

    def run(self, function: Callable[..., T], args: tuple) -> T:
        job = encode((function, args))
        for _ in range(2):
            self.start()
            try:
                result, error = self._exchange(job)
            except TimeoutError:
                self.stop()
                reason = f"the worker hung for {self._timeout:g} s"
            except (EOFError, ConnectionError):
                code = self.stop()
                cause = signal.strsignal(-code) if code < 0 else f"exit status {code}"
                reason = f"the worker crashed ({cause})"
            else:
                if error is not None:
                    raise error
                return result
        raise CancelledError if self._closed else WorkerLost(reason)

    def stop(self) -> int:
        """End the process, if there is one, and give its exit status."""
        with self._lock:
            process, self._process = self._process, None
        if process is None:
            return 0
        process.kill()
        self._channel.close()
        with suppress(subprocess.TimeoutExpired):  # On a lost mount, even SIGKILL has to wait.
            process.wait(timeout=5)
        return process.returncode or 0

    def close(self) -> None:
        """Make the driving thread give up. Any thread may call this."""
        with self._lock:
            self._closed = True
            if self._process is not None:
                self._process.kill()

    def _exchange(self, job: list[memoryview]) -> tuple[Any, Exception | None]:
        send(self._channel, job)
        poller = select.poll()
        poller.register(self._channel, select.POLLIN)
        seconds: float = STARTUP_SECONDS  # until the first heartbeat
        while poller.poll(seconds * 1000):
            answer = decode(receive(self._channel))
            if answer is not None:  # None is a heartbeat.
                return answer
            seconds = self._timeout
        raise TimeoutError
