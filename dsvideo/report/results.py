"""How good a run's model is: from what `dsvideo evaluate` wrote, or else from the run's last validation."""

import json
import os
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any

from pydantic import BaseModel, Field, FiniteFloat, NonNegativeInt, ValidationError, model_validator

from dsvideo.data.video import Video
from dsvideo.errors import UserError, first_fault
from dsvideo.report.history import History
from dsvideo.runs.config import Config
from dsvideo.scores import PROBLEMS, Problem
from dsvideo.system import run_files as names
from dsvideo.system.text import decode

_FORMAT_VERSION = 2  # The newest evaluation.json that this module reads.
_DEFAULT_FOLDER = Path("evaluation")


class Mistake(BaseModel):
    path: str
    label: str
    prediction: str
    start: NonNegativeInt = 0
    total: NonNegativeInt | None = None
    start_time: FiniteFloat = 0.0
    end_time: FiniteFloat | None = None

    @property
    def video(self) -> Video:
        return Video(**self.model_dump(exclude={"label", "prediction"}))


class _Evaluation(BaseModel, extra="allow"):
    """The parts of evaluation.json that are shown. The scores are among the extra fields."""

    weights: str
    labelled: Annotated[int, Field(ge=0, lt=2**62)]
    problem_type: str = next(iter(PROBLEMS))
    top1_interval: tuple[FiniteFloat, FiniteFloat] | None = None
    per_class: list[dict[str, str | int | float | None]]
    mistakes: list[Mistake] = []
    caveats: list[str] = []

    @model_validator(mode="after")
    def _knows_the_problem(self) -> "_Evaluation":
        if self.problem_type not in PROBLEMS:
            raise ValueError(f"unknown problem_type {self.problem_type}")
        return self


@dataclass(frozen=True)
class Result:
    problem: Problem
    scores: dict[str, Any]
    source: str  # Where the scores come from, in words.
    caveats: list[str]
    evaluated: bool = False
    per_class: list[dict[str, Any]] = field(default_factory=list)
    mistakes: list[Mistake] = field(default_factory=list)
    confusion: Path | None = None


def find_result(folder: Path, history: History, config: Config | None) -> Result | None:
    """From the newest evaluation in `folder`, in a folder inside it, or of its weights in the default place."""
    for path in sorted(_evaluations(folder), key=os.path.getmtime, reverse=True):
        evaluation = _read(path)
        belongs = path.is_relative_to(folder) or Path(evaluation.weights.replace("\0", "")).resolve().is_relative_to(
            folder.resolve()
        )
        if belongs and evaluation.labelled:
            return _from_evaluation(path, evaluation, folder / names.WEIGHTS)
    return from_validation(history, config)


def from_validation(history: History, config: Config | None) -> Result | None:
    scores = history.last_validation()
    for problem in PROBLEMS.values():
        if problem.shown(scores) and not history.by_epoch:
            videos = f"{scores['videos']:,.0f} held-out videos" if "videos" in scores else "the held-out videos"
            source = f"{videos}, at the validation after update {scores['step']:,.0f}"
            return Result(problem, scores, source, config.resolved.caveats if config else [])
    return None


def _evaluations(folder: Path) -> Iterator[Path]:
    inside = [folder / names.EVALUATION, *folder.glob(f"*/{names.EVALUATION}")]
    for path in filter(Path.is_file, [*inside, _DEFAULT_FOLDER / names.EVALUATION]):
        try:
            content = json.loads(path.read_bytes())
        except (OSError, ValueError, RecursionError):
            if path in inside:
                raise UserError(f"{path} is damaged (not JSON). Evaluate again, or move it away.") from None
            continue
        if isinstance(content, dict) and content.keys() >= {"format_version", "per_class"}:  # It is ours.
            yield path


def _read(path: Path) -> _Evaluation:
    values = json.loads(decode(path.read_bytes()))
    version = values["format_version"]
    if isinstance(version, int) and version > _FORMAT_VERSION:
        raise UserError(f"{path} comes from a newer dsvideo (format_version {version}). Upgrade dsvideo.")
    try:
        return _Evaluation.model_validate(values)
    except ValidationError as error:
        raise UserError(f"{path} is damaged ({first_fault(error)}). Evaluate again, or move it away.") from None


def _from_evaluation(path: Path, evaluation: _Evaluation, weights: Path) -> Result:
    scores: dict[str, Any] = {key: value for key, value in (evaluation.model_extra or {}).items() if _is_number(value)}
    scores["top1_interval"] = evaluation.top1_interval
    if "top1" in scores and "majority_top1" not in scores:
        scores |= _baselines_of_version_0_1(evaluation, scores)
    source = f"{evaluation.labelled:,} videos, scored with {evaluation.weights}, from {path}"
    if weights.exists() and weights.stat().st_mtime > path.stat().st_mtime:
        source += ". The run has saved newer weights since"
    confusion = path.with_name(names.CONFUSION)
    return Result(
        PROBLEMS[evaluation.problem_type],
        scores,
        source,
        evaluation.caveats,
        evaluated=True,
        per_class=[_class_row(row) for row in evaluation.per_class],
        mistakes=evaluation.mistakes,
        confusion=confusion if confusion.is_file() else None,
    )


def _class_row(row: dict[str, Any]) -> dict[str, Any]:
    numbers = {key: value for key, value in row.items() if _is_number(value)}
    return {"recall": numbers.get("top1"), **numbers, "class": str(row.get("class"))}  # Version 0.1 said only top1.


def _baselines_of_version_0_1(evaluation: _Evaluation, scores: dict[str, Any]) -> dict[str, Any]:
    """That version stored no baselines, but they follow from the number of videos in each class."""
    counts = [row.get("videos") for row in evaluation.per_class]
    sizes = [count for count in counts if isinstance(count, int)]
    if not sizes:
        return {}
    return {
        "majority_top1": 100 * min(max(sizes), evaluation.labelled) / evaluation.labelled,
        "balanced_accuracy": scores.get("mean_class_top1"),
        "majority_balanced_accuracy": 100 / len(sizes),
    }


def _is_number(value: Any) -> bool:
    return isinstance(value, int | float) and abs(value) < 1e39
