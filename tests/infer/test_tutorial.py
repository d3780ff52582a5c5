"""The tutorial's own commands, from an annotation tool's export to the totals of a new recording."""

import csv
import json
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from tests.ranks import environment
from tests.train.runs import run_apart

TUTORIAL = Path(__file__).resolve().parents[2] / "docs/tutorial.md"
STEP_SECONDS = 0.334


def rows(path):
    with Path(path).open(newline="") as file:
        return list(csv.DictReader(file))


def test_the_tutorial_finds_the_events_of_a_new_recording_to_within_a_step(dsvideo):
    text = TUTORIAL.read_text()
    commands = [line for block in re.findall(r"```bash\n(.*?)```", text, re.DOTALL) for line in block.splitlines()]
    for program, *words in map(shlex.split, commands):
        if program == "python":
            subprocess.run([sys.executable, *words], check=True)
        elif words[0] == "finetune":  # Training changes the process that it runs in.
            status, printed = run_apart(words, environment(), Path.cwd())
            assert status == 0, printed
        else:
            status, printed = dsvideo(*words)
            assert status == 0 and "warning" not in printed, printed
    assert re.search(r"```csv\n(.*?)```", text, re.DOTALL)[1] in Path("footage/events.csv").read_text()

    evaluation = json.loads(Path("run/evaluation.json").read_text())
    assert evaluation["f1_at_50"] > 90 and evaluation["majority_f1_at_50"] < 20
    assert Path("report.html").read_text().count('class="recording"') == evaluation["videos"] == 6

    truth = [(row["Behavior"], float(row["Start (s)"]), float(row["Stop (s)"])) for row in rows("new/events.csv")]
    assert sum(end - start for _, start, end in truth) < 50  # The rest of the minute is background.
    for event, (label, *times) in zip(rows("timeline/events.csv"), truth, strict=True):
        assert event["label"] == label
        assert [float(event["start"]), float(event["end"])] == pytest.approx(times, abs=STEP_SECONDS)
    for total in rows("timeline/totals.csv"):
        lengths = [end - start for label, start, end in truth if label == total["label"]]
        assert int(total["bouts"]) == len(lengths)
        assert float(total["seconds"]) == pytest.approx(sum(lengths), abs=2 * STEP_SECONDS * len(lengths))
