"""Train a classifier, from pretrained weights or from scratch. Without data, run a one-minute demonstration."""

from typing import Any

from dsvideo.cli import evaluate
from dsvideo.cli.flags import Parser, whole_number
from dsvideo.cli.original import FINETUNING, without_inert_flags
from dsvideo.cli.training import compare_with_original, note, training_parser
from dsvideo.distributed.launchers import Launcher, once_per_host
from dsvideo.errors import UserError
from dsvideo.infer.options import EvaluateOptions
from dsvideo.settings.load import Settings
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
_NO_SETTINGS = ("data_set", "eval", "test_num_segment", "test_num_crop", "update_freq", "dist_eval")


def main(argv: list[str]) -> int:
    launcher = Launcher()
    with once_per_host():
        flags, settings = read_command(argv)
    if flags["eval"]:
        return evaluate.run(**_evaluation(flags, weights=settings.options.resume or settings.options.finetune))

    from dsvideo.train.run import train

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


def make_parser() -> Parser:
    parser = training_parser("finetune", __doc__, FINETUNING)
    add = parser.add_argument_group("the original's flags").add_argument
    count: dict[str, Any] = {"type": whole_number(1, 2**16), "metavar": "N"}
    add("--data_set", choices=DATA_SETS, help="that data set's recipe, unless --recipe is set")
    add("--eval", action="store_true", help="run `dsvideo evaluate` on the --finetune weights")
    add("--test_num_segment", help="evaluate the last weights, on this many clips of each video", **count)
    add("--test_num_crop", help="evaluate the last weights, on this many crops of each clip", **count)
    add("--update_freq", help="ignored: accumulation follows from --global_batch", **count)
    add("--dist_eval", action="store_true", help="ignored: evaluation always uses every rank")
    return parser


def read_command(argv: list[str]) -> tuple[dict[str, Any], Settings]:
    """The flags as they were given, and the settings that follow from them."""
    flags = vars(make_parser().parse(argv))
    if flags["data_set"] == "SSV2":  # Its classes tell left from right, and its actions span the whole video.
        flags = {"sampling": "segments", "hflip": False} | flags
    chosen = {name: value for name, value in without_inert_flags(flags, FINETUNING).items() if name not in _NO_SETTINGS}
    settings = training_settings("finetune", **chosen, default=DATA_SETS.get(flags["data_set"]))
    if flags["eval"] and not (settings.options.resume or settings.options.finetune):
        raise UserError("--eval needs weights. Give them with --finetune.")
    if _asks_for_views(flags):  # What the evaluation would refuse must be refused before the training.
        EvaluateOptions.checked(_evaluation(flags, weights="to come"))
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
    from dsvideo.data.sources.splits import split_names

    options = settings.options
    reading = options.reading(settings.recipe.label_kind)
    if options.val_path and "test" not in split_names(options.data_path, reading):
        return options.val_path
    return options.data_path
