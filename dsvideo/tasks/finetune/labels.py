"""How each problem type's labels are learnt. `scores/` says how its answers are judged."""

from abc import ABC, abstractmethod
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from dsvideo.data.index import VideoIndex
from dsvideo.errors import UserError
from dsvideo.parts import Head, LabelHead


class Labels(ABC):
    def __init__(self, head: LabelHead) -> None:
        self.head = head

    @staticmethod
    def fit(index: VideoIndex) -> dict[str, Any]:
        """The settings of the head that follow from the training labels."""
        return {"classes": index.classes}

    @abstractmethod
    def target(self, index: VideoIndex, row: int) -> Any:
        """What the model learns to give for one video."""

    def blank(self) -> Any:
        """The target of a clip that counts for nothing."""
        return np.zeros(len(self.head.classes), np.float32)

    def examples(self, count: int) -> Tensor:
        """Targets in which every class occurs."""
        outputs = len(self.head.classes)
        return F.one_hot(torch.arange(count) % outputs, outputs).float()

    @abstractmethod
    def loss(self, outputs: Tensor, targets: Tensor, smoothing: float) -> Tensor:
        """One loss for each clip."""

    def in_own_units(self, values: Tensor) -> Tensor:
        """Outputs or targets as the user knows them."""
        return values

    @abstractmethod
    def members(self, index: VideoIndex) -> list[np.ndarray]:
        """The rows of each class."""


class OneClass(Labels):
    def target(self, index: VideoIndex, row: int) -> np.int64:
        return np.int64(index.labels[row])

    def blank(self) -> np.int64:
        return np.int64(0)

    def examples(self, count: int) -> Tensor:
        return torch.arange(count) % len(self.head.classes)

    def loss(self, outputs: Tensor, targets: Tensor, smoothing: float) -> Tensor:
        return F.cross_entropy(outputs, targets, reduction="none", label_smoothing=smoothing)

    def members(self, index: VideoIndex) -> list[np.ndarray]:
        by_class = np.argsort(index.labels, kind="stable")
        return np.split(by_class, np.cumsum(np.bincount(index.labels))[:-1])


class SeveralClasses(Labels):
    def target(self, index: VideoIndex, row: int) -> np.ndarray:
        return index.targets(row).astype(np.float32)

    def loss(self, outputs: Tensor, targets: Tensor, smoothing: float) -> Tensor:
        smoothed = targets * (1 - smoothing) + smoothing / targets.shape[1]
        return F.binary_cross_entropy_with_logits(outputs, smoothed, reduction="none").mean(dim=1)

    def members(self, index: VideoIndex) -> list[np.ndarray]:
        """The videos that have no class count as one more."""
        has = index.targets() > 0
        return [np.flatnonzero(column) for column in (*has.T, ~has.any(axis=1))]


class Numbers(Labels):
    """The model learns standardised numbers, so that any unit trains at the same rate."""

    @staticmethod
    def fit(index: VideoIndex) -> dict[str, Any]:
        values = index.targets()
        for name, spread in zip(index.classes, np.ptp(values, axis=0), strict=True):
            if not spread:
                raise UserError(f'Every training video has the same "{name}". Name other columns with --label_column.')
        # Rounding keeps the last bit of a sum, which differs between machines, out of the run's identity.
        mean, std = (tuple(float(f"{value:.12g}") for value in row) for row in (values.mean(0), values.std(0)))
        return {"classes": index.classes, "target_mean": mean, "target_std": std}

    def target(self, index: VideoIndex, row: int) -> np.ndarray:
        standardised = (index.targets(row) - self.head.target_mean) / self.head.target_std
        return standardised.astype(np.float32)

    def loss(self, outputs: Tensor, targets: Tensor, smoothing: float) -> Tensor:
        return (outputs - targets).square().mean(dim=1)

    def in_own_units(self, values: Tensor) -> Tensor:
        values = values.double()
        return values * values.new_tensor(self.head.target_std) + values.new_tensor(self.head.target_mean)

    def members(self, index: VideoIndex) -> list[np.ndarray]:
        return []


LABELS: dict[str, type[Labels]] = {
    "single_label_classification": OneClass,
    "multi_label_classification": SeveralClasses,
    "regression": Numbers,
}


def labels_of(head: Head) -> Labels:
    assert isinstance(head, LabelHead)
    return LABELS[head.problem_type](head)
