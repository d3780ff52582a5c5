"""The settings of pretraining from a teacher. They extend those for pixels, so `--teacher` suits any such recipe."""

from pathlib import Path
from typing import Annotated, Self

from pydantic import Field, model_validator

from dsvideo.errors import UserError
from dsvideo.settings.values import Depth, setting
from dsvideo.tasks.pretrain.recipe import PretrainRecipe


class DistilRecipe(PretrainRecipe):
    task = "distil"
    shipped = Path(__file__).with_name("recipes")
    default_name = "distil"
    watch_only = PretrainRecipe.watch_only | {"teacher"}  # A run knows its teacher by content, wherever it lies.

    teacher: Annotated[str, Field(min_length=1)] = setting(
        "facebook/vjepa2-vitl-fpc64-256", "learn the tokens of these frozen weights, in place of pixels"
    )
    teacher_depth: Depth | None = setting(None, "a V-JEPA 2 teacher's blocks to use; three quarters unless set")

    @model_validator(mode="after")
    def _one_grid(self) -> Self:
        if self.multigrid:
            raise UserError("A teacher is shown clips of one shape. Leave out --multigrid.")
        return self

    @property
    def second_weights(self) -> str:
        return self.teacher
