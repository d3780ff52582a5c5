"""Slicing a global batch among ranks and micro-batches, without rounding it."""

from dataclasses import dataclass
from math import ceil


def share(whole: range, parts: int, part: int) -> range:
    """One of `parts` runs of `whole` whose lengths differ by one at most, the longer ones first."""
    size, extra = divmod(len(whole), parts)
    start = part * size + min(part, extra)
    return whole[start : start + size + (part < extra)]


@dataclass(frozen=True)
class Split:
    clips: int  # in the global batch
    ranks: int
    limit: int  # the most clips on one rank at once

    @property
    def accumulation_steps(self) -> int:
        """The same on every rank, as ZeRO requires. A rank that has run out gets empty micro-batches."""
        return ceil(ceil(self.clips / self.ranks) / self.limit)

    @property
    def batch_size(self) -> int:
        """The largest micro-batch that occurs."""
        return ceil(ceil(self.clips / self.ranks) / self.accumulation_steps)

    def micro_batches(self, rank: int) -> list[range]:
        """Places in the global batch."""
        own, steps = share(range(self.clips), self.ranks, rank), self.accumulation_steps
        return [share(own, steps, step) for step in range(steps)]

    def __str__(self) -> str:
        product = f"{self.ranks} x {self.batch_size} x {self.accumulation_steps}"
        if self.ranks * self.batch_size * self.accumulation_steps == self.clips:
            return f"{product} = {self.clips:,}"
        return f"{product}, some a clip short, = {self.clips:,}"
