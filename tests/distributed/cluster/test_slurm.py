"""launch/slurm.sbatch on a real SLURM with two nodes, which the tests start."""

import re
import secrets
import shlex
import sys

import pytest

from tests.distributed.cluster.hosts import PATH, require, two_hosts
from tests.ranks import ROOT
from tests.train.runs import TINY, column, flags, metrics, saved, wait_for

# The nodes claim what the script asks for. Their GPU is /dev/zero, so the ranks run on the CPU.
CONFIG = """
ClusterName=test
SlurmctldHost=node1(10.0.0.1)
SlurmUser=root
StateSaveLocation={root}/state
SlurmdSpoolDir=/run/slurmd
SlurmdParameters=config_overrides
SchedulerParameters=batch_sched_delay=0,sched_interval=1
ProctrackType=proctrack/linuxproc
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU_Memory
MailProg=/bin/true
GresTypes=gpu
NodeName=node[1-2] NodeAddr=10.0.0.[1-2] CPUs=8 RealMemory=64000 Gres=gpu:1
PartitionName=all Nodes=ALL Default=YES
"""


class Slurm:
    def __init__(self, hosts, root):
        self.login, self.root, self.config = hosts[0], root, root / "slurm.conf"
        self.config.write_text(CONFIG.format(root=root))
        (root / "gres.conf").write_text("Name=gpu File=/dev/zero\n")
        (root / "munge.key").write_bytes(secrets.token_bytes(128))
        for host in hosts:
            host.run("mkdir", "/run/munge")
            host.run(
                "munged", "--force", f"--key-file={root}/munge.key", "--log-file=/run/log", "--seed-file=/run/seed"
            )
        for host, daemon in ((hosts[0], "slurmctld"), (hosts[0], "slurmd"), (hosts[1], "slurmd")):
            host.start(daemon, "-D", log=root / f"{host.name}.{daemon}.log", SLURM_CONF=self.config)
        wait_for(lambda: self.run("sinfo", "--noheader", "--format=%D %t") == "2 idle", pause=0.5)

    def run(self, *command):
        return self.login.run(*command, SLURM_CONF=self.config).strip()

    def submit(self, *words, nodes=1):
        return self.run("sbatch", "--parsable", f"--nodes={nodes}", ROOT / "launch/slurm.sbatch", *words)

    def log(self, job):
        path = self.root / f"slurm-{job}.out"
        return path.read_text() if path.exists() else ""

    def facts(self, job):
        return dict(re.findall(r"(\w+)=(\S*)", self.run("scontrol", "show", "job", job)))

    def leaves(self, job):
        """The job's state, exit status and number of restarts once it no longer runs."""
        wait_for(lambda: self.log(job), pause=0.5)
        wait_for(lambda: self.facts(job)["JobState"] not in ("RUNNING", "COMPLETING"), pause=0.5)
        facts = self.facts(job)
        return facts["JobState"], facts["ExitCode"], int(facts["Restarts"])

    def warn(self, job):
        """What the scheduler does five minutes before the time limit."""
        self.run("scancel", "--batch", "--signal=USR1", job)

    def hurry(self, job):
        """A requeued job would wait for two minutes."""
        # Not at once: a node refuses a job that starts in the second in which its last part was revoked.
        self.run("scontrol", "update", f"JobId={job}", "StartTime=now+3")
        wait_for(lambda: self.facts(job)["JobState"] != "PENDING", pause=0.5)


@pytest.fixture(scope="module")
def slurm(tmp_path_factory):
    require("munged", "slurmctld", "slurmd", "sbatch")
    root = tmp_path_factory.mktemp("slurm")
    with two_hosts(root) as hosts:
        yield Slurm(hosts, root)


def test_two_nodes_save_on_a_warning_and_requeue_until_cancelled(slurm, videos):
    name = "a run; $HOME *"
    run = slurm.login.local / name
    words = flags(data_path=videos / "train", output_dir=f"local/{name}", epochs=100_000)
    job = slurm.submit("pretrain", *words, nodes=2)

    wait_for(lambda: f"{job}.0" in slurm.run("squeue", "--steps"), pause=0.2)
    slurm.warn(job)  # while the ranks import torch
    assert slurm.leaves(job) == ("PENDING", "0:0", 1), slurm.log(job)

    early = len(metrics(run))
    slurm.hurry(job)
    wait_for(lambda: len(metrics(run)) > early)
    slurm.warn(job)
    assert slurm.leaves(job) == ("PENDING", "0:0", 2), slurm.log(job)

    done = len(metrics(run))
    slurm.hurry(job)
    wait_for(lambda: len(metrics(run)) > done)
    slurm.run("scancel", job)
    state, _, restarts = slurm.leaves(job)
    assert (state, restarts) == ("CANCELLED", 2)

    log, steps = slurm.log(job), column(run, "step")
    assert re.findall(r"Stopped after update \d+ \((\w+)\)", log) == ["SIGUSR1", "SIGUSR1", "SIGTERM"], log
    assert f"Resuming after update {done}," in log
    assert "global batch: 2 x" in log
    assert steps == list(range(1, len(steps) + 1))
    assert (run / "checkpoints" / f"step-{steps[-1]:08d}").is_dir()


