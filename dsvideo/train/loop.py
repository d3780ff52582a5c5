"""The training loop, for every task."""

import time
from collections.abc import Callable, Iterator
from dataclasses import asdict
from traceback import format_exception

import torch

from dsvideo.data.decode.pool import Pool
from dsvideo.data.sampling.loader import Loader, MicroBatch
from dsvideo.data.sampling.samples import Slice
from dsvideo.data.splits.holdout import parse_fold
from dsvideo.distributed.hardware import peak_memory
from dsvideo.distributed.stop import Stop
from dsvideo.engine.engine import Engine
from dsvideo.errors import ReportedElsewhere, UserError
from dsvideo.plan.batch import Split
from dsvideo.plan.cost.memory import loader_clips
from dsvideo.plan.schedule import Update
from dsvideo.runs.metrics import LogLine
from dsvideo.system.run_files import WEIGHTS
from dsvideo.tasks.task import Validation
from dsvideo.train.health import Health
from dsvideo.train.job import Job
from dsvideo.train.observations import gather_observations
from dsvideo.train.recorder import Recorder

OnUpdate = Callable[[LogLine], object]
_PACE_UPDATES = 50  # The time that is left follows the pace of about this many recent updates.
_SETTLED_UPDATES = 3  # After so many beyond the first, the pace is worth telling.


