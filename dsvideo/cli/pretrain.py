"""Pretrain a masked autoencoder. Without data, run a one-minute demonstration."""

from dsvideo.cli.original import PRETRAINING, without_inert_flags
from dsvideo.cli.training import compare_with_original, training_parser
from dsvideo.distributed.launchers import Launcher, once_per_host
from dsvideo.settings.load import Settings
from dsvideo.tasks import training_settings


def main(argv: list[str]) -> int:
    launcher = Launcher()
    with once_per_host():
        settings = read_command(argv)

    from dsvideo.pipeline import train

    train(settings, launcher)
    return 0


def read_command(argv: list[str]) -> Settings:
    flags = vars(training_parser("pretrain", __doc__, PRETRAINING).parse(argv))
    settings = training_settings("pretrain", **without_inert_flags(flags, PRETRAINING))
    compare_with_original(flags, PRETRAINING, settings)
    return settings
