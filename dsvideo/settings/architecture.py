"""The shape of a model, as plain numbers that the planner and the weight files share."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from typing import Any, Literal, Self

from dsvideo.errors import UserError
from dsvideo.settings.reading import LabelKind

_WIDTHS = (
    "encoder_embed_dim",
    "encoder_depth",
    "encoder_num_heads",
    "decoder_embed_dim",
    "decoder_depth",
    "decoder_num_heads",
    "patch_size",
    "mlp_ratio",
)
SIZES: dict[str, dict[str, float]] = {
    name: dict(zip(_WIDTHS, values, strict=True))
    for name, values in {
        "small": (384, 12, 6, 192, 4, 3, 16, 4.0),
        "base": (768, 12, 12, 384, 4, 6, 16, 4.0),
        "large": (1024, 24, 16, 512, 12, 8, 16, 4.0),
        "huge": (1280, 32, 16, 640, 12, 8, 16, 4.0),
        "giant": (1408, 40, 16, 512, 4, 8, 14, 48 / 11),
    }.items()
}

Grid = tuple[int, int, int]  # tokens along time, rows and columns
Pooling = Literal["mean", "attentive", "first"]
ProblemType = Literal["single_label_classification", "multi_label_classification", "regression"]
LABEL_KINDS: dict[str, LabelKind] = {
    "single_label_classification": "class",
    "multi_label_classification": "classes",
    "regression": "numbers",
}

# No recipe sets these fields. They describe how the starting weights were built, and come from them alone.
INHERITED = ("positions", "norm_eps", "norm_before_pooling", "encoder_norm")
# Format 1 does not know these fields, so they are stored only where they differ from their defaults.
ADDED_IN_FORMAT_2 = (
    "fps",
    "window_seconds",
    "keep_tokens",
    "pooling",
    "problem_type",
    "target_mean",
    "target_std",
    "custom_head",
    *INHERITED,
)


@dataclass(frozen=True)
class Architecture:
    """A masked autoencoder, or a classifier if it has `classes`, and how its clips are taken from a video."""

    encoder_embed_dim: int
    encoder_depth: int
    encoder_num_heads: int
    decoder_embed_dim: int = 0  # the decoder's three are 0 in a classifier
    decoder_depth: int = 0
    decoder_num_heads: int = 0
    patch_size: int = 16
    mlp_ratio: float = 4.0
    tubelet_size: int = 2
    num_frames: int = 16
    input_size: int = 224
    sampling: Literal["dense", "segments"] = "dense"
    sampling_rate: int = 4
    classes: tuple[str, ...] = ()  # in regression, the names of the targets

    fps: float | None = None  # the frame rate that `sampling_rate` counts in; None for each video's own
    window_seconds: float | None = None  # with segments: how long the training videos were, as their median
    keep_tokens: float = 1.0  # the share of a clip's tokens that is encoded: those that move most
    pooling: Pooling = "mean"  # how a classifier makes one vector of a clip's tokens
    problem_type: ProblemType = "single_label_classification"
    target_mean: tuple[float, ...] = ()  # of each regression target, in its own units
    target_std: tuple[float, ...] = ()
    custom_head: str = ""  # the class name of a user's module that stands in for the linear head

    # "fixed" is the sinusoid table, and "learnt" has a row for each token. "separable" has a row for each
    # place in a frame, as an image model does, and adds a row for each time step.
    positions: Literal["fixed", "learnt", "separable"] = "fixed"
    norm_eps: float = 1e-6
    norm_before_pooling: bool = False  # a classifier normalises each token, as image models do, and has no fc_norm
    encoder_norm: bool = True  # an autoencoder's encoder ends in a LayerNorm

    def __post_init__(self) -> None:
        multiples = [
            ("encoder_embed_dim", "encoder_num_heads"),
            ("decoder_embed_dim", "decoder_num_heads"),
            ("input_size", "patch_size"),
            ("num_frames", "tubelet_size"),
        ]
        for whole, part in multiples:
            size, unit = getattr(self, whole), getattr(self, part)
            if unit and size % unit:
                nearest = max(unit, round(size / unit) * unit)
                raise UserError(f"{whole} {size} is not a multiple of {part} {unit}. Try --{whole} {nearest}.")
        if self.keep_tokens < 1 and self.pooling == "first":
            raise UserError("This model classifies by its first token, which might not be kept. Set --keep_tokens 1.")

    def stored(self) -> dict[str, Any]:
        """The fields as JSON holds them. A model that uses no newer field gives exactly what format 1 stored."""
        values = {name: list(value) if isinstance(value, tuple) else value for name, value in asdict(self).items()}
        for name in ADDED_IN_FORMAT_2:
            if getattr(self, name) == getattr(Architecture, name):
                del values[name]
        return values

    @classmethod
    def from_stored(cls, stored: Mapping[str, Any]) -> Self:
        values: dict[str, Any] = {
            name: tuple(value) if isinstance(value, list) else value for name, value in stored.items()
        }
        return cls(**values)

    @property
    def format_version(self) -> int:
        """The oldest format of weight files that can hold this model."""
        return 2 if self.stored().keys() & ADDED_IN_FORMAT_2 else 1

    def inheriting(self, start: "Architecture") -> Self:
        """This model with the `INHERITED` fields of the weights that it starts from."""
        inherited = {name: getattr(start, name) for name in INHERITED}
        if not self.decoder_embed_dim or not start.decoder_embed_dim:
            inherited["encoder_norm"] = True  # Only a trained decoder can depend on its absence.
        return replace(self, **inherited)

    @property
    def grid(self) -> Grid:
        return self.grid_of(self.num_frames, self.input_size)

    def grid_of(self, frames: int, side: int) -> Grid:
        return frames // self.tubelet_size, side // self.patch_size, side // self.patch_size

    def kept(self, tokens: int) -> int:
        """How many of a clip's `tokens` are encoded."""
        return max(1, round(self.keep_tokens * tokens))

    @property
    def needs_float64(self) -> bool:
        """Whether a target is so far from zero, for its spread, that fp32 would round its differences away."""
        return any(abs(mean) > 1000 * std for mean, std in zip(self.target_mean, self.target_std, strict=True))

    @property
    def token_values(self) -> int:
        """Pixel values in one token."""
        return 3 * self.tubelet_size * self.patch_size**2

    def mlp_width(self, width: int) -> int:
        return int(width * self.mlp_ratio + 1e-6)  # 1408 * 48/11 must not round down to 6143

    def block_parameters(self, width: int) -> int:
        hidden = self.mlp_width(width)
        return 4 * width * width + 2 * width * hidden + hidden + 8 * width

    def position_parameters(self, width: int) -> int:
        slices, rows, columns = self.grid
        table_rows = {"fixed": 0, "learnt": slices * rows * columns, "separable": slices + rows * columns}
        return table_rows[self.positions] * width

    @property
    def embedding_parameters(self) -> int:
        """Everything in front of the encoder's first block."""
        return (self.token_values + 1) * self.encoder_embed_dim + self.position_parameters(self.encoder_embed_dim)

    @property
    def pooling_parameters(self) -> int:
        return self.encoder_num_heads * self.encoder_embed_dim if self.pooling == "attentive" else 0

    @property
    def head_parameters(self) -> int:
        """What a classifier adds to the encoder's blocks, less its last norm: the pooling and the linear head."""
        return self.pooling_parameters + (self.encoder_embed_dim + 1) * len(self.classes)

    @property
    def parameters(self) -> int:
        wide, narrow = self.encoder_embed_dim, self.decoder_embed_dim
        trunk = self.embedding_parameters + self.encoder_depth * self.block_parameters(wide)
        norm = 2 * wide
        encoder = trunk + norm if self.classes or self.encoder_norm else trunk
        if self.classes or not narrow:
            return encoder + self.head_parameters
        bridge = wide * narrow + narrow + self.position_parameters(narrow)  # with the mask token
        decoder = self.decoder_depth * self.block_parameters(narrow) + 2 * narrow + (narrow + 1) * self.token_values
        return encoder + bridge + decoder
