"""Slide a fine-tuned model over recordings, and write what happens when. A short clip just gets its answer."""

import json
from collections.abc import Iterator
from typing import Any

from dsvideo.cli.flags import Parser
from dsvideo.cli.inference import SHOWN, is_first_rank, show_problems
from dsvideo.distributed.launchers import once_per_host
from dsvideo.infer.options import PredictOptions


def main(argv: list[str]) -> int:
    with once_per_host():
        _, flags = Parser("predict", __doc__, json=True).read(PredictOptions, argv)
    as_json = flags.pop("json")

    from dsvideo.infer.predict import predict

    summary = predict(**flags).summary
    if is_first_rank():
        show_problems(summary["problems"], most=None)  # No file lists them.
        print(json.dumps(summary) if as_json else "\n".join(_describe(summary)))
    return 0


def _describe(summary: dict[str, Any]) -> Iterator[str]:
    lines = []
    for recording in summary["recordings"][:SHOWN]:
        events = [event for event in summary["events"] if event["path"] == recording["path"]]
        if recording["windows"] == 1:
            lines.append(f"{recording['path']}: {recording['answer']}")
        elif events:
            lines.append(f"{recording['path']}:")
            lines += ["{start:10.2f} to {end:8.2f} s  {label} ({probability:.0%})".format(**event) for event in events]
        else:
            lines.append(f"{recording['path']}: {'' if 'totals' in summary else 'on average '}{recording['answer']}")
    yield from lines[:SHOWN]
    if len(lines) > SHOWN or len(summary["recordings"]) > SHOWN:
        yield "The files have the rest."
    yield from summary["caveats"]
    if files := summary["files"]:
        more = f" and {len(files) - 4:,} more" if len(files) > 4 else ""
        yield f"Wrote {', '.join(files[:4])}{more}."
