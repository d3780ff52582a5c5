"""What the engine and the loop need of a task."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Generic, NamedTuple, TypeVar

import torch
from torch import Tensor

from dsvideo.data.sampling.loader import Batch
from dsvideo.data.sampling.sampler import HeldOutOrder, Order, Sampler
from dsvideo.data.sampling.samples import Samples, Source
from dsvideo.data.sources.index import VideoIndex
from dsvideo.models import Model, decays
from dsvideo.plan.schedule import updates_per_epoch
from dsvideo.plan.workload import Workload
from dsvideo.settings.architecture import Architecture
from dsvideo.settings.fields import Options, Recipe
from dsvideo.tasks.datasets import Datasets

R = TypeVar("R", bound=Recipe)
Forward = Any  # the model, or the engine around it
Observed = Mapping[str, Tensor]  # Each tensor has a row for every clip.
Scores = dict[str, float]


class BestScore(NamedTuple):
    """The score of validation that `best.safetensors` follows."""

    key: str
    higher_is_better: bool = True


@dataclass(frozen=True)
class Validation:
    """One pass of the model over held-out videos. Every rank observes its share, and the scores are of all."""

    samples: Samples
    observe: Callable[[Forward, Batch], Observed]
    score: Callable[[Observed], Scores]
    describe: Callable[[Scores], str]
    before_training: bool = False  # It also runs before the first update.


class Task(ABC, Generic[R]):
    """Owns all that differs between objectives: the data, the samples, the model, the loss and the scores."""

    samples_type: type[Samples]
    workload_type: type[Workload]
    small_data_recipe: str  # the shipped recipe for a few hundred videos

    def __init__(self, recipe: R, architecture: Architecture) -> None:
        self.recipe, self.architecture = recipe, architecture

    @classmethod
    @abstractmethod
    def read_data(cls, recipe: R, options: Options, by_content: bool = True) -> Datasets: ...

    @classmethod
    def architecture_for(cls, recipe: R, data: Datasets) -> Architecture:
        return recipe.architecture()

    @abstractmethod
    def build_model(self) -> Model:
        """A model without values, which come from `initial_value` or from stored weights."""

    @abstractmethod
    def losses(self, model: Forward, batch: Batch) -> Tensor:
        """One fp32 loss for each clip."""

    @abstractmethod
    def validations(self, data: Datasets, options: Options) -> list[Validation]: ...

    @property
    def best_score(self) -> BestScore | None:
        return None

    def rate_scale(self, name: str) -> float:
        """A parameter's share of the learning rate. A parameter with a share of 0 is frozen."""
        return 1.0

    def weight_decay(self, name: str, shape: Sequence[int]) -> float:
        return self.recipe.weight_decay if decays(name, shape) else 0.0

    def notes(self, data: Datasets, options: Options) -> list[str]:
        """What the user should know before the run starts."""
        videos, batch = len(data.train), self.recipe.global_batch
        if videos >= batch:
            return []
        return [
            f"{videos:,} videos are fewer than one global batch of {batch:,}, so each update repeats them. "
            f"--recipe {self.small_data_recipe} is made for so few."
        ]

    def own_parts(self) -> str | None:
        """The parameters that a user's subclass has put into the model, in words."""
        return None

    def own_behaviour(self, device: torch.device) -> dict[str, float] | None:
        """A few numbers that change when a user's subclass computes something else."""
        return None

    def workload(self) -> Workload:
        return self.workload_type.of(self.recipe, self.architecture)

    @cached_property
    def _empty_model(self) -> Model:
        with torch.device("meta"):
            return self.build_model()

    def parameter_shapes(self) -> dict[str, tuple[int, ...]]:
        return {name: tuple(value.shape) for name, value in self._empty_model.named_parameters()}

    def initial_value(self, name: str, shape: Sequence[int]) -> Tensor:
        return self._empty_model.initial_value(name, shape, self.recipe.seed)

    def order(self, index: VideoIndex) -> Order:
        """In which order training draws the videos."""
        per_epoch = updates_per_epoch(self.recipe, len(index)) * self.recipe.global_batch
        return Sampler(len(index), per_epoch, self.recipe.seed)

    def samples(self, index: VideoIndex, options: Options) -> Samples:
        return self.samples_type(self.recipe, self.architecture, Source(index, self.order(index), options))

    def black_samples(self) -> Samples:
        return self.samples_type(self.recipe, self.architecture)

    def held_out_samples(
        self, index: VideoIndex, options: Options, views: tuple[int, int], **turned_off: Any
    ) -> Samples:
        """The `views` of each chosen video, the same for any seed.

        `turned_off` are the recipe's settings that must not apply to held-out videos.
        """
        recipe = self.recipe.model_copy(update={"seed": 0, "num_sample": 1, **turned_off})
        source = Source(index, HeldOutOrder(len(index), options.val_videos), options, views)
        return self.samples_type(recipe, self.architecture, source)
