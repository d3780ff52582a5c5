"""Write one feature vector for each video, or for each window of each video."""

from dsvideo.cli.flags import Parser
from dsvideo.cli.inference import is_first_rank, show_problems
from dsvideo.distributed.launchers import once_per_host
from dsvideo.infer.options import ExtractOptions


def main(argv: list[str]) -> int:
    with once_per_host():
        options, flags = Parser("extract", __doc__).read(ExtractOptions, argv)

    from dsvideo.infer.extract import TABLE, VECTORS, extract

    result = extract(**flags)
    if is_first_rank():
        show_problems(result.problems, most=None)  # No file lists them.
        print(f"Wrote {VECTORS} ({result.rows:,} x {result.width}) and {TABLE} to {options.output_dir}.")
    return 0
