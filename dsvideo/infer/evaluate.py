"""A fine-tuned model's answers and scores for every video of a data set, on any number of ranks."""

import json
from contextlib import ExitStack
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
from torch import nn

from dsvideo.data.sources.index import VideoIndex
from dsvideo.distributed.world import join
from dsvideo.infer.held_out import find_test_set
from dsvideo.infer.options import EvaluateOptions
from dsvideo.infer.output import tables
from dsvideo.infer.output.scored import Scored
from dsvideo.infer.sweep import clips
from dsvideo.infer.sweep.jobs import Job, take_views
from dsvideo.infer.sweep.sweep import Sweep
from dsvideo.infer.trained import open_with_head
from dsvideo.scores import Problem, problem_of
from dsvideo.system import run_files as names
from dsvideo.system.printing import escaping_output, say
from dsvideo.weights.load import fill

FORMAT_VERSION = 2
PREDICTIONS = "predictions.csv"


@dataclass(frozen=True)
class Evaluation:
    summary: dict[str, Any]  # What evaluation.json holds.
    examples: list[str]  # The first few answers, in words.
    files: list[str]


@escaping_output()
def evaluate(head: nn.Module | None = None, **flags: Any) -> Evaluation:
    """`flags` are the fields of `EvaluateOptions`. Every rank gets the result, and the first writes the files."""
    options = EvaluateOptions.checked(flags)
    folder = options.output_dir
    with join(cpu_will_do=True) as world, ExitStack() as stack:
        with world.together():
            origins, model, matched = open_with_head(options, head)
            weights, architecture = origins.weights, model.architecture
            spec = clips.clip_spec(architecture, options.short_side_size, options.decoder)
            segments, crops = spec.views
            segments, crops = options.test_num_segment or segments, options.test_num_crop or crops
            clips.check_views(spec, segments, crops)
            test_set = find_test_set(options, origins)
            index = test_set.index
            files = [folder / name for name in (PREDICTIONS, names.EVALUATION, names.CONFUSION) if world.rank == 0]
            outputs = stack.enter_context(tables.claim("evaluate", files, index, weights.path))
            sweep = stack.enter_context(Sweep(world, options, index, spec))
            runner = sweep.runner(fill(model, matched))
        sweep.check_same_inputs(weights.fingerprint)
        if world.rank == 0:
            say("\n".join([matched.summary, *index.notes, _describe_videos(index)]))
            say(f"Views: {segments} clips x {crops} crops of {spec}, in {runner.precision}.")

        problem = problem_of(architecture.head)
        jobs = [Job(place, take_views, (segments, crops)) for place in range(len(index))]
        results = sweep.run(runner, model, jobs, lambda logits: _answers(problem, logits), folder)

        def finish() -> dict[str, Any]:
            scored = Scored(problem, test_set, results)
            summary = {
                **scored.summary(),
                "trained_on": test_set.trained_on,
                "caveats": test_set.caveats,
                "unreadable": len(sweep.unreadable),
                "problems": sweep.problems,
                "problem_type": architecture.settings["problem_type"],
                "test_num_segment": segments,
                "test_num_crop": crops,
                "precision": runner.precision,
                "weights": options.weights,
                "output_dir": str(folder),
                "format_version": FORMAT_VERSION,
            }
            scored.write_table(outputs, folder / PREDICTIONS, sweep.unreadable)
            outputs.write_text(folder / names.EVALUATION, json.dumps(summary, indent=2) + "\n")
            pictures = scored.write_confusion(outputs, folder / names.CONFUSION)
            stack.close()  # The files take their places here, where all ranks hear of a failure.
            return asdict(Evaluation(summary, scored.examples(), [PREDICTIONS, names.EVALUATION, *pictures]))

        return Evaluation(**world.from_first(finish))


def _answers(problem: Problem, logits: np.ndarray) -> np.ndarray:
    """A video's answer is the mean over its views."""
    return problem.condense(problem.outputs(logits).mean(axis=1))


def _describe_videos(index: VideoIndex) -> str:
    sources = [str(source) for source in index.sources[:3]]
    if len(index.sources) > 3:
        sources.append("...")
    return f"Videos: {len(index):,}, from {', '.join(sources)}."
