"""A feature vector for each video, or for each window of each video, on any number of ranks."""

from contextlib import ExitStack
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
import torch

from dsvideo.data.index import VideoIndex
from dsvideo.data.lists.read import read_index
from dsvideo.distributed.world import join
from dsvideo.infer.options import ExtractOptions
from dsvideo.infer.output import tables
from dsvideo.infer.sweep import clips
from dsvideo.infer.sweep.jobs import VideoJob, take_views, window_jobs
from dsvideo.infer.sweep.sweep import Sweep
from dsvideo.scores import Problem, problem_of
from dsvideo.system.outputs import Outputs
from dsvideo.system.printing import escaping_output, say
from dsvideo.weights.files.native import stream_tensors
from dsvideo.weights.load import fill, fit, open_weights

FORMAT_VERSION = 1
TABLE = "features.csv"
VECTORS = "features.safetensors"

_HEADINGS = ("row", "path", "label", "start_frame")


@dataclass(frozen=True)
class Extraction:
    rows: int
    width: int
    problems: list[dict[str, str]]


@escaping_output()
def extract(**flags: Any) -> Extraction:
    """`flags` are the fields of `ExtractOptions`. The first rank writes the vectors, and a table of what they are."""
    options = ExtractOptions.checked(flags)
    folder = options.output_dir
    views = (options.test_num_segment or 1, options.test_num_crop or 1)
    with join(cpu_will_do=True) as world, ExitStack() as stack:
        with world.together():
            weights = open_weights(options.weights, options.stated)
            model, matched = fit(weights, None, True, **options.stated)
            spec = clips.clip_spec(model.architecture, options.short_side_size, options.decoder)
            if options.windows:
                spec = spec.but(sampling="dense")
            clips.check_views(spec, *views)
            problem = problem_of(model.architecture.head)
            reading = options.reading(problem.label_kind)
            index = read_index(options.data_path, reading)
            files = [folder / TABLE, folder / VECTORS] if world.rank == 0 else []
            outputs = stack.enter_context(tables.claim("extract", files, index, weights.path))
            sweep = stack.enter_context(Sweep(world, options, index, spec))
            runner = sweep.runner(fill(model, matched))
        sweep.check_same_inputs(weights.fingerprint)
        if world.rank == 0:
            videos = f"Videos: {len(index):,}, in clips of {spec}."
            say("\n".join([matched.summary, *index.notes, videos]))

        if options.windows:
            extents = sweep.measure().items()
            jobs = [job for place, extent in extents for job in window_jobs(place, extent.windows)]
        else:
            jobs = [VideoJob(place, take_views, views) for place in range(len(index))]
        results = sweep.run(runner, model.features, jobs, lambda features: features.mean(axis=1), folder)

        def finish() -> dict[str, Any]:
            _write_table(outputs, options, index, problem, results.windows)
            metadata = {"format_version": str(FORMAT_VERSION), "weights": weights.fingerprint}
            metadata["clip_span"] = str(spec.span)
            vectors = torch.from_numpy(results.values)
            with outputs.open(folder / VECTORS) as file:
                stream_tensors(file, {"features": vectors.shape}, [vectors], metadata)
            stack.close()  # The files take their places here, where all ranks hear of a failure.
            rows, width = vectors.shape
            return asdict(Extraction(rows, width, sweep.problems))

        return Extraction(**world.from_first(finish))


def _write_table(
    outputs: Outputs, options: ExtractOptions, index: VideoIndex, problem: Problem, windows: np.ndarray
) -> None:
    """A row's range is that of its window, or without windows the one that the list gave."""
    known_bounds = ["start_time", "end_time"] if options.windows else tables.range_headings(index)
    range_headings = list(dict.fromkeys(["start_frame", *known_bounds]))
    headings = tables.with_unique([*_HEADINGS, *range_headings[1:]], index.other_columns, "list_")
    labelled = index.labelled
    with tables.table(outputs, options.output_dir / TABLE, headings) as add_row:
        for row, window in enumerate(windows):
            place, start_frame, start_time, end_time = window.tolist()
            video = index[place]
            label = problem.name_truth(problem.truth(index, place), index.classes) if labelled[place] else None
            bounds = tables.range_cells(video)
            if options.windows:
                bounds = {
                    "start_frame": start_frame,
                    "start_time": round(start_time, 3),
                    "end_time": round(end_time, 3),
                }
            add_row([row, video.path, label, *map(bounds.get, range_headings), *index.other_cells(place)])
