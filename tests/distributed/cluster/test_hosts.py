"""Training on two hosts that share the code and the videos, but not the run folder."""

import shutil
import sys

import pytest

from dsvideo.cli import main
from dsvideo.plan.explain.command import for_remote_shell
from tests.distributed.cluster.hosts import PATH, outcomes, require, start_ranks
from tests.ranks import ROOT
from tests.train.runs import assert_same_run, flags, metrics, wait_for

SCRIPT = [ROOT / "launch/pretrain.py", "--deepspeed_config", ROOT / "ds_configs/zero3.json"]

# A rank in a collective that never returns, which is how NCCL takes the loss of another.
STUCK = """
import os, threading
from dsvideo.distributed.lifeline import Lifeline
from dsvideo.distributed.world import join

Lifeline.PROBE_SECONDS = Lifeline.GRACE_SECONDS = 1
with join():
    print(os.getpid(), flush=True)
    threading.Event().wait()
"""


@pytest.fixture(scope="module")
def alone(videos, tmp_path_factory):
    folder = tmp_path_factory.mktemp("alone")
    assert main(["pretrain", *flags(data_path=videos / "train", output_dir=folder)]) == 0
    return folder


@pytest.fixture
def ssh(hosts, tmp_path):
    require("sshd", "ssh", "ssh-keygen", "pdsh")
    key = tmp_path / "key"
    hosts[0].run("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", key)
    (tmp_path / "ssh_config").write_text(
        f"IdentityFile {key}\nIdentitiesOnly yes\nStrictHostKeyChecking no\n"
        "UserKnownHostsFile /dev/null\nLogLevel ERROR\n"
    )
    (tmp_path / "sshd_config").write_text(
        f"HostKey {key}\nAuthorizedKeysFile {key}.pub\nStrictModes no\nPasswordAuthentication no\n"
        f"SetEnv HOME={tmp_path}\n"  # or the shell runs root's own start-up files
    )
    (tmp_path / ".deepspeed_env").write_text("DS_ACCELERATOR=cpu\nOMP_NUM_THREADS=1\n")
    for host in hosts:
        host.run("mkdir", "/run/sshd")
        host.run("mount", "--bind", "ssh_config", "/etc/ssh/ssh_config")
        host.run(shutil.which("sshd", path=PATH), "-f", tmp_path / "sshd_config")
        wait_for(lambda host=host: ":22 " in host.run("ss", "-ltn"))


def test_over_ssh_with_unequal_slots(hosts, ssh, alone, videos, tmp_path):
    (tmp_path / "hosts").write_text("node1 slots=2\nnode2 slots=1\n")
    # Two names that a shell or pdsh would change, one of them with a space.
    run, data = "run(2);$HOME'%n", 'my "videos" `id` $HOME\\ 5%h'
    (tmp_path / data).symlink_to(videos / "train")
    words = map(for_remote_shell, flags(data_path=data, output_dir=f"local/{run}"))
    output = hosts[0].run("deepspeed", "--hostfile", "hosts", *SCRIPT, *words)
    assert_same_run(hosts[0].local / run, alone)
    assert output.count("exits successfully") == 3
    assert output.count("Done.") == 1
    assert not list(hosts[1].local.iterdir())


def test_hosts_that_differ_get_one_message_and_no_update(hosts, videos, tmp_path):
    files = sorted(videos.glob("train/*/*.mp4"))
    for host, order in zip(hosts, (files, files[:-1] + files[:1]), strict=True):  # equally long
        (host.local / "train.csv").write_text("".join(f"{file} 0\n" for file in order))
    commands = [
        ["dsvideo", "pretrain", *flags(data_path="local/train.csv", output_dir="local/run", seed=seed)]
        for seed in (1, 2)
    ]
    (first, said), second = outcomes(start_ranks(hosts, commands, tmp_path), tmp_path)
    assert (first, second) == (2, (2, ""))
    (line,) = said.splitlines()
    assert all(part in line for part in ("The ranks differ", "seed", "fingerprint", "rank 1 on node2"))
    assert not metrics(hosts[0].local / "run")


def test_a_host_that_dies_in_training_is_named(hosts, videos, tmp_path):
    command = ["dsvideo", "pretrain", *flags(data_path=videos / "train", output_dir="local/run", epochs=100_000)]
    ranks = start_ranks(hosts, [command] * 2, tmp_path)
    wait_for(lambda: metrics(hosts[0].local / "run") or ranks[0].poll() is not None)
    hosts[1].halt()
    status, said = outcomes(ranks, tmp_path)[0]
    assert status == 2, said
    assert "error: Rank 1 on node2 has died" in said
    assert "Traceback" not in said


def start_stuck(hosts, folder):
    """The ranks, and their process numbers on their hosts."""
    ranks = start_ranks(hosts, [[sys.executable, "-c", STUCK]] * len(hosts), folder)
    logs = [folder / f"{rank}.log" for rank in range(len(hosts))]
    wait_for(lambda: all(log.read_text().endswith("\n") for log in logs))
    return ranks, [int(log.read_text()) for log in logs]


def test_ranks_stuck_in_a_collective_end_when_another_dies(hosts, tmp_path):
    ranks, pids = start_stuck([hosts[0], hosts[1], hosts[1]], tmp_path)
    hosts[1].run("bash", "-c", f"kill -9 {pids[2]}")
    for status, said in outcomes(ranks, tmp_path)[:2]:
        assert status == 2
        assert "error: Rank 2 on node2 has died" in said


def test_ranks_stuck_in_a_collective_end_when_the_cable_is_pulled(hosts, tmp_path):
    ranks, _ = start_stuck(hosts, tmp_path)
    hosts[1].run("ip", "link", "set", "eth0", "down")
    for (status, said), other in zip(outcomes(ranks, tmp_path), ("Rank 1 on node2", "Rank 0 on node1"), strict=True):
        assert status == 2
        assert f"error: {other} has died or cannot be reached" in said
