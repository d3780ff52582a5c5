"""What one list or folder holds, before it is joined with others."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self

import numpy as np

from dsvideo.data.index import EVERY_FRAME, EVERY_SECOND
from dsvideo.data.tables.table import Table
from dsvideo.data.texts import Texts
from dsvideo.settings.reading import Unit

SPLITS = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validate", "validation"), "val"),
    **dict.fromkeys(("test", "testing"), "test"),
}
# This column keeps the label cells that say more than one class does, so that a written list has them.
LISTED_LABELS = "listed_label"


@dataclass(frozen=True, kw_only=True)
class Listing(Table):
    """A step of reading returns one without the columns that it used, so those that remain are known to be unused."""

    roles: dict[str, str] = field(default_factory=dict)  # The heading of the label, the split, and so on.
    units: dict[str, Unit] = field(default_factory=dict)  # Of the plain numbers under each heading of times.
    declared: dict[int, str] = field(default_factory=dict)  # The names that the list gives to the numbers of classes.
    splits: tuple[str, ...] = ()  # The splits that the list marks, whichever of them was read.
    root: Path = Path()  # Names are relative to this, or absolute.
    spans: np.ndarray | None = None  # (videos, 2): frames to pass over, and frames to use or ALL_FRAMES.
    times: np.ndarray | None = None  # (videos, 2): the start in seconds, and the end or infinity.
    labels: np.ndarray  # Places in `classes`, or rows of `targets` where there are those, or NO_LABEL.
    classes: tuple[str, ...] = ()
    ordered: bool = False  # Whether the source says which number each class has.
    targets: np.ndarray | None = None  # For several classes or numbers: a column for each of `classes`.
    unlabelled: str = ""  # The error for a task that needs labels.
    marks_unannotated: bool = True  # It is false for a classifier that has a class of that name.

    def but(self, **changes: Any) -> Self:
        return replace(self, **changes)

    def select(self, rows: np.ndarray) -> Self:
        spans, times = (None if ranges is None else ranges[rows] for ranges in (self.spans, self.times))
        return super().select(rows).but(labels=self.labels[rows], spans=spans, times=times)

    @property
    def has_ranges(self) -> bool:
        return self.spans is not None or self.times is not None

    def ranged(self) -> np.ndarray:
        """Which rows have a range."""
        pairs = (self.spans, EVERY_FRAME), (self.times, EVERY_SECOND)
        parts = [(ranges != whole).any(axis=1) for ranges, whole in pairs if ranges is not None]
        return np.any([np.zeros(len(self.names), bool), *parts], axis=0)

    def has(self, *roles: str) -> bool:
        return not self.roles.keys().isdisjoint(roles)

    def column(self, role: str) -> Texts:
        return self.columns[self.roles[role]] if role in self.roles else Texts.blank(len(self.names))

    def filled(self, *roles: str) -> np.ndarray:
        """Which rows have a cell for any of `roles`."""
        return np.any([self.column(role).filled() for role in roles], axis=0)

    def adding(self, **columns: Texts) -> Self:
        """With a column for each of these roles."""
        return self.but(columns=self.columns | columns, roles=self.roles | {role: role for role in columns})

    def ignoring(self, *roles: str) -> Self:
        """The columns of `roles` remain as other columns."""
        return self.but(roles={role: heading for role, heading in self.roles.items() if role not in roles})

    def having_used(self, *roles: str, headings: tuple[str, ...] = ()) -> Self:
        used = {*headings, *map(self.roles.get, roles)}
        unused = {heading: column for heading, column in self.columns.items() if heading not in used}
        return self.ignoring(*roles).but(columns=unused)
