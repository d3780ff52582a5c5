"""The settings that every task has. A field here is a flag and a YAML key of the same name.

A `Recipe` says what is learnt, and each task adds fields of its own to it. `Options` say where and how, and never
change the result.
"""

import math
import re
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import Field, field_validator, model_validator

from dsvideo.errors import UserError, did_you_mean
from dsvideo.settings.models import SIZES
from dsvideo.settings.reading import LabelKind, ReadingFlags
from dsvideo.settings.recompute import Recompute
from dsvideo.settings.rows import Sources
from dsvideo.settings.values import (
    Amount,
    Bytes,
    Count,
    Depth,
    FrameRate,
    PictureSize,
    Positive,
    Room,
    Seconds,
    Section,
    Share,
    Side,
    Size,
    Whole,
    Width,
    setting,
)

Precision = Literal["bf16", "fp16", "fp32"]
Decoder = Literal["auto", "decord", "pyav"]
Workers = Annotated[Whole, Field(le=256)]

# `fit_to_data` takes the largest of these batches that leaves an epoch enough updates. It then trains for the
# fewest epochs that reach both minimums, and warms up for a share of them.
_FITTED_BATCHES = (1, 2, 4, 8, 16)
_FITTED_UPDATES_PER_EPOCH = 8
_FITTED_EPOCHS, _FITTED_UPDATES = 8, 80
_FITTED_WARMUP = 0.1


