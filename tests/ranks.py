"""Running a function in a process of its own or on real ranks, so that one launch can serve many cases."""

import gc
import json
import multiprocessing
import os
import pickle
import socket
import sys
import tempfile
import warnings
from pathlib import Path
from pkgutil import resolve_name

ROOT = Path(__file__).resolve().parents[1]
PYTHONPATH = f"{ROOT / 'tests/site'}{os.pathsep}{ROOT}"
_SLOW_IMPORTS = ["torch._inductor.compile_fx", "timm.data", "sklearn.linear_model", "sklearn.metrics"]
_DEPRECATIONS = (DeprecationWarning, FutureWarning)


def _module_name(path):
    return ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__")


# PYTHONWARNINGS takes no patterns, so each of our modules is named.
_DEPRECATIONS_ARE_ERRORS = ",".join(
    f"error::{category.__name__}:{_module_name(path)}"
    for category in _DEPRECATIONS
    for path in sorted(ROOT.glob("dsvideo/**/*.py"))
)


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def environment(**extra):
    """Ranks on the CPU, one thread each, with this environment's programs first on the path."""
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    fixed = {"PATH": path, "OMP_NUM_THREADS": "1", "DS_ACCELERATOR": "cpu"}
    fixed |= {"PYTHONPATH": PYTHONPATH, "PYTHONWARNINGS": _DEPRECATIONS_ARE_ERRORS}
    return os.environ | fixed | {key: str(value) for key, value in extra.items()}


def rank_environments(size):
    shared = {"WORLD_SIZE": size, "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": free_port()}
    return [environment(RANK=rank, LOCAL_RANK=rank, **shared) for rank in range(size)]


def start(function, *args, env, log, afresh=False):
    """A process that calls `function(*args)` and exits with its result. Both of its output streams go to `log`.

    It is a fork of a server that has imported torch, which saves five seconds. Forks share their hash seed and numpy's
    global state, and they run no exit handlers. One that starts `afresh` is an interpreter of its own.
    """
    context = multiprocessing.get_context("spawn" if afresh else "forkserver")
    context.set_forkserver_preload(_SLOW_IMPORTS)
    log.touch()
    process = context.Process(target=_begin, args=(pickle.dumps((function, args)), env, log))
    process.start()
    return process


def _begin(call, env, log):
    os.environ.clear()
    os.environ.update(env)
    with log.open("a") as file:
        os.dup2(file.fileno(), 1)
        os.dup2(file.fileno(), 2)
    os.chdir(log.parent)
    for category in _DEPRECATIONS:
        warnings.filterwarnings("error", category=category, module=r"dsvideo(\.|$)")
    if "SIMULATED_CARD" in env:
        resolve_name("tests.card.simulation:install")()
    gc.freeze()
    function, args = pickle.loads(call)  # Only now is its module imported, which may read the environment.
    sys.exit(function(*args))


def status_of(process, timeout=600):
    process.join(timeout)
    return process.exitcode


def on_ranks(size, function, *args, afresh=False, **variables):
    """`function(world, *args)` of each rank. Arguments and results are JSON. `variables` join the environment."""
    arguments = json.loads(json.dumps(args, default=str))
    with tempfile.TemporaryDirectory() as folder:
        log = Path(folder, "log")
        ranks = [
            start(_as_a_rank, function, arguments, env=env | variables, log=log, afresh=afresh)
            for env in rank_environments(size)
        ]
        try:
            statuses = [status_of(rank) for rank in ranks]
        finally:
            for rank in ranks:
                rank.kill()
        assert statuses == [0] * size, log.read_text()[-6000:]
        return [json.loads(Path(folder, f"{rank}.json").read_text()) for rank in range(size)]


def _as_a_rank(function, arguments):
    from dsvideo.distributed.world import join
    from dsvideo.engine.engine import import_deepspeed

    with join() as world:
        import_deepspeed(world.device)
        gc.freeze()  # DeepSpeed collects garbage for each engine. This spares it the search through the modules.
        Path(f"{world.rank}.json").write_text(json.dumps(function(world, *arguments)))
