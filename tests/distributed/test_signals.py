import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from dsvideo.cli import main
from tests.ranks import environment
from tests.train.runs import wait_for

COMMAND = """
import ctypes, os, signal, time
from dsvideo.distributed.signals import ending_at_once
signal.signal(signal.SIGINT, signal.default_int_handler)
with ending_at_once():
    try:
        print("started", flush=True)
        {work}
    finally:
        os.kill(os.getpid(), signal.SIGTERM)
        print("tidied")
"""
WORK = {
    "in Python": "time.sleep(600)",
    # Locking a mutex twice waits for ever, and no signal interrupts it.
    "in a library": "list(map(ctypes.CDLL(None).pthread_mutex_lock, [ctypes.create_string_buffer(64)] * 2))",
}


@pytest.mark.parametrize(
    ("where", "number", "printed"),
    [
        ("in Python", signal.SIGINT, "tidied\n"),
        ("in Python", signal.SIGTERM, "tidied\n"),
        ("in a library", signal.SIGINT, ""),
    ],
)
def test_a_signal_ends_a_command_wherever_it_is(where, number, printed):
    command = [sys.executable, "-c", COMMAND.format(work=WORK[where])]
    process = psutil.Popen(command, env=environment(), stdout=subprocess.PIPE, text=True)
    try:
        process.stdout.readline()
        wait_for(lambda: process.status() == psutil.STATUS_SLEEPING)
        process.send_signal(number)
        assert process.communicate(timeout=60)[0] == printed
        assert process.returncode == 128 + number
    finally:
        if process.poll() is None:
            process.kill()


def test_a_command_gives_the_handlers_back_and_runs_in_any_thread():
    before = [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)]
    with ThreadPoolExecutor() as threads:
        assert main(["--version"]) == threads.submit(main, ["--version"]).result() == 0
    assert [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)] == before
