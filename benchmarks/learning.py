"""Does it learn on real videos, and at what cost? `few_videos` in five folds, with the command that a user would run.

    python -m benchmarks.learning DATA TABLE COLUMN [--output_dir FOLDER] [SETTING=VALUE ...]

The clips lie in class folders below DATA. The first column of TABLE names them, and its COLUMN gives their groups.
The first run has an empty cache. The second has one label changed, as after a correction, and a new run folder.
CPU time is that of the command and of its decoding workers.
"""

import argparse
import csv
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from huggingface_hub.constants import HF_HOME

from dsvideo.system.run_files import EVALUATION


def clips(data, table, column):
    with table.open(newline="") as file:
        heading, *rows = csv.reader(file, delimiter="\t" if table.suffix == ".tsv" else ",")
    groups = {(table.parent / row[0]).resolve(): row[heading.index(column)] for row in rows}
    return [(path, path.parent.name, group) for path, group in groups.items() if path.is_relative_to(data.resolve())]


def with_another_label(rows):
    (path, label, group), *others = rows
    return [(path, next(other for _, other, _ in others if other != label), group), *others]


def cross_validate(rows, run, flags):
    """The pooled evaluation, and the CPU minutes. Runs that lie side by side share their cache."""
    listed = run.with_suffix(".csv")
    with listed.open("w", newline="") as file:
        csv.writer(file).writerows([("path", "label", "group"), *rows])
    command = [sys.executable, "-m", "dsvideo", "finetune", "--recipe", "few_videos", "--folds", "5"]
    command += ["--data_path", listed, "--group_by", "group", "--output_dir", run, *flags]
    variables = os.environ | {"XDG_CACHE_HOME": str(run.parent / "cache"), "HF_HOME": HF_HOME}
    before = os.times()
    with run.with_suffix(".log").open("w") as log:
        subprocess.run(command, env=variables, stdout=log, check=True)
    after = os.times()
    seconds = after.children_user + after.children_system - before.children_user - before.children_system
    return json.loads((run / EVALUATION).read_text()), seconds / 60


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("table", type=Path)
    parser.add_argument("column")
    parser.add_argument("settings", nargs="*", metavar="SETTING=VALUE")
    parser.add_argument("--output_dir", type=Path, help="a new folder that keeps the runs, their logs and their cache")
    args = parser.parse_intermixed_args()
    rows, flags = clips(args.data, args.table, args.column), [f"--{setting}" for setting in args.settings]

    print("| | clips | groups | top-1 | by fold | largest class | CPU minutes |\n|---|--:|--:|--:|---|--:|--:|")
    with tempfile.TemporaryDirectory() as scratch:
        folder = (args.output_dir or Path(scratch, "runs")).resolve()
        folder.mkdir(parents=True)
        for name, listed in {"first": rows, "corrected": with_another_label(rows)}.items():
            scores, minutes = cross_validate(listed, folder / name, flags)
            folds = ", ".join(f"{fold['top1']:.0f}" for fold in scores["folds"])
            cells = "{videos} | {groups} | {top1:.1f} | {} | {majority_top1:.1f}".format(folds, **scores)
            print(f"| {name} | {cells} | {minutes:.1f} |", flush=True)


if __name__ == "__main__":
    main()
