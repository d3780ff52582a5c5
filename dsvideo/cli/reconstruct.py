"""Draw a clip, the part of it that a pretrained model is shown, and what the model makes of the rest."""

from dsvideo.cli.flags import Parser
from dsvideo.infer.options import ReconstructOptions


def main(argv: list[str]) -> int:
    parser = Parser("reconstruct", __doc__)
    parser.add_settings(ReconstructOptions.model_fields)
    flags = vars(parser.parse(argv))
    options = ReconstructOptions.checked(flags)  # A bad value is refused before torch is loaded.

    from dsvideo.infer.reconstruct import draw_reconstruction

    result, video = draw_reconstruction(**flags)
    print("\n".join([*result.caption, f"Wrote {options.output}, from {video}."]))
    return 0
