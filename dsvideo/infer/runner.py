"""Runs a model over a stream of clips in full batches, with the device one batch ahead of the host."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from itertools import chain, islice, pairwise
from typing import TypeVar

import numpy as np
import torch
from torch import Tensor, nn

from dsvideo.errors import UserError
from dsvideo.infer.options import Options

Key = TypeVar("Key")
_DTYPES = {"bf16": torch.bfloat16, "fp16": torch.float16, "fp32": torch.float32}


class Runner:
    def __init__(self, model: nn.Module, device: torch.device, options: Options) -> None:
        self.precision = options.precision or _default_precision(device)
        self._device, self._batch_size = device, options.batch_size
        model.to(device, _DTYPES[self.precision])

    def map(
        self, function: Callable[[Tensor], Tensor], groups: Iterable[tuple[Key, np.ndarray]]
    ) -> Iterator[tuple[Key, Tensor]]:
        """For each group of clips, `function`'s row for each of them: in fp32, on the host."""
        sizes: deque[tuple[Key, int]] = deque()

        def clips() -> Iterator[np.ndarray]:
            for key, group in groups:
                sizes.append((key, len(group)))
                yield from group

        rows: list[Tensor] = []
        for batch in self._batches(function, clips()):
            rows += batch
            while sizes and sizes[0][1] <= len(rows):
                key, size = sizes.popleft()
                yield key, torch.stack(rows[:size])
                del rows[:size]

    def _batches(self, function: Callable[[Tensor], Tensor], clips: Iterator[np.ndarray]) -> Iterator[Tensor]:
        batches = iter(lambda: list(islice(clips, self._batch_size)), [])
        started = (self._start(function, batch) for batch in batches)
        for (output, copied), _ in pairwise(chain(started, [(torch.empty(0), None)])):  # the next has started
            if copied:
                copied.synchronize()
            if not output.isfinite().all():
                fix = "Try --precision fp32." if self.precision != "fp32" else "Give an earlier checkpoint."
                raise UserError(f"The model's output is NaN or infinite in {self.precision}. {fix}")
            yield output

    @torch.no_grad()
    def _start(
        self, function: Callable[[Tensor], Tensor], clips: list[np.ndarray]
    ) -> tuple[Tensor, torch.cuda.Event | None]:
        cuda = self._device.type == "cuda"
        batch = torch.empty((len(clips), *clips[0].shape), dtype=torch.uint8, pin_memory=cuda)
        np.stack(clips, out=batch.numpy())
        try:
            output = function(batch.to(self._device, non_blocking=True)).float().to("cpu", non_blocking=True)
        except torch.OutOfMemoryError:
            raise UserError(f"{len(clips)} clips do not fit on the GPU. Give a smaller --batch_size.") from None
        return output, torch.cuda.current_stream().record_event() if cuda else None


def _default_precision(device: torch.device) -> str:
    if device.type != "cuda":
        return "fp32"
    return "bf16" if torch.cuda.is_bf16_supported(including_emulation=False) else "fp16"
