"""Decides what is wrong with a data set, what to advise, and which videos a clean list keeps."""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterator
from contextlib import AbstractContextManager
from itertools import compress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from dsvideo.data.decode.read import MISSING
from dsvideo.data.footage import Footage
from dsvideo.data.lists.write import write_rows
from dsvideo.data.splits.read import Splits
from dsvideo.data.texts import some
from dsvideo.data.tools.survey import Survey, survey
from dsvideo.data.video import NO_LABEL
from dsvideo.system import manifest
from dsvideo.system.outputs import Outputs, claiming

RATE_TOLERANCE = 1.1  # Rates within this ratio, such as 24 and 25, count as one.


class Fault(NamedTuple):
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
        self._problems: list[Fault] = []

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


def _find_problems(surveys: dict[str, Survey]) -> Iterator[Fault]:
    for split, part in surveys.items():
        for place, reason in sorted(part.unreadable.items()):
            yield Fault("missing" if reason == MISSING else "unreadable", split, place, reason)
        for place, path in enumerate(part.index.paths()):
            recording = part.recordings.get(path)
            if recording is not None and recording.misread:
                yield Fault("misread", split, place, recording.misread)
        yield from _repeats(part, split)
    for split, name in (("val", "validation"), ("test", "the test split")):
        if split in surveys:
            train, other = surveys["train"].index, surveys[split].index
            shared = other.select(Footage(train.stretches).overlaps(other.stretches))
            paths = dict(zip(shared.stretches["key"], shared.paths(), strict=True))
            for place in np.flatnonzero(Footage(shared.stretches).overlaps(train.stretches)).tolist():
                yield Fault("overlap", "train", place, f"{name} has it as {paths[train.stretches['key'][place]]}")


def _repeats(part: Survey, split: str) -> Iterator[Fault]:
    """The rows that have the path or the content of an earlier one, and the same range."""
    firsts: dict[Hashable, dict[Hashable, str]] = defaultdict(dict)  # The first path of some footage with each label.
    for place, video in enumerate(part.index):
        content = part.recordings[video.path].origin if video.path in part.recordings else video.path
        earlier = firsts[content, video.start, video.total, video.start_time, video.end_time]
        # A label of another kind may be in any of the other cells.
        label = tuple(part.index.other_cells(place)) if video.label == NO_LABEL else video.label
        if earlier:
            path = earlier.get(label) or next(iter(earlier.values()))
            kind, reason = "same_path" if label in earlier else "other_label", "repeats an earlier entry"
            if path != video.path:
                kind, reason = "same_content", f"a copy of {path}"
            yield Fault(kind, split, place, reason if label in earlier else f"{reason}, with another label")
        earlier.setdefault(label, video.path)


def _advice(surveys: list[Survey]) -> Iterator[str]:
    recordings = {path: part.recordings[path] for part in surveys for path in sorted(part.recordings)}
    rates = sum((part.frame_rates() for part in surveys), Counter[float]())
    if rates and max(rates) > RATE_TOLERANCE * min(rates):
        commonest = max(rates, key=lambda rate: (rates[rate], rate))
        yield (
            f"Frame rates range from {min(rates):g} to {max(rates):g}, so clips span different times. "
            f"Train with --fps {max(1, round(commonest))} to give them all the same."
        )
    if slow := [f'"{path}" ({recording.slow})' for path, recording in recordings.items() if recording.slow]:
        yield f"Clips are slow to read from {some(slow, '')}. dsvideo prepare writes copies in which they are fast."
    if others := [f"{path}/{name}" for path, recording in recordings.items() for name in recording.other_images]:
        yield f"Some folders hold images that are not taken as their frames. One of each: {some(others)}."
    if overhanging := [path for part in surveys for path in compress(part.index.paths(), part.parts["overhangs"])]:
        names = some(list(dict.fromkeys(overhanging)))
        yield f"Ranges that run past the end of their recording stop there: {len(overhanging):,} in {names}."
    if unclocked := [path for path, recording in recordings.items() if not recording.fps]:
        yield f"No frame rate is stated in {some(unclocked)}, so their seconds are a guess. Give --recorded_fps."
