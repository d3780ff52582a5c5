"""The settings of fine-tuning."""

import re
from pathlib import Path
from typing import Annotated, Any, ClassVar, Self

from pydantic import Field, field_validator, model_validator

from dsvideo.errors import UserError
from dsvideo.settings.models import LABEL_KINDS, Pooling, ProblemType, Sampling
from dsvideo.settings.reading import LabelKind
from dsvideo.settings.values import Amount, Classes, Positive, Share, TokenShare, setting
from dsvideo.tasks.tuning import TuningRecipe


class FinetuneRecipe(TuningRecipe):
    task = "finetune"
    shipped = Path(__file__).with_name("recipes")
    watch_only = frozenset({"best_by", "centre_validation"})
    earlier_defaults: ClassVar[dict[str, Any]] = {"centre_validation": True}

    nb_classes: Classes | None = setting(None, "classes; found from the data unless set")
    sampling: Sampling = setting("dense", "frames at a stride, or one per equal segment")
    fc_drop_rate: Share = setting(0.0, "dropout before the head")
    smoothing: Share = setting(0.1, "label smoothing")
    mixup: Amount = setting(0.8, "mixup's alpha; 0 turns it off")
    cutmix: Amount = setting(1.0, "CutMix's alpha; 0 turns it off")
    aa: str | None = setting("rand-m7-n4-mstd0.5-inc1", "RandAugment, in timm's notation, or none")
    crop_scale: Annotated[Positive, Field(le=1)] = setting(0.08, "least area of the random crop")
    hflip: bool = setting(True, "flip half of the clips")
    reprob: Annotated[Amount, Field(le=1)] = setting(0.25, "chance of random erasing")
    pooling: Pooling = setting("mean", "how the tokens become one vector: mean or attentive")
    keep_tokens: TokenShare = setting(1.0, "share of each clip's tokens to use: those that move most")
    problem_type: ProblemType = setting(
        "single_label_classification", "single_label_classification, multi_label_classification or regression"
    )
    balance: bool = setting(False, "draw the classes evenly, however many videos each has")
    centre_validation: bool = setting(False, "validate on one centre clip, as published, not as `evaluate` does")
    best_by: str | None = setting(None, "the score that best.safetensors follows, such as balanced_accuracy or loss")

    @field_validator("problem_type", mode="before")
    @classmethod
    def _complete(cls, start: Any) -> Any:
        matches = [name for name in LABEL_KINDS if name.startswith(str(start).lower().replace("-", "_"))]
        if len(matches) != 1:
            raise ValueError(f"use {', '.join(LABEL_KINDS)}, or a clear start of one")
        return matches[0]

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.balance and self.label_kind == "numbers":
            raise UserError("--balance draws classes evenly, and a regression has none. Leave it out.")
        return self

    @field_validator("aa")
    @classmethod
    def _policy(cls, policy: str | None) -> str | None:
        if policy is None or policy.lower() in ("", "none"):
            return None
        if not re.fullmatch(r"rand(-((m|mmax|n|inc)\d{1,2}|(mstd|p)\d+\.?\d*))*", policy):
            raise ValueError("write it like rand-m7-n4-mstd0.5-inc1, or none")
        return policy

    @property
    def mixes(self) -> bool:
        return bool(self.mixup or self.cutmix)

    @property
    def label_kind(self) -> LabelKind:
        return LABEL_KINDS[self.problem_type]
