"""Runs a timeline's model over whole recordings. `predict` writes its steps, and `evaluate` scores the same ones."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np

from dsvideo.errors import UserError
from dsvideo.infer.options import BoutOptions
from dsvideo.infer.sweep.jobs import CLIPS_PER_JOB, Extent, VideoJob, take_steady_windows
from dsvideo.infer.sweep.runner import Runner
from dsvideo.infer.sweep.sweep import Sweep
from dsvideo.models import Model
from dsvideo.parts import Architecture
from dsvideo.parts.timeline import TimelineHead
from dsvideo.tasks.timeline.steps import Clock, Steps
from dsvideo.tasks.timeline.votes import count_votes


def timeline_head(architecture: Architecture, options: BoutOptions) -> TimelineHead | None:
    """With the rules for bouts that the user has overruled. None for any other model."""
    head = architecture.head
    if not isinstance(head, TimelineHead):
        if options.threshold is not None or options.shortest_bout is not None:
            raise UserError("--threshold and --shortest_bout are for weights of --recipe timeline. Leave them out.")
        return None
    if options.shortest_bout is not None:
        head = head.but(shortest_bouts=(options.shortest_bout,) * len(head.classes))
    return head if options.threshold is None else head.but(threshold=options.threshold)


def find_steps(
    sweep: Sweep, runner: Runner, model: Model, head: TimelineHead, extents: Mapping[int, Extent], scratch: Path
) -> dict[int, Steps]:
    """By the recording's place in the sweep. Only the first rank gets them."""
    clock = Clock.of(model.architecture)
    counts = {place: clock.windows(extent.start_time, extent.end_time) for place, extent in extents.items()}
    jobs = [
        VideoJob(place, take_steady_windows, (first, min(CLIPS_PER_JOB, count - first)))
        for place, count in counts.items()
        for first in range(0, count, CLIPS_PER_JOB)
    ]
    results = sweep.run(runner, lambda clips: model(clips, votes=True).flatten(1), jobs, lambda one: one[:, 0], scratch)
    steps = {}
    for place, first, count in zip(*np.unique(results.windows["place"], True, return_counts=True), strict=True):
        (_, start, end), rows = extents[place], slice(first, first + count)
        numbers = results.windows["start_frame"][rows] // model.architecture.clip.span
        steps[int(place)] = count_votes(head, clock, round(start, 3), round(end, 3), numbers, results.values[rows])
    return steps
