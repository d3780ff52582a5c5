import gc
import os
import re
from functools import partial
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from dsvideo.cli import main
from dsvideo.data.tools.synthetic import write_motion_videos

os.environ.setdefault("OMP_NUM_THREADS", "1")  # tests run side by side, and their models are tiny

# Properties draw the same cases on every run, and a busy machine fails none of them.
settings.register_profile("seeded", derandomize=True, deadline=None, database=None, suppress_health_check=HealthCheck)
settings.load_profile("seeded")

# Whether a tiny run gets this warning depends on how busy the machine is. tests/train/test_health.py covers it.
SLOW_LOADER = re.compile(r"warning: \d+% of the time goes to waiting for data.*\n")


@pytest.fixture(scope="module", autouse=True)
def quick_garbage_collection():
    """DeepSpeed collects garbage for each engine. This spares it the search through all that is imported so far."""
    gc.collect()
    gc.freeze()


@pytest.fixture(scope="session", autouse=True)
def own_cache(tmp_path_factory):
    """Tables of frames are cached in a temporary folder. Downloaded models stay where they are."""
    cache = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache"))
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HF_HOME", os.environ.get("HF_HOME", str(cache / "huggingface")))
        patch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="session")
def shared():
    """Real videos, lists and reference values, kept beside the checkout because they are other people's."""
    folder = Path(__file__).resolve().parents[2] / "shared"
    if not (folder / "reference").is_dir():
        pytest.skip("no ../shared folder")
    return folder


@pytest.fixture(scope="session")
def videos(tmp_path_factory):
    """Twelve training and six held-out videos in class folders."""
    folder = tmp_path_factory.mktemp("videos")
    write_motion_videos(folder / "train", 12, size=48)
    write_motion_videos(folder / "val", 6, seed=1, size=48)
    return folder


@pytest.fixture
def graphs(monkeypatch):
    """The graphs that `torch.compile` traces from now on. They run as traced, since generating code takes minutes."""
    import torch  # It must come after the number of threads is set.

    traced = []

    def without_code_generation(graph, inputs):
        traced.append(graph)
        return graph.forward

    torch.compiler.reset()
    monkeypatch.setattr(torch, "compile", partial(torch.compile, backend=without_code_generation))
    yield traced
    torch.compiler.reset()


@pytest.fixture
def dsvideo(capsys):
    """Runs a command in this process. Gives its exit status and all that it printed."""

    def run(*words):
        capsys.readouterr()
        status = main([str(word) for word in words])
        return status, SLOW_LOADER.sub("", "".join(capsys.readouterr()))

    return run
