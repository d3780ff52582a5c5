"""What a fine-tuned model's logits mean for each problem type, and how good they are. Imports no torch.

    problem = problem_of(architecture.head)
    answers = problem.condense(problem.outputs(logits))
    scores = problem.scores(truth, answers, len(classes))

Every score comes with its baseline, which is what a model that ignores the video would get. scikit-learn and SciPy
are imported where they are used, because they take a second to load.
"""

from dsvideo.parts import Head
from dsvideo.scores.multi_label import MultiLabel
from dsvideo.scores.problem import Problem, Score, Scores, Scoring, rounded
from dsvideo.scores.regression import Regression
from dsvideo.scores.single_label import SingleLabel
from dsvideo.scores.timeline import TIMELINE

__all__ = ["PROBLEMS", "SCORINGS", "Problem", "Score", "Scores", "Scoring", "problem_of", "rounded"]

PROBLEMS: dict[str, Problem] = {
    "single_label_classification": SingleLabel(),
    "multi_label_classification": MultiLabel(),
    "regression": Regression(),
}
SCORINGS: dict[str, Scoring] = {**PROBLEMS, "timeline": TIMELINE}


def problem_of(head: Head) -> Problem:
    """For any head that is not of these problems, labels are read as single classes."""
    kinds = {problem.label_kind: problem for problem in PROBLEMS.values()}
    return kinds.get(head.label_kind, kinds["class"])
