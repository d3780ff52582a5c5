"""What every evaluation has, whether it is of clips or of a timeline."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from dsvideo.data.splits.groups import group_values
from dsvideo.infer.held_out import TestSet
from dsvideo.system import run_files as names
from dsvideo.system.outputs import Outputs

FORMAT_VERSION = 2
FILES = (names.PREDICTIONS, names.EVALUATION, names.CONFUSION)
_MOST_GROUPS = 1000  # More groups get no scores of their own.


@dataclass(frozen=True)
class Evaluation:
    summary: dict[str, Any]  # What evaluation.json holds.
    examples: list[str]  # The first few answers, in words.
    files: list[str]


def write_summary(
    outputs: Outputs, folder: Path, scores: dict[str, Any], test_set: TestSet, facts: dict[str, Any]
) -> dict[str, Any]:
    summary = {
        **scores,
        "trained_on": test_set.trained_on,
        "caveats": test_set.caveats,
        "unreadable": len(facts["problems"]),
        **facts,
        "output_dir": str(folder),
        "format_version": FORMAT_VERSION,
    }
    outputs.write_text(folder / names.EVALUATION, json.dumps(summary, indent=2) + "\n")
    return summary


def fold_and_group_scores(
    test_set: TestSet, rows: np.ndarray, groups: np.ndarray, score: Callable[[np.ndarray], dict[str, Any]]
) -> dict[str, Any]:
    """`rows` and `groups` say where each answer belongs, and `score` takes a mask over the answers."""
    group_by, scores = test_set.group_by, dict[str, Any]()
    if test_set.folds is not None:
        folds = test_set.folds[rows]
        scores["folds"] = [{"fold": int(fold), **score(folds == fold)} for fold in np.unique(folds)]
    numbers, firsts = np.unique(groups, return_index=True)
    if (group_by or scores) and len(numbers) <= _MOST_GROUPS:
        titles = list(group_values(test_set.index, group_by) if group_by else test_set.index.recordings())
        scores["group_by"] = group_by or "recording"
        scores["per_group"] = [
            {"group": titles[rows[first]], **score(groups == number)}
            for number, first in zip(numbers, firsts, strict=True)
        ]
    return scores
