import importlib
import os
import signal
import subprocess
import sys
from concurrent.futures import CancelledError
from contextlib import suppress

import numpy as np
import psutil
import pytest

from dsvideo.data.decode.pool import Pool, WorkerLost
from dsvideo.data.sampling.clips import ClipSpec, finetune_clips, pretrain_clips, view_clips
from dsvideo.data.video import Video
from dsvideo.errors import UnreadableVideo
from dsvideo.plan.cost.memory import WORKER
from dsvideo.system.host import available_cores
from tests.data.decode import jobs
from tests.data.decode.films import probe, write
from tests.train.runs import wait_for


def hung_worker(log):
    wait_for(lambda: log.exists() and log.read_text(), seconds=60)
    return int(log.read_text())


def is_gone(pid):
    with suppress(psutil.NoSuchProcess):
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    return True


@pytest.mark.parametrize("workers", [0, 2])
def test_results_and_errors_come_back(workers):
    clip = np.random.default_rng(0).integers(256, size=(16, 3, 224, 224), dtype=np.uint8)
    with Pool(workers) as pool:
        result = pool.submit(np.swapaxes, clip, 0, 1).result()
        assert np.array_equal(result, clip.swapaxes(0, 1))
        assert result.flags.writeable
        assert pool.submit(np.zeros, (0, 3)).result().shape == (0, 3)
        with pytest.raises(UnreadableVideo, match="no such file"):
            pool.submit(probe, Video("missing.mp4")).result()
        pids = {future.result() for future in [pool.submit(os.getpid) for _ in range(20)]}
    assert (pids == {os.getpid()}) if workers == 0 else (len(pids) <= 2 and os.getpid() not in pids)
    with pytest.raises(RuntimeError, match="closed"):
        pool.submit(os.getpid)


def test_what_cannot_be_pickled_costs_no_worker():
    with Pool(1) as pool:
        pid = pool.submit(os.getpid).result()
        assert "pickle" in str(pool.submit(lambda: None).exception())
        assert "ValueError" in str(pool.submit(jobs.raise_unpicklable).exception())
        assert pool.submit(os.getpid).result() == pid


def test_a_crash_is_tried_once_more(tmp_path):
    with Pool(1) as pool:
        assert pool.submit(jobs.crash_once, tmp_path / "marker").result() == "second try"
        with pytest.raises(WorkerLost, match="exit status 3"):
            pool.submit(os._exit, 3).result()
        assert pool.submit(abs, -1).result() == 1


def test_a_hang_costs_one_job(tmp_path):
    with Pool(1, timeout=0.5) as pool:
        lost, after = pool.submit(jobs.hang, tmp_path / "log"), pool.submit(os.getpid)
        with pytest.raises(WorkerLost, match="hung"):
            lost.result()
        pids = [int(pid) for pid in (tmp_path / "log").read_text().split()]
        assert len({*pids, after.result()}) == 3
        assert all(map(is_gone, pids))


def test_imports_and_steady_progress_are_no_hang(tmp_path, monkeypatch):
    (tmp_path / "slow.py").write_text(
        "import os, time\ntime.sleep(1.5 * (os.getenv('CUDA_VISIBLE_DEVICES') == ''))\ndef job(): return 1"
    )
    monkeypatch.syspath_prepend(tmp_path)
    with Pool(1, timeout=1) as pool:
        assert pool.submit(importlib.import_module("slow").job).result() == 1
        assert pool.submit(jobs.plod, 1.5).result() == "done"


def test_workers_see_no_gpu_and_outlast_a_schedulers_signals():
    before = set(psutil.Process().children())
    with Pool(1) as pool:
        wait_for(lambda: set(psutil.Process().children()) - before, seconds=60)
        (worker,) = set(psutil.Process().children()) - before
        for _ in ("while it starts", "once it runs"):
            for number in (signal.SIGINT, signal.SIGTERM, signal.SIGUSR1):
                worker.send_signal(number)
            assert pool.submit(os.getpid).result() == worker.pid
        assert pool.submit(os.getenv, "CUDA_VISIBLE_DEVICES").result() == ""


def test_close_ends_jobs_in_flight(tmp_path):
    with Pool(1) as pool:
        futures = [pool.submit(jobs.hang, tmp_path / "log") for _ in range(3)]
        pid = hung_worker(tmp_path / "log")
    for future in futures:
        with pytest.raises(CancelledError):
            future.result(timeout=30)
    assert is_gone(pid)


@pytest.mark.skipif(sys.platform != "linux", reason="needs prctl")
def test_a_hung_worker_dies_with_its_parent_and_never_imports_main(tmp_path):
    script = tmp_path / "script.py"
    script.write_text(
        f"import sys; sys.path[:] = {sys.path}; print('main', file=sys.stderr)\n"
        "from pathlib import Path\nfrom dsvideo.data.decode.pool import Pool\nfrom tests.data.decode import jobs\n"
        "Pool(1).submit(jobs.hang, Path(sys.argv[1])).result()"
    )
    with subprocess.Popen([sys.executable, script, tmp_path / "log"], stderr=subprocess.PIPE) as parent:
        try:
            pid = hung_worker(tmp_path / "log")
        finally:
            parent.kill()
        wait_for(lambda: is_gone(pid), seconds=60)
        assert parent.stderr.read() == b"main\n"


def test_a_workers_memory_stays_flat(tmp_path):
    videos = [Video(str(write(tmp_path / name, 8))) for name in ("a.mp4", "b.ts")]
    with Pool(1) as pool:
        worker, usage = psutil.Process(pool.submit(os.getpid).result()), []
        for clips in (100, 500):
            for seed in range(clips):
                pool.submit(
                    pretrain_clips, videos[seed % 2], ClipSpec(num_frames=4, sampling_rate=2, input_size=32), (seed,)
                ).result()
            usage.append((worker.memory_info().rss, worker.num_fds(), worker.num_threads()))
    assert usage[1][0] - usage[0][0] < 2e6  # one leaked frame a clip would be 4.6 MB
    assert usage[1][1:] == usage[0][1:]


@pytest.mark.parametrize(
    ("cgroup", "files", "cores"),
    [
        ("0::/job/task", {"job/task/cpu.max": "max 100000", "job/cpu.max": "250000 100000"}, 3),
        ("0::/unseen", {"cpu.max": "50000 100000"}, 1),
        ("0::/", {"cpu.max": "max 100000"}, 8),
        ("4:cpu:/job", {"cpu/job/cpu.cfs_quota_us": "200000", "cpu/job/cpu.cfs_period_us": "100000"}, 2),
        ("4:cpu:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, 8),
    ],
)
def test_cores_are_capped_by_the_quota(tmp_path, monkeypatch, cgroup, files, cores):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(8)), raising=False)
    for name, text in {**files, "cgroup": cgroup}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    assert available_cores(tmp_path / "cgroup", tmp_path) == cores


def test_a_worker_takes_no_more_memory_than_the_plan_gives_it(tmp_path):
    video = Video(str(write(tmp_path / "a.mp4", 16, size=(1280, 720), options={"preset": "ultrafast"})))
    spec = ClipSpec(num_frames=16, sampling_rate=1, input_size=224, aa="rand-m7-n4-mstd0.5-inc1", reprob=1)
    with Pool(1) as pool:
        for cut in (pretrain_clips, finetune_clips):
            pool.submit(cut, video, spec, (0,)).result()
        pool.submit(view_clips, video, spec).result()
        assert pool.submit(jobs.peak_private_bytes).result() <= WORKER
