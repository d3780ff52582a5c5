"""Check the installation and, under a launcher, the network between the ranks. Exits 1 if training would fail."""

import json
import os
import sys
import textwrap
import time
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from dataclasses import asdict
from typing import Annotated, TextIO

from pydantic import Field

from dsvideo.cli.flags import Parser
from dsvideo.doctor.examine import examine
from dsvideo.doctor.findings import Report
from dsvideo.settings.values import Seconds, Section, setting


class DoctorOptions(Section):
    startup_timeout: Annotated[Seconds, Field(le=86400)] = setting(60.0, "seconds to wait for the ranks to connect")


def main(argv: list[str]) -> int:
    options, flags = Parser("doctor", __doc__, json=True).read(DoctorOptions, argv)

    with _stdout_to_ourselves() as out:

        def show(report: Report) -> None:
            if report.speaks:
                print(_as_json(report) if flags["json"] else _as_text(report), file=out, flush=True)

        report = examine(options.startup_timeout, show)
    if not report.ok and not report.speaks:
        time.sleep(3)  # Launchers kill every rank when one fails, so let the one that reports go first.
    return 0 if report.ok else 1


@contextmanager
def _stdout_to_ourselves() -> Iterator[TextIO]:
    """Standard output, while all that DeepSpeed and NCCL would write there goes to standard error."""
    sys.stdout.flush()
    with os.fdopen(os.dup(1), "w") as out, redirect_stdout(sys.stderr):
        os.dup2(2, 1)
        try:
            yield out
        finally:
            os.dup2(out.fileno(), 1)


def _as_json(report: Report) -> str:
    fields = asdict(report)
    del fields["speaks"]
    return json.dumps({"ok": report.ok, **fields})


def _as_text(report: Report) -> str:
    width = max(map(len, report.checks))
    lines = [", ".join(f"{name} {version}" for name, version in report.versions.items() if version)]
    for name, finding in report.checks.items():
        lines.append(f"{finding.status:<8} {name:<{width}}  {finding.detail}")
        if finding.fix:
            lines.append(textwrap.indent(finding.fix, " " * (width + 11)))
    return "\n".join([*lines, "Ready to train." if report.ok else "Training would fail."])
