"""Which clips a model is shown."""

import math

from dsvideo.data.decode.read import check_decoder
from dsvideo.data.sampling.clips import ClipSpec
from dsvideo.errors import UserError
from dsvideo.parts import Architecture

MOST_TOKENS = 2**17
MOST_VIEW_BYTES = 2**32  # Of all the views of one video, which are decoded together.


def clip_spec(architecture: Architecture, short_side_size: int | None = None, decoder: str = "auto") -> ClipSpec:
    check_decoder(decoder)
    size = min(architecture.clip.input_size)
    if short_side_size and short_side_size < size:
        raise UserError(f"--short_side_size {short_side_size} is less than the model's crop. Give {size} or more.")
    tokens = math.prod(architecture.grid)
    if tokens > MOST_TOKENS:
        raise UserError(
            f"A clip would have {tokens:,} tokens, over the limit of {MOST_TOKENS:,}. "
            "Lower --num_frames or --input_size."
        )
    return ClipSpec.of(architecture.clip.settings | {"short_side_size": short_side_size, "decoder": decoder})


def check_views(spec: ClipSpec, segments: int, crops: int) -> None:
    if segments * crops * 3 * spec.num_frames * math.prod(spec.input_size) > MOST_VIEW_BYTES:
        raise UserError(
            f"{segments} clips x {crops} crops of one video are over the limit of 4 GiB. "
            "Lower --test_num_segment or --test_num_crop."
        )
