"""The weights that a run gives its user. They are whole, although a checkpoint holds only what trains."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path

from torch import Tensor

from dsvideo.runs import checkpoints, records
from dsvideo.system import run_files as names
from dsvideo.weights.files.native import read_metadata, read_tensor, write_tensors

Shapes = Mapping[str, tuple[int, ...]]


def store_frozen(folder: Path, shapes: Shapes, read: Callable[[str], Tensor]) -> dict[str, int] | None:
    """Write the weights that no update changes, once for all checkpoints. Returns what a record keeps of the file."""
    if not shapes:
        return None
    path = folder / names.CHECKPOINTS / names.FROZEN
    return records.describe_file(path, write_tensors(path, shapes, map(read, shapes), {"format": "pt"}))


def complete(trained: Path, target: Path, shapes: Shapes) -> dict[str, int]:
    """Write the tensors of `shapes`, from a file of trained weights in a run folder and from the frozen ones."""
    own, frozen = checkpoints.stored_shapes(trained), names.folder_of(trained) / names.CHECKPOINTS / names.FROZEN
    tensors = (read_tensor(trained if name in own else frozen, name) for name in shapes)
    metadata = {key: value for key, value in read_metadata(trained).items() if key != "frozen"}
    return records.describe_file(target, write_tensors(target, shapes, tensors, metadata))


def publish(checkpoint: Path, shapes: Shapes) -> None:
    """Make a checkpoint's model appear in its run folder. Where the two hold the same, that takes no space."""
    if not shapes:
        return
    source = checkpoint / names.WEIGHTS
    target = names.folder_of(source) / names.WEIGHTS
    record, step = target.with_name(names.WEIGHTS_RECORD), names.step_of(checkpoint.name)
    if checkpoints.stored_shapes(source) == shapes:
        if not (target.exists() and target.samefile(source)):
            checkpoints.link_or_copy(source, target)
        return
    with suppress(records.Damaged):
        earlier = records.read(record)
        if earlier["step"] == step:
            records.check_file(target, earlier["files"][names.WEIGHTS])
            return
    record.unlink(missing_ok=True)  # It must never stand beside other weights than those that it describes.
    records.write(record, {"step": step, "files": {names.WEIGHTS: complete(source, target, shapes)}})
