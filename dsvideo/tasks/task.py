"""What the engine and the loop need of a task."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Generic, NamedTuple, Self, TypeVar

import torch
from torch import Tensor

from dsvideo.data.index import VideoIndex
from dsvideo.data.sampling.loader import Batch
from dsvideo.data.sampling.sampler import HeldOutOrder, Order, Sampler
from dsvideo.data.sampling.samples import Samples, Source
from dsvideo.models import Model
from dsvideo.plan.schedule import updates_per_epoch
from dsvideo.plan.workload import Workload
from dsvideo.settings.fields import Options, Recipe
from dsvideo.tasks.datasets import Datasets
from dsvideo.tasks.frozen import FrozenEncoder

R = TypeVar("R", bound=Recipe)
Forward = Any  # the model, or the engine around it
Observed = Mapping[str, Tensor]  # Each tensor has a row for every clip.
Shapes = dict[str, tuple[int, ...]]
Measured = dict[str, float]  # A validation's scores, as the log has them.


class BestScore(NamedTuple):
    """The score of validation that `best.safetensors` follows."""

    key: str
    higher_is_better: bool = True


@dataclass(frozen=True)
class Validation:
    """One pass of the model over held-out videos. Every rank observes its share, and the scores are of all."""

    samples: Samples
    observe: Callable[[Forward, Batch], Observed]
    score: Callable[[Observed], Measured]
    describe: Callable[[Measured], str]
    before_training: bool = False  # It also runs before the first update.
    answers: Callable[[Observed], Observed] | None = None  # A fold stores these, with their `rows`, to be pooled.


class Task(ABC, Generic[R]):
    """Owns all that differs between objectives: the data, the samples, the model, the loss and the scores.

    Three models are told apart. `build_model` gives the one that trains. A checkpoint holds only its `trained_shapes`.
    The published one has the `published_shapes`, and is the one that `architecture` describes.
    """

    samples_type: type[Samples]
    small_data_recipe: str  # the shipped recipe for a few hundred videos
    encoder: FrozenEncoder | None = None  # for a workload with an encoder outside the engine. The run loads it.

    def bind(self, workload: Workload[R]) -> Self:
        """Makes this the task of one run. A user's subclass therefore keeps `__init__` for itself."""
        self.workload, self.recipe, self.architecture = workload, workload.recipe, workload.architecture
        vars(self).pop("_empty_model", None)
        self.encoder = FrozenEncoder(workload.outside) if workload.outside else None
        return self

    @classmethod
    @abstractmethod
    def read_data(cls, recipe: R, options: Options, by_content: bool = True) -> Datasets: ...

    @classmethod
    def fitted(cls, recipe: R, data: Datasets) -> dict[str, Any]:
        """The settings of the model that follow from the training data."""
        return {}

    def build_model(self) -> Model:
        """A model without values, which come from `initial_value` or from stored weights."""
        return self.architecture.build()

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
        """It applies to matrices, but not to positions, the mask token or the query."""
        decays = len(shape) > 1 and name not in ("mask_token", "pool.query") and "positions." not in name
        return self.recipe.weight_decay if decays else 0.0

    def notes(self, data: Datasets, options: Options) -> list[str]:
        """What the user should know before the run starts."""
        videos, batch = len(data.train), self.recipe.global_batch
        if videos >= batch:
            return []
        return [
            f"{videos:,} videos are fewer than one global batch of {batch:,}, so each update repeats them. "
            f"--recipe {self.small_data_recipe} is made for so few."
        ]

    def identity(self, device: torch.device) -> dict[str, Any]:
        """Whatever decides the updates beside the recipe, the data and the starting weights."""
        return {}

    @cached_property
    def _empty_model(self) -> Model:
        with torch.device("meta"):
            return self.build_model()

    def parameter_shapes(self) -> Shapes:
        return {name: tuple(value.shape) for name, value in self._empty_model.named_parameters()}

    def trained_shapes(self) -> Shapes:
        return {name: shape for name, shape in self.parameter_shapes().items() if self.rate_scale(name)}

    def published_shapes(self) -> Shapes:
        """Those of the model that trains, unless a task says otherwise."""
        return self.parameter_shapes()

    def initial_value(self, name: str, shape: Sequence[int]) -> Tensor:
        return self._empty_model.initial_value(name, shape, self.recipe.seed)

    def order(self, index: VideoIndex) -> Order:
        """In which order training draws the videos."""
        per_epoch = updates_per_epoch(self.recipe, len(index)) * self.recipe.global_batch
        return Sampler(len(index), per_epoch, self.recipe.seed)

    def samples(self, index: VideoIndex, options: Options) -> Samples:
        return self.samples_type(
            self.recipe, self.architecture, Source(index, self.order(index), options), self.encoder
        )

    def every_video(self, index: VideoIndex, options: Options, view: int, most: int | None = None) -> Samples:
        """One of the fixed views of each video, or of `most` of them."""
        source = Source(index, HeldOutOrder(len(index), most), options, fixed_view=view)
        return self.samples_type(self.recipe.but(num_sample=1), self.architecture, source, self.encoder)

    def black_samples(self) -> Samples:
        return self.samples_type(self.recipe, self.architecture, None, self.encoder)

    def held_out_samples(
        self, index: VideoIndex, options: Options, views: tuple[int, int], **turned_off: Any
    ) -> Samples:
        """The `views` of each chosen video, the same for any seed.

        `turned_off` are the recipe's settings that must not apply to held-out videos.
        """
        source = Source(index, HeldOutOrder(len(index), options.val_videos), options, views)
        return self.samples_type(self.recipe.but(seed=0, **turned_off), self.architecture, source, self.encoder)