class Loop:
    def __init__(self, job: Job, engine: Engine, recorder: Recorder, pool: Pool, stop: Stop) -> None:
        self.job, self.engine, self.recorder, self.pool, self.stop = job, engine, recorder, pool, stop
        self.plan, self.options, self.world, self.console = job.plan, job.settings.options, job.world, job.console
        self.validations = job.task.validations(job.data, self.options)
        self._answered: int | None = None  # the update whose answers a fold has stored
        self.health = Health(self.plan, self.options.max_unreadable, self.console)
        largest_micro_batch = max(self.plan.split(shape).batch_size for shape in self.plan.limits)
        self.ahead = loader_clips(largest_micro_batch, self.plan.machine.workers)

    def run(self, on_update: OnUpdate | None = None) -> None:
        """Make the job's updates, until the last one or until the ranks agree to stop."""
        done, last, pace, ended_early = self.job.done, self.job.last, 0.0, False
        steps = range(done + 1, last + 1)
        first_scores = {} if done else self._validate_before_training()
        samples = self.job.task.samples(self.job.data.train, self.options)
        with Loader(samples, self._slices(steps), self.pool, self.ahead, self.world.device) as loader:
            for update in map(self.plan.schedule.update, steps):
                row = self._update(update, loader)
                if row is None:
                    break
                done = update.step
                # The first update is slow, so the second one replaces it in the running mean.
                averaged = max(1, min(done - steps.start, _PACE_UPDATES))
                pace += (row["seconds"] - pace) / averaged
                self.console.update(row, last, pace * (last - done))
                if done - steps.start >= _SETTLED_UPDATES:
                    self._foretell(done, pace)
                if samples.needs_pixels:  # The advice is about decoding.
                    self.health.waited(row["data_wait"])
                if done == 1:
                    row |= first_scores
                if done == last or self._validation_is_due(update):
                    for validation in self.validations:
                        row |= self._validate(validation, done if done == last and self.job.fold_of else None)
                    self.recorder.keep_if_best(done, row)
                self.recorder.log(update, row)
                if on_update and (ended_early := self._call_user(on_update, row)):
                    break
                if self._saving_is_due(update):
                    self.recorder.save(done)
        # An abandoned update has touched nothing but gradients, so this is the state after the last whole one.
        self.recorder.save(done, ended_early)
        has_ended = done >= last or ended_early
        if self.job.fold_of and has_ended and self._answered != done and not self.stop.reason:
            self._answer(done)
        if self.job.fold_of:  # The run that it belongs to says how things stand.
            return
        if has_ended:
            self.console.say(f"Done. The weights are in {self.job.folder / WEIGHTS}.")
        else:
            self.console.say(f"Stopped after update {done:,} ({self.stop.reason}). Run the same command to continue.")

    def _answer(self, done: int) -> None:
        """For a fold that has ended without storing its answers. The other folds would be trained in vain."""
        self._validate(self.validations[0], answers_of=done)
        if self._answered != done and not self.stop.reason:
            raise (ReportedElsewhere if self.world.rank else UserError)(
                f"Fold {self.plan.recipe.fold} has no answers for its held-out videos. Remove the cause that the "
                "warning above names, and run again with another --output_dir."
            )

    def _foretell(self, done: int, pace: float) -> None:
        """Say when the whole run will end, with the folds to come and the last model."""
        job, whole, recipe = self.job, self.job.fold_of, self.plan.recipe
        updates: float = job.last - done
        if whole and recipe.fold:
            number, folds = parse_fold(recipe.fold)
            updates += (folds - number) * job.last + whole.last * whole.plan.recipe.global_batch / recipe.global_batch
        if updates:
            self.console.foretell(pace * updates, self.stop.deadline - time.monotonic())

    def _update(self, update: Update, loader: Loader) -> LogLine | None:
        """Make one update and return its metrics, or None if it was abandoned."""
        split = self.plan.split(update.shape)
        steps = split.accumulation_steps
        began, waited, unreadable = time.perf_counter(), 0.0, []
        encoded = self._encoding_seconds
        for number in range(1, steps + 1):
            asked = time.perf_counter()
            batch = self._fetch(loader)
            waited += time.perf_counter() - asked
            if self.stop.agreed() or not batch:
                return None
            unreadable += batch.unreadable
            self.engine.accumulate(batch.tensors, split.clips, last=number == steps)
            self.console.progress(f"update {update.step}", number, steps)
        if self.world.device.type == "cuda":
            # Wait for the GPU, so that the backward pass is not timed as part of the step.
            torch.cuda.synchronize()
        computed = time.perf_counter()
        waited = max(0.0, waited - (self._encoding_seconds - encoded))

        unreadable = [problem for problems in self.world.gather(unreadable) for problem in problems]
        if error := self.health.unreadable(unreadable, update.videos):
            self.stop.fail(error)
            self.stop.agreed()
            return None
        outcome = self.engine.step(update.lr)
        if error := self.health.overflow(outcome):
            self.stop.fail(error)

        ended = time.perf_counter()
        seconds, waited, stepping, peak = self.world.largest(
            [ended - began, waited, ended - computed, peak_memory(self.world.device)]
        )
        stepping = min(stepping, seconds - waited)  # The two maxima may come from different ranks.
        return {
            "step": update.step,
            "epoch": update.epoch,
            **asdict(outcome),
            "lr": update.lr,
            "clips": split.clips,
            "unreadable": len(unreadable),
            "seconds": seconds,
            "clips_per_s": split.clips / seconds,
            "data_wait": waited / seconds,
            "compute": (seconds - waited - stepping) / seconds,
            "communication": stepping / seconds,
            "peak_memory_bytes": int(peak),
        }

    @property
    def _encoding_seconds(self) -> float:
        return self.job.task.encoder.busy_seconds if self.job.task.encoder else 0.0

    def _validate_before_training(self) -> LogLine:
        """These scores are logged with the first update, under keys that end in `_start`."""
        scores: LogLine = {}
        for validation in self.validations:
            if validation.before_training:
                scores |= {f"{key}_start": value for key, value in self._validate(validation).items()}
        return scores

    def _validate(self, validation: Validation, answers_of: int | None = None) -> LogLine:
        """The scores over the readable videos, each counted once. There are none if it was abandoned.

        With `answers_of`, the answers are stored as those of that update.
        """
        full, videos = self.plan.schedule.full, len(validation.samples.source.order)
        # Half the micro-batch, because validation may use tokens that training leaves out.
        split = Split(videos * validation.samples.repeats, self.world.size, max(1, self.plan.split().batch_size // 2))
        slices = [Slice(0, videos, places, full.frames, full.size) for places in split.micro_batches(self.world.rank)]
        parts, unreadable = [], []
        with Loader(validation.samples, slices, self.pool, self.ahead, self.world.device) as loader:
            for number in range(1, len(slices) + 1):
                batch = self._fetch(loader)
                if self.stop.agreed() or not batch:
                    return {}
                unreadable += batch.unreadable
                observed = self.engine.observe(validation.observe, batch.tensors)
                parts.append({**observed, "weight": batch.tensors["weight"], "rows": batch.tensors["rows"]})
                self.console.progress("validation", number, len(slices))
        unreadable = [problem for problems in self.world.gather(unreadable) for problem in problems]
        for problem in unreadable:
            self.console.warn(f"{problem}. Validation leaves it out.")
        whole = gather_observations(parts, self.world)
        if whole is None:
            return {}
        if not all(values.isfinite().all() for values in whole.values()):
            self.console.warn(
                f"The model's output is not finite in {self.plan.layout.precision}, so this validation has no scores."
            )
            return {}
        scores = self.world.from_first(lambda: validation.score(whole))
        self.console.say(validation.describe(scores))
        if answers_of and validation.answers:
            self.recorder.keep_answers(answers_of, validation.answers(whole), unreadable)
            self._answered = answers_of
        return scores

    def _validation_is_due(self, update: Update) -> bool:
        if self.options.val_steps:
            return _is_due(update, self.options.val_steps, None)
        return _is_due(update, None, self.options.val_freq)

    def _saving_is_due(self, update: Update) -> bool:
        (unsaved_seconds,) = self.world.largest([time.monotonic() - self.recorder.saved_at])
        if unsaved_seconds > self.options.save_every:
            return True
        return _is_due(update, self.options.save_steps, self.options.save_ckpt_freq)

    def _call_user(self, on_update: OnUpdate, row: LogLine) -> bool:
        """Call the user's function on rank 0, and say whether it ends the run. If it fails, the run is saved first."""
        ends = False
        if self.world.rank == 0:
            try:
                on_update(dict(row))
            except StopIteration:
                ends = True
            except Exception as error:
                self.stop.fail(f"on_update failed after update {row['step']:,}.\n{''.join(format_exception(error))}")
        self.stop.agreed()
        return bool(self.world.largest([ends])[0])

    def _fetch(self, loader: Loader) -> MicroBatch | None:
        try:
            return loader.next(give_up=self.stop.asked)
        except UserError as error:
            self.stop.fail(str(error))
            return None

    def _slices(self, steps: range) -> Iterator[Slice]:
        for update in map(self.plan.schedule.update, steps):
            for places in self.plan.split(update.shape).micro_batches(self.world.rank):
                yield Slice(update.position, update.videos, places, update.shape.frames, update.shape.size)


def _is_due(update: Update, steps: int | None, epochs: int | None) -> bool:
    """Whether this update completes another `steps` updates or another `epochs` epochs."""
    if steps and update.step % steps == 0:
        return True
    return bool(epochs and update.epochs_done // epochs > update.epoch // epochs)
