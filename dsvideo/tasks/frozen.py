"""An encoder that never trains. It lives outside the engine, and its tokens are kept on disk."""

import hashlib
import json
import math
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import astuple, replace
from functools import lru_cache
from pathlib import Path

import av
import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from dsvideo.data.content import digest
from dsvideo.data.sampling.samples import Request
from dsvideo.errors import UserError
from dsvideo.parts import Architecture
from dsvideo.settings.values import Size
from dsvideo.system.cache import DiskCache

FORMAT_VERSION = 1  # Raise it when the same request would give other pixels or other tokens.


class FrozenEncoder:
    """Tokens are always rounded to fp16 and made one clip at a time, so neither the cache nor the batch changes them.

    The loader's thread calls it, and on a GPU it has a stream of its own, so the training loop never waits for a copy.
    """

    def __init__(self, architecture: Architecture, replaces_pixels: bool = True, patch_size: int | None = None) -> None:
        """Clips that were cut for another `patch_size` are resized, so that they keep their grid of tokens."""
        self.architecture, self.replaces_pixels = architecture, replaces_pixels
        self._cut_for = architecture.encoder.but(patch_size=patch_size or architecture.encoder.patch_size)
        self._lock = threading.Lock()
        self.busy_seconds = 0.0  # The loop waits for this work too, but it is computing and not loading.
        self._first_seen = lru_cache(maxsize=2**20)(lambda path: (_stamp(path), digest(path)))

    @torch.no_grad()
    def load(
        self, read: Callable[[str, torch.Size], Tensor], dtype: torch.dtype, device: torch.device, cache: DiskCache
    ) -> None:
        """`read` gives each parameter in fp32, on any device."""
        with torch.device("meta"):
            self._model = self.architecture.build().to(dtype).requires_grad_(False).eval()
        self._model.to_empty(device=device)
        self._device, self.cache = device, cache
        encoder = self.architecture.encoder
        made_for: Sequence[int] | None = self.architecture.grid if not encoder.rotates else None
        if self._cut_for != encoder:
            made_for = (*self.architecture.grid, self._cut_for.patch_size)
        content = hashlib.sha256(json.dumps([encoder.stored(), made_for, str(dtype), device.type]).encode())
        for name, parameter in self._model.named_parameters():
            value = read(name, parameter.shape)
            content.update(value.cpu().contiguous().numpy().data)
            parameter.copy_(value)
        self._content = content.hexdigest()
        self._stream = torch.cuda.Stream(device) if device.type == "cuda" else None
        if self._stream:
            self._stream.wait_stream(torch.cuda.current_stream(device))

    def shape(self, frames: int, size: Size) -> tuple[int, int]:
        return self._cut_for.kept(math.prod(self._cut_for.grid(frames, size))), self._cut_for.width

    def has(self, request: Request) -> bool:
        key = self._key(request)
        return bool(key and self.cache.find(key))

    def tokens(self, request: Request, clips: Callable[[], np.ndarray]) -> np.ndarray:
        """(clips, tokens, width). `clips` is called only if they have not been kept."""
        key, spec = self._key(request), request.job.keywords["spec"]
        if key and (kept := self.cache.read(key)):
            return np.frombuffer(kept, np.float16).reshape(-1, *self.shape(spec.num_frames, spec.input_size))
        pixels = clips()
        with self._lock:
            began = time.perf_counter()
            tokens = np.stack([self._encode(clip) for clip in pixels])
            self.busy_seconds += time.perf_counter() - began
            if key := self._key(request):
                self.cache.write(key, [tokens.data.cast("B")])
        return tokens

    def _key(self, request: Request) -> str | None:
        """All that the tokens depend on. That is not the file's name, nor its label, nor the split."""
        if not (request.repeats and self.cache.limit):
            return None
        video, job = request.video, request.job
        try:
            stamp, content = self._first_seen(video.path)
            if stamp != _stamp(video.path):  # Its new pixels must not be kept as those of its old content.
                return None
        except (OSError, ValueError):  # The worker will say what is wrong with it.
            return None
        arguments = job.keywords | {"spec": job.keywords["spec"].but(decoder="", window_seconds=None).settings}
        part = astuple(replace(video, path=content, label=0))
        return json.dumps([FORMAT_VERSION, av.__version__, self._content, part, job.func.__name__, arguments])

    @torch.no_grad()
    def _encode(self, clip: np.ndarray) -> np.ndarray:
        with torch.cuda.stream(self._stream) if self._stream else nullcontext():
            pixels = torch.from_numpy(np.array(clip)).to(self._device)
            theirs, ours = self._cut_for.patch_size, self.architecture.encoder.patch_size
            if theirs != ours:
                size = [side // theirs * ours for side in clip.shape[2:]]
                pixels = F.interpolate(pixels.float(), size, mode="bilinear", antialias=True).round_().byte()
            tokens = self._model(pixels[None])[0].half().cpu().numpy()
        if not np.isfinite(tokens).all():
            raise UserError("The frozen encoder's tokens overflow fp16. Try --precision fp32, or other weights.")
        return tokens


def _stamp(path: str) -> tuple[int, int, int]:
    status = Path(path).stat()
    return status.st_ino, status.st_size, status.st_mtime_ns
