"""Everything that a running loop writes. Every rank calls the same methods, and rank 0 does the writing."""

import json
import time
import zlib
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

from torch import Tensor

from dsvideo.data.lists.write import write_rows
from dsvideo.engine.engine import Engine
from dsvideo.engine.monitor import Monitor
from dsvideo.plan.deepspeed.layout import engine_config
from dsvideo.plan.explain import summary
from dsvideo.plan.schedule import Update
from dsvideo.runs import answers, best, checkpoints, folder, published, videos
from dsvideo.runs.config import write_config
from dsvideo.runs.metrics import LogLine, Metrics, changed_logs
from dsvideo.system import run_files as names
from dsvideo.system.files import replacing, writing
from dsvideo.system.versions import VERSION
from dsvideo.train.job import Job
from dsvideo.weights.files.native import describe


class Recorder:
    """Making one puts the folder back to the update that the run continues from."""

    def __init__(self, job: Job, engine: Engine, monitors: Mapping[str, Any], read: Callable[[str], Tensor]) -> None:
        """`read` gives the weights that the engine started with."""
        self.path, self.console = job.folder, job.console
        self.saved_at = time.monotonic()
        self._job, self._engine, self._world = job, engine, job.world
        self._metadata = describe(job.plan.architecture) | {"provenance": job.provenance.stored()}
        if job.weights.licence:
            self._metadata["licence"] = job.weights.licence
        self._saved_step, self._published = job.done, job.published_shapes
        self._monitor = Monitor({}, job.folder)
        self._videos = self._on_first(self._sample_videos)
        self._on_first(partial(self._open, monitors))
        self._frozen = job.start and job.start.get("frozen")
        self._frozen = self._frozen or self._on_first(
            partial(published.store_frozen, self.path, job.frozen_shapes, read)
        )
        if self._frozen:
            self._metadata["frozen"] = str(self._frozen["crc32"])
        self._contest = self._find_contest()
        self._best = self._on_first(self._value_to_beat)

    def log(self, update: Update, row: LogLine) -> None:
        def write() -> None:
            self._metrics.add(row, ends_epoch=update.epochs_done > update.epoch)
            self._monitor.add(row)

        self._on_first(write)

    def keep_if_best(self, step: int, scores: Mapping[str, float]) -> None:
        """Write the weights to best.safetensors if the task's score is the best so far."""
        contest = self._contest
        if not contest or contest.score not in scores or not contest.beats(scores[contest.score], self._best):
            return
        self._best = float(scores[contest.score])
        metadata = self._metadata | {"step": str(step), contest.score: str(self._best)}
        staged = best.staged(self.path)
        file = checkpoints.write_state(self._engine.state, checkpoints.PARAMETERS, staged, metadata, self._world)
        if self._published != self._engine.state.shapes:
            file = self._on_first(partial(published.complete, staged, staged, self._published))
        self._on_first(partial(best.commit, self.path, contest, step, self._best, file))

    def keep_answers(self, step: int, given: Mapping[str, Tensor], problems: list[str]) -> None:
        """Store a fold's answers for its held-out videos."""
        facts = {"videos": len(self._job.data.val or ()), "problems": problems}
        self._on_first(partial(answers.write, self.path, step, given, facts))

    def save(self, step: int, ended_early: bool = False) -> None:
        if step == self._saved_step:
            return
        record = {
            "step": step,
            "began_with": self._job.start.get("began_with") if self._job.start else VERSION,
            "identity": self._job.identity,
            "started_from": self._job.settings.options.finetune,
            "licence": self._job.weights.licence,
            "ended_early": ended_early,
            "frozen": self._frozen,
            "videos": self._videos,
            "logs": self._on_first(lambda: self._metrics.sync()),
        }
        metadata = self._metadata | {
            "step": str(step),
            "updates": str(step if ended_early else len(self._job.plan.schedule)),
        }
        saved = checkpoints.save(self.path / names.CHECKPOINTS, self._engine.state, record, metadata, self._world)
        self._on_first(partial(self._tidy, saved))
        self._saved_step, self.saved_at = step, time.monotonic()
        if not self._job.fold_of:
            self.console.say(f"Saved {saved}.")

    def close(self) -> None:
        """Let the monitors finish. Unlike the other methods, this does not wait for the other ranks."""
        self._monitor.close()

    def _sample_videos(self) -> dict[str, videos.Sample | None]:
        data = self._job.data
        return {"data_path": videos.take_sample(data.train), "val_path": videos.take_sample(data.val)}

    def _open(self, monitors: Mapping[str, Any]) -> None:
        job = self._job
        describe_run(job)
        folder.settle_checkpoints(self.path, job.start, self._published)
        checkpoints.prune(self.path / names.CHECKPOINTS, job.settings.options.keep_checkpoints)
        if job.start:
            for log in changed_logs(self.path, job.done, job.start.get("logs")):
                self.console.warn(f"{log} is damaged, so a line may be wrong or missing. Training does not use it.")
        self._metrics = self._open_metrics()
        self._monitor = Monitor(monitors, self.path, job.done, self.console.warn)

    def _open_metrics(self) -> Metrics:
        job, plan = self._job, self._job.plan
        constants = {"train_weight_decay": plan.recipe.weight_decay, "n_parameters": plan.load().trained_parameters}
        least_rate_scale = min(map(job.task.rate_scale, self._engine.state.shapes))
        epochs_done = plan.schedule.update(job.done).epochs_done if job.done else 0
        return Metrics(self.path, job.done, epochs_done, constants, least_rate_scale)

    def _find_contest(self) -> best.Contest | None:
        score, options = self._job.task.best_score, self._job.settings.options
        if not score or self._job.fold_of:
            return None
        sample = self._videos["val_path"]
        sample = sample and {key: sample[key] for key in ("names", "contents")}
        views = [validation.samples.repeats for validation in self._job.task.validations(self._job.data, options)]
        held_out = json.dumps([sample, options.val_videos, options.short_side_size, *(n for n in views if n > 1)])
        return best.Contest(score.key, score.higher_is_better, zlib.crc32(held_out.encode()))

    def _value_to_beat(self) -> float | None:
        if not self._contest or not self._job.start:
            return None
        if not self._job.data.val:  # Weights that an earlier start chose on held-out videos stay as they are.
            return None
        return best.value_to_beat(self.path, self._contest, self.console)

    def _tidy(self, newest: Path) -> None:
        published.publish(newest, self._published)
        checkpoints.prune(self.path / names.CHECKPOINTS, self._job.settings.options.keep_checkpoints)

    def _on_first(self, write: Callable[[], Any]) -> Any:
        def guarded() -> Any:
            with writing(self.path):
                return write()

        return self._world.from_first(guarded)


def describe_run(job: Job) -> None:
    """Write config.yaml, and the list of the videos that `evaluate` scores."""
    plan, test, val = job.plan, job.data.test, job.data.val
    resolved = {
        "identity": job.identity,
        "caveats": job.caveats,
        "licence": job.weights.licence,
        "data": {"videos": job.data.train.count(), "held_out": val.count() if val else 0},
        "device": job.world.device.type,
        "plan": summary.facts(plan),
        "deepspeed": engine_config(plan.layout, plan.recipe, plan.split()),
    }
    write_config(job.folder, job.settings, resolved)
    can_be_tested = test and (test.has_truth & ~job.provenance.trained_on(test)).any()
    held_out = test if can_be_tested and not (job.settings.options.val_path or job.fold_of) else val
    if held_out and plan.recipe.uses_labels:
        with replacing(job.folder / names.HELD_OUT) as file:
            write_rows(file, job.folder, held_out)
