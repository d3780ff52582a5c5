"""What a fine-tuned model's logits mean for each problem type, and how good they are. Imports no torch.

    problem = problem_of(architecture.head)
    answers = problem.condense(problem.outputs(logits))
    scores = problem.scores(truth, answers, len(classes))

Every score comes with its baseline, which is what a model that ignores the video would get. scikit-learn and SciPy
are imported where they are used, because they take a second to load.
"""

from dsvideo.parts import Head
from dsvideo.scores.multi_label import MultiLabel
from dsvideo.scores.problem import Problem, Score, Scores, rounded
from dsvideo.scores.regression import Regression
from dsvideo.scores.single_label import SingleLabel

__all__ = ["PROBLEMS", "Problem", "Score", "Scores", "problem_of", "rounded"]

PROBLEMS: dict[str, Problem] = {
    "single_label_classification": SingleLabel(),
    "multi_label_classification": MultiLabel(),
    "regression": Regression(),
}


def problem_of(head: Head) -> Problem:
    return next(problem for problem in PROBLEMS.values() if problem.label_kind == head.label_kind)
