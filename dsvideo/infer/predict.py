"""Slides a fine-tuned model over recordings of any length, on any number of ranks."""

import tempfile
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from torch import nn

from dsvideo.data.index import VideoIndex
from dsvideo.data.lists.read import read_index
from dsvideo.data.recordings import whole_recordings
from dsvideo.data.sampling.clips import ClipSpec, Window
from dsvideo.data.segments import join_overlaps, typical_seconds
from dsvideo.distributed.world import join
from dsvideo.errors import UserError
from dsvideo.infer.options import PredictOptions
from dsvideo.infer.output import tables
from dsvideo.infer.output.timeline import Timeline
from dsvideo.infer.output.timeline_files import Files
from dsvideo.infer.sweep import clips
from dsvideo.infer.sweep.jobs import Extent, VideoJob, take_views, window_jobs
from dsvideo.infer.sweep.sweep import Results, Sweep
from dsvideo.infer.timelines import find_steps, timeline_head
from dsvideo.infer.trained import open_with_head
from dsvideo.runs.origins import Origins
from dsvideo.scores import Problem, problem_of
from dsvideo.scores.timeline import TIMELINE
from dsvideo.system.printing import escaping_output, say
from dsvideo.weights.load import fill


@dataclass(frozen=True)
class Prediction:
    summary: dict[str, Any]  # What `--json` prints.


@escaping_output()
def predict(head: nn.Module | None = None, **flags: Any) -> Prediction:
    """`flags` are the fields of `PredictOptions`. Every rank gets the result, and the first writes the files."""
    options = PredictOptions.checked(flags)
    with join(cpu_will_do=True) as world, ExitStack() as stack:
        with world.together():
            origins, model, matched = open_with_head(options, head)
            weights = origins.weights
            spec = clips.clip_spec(model.architecture, options.short_side_size, options.decoder)
            spec = spec.but(window_seconds=_window_seconds(spec, options, origins))
            in_steps = timeline_head(model.architecture, options)
            index = read_index(options.data_path, options.reading(model.architecture.head.label_kind))
            if in_steps and index.has_ranges:
                index.notes.append("A timeline is of whole recordings, so the ranges only name them.")
            index = whole_recordings(index) if in_steps else join_overlaps(index)
            sweep = stack.enter_context(Sweep(world, options, index, spec))
            runner = sweep.runner(fill(model, matched))
        sweep.check_same_inputs(weights.fingerprint)

        extents = sweep.measure()
        files = Files(options, index, extents, bool(in_steps))
        with world.together():
            _check_background(options, origins, index, extents)
            _check_windows(spec, options, extents)
            outputs = stack.enter_context(
                tables.claim("predict", files.paths() if world.rank == 0 else [], index, weights.path)
            )
        if world.rank == 0:
            say("\n".join([matched.summary, *index.notes, *_describe(extents, spec, runner.precision)]))
        scratch = files.folder or Path(tempfile.gettempdir())
        classes = model.architecture.classes
        if in_steps:
            steps = find_steps(sweep, runner, model, in_steps, extents, scratch)
            timelines = {index[place].path: Timeline(TIMELINE, classes, *steps[place]) for place in steps}
        else:
            problem, jobs = problem_of(model.architecture.head), list(_jobs(extents, spec))
            results = sweep.run(runner, model, jobs, lambda logits: problem.outputs(logits).mean(axis=1), scratch)
            timelines = _timelines(index, results, problem, classes)

        def finish() -> dict[str, Any]:
            summary: dict[str, Any] = {
                "recordings": [_overall(path, timeline) for path, timeline in timelines.items()],
                "events": [
                    {"path": path, **event._asdict()} for path in timelines for event in timelines[path].events()
                ],
                "caveats": [*filter(None, [origins.unfinished()])],
                "problems": sweep.problems,
            }
            if in_steps:
                summary["totals"] = [{"path": path, **row} for path in timelines for row in timelines[path].totals()]
            summary["files"] = [str(path) for path in files.write(outputs, timelines, summary)]
            stack.close()  # The files take their places here, where all ranks hear of a failure.
            return summary

        return Prediction(world.from_first(finish))


