"""The name of every file in a run folder."""

from pathlib import Path

CONFIG = "config.yaml"  # every setting, and what was resolved from them
WEIGHTS = "model.safetensors"  # the last saved weights; a checkpoint has those that train under the same name
WEIGHTS_RECORD = "model.json"  # their checksum, where they are not just a checkpoint's file
BEST = "best.safetensors"  # the weights with the best validation score
BEST_RECORD = "best.json"  # that score, and the checksum of those weights
METRICS = "metrics.jsonl"  # a line per update
LOG = "log.txt"  # a line per epoch, as the original VideoMAE writes it
HELD_OUT = "held_out.csv"  # the videos that `dsvideo evaluate` scores, as a list
TENSORBOARD = "tensorboard"
DEMO_VIDEOS = "videos"
TEST_RESULTS = "test"  # of the evaluation that ends a fine-tuning run
EVALUATION = "evaluation.json"  # `dsvideo evaluate` writes these two, and `dsvideo report` reads them
CONFUSION = "confusion.png"
PREDICTIONS = "predictions.csv"
MODEL_CARD = "model_card.md"

FOLDS = "folds"  # a run folder for each fold, without whole weights
ANSWERS = "answers.safetensors"  # in a fold: what its last model answered for `HELD_OUT`
ANSWERS_RECORD = "answers.json"  # their update, and their checksum

CHECKPOINTS = "checkpoints"
CHECKPOINT_PREFIX = "step-"
FROZEN = "frozen.safetensors"  # beside the checkpoints: the weights that none of them changes
RECORD = "state.json"  # in a checkpoint: all that is not a tensor


def checkpoint(step: int) -> str:
    """The name of the checkpoint folder that holds the state after this update."""
    return f"{CHECKPOINT_PREFIX}{step:08d}"


def fold(run: Path, number: int) -> Path:
    return run / FOLDS / str(number)


def step_of(name: str) -> int | None:
    """The update that a checkpoint folder's name gives, or None for any other name."""
    digits = name.removeprefix(CHECKPOINT_PREFIX)
    return int(digits) if digits != name and digits.isdecimal() else None


def earlier_best(number: int) -> str:
    """The name under which best weights are kept once later ones can no longer be compared with them."""
    return f"earlier-best-{number}.safetensors"


def folder_of(weights: Path) -> Path:
    """The run folder in which a file of weights lies, if it lies in one."""
    return weights.parents[2] if weights.parent.parent.name == CHECKPOINTS else weights.parent
