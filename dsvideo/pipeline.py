"""A training command from end to end: the run, the pooled scores of its folds, and its model card."""

from contextlib import ExitStack

from dsvideo.distributed.launchers import Launcher
from dsvideo.distributed.world import join
from dsvideo.errors import UserError
from dsvideo.infer.output.evaluation import FILES
from dsvideo.infer.output.words import describe
from dsvideo.infer.pooled import pool_folds
from dsvideo.report.model_card import model_card
from dsvideo.runs.config import read_config
from dsvideo.settings.load import Settings
from dsvideo.system import run_files as names
from dsvideo.system.outputs import Outputs, claiming
from dsvideo.system.printing import escaping_output
from dsvideo.tasks import task_type
from dsvideo.tasks.task import Task
from dsvideo.train.loop import OnUpdate
from dsvideo.train.run import Run


@escaping_output()
def train(
    settings: Settings,
    launcher: Launcher | None = None,
    own_task: Task | None = None,
    on_update: OnUpdate | None = None,
) -> Run:
    """Start or continue a run, on whatever ranks a launcher has started, until it is finished or stopped."""
    launcher, kind = launcher or Launcher(), task_type(settings.task)
    if own_task and not isinstance(own_task, kind):
        raise UserError(f"A task of your own classifies clips, and {settings.name} is a {settings.task}. Leave it out.")
    with join(settings.options.startup_timeout) as world, ExitStack() as stack:
        run = Run(settings, world, launcher, own_task or kind())
        with world.together():
            has_scores = settings.recipe.folds and world.rank == 0
            outputs = stack.enter_context(claiming("finetune", [run.folder / name for name in FILES if has_scores]))
        run.train(on_update)
        if run.finished:
            world.from_first(lambda: _conclude(run, outputs, stack))
    return run


def _conclude(run: Run, outputs: Outputs, claims: ExitStack) -> None:
    if run.settings.recipe.folds:
        if not (config := read_config(run.folder)):
            raise UserError(f"{run.folder / names.CONFIG} is missing, so the folds cannot be pooled. Restore it.")
        run.console.say("\n".join(["", *describe(pool_folds(run.folder, config, outputs, run.folder))]))
    claims.close()
    card = run.folder / names.MODEL_CARD
    try:
        with claiming("card", [card]) as outputs:
            outputs.write_text(card, model_card(run.folder))
    except UserError as error:  # People add to their card, and that must not fail a run that has ended.
        run.console.note(f"No model card is written. {error}")
