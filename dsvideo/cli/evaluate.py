"""Score a fine-tuned model over clips x crops of each video, or predict labels."""

import json
from typing import Any

from dsvideo.cli.flags import Parser
from dsvideo.cli.inference import is_first_rank, show_problems
from dsvideo.distributed.launchers import once_per_host
from dsvideo.infer.options import EvaluateOptions


def main(argv: list[str]) -> int:
    parser = Parser("evaluate", __doc__, json=True)
    with once_per_host():
        _, flags = parser.read(EvaluateOptions, argv)
    return run(flags.pop("json"), **flags)


def run(as_json: bool = False, **flags: Any) -> int:
    from dsvideo.infer.evaluate import evaluate
    from dsvideo.infer.output.words import describe

    evaluation = evaluate(**flags)
    if is_first_rank():
        show_problems(evaluation.summary["problems"])
        print(json.dumps(evaluation.summary) if as_json else "\n".join(describe(evaluation)))
    return 0
