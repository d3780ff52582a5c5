"""What the commands on trained weights can be told. A field, its flag and its keyword share a name. No torch."""

from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from dsvideo.errors import UserError
from dsvideo.settings.fields import Decoder, Precision, Workers
from dsvideo.settings.reading import ReadingFlags
from dsvideo.settings.rows import Sources
from dsvideo.settings.values import (
    Amount,
    Count,
    FrameRate,
    OutputPath,
    PictureSize,
    Seconds,
    Section,
    Share,
    Side,
    TokenShare,
    Whole,
    Width,
    setting,
)

Clips = Annotated[Count, Field(le=200)]
Crops = Annotated[Count, Field(le=50)]


class WeightsOptions(Section):
    """The weights, and what the user may fill in or overrule of their model."""

    weights: str = setting(..., "a run folder, a file, a model folder or a hub name")
    encoder_num_heads: Width | None = setting(None, "for a width that is not a published one")
    decoder_num_heads: Width | None = setting(None, "likewise")
    num_frames: Width | None = setting(None, "frames in a clip, in place of the weights'")
    input_size: PictureSize | None = setting(None, "a clip's pixels, such as 224 or 160x208")
    sampling_rate: Count | None = setting(None, "stride between a clip's frames")
    sampling: Literal["dense", "segments"] | None = setting(None, "dense or segments")
    fps: FrameRate | None = setting(None, "the frame rate that the stride counts in")
    keep_tokens: TokenShare | None = setting(None, "share of a clip's tokens to use: those that move most")

    @property
    def stated(self) -> dict[str, Any]:
        """What was given of the model."""
        return self.model_dump(include=WeightsOptions.model_fields.keys() - {"weights"}, exclude_none=True)


class ExportOptions(WeightsOptions):
    format: Literal["hf", "videomae", "onnx"] = setting("hf", "hf, videomae or onnx")
    output_dir: OutputPath = setting(..., "the folder to write to")


class DataOptions(WeightsOptions, ReadingFlags):
    data_path: Sources = setting(..., "videos, folders or lists")


class ReconstructOptions(DataOptions):
    output: OutputPath = setting(Path("reconstruction.png"), "a .png or .gif file")
    mask_type: Literal["tube", "motion"] = setting("tube", "tube or motion, as in pretraining")
    mask_ratio: Share = setting(0.9, "the part hidden")
    seed: Whole = setting(0, "picks the video and the mask")

    @model_validator(mode="after")
    def _names_a_picture(self) -> Self:
        if self.output.suffix.lower() not in (".png", ".gif"):
            raise UserError(f"--output {self.output} must end in .png or .gif.")
        return self


class SweepOptions(DataOptions):
    """How to read many videos and run the model on them."""

    short_side_size: Side | None = setting(None, "short side before cropping; the model's own unless set")
    batch_size: Annotated[Count, Field(le=4096)] = setting(8, "clips at once")
    num_workers: Workers | None = setting(None, "processes that decode; one per core, up to 8, unless set")
    precision: Precision | None = setting(None, "bf16, fp16 or fp32; half on a GPU and fp32 on a CPU unless set")
    decoder: Decoder = setting("auto", "auto, decord or pyav")


class BoutOptions(SweepOptions):
    threshold: Annotated[Share, Field(gt=0)] | None = setting(None, "a timeline's least probability of an event")
    shortest_bout: Amount | None = setting(None, "in seconds: a timeline's shorter bouts and pauses are noise")


class PredictOptions(BoutOptions):
    without_background: bool = setting(False, "name a class everywhere, with a model that has seen only events")
    window_seconds: Seconds | None = setting(None, "with --sampling segments: how long the training videos were")
    output_dir: OutputPath = setting(Path("timeline"), "the folder to write to")


class ExtractOptions(SweepOptions):
    test_num_segment: Clips | None = setting(None, "clips of each video; 1 unless set")
    test_num_crop: Crops | None = setting(None, "crops of each clip; 1 unless set")
    output_dir: OutputPath = setting(Path("features"), "the folder to write to")
    windows: bool = setting(False, "a vector for each clip-long stretch")

    @model_validator(mode="after")
    def _windows_or_views(self) -> Self:
        if self.windows and (self.test_num_segment or self.test_num_crop):
            raise UserError("--windows takes one centre crop of each window. Leave out --test_num_segment and _crop.")
        return self


class EvaluateOptions(BoutOptions):
    data_path: Sources = setting((), "videos, folders or lists; those that the run held out unless set")
    val_share: Share | None = setting(
        None, "as in training, for weights without a record; 0 scores training videos too"
    )
    fold: str | None = setting(None, "as in training, for weights without a record")
    group_by: str | None = setting(None, "a column whose values mark related videos, such as subject")
    test_num_segment: Clips | None = setting(None, "clips of each video; as the weights say unless set")
    test_num_crop: Crops | None = setting(None, "crops of each clip; as the weights say unless set")
    output_dir: OutputPath = setting(Path("evaluation"), "the folder to write to")

    @model_validator(mode="after")
    def _names_one_split(self) -> Self:
        from dsvideo.data.splits.holdout import Holdout  # `--help` should not wait for it.

        Holdout(val_share=self.val_share, fold=self.fold)
        return self
