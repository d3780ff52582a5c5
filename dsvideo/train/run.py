"""A run from its start to its end or a stop: the encoding, the folds, and the model that the folder stands for."""

import shlex
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

import torch

from dsvideo.data.decode.pool import Pool
from dsvideo.distributed.hardware import check_compiler
from dsvideo.distributed.launchers import Launcher
from dsvideo.distributed.stop import Stop
from dsvideo.distributed.world import World
from dsvideo.engine.engine import Engine
from dsvideo.engine.monitor import monitor_config
from dsvideo.engine.trial import confirm, on_out_of_memory, out_of_memory
from dsvideo.errors import ReportedElsewhere, UserError
from dsvideo.plan.explain import summary
from dsvideo.plan.explain.command import launch_words
from dsvideo.runs import checkpoints, folder
from dsvideo.settings.load import Settings
from dsvideo.system import run_files as names
from dsvideo.system.files import writing
from dsvideo.system.versions import check_deepspeed
from dsvideo.tasks.task import Task
from dsvideo.train import demo, encoding, resume
from dsvideo.train.console import Console
from dsvideo.train.job import Job
from dsvideo.train.loop import Loop, OnUpdate
from dsvideo.train.prepare import prepare, prepare_fold
from dsvideo.train.recorder import Recorder, describe_run

_SAVE_RATE = 100e6  # bytes a second that a slow network disk takes