class Recipe(Section):
    task: ClassVar[str]  # its name in stored runs, and in a recipe's file
    command: ClassVar[str]  # the command that trains it
    default_name: ClassVar[str] = "k400_base"  # the recipe for a user who names none
    shipped: ClassVar[Path]  # the folder of the task's YAML recipes
    run_name: ClassVar[str] = "{recipe}"  # the run folder under runs/, unless the user names one
    watch_only: ClassVar[frozenset[str]] = frozenset()  # fields that steer validation and change no update
    earlier_defaults: ClassVar[dict[str, Any]] = {}  # what runs of earlier releases had, where the default differs now
    uses_labels: ClassVar[bool] = False

    model: str = setting("base", "small, base, large, huge, giant or vjepa2_large, or the original's name for one")
    encoder_embed_dim: Width | None = setting(None, "encoder width, in place of the model's")
    encoder_depth: Depth | None = setting(None, "encoder blocks")
    encoder_num_heads: Width | None = setting(None, "encoder attention heads")
    mlp_ratio: Annotated[float, Field(ge=1, le=64)] | None = setting(None, "MLP width over block width")
    patch_size: Annotated[Side, Field(ge=2)] | None = setting(None, "pixels along a token's side")
    tubelet_size: Width = setting(2, "frames in a token")
    num_frames: Width = setting(16, "frames in a clip")
    input_size: PictureSize = setting(Size(224, 224), "a clip's pixels: a side, or height x width like 160x208")
    sampling_rate: Count = setting(4, "stride between a clip's frames")
    fps: FrameRate | None = setting(None, "count the stride at this frame rate, whatever each video's own")
    num_sample: Width = setting(1, "samples made from each decoded video")
    fixed_views: Annotated[Count, Field(le=64)] | None = setting(
        None, "give each video only this many views, the first one plain, so that a frozen encoder's tokens can be kept"
    )
    global_batch: Annotated[Count, Field(le=2**20)] = setting(2048, "videos per update; the rate scales with it")
    epochs: Count = setting(801, "passes over the data")
    opt: Literal["adamw", "adamw8bit"] = setting("adamw", "the optimiser; adamw8bit keeps its moments in 8 bits")
    opt_betas: tuple[Share, Share] = setting((0.9, 0.95), "AdamW's two betas")
    opt_eps: Positive = setting(1e-8, "AdamW's epsilon")
    weight_decay: Amount = setting(0.05, "on matrices only")
    lr: Amount = setting(1.5e-4, "peak rate per 256 videos")
    min_lr: Amount = setting(1e-5, "final rate per 256 videos")
    warmup_epochs: Amount = setting(40, "epochs of linear warm-up, such as 5 or 0.5")
    warmup_steps: Annotated[int, Field(ge=-1, le=2**32)] = setting(-1, "updates of warm-up, in place of epochs")
    clip_grad: Amount | None = setting(None, "largest gradient norm; no clipping unless set")
    seed: Whole = setting(0, "decides weights, order, crops and masks")
    fit_to_data: bool = setting(False, "size the batch, the epochs and the warm-up to the data, where they are not set")
    segment_seconds: Annotated[Positive, Field(ge=0.1, le=86400)] | None = setting(
        None, "count each stretch of this many seconds of a recording as one video"
    )
    val_share: Annotated[Share, Field(gt=0)] | None = setting(None, "hold out this share of the videos, such as 0.2")
    fold: str | None = setting(None, "hold out one of several folds, such as 2/5")
    folds: Annotated[Count, Field(ge=2, le=1000)] | None = setting(
        None, "score this many folds, then train on all the data"
    )
    group_by: str | None = setting(None, "a column, such as subject, whose values each stay on one side of the split")

    @field_validator("model")
    @classmethod
    def _size(cls, name: str) -> str:
        found = re.fullmatch(r"(?:pretrain_videomae|vit)_(\w+?)_patch(\d+)_224", name)
        size = found[1] if found else name
        if size not in SIZES or (found and int(found[2]) != SIZES[size]["patch_size"]):
            raise ValueError(f"use one of {', '.join(SIZES)}.{did_you_mean(size, SIZES)}")
        return size

    @model_validator(mode="after")
    def _one_view_a_draw(self) -> Self:
        if self.fixed_views and self.num_sample > 1:
            raise UserError("--fixed_views gives one view for each draw of a video. Set --num_sample 1.")
        if self.folds and (self.fold or self.val_share or not self.uses_labels):
            raise UserError(
                "--folds is for fine-tuning, and holds out each fold in turn. Leave out --fold and --val_share."
            )
        return self

    @property
    def label_kind(self) -> LabelKind:
        """What the labels in the user's lists are read as."""
        return "class"

    @property
    def second_weights(self) -> str | None:
        """A frozen model that the task needs beside the one that trains."""
        return None

    @property
    def trains_everything(self) -> bool:
        return True

    @property
    def shape(self) -> dict[str, Any]:
        """The model's size, overruled by what the recipe states. Each part of a model takes its own keys from this."""
        return SIZES[self.model] | self.model_dump(exclude_none=True)

    def sized_for(self, videos: int) -> Self:
        """With `fit_to_data`, a batch and a schedule that suit so many videos. What the user has set stays."""
        if not self.fit_to_data:
            return self
        stated = self.model_fields_set
        batch = self.global_batch
        if "global_batch" not in stated:
            batch = max(size for size in _FITTED_BATCHES if size == 1 or videos // size >= _FITTED_UPDATES_PER_EPOCH)
        per_epoch = max(1, videos // batch)
        epochs = self.epochs
        if "epochs" not in stated:
            epochs = max(_FITTED_EPOCHS, math.ceil(_FITTED_UPDATES / per_epoch))
        warmup = self.warmup_steps
        if not stated & {"warmup_steps", "warmup_epochs"}:
            warmup = round(_FITTED_WARMUP * epochs * per_epoch)
        return self.model_copy(update={"global_batch": batch, "epochs": epochs, "warmup_steps": warmup})


class Fit(Section):
    """The options that decide memory and speed."""

    deepspeed_config: str | dict[str, Any] | None = setting(
        None, "a DeepSpeed file or a shipped one's name; else planned"
    )
    precision: Precision | None = setting(None, "in place of the DeepSpeed file's")
    batch_size: Count | None = setting(None, "the most clips on one GPU at once; never changes the result")
    recompute: Recompute | None = setting(None, "none, light, all, or how many blocks; else planned")
    use_checkpoint: bool = setting(False, "checkpoint every block, as --recompute all does")
    compile: bool = setting(False, "compile each block")
    gpu_memory: Bytes | None = setting(None, "memory of one GPU, such as 12GB; else what is free")
    host_memory: Bytes | None = setting(None, "memory of one host; else what is free")
    gpus: Annotated[Count, Field(le=2**16)] | None = setting(None, "GPUs to plan for")
    num_workers: Workers | None = setting(None, "decoding processes per GPU")

    @field_validator("recompute", mode="before")
    @classmethod
    def _blocks(cls, value: Any) -> Any:
        if value not in (None, "none", "light", "all") and not str(value).isdecimal():
            raise ValueError("use none, light, all or a number of blocks")
        return value

    @model_validator(mode="after")
    def _one_answer(self) -> Self:
        if self.use_checkpoint and self.recompute not in (None, "all"):
            raise UserError(f"--use_checkpoint contradicts --recompute {self.recompute}. Give one of them.")
        return self


class CacheFlags(Section):
    cache_size: Room = setting(50 * 10**9, "the most disk for a frozen encoder's tokens, such as 50GB; 0 keeps none")


class Options(Fit, ReadingFlags, CacheFlags):
    data_path: Sources = setting((), "folders or lists of videos")
    decoder: Decoder = setting("auto", "the video decoder")
    max_unreadable: Share = setting(0.25, "stop when more than this share of recent videos is unreadable")
    finetune: str | None = setting(None, "weights to start from: a run, a file, or a Hugging Face model")
    output_dir: str | None = setting(None, "the run folder; runs/RECIPE unless set")
    max_steps: Count | None = setting(None, "stop after this update, leaving the schedule as it is")
    time_limit: Seconds | None = setting(None, "save and stop this long after the start, such as 11h50m")
    save_ckpt_freq: Count | None = setting(None, "save every so many epochs")
    save_steps: Count | None = setting(None, "save every so many updates")
    save_every: Seconds = setting(1800.0, "save when this long has passed since the last time")
    keep_checkpoints: Count = setting(3, "how many checkpoints to keep")
    resume: str | None = setting(None, "another run or checkpoint to continue in this run folder")
    allow_changes: bool = setting(False, "continue a run although its recipe or data changed")
    val_path: Sources = setting((), "held-out videos")
    val_freq: Count = setting(1, "validate every so many epochs")
    val_steps: Count | None = setting(None, "validate every so many updates instead")
    val_videos: Count | None = setting(None, "validate on this many videos, always the same ones")
    short_side_size: Side | None = setting(None, "short side of validation clips before cropping")
    tensorboard: bool = setting(False, "log to TensorBoard")
    wandb: bool = setting(False, "log to Weights & Biases")
    log_dir: str | None = setting(None, "where TensorBoard's files go; the run folder unless set")
    verbose: bool = setting(False, "show DeepSpeed's own messages")
    startup_timeout: Seconds = setting(300.0, "give up if the ranks have not connected by then")

    @field_validator("finetune")
    @classmethod
    def _weights(cls, name: str | None) -> str | None:
        return None if name is None or name.lower() in ("", "none") else name
