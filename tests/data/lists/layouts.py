"""Data sets of empty files: indexing looks at names only."""

from pathlib import Path

from dsvideo.data.lists.read import read_index
from dsvideo.settings.reading import Reading


def touch(root, *names):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).touch()


def frames(root, name, count):
    touch(root / name, *(f"img_{number:05}.jpg" for number in range(1, count + 1)))


def save(root, content, name="list.csv"):
    (root / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return str(root / name)


def read(root, content, name="list.csv", classes=None, split=None, **reading):
    return read_index([save(root, content, name)], Reading(**reading), classes=classes, split=split)


def labelled(index, root):
    return [(str(Path(video.path).relative_to(root)), video.label) for video in index]


def names(index):
    return [Path(video.path).stem for video in index]


def notes(index):
    return "\n".join(index.notes)


def events(index):
    """Each row's recording, start, end and class."""
    label = dict(enumerate(index.classes)).get
    return [(Path(video.path).stem, video.start_time, video.end_time, label(video.label)) for video in index]
