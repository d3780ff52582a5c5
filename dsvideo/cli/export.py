"""Write weights for transformers (hf), for the original VideoMAE (videomae), or as an ONNX model (onnx)."""

import sys

from dsvideo.cli.flags import Parser
from dsvideo.infer.options import ExportOptions


def main(argv: list[str]) -> int:
    parser = Parser("export", __doc__)
    parser.add_settings(ExportOptions.model_fields)
    options = ExportOptions.checked(vars(parser.parse(argv)))

    from dsvideo.weights.export import export

    summary, files = export(options.weights, options.format, options.output_dir, **options.stated)
    print(summary, file=sys.stderr)
    print(f"Wrote {', '.join(file.name for file in files)} to {files[0].parent}.")
    return 0
