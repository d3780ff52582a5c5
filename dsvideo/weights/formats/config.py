"""The JSON files beside the weights in a model folder of `transformers` or timm."""

from pathlib import Path
from typing import Annotated, Any

from pydantic import AliasChoices, BaseModel, ConfigDict, Field

from dsvideo.errors import UserError
from dsvideo.weights.files.json_file import read_json
from dsvideo.weights.files.stored import Normalisation, Stored

CONFIG = "config.json"
PROCESSORS = ("video_preprocessor_config.json", "preprocessor_config.json")  # The first of these counts.
IMAGE_MODELS = ("vit", "vit_mae", "dinov2", "dinov2_with_registers")
READABLE = "dsvideo starts from VideoMAE, V-JEPA 2, and the image models ViT, ViT-MAE, DINOv2 and timm's plain ViTs."

Deviation = Annotated[float, Field(gt=0)]


class Section(BaseModel):
    """The keys of a file that matter to us, with the values that its library assumes where they are left out."""

    model_config = ConfigDict(allow_inf_nan=False, coerce_numbers_to_str=True, protected_namespaces=())


class Kind(Section):
    """Enough of any config to tell whether we can read its weights."""

    model_type: str = ""
    architecture: str = ""  # timm's name for the model
    hidden_act: Any = "gelu"
    use_swiglu_ffn: bool = Field(False, validation_alias=AliasChoices("use_swiglu_ffn", "use_SiLU"))
    num_channels: int = Field(3, validation_alias=AliasChoices("num_channels", "in_chans"))


class Config(Kind):
    hidden_size: int = 768
    num_attention_heads: int = 12
    decoder_num_attention_heads: int | None = None
    layer_norm_eps: float | None = None
    num_frames: int = 16
    image_size: int | tuple[int, int] = 224
    crop_size: int | None = None
    norm_pix_loss: bool | None = None
    problem_type: str | None = None
    id2label: dict[str, str] | None = None
    dsvideo: dict[str, Any] | None = None  # what our export adds


class Processor(Section):
    do_rescale: bool = True
    rescale_factor: Deviation = 1 / 255
    do_normalize: bool = True
    image_mean: float | tuple[float, float, float] | None = None
    image_std: Deviation | tuple[Deviation, Deviation, Deviation] | None = None
    crop_size: int | dict[str, int | None] | None = None

    def normalisation(self) -> Normalisation:
        mean = _per_channel(self.image_mean if self.do_normalize else 0.0)
        std = _per_channel(self.image_std if self.do_normalize else 1.0)
        # Without rescaling, a deviation above 1 is meant for pixels up to 255, and any other for pixels up to 1.
        white = 255.0 if max(std) > 1 else 1.0
        if self.do_rescale:
            white = round(255 * self.rescale_factor, 6) or 1
        return Normalisation(tuple(value / white for value in mean), tuple(value / white for value in std))


def refuse_other_models(path: Path, source: object) -> None:
    """Raises if the `transformers` config at `path` describes a model that we cannot compute."""
    kind = read_json(path, Kind)
    is_videomae = "videomae" in kind.model_type.lower()
    if kind.model_type and not is_videomae and kind.model_type not in ("vjepa2", *IMAGE_MODELS):
        raise UserError(f'{source} is a model of type "{kind.model_type[:40]}". {READABLE}')
    if kind.hidden_act != "gelu":
        raise UserError(f'{source} has hidden_act "{str(kind.hidden_act)[:40]}". Give a model that uses gelu.')
    if kind.use_swiglu_ffn:
        raise UserError(f"{source} has SwiGLU layers, which dsvideo lacks. Give a model of its family that has none.")
    if kind.num_channels != 3:
        raise UserError(f"{source} takes {kind.num_channels} channels. Give a model of RGB pictures.")


def read_config(folder: Path) -> Config | None:
    if not (folder / CONFIG).exists():
        return None
    refuse_other_models(folder / CONFIG, folder)
    return read_json(folder / CONFIG, Config)


def read_processor(folder: Path, stored: Stored) -> Processor | None:
    """Sets how `stored` normalises its pixels, if the folder says."""
    processors = [read_json(folder / name, Processor) for name in PROCESSORS if (folder / name).exists()]
    if not processors:
        return None
    stored.normalisation = processors[0].normalisation()
    if processors[-1].normalisation() != stored.normalisation:
        stored.cautions.append(f"Its two processors normalise pixels differently. dsvideo follows {PROCESSORS[0]}.")
    return processors[0]


def _per_channel(value: float | tuple[float, ...] | None) -> tuple[float, ...]:
    if value is None:
        return (0.5, 0.5, 0.5)  # the default of the processors of VideoMAE and ViT
    return value if isinstance(value, tuple) else (value,) * 3
