"""The lists of a prepared folder. A second run replaces them all together, unless somebody has edited one."""

import csv
import io
from collections.abc import Mapping
from contextlib import AbstractContextManager
from typing import BinaryIO

from dsvideo.data.index import VideoIndex
from dsvideo.data.lists.write import write_rows
from dsvideo.data.tools.copies import Copies
from dsvideo.errors import UserError
from dsvideo.system import manifest
from dsvideo.system.outputs import Outputs, claiming

UNREADABLE = "unreadable.txt"


class Lists:
    def __init__(self, splits: Mapping[str, VideoIndex], copies: Copies) -> None:
        self._splits, self._copies, self._folder = splits, copies, copies.folder
        self._paths = {split: copies.folder / f"{split}.csv" for split in ("train", "val", "test")}

    def present(self) -> set[str]:
        return {split for split, path in self._paths.items() if path.exists()}

    def claim(self) -> AbstractContextManager[Outputs]:
        """Whichever of the files is not written goes, such as the list of a split that the data no longer has."""
        return claiming("prepare", [*self._paths.values(), self._folder / UNREADABLE])

    def write(self, outputs: Outputs, parts: Mapping[str, VideoIndex]) -> None:
        for split, index in parts.items():
            with outputs.open(self._paths[split]) as file:
                self._write(file, split, index)

    def adopt_earlier(self) -> None:
        """Releases before 0.3 kept no manifest. Their lists count as unedited if they say what the data says."""
        if manifest.read(self._folder, "prepare") or not self.present():
            return
        for split in sorted(self.present()):
            if not self._agrees_with_data(split):
                raise UserError(
                    f"{self._paths[split]} differs from the data, and it is from a dsvideo that kept no record of "
                    "whether you edited it. Move it away, or delete it if you did not. The copies will be reused."
                )
        earlier = (path for path in (*self._paths.values(), self._folder / UNREADABLE) if path.is_file())
        manifest.add(self._folder, "prepare", {path.name: path for path in earlier})

    def _write(self, file: BinaryIO, split: str, index: VideoIndex) -> None:
        copies = map(self._copies.stand_in, index)
        write_rows(file, self._folder, index, copies, split if len(self._splits) > 1 else None)

    def _agrees_with_data(self, split: str) -> bool:
        """Whether the list has the rows that it would get now, less some that have no copy."""
        if split not in self._splits:
            return False
        fresh = io.BytesIO()
        self._write(fresh, split, self._splits[split])
        old, new = _rows(self._paths[split].read_bytes()), _rows(fresh.getvalue())
        remaining = iter(old)
        expected = next(remaining, None)
        for row, video in zip(new, self._splits[split], strict=True):
            if expected and expected.items() <= row.items():
                expected = next(remaining, None)
            elif self._copies.holds(video):
                return False
        return bool(old) and expected is None


def _rows(content: bytes) -> list[dict[str, str | None]]:
    """The rows that name a video. A label goes by its name, since a new class changes the numbers."""
    try:
        rows = list(csv.DictReader(io.StringIO(content.decode("utf-8-sig", "surrogateescape"), newline="")))
    except csv.Error:
        return []
    return [{**row, "label": row.get("class") or row.get("label"), "class": None} for row in rows if row.get("path")]
