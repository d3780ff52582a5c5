"""The `dsvideo` command: one module per subcommand, each with a `main(argv) -> int`."""

import importlib
import re
import select
import sys
import time
from collections.abc import Sequence

from dsvideo import __version__
from dsvideo.distributed.signals import ending_at_once
from dsvideo.errors import ReportedElsewhere, UserError, did_you_mean
from dsvideo.system.printing import discard_output, escaping_output

COMMANDS = {
    "pretrain": "pretrain a masked autoencoder",
    "finetune": "train a classifier",
    "evaluate": "score a fine-tuned model on held-out videos",
    "predict": "find what happens when in a recording, or label a clip",
    "extract": "write feature vectors of videos",
    "reconstruct": "draw what a pretrained model makes of a masked clip",
    "export": "write weights for transformers, the original VideoMAE or ONNX",
    "plan": "say whether a run fits, how, and how long it will take",
    "check": "find unreadable and duplicate videos",
    "prepare": "re-encode videos so that they decode fast",
    "report": "write an HTML page of one or more runs",
    "doctor": "check the installation and the network",
}


@escaping_output()
@ending_at_once()
def main(argv: Sequence[str] | None = None) -> int:
    # The deepspeed launcher puts --local_rank before the command. LOCAL_RANK says the same.
    words = [w for w in (sys.argv[1:] if argv is None else argv) if not re.fullmatch(r"--local.rank=\d+", w)]
    try:
        status = _run(words)
        sys.stdout.flush()
    except BrokenPipeError:
        output = select.poll()
        output.register(sys.stdout, select.POLLERR)
        if not output.poll(0):
            raise  # It was some other pipe.
        discard_output()  # The reader, such as `head`, has seen enough.
        return 141
    return status


def _run(words: list[str]) -> int:
    if not words or words[0] in ("-h", "--help"):
        print("usage: dsvideo COMMAND [--help]\n       dsvideo --version\n")
        print("\n".join(f"  {name:<12} {text}" for name, text in COMMANDS.items()))
        return 0
    if words[0] == "--version":
        print(f"dsvideo {__version__}")
        return 0
    try:
        if words[0] not in COMMANDS:
            raise UserError(f"Unknown command {words[0]}.{did_you_mean(words[0], COMMANDS)} See dsvideo --help.")
        return importlib.import_module(f"dsvideo.cli.{words[0]}").main(words[1:])
    except ReportedElsewhere:
        time.sleep(3)  # Launchers kill every rank when one fails, so the one that reports must end first.
        return 2
    except UserError as error:
        print(f"error: {error}", file=sys.stderr)
        return 2
