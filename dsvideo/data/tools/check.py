"""Decides what is wrong with a data set, what to advise, and which videos a clean list keeps."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from itertools import compress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from dsvideo.data.decode.read import MISSING
from dsvideo.data.lists.write import write_rows
from dsvideo.data.splits.read import Splits
from dsvideo.data.tools.survey import Survey, survey
from dsvideo.system import manifest
from dsvideo.system.outputs import Outputs, claiming

NAMED_IN_A_NOTE = 3
RATE_TOLERANCE = 1.1  # Rates within this ratio, such as 24 and 25, count as one.


class Problem(NamedTuple):
    kind: str
    split: str
    place: int
    reason: str


class Check:
    """One run of `dsvideo check`. `clean_list` names the training list, and the others are put beside it."""

    def __init__(self, splits: Splits, decoder: str, clean_list: Path | None = None) -> None:
        parts = {"train": splits.train, "val": splits.val, "test": splits.test}
        self.indexes = {split: index for split, index in parts.items() if index is not None}
        self.videos = sum(map(len, self.indexes.values()))
        self._list_notes = list(dict.fromkeys([*splits.notes, *(splits.test.notes if splits.test else ())]))
        self._decoder = decoder
        self._claimed: dict[str, Path] = {}
        if clean_list is not None:
            self._claimed = {split: clean_list.with_stem(f"{clean_list.stem}_{split}") for split in parts}
            self._claimed["train"] = clean_list
        self.clean_lists = {split: path for split, path in self._claimed.items() if split in self.indexes}
        self._surveys: dict[str, Survey] = {}
        self._problems: list[Problem] = []

    def claim_clean_lists(self) -> AbstractContextManager[Outputs]:
        """Enter this first, so that nobody learns after hours of reading that the lists cannot be written."""
        sources = [source for index in self.indexes.values() for source in index.sources]
        # A list that an earlier check wrote for a split that is gone would pass for a part of the new ones.
        stale = [path for path in self._claimed.values() if path.name in manifest.read(path.parent, "check")]
        paths = list(dict.fromkeys([*self.clean_lists.values(), *stale]))
        return claiming("check", paths, inputs=sources, flag="--write_clean")

    def run(self, workers: int, advance: Callable[[int], None]) -> None:
        self._surveys = survey(self.indexes, self._decoder, workers, advance)
        self._problems = list(_find_problems(self._surveys))

    def report(self, global_batch: int | None) -> dict[str, Any]:
        counts = Counter(problem.kind for problem in self._problems)
        return {
            "videos": self.videos,
            "unreadable": counts["unreadable"] + counts["missing"],
            "missing": counts["missing"],
            "misread": counts["misread"],
            "duplicates": counts["same_path"] + counts["other_label"] + counts["same_content"],
            "overlap": counts["overlap"],
            "global_batch": global_batch,
            "updates_per_epoch": global_batch and len(self.indexes["train"]) // global_batch,
            "splits": {split: part.summary() for split, part in self._surveys.items()},
            "problems": [
                {"kind": kind, "split": split, "path": self.indexes[split][place].path, "reason": reason}
                for kind, split, place, reason in self._problems
            ],
            "notes": [*self._list_notes, *_advice(list(self._surveys.values()))],
        }

    def write_clean_lists(self, outputs: Outputs) -> None:
        """Shared footage leaves the training set only, so that accuracy stays comparable with other people's."""
        for split, path in self.clean_lists.items():
            index = self.indexes[split]
            clean = np.ones(len(index), bool)
            # Two labels for one range add up, or only the user can say which is right.
            left_out = [place for kind, part, place, _ in self._problems if part == split and kind != "other_label"]
            clean[left_out] = False
            with outputs.open(path) as file:
                write_rows(file, path.parent, index.select(clean), split=split if len(self.indexes) > 1 else None)


def _find_problems(surveys: dict[str, Survey]) -> Iterator[Problem]:
    for split, part in surveys.items():
        for place, reason in sorted(part.unreadable.items()):
            yield Problem("missing" if reason == MISSING else "unreadable", split, place, reason)
        for place, path in enumerate(part.index.paths()):
            recording = part.recordings.get(path)
            if recording is not None and recording.misread:
                yield Problem("misread", split, place, recording.misread)
        for place, first in part.repeats().items():
            yield _repeat(part, split, place, first)
    for split, name in (("val", "validation"), ("test", "the test split")):
        if other := surveys.get(split):
            for place, place_there in surveys["train"].shared_with(other).items():
                yield Problem("overlap", "train", place, f"{name} has it as {other.index[place_there].path}")


def _repeat(part: Survey, split: str, place: int, first: int) -> Problem:
    video, earlier = part.index[place], part.index[first]
    same_label = part.label(place) == part.label(first)
    if video.path == earlier.path:
        kind, reason = "same_path" if same_label else "other_label", "repeats an earlier entry"
    else:
        kind, reason = "same_content", f"a copy of {earlier.path}"
    if not same_label:
        reason += ", with another label"
    return Problem(kind, split, place, reason)


def _advice(surveys: list[Survey]) -> Iterator[str]:
    recordings = {path: part.recordings[path] for part in surveys for path in sorted(part.recordings)}
    yield from _rate_advice(surveys)

    slow = [f'"{path}" ({recording.slow})' for path, recording in recordings.items() if recording.slow]
    if slow:
        yield f"Clips are slow to read from {_some(slow)}. dsvideo prepare writes copies in which they are fast."

    others = [f'"{path}/{recording.other_image}"' for path, recording in recordings.items() if recording.other_image]
    if others:
        yield f"Some folders hold images that are not taken as their frames. One of each: {_some(others)}."

    overhanging = [path for part in surveys for path in compress(part.index.paths(), part.parts["overhangs"])]
    if overhanging:
        names = _some([f'"{path}"' for path in dict.fromkeys(overhanging)])
        yield f"Ranges that run past the end of their recording stop there: {len(overhanging):,} in {names}."

    if unclocked := [f'"{path}"' for path, recording in recordings.items() if not recording.fps]:
        yield f"No frame rate is stated in {_some(unclocked)}, so their seconds are a guess. Give --recorded_fps."


def _rate_advice(surveys: list[Survey]) -> Iterator[str]:
    rates = sum((part.frame_rates() for part in surveys), Counter[float]())
    if rates and max(rates) > RATE_TOLERANCE * min(rates):
        commonest = max(rates, key=lambda rate: (rates[rate], rate))
        yield (
            f"Frame rates range from {min(rates):g} to {max(rates):g}, so clips span different times. "
            f"Train with --fps {max(1, round(commonest))} to give them all the same."
        )


def _some(names: Sequence[str]) -> str:
    shown = ", ".join(names[:NAMED_IN_A_NOTE])
    more = len(names) - NAMED_IN_A_NOTE
    return f"{shown} and {more:,} more" if more > 0 else shown
