"""What a model has learnt from, so that no score mixes it in. Weights carry this record, and it holds no names."""

import hashlib
import json
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
from pydantic import BaseModel

from dsvideo.data.footage import Footage
from dsvideo.data.index import VideoIndex
from dsvideo.data.recordings import leaves_gaps
from dsvideo.data.splits.groups import group_spelling
from dsvideo.data.tables.headings import find_heading, plain
from dsvideo.errors import UserError

FORMAT_VERSION = 1
_MOST_GROUPS = 1000  # A column with more values is recorded only if --group_by names it.


class _Stored(BaseModel):
    format_version: int
    labelled: str = ""
    unlabelled: str = ""
    groups: list[str] = []
    complete: bool = True
    gaps: bool = False


@dataclass(frozen=True)
class Provenance:
    labelled: Footage = field(default_factory=Footage)
    unlabelled: Footage = field(default_factory=Footage)
    groups: frozenset[str] = frozenset()  # Hashes of the labelled videos' cells, such as their subjects.
    complete: bool = True  # False if some training with labels left no record.
    gaps: bool = False  # The last labelled videos were ranges, and the time between them was not shown.

    def __or__(self, other: "Provenance") -> "Provenance":
        seen = (self.labelled | other.labelled, self.unlabelled | other.unlabelled, self.groups | other.groups)
        return Provenance(*seen, self.complete and other.complete)

    def after(self, index: VideoIndex, with_labels: bool, group_by: str | None = None) -> Self:
        """The record once a model has trained on `index` too."""
        if not with_labels:
            return replace(self, unlabelled=self.unlabelled | Footage(index.stretches))
        groups = set(self.groups)
        for heading, column in index.columns.items():
            cells, _ = column.distinct()
            if len(cells) <= _MOST_GROUPS or heading == find_heading(group_by or "", index.columns):
                groups.update(_hashes(heading, cells))
        gaps = index.label_kind != "events" and leaves_gaps(index)
        return replace(self, labelled=self.labelled | Footage(index.stretches), groups=frozenset(groups), gaps=gaps)

    def trained_on(self, index: VideoIndex) -> np.ndarray:
        """Which labelled videos show a moment that the model has seen with a label."""
        return index.has_truth & self.labelled.overlaps(index.stretches)

    def caveats(self, index: VideoIndex, group_by: str | None) -> list[str]:
        """What a reader of scores on `index` must know, although none of it was trained on with a label."""
        unseen = index.has_truth & ~self.trained_on(index)
        counts = {
            "come from recordings of which other parts were trained on": self.labelled.shares_recording(
                index.stretches
            ),
            "were pretrained on, without their labels": self.unlabelled.overlaps(index.stretches),
        }
        if heading := find_heading(group_by or "", index.columns):
            cells, codes = index.columns[heading].distinct()
            shared = np.array([value in self.groups for value in _hashes(heading, cells)])
            counts[f"share their {heading} with videos that were trained on"] = shared[codes]
        scored = f"of the {index.count(index.has_truth):,} scored videos"
        lines = [
            f"{count:,} {scored} {text}." for text, rows in counts.items() if (count := index.count(rows & unseen))
        ]
        if not self.complete:
            lines.append(
                "These weights have no full record of what they were trained on, which may include these videos."
            )
        return lines

    def stored(self) -> str:
        return _Stored(
            format_version=FORMAT_VERSION,
            labelled=self.labelled.packed(),
            unlabelled=self.unlabelled.packed(),
            groups=sorted(self.groups),
            complete=self.complete,
            gaps=self.gaps,
        ).model_dump_json()

    @classmethod
    def from_stored(cls, text: object, source: object) -> Self:
        try:
            stored = _Stored.model_validate(json.loads(str(text)))
            if stored.format_version > FORMAT_VERSION:
                raise UserError(f"{source} is from a newer dsvideo. Upgrade dsvideo.")
            labelled, unlabelled = Footage.unpacked(stored.labelled), Footage.unpacked(stored.unlabelled)
            return cls(labelled, unlabelled, frozenset(stored.groups), stored.complete, stored.gaps)
        except (ValueError, RecursionError):
            raise UserError(f"The record of what {source} was trained on is damaged. Copy the file again.") from None


def _hashes(heading: str, cells: Iterable[str]) -> list[str]:
    texts = (f"{plain(heading)}\0{group_spelling(cell)}" for cell in cells)
    return [hashlib.sha256(text.encode(errors="surrogateescape")).hexdigest()[:12] for text in texts]
