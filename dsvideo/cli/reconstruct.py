"""Draw a clip, the part of it that a pretrained model is shown, and what the model makes of the rest."""

from dsvideo.cli.flags import Parser
from dsvideo.infer.options import ReconstructOptions


def main(argv: list[str]) -> int:
    options, flags = Parser("reconstruct", __doc__).read(ReconstructOptions, argv)

    from dsvideo.infer.reconstruct import draw_reconstruction

    result, video = draw_reconstruction(**flags)
    print("\n".join([*result.caption, f"Wrote {options.output}, from {video}."]))
    return 0
