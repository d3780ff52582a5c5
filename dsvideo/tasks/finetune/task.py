"""Fine-tuning as the engine and the loop see it."""

from copy import copy
from dataclasses import replace
from functools import partial
from typing import Any, Self

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from dsvideo.data.index import VideoIndex
from dsvideo.data.sampling.loader import Batch
from dsvideo.data.sampling.sampler import BalancedSampler, Order
from dsvideo.data.segments import typical_seconds
from dsvideo.errors import UserError, did_you_mean
from dsvideo.models.heads.classifier import Classifier, TokenClassifier
from dsvideo.models.layers.linear import Linear
from dsvideo.models.layers.motion import blended, distances, strongest
from dsvideo.plan.workload import Workload
from dsvideo.scores import PROBLEMS
from dsvideo.settings.fields import Options
from dsvideo.tasks.datasets import Datasets, read_datasets
from dsvideo.tasks.finetune.heads import behaviour, check_head
from dsvideo.tasks.finetune.labels import LABELS, labels_of
from dsvideo.tasks.finetune.recipe import FinetuneRecipe
from dsvideo.tasks.finetune.samples import LabelledSamples
from dsvideo.tasks.finetune.workload import FinetuneWorkload
from dsvideo.tasks.labelled import TuningTask
from dsvideo.tasks.task import BestScore, Forward, Measured, Observed, Validation

_UNEVEN = 2  # Classes get a note once the largest is more than this many times the smallest.


