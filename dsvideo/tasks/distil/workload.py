"""Pretraining from a teacher as the planner sees it."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

from dsvideo.errors import UserError
from dsvideo.parts import Architecture, Feed, Head, Stage
from dsvideo.parts.stages import LossStage
from dsvideo.settings.values import Size
from dsvideo.tasks.distil.recipe import DistilRecipe
from dsvideo.tasks.pretrain.workload import PretrainWorkload, motion_feed


@dataclass(frozen=True)
class DistilWorkload(PretrainWorkload):
    recipe: DistilRecipe

    head = Head

    def check(self) -> None:
        super().check()
        assert self.second
        name, teacher, ours = self.recipe.teacher, self.second.encoder, self.architecture.settings
        if wrong := {key: value for key, value in self._clip_that_matches.items() if value != ours[key]}:
            has = " and ".join(f"{key} {ours[key]}" for key in wrong)
            flags = " ".join(f"--{key} {value}" for key, value in wrong.items())
            raise UserError(f"{name} cannot give the tokens of a student with {has}. Give {flags}, or another teacher.")
        depth = self.recipe.teacher_depth or teacher.depth
        if depth > teacher.depth or (depth < teacher.depth and not teacher.rotates):
            raise UserError(
                f"{name} cannot teach with {depth} of its {teacher.depth} blocks. Leave out --teacher_depth."
            )

    @property
    def _clip_that_matches(self) -> dict[str, Any]:
        """The settings nearest to the student's with which the teacher can give the same grid of tokens."""
        assert self.second
        teacher, clip, patch = self.second.encoder, self.architecture.clip, self.architecture.encoder.patch_size
        steps = max(1, clip.num_frames // teacher.tubelet_size)
        # A table of sinusoids only counts the tokens, so its rows mean other places on any other grid.
        if teacher.positions == "fixed":
            most_steps, rows, columns = self.second.grid
            steps, clip = min(steps, most_steps), clip.but(input_size=Size(rows * patch, columns * patch))
        return {
            "tubelet_size": teacher.tubelet_size,
            "num_frames": steps * teacher.tubelet_size,
            "input_size": clip.settings["input_size"],
        }

    @cached_property
    def outside(self) -> Architecture:
        """The teacher's encoder, for pictures that give it the student's grid."""
        assert self.second
        teacher = self.second.under_labels if self.second.head.pools else replace(self.second, head=Head())
        encoder, (_, rows, columns) = teacher.encoder, self.grid
        # V-JEPA 2's last blocks serve its own pretraining, and their tokens are worse for a head.
        depth = self.recipe.teacher_depth or (round(0.75 * encoder.depth) if self._is_whole_vjepa2 else encoder.depth)
        size = Size(rows * encoder.patch_size, columns * encoder.patch_size)
        clip = self.architecture.clip.but(input_size=size)
        return Architecture(clip, encoder.but(depth=depth, keep_tokens=1.0))

    @property
    def _is_whole_vjepa2(self) -> bool:
        assert self.second
        return self.second.encoder.rotates and not self.second.head.pools

    @cached_property
    def feed(self) -> Feed:
        visible = motion_feed(self.grid, self.recipe.mask_ratio).visible
        return Feed(self.tokens, visible, ranked=self.recipe.mask_type == "motion")

    @cached_property
    def stages(self) -> list[Stage]:
        *stages, norm = self.architecture.stages(self.feed)
        loss = LossStage.of(self.architecture.encoder.width, self.outside.encoder.width, self.feed.visible)
        return [*stages, replace(norm, stored=0), loss]  # The loss counts the norm's tensors.

    @property
    def model_parameters(self) -> int:
        return self.architecture.parameters

    @property
    def fewer_tokens(self) -> dict[str, Any]:
        return {}

    @cached_property
    def held_out(self) -> Self | None:
        return None

    def __str__(self) -> str:
        student, teacher, clip = self.architecture.encoder, self.outside.encoder, self.architecture.clip
        return (
            f"{self.model_parameters:,} parameters: encoder {student.width} x {student.depth}, "
            f"frozen teacher {teacher.width} x {teacher.depth}, {clip.num_frames} frames of {clip.input_size}"
        )
