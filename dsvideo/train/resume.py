"""Where a run starts from, and whether it is the same run as the one in its folder."""

from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

import torch

from dsvideo.data.index import VideoIndex
from dsvideo.distributed.world import World
from dsvideo.errors import UserError
from dsvideo.parts import SETTINGS
from dsvideo.runs import checkpoints, folder, identity, videos
from dsvideo.runs.metrics import has_updates
from dsvideo.runs.records import Record
from dsvideo.settings.fields import Options
from dsvideo.system import run_files as names
from dsvideo.system.files import writing
from dsvideo.tasks.datasets import Datasets
from dsvideo.tasks.task import Task
from dsvideo.train.console import Console
from dsvideo.train.job import Job
from dsvideo.train.recorder import describe_run

# Each host may keep its files elsewhere, and may have other cores.
_PER_HOST = {
    *("data_path", "val_path", "data_root", "output_dir", "log_dir", "deepspeed_config", "finetune", "resume"),
    *("num_workers", "verbose", "cache_size"),
}


def open_folder(path: Path, options: Options, world: World, console: Console, stack: ExitStack) -> Record | None:
    """Hold the folder until `stack` closes. Returns the record of the checkpoint to continue from, if there is one."""

    def on_first_rank() -> tuple[Record | None, bool]:
        stack.enter_context(folder.claim(path, console))
        return folder.find_start(path, options.resume, console), folder.holds_a_run(path)

    start, first_rank_sees_a_run = world.from_first(on_first_rank)
    with world.together():
        if not first_rank_sees_a_run and has_checkpoint(path):
            raise UserError(
                f"{path} holds checkpoints on this host but not on rank 0's, which reads and writes them. "
                "Put this host first, copy the folder over, or use a shared file system."
            )
    return start


def has_only_folds(run: str | None) -> bool:
    """Whether a run was stopped after its first fold had saved, and before its last model did."""
    if not run:
        return False
    path = Path(run).expanduser()
    return has_checkpoint(names.fold(path, 1)) and not has_checkpoint(path)


def has_checkpoint(run: Path) -> bool:
    return bool(checkpoints.listed(run / names.CHECKPOINTS))


def began_before_0_3(start: Record | None) -> bool:
    """Such a run keeps the settings and the split that it began with."""
    return start is not None and start.get("began_with") is None


def identify(task: Task, data: Datasets, weights_fingerprint: str | None, device: torch.device) -> dict[str, Any]:
    """All that decides a run's updates."""
    recipe = task.recipe
    left_out = {"model", "nb_classes", *SETTINGS, *recipe.watch_only}
    return {
        "task": recipe.task,
        **recipe.model_dump(mode="json", exclude=left_out),
        "architecture": task.architecture.stored(),
        "own_task": None,
        **task.identity(device),
        "finetune": weights_fingerprint,
        "data_path": videos.describe_names(data.train),
    }


def check_same_run(job: Job, listed_val: VideoIndex | None) -> None:
    """Refuse to continue a run with other settings unless the user allows it, and warn if its videos changed.

    `listed_val` still has the videos that are trained on. Earlier releases validated on those too.
    """
    with job.world.together():
        if job.world.rank != 0:
            return
        if job.start:
            _check_settings(job, job.start["identity"])
            _check_videos(job, job.start, listed_val)
        elif has_updates(job.folder) or has_updates(
            names.fold(job.folder, 1)
        ):  # The run was stopped before its first save.
            _check_settings(job, folder.stored_identity(job.folder) or job.identity)


def check_ranks_agree(job: Job) -> None:
    here = {
        **job.identity,
        "DeepSpeed file": job.plan.layout.file.values,
        **job.settings.options.model_dump(mode="json", exclude=_PER_HOST),
        "val_path": videos.describe_names(job.data.val) if job.data.val else None,
    }
    on_first_rank = job.world.from_first(lambda: here)
    with job.world.together():
        changes = identity.differences(on_first_rank, here)
        if changes:
            unlike = "; ".join(identity.describe(changes, "{key} is, on rank 0, {old}, but here {new}"))
            raise UserError(f"The ranks differ: {unlike}. Give every host the same command and data.")


def finish_without_training(job: Job) -> None:
    """For a run that has no update left to make. It runs on rank 0."""
    with writing(job.folder):
        if not has_checkpoint(job.folder):  # The checkpoint is that of --resume.
            describe_run(job)
        folder.settle_checkpoints(job.folder, job.start, job.published_shapes)
    updates = len(job.plan.schedule)
    ended_early = job.start and job.start.get("ended_early")
    state = "is finished" if job.done >= updates or ended_early else "has already reached --max_steps"
    job.console.say(f"The run in {job.folder} {state}, at update {job.done:,} of {updates:,}. Nothing to do.")


def _check_settings(job: Job, earlier: identity.Identity) -> None:
    changes = identity.differences(
        earlier, job.identity, type(job.task.recipe).model_construct().model_dump(mode="json")
    )
    if "own_task" not in earlier and job.done < job.last:  # Earlier releases did not record it.
        changes = {key: values for key, values in changes.items() if key not in ("own_task", "own_behaviour")}
    if not changes:
        return
    sentences = identity.describe(changes)
    run = job.folder if has_checkpoint(job.folder) or not job.start else job.start["path"]
    if identity.is_another_model(changes) or not _checkpoint_fits(job):
        raise UserError(
            f"{run} holds a run of another model: {'; '.join(sentences)}. Give another --output_dir to train this one."
        )
    has_updates_left = job.done < job.last
    if not (job.settings.options.allow_changes and has_updates_left):
        # Going on would leave a model that has mostly learnt the old answers.
        may_go_on = has_updates_left and changes.keys().isdisjoint(("data_path", "own_task", "own_behaviour"))
        raise UserError(
            f"{run} holds a run with other settings: {'; '.join(sentences)}. Give another --output_dir to train with "
            f"the new ones{', or --allow_changes to continue this run with them' if may_go_on else ''}."
        )
    for sentence in sentences:
        job.console.note(f"Continuing although {sentence}.")


def _checkpoint_fits(job: Job) -> bool:
    """Whether the checkpoint has moments for exactly the parameters that are trained."""
    return not job.start or checkpoints.trained_shapes(Path(job.start["path"])) == job.task.trained_shapes()


def _check_videos(job: Job, start: Record, listed_val: VideoIndex | None) -> None:
    """While a run has updates left these only warn, because repairing a broken file is no reason to refuse it."""
    earlier = start.get("videos")  # The first release took no sample.
    if not earlier:
        return
    change = partial(videos.describe_change, "val_path", earlier=earlier["val_path"])
    changes = [None if began_before_0_3(start) and not change(listed_val) else change(job.data.val)]
    if start["identity"]["data_path"] == job.identity["data_path"]:  # Otherwise the user has been told already.
        changes.insert(0, videos.describe_change("data_path", job.data.train, earlier["data_path"]))
    for sentence in filter(None, changes):
        if job.done >= job.last:
            raise UserError(
                f"{sentence} The run in {job.folder} has ended. Give another --output_dir to use the new ones."
            )
        job.console.warn(f"{sentence} The run continues with the new ones.")
