"""The flags that the commands on trained weights share. Imports no torch."""

from argparse import ArgumentParser, ArgumentTypeError, Namespace
from dataclasses import dataclass, fields
from typing import Any, Self

_STATED = {
    "encoder_num_heads": "for a width that is not a published one",
    "decoder_num_heads": "likewise",
    "num_frames": "frames in a clip",
    "input_size": "the side of a clip, in pixels",
    "sampling_rate": "the stride between a clip's frames",
}


@dataclass(frozen=True)
class Options:
    """How videos are read and the model is run. None is the default that the flag's help names."""

    test_num_segment: int | None = None
    test_num_crop: int | None = None
    short_side_size: int | None = None
    batch_size: int = 8
    num_workers: int | None = None
    precision: str | None = None
    decoder: str = "auto"

    @classmethod
    def of(cls, args: Namespace) -> Self:
        return cls(**{field.name: getattr(args, field.name) for field in fields(cls)})


def add_weights_flags(parser: ArgumentParser) -> None:
    parser.add_argument("--weights", required=True, help="a run folder, a file, a model folder or a hub name")
    group = parser.add_argument_group("the model, where its file does not say or should be overruled")
    for name, text in _STATED.items():
        group.add_argument(f"--{name}", type=positive, metavar="N", help=text)
    group.add_argument("--sampling", choices=("dense", "segments"), help="how a clip's frames are chosen")


def add_video_flags(parser: ArgumentParser, segments: str, crops: str) -> None:
    add = parser.add_argument
    add("--data_path", nargs="+", required=True, help="folders, lists or videos")
    add("--data_root", help="the folder that a list's relative paths start from")
    add("--test_num_segment", type=positive, metavar="N", help=f"clips per video (default: {segments})")
    add("--test_num_crop", type=positive, metavar="N", help=f"crops per clip (default: {crops})")
    add("--short_side_size", type=positive, metavar="N", help="before cropping (default: input_size)")
    add(
        "--batch_size",
        type=positive,
        metavar="N",
        default=Options.batch_size,
        help="clips at once (default: 8)",
    )
    add(
        "--num_workers",
        type=count,
        metavar="N",
        help="processes that decode (default: one per core, up to 8)",
    )
    add("--precision", choices=("bf16", "fp16", "fp32"), help="default: half on a GPU, fp32 on a CPU")
    add("--decoder", default=Options.decoder, help="auto, decord or pyav")


def stated(args: Namespace) -> dict[str, Any]:
    return {name: value for name in (*_STATED, "sampling") if (value := getattr(args, name)) is not None}


def count(text: str, least: int = 0) -> int:
    if not text.isdecimal() or int(text) < least:
        raise ArgumentTypeError(f"{text} is not a whole number of {least} or more")
    return int(text)


def positive(text: str) -> int:
    return count(text, 1)
