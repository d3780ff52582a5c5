"""What one list or folder holds, before it is joined with others."""

from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from dsvideo.data.texts import Texts

ALL_FRAMES = -1
SPLITS = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validate", "validation"), "val"),
    **dict.fromkeys(("test", "testing"), "test"),
}
# This column keeps the label cells that say more than one class does, so that a written list has them.
LISTED_LABELS = "listed_label"
# In a list of copies, these columns name the recording that each was cut from, and which frames: "OFFSET TOTAL".
CUT_FROM, CUT_FRAMES = "cut_from", "cut_frames"


@dataclass
class Listing:
    source: Path
    root: Path
    names: list[str]  # Relative to `root`, or absolute.
    labels: np.ndarray  # Places in `classes`, or rows of `targets` where there are those, or NO_LABEL.
    classes: tuple[str, ...] = ()
    ordered: bool = False  # Whether the source says which number each class has.
    targets: np.ndarray | None = None  # For several classes or numbers: a column for each of `classes`.
    spans: np.ndarray | None = None  # (videos, 2): frames to pass over, and frames to use or ALL_FRAMES.
    times: np.ndarray | None = None  # (videos, 2): the start in seconds, and the end or infinity.
    columns: dict[str, Texts] = field(default_factory=dict)  # The list's other columns, by heading.
    splits: tuple[str, ...] = ()  # The splits that the list marks, whichever of them was read.
    unlabelled: str = ""  # The error for a task that needs labels.
    notes: list[str] = field(default_factory=list)
    lines: np.ndarray | range | None = None  # Where a list has each video. A range takes no memory.
    unit: str = "line"

    def keep(self, places: np.ndarray) -> None:
        self.names = [self.names[place] for place in places.tolist()]
        self.labels = self.labels[places]
        self.lines = None if self.lines is None else np.asarray(self.lines)[places]
        self.spans = None if self.spans is None else self.spans[places]
        self.times = None if self.times is None else self.times[places]
        self.columns = {heading: column.select(places) for heading, column in self.columns.items()}
