"""The functions of `torch.cuda`. All work is done at once, so streams and events only note who waits for them."""

import os
import threading
from contextlib import contextmanager, nullcontext
from types import SimpleNamespace

import torch

from tests.card.simulation.ledger import memory, record_sync


class Event:
    def __init__(self, *args, **kwargs):
        pass

    def record(self, stream=None):
        pass

    def wait(self, stream=None):
        pass

    def query(self):
        return True

    def synchronize(self):
        record_sync("event")


class Stream:
    def __init__(self, *args, **kwargs):
        pass

    def wait_stream(self, stream):
        pass

    def wait_event(self, event):
        pass

    def record_event(self, event=None):
        return event or Event()

    def synchronize(self):
        record_sync("main stream" if self is MAIN_STREAM else "side stream")


MAIN_STREAM = Stream()


class _Thread(threading.local):
    stream = MAIN_STREAM


_thread = _Thread()


class Runtime:
    """Each public method replaces the function of the same name. `device` arguments are ignored: cards are alike."""

    def __init__(self, card):
        self._card = card
        self._current = 0

    def is_available(self):
        return self.device_count() > 0

    def is_initialized(self):
        return memory.settings is not None

    def init(self):
        if not self.is_initialized():
            memory.settings = os.environ.get("PYTORCH_CUDA_ALLOC_CONF", "")

    def device_count(self):
        visible = os.environ.get("CUDA_VISIBLE_DEVICES")
        if visible is None:
            return self._card.count
        return min(self._card.count, len([name for name in visible.split(",") if name]))

    def set_device(self, device):
        self.init()
        index = device if isinstance(device, int) else torch.device(device).index
        if index >= self.device_count():
            raise RuntimeError("CUDA error: invalid device ordinal")
        self._current = index

    def current_device(self):
        return self._current

    def device(self, device):
        return nullcontext()

    def get_arch_list(self):
        return list(self._card.kernels)

    def get_device_name(self, device=None):
        return self.get_device_properties().name

    def get_device_capability(self, device=None):
        properties = self.get_device_properties()
        return properties.major, properties.minor

    def get_device_properties(self, device=None):
        self.init()
        major, minor = self._card.capability
        return SimpleNamespace(name=self._card.name, major=major, minor=minor, total_memory=self._card.memory)

    def is_bf16_supported(self, including_emulation=True):
        return including_emulation or self._card.capability[0] >= 8

    def mem_get_info(self, device=None):
        return self._card.memory - memory.reserved, self._card.memory

    def set_per_process_memory_fraction(self, fraction, device=None):
        memory.limit = int(fraction * self._card.memory)

    def memory_allocated(self, device=None):
        return memory.allocated

    def max_memory_allocated(self, device=None):
        return memory.peak

    def memory_reserved(self, device=None):
        return memory.reserved

    def max_memory_reserved(self, device=None):
        return memory.peak_reserved

    def reset_peak_memory_stats(self, device=None):
        memory.peak, memory.peak_reserved = memory.allocated, memory.reserved

    def memory_stats(self, device=None):
        return {}

    def empty_cache(self):
        memory.reserved = memory.allocated

    def synchronize(self, device=None):
        record_sync("device")

    def default_stream(self, device=None):
        return MAIN_STREAM

    def current_stream(self, device=None):
        return _thread.stream

    @contextmanager
    def stream(self, stream):
        before = _thread.stream
        _thread.stream = stream or before
        try:
            yield
        finally:
            _thread.stream = before

    def is_current_stream_capturing(self):
        return False


def compile_for_an_old_card(function, **options):
    """torch compiles nothing under the card's rules, so it would never find the card too old for Triton."""
    from torch._inductor.exc import GPUTooOldForTriton

    def refuse(*args, **kwargs):
        raise GPUTooOldForTriton(torch.cuda.get_device_properties(), None)

    return refuse


def install(card):
    runtime = Runtime(card)
    for name in vars(Runtime):
        if not name.startswith("_"):
            setattr(torch.cuda, name, getattr(runtime, name))
    torch._C._accelerator_setAllocatorSettings = lambda settings: setattr(memory, "settings", settings)
    torch._C._host_emptyCache = lambda: setattr(memory, "pinned_reserved", memory.pinned)
    if card.capability[0] < 7:
        torch.compile = compile_for_an_old_card
    torch.cuda.Stream = Stream
    torch.cuda.Event = Event
    torch.cuda.nvtx.range_push = lambda message: None
    torch.cuda.nvtx.range_pop = lambda: None
    # torch's optimisers ask the accelerator whether a graph is being captured, which would load the real driver.
    torch.accelerator.current_accelerator = lambda check_available=False: None
