"""How other libraries store weights, with one file for each format.

A reader has two functions. `recognises(stored)` goes by the names of the tensors. `read(path, stored)` gives them
the original VideoMAE's names, and adds what the files beside `path` say. A writer is listed in `weights/export.py`.
"""

from pathlib import Path

from dsvideo.weights.files.stored import Stored, open_file
from dsvideo.weights.formats import huggingface, huggingface_image, mmaction, original, timm, vjepa2

# The last takes whatever the others do not.
READERS = (vjepa2, huggingface_image, huggingface, mmaction, timm, original)


def read(path: Path) -> Stored:
    stored = open_file(path)
    reader = next(reader for reader in READERS if reader.recognises(stored))
    reader.read(path, stored)
    return stored
