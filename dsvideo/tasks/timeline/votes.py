"""From the votes of a recording's windows to its steps. Validation, `evaluate` and `predict` all go through this."""

import numpy as np
import torch

from dsvideo.models.heads.timeline import tally
from dsvideo.parts.timeline import TimelineHead
from dsvideo.tasks.timeline.steps import Clock, Steps, decide


def count_votes(
    head: TimelineHead, clock: Clock, start: float, end: float, windows: np.ndarray, votes: np.ndarray
) -> Steps:
    """`windows` are the numbers, in order, of those that have `votes`. Each run of adjoining ones stands alone."""
    edges, parts = clock.edges(start, end), []
    for run in np.split(np.arange(len(windows)), np.flatnonzero(np.diff(windows) > 1) + 1):
        first = windows[run[0]] * clock.steps
        stop = min(first + len(run) * clock.steps, len(edges) - 1)
        cast = np.array(votes[run[0] : run[-1] + 1], np.float32).reshape(-1, 2 * head.reach + 1, len(head.classes))
        logits = tally(torch.from_numpy(cast[None, : stop - first]))[0].numpy()
        parts.append(decide(head, edges[first:stop], edges[first + 1 : stop + 1], logits))
    return Steps(*map(np.concatenate, zip(*parts, strict=True)))
