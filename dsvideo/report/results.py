"""How good a run's model is: from what `dsvideo evaluate` wrote, or else from the run's last validation."""

import json
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal

from pydantic import AliasChoices, BaseModel, Field, FiniteFloat, NonNegativeInt, OnErrorOmit, ValidationError

from dsvideo.data.video import Video
from dsvideo.errors import UserError, first_fault
from dsvideo.report.history import History
from dsvideo.report.timelines import ScoredRecording
from dsvideo.runs.config import Config
from dsvideo.scores import SCORINGS, Scoring
from dsvideo.system import run_files as names
from dsvideo.system.text import decode

_FORMAT_VERSION = 2  # The newest evaluation.json that this module reads.
_DEFAULT_FILE = Path("evaluation", names.EVALUATION)

_Count = Annotated[int, Field(ge=0, lt=2**62)]
_Number = Annotated[float, Field(gt=-1e39, lt=1e39)]


class Mistake(BaseModel):
    path: str
    label: str
    prediction: str
    start: NonNegativeInt = 0
    total: NonNegativeInt | None = None
    start_time: FiniteFloat = 0.0
    end_time: FiniteFloat | None = None
    recorded_fps: FiniteFloat | None = None

    @property
    def video(self) -> Video:
        return Video(**self.model_dump(exclude={"label", "prediction"}))

    @property
    def name(self) -> str:
        name = str(Path(*Path(self.path).parts[-2:]))
        if self.end_time is not None:
            return f"{name}, {self.start_time:g} to {self.end_time:g} s"
        if self.total is not None:
            return f"{name}, frames {self.start} to {self.start + self.total}"
        return name


class _ClassScores(BaseModel, extra="allow"):
    __pydantic_extra__: dict[str, float | None]

    name: str = Field(alias="class")
    videos: _Count = 0
    recall: float | None = Field(None, validation_alias=AliasChoices("recall", "top1"))  # Version 0.1 said top1.


class _PartScores(BaseModel, extra="allow"):
    __pydantic_extra__: dict[str, float | None]

    name: str | int = Field(validation_alias=AliasChoices("fold", "group"))
    videos: _Count


class _EvaluationFile(BaseModel):
    """The parts of evaluation.json that are shown."""

    weights: str
    labelled: _Count
    problem_type: Literal[*SCORINGS] = next(iter(SCORINGS))  # type: ignore[valid-type]
    per_class: list[_ClassScores]
    mistakes: list[Mistake] = []
    folds: list[_PartScores] = []
    per_group: list[_PartScores] = []
    group_by: str | None = None
    caveats: list[str] = []
    scores: dict[str, OnErrorOmit[_Number]]  # every number at the top of the file
    intervals: dict[str, tuple[FiniteFloat, FiniteFloat] | None]
    per_recording: list[ScoredRecording] = []


@dataclass(frozen=True)
class Result:
    """The page shows the scores, and then `template`. Another kind of result is a subclass with a template."""

    template: ClassVar[str] = "validation.html"

    problem: Scoring
    scores: dict[str, Any]
    source: str  # Where the scores come from, in words.
    caveats: list[str]


@dataclass(frozen=True)
class Evaluated(Result):
    template = "evaluation.html"

    per_class: list[dict[str, Any]]
    mistakes: list[Mistake]
    confusion: Path
    parts: dict[str, list[dict[str, Any]]]  # The headline score of each fold and of each group, by their kind.
    recordings: list[ScoredRecording]  # of a timeline


def find_result(folder: Path, history: History, config: Config | None) -> Result | None:
    """From the newest evaluation in `folder`, in a folder inside it, or of its weights in the default place."""
    inside = [folder / names.EVALUATION, *folder.glob(f"*/{names.EVALUATION}")]
    for path in sorted(filter(Path.is_file, [*inside, _DEFAULT_FILE]), key=os.path.getmtime, reverse=True):
        file = _read(path, may_be_foreign=path not in inside)
        if not file or not file.labelled:
            continue
        if path in inside or Path(file.weights.replace("\0", "")).resolve().is_relative_to(folder.resolve()):
            return _from_evaluation(path, file, folder / names.WEIGHTS)
    return from_validation(history, config)


def from_validation(history: History, config: Config | None) -> Result | None:
    scores = history.last_validation()
    for problem in SCORINGS.values():
        if problem.shown(scores) and not history.by_epoch:
            videos = f"{scores['videos']:,.0f} held-out {problem.unit}" if "videos" in scores else "the held-out videos"
            source = f"{videos}, at the validation after update {scores['step']:,.0f}"
            return Result(problem, scores, source, config.resolved.caveats if config else [])
    return None


def _read(path: Path, may_be_foreign: bool) -> _EvaluationFile | None:
    """None if it is another program's file."""
    try:
        values = json.loads(decode(path.read_bytes()))
    except (OSError, ValueError, RecursionError):
        if may_be_foreign:
            return None
        raise UserError(f"{path} is damaged (not JSON). Evaluate again, or move it away.") from None
    if not isinstance(values, dict) or not values.keys() >= {"format_version", "per_class"}:
        return None
    version = values["format_version"]
    if isinstance(version, int) and version > _FORMAT_VERSION:
        raise UserError(f"{path} comes from a newer dsvideo (format_version {version}). Upgrade dsvideo.")
    try:
        intervals = {key: value for key, value in values.items() if key.endswith("_interval")}
        return _EvaluationFile.model_validate(values | {"scores": values, "intervals": intervals})
    except ValidationError as error:
        raise UserError(f"{path} is damaged ({first_fault(error)}). Evaluate again, or move it away.") from None


def _from_evaluation(path: Path, file: _EvaluationFile, weights: Path) -> Evaluated:
    scores = _baselines_of_version_0_1(file) | file.scores | file.intervals
    problem = SCORINGS[file.problem_type]
    source = f"{file.labelled:,} {problem.unit}, scored with {file.weights}, from {path}"
    if file.folds:
        source = (
            f"{file.labelled:,} {problem.unit}, each answered by the one of {len(file.folds)} folds that held it out"
        )
    if weights.exists() and weights.stat().st_mtime > path.stat().st_mtime:
        source += ". The run has saved newer weights since"
    per_class = [row.model_dump(by_alias=True) for row in file.per_class]
    confusion = path.with_name(names.CONFUSION)
    kinds = {"fold": file.folds, file.group_by or "recording": file.per_group}
    parts = {kind: [row.model_dump() for row in rows] for kind, rows in kinds.items() if rows}
    return Evaluated(
        problem, scores, source, file.caveats, per_class, file.mistakes, confusion, parts, file.per_recording
    )


def _baselines_of_version_0_1(file: _EvaluationFile) -> dict[str, Any]:
    """That version stored no baselines, but they follow from the number of videos in each class."""
    sizes = [row.videos for row in file.per_class if row.videos]
    if not sizes or "mean_class_top1" not in file.scores:
        return {}
    return {
        "majority_top1": 100 * min(max(sizes), file.labelled) / file.labelled,
        "balanced_accuracy": file.scores["mean_class_top1"],
        "majority_balanced_accuracy": 100 / len(sizes),
    }
