"""Train a classifier, from pretrained weights or from scratch. Without data, run a one-minute demonstration."""

from typing import Any, Literal

from dsvideo.cli import evaluate
from dsvideo.cli.original import FINETUNING, without_inert_flags
from dsvideo.cli.training import compare_with_original, note, training_parser
from dsvideo.distributed.launchers import Launcher, once_per_host
from dsvideo.errors import UserError
from dsvideo.infer.options import Clips, Crops, EvaluateOptions
from dsvideo.settings.load import Settings
from dsvideo.settings.values import Section, Width, setting
from dsvideo.system import run_files as names
from dsvideo.tasks import training_settings

# The original's names of data sets, and the nearest recipe.
DATA_SETS = {
    "Kinetics-400": "k400_base",
    "Kinetics-600": "k400_base",
    "Kinetics-700": "k400_base",
    "Kinetics-710": "k710_base",
    "SSV2": "ssv2_base",
    "UCF101": "ucf101_base",
    "HMDB51": "ucf101_base",
    "Diving48": "k400_base",
    "MIT": "k400_base",
}
DataSet = Literal[*DATA_SETS]  # type: ignore[valid-type]


class OriginalFlags(Section):
    """The original's flags that do something here but are no settings of a run."""

    data_set: DataSet | None = setting(None, f"unless --recipe is set, the recipe for one of {', '.join(DATA_SETS)}")
    eval: bool = setting(False, "run `dsvideo evaluate` on the --finetune weights")
    test_num_segment: Clips | None = setting(None, "evaluate the last weights, on this many clips of each video")
    test_num_crop: Crops | None = setting(None, "evaluate the last weights, on this many crops of each clip")
    update_freq: Width | None = setting(None, "ignored: accumulation follows from --global_batch")
    dist_eval: bool = setting(False, "ignored: evaluation always uses every rank")


def main(argv: list[str]) -> int:
    launcher = Launcher()
    with once_per_host():
        flags, settings = read_command(argv)
    if flags["eval"]:
        return evaluate.run(**_evaluation(flags, weights=settings.options.resume or settings.options.finetune))

    from dsvideo.pipeline import train

    run = train(settings, launcher)
    if not (run.finished and _asks_for_views(flags)):
        return 0
    of_the_run = {
        "weights": run.folder,
        "output_dir": run.folder / names.TEST_RESULTS,
        "data_path": _videos_to_score(run.settings),
        **dict.fromkeys(["val_share", "fold", "group_by"]),  # `evaluate` reads these from the run's config.yaml.
    }
    return evaluate.run(**_evaluation(flags, **of_the_run))


def read_command(argv: list[str]) -> tuple[dict[str, Any], Settings]:
    """The flags as they were given, and the settings that follow from them."""
    parser = training_parser("finetune", __doc__, FINETUNING)
    parser.add_settings(OriginalFlags.model_fields, "the original's flags")
    flags = vars(parser.parse(argv))
    own = OriginalFlags.merged({}, flags).model_dump()
    flags |= own
    if flags["data_set"] == "SSV2":  # Its classes tell left from right, and its actions span the whole video.
        flags = {"sampling": "segments", "hflip": False} | flags
    chosen = {name: value for name, value in without_inert_flags(flags, FINETUNING).items() if name not in own}
    settings = training_settings("finetune", **chosen, default=DATA_SETS.get(flags["data_set"]))
    if flags["eval"] and not (settings.options.resume or settings.options.finetune):
        raise UserError("--eval needs weights. Give them with --finetune.")
    if flags["eval"] or _asks_for_views(flags):  # What the evaluation would refuse is refused before any work.
        EvaluateOptions.checked(_evaluation(flags, weights="to come"))
    if (settings.recipe.folds or settings.task == "timeline") and _asks_for_views(flags) and not flags["eval"]:
        raise UserError("Folds and timelines have views of their own. Leave out --test_num_segment and _crop.")
    compare_with_original(flags, FINETUNING, settings)
    if flags["update_freq"] and not flags["eval"]:
        note("--update_freq is ignored. Accumulation follows from --global_batch.")
    return flags, settings


def _asks_for_views(flags: dict[str, Any]) -> bool:
    return bool(flags["test_num_segment"] or flags["test_num_crop"])


def _evaluation(flags: dict[str, Any], **instead: Any) -> dict[str, Any]:
    """The flags that `evaluate` has too."""
    shared = {name: value for name, value in flags.items() if name in EvaluateOptions.model_fields}
    return {name: value for name, value in (shared | instead).items() if value not in (None, "", "null")}


def _videos_to_score(settings: Settings) -> tuple[Any, ...]:
    """A test split in the data comes first. Otherwise --val_path does, so that the training videos are not scored."""
    from dsvideo.data.splits.read import split_names

    options = settings.options
    reading = options.reading(settings.recipe.label_kind)
    if options.val_path and "test" not in split_names(options.data_path, reading):
        return options.val_path
    return options.data_path