class ClassificationTask(TuningTask[FinetuneRecipe]):
    """Learns labels of any problem type. A subclass may override `head`, `loss` and `score`.

    Those three are the public part of this class. They must treat each clip by itself and draw no random numbers.
    """

    samples_type = LabelledSamples
    small_data_recipe = "few_videos"

    def head(self, width: int, outputs: int) -> nn.Module:
        """The module that maps a clip's `width` features to one output for each class or number."""
        return Linear(width, outputs)

    def loss(self, outputs: Tensor, labels: Tensor) -> Tensor:
        """One loss for each clip, from its fp32 outputs.

        `labels` are class numbers, or rows of 0 and 1 for several labels, or rows of standardised numbers.
        """
        return self._labels.loss(outputs, labels, self.recipe.smoothing)

    def score(self, outputs: Tensor, labels: Tensor) -> float | None:
        """One more score of all held-out videos, where higher is better. `best.safetensors` then follows it."""
        return None

    def bind(self, workload: Workload[FinetuneRecipe]) -> Self:
        assert isinstance(workload, FinetuneWorkload)
        super().bind(workload)
        with torch.device("meta"):
            head = self._new_head()
        check_head(head)
        if not isinstance(head, Linear):
            linear = (self.architecture.encoder.width + 1) * len(self.architecture.classes)
            extra = sum(parameter.numel() for parameter in head.parameters()) - linear
            named = self.architecture.but(custom_head=type(head).__name__)
            super().bind(replace(workload, architecture=named, extra_parameters=extra))
        self._labels = labels_of(self.architecture.head)
        self._problem = PROBLEMS[self.recipe.problem_type]
        self._best_score = self._choose_best_score()
        return self

    @classmethod
    def read_data(cls, recipe: FinetuneRecipe, options: Options, by_content: bool = True) -> Datasets:
        data = read_datasets(recipe, options, by_content=by_content)
        data.train.require_labels()
        classes = data.train.classes
        if recipe.nb_classes and recipe.nb_classes != len(classes):
            if recipe.nb_classes < len(classes) or not all(name.isdecimal() for name in classes):
                raise UserError(
                    f"--nb_classes is {recipe.nb_classes}, but the data has {len(classes)} classes. Leave it out."
                )
            # The data is a part of a set whose classes are numbered.
            data = read_datasets(
                recipe, options, [str(number) for number in range(recipe.nb_classes)], by_content=by_content
            )
        if recipe.label_kind == "class" and len(data.train.classes) < 2:
            raise UserError(f'The data has the one class "{classes[0]}". Give a folder with a subfolder per class.')
        if data.val:
            data.val.require_labels()
        return data

    @classmethod
    def fitted(cls, recipe: FinetuneRecipe, data: Datasets) -> dict[str, Any]:
        seconds = typical_seconds(data.train) if recipe.sampling == "segments" else None
        return {"window_seconds": seconds, **LABELS[recipe.problem_type].fit(data.train)}

    def build_model(self) -> TokenClassifier:
        return self._with_head(TokenClassifier) if self.encoder else self.build_published()

    def build_published(self) -> TokenClassifier:
        return self._with_head(Classifier)

    def _with_head(self, kind: type[TokenClassifier]) -> TokenClassifier:
        model = kind(self.architecture)
        model.head = self._new_head()
        return model

    def identity(self, device: torch.device) -> dict[str, Any]:
        if type(self) is ClassificationTask:
            return {}
        shapes = [
            f"{name} {list(shape)}" for name, shape in self.parameter_shapes().items() if name.startswith("head.")
        ]
        labels = self._labels.examples(max(64, len(self.architecture.classes))).to(device)
        return {
            "own_task": type(self).__name__,
            "own_parts": ", ".join(shapes) if self.architecture.head.own_module else None,
            "own_behaviour": behaviour(self._new_head(), self._checked_loss, labels, self.architecture),
        }

    def _new_head(self) -> nn.Module:
        return self.head(self.architecture.encoder.width, len(self.architecture.classes))

    def order(self, index: VideoIndex) -> Order:
        if self.recipe.balance:
            return BalancedSampler(self._labels.members(index), self.recipe.seed)
        return super().order(index)

    def losses(self, model: Forward, batch: Batch) -> Tensor:
        drops = batch.get("paths"), batch.get("dropout")
        if "mix" not in batch:
            outputs = model(self.inputs(batch), *drops, standardised=True).float()
            return self._checked_loss(outputs, batch["labels"])
        kept, partner_share = self._kept_of_mixture(batch)
        clips = batch["clips"].float().lerp_(batch["partners"].float(), batch["mix"][:, None, None])
        outputs = model(clips, *drops, standardised=True, kept=kept).float()
        losses = self._checked_loss(outputs, batch["labels"])
        return losses.lerp(self._checked_loss(outputs, batch["partner_labels"]), partner_share)

    def _kept_of_mixture(self, batch: Batch) -> tuple[Tensor | None, Tensor]:
        """The tokens of each mixed clip that the model gets, or None for all, and the partner's share of them."""
        encoder, mix = self.architecture.encoder, batch["mix"]
        if encoder.keep_tokens == 1:
            return None, mix.mean(dim=(1, 2))
        own, partner = distances(batch["clips"], encoder), distances(batch["partners"], encoder)
        kept = strongest(blended(own, partner, mix, encoder), encoder, encoder.kept(own[0].numel()))
        share_by_place = F.avg_pool2d(mix, encoder.patch_size).flatten(1)
        return kept, share_by_place.gather(1, kept % share_by_place.shape[1]).mean(dim=1)

    def notes(self, data: Datasets, options: Options) -> list[str]:
        notes = super().notes(data, options) + self.starting_notes(data, options)
        sizes = [len(rows) for rows in self._labels.members(data.train) if len(rows)]
        if sizes and max(sizes) > _UNEVEN * min(sizes) and not self.recipe.balance:
            fair_score = "balanced_accuracy" if self.recipe.label_kind == "class" else "map"
            notes.append(
                f"The classes are uneven, with {min(sizes):,} to {max(sizes):,} videos each. --balance draws them "
                f"evenly, and --best_by {fair_score} keeps the weights that do best on all of them."
            )
        return notes

    @property
    def best_score(self) -> BestScore:
        return self._best_score

    def validations(self, data: Datasets, options: Options) -> list[Validation]:
        if not data.val:
            return []
        views = (1, 1) if self.recipe.centre_validation else self.architecture.clip.views
        samples = self.held_out_samples(data.val, options, views, mixup=0, cutmix=0, drop_path=0, fc_drop_rate=0)
        unsmoothed = copy(self)
        unsmoothed.recipe = self.recipe.but(smoothing=0)
        score, answers = partial(self._scores, views=samples.repeats), partial(self._answers, views=samples.repeats)
        return [Validation(samples, unsmoothed._observe, score, self._describe, answers=answers)]

    def _checked_loss(self, outputs: Tensor, labels: Tensor) -> Tensor:
        """A mean in place of one loss for each clip would let fillers and unreadable videos count."""
        losses = self.loss(outputs, labels)
        if losses.shape != outputs.shape[:1]:
            raise UserError(
                f"loss() gave shape {tuple(losses.shape)} for {len(outputs)} clips. "
                'Return one loss for each clip, as reduction="none" does.'
            )
        return losses

    def _choose_best_score(self) -> BestScore:
        choices = {score.key: score.higher_is_better for score in self._problem.headline}
        if len(self.architecture.classes) != 2:
            choices.pop("auc", None)
        choices["loss"] = False
        if type(self).score is not ClassificationTask.score:
            choices = {"score": True, **choices}
        key = (self.recipe.best_by or next(iter(choices))).removeprefix("val_")
        if key not in choices:
            raise UserError(
                f"--best_by {key} is no score of these labels.{did_you_mean(key, choices)} "
                f"Use one of {', '.join(choices)}."
            )
        return BestScore(f"val_{key}", choices[key])

    def _observe(self, model: Forward, batch: Batch) -> Observed:
        outputs = model(self.inputs(batch), standardised=True).float()
        return {"outputs": outputs, "labels": batch["labels"], "losses": self._checked_loss(outputs, batch["labels"])}

    def _answers(self, observed: Observed, views: int) -> Observed:
        """As in `evaluate`, a video's answer is the mean of its views' answers."""
        by_view = self._labels.in_own_units(observed["outputs"].unflatten(0, (-1, views))).numpy()
        answers = self._problem.condense(self._problem.outputs(by_view).mean(axis=1))
        return {"rows": observed["rows"][::views], "answers": torch.from_numpy(answers)}

    def _scores(self, observed: Observed, views: int) -> Measured:
        outputs, labels = observed["outputs"].unflatten(0, (-1, views)).mean(dim=1), observed["labels"][::views]
        truth, answers = self._labels.in_own_units(labels).numpy(), self._answers(observed, views)["answers"].numpy()
        scores = {
            "loss": observed["losses"].double().mean().item(),
            **self._problem.scores(truth, answers, outputs.shape[1]),
            "score": self.score(outputs, labels),
        }
        known = {f"val_{key}": float(value) for key, value in scores.items() if value is not None}
        return {**known, "val_videos": len(labels)}

    def _describe(self, scores: Measured) -> str:
        plain = {key.removeprefix("val_"): value for key, value in scores.items()}
        lines = ["held-out loss {loss:.4f} on {videos:,} videos".format(**plain), *self._problem.describe(plain)]
        if "score" in plain:
            lines.append(f"{type(self).__name__}'s score {plain['score']:.4g}")
        return "\n  ".join(lines)
