"""Where each tensor would be, how much memory that takes, and where the host waits for the card."""

import threading
import traceback
import weakref
from collections import Counter
from contextlib import contextmanager
from pathlib import Path

import torch


class Memory:
    """The bytes of live tensors, and those that torch has reserved for them.

    As in torch, what is freed stays reserved until the cache is emptied. It suits any later tensor, so there is no
    fragmentation.
    """

    def __init__(self):
        self.card = None
        self.settings = None  # The allocator reads its variable once, when CUDA starts.
        self.limit = self.allocated = self.peak = self.reserved = self.peak_reserved = 0
        self.pinned = self.pinned_reserved = 0  # on the host
        self.rounding = 0  # what the host loses because torch rounds each pinned block up to a power of two

    def allocate(self, storage):
        size = storage.nbytes()
        if not self.card.virtual_memory and "expandable_segments:True" in self.settings:
            raise RuntimeError("CUDA driver error: operation not supported")
        if self.allocated + size > self.limit:
            raise torch.OutOfMemoryError(f"CUDA out of memory. Tried to allocate {size} bytes.")
        self.allocated += size
        self.peak = max(self.peak, self.allocated)
        self.reserved = max(self.reserved, self.allocated)
        self.peak_reserved = max(self.peak_reserved, self.reserved)
        weakref.finalize(storage, self._free, size)

    def pin(self, storage):
        size = storage.nbytes()
        if size > self.card.largest_pinned:
            raise RuntimeError("CUDA error: out of memory")
        lost = 2 ** (size - 1).bit_length() - size
        self.pinned += size
        self.pinned_reserved = max(self.pinned_reserved, self.pinned)
        self.rounding += lost
        weakref.finalize(storage, self._unpin, size, lost)

    def _free(self, size):
        self.allocated -= size

    def _unpin(self, size, lost):
        self.pinned -= size
        self.rounding -= lost


memory = Memory()


def is_on_card(tensor):
    return getattr(tensor.untyped_storage(), "on_card", False)


def is_pinned(tensor):
    return getattr(tensor.untyped_storage(), "pinned", False)


def mark_on_card(tensor):
    if not is_on_card(tensor) and not tensor.is_meta:
        memory.allocate(tensor.untyped_storage())
        tensor.untyped_storage().on_card = True
    return tensor


def mark_pinned(tensor):
    memory.pin(tensor.untyped_storage())
    tensor.untyped_storage().pinned = True
    return tensor


class _Thread(threading.local):
    syncs = None  # a Counter, while this thread's syncs are being counted


_thread = _Thread()


@contextmanager
def counting_syncs():
    """Gives a Counter of this thread's syncs, with keys such as "item at zero/stage3.py:2285"."""
    _thread.syncs = Counter()
    try:
        yield _thread.syncs
    finally:
        _thread.syncs = None


def record_sync(kind):
    if _thread.syncs is not None:
        _thread.syncs[f"{kind} at {_calling_line()}"] += 1


def _calling_line():
    """The innermost line that belongs to neither torch, this card, nor DeepSpeed's wrapper around torch.cuda."""
    for frame, line in traceback.walk_stack(None):
        path = Path(frame.f_code.co_filename)
        if "torch" not in path.parts and path.parent.name not in ("simulation", "accelerator"):
            return f"{path.parent.name}/{path.name}:{line}"
    return "an unknown line"
