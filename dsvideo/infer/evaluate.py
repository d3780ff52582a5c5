"""A fine-tuned model's answers and scores for every video of a data set, on any number of ranks."""

from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
from torch import nn

from dsvideo.data.index import VideoIndex
from dsvideo.data.recordings import annotated, rows_by_recording, whole_recordings
from dsvideo.distributed.world import join
from dsvideo.errors import UserError
from dsvideo.infer.held_out import TestSet, find_test_set
from dsvideo.infer.options import EvaluateOptions, WeightsOptions
from dsvideo.infer.output import tables
from dsvideo.infer.output.compared import write_comparison
from dsvideo.infer.output.evaluation import FILES, Evaluation
from dsvideo.infer.output.scored import Scored
from dsvideo.infer.pooled import pool_folds
from dsvideo.infer.sweep import clips
from dsvideo.infer.sweep.jobs import VideoJob, take_views
from dsvideo.infer.sweep.runner import Runner
from dsvideo.infer.sweep.sweep import Sweep
from dsvideo.infer.timelines import find_steps, timeline_head
from dsvideo.infer.trained import open_with_head
from dsvideo.models import Model
from dsvideo.parts.timeline import TimelineHead
from dsvideo.runs.config import read_config
from dsvideo.scores import Problem, problem_of
from dsvideo.scores.timeline import Compared
from dsvideo.system import run_files as names
from dsvideo.system.outputs import Outputs, claiming
from dsvideo.system.printing import escaping_output, say
from dsvideo.weights.files.locate import locate
from dsvideo.weights.load import fill

_Write = Callable[[Outputs, dict[str, Any]], Evaluation]  # It runs on the first rank.
# These change the answers, and the models of the folds are not kept.
_NEED_A_MODEL = {
    *WeightsOptions.model_fields,
    "short_side_size",
    "test_num_segment",
    "test_num_crop",
    "precision",
    "fold",
    "threshold",
    "shortest_bout",
}


@escaping_output()
def evaluate(head: nn.Module | None = None, **flags: Any) -> Evaluation:
    """`flags` are the fields of `EvaluateOptions`. Every rank gets the result, and the first writes the files."""
    options = EvaluateOptions.checked(flags)
    folder = options.output_dir
    with join(cpu_will_do=True) as world, ExitStack() as stack:
        if (
            not options.data_path
            and options.val_share is None
            and (pooled := world.from_first(lambda: _pooled(options)))
        ):
            return Evaluation(**pooled)
        with world.together():
            origins, model, matched = open_with_head(options, head)
            weights, architecture = origins.weights, model.architecture
            spec = clips.clip_spec(architecture, options.short_side_size, options.decoder)
            timeline = timeline_head(architecture, options)
            if timeline and (options.test_num_segment or options.test_num_crop):
                raise UserError("A timeline sees each moment once. Leave out --test_num_segment and --test_num_crop.")
            segments, crops = (1, 1) if timeline else spec.views
            segments, crops = options.test_num_segment or segments, options.test_num_crop or crops
            clips.check_views(spec, segments, crops)
            test_set = find_test_set(options, origins)
            if timeline and (options.data_path or test_set.index.has_ranges):
                test_set.index.require_labels()
            index = whole_recordings(test_set.index) if timeline else test_set.index
            files = [folder / name for name in FILES if world.rank == 0]
            outputs = stack.enter_context(tables.claim("evaluate", files, index, weights.path))
            sweep = stack.enter_context(Sweep(world, options, index, spec))
            runner = sweep.runner(fill(model, matched))
        sweep.check_same_inputs(weights.fingerprint)
        if world.rank == 0:
            say("\n".join([matched.summary, *index.notes, _describe_videos(index)]))
            views = "adjoining windows" if timeline else f"{segments} clips x {crops} crops"
            say(f"Views: {views} of {spec}, in {runner.precision}.")

        if timeline:
            write = _run_timeline(sweep, runner, model, timeline, test_set, folder)
        else:
            write = _run_classifier(sweep, runner, model, (segments, crops), test_set, folder)

        def finish() -> dict[str, Any]:
            facts = {
                "problems": sweep.problems,
                "test_num_segment": segments,
                "test_num_crop": crops,
                "precision": runner.precision,
                "weights": options.weights,
            }
            evaluation = write(outputs, facts)
            stack.close()  # The files take their places here, where all ranks hear of a failure.
            return asdict(evaluation)

        return Evaluation(**world.from_first(finish))


def _pooled(options: EvaluateOptions) -> dict[str, Any] | None:
    """The evaluation of a run with folds. None for any other weights."""
    run = names.folder_of(locate(options.weights))
    config = read_config(run)
    if not (config and config.folds):
        return None
    for flag in options.model_dump(include=_NEED_A_MODEL - {"weights"}, exclude_none=True):
        raise UserError(
            f"{run} is scored by what its folds answered. Leave out --{flag}, or give new videos as --data_path."
        )
    # In the run folder, these are the very files that training wrote.
    command = "finetune" if options.output_dir.resolve() == run.resolve() else "evaluate"
    with claiming(command, [options.output_dir / name for name in FILES]) as outputs:
        return asdict(pool_folds(run, config, outputs, options.output_dir, options.group_by, options.data_root))


def _run_classifier(
    sweep: Sweep, runner: Runner, model: Model, views: tuple[int, int], test_set: TestSet, folder: Path
) -> _Write:
    problem = problem_of(model.architecture.head)
    jobs = [VideoJob(place, take_views, views) for place in range(len(test_set.index))]
    results = sweep.run(runner, model, jobs, lambda logits: _answers(problem, logits), folder)

    def write(outputs: Outputs, facts: dict[str, Any]) -> Evaluation:
        scored = Scored(problem, test_set, results.windows["place"], results.values)
        return scored.write(outputs, folder, sweep.unreadable, facts)

    return write


def _run_timeline(
    sweep: Sweep, runner: Runner, model: Model, head: TimelineHead, test_set: TestSet, folder: Path
) -> _Write:
    extents, rows = sweep.measure(), rows_by_recording(test_set.index)
    recordings = {place: annotated(test_set.index, rows[place], *extent[1:]) for place, extent in extents.items()}
    steps = find_steps(sweep, runner, model, head, extents, folder)

    def write(outputs: Outputs, facts: dict[str, Any]) -> Evaluation:
        compared = Compared.joined([Compared.of(recordings[place], *steps[place]) for place in steps])
        rules = head.model_dump(include={"threshold", "shortest_bouts"})
        return write_comparison(compared, test_set, outputs, folder, facts | rules)

    return write


def _answers(problem: Problem, logits: np.ndarray) -> np.ndarray:
    """A video's answer is the mean over its views."""
    return problem.condense(problem.outputs(logits).mean(axis=1))


def _describe_videos(index: VideoIndex) -> str:
    sources = [str(source) for source in index.sources[:3]]
    if len(index.sources) > 3:
        sources.append("...")
    return f"Videos: {len(index):,}, from {', '.join(sources)}."
