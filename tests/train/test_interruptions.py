"""Real processes, killed and signalled."""

import itertools
import os
import random
import signal
import socket
import time
from contextlib import contextmanager, suppress
from types import SimpleNamespace

import psutil
import pytest
import torch
from safetensors.torch import load_file

from dsvideo import pretrain
from dsvideo.cli import main
from dsvideo.engine.engine import Engine
from tests.ranks import environment, start, status_of
from tests.train.runs import TINY, column, flags, launcher, metrics, saved, start_ranks, wait_for

ENDLESS = {"epochs": 100_000}


def test_a_dozen_kills_end_with_the_same_weights(videos, tmp_path):
    def begin(name, **extra):
        words = flags(data_path=videos / "train", output_dir=tmp_path / name, epochs=40, **extra)
        return start(main, ["pretrain", *words], env=environment(), log=tmp_path / "log")

    run, rng, during_a_save = tmp_path / "run", random.Random(0), 0
    lock = run / ".checkpoints.lock"
    for kill in range(12):
        stale = set(run.glob("checkpoints/.step-*.partial"))
        done = max(saved(run), default=0)
        lock.unlink(missing_ok=True)
        process = begin("run", save_steps=2)
        if kill % 4 == 0:  # while it starts or restores
            wait_for(lock.exists)
            time.sleep(rng.uniform(0, 0.4))
        elif kill % 4 == 1:
            wait_for(lambda done=done: max(saved(run), default=0) > done)
            time.sleep(rng.uniform(0, 0.1))
        else:
            wait_for(lambda stale=stale: set(run.glob("checkpoints/.step-*.partial")) - stale, pause=0.0005)
            time.sleep(rng.uniform(0, 0.005))
        process.kill()
        assert status_of(process) == -signal.SIGKILL
        during_a_save += bool(set(run.glob("checkpoints/.step-*.partial")) - stale)
    assert during_a_save
    for name in ("run", "unbroken"):  # not in this process, where an earlier ZeRO-3 may have swapped a kernel
        assert status_of(begin(name)) == 0
    assert column(run, "step") == list(range(1, 81))
    assert column(run, "loss") == column(tmp_path / "unbroken", "loss")
    assert (run / "log.txt").read_text() == (tmp_path / "unbroken" / "log.txt").read_text()
    ours, theirs = (load_file(tmp_path / name / "model.safetensors") for name in ("run", "unbroken"))
    assert all(torch.equal(ours[name], theirs[name]) for name in theirs)
    assert not list(run.glob("checkpoints/.*"))


@contextmanager
def launched(command, folder, log):
    """The launcher and its ranks, once they have logged an update of their own."""
    before = len(metrics(folder))
    with log.open("w") as file:
        top = psutil.Popen(command, env=environment(), stdout=file, stderr=file, start_new_session=True)
    try:
        wait_for(lambda: len(metrics(folder)) > before or top.poll() is not None)
        assert top.poll() is None, log.read_text()
        ranks = [p for p in top.children(recursive=True) if "RANK" in p.environ() and "--epochs" in p.cmdline()]
        yield top, ranks
    finally:
        with suppress(ProcessLookupError):
            os.killpg(top.pid, signal.SIGKILL)
        top.wait()


def ended(processes):
    return all(not p.is_running() or p.status() == psutil.STATUS_ZOMBIE for p in processes)


@pytest.mark.parametrize(
    ("name", "target", "number"),
    [
        ("deepspeed", "launcher", signal.SIGTERM),
        ("deepspeed", "group", signal.SIGINT),
        ("torchrun", "launcher", signal.SIGUSR1),
    ],
)
def test_a_signal_to_the_launcher_saves_and_stops_all_ranks(videos, tmp_path, name, target, number):
    run, log = tmp_path / "run", tmp_path / "log"
    words = flags(data_path=videos / "train", output_dir=run, deepspeed_config="zero3", **ENDLESS)
    with launched([*launcher(name, 2), *words], run, log) as (top, ranks):
        assert len(ranks) == 2
        (os.killpg if target == "group" else os.kill)(top.pid, number)
        wait_for(lambda: ended(ranks))
    assert saved(run) == column(run, "step")[-1:]
    assert log.read_text().count("Stopped after update") == 1


@contextmanager
def stuck_in_a_download(command, tmp_path):
    """The command and all its processes, once it has asked a hub that never answers."""
    with socket.create_server(("127.0.0.1", 0)) as hub, (tmp_path / "log").open("w") as log:
        hub.settimeout(240)
        env = environment(HF_ENDPOINT=f"http://127.0.0.1:{hub.getsockname()[1]}", HF_HUB_ETAG_TIMEOUT=600)
        env |= {"HF_HUB_OFFLINE": "0", "HF_HUB_DISABLE_IMPLICIT_TOKEN": "1", "no_proxy": "127.0.0.1"}
        command = ["env", "--default-signal=INT", *map(str, command)]  # The tests may be running in the background.
        top = psutil.Popen(command, env=env, stdout=log, stderr=log, start_new_session=True)
        try:
            with hub.accept()[0]:
                yield top, top.children(recursive=True)
        finally:
            with suppress(ProcessLookupError):
                os.killpg(top.pid, signal.SIGKILL)
            top.wait()


def test_ctrl_c_ends_a_download_and_tidies_up(videos, tmp_path):
    words = flags(data_path=videos, output_dir=tmp_path / "run", finetune="lab/model")
    with stuck_in_a_download(["dsvideo", "finetune", *words], tmp_path) as (top, _):
        top.send_signal(signal.SIGUSR1)  # This one only waits for the loop.
        top.send_signal(signal.SIGINT)
        assert top.wait(60) == 130
    assert "Traceback" not in (tmp_path / "log").read_text()
    assert not list(tmp_path.glob("run/*"))


