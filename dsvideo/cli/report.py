"""Write one self-contained HTML page of runs, finished or live, and of the original VideoMAE's logs."""

from pathlib import Path

from dsvideo.cli.flags import Parser
from dsvideo.settings.values import OutputPath, Section, setting


class ReportOptions(Section):
    output: OutputPath = setting(Path("report.html"), "the page")


def main(argv: list[str]) -> int:
    parser = Parser("report", __doc__)
    parser.add_argument(
        "runs", nargs="+", type=Path, metavar="RUN", help="a run folder, an evaluation's folder, or an original log.txt"
    )
    options, flags = parser.read(ReportOptions, argv)

    from dsvideo.report.page import write_report

    write_report(flags["runs"], options.output)
    print(f"wrote {options.output}")
    return 0
