"""The settings of a timeline."""

from pathlib import Path
from typing import Annotated, Self

from pydantic import Field, model_validator

from dsvideo.errors import UserError
from dsvideo.settings.reading import LabelKind
from dsvideo.settings.values import FrameRate, Whole, setting
from dsvideo.tasks.tuning import TuningRecipe


class TimelineRecipe(TuningRecipe):
    task = "timeline"
    shipped = Path(__file__).with_name("recipes")
    default_name = "timeline"

    fps: FrameRate = setting(30.0, "count the stride at this frame rate, whatever each video's own")
    reach: Annotated[Whole, Field(le=64)] = setting(1, "in a timeline: the steps on each side that an answer draws on")

    @model_validator(mode="after")
    def _whole_recordings(self) -> Self:
        if self.segment_seconds or self.fixed_views != 1:
            raise UserError(
                "A timeline learns from whole recordings, as they are. Leave out --segment_seconds and --fixed_views."
            )
        if self.framing != "whole":
            raise UserError("A timeline has one view of each moment, so it must not be cropped. Give --framing whole.")
        return self

    @property
    def label_kind(self) -> LabelKind:
        return "events"
