"""Predicted time and traffic of an update. Traffic is not assumed to overlap with computing."""

from math import ceil

from dsvideo.plan.batch import Split
from dsvideo.plan.deepspeed.layout import Layout
from dsvideo.plan.hardware.machine import Machine
from dsvideo.plan.workload import Workload
from dsvideo.settings.recompute import Recompute

DECODE_SECONDS = 0.06  # of one core, for a clip of a 340 x 256 video as downloaded
_LIGHT = 1.04  # recomputing norms and GELU
# The host's time to queue one block of one micro-batch, with DeepSpeed's hooks, by ZeRO stage. It was timed on a CPU.
_LAUNCH_SECONDS = {1: 1.1e-3, 2: 2.4e-3, 3: 3.8e-3}
_BLOCK_SECONDS = 4e-4  # per block and micro-batch: the GPU starting and draining its kernels
_GPU_SECONDS = 20 / 500e9  # per parameter and micro-batch: reading weights, adding up gradients
_HOST_SECONDS = 40 / 20e9  # per parameter and update: Adam on the host
# What the 8-bit optimiser adds to an update, per parameter, to unpack and pack its moments.
_GPU_PACKING_SECONDS = 250 / 500e9  # Its operations read and write 250 bytes.
_HOST_PACKING_SECONDS = 4e-9  # It was timed on one core.


def traffic(load: Workload, layout: Layout, stage: int, split: Split) -> float:
    """Bytes that cross each link of the ring of ranks in one update, in each direction."""
    weights = layout.element * load.parameters
    gradients = (4 if layout.communication == "fp32" else 2) * load.trained_parameters
    steps, updated = split.accumulation_steps, layout.element * load.trained_parameters
    volume = {
        1: 2 * gradients + updated,  # one all-reduce, one all-gather
        2: 2 * gradients * steps + updated,  # an all-reduce at every micro-batch
        3: (gradients + weights + updated) * steps,  # a reduce-scatter and two all-gathers at every one
    }[stage]
    return volume * (split.ranks - 1) / split.ranks


def update_seconds(load: Workload, layout: Layout, machine: Machine, split: Split, recompute: Recompute) -> float:
    steps = split.accumulation_steps
    computing = ceil(split.clips / split.ranks) * load.flops(recompute) / machine.flops
    if recompute != "none":
        computing *= _LIGHT
    computing += steps * (len(load.blocks) * _BLOCK_SECONDS + load.trained_parameters * _GPU_SECONDS)
    launching = steps * len(load.blocks) * _LAUNCH_SECONDS[layout.stage]
    link = machine.pcie if machine.hosts == 1 else min(machine.pcie, machine.network)
    moving = traffic(load, layout, layout.stage, split) / link + _offloading_seconds(load, layout, machine, steps)
    moving += _packing_seconds(load, layout, machine)
    if layout.stage == 3 and (layout.offload_optimizer or layout.offload_param):
        # The host waits for copies in every micro-batch, so it cannot queue work ahead of the GPU.
        return computing + launching + moving
    return max(computing, launching) + moving


def _packing_seconds(load: Workload, layout: Layout, machine: Machine) -> float:
    if load.recipe.opt != "adamw8bit":
        return 0.0
    shard = load.trained_parameters / machine.gpus
    return shard * (_HOST_PACKING_SECONDS if layout.offload_optimizer else _GPU_PACKING_SECONDS)


def _offloading_seconds(load: Workload, layout: Layout, machine: Machine, steps: int) -> float:
    seconds = 0.0
    if layout.offload_optimizer:
        # Where the running sum of gradients lives on the host, it goes down and up again at every micro-batch.
        sum_on_host = layout.stage == 3 or (layout.stage == 2 and layout.precision == "fp32")
        trips = 2 * steps if sum_on_host else 1
        copying = (4 * trips + layout.element) / machine.pcie
        stepping = _HOST_SECONDS * machine.gpus_per_host
        seconds += load.trained_parameters / machine.gpus * (copying + stepping)
    if layout.offload_param:
        seconds += 2 * steps * layout.element * load.parameters / machine.gpus / machine.pcie
    return seconds
