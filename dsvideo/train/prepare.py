"""From settings to a job. Whatever can be refused is refused here, before any model is built."""

from contextlib import ExitStack
from copy import copy
from dataclasses import replace
from pathlib import Path

from dsvideo.data.decode.read import check_decoder
from dsvideo.data.provenance import Provenance
from dsvideo.distributed.hardware import find_machine
from dsvideo.distributed.world import World
from dsvideo.errors import UserError
from dsvideo.plan.explain.advice import advise
from dsvideo.plan.planner import make_plan
from dsvideo.runs.records import Record
from dsvideo.settings.load import Settings
from dsvideo.system import run_files as names
from dsvideo.tasks import TASKS
from dsvideo.tasks.task import Task
from dsvideo.train import resume
from dsvideo.train.console import Console
from dsvideo.train.job import Job
from dsvideo.train.leaks import screen
from dsvideo.train.resolve import follow, resolve
from dsvideo.train.start import StartingWeights
from dsvideo.train.teacher import Teacher


def prepare(
    settings: Settings,
    task: Task,
    path: Path,
    start: Record | None,
    world: World,
    console: Console,
    fold_of: Job | None = None,
) -> Job:
    """`start` is the record of the checkpoint in `path` that the job continues from."""
    options = settings.options
    with world.together():
        data = task.read_data(settings.recipe, options, by_content=not resume.began_before_0_3(start))
    weights = fold_of.weights if fold_of else StartingWeights.find(settings, start, world)
    teacher = Teacher.find(settings, world)
    machine = fold_of.plan.machine if fold_of else find_machine(options, world)
    with world.together():
        settings = follow(settings, weights.architecture)
        size = TASKS[settings.task].workload.size(settings.recipe, data.train)
        fitted, second = task.fitted(settings.recipe, data), teacher.architecture if teacher else None
        settings, workload = resolve(settings, weights.architecture, size, fitted, second)
        plan = make_plan(task.bind(workload).workload, options, machine, size)
        identity = resume.identify(task, data, weights.fingerprint, world.device)
        earlier = weights.provenance(settings, start) if world.rank == 0 else Provenance()
        if teacher:
            identity["teacher"], earlier = teacher.fingerprint, earlier | teacher.provenance
    listed_val = data.val
    data, provenance, caveats = screen(data, settings, earlier, start, world)
    job = Job(
        settings,
        task,
        data,
        plan,
        path,
        identity,
        start,
        weights,
        teacher,
        world,
        console,
        provenance,
        caveats,
        fold_of,
    )
    resume.check_same_run(job, listed_val)
    with world.together():
        if not plan.fits:
            raise UserError(advise(plan, options))
        check_decoder(options.decoder)
    resume.check_ranks_agree(job)
    return job


def prepare_fold(whole: Job, settings: Settings, number: int, stack: ExitStack) -> Job:
    """A fold is a run of its own inside the folder of `whole`. `settings` are not yet fitted to the data."""
    path = names.fold(whole.folder, number)
    source = names.folder_of(Path(whole.start["path"], names.WEIGHTS)) if whole.start else settings.options.resume
    earlier = names.fold(Path(source).expanduser(), number) if source else path
    options = settings.options.but(
        resume=str(earlier) if resume.has_checkpoint(earlier) else None,
        keep_checkpoints=1,
        val_videos=None,
        **dict.fromkeys(["tensorboard", "wandb"], False),
    )
    recipe = settings.recipe.but(folds=None, fold=f"{number}/{settings.recipe.folds}", centre_validation=False)
    start = resume.open_folder(path, options, whole.world, whole.console, stack)
    if whole.start and not start:
        raise UserError(f"The run in {whole.folder} has gone on without {path}. Give another --output_dir.")
    settings = replace(settings, recipe=recipe, options=options)
    job = prepare(settings, copy(whole.task), path, start, whole.world, whole.console, whole)
    job.task.encoder = whole.task.encoder
    # A fold has fewer videos, so it fits wherever the whole does, and that plan has been tried on the card.
    return replace(job, plan=replace(whole.plan, workload=job.plan.workload, schedule=job.plan.schedule))
