"""The settings of pretraining."""

from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field, field_validator

from dsvideo.settings.fields import Recipe
from dsvideo.settings.values import Depth, Paths, Positive, Share, Width, setting


class PretrainRecipe(Recipe):
    task = command = "pretrain"
    shipped = Path(__file__).with_name("recipes")
    watch_only = frozenset({"probe_path"})

    decoder_embed_dim: Width | None = setting(None, "decoder width")
    decoder_depth: Depth | None = setting(None, "decoder blocks")
    decoder_num_heads: Width | None = setting(None, "decoder attention heads")
    mask_type: Literal["tube", "random", "motion"] = setting(
        "tube", "tube hides the same places in every frame, random does not, and motion uses only tokens that move"
    )
    mask_ratio: Annotated[Share, Field(gt=0)] = setting(0.9, "share of tokens hidden from the encoder")
    decoder_mask_ratio: Share = setting(0.0, "dual masking: share of the grid left out of the decoder")
    multigrid: bool = setting(False, "cycle through smaller clips in larger batches")
    multigrid_epoch_factor: Positive = setting(1.5, "multigrid runs this many times the epochs")
    drop_path: Share = setting(0.0, "drop-path rate of the last block of the encoder and of the decoder")
    probe_path: Paths = setting((), "labelled videos on which a quick probe shows whether the encoder improves")

    @field_validator("decoder_mask_ratio")
    @classmethod
    def _quarters(cls, ratio: float) -> float:
        if ratio * 4 % 1:
            raise ValueError("use 0, 0.25, 0.5 or 0.75")
        return ratio
