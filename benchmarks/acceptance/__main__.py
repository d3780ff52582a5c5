"""The steps, their share of the time, and the report."""

import argparse
import json
import os
import platform
import sys
import tempfile
import time
from dataclasses import asdict
from importlib import metadata
from pathlib import Path

import torch
import torch._dynamo  # DeepSpeed imports this, so importing it before the forks saves every check two seconds.

from benchmarks import acceptance
from benchmarks.acceptance import memory, runs, speed, updates
from benchmarks.acceptance.check import Bench, Check, judged, run_apart
from dsvideo.distributed.device import find_device
from dsvideo.system.files import write_text
from dsvideo.system.host import available_cores


def describe_machine(bench):
    device = find_device()
    figures = {
        "device": torch.cuda.get_device_name(device) if device.type == "cuda" else "cpu",
        "cores": available_cores(),
        "python": platform.python_version(),
        "torch": torch.__version__,
        "deepspeed": metadata.version("deepspeed"),
    }
    return judged(figures, {"There is no GPU. Give --tiny to run without one.": device.type == "cuda" or bench.tiny})


# Each step must end within its share of the time limit, plus whatever the steps before it have left over.
STEPS = [
    (0.04, [Check("the machine", describe_machine)]),
    (0.14, [Check("the README's command", runs.readme_command)]),
    (0.09, updates.CHECKS),
    (0.28, memory.CHECKS),
    (0.28, speed.CHECKS),
    (0.09, runs.RESUMES),
    (0.08, [Check("V-JEPA 2, frozen", runs.frozen_vjepa2), Check("V-JEPA 2, tuned", runs.tuned_vjepa2)]),
]


class Report:
    """A JSON file and a table, both brought up to date with each result."""

    def __init__(self, path, tiny):
        self.path = path
        self.rows = []
        self._tiny = tiny
        print("| step | check | result | seconds | details |\n|--:|---|---|--:|---|", flush=True)

    def add(self, step, check, result, seconds):
        self.rows.append({"step": step, "check": check.name, **asdict(result), "seconds": round(seconds, 1)})
        write_text(self.path, json.dumps({"format_version": 1, "tiny": self._tiny, "results": self.rows}, indent=1))
        figures = ", ".join(f"{name} {_shown(value)}" for name, value in result.figures.items())
        details = f"{result.reason} {figures}".strip()
        print(f"| {step} | {check.name} | {result.status} | {seconds:.0f} | {details} |", flush=True)

    def passed(self):
        return {row["check"]: row["figures"] for row in self.rows if row["status"] == "passed"}


def _shown(value):
    return f"{value:.4g}" if isinstance(value, float) else str(value)


def parse():
    parser = argparse.ArgumentParser(
        "python -m benchmarks.acceptance",
        description=acceptance.__doc__,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--tiny", action="store_true", help="use tiny models, which need no GPU")
    parser.add_argument("--minutes", type=float, default=9, help="the time limit (default: 9)")
    parser.add_argument(
        "--output", type=Path, default="acceptance.json", help="default: acceptance.json, with a .log file beside it"
    )
    return parser.parse_args()


def main():
    args = parse()
    os.environ["CUDA_VISIBLE_DEVICES"] = os.environ.get("CUDA_VISIBLE_DEVICES", "0").split(",")[0]
    os.environ["HF_HUB_OFFLINE"] = "1"
    log = args.output.with_suffix(".log")
    log.parent.mkdir(parents=True, exist_ok=True)
    log.write_text("")
    report = Report(args.output, args.tiny)
    deadline = time.monotonic()
    for step, (share, checks) in enumerate(STEPS):
        deadline += 60 * args.minutes * share
        for check in checks:
            began = time.monotonic()
            with tempfile.TemporaryDirectory() as scratch:
                bench = Bench(args.tiny, Path(scratch), report.passed())
                result = run_apart(check, bench, log, deadline - began)
            report.add(step, check, result, time.monotonic() - began)
            if step == 0 and result.status == "failed":  # Without a usable device, every check would fail alike.
                return 2
    unproven = [row for row in report.rows if row["status"] in ("failed", "out of time")]
    print(f"\n{len(report.passed())} of {len(report.rows)} checks passed. See {args.output} and {log}.")
    return 1 if unproven else 0


if __name__ == "__main__":
    sys.exit(main())
