"""From settings to a running loop. Whatever can be refused is refused before the model is built."""

import shlex
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

import torch
from torch import Tensor

from dsvideo.data.decode.pool import Pool
from dsvideo.data.decode.read import check_decoder
from dsvideo.data.provenance import Provenance
from dsvideo.distributed.hardware import check_compiler, find_machine
from dsvideo.distributed.launchers import Launcher
from dsvideo.distributed.stop import Stop
from dsvideo.distributed.world import World, join
from dsvideo.engine.engine import Engine
from dsvideo.engine.monitor import monitor_config
from dsvideo.engine.trial import confirm, on_out_of_memory, out_of_memory
from dsvideo.errors import ReportedElsewhere, UserError
from dsvideo.plan.explain import summary
from dsvideo.plan.explain.advice import advise
from dsvideo.plan.explain.command import launch_words
from dsvideo.plan.planner import make_plan
from dsvideo.runs import checkpoints, folder
from dsvideo.settings.load import Settings
from dsvideo.system import run_files as names
from dsvideo.system.printing import escaping_output
from dsvideo.system.versions import check_deepspeed
from dsvideo.tasks import task_type
from dsvideo.tasks.task import Task
from dsvideo.train import demo, resume
from dsvideo.train.console import Console
from dsvideo.train.job import Job
from dsvideo.train.leaks import screen
from dsvideo.train.loop import Loop, OnUpdate
from dsvideo.train.recorder import Recorder
from dsvideo.train.resolve import resolve
from dsvideo.train.start import StartingWeights

_SAVE_RATE = 100e6  # bytes a second that a slow network disk takes


@escaping_output()
def train(
    settings: Settings,
    launcher: Launcher | None = None,
    own_task: Task | None = None,
    on_update: OnUpdate | None = None,
) -> "Run":
    """Start or continue a run, on whatever ranks a launcher has started, until it is finished or stopped."""
    launcher = launcher or Launcher()
    with join(settings.options.startup_timeout) as world:
        run = Run(settings, world, launcher, own_task or task_type(settings.task)())
        run.train(on_update)
    return run


class Run:
    """Only rank 0 touches the run folder and the weights, so hosts need not share a file system."""

    def __init__(self, settings: Settings, world: World, launcher: Launcher, task: Task) -> None:
        self.settings, self.world, self.launcher, self.task = settings, world, launcher, task
        self.console = Console(speaks=world.rank == 0)
        default = Path("runs", settings.recipe.run_name.format(recipe=settings.name))
        self.folder = Path(settings.options.output_dir or default).expanduser()
        self.started = False  # It stays false if the run is refused.
        self.finished = False  # It stays false if the run is stopped before its end.

    def train(self, on_update: OnUpdate | None) -> None:
        world, stop = self.world, Stop(self.world, self.launcher)
        with ExitStack() as stack:
            stack.enter_context(stop.listening())
            if self.settings.options.compile:
                with world.together():
                    check_compiler(world.device)
            job, read_weights = self._prepare(stack)
            if job.start and job.done >= job.last:
                world.from_first(lambda: resume.finish_without_training(job))
                self.finished = True
                return
            options = job.settings.options
            with world.together():
                monitors = monitor_config(options, job.plan.layout.file, self.folder)
                if world.rank == 0:
                    folder.check_space(
                        self.folder, job.checkpoint_bytes, job.other_bytes, options.keep_checkpoints, self.console
                    )
            if options.time_limit:
                stop.deadline = (
                    self.launcher.started + options.time_limit - (job.checkpoint_bytes + job.other_bytes) / _SAVE_RATE
                )

            pool = stack.enter_context(Pool(job.plan.machine.workers))
            if world.device.type == "cuda":
                job = replace(job, plan=confirm(job.task, job.plan, world))
                torch.cuda.reset_peak_memory_stats()
            _introduce(job)
            self.started = True
            with on_out_of_memory(out_of_memory(job.plan)):
                engine = Engine(job.task, job.plan, world, options.verbose)
                stack.callback(engine.close)
                engine.state.load(checkpoints.PARAMETERS, read_weights)
                if job.start:
                    checkpoints.restore_optimiser(Path(job.start["path"]), engine.state, job.start)
                recorder = Recorder(job, engine, monitors, read_weights)
                del read_weights  # This frees the file that the weights came from.
                stack.callback(recorder.close)
                stop.save_before_ending()
                Loop(job, engine, recorder, pool, stop).run(on_update)
        if stop.error:
            raise (ReportedElsewhere if world.rank else UserError)(stop.error)
        self.finished = not stop.reason

    def _prepare(self, stack: ExitStack) -> tuple[Job, Callable[[str], Tensor]]:
        """Settle what is to be done. The function gives the weights that the engine starts with."""
        world, task = self.world, self.task
        with world.together():
            check_deepspeed()
        start = resume.open_folder(self.folder, self.settings.options, world, self.console, stack)
        is_older = resume.began_before_0_3(start)
        if is_older:
            self.settings = self.settings.as_before_0_3()
        if not self.settings.options.data_path:
            self._make_demo_videos(stack)
        options = self.settings.options
        with world.together():
            data = task.read_data(self.settings.recipe, options, by_content=not is_older)
        weights = StartingWeights.find(self.settings, start, world)
        machine = find_machine(options, world)
        with world.together():
            fitted = task.fitted(self.settings.recipe, data)
            self.settings, workload = resolve(self.settings, weights.architecture, len(data.train), fitted)
            plan = make_plan(task.bind(workload).workload, options, machine, len(data.train))
            identity = resume.identify(task, data, weights.fingerprint, world.device)
            earlier = weights.provenance(self.settings, start) if world.rank == 0 else Provenance()
        data, provenance, caveats = screen(data, self.settings, earlier, is_older, world)
        job = Job(
            self.settings, task, data, plan, self.folder, identity, start, world, self.console, provenance, caveats
        )
        resume.check_same_run(job)
        with world.together():
            if not plan.fits:
                raise UserError(advise(plan, options))
            check_decoder(options.decoder)
        resume.check_ranks_agree(job)
        with world.together():
            return job, weights.reader(task, start, self.console)

    def _make_demo_videos(self, stack: ExitStack) -> None:
        videos = self.folder / names.DEMO_VIDEOS
        self.console.say(f"No --data_path, so this is a demonstration, on videos of moving shapes in {videos}.")
        self.settings = replace(self.settings, options=demo.demo_options(self.settings.options, videos))
        with self.world.together():
            if self.world.local_rank == 0:
                stack.enter_context(demo.generated_videos(videos, keep=lambda: self.started))


def _introduce(job: Job) -> None:
    """Print what is about to happen, and whatever may surprise the user."""
    settings, data, plan = job.settings, job.data, job.plan
    held_out = f", {len(data.val):,} held out" if data.val else ""
    lines = {
        "recipe": f"{settings.name} ({settings.task})",
        "videos": f"{len(data.train):,}{held_out}",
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
