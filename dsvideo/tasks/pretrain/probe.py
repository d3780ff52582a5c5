"""A quick answer to "is my pretraining working?": how well a linear classifier does on the frozen encoder."""

import warnings
from functools import partial

import numpy as np

from dsvideo.data.index import VideoIndex
from dsvideo.data.lists.read import read_index
from dsvideo.data.sampling.loader import Batch
from dsvideo.data.sampling.sampler import HeldOutOrder
from dsvideo.data.sampling.samples import Draw, Sample, Samples, Slice, Source
from dsvideo.data.splits.groups import group_numbers
from dsvideo.errors import UserError
from dsvideo.parts import Architecture
from dsvideo.settings.fields import Options
from dsvideo.tasks.pretrain.recipe import PretrainRecipe
from dsvideo.tasks.task import Forward, Measured, Observed, Validation

_MOST_VIDEOS = 1000  # unless --val_videos says otherwise
_FOLDS = 5


class ProbeSamples(Samples[PretrainRecipe]):
    def extras(self, part: Slice, draw: Draw, partner: Draw) -> Sample:
        return {}


def read_probe_videos(recipe: PretrainRecipe, options: Options) -> VideoIndex:
    index = read_index(recipe.probe_path, options.reading().needing_labels())
    index.require_labels()
    if len(np.unique(index.labels)) < 2 or len(np.unique(_groups(recipe, index))) < _FOLDS:
        raise UserError(
            f"--probe_path needs at least 2 classes and {_FOLDS} separate recordings. Give more labelled videos."
        )
    return index


def probe_validation(
    recipe: PretrainRecipe, architecture: Architecture, index: VideoIndex, options: Options
) -> Validation:
    order = HeldOutOrder(len(index), options.val_videos or _MOST_VIDEOS)
    samples = ProbeSamples(recipe, architecture, Source(index, order, options, views=(1, 1)))
    score = partial(_score, labels=index.labels, groups=_groups(recipe, index))
    return Validation(samples, _observe, score, _describe, before_training=True)


def _groups(recipe: PretrainRecipe, index: VideoIndex) -> np.ndarray:
    return group_numbers(index, recipe.group_by if recipe.group_by in index.other_columns else None)


def _observe(model: Forward, batch: Batch) -> Observed:
    return {"features": model.features(batch["clips"]).float()}


def _score(observed: Observed, labels: np.ndarray, groups: np.ndarray) -> Measured:
    """Each video is classified by a logistic regression that was fitted to the other folds."""
    from sklearn.linear_model import LogisticRegression
    from sklearn.model_selection import StratifiedGroupKFold, cross_val_predict
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler

    rows = observed["rows"].numpy()
    truth = labels[rows]
    probe = make_pipeline(StandardScaler(), LogisticRegression(max_iter=200))
    try:
        with warnings.catch_warnings(action="ignore"):  # Rare classes and a rough fit are fine for a probe.
            guesses = cross_val_predict(
                probe, observed["features"].numpy(), truth, groups=groups[rows], cv=StratifiedGroupKFold(_FOLDS)
            )
    except ValueError:  # Too few videos were readable, or a fold would have to learn from a single class.
        return {"probe_videos": len(rows)}
    return {
        "probe_top1": 100 * float(np.mean(guesses == truth)),
        "probe_chance": 100 * float(np.bincount(truth).max() / len(truth)),
        "probe_videos": len(rows),
    }


def _describe(scores: Measured) -> str:
    if "probe_top1" not in scores:
        return f"probe: {scores['probe_videos']:,} videos are too few for {_FOLDS} folds of their classes"
    return "probe top-1 {probe_top1:.1f}% on {probe_videos:,} videos; chance is {probe_chance:.1f}%".format(**scores)
