"""From what the user typed to a file of weights on this disk."""

import os
import re
import shlex
import sys
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from dsvideo.errors import UserError, did_you_mean
from dsvideo.weights.files.hub import HubError, Repository
from dsvideo.weights.files.stored import shards_of
from dsvideo.weights.formats import timm
from dsvideo.weights.formats.config import CONFIG, PROCESSORS, refuse_other_models

_USUAL_NAMES = (
    "model.safetensors",
    "model.safetensors.index.json",
    "pytorch_model.bin",
    "pytorch_model.bin.index.json",
)
_CARD = "README.md"
_SUFFIXES = (".safetensors", ".pth", ".pt", ".bin")
_TRAINER_STATE = re.compile(r"(training_args|optimizer|scheduler|scaler|rng_state(_\d+)?)\.\w+")
_HUB_NAME = re.compile(r"(?P<name>\w[\w.-]*/\w[\w.-]*)(@(?P<revision>\w[\w./-]*))?", re.ASCII)


def locate(source: str) -> Path:
    if not source:
        raise UserError("The name of the weights is empty. Give a run folder, a file or a hub name.")
    path = Path(os.path.expanduser(source))  # noqa: PTH111, as Path's raises on an unknown user
    try:
        if path.exists():
            return _in_folder(path) if path.is_dir() else path
        neighbours = [entry.name for entry in path.parent.iterdir()] if path.parent.is_dir() else []
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror}.") from None
    on_hub = _HUB_NAME.fullmatch(source)
    if on_hub and not source.endswith(_SUFFIXES) and not Path(path.parts[0]).exists():
        return _from_hub(Repository(on_hub["name"], on_hub["revision"]))
    raise UserError(
        f'"{source}" does not exist.{did_you_mean(path.name, neighbours)} '
        "Give a run folder, a file of weights, or a hub name such as facebook/dinov2-small."
    )


def refuse_by_config(folder: Path, source: str) -> None:
    """Raises if the folder has a config, and it describes a model that we cannot compute."""
    config = folder / CONFIG
    if not config.exists():
        return
    if timm.is_its_config(config):
        timm.facts_of(config, source)
    else:
        refuse_other_models(config, source)


def licence_in(folder: Path) -> str | None:
    """What the model card in a folder names as the licence, if there is one."""
    if not (folder / _CARD).is_file():
        return None
    with suppress(OSError), (folder / _CARD).open(encoding="utf-8-sig", errors="replace") as card:
        header = re.match(r"---\n(.*?\n)---", card.read(2**16), re.DOTALL)
        licence = header and re.search(r"^license: *[\"']?([\w.-]{1,40})", header[1], re.MULTILINE)
        return licence[1] if licence else None
    return None


def _weight_files(names: Iterable[str]) -> list[str]:
    """The file with a usual name if there is one, or else all that may be weights."""
    names = sorted(names)
    usual = [name for name in _USUAL_NAMES if name in names]
    return usual[:1] or [name for name in names if name.endswith(_SUFFIXES) and not _TRAINER_STATE.fullmatch(name)]


def _in_folder(folder: Path) -> Path:
    files = [folder / name for name in _weight_files(entry.name for entry in folder.iterdir())]
    if len(files) == 1:
        return files[0]
    others = files or sorted(folder.glob(f"checkpoints/[!.]*/{_USUAL_NAMES[0]}"))
    fix = f"one file, such as {others[-1]}" if others else "a run folder or a file of weights"
    raise UserError(f"{folder} has no {_USUAL_NAMES[0]}. Give {fix}.")


def _from_hub(repository: Repository) -> Path:
    try:
        return _download(repository)
    except HubError as error:
        cached = repository.cached_folder()
        names = [file.relative_to(cached).as_posix() for file in cached.rglob("*")] if cached else []
        files = _weight_files(names)
        if cached is None or len(files) != 1 or not set(_shards(cached / files[0])) <= set(names):
            raise
        print(f"Using the cached copy of {repository} ({error.reason}).", file=sys.stderr, flush=True)
        return cached / files[0]


def _shards(path: Path) -> list[str]:
    return shards_of(path) if path.suffix == ".json" else []


def _download(repository: Repository) -> Path:
    """The small files come first, so that a model which we cannot use is refused before its weights are fetched."""
    repository, names = repository.look_up()
    if CONFIG in names:
        refuse_by_config(repository.download(CONFIG).parent, str(repository))
    files = _weight_files(names)
    if not files:
        raise UserError(f"{repository} on the Hugging Face hub has no file that ends in {', '.join(_SUFFIXES)}.")
    if len(files) > 1:
        raise UserError(
            f"{repository} on the Hugging Face hub has {len(files)} files of weights. Fetch one, as with "
            f"`hf download {repository.name} {shlex.quote(files[0])}`, and give its path."
        )
    for name in PROCESSORS:
        if name in names:
            repository.download(name)
    if _CARD in names:
        with suppress(HubError):  # It only names the licence.
            repository.download(_CARD)
    path = repository.download(files[0])
    for shard in _shards(path):
        repository.download(shard)
    repository.mark_cached()
    return path
