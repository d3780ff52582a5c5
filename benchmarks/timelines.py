"""Timelines: how well the recipe does in five folds, and how `predict` grows with a recording.

    python -m benchmarks.timelines scores EVENTS.csv
    python -m benchmarks.timelines clips EVENTS.csv --release FOLDER
    python -m benchmarks.timelines length

`scores` starts from an empty cache. `clips` is what came before timelines: in the same folds, the dsvideo whose source
is in FOLDER trains `few_videos` on the ranges, with the time between them as a class, and predicts each recording.
"""

import argparse
import csv
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from dsvideo.data.recordings import event_classes, read_recordings
from dsvideo.data.splits.read import Holdout, read_splits
from dsvideo.data.tools.synthetic import write_recordings
from dsvideo.scores.timeline import TIMELINE, Compared, Scorer
from dsvideo.settings.reading import Reading

FOLDS = 5
BACKGROUND = "background"


def dsvideo(*words, folder, **variables):
    """Runs a command. Gives its minutes, its CPU minutes with the workers', and its largest process in megabytes."""
    began, command = time.monotonic(), [sys.executable, "-m", "dsvideo", *map(str, words)]
    process = subprocess.Popen(command, cwd=folder, env=os.environ | variables, stdout=subprocess.DEVNULL)
    _, status, used = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"{' '.join(command)} failed.")
    return (time.monotonic() - began) / 60, (used.ru_utime + used.ru_stime) / 60, used.ru_maxrss / 1000


def scores(events, folder):
    words = ["finetune", "--recipe", "timeline", "--data_path", events, "--folds", FOLDS, "--output_dir", "run"]
    models = os.environ.get("HF_HOME", str(Path.home() / ".cache/huggingface"))
    minutes, cpu_minutes, _ = dsvideo(*words, folder=folder, XDG_CACHE_HOME=str(folder / "cache"), HF_HOME=models)
    print(*TIMELINE.describe(json.loads((folder / "run/evaluation.json").read_text())), sep="\n")
    print(f"{minutes:.1f} minutes, {cpu_minutes:.1f} CPU minutes")


def clips(events, release, folder):
    parts, cpu_minutes = [], 0
    for fold in range(1, FOLDS + 1):
        splits = read_splits([events], Reading(label_kind="events"), Holdout(fold=f"{fold}/{FOLDS}"))
        classes, held_out = event_classes(splits.train), read_recordings(splits.val)
        with (folder / f"{fold}.csv").open("w", newline="") as file:
            csv.writer(file).writerows([("path", "start_time", "end_time", "label"), *_ranges(splits.train, classes)])
        paths = [splits.val[recording.row].path for recording in held_out]
        for words in (
            ["finetune", "--recipe", "few_videos", "--data_path", f"{fold}.csv", "--output_dir", fold],
            ["predict", "--weights", fold, "--data_path", *paths, "--output_dir", f"{fold}.out"],
        ):
            cpu_minutes += dsvideo(*words, folder=folder, PYTHONPATH=str(release))[1]
        with (folder / f"{fold}.out/timeline.csv").open(newline="") as file:
            windows = list(csv.DictReader(file))
        for path, recording in zip(paths, held_out, strict=True):
            columns = ("start", "end", *classes, BACKGROUND)
            table = np.array([[float(row[key]) for key in columns] for row in windows if row["path"] == path])
            present = table[:, 2:].argmax(axis=1)[:, None] == np.arange(len(classes))
            part = Compared.of(recording, table[:, 0], table[:, 1], table[:, 2:-1], present)
            parts.append(part._replace(rows=np.full_like(part.rows, len(parts))))
    print(*TIMELINE.describe(Scorer(Compared.joined(parts)).scores()), f"{cpu_minutes:.1f} CPU minutes", sep="\n")


def _ranges(index, classes):
    for recording in read_recordings(index):
        path, reached = index[recording.row].path, recording.start
        bouts = [(*bout, name) for name, bouts in zip(classes, recording.bouts, strict=True) for bout in bouts.tolist()]
        for start, end, name in [*sorted(bouts), (recording.end, recording.end, None)]:
            if start - reached > 0.2:
                yield path, reached, start, BACKGROUND
            if name:
                yield path, start, end, name
            reached = max(reached, end)


def length(folder):
    write_recordings(folder / "train", 4, seconds=30, size=32, pauses=True)
    words = ["--data_path", "train/events.csv", "--output_dir", "run", "--epochs", 10]
    dsvideo("finetune", "--recipe", "timeline_demo", *words, folder=folder)
    print("| minutes of footage | CPU seconds | peak MB |\n|--:|--:|--:|")
    for minutes in (1, 10, 100):
        write_recordings(folder / str(minutes), 1, seconds=60 * minutes, size=32, pauses=True)
        words = ["--data_path", f"{minutes}/recording_000.mp4", "--output_dir", f"{minutes}.out"]
        _, cpu_minutes, peak = dsvideo("predict", "--weights", "run", *words, folder=folder)
        print(f"| {minutes} | {60 * cpu_minutes:.1f} | {peak:.0f} |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("part", choices=["scores", "clips", "length"])
    parser.add_argument("events", nargs="?", type=lambda text: Path(text).resolve())
    parser.add_argument("--release", type=lambda text: Path(text).resolve())
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        if args.part == "scores":
            scores(args.events, Path(folder))
        elif args.part == "clips":
            clips(args.events, args.release, Path(folder))
        else:
            length(Path(folder))


if __name__ == "__main__":
    main()
