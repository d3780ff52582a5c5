"""dsvideo's own version, and the one package of which it needs an exact one."""

from importlib import metadata

from dsvideo.errors import UserError

VERSION = "0.3.0"
DEEPSPEED = "0.20.3"


def check_deepspeed() -> None:
    """Refuse any other DeepSpeed, without the seconds that importing it takes."""
    try:
        installed = metadata.version("deepspeed").partition("+")[0]
    except metadata.PackageNotFoundError:
        installed = "none"
    if installed != DEEPSPEED:
        raise UserError(
            f"Training needs DeepSpeed {DEEPSPEED}, because updates and checkpoints rely on its internals, "
            f"but {installed} is installed. Run `pip install --use-pep517 deepspeed=={DEEPSPEED}`."
        )