def test_a_script_is_saved_requeued_and_finished(slurm, videos):
    script, run = slurm.root / "my script.py", slurm.login.local / "scripted"
    script.write_text(
        "import os, sys, dsvideo\n"
        "last = int(sys.argv[1]) if 'SLURM_RESTART_COUNT' in os.environ else None\n"
        f"settings = {TINY | {'epochs': 100_000, 'data_path': str(videos), 'output_dir': 'local/scripted'}}\n"
        "dsvideo.finetune(**settings, max_steps=last)\n"
        "print('The script went on.')\n"
    )
    job = slurm.submit(script, "1")
    wait_for(lambda: metrics(run))
    slurm.warn(job)
    assert slurm.leaves(job) == ("PENDING", "0:0", 1), slurm.log(job)
    assert "went on" not in slurm.log(job) and saved(run) == column(run, "step")[-1:]
    slurm.hurry(job)
    assert slurm.leaves(job) == ("COMPLETED", "0:0", 1), slurm.log(job)
    assert "The script went on." in slurm.log(job)


def test_a_failed_run_is_not_requeued_even_after_a_warning(slurm):
    job = slurm.submit("pretrain", *flags(data_path="nowhere", output_dir="local/failed"))
    wait_for(lambda: f"{job}.0" in slurm.run("squeue", "--steps") or slurm.log(job), pause=0.2)
    slurm.warn(job)
    assert slurm.leaves(job) == ("FAILED", "2:0", 0), slurm.log(job)
    assert "nowhere" in slurm.log(job)


# This stands for dsvideo where only the script is tested. It runs until it is warned, and notes that it was.
WAITING = """#!/usr/bin/env python3
import os, pathlib, signal
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR1])
signal.signal(signal.SIGUSR1, signal.SIG_DFL)
element = os.environ["SLURM_ARRAY_TASK_ID"]
pathlib.Path(f"started.{element}").touch()
signal.sigwait([signal.SIGUSR1])
pathlib.Path(f"warned.{element}").touch()
"""


def test_a_warning_to_one_element_of_an_array_leaves_the_others_running(slurm, tmp_path):
    (tmp_path / "dsvideo").write_text(WAITING)
    (tmp_path / "dsvideo").chmod(0o755)
    submit = ["sbatch", "--parsable", "--array=0-1", ROOT / "launch/slurm.sbatch", "pretrain"]
    array = slurm.run("env", f"PATH={tmp_path}:{PATH}", *submit)
    try:
        wait_for(lambda: len(list(slurm.root.glob("started.*"))) == 2)
        assert slurm.facts(f"{array}_1")["JobId"] == array  # The last element has the array's own number.
        slurm.warn(f"{array}_1")
        wait_for(lambda: slurm.facts(f"{array}_1")["Restarts"] == "1", pause=0.5)
        other = slurm.facts(f"{array}_0")
        assert (other["JobState"], other["Restarts"]) == ("RUNNING", "0")
        assert [path.name for path in slurm.root.glob("warned.*")] == ["warned.1"]
    finally:
        slurm.run("scancel", array)


def test_a_command_typed_in_an_interactive_shell_is_alone(slurm):
    require("script")
    code = "from dsvideo.distributed.launchers import find_place; print(find_place().size)"

    def count_ranks(name):
        return f"{shlex.join([sys.executable, '-c', code])} >>{name}"

    (slurm.root / "nested.sh").write_text(count_ranks("nested"))
    (slurm.root / "direct.sh").write_text(count_ranks("direct"))
    (slurm.root / "typed").write_text(f"{count_ranks('plain')}\nsrun --overlap bash nested.sh </dev/null\nexit\n")
    # `script` gives srun the terminal that --pty needs.
    slurm.run("bash", "-c", "script -qec 'srun -n4 --pty bash --norc' /dev/null <typed")
    slurm.run("script", "-qec", "srun -n4 --pty bash direct.sh", "/dev/null")
    sizes = {name: (slurm.root / name).read_text().split() for name in ("plain", "nested", "direct")}
    assert sizes == {"plain": ["1"], "nested": ["4"] * 4, "direct": ["4"] * 4}