def _window_seconds(spec: ClipSpec, options: PredictOptions, origins: Origins) -> float | None:
    """A model that spreads its frames over whole videos gets windows as long as those that it was trained on."""
    if spec.sampling == "dense" and options.window_seconds:
        raise UserError("--window_seconds is for models of --sampling segments. This one's windows are its clips.")
    if spec.sampling == "dense" or (options.sampling_rate and not options.window_seconds):
        return None
    known = options.window_seconds or spec.window_seconds
    return known or (typical_seconds(origins.training_videos) if origins.training_videos else None)


def _check_background(
    options: PredictOptions, origins: Origins, index: VideoIndex, extents: Mapping[int, Extent]
) -> None:
    if options.without_background or origins.label_kind not in ("class", "classes"):
        return
    whole = (extent for place, extent in extents.items() if not (index[place].is_timed or index[place].is_counted))
    if any(extent.windows > 1 for extent in whole) and origins.provenance.gaps:
        raise UserError(
            f"{options.weights} learnt from labelled ranges and never saw the time between them, so it would find an "
            "event at every moment. Train on the same list with --recipe timeline. To go on anyway, give "
            "--without_background."
        )


def _check_windows(spec: ClipSpec, options: PredictOptions, extents: Mapping[int, Extent]) -> None:
    is_unknown = spec.sampling == "segments" and not (spec.window_seconds or options.sampling_rate)
    if is_unknown and any(extent.windows > 1 for extent in extents.values()):
        raise UserError(
            f"{options.weights} spreads its frames over whole videos, and does not say how long those were in "
            "training. Give that length as --window_seconds."
        )


def _jobs(extents: Mapping[int, Extent], spec: ClipSpec) -> Iterator[VideoJob]:
    """A video shorter than two windows is one clip, and gets the answer that `evaluate` would give."""
    for place, extent in extents.items():
        if extent.windows > 1:
            segments, crops = spec.views  # A dense window holds just one clip.
            yield from window_jobs(place, extent.windows, (segments if spec.sampling == "segments" else 1, crops), True)
        else:
            whole = Window(0, extent.start_time, extent.end_time)
            yield VideoJob(place, take_views, (*spec.views, whole))


def _describe(extents: Mapping[int, Extent], spec: ClipSpec, precision: str) -> Iterator[str]:
    footage = sum(extent.end_time - extent.start_time for extent in extents.values())
    yield f"Videos: {len(extents):,}, {footage:,.1f} s in all, in clips of {spec}, in {precision}."
    if spec.window_seconds:
        yield f"A window lasts {spec.window_seconds:g} s."


def _timelines(index: VideoIndex, results: Results, problem: Problem, classes: Sequence[str]) -> dict[str, Timeline]:
    """One for each recording. A list may name several ranges of it, in any order."""
    places, firsts, counts = np.unique(results.windows["place"], return_index=True, return_counts=True)
    stretches = defaultdict(list)
    for place, first, count in zip(places, firsts, counts, strict=True):
        stretches[index[place].path].append(slice(first, first + count))
    timelines = {}
    for path, slices in stretches.items():
        rows: Any = slices[0]  # A slice leaves the values in their file.
        if len(slices) > 1:
            rows = np.r_[tuple(slices)]
            rows = rows[np.argsort(results.windows["start_time"][rows], kind="stable")]
        windows, values = results.windows[rows], results.values[rows]
        times = windows["start_time"], windows["end_time"]
        timelines[path] = Timeline(problem, classes, *times, values, problem.present(values))
    return timelines


def _overall(path: str, timeline: Timeline) -> dict[str, Any]:
    mean = np.asarray(timeline.outputs.mean(axis=0, dtype=np.float64))
    if isinstance(timeline.problem, Problem):
        answer = timeline.problem.name_answer(timeline.problem.condense(mean), timeline.classes)
    else:
        steps = timeline.present.sum(axis=0)
        answer = timeline.classes[steps.argmax()] if steps.any() else "nothing happens"
    return {
        "path": path,
        "windows": len(timeline.outputs),
        "answer": answer,
        "mean": dict(zip(timeline.classes, map(timeline.problem.written, mean), strict=True)),
    }
