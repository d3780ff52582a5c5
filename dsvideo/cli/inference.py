"""What the commands on trained weights share."""

import sys

from dsvideo.distributed.launchers import find_place

SHOWN = 20  # The most lines of one kind on the screen. The files have them all.


def is_first_rank() -> bool:
    return find_place().rank == 0


def show_problems(problems: list[dict[str, str]], most: int | None = SHOWN) -> None:
    for problem in problems[:most]:
        print("unreadable: {path}: {reason}".format(**problem), file=sys.stderr)
