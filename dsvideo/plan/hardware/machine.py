"""The hardware to plan for."""

from dataclasses import dataclass, replace
from math import ceil

from dsvideo.errors import UserError
from dsvideo.plan.hardware.cards import find_card, recognise
from dsvideo.settings.fields import Fit
from dsvideo.system.cards import visible_cards
from dsvideo.system.host import available_cores, cpu_has_bf16, free_host_memory

GPUS_PER_HOST = 8  # This is assumed where only the number of GPUs is known.
PEAK_TFLOPS = 70.0  # This is assumed for an unknown card. It is about an RTX 3090's.
# The shares of a card's peak that published runs of ViT-Base reached, over 800 epochs of Kinetics-400. AVION took 583
# GPU-hours on RTX A5000s (zhaoyue-zephyrus/AVION), and the original 27 hours on 64 V100s (MCG-NJU/VideoMAE, issue 5).
BEST_EFFICIENCY, WORST_EFFICIENCY = 0.17, 0.05
# Settings are compared for a well-fed card, on which small micro-batches and offloading cost the most.
_WELL_FED = 0.35
_FIRST_WITH_BF16 = 8.0  # a compute capability
_MOST_WORKERS = 16


@dataclass(frozen=True)
class Machine:
    gpus: int = 1
    hosts: int = 1
    gpu_memory: int | None = None  # None means no GPU, so that everything comes out of the host's memory.
    host_memory: int | None = None  # None means unknown, and is taken to be enough.
    bf16: bool = True
    fallback: str = "fp16"  # the precision without bf16
    workers: int = 8  # per GPU
    # The rest only decides how long a run is predicted to take.
    card: str | None = None  # its name, if it is in the table
    peak: float = PEAK_TFLOPS * 1e12
    efficiency: float | None = None  # the share of the peak that is reached, if it was stated or timed
    cores: int | None = None  # per GPU, if known
    pcie: float = 8e9  # bytes a second, without NVLink
    network: float = 1.25e9  # bytes a second, which is 10 Gbit/s

    @property
    def gpus_per_host(self) -> int:
        return ceil(self.gpus / self.hosts)

    @property
    def flops(self) -> float:
        return self.peak * (self.efficiency or _WELL_FED)

    def with_card(self, name: str) -> "Machine":
        """With the peak rate of the card that its driver calls `name`, if that card is in the table."""
        card = recognise(name)
        return replace(self, card=card.name, peak=card.tflops * 1e12) if card else self


def survey(fit: Fit, hosts: int | None = None, gpu: str | None = None) -> Machine:
    """The machine that the flags describe, or else this one as far as it shows without torch."""
    if gpu or fit.gpu_memory:
        return _described(fit, hosts, gpu)
    return _this_machine(fit, hosts)


def default_workers(cores: int) -> int:
    """One of a rank's cores is left to the training process."""
    return max(1, min(cores - 1, _MOST_WORKERS))


def _described(fit: Fit, hosts: int | None, gpu: str | None) -> Machine:
    machine = _spread(fit.gpus or 1, hosts)
    workers = Machine.workers if fit.num_workers is None else fit.num_workers
    machine = replace(machine, gpu_memory=fit.gpu_memory, host_memory=fit.host_memory, workers=workers)
    if not gpu:
        return machine
    card = find_card(str(gpu))
    return replace(
        machine,
        gpu_memory=fit.gpu_memory or card.usable_memory,
        bf16=card.capability >= _FIRST_WITH_BF16,
        card=f"{card.name} {card.gibibytes}GB",
        peak=card.tflops * 1e12,
    )


def _this_machine(fit: Fit, hosts: int | None) -> Machine:
    cards = visible_cards()[: fit.gpus]
    machine = _spread(fit.gpus or len(cards) or 1, hosts)
    cores = available_cores() // machine.gpus_per_host
    workers = default_workers(cores) if fit.num_workers is None else fit.num_workers
    machine = replace(machine, host_memory=fit.host_memory or free_host_memory(), workers=workers, cores=max(1, cores))
    if not cards:
        return replace(machine, bf16=cpu_has_bf16(), fallback="fp32")
    # All ranks follow one plan and wait for each other, so the weakest card decides.
    machine = min((machine.with_card(card.name) for card in cards), key=lambda candidate: candidate.peak)
    return replace(
        machine,
        gpu_memory=max(1, min(card.free_memory for card in cards)),
        bf16=all(card.capability >= _FIRST_WITH_BF16 for card in cards),
    )


def _spread(gpus: int, hosts: int | None) -> Machine:
    hosts = hosts or ceil(gpus / GPUS_PER_HOST)
    if hosts > gpus:
        raise UserError(f"{hosts} hosts cannot share {gpus} GPUs. Raise --gpus, which counts them all.")
    return Machine(gpus, hosts)
