"""Runs a model over a stream of clips in full batches, with the device one batch ahead of the host."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from typing import Any, NamedTuple, TypeVar

import numpy as np
import torch
from torch import Tensor, nn

from dsvideo.data.sampling.loader import collate
from dsvideo.distributed.hardware import is_out_of_memory
from dsvideo.errors import UserError

Key = TypeVar("Key")
Forward = Callable[[Tensor], Tensor]
_DTYPES = {"bf16": torch.bfloat16, "fp16": torch.float16, "fp32": torch.float32}


class _Started(NamedTuple):
    output: Tensor  # On the host, but not valid before `copied`.
    copied: torch.cuda.Event | None


class Runner:
    def __init__(self, model: nn.Module, device: torch.device, precision: str | None, batch_size: int) -> None:
        self.precision = choose_precision(device, precision)
        self._device = device
        self._batch_size = batch_size
        self._peaks: list[Tensor] = []
        try:
            model.to(device, _DTYPES[self.precision])
        except RuntimeError as error:
            if not is_out_of_memory(error):
                raise
            raise UserError(f"The model does not fit on the GPU in {self.precision}. Use a larger card.") from None
        if self.precision == "fp16":
            # A softmax turns minus infinity into 0, so an overflow inside the model need not show in its output.
            for module in model.modules():
                if not any(module.children()):
                    module.register_forward_hook(self._record_peak)

    def map(self, forward: Forward, groups: Iterable[tuple[Key, np.ndarray]]) -> Iterator[tuple[Key, np.ndarray]]:
        """For each group of clips, the row that `forward` gives for each clip, in fp32. A group may be empty."""
        waiting: deque[tuple[Key, int]] = deque()
        rows: list[np.ndarray] = []

        def clips() -> Iterator[np.ndarray]:
            for key, group in groups:
                waiting.append((key, len(group)))
                yield from group

        def finished_groups() -> Iterator[tuple[Key, np.ndarray]]:
            while waiting and waiting[0][1] <= len(rows):
                key, size = waiting.popleft()
                yield key, np.array(rows[:size])
                del rows[:size]

        for output in self._outputs(forward, clips()):
            rows.extend(output)
            yield from finished_groups()
        yield from finished_groups()

    def _outputs(self, forward: Forward, clips: Iterator[np.ndarray]) -> Iterator[np.ndarray]:
        previous = None
        while batch := list(islice(clips, self._batch_size)):
            started = self._start(forward, batch)
            if previous:
                yield self._finish(previous)
            previous = started
        if previous:
            yield self._finish(previous)

    @torch.no_grad()
    def _start(self, forward: Forward, clips: list[np.ndarray]) -> _Started:
        cuda = self._device.type == "cuda"
        try:
            batch = collate([{"clips": clip} for clip in clips], pinned=cuda)["clips"]
            output = forward(batch.to(self._device, non_blocking=True))
            output = output.to(torch.promote_types(output.dtype, torch.float32))
        except RuntimeError as error:
            if not is_out_of_memory(error) and "DefaultCPUAllocator" not in str(error):
                raise
            raise UserError(f"{len(clips)} clips do not fit in memory. Give a smaller --batch_size.") from None
        if self._peaks:
            # The verdict travels with the output, so that the host does not have to wait for it here.
            overflowed = ~torch.stack(self._peaks).isfinite().all()
            output = output.masked_fill(overflowed, torch.nan)
            self._peaks.clear()
        output = output.to("cpu", non_blocking=True)
        return _Started(output, torch.cuda.current_stream().record_event() if cuda else None)

    def _finish(self, started: _Started) -> np.ndarray:
        if started.copied:
            started.copied.synchronize()
        output = started.output.numpy()
        if not np.isfinite(output).all():
            fix = "Give an earlier checkpoint." if self.precision == "fp32" else "Try --precision fp32."
            raise UserError(f"The model's numbers became NaN or infinite in {self.precision}. {fix}")
        return output

    def _record_peak(self, module: nn.Module, inputs: Any, output: Any) -> None:
        if isinstance(output, Tensor) and output.dtype == torch.float16:
            self._peaks.append(torch.linalg.vector_norm(output, torch.inf))


def choose_precision(device: torch.device, wanted: str | None) -> str:
    if device.type != "cuda":
        return wanted or "fp32"
    has_bf16 = torch.cuda.is_bf16_supported(including_emulation=False)
    if wanted == "bf16" and not has_bf16:
        raise UserError(f"{torch.cuda.get_device_name(device)} has no bf16. Give --precision fp16, or leave it out.")
    return wanted or ("bf16" if has_bf16 else "fp16")
