import socket
import subprocess
import sys

import pytest

from dsvideo.distributed.launchers import Place, find_place, once_per_host
from dsvideo.distributed.network import find_interface
from dsvideo.errors import ReportedElsewhere, UserError
from tests.ranks import rank_environments
from tests.train.runs import flags, run_apart

BATCH_SCRIPT = {"SLURM_JOB_ID": "41", "SLURM_NTASKS": "8", "SLURM_PROCID": "0", "SLURM_LOCALID": "0"}
SRUN = BATCH_SCRIPT | {
    "SLURM_STEP_ID": "0",
    "SLURM_STEP_NUM_TASKS": "8",
    "SLURM_STEP_NODELIST": "gpu[07-08]",
    "SLURM_PROCID": "5",
    "SLURM_LOCALID": "1",
}


TERMINAL = SRUN | {"SLURM_PROCID": "0", "SLURM_LOCALID": "0", "SLURM_PTY_PORT": "40000"}


@pytest.mark.parametrize("env", [{}, BATCH_SCRIPT, TERMINAL])
def test_a_process_without_a_launcher_is_alone(env):
    assert find_place(env) == Place()


def test_srun_gives_the_place():
    place = find_place(SRUN)
    assert (place.rank, place.size, place.local_rank, place.address) == (5, 8, 1, "gpu07")
    assert find_place(SRUN | {"MASTER_ADDR": "fast", "MASTER_PORT": "7"}) == Place(5, 8, 1, "fast", 7)


def test_a_launcher_under_srun_wins():
    torchrun = {"RANK": "3", "WORLD_SIZE": "4", "LOCAL_RANK": "2", "MASTER_ADDR": "first", "MASTER_PORT": "7"}
    assert find_place(SRUN | torchrun) == Place(3, 4, 2, "first", 7)


@pytest.mark.parametrize(
    ("hosts", "first"),
    [("a", "a"), ("b,a[1-2]", "b"), ("gpu[07-09,12]-ib,other", "gpu07-ib"), ("r[1,3]n[008-010]", "r1n008")],
)
def test_rank_0_is_on_the_first_node(hosts, first):
    assert find_place(SRUN | {"SLURM_STEP_NODELIST": hosts}).address == first


def test_neighbouring_jobs_and_steps_get_ports_of_their_own():
    steps = [{"SLURM_JOB_ID": str(67_000_000 + job), "SLURM_STEP_ID": step} for job in range(500) for step in "012"]
    ports = {find_place(SRUN | step).port for step in steps}
    assert len(ports) == len(steps)
    assert min(ports) > 1024
    assert max(ports) < 29500


def test_one_host_keeps_the_default_interface():
    assert find_interface("127.0.0.1", ["127.0.0.1"] * 2) is None


@pytest.mark.parametrize(("local_rank", "kind"), [("0", UserError), ("1", ReportedElsewhere)])
def test_one_rank_of_a_host_reports_a_bad_flag(monkeypatch, local_rank, kind):
    for name, value in {"RANK": "3", "WORLD_SIZE": "4", "LOCAL_RANK": local_rank}.items():
        monkeypatch.setenv(name, value)
    with pytest.raises(UserError) as caught, once_per_host():
        raise UserError("bad flag")
    assert caught.type is kind


def test_a_start_that_hangs_ends_with_the_likely_causes(tmp_path):
    env = rank_environments(2)[1] | {"LOCAL_RANK": "0"}  # rank 0 never starts
    status, output = run_apart(["pretrain", *flags(startup_timeout=1)], env, tmp_path)
    assert status == 2
    assert "The 2 ranks did not connect within 1 s" in output
    assert all(cause in output for cause in ("firewall", "GLOO_SOCKET_IFNAME", "NCCL_P2P_DISABLE"))


def test_a_port_that_is_taken_is_named(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        status, output = run_apart(
            ["pretrain", *flags()], rank_environments(2)[0] | {"MASTER_PORT": str(port)}, tmp_path
        )
    assert status == 2 and f"Port {port} is taken" in output


@pytest.mark.parametrize(("module", "status"), [("dsvideo.plan.cost.speed", 1), ("deepspeed.comm", 0)])
def test_only_our_own_deprecations_end_a_launched_rank(module, status):
    code = f"import warnings; warnings.warn_explicit('old', DeprecationWarning, 'file.py', 1, {module!r})"
    assert subprocess.run([sys.executable, "-c", code], env=rank_environments(1)[0]).returncode == status
