"""`best.safetensors`, and the record beside it that says in what respect those weights are the best."""

import math
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import asdict, dataclass
from itertools import count
from pathlib import Path

from dsvideo.errors import UserError
from dsvideo.runs import records
from dsvideo.runs.folder import Messages
from dsvideo.runs.metrics import read_rows
from dsvideo.runs.records import Damaged, Record
from dsvideo.system import run_files as names
from dsvideo.weights.files.checksum import crc32
from dsvideo.weights.files.native import read_metadata


@dataclass(frozen=True)
class Contest:
    """What makes two values comparable."""

    score: str
    higher_is_better: bool
    held_out: int  # a checksum of the held-out videos and of how they are viewed

    def beats(self, value: float, best: float | None) -> bool:
        if not math.isfinite(value):
            return False
        if best is None:
            return True
        return value > best if self.higher_is_better else value < best


def staged(folder: Path) -> Path:
    """Where new best weights wait until their record is written."""
    return folder / f".{names.BEST}.new"


def commit(folder: Path, contest: Contest, step: int, value: float, file: Mapping[str, int]) -> None:
    """Make the staged weights, which `file` describes, the best ones."""
    _write_record(folder, contest, step, value, file)
    staged(folder).replace(folder / names.BEST)


def value_to_beat(folder: Path, contest: Contest, console: Messages) -> float | None:
    """The best value so far. Weights that cannot be compared with new ones are kept under another name."""
    try:
        record = _read(folder, contest)
    except Damaged as error:
        console.warn(f"{error} {_start_anew(folder)}")
        return None
    if record is None:
        return None
    if (record["score"], record["higher_is_better"]) != (contest.score, contest.higher_is_better):
        console.note(f"{names.BEST} followed {record['score']}, and now follows {contest.score}. {_start_anew(folder)}")
        return None
    if record["held_out"] != contest.held_out:
        console.note(f"{names.BEST} was chosen on other held-out clips. {_start_anew(folder)}")
        return None
    return record["value"]


def _read(folder: Path, contest: Contest) -> Record | None:
    weights = folder / names.BEST
    if not (folder / names.BEST_RECORD).exists():
        return _add_record(weights, contest) if weights.exists() else None
    record = records.read(folder / names.BEST_RECORD)
    file = record["files"][names.BEST]
    with suppress(Damaged):  # A kill may have come between the two steps of `commit`.
        records.check_file(staged(folder), file)
        staged(folder).replace(weights)
    if not weights.exists():
        return None
    records.check_file(weights, file)
    return record


def _add_record(weights: Path, contest: Contest) -> Record:
    """The first release followed top-1 accuracy, and kept it only in the file's metadata and in the log."""
    score = "val_top1"
    try:
        metadata = read_metadata(weights)
        step, value = int(metadata["step"]), float(metadata[score])
    except (UserError, KeyError, ValueError):
        raise Damaged(weights, "its header gives no score") from None
    for row in read_rows(weights.with_name(names.METRICS)):
        if row.get("step") == step and row.get(score, value) != value:
            raise Damaged(weights, f"its score is not that in {names.METRICS}")
    file = records.describe_file(weights, crc32(weights))
    return _write_record(weights.parent, Contest(score, True, contest.held_out), step, value, file)


def _write_record(folder: Path, contest: Contest, step: int, value: float, file: Mapping[str, int]) -> Record:
    record = {**asdict(contest), "value": value, "step": step, "files": {names.BEST: file}}
    records.write(folder / names.BEST_RECORD, record)
    return record


def _start_anew(folder: Path) -> str:
    """Returns a sentence that says what was done."""
    weights = folder / names.BEST
    sentence = "The comparison starts anew."
    if weights.exists():
        free_names = (path for path in (folder / names.earlier_best(n) for n in count(1)) if not path.exists())
        kept = weights.rename(next(free_names))
        sentence = f"The comparison starts anew, and the old file is now {kept.name}."
    (folder / names.BEST_RECORD).unlink(missing_ok=True)
    return sentence