class Run:
    """Only rank 0 touches the run folder and the weights, so hosts need not share a file system."""

    def __init__(self, settings: Settings, world: World, launcher: Launcher, task: Task) -> None:
        self.settings, self.world, self.launcher, self.task = settings, world, launcher, task
        self.console, self.stop = Console(speaks=world.rank == 0), Stop(world, launcher)
        default = Path("runs", settings.recipe.run_name.format(recipe=settings.name))
        self.folder = Path(settings.options.output_dir or default).expanduser()
        self.started = False  # It stays false if the run is refused.
        self.finished = False  # It stays false if the run is stopped before its end.

    def train(self, on_update: OnUpdate | None = None) -> None:
        stop = self.stop
        with ExitStack() as stack:
            stack.enter_context(stop.listening())
            job = self._prepare(stack)
            if job.has_ended and not job.plan.recipe.folds:
                self.world.from_first(lambda: resume.finish_without_training(job))
            else:
                self._train(job, stack, on_update)
        if stop.error:
            raise (ReportedElsewhere if self.world.rank else UserError)(stop.error)
        self.finished = not stop.reason

    def _prepare(self, stack: ExitStack) -> Job:
        world = self.world
        with world.together():
            check_deepspeed()
            if self.settings.options.compile:
                check_compiler(world.device)
        options = self.settings.options
        if self.settings.recipe.folds and world.from_first(lambda: resume.has_only_folds(options.resume)):
            options = options.but(resume=None)  # Each fold continues from its own part of it.
        start = resume.open_folder(self.folder, options, world, self.console, stack)
        if resume.began_before_0_3(start):
            self.settings = self.settings.as_before_0_3()
        if not self.settings.options.data_path:
            self._make_demo_videos(stack)
        return prepare(self.settings, self.task, self.folder, start, world, self.console)

    def _make_demo_videos(self, stack: ExitStack) -> None:
        videos = self.folder / names.DEMO_VIDEOS
        self.console.say(f"No --data_path, so this is a demonstration, on videos of moving shapes in {videos}.")
        self.settings = replace(self.settings, options=demo.demo_options(self.settings.options, videos))
        with self.world.together():
            if self.world.local_rank == 0:
                stack.enter_context(demo.generated_videos(videos, keep=lambda: self.started))

    def _train(self, job: Job, stack: ExitStack, on_update: OnUpdate | None) -> None:
        world, options, folds = self.world, job.settings.options, job.plan.recipe.folds or 0
        with world.together():
            job.weights.match(job.task, job.start, self.console)
            if job.teacher and job.task.encoder:
                self.console.say(job.teacher.match(job.task.encoder.architecture))
            monitor_config(options, job.plan.layout.file, self.folder)  # What it refuses is refused now.
            if world.rank == 0 and not job.has_ended:
                folds_to_come = sum(not names.fold(self.folder, n + 1).exists() for n in range(folds))
                other_bytes = job.other_bytes + folds_to_come * job.checkpoint_bytes
                folder.check_space(
                    self.folder, job.checkpoint_bytes, other_bytes, options.keep_checkpoints, self.console
                )
        if options.time_limit:
            saving = (job.checkpoint_bytes + job.other_bytes) / _SAVE_RATE
            self.stop.deadline = self.launcher.started + options.time_limit - saving

        pool = stack.enter_context(Pool(job.plan.machine.workers))
        if world.device.type == "cuda":
            job = replace(job, plan=confirm(job.task, job.plan, world))
            torch.cuda.reset_peak_memory_stats()
        _introduce(job)
        self.started = True
        with on_out_of_memory(out_of_memory(job.plan)):
            if job.task.encoder:
                encoding.load_encoder(job, job.task.encoder)
                encoding.encode_once(job, pool, self.stop)
            for number in range(1, folds + 1):
                if self.stop.reason:
                    break
                self._fit_fold(job, number, pool, on_update)
            if self.stop.reason:
                self._say_stopped()
            elif job.has_ended:
                world.from_first(lambda: resume.finish_without_training(job))
            else:
                if folds:
                    self.console.say(
                        f"The last model trains on all {job.size(job.data.train):,} {job.plan.workload.unit}."
                    )
                self._fit(job, pool, on_update)

    def _say_stopped(self) -> None:
        self.console.say(f"Stopped ({self.stop.reason}). Run the same command to continue.")

    def _fit_fold(self, whole: Job, number: int, pool: Pool, on_update: OnUpdate | None) -> None:
        with ExitStack() as stack:
            job = prepare_fold(whole, self.settings, number, stack)
            if not whole.start and number == 1:
                with self.world.together(), writing(whole.folder):
                    if self.world.rank == 0:
                        describe_run(whole)
            videos = f"{job.size(job.data.train):,} {job.plan.workload.unit}, {job.size(job.data.val):,} held out"
            self.console.say(f"Fold {job.plan.recipe.fold}: {videos}.")
            if not (job.has_ended and self.world.from_first(job.has_answered)):
                self._fit(job, pool, on_update and (lambda row: on_update(row | {"fold": number})))

    def _fit(self, job: Job, pool: Pool, on_update: OnUpdate | None) -> None:
        measured = encoding.token_statistics(job, pool, self.stop)
        if self.stop.reason:
            if not job.fold_of:
                self._say_stopped()
            return

        def read(name: str) -> torch.Tensor:
            return measured[name] if name in measured else job.read(name)

        with ExitStack() as stack:
            engine = Engine(job.task, job.plan, self.world, job.settings.options.verbose)
            stack.callback(engine.close)
            engine.state.load(checkpoints.PARAMETERS, read)
            if job.start:
                checkpoints.restore_optimiser(Path(job.start["path"]), engine.state, job.start)
            monitors = {} if job.fold_of else monitor_config(job.settings.options, job.plan.layout.file, job.folder)
            recorder = Recorder(job, engine, monitors, read)
            stack.callback(recorder.close)
            if not job.fold_of:
                job.weights.release()
            self.stop.save_before_ending()
            Loop(job, engine, recorder, pool, self.stop).run(on_update)


def _introduce(job: Job) -> None:
    """Print what is about to happen, and whatever may surprise the user."""
    settings, data, plan = job.settings, job.data, job.plan
    held_out = f", {job.size(data.val):,} held out" if data.val else ""
    folds = f", in {plan.recipe.folds} folds" if plan.recipe.folds else ""
    lines = {
        "recipe": f"{settings.name} ({settings.task})",
        plan.workload.unit: f"{job.size(data.train):,}{held_out}{folds}",
        **summary.overview(plan),
        "output": str(job.folder),
    }
    job.console.say(summary.table(lines))
    notes = [*data.notes, *summary.notes(plan, settings.options.batch_size)]
    if not job.start:
        notes += job.task.notes(data, settings.options)
    if job.world.size == 1 and job.world.device.type == "cuda" and torch.cuda.device_count() > 1:
        cards = torch.cuda.device_count()
        notes.append(f"This uses 1 of {cards} GPUs. Start it with `{shlex.join(launch_words(cards))}` to use them all.")
    for note in notes:
        job.console.note(note)
    if job.start:
        job.console.say(f"Resuming after update {job.done:,}, from {job.start['path']}.")