def test_ranks_that_are_starting_end_with_their_launcher(videos, tmp_path):
    """Rank 1 waits for rank 0 inside gloo, where Python runs no handler."""
    words = flags(data_path=videos, output_dir=tmp_path / "run", finetune="lab/model")
    with stuck_in_a_download([*launcher("deepspeed", 2), *words], tmp_path) as (top, processes):
        assert len(processes) >= 3
        top.terminate()
        wait_for(lambda: ended(processes), seconds=60)
    assert not saved(tmp_path / "run")


def test_a_warning_while_starting_is_kept_until_the_run_can_save(dsvideo, videos, tmp_path, monkeypatch):
    monkeypatch.setattr("dsvideo.train.run.check_deepspeed", lambda: signal.raise_signal(signal.SIGUSR1))
    status, said = dsvideo("pretrain", *flags(data_path=videos / "train", output_dir=tmp_path))
    assert status == 0 and "Stopped after update 0 (SIGUSR1)" in said


def test_a_run_outlives_its_terminal_keeps_its_folder_and_ends_with_a_dead_rank(dsvideo, videos, tmp_path):
    run, log = tmp_path / "run", tmp_path / "log"
    words = flags(data_path=videos / "train", output_dir=run, **ENDLESS)
    shell = ["env", "--default-signal=HUP", "bash"]  # The tests may be running under `nohup` themselves.
    shell += ["-c", 'nohup "$@" & wait', "bash", *launcher("deepspeed", 2), *words]
    with launched(shell, run, log) as (top, ranks):
        job = top.children()
        os.killpg(top.pid, signal.SIGHUP)
        top.wait(60)
        logged = len(metrics(run))
        wait_for(lambda: len(metrics(run)) > logged + 5)
        status, said = dsvideo("pretrain", *words)
        assert status == 2 and "Another command is writing" in said
        next(rank for rank in ranks if rank.environ()["RANK"] == "1").kill()
        wait_for(lambda: ended(job + ranks))
    assert "return code = " in log.read_text()
    assert dsvideo("pretrain", *words, "--max_steps", 1)[0] == 0  # the dead run's lock blocks nobody


def test_a_signal_to_one_rank_abandons_a_long_update(videos, tmp_path):
    run, log = tmp_path / "run", tmp_path / "log"
    # The second update would take hours.
    main(["pretrain", *flags(data_path=videos / "train", output_dir=run, max_steps=1)])
    words = flags(data_path=videos / "train", output_dir=run, global_batch=10**6, batch_size=1, allow_changes=True)
    ranks = start_ranks(2, ["pretrain", *words, "--deepspeed_config", "zero2"], log)
    try:
        wait_for(lambda: "update 2: micro-batch" in log.read_text() or not ranks[0].is_alive())
        os.kill(ranks[1].pid, signal.SIGUSR1)
        assert [status_of(rank, 120) for rank in ranks] == [0, 0], log.read_text()
    finally:
        for rank in ranks:
            rank.kill()
    assert "Stopped after update 1 (SIGUSR1)" in log.read_text() and "\r" not in log.read_text()
    assert saved(run) == [1]


def test_stopping_inside_an_update_changes_nothing(dsvideo, videos, tmp_path, monkeypatch):
    def words(name):
        return flags(data_path=videos / "train", output_dir=tmp_path / name, batch_size=1)

    accumulate = Engine.accumulate

    def signalled(*args, **kwargs):
        accumulate(*args, **kwargs)
        if next(micro_batches) == 7:  # An update has five.
            signal.raise_signal(number)

    with monkeypatch.context() as patch:
        patch.setattr(Engine, "accumulate", signalled)
        for done, number in enumerate((signal.SIGTERM, signal.SIGINT, signal.SIGUSR1), 1):
            micro_batches = itertools.count(1)
            status, said = dsvideo("pretrain", *words("run"))
            assert status == 0 and f"Stopped after update {done} ({number.name})" in said
    dsvideo("pretrain", *words("run"))
    dsvideo("pretrain", *words("unbroken"))
    assert column(tmp_path / "run", "loss") == column(tmp_path / "unbroken", "loss")


@pytest.fixture
def an_hour_per_update(monkeypatch, tmp_path):
    """The clock that the time limit reads jumps by an hour with each logged update."""
    clock = SimpleNamespace(monotonic=lambda: time.monotonic() + 3600 * len(metrics(tmp_path)))
    monkeypatch.setattr("dsvideo.distributed.stop.time", clock)


def test_the_time_limit_saves_and_stops(dsvideo, videos, tmp_path, an_hour_per_update):
    words = flags(data_path=videos / "train", output_dir=tmp_path, time_limit="2h30m", **ENDLESS)
    status, said = dsvideo("pretrain", *words)
    assert status == 0 and "Stopped after update 3 (the time limit)" in said
    assert column(tmp_path, "step") == [1, 2, 3] and saved(tmp_path) == [3]


def test_a_stopped_run_ends_the_script_that_called_it(videos, tmp_path, an_hour_per_update):
    with pytest.raises(SystemExit) as ended:
        pretrain(**TINY | ENDLESS, data_path=videos / "train", output_dir=tmp_path, time_limit="90m")
    assert ended.value.code == 0
    assert column(tmp_path, "step") == [1, 2] and saved(tmp_path) == [2]
