"""Write weights for transformers (hf), for the original VideoMAE (videomae), or as an ONNX model (onnx)."""

import sys

from dsvideo.cli.flags import Parser
from dsvideo.infer.options import ExportOptions


def main(argv: list[str]) -> int:
    options, _ = Parser("export", __doc__).read(ExportOptions, argv)

    from dsvideo.weights.export import export

    summary, files = export(options.weights, options.format, options.output_dir, **options.stated)
    print(summary, file=sys.stderr)
    print(f"Wrote {', '.join(file.name for file in files)} to {files[0].parent}.")
    return 0
