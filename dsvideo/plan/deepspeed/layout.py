"""How model states are spread over ranks: a DeepSpeed file with every open value filled in."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, cast

from dsvideo.parts import Stage
from dsvideo.plan.batch import Split
from dsvideo.plan.deepspeed.file import DeepSpeedFile
from dsvideo.plan.hardware.machine import Machine
from dsvideo.plan.workload import Workload
from dsvideo.settings.fields import Precision, Recipe

_GROUPS = 16  # The optimiser steps through the model in about this many parts.
_HOST_BESIDE_STATES = 6e9  # bytes that a rank, its workers and its clips may want of the host


@dataclass(frozen=True)
class Layout:
    file: DeepSpeedFile
    stage: int
    offload_optimizer: bool
    offload_param: bool
    pinned: bool  # the offloaded optimiser's memory, which the GPU can then reach without making the host wait
    pinned_param: bool  # frozen offloaded weights; DeepSpeed pins the trained ones in any case
    precision: Precision
    communication: str  # the type in which gradients are reduced
    scatter: bool
    overlap: bool
    # These sizes count parameters, not bytes.
    bucket: int
    group: int
    prefetch: int
    live: int
    reuse: int
    persistent: int
    notes: tuple[str, ...]

    @property
    def element(self) -> int:
        """Bytes of one value of a weight or an activation."""
        return 4 if self.precision == "fp32" else 2

    def __str__(self) -> str:
        moved = [name for name, on in (("optimiser", self.offload_optimizer), ("parameters", self.offload_param)) if on]
        text = f"ZeRO-{self.stage}, {self.precision}"
        return f"{text}, {' and '.join(moved)} on the host" if moved else text


def largest_stage(stages: Iterable[Stage]) -> int:
    """The most parameters that are used at once."""
    return max(stage.parameters for stage in stages)


def largest_tensor(stages: Iterable[Stage]) -> int:
    return max(stage.largest_tensor for stage in stages)


def make_layout(file: DeepSpeedFile, load: Workload, machine: Machine, precision: Precision | None) -> Layout:
    notes = []
    stage = file.number("zero_optimization.stage", 0)
    if stage not in (0, 1, 2, 3):
        raise file.error(f"there is no ZeRO stage {stage}. Use 1, 2 or 3.")
    if stage == 0:
        stage = 1
        notes.append(f"{file.name} runs as ZeRO stage 1: DeepSpeed's stage 0 is wrong in half precision.")
    offload_optimizer = _offloaded(file, "offload_optimizer") or file.switch("zero_optimization.cpu_offload")
    offload_param = _offloaded(file, "offload_param")
    if offload_param and stage < 3:
        raise file.error(f"offload_param does nothing at stage {stage}. Remove it, or use stage 3.")
    if file.get("scheduler"):
        notes.append(f"The recipe's schedule applies, not the scheduler in {file.name}.")
    communication = file.get("communication_data_type", "fp32")
    if communication not in ("fp32", "bf16", "fp16"):
        raise file.error(f"communication_data_type is {communication}. Use fp32, bf16 or fp16.")
    precision = precision or _precision(file, machine)

    pin_key = "zero_optimization.offload_optimizer.pin_memory"
    pinned = offload_optimizer and file.switch(pin_key, _has_room_to_pin(load, machine, precision))
    short_of_room = offload_optimizer and not pinned and file.get(pin_key) is None
    if short_of_room and stage == 3 and machine.gpu_memory and machine.host_memory:
        notes.append("The host has too little memory to pin the optimiser, so each copy to it waits for the GPU.")

    # Alone, a rank has nothing to scatter and no sum to round, so its bucket needs no copies.
    alone = machine.gpus == 1 and stage > 1

    def size(key: str, default: int, least: int = 0) -> int:
        return int(file.number(f"zero_optimization.{key}", default, least))

    block, trained, encoder = largest_stage(load.stages), load.trained_parameters, load.architecture.encoder
    # A gradient that is larger than the bucket is reduced whole anyway, and stage 2 would then keep it for longer.
    bucket = max(size("reduce_bucket_size", block, least=1), largest_tensor(load.trained))
    return Layout(
        file=file,
        stage=int(stage),
        offload_optimizer=offload_optimizer,
        offload_param=offload_param,
        pinned=pinned,
        pinned_param=offload_param and file.switch("zero_optimization.offload_param.pin_memory"),
        precision=precision,
        communication=precision if alone and stage == 2 else communication,
        scatter=file.switch("zero_optimization.reduce_scatter", not alone),
        # At stage 1 overlapping would reduce at every micro-batch, which is what that stage is there to avoid.
        overlap=stage > 1 and file.switch("zero_optimization.overlap_comm", stage == 3),
        # DeepSpeed would allocate the whole bucket even if the model is smaller.
        bucket=min(bucket, trained),
        group=min(size("sub_group_size", 0) or max(block, trained // _GROUPS), 2**30),
        prefetch=size("stage3_prefetch_bucket_size", block // 2),
        live=size("stage3_max_live_parameters", 2 * block),
        reuse=size("stage3_max_reuse_distance", 0),
        persistent=size("stage3_param_persistence_threshold", encoder.mlp_width(encoder.width)),
        notes=tuple(notes),
    )


def _offloaded(file: DeepSpeedFile, what: str) -> bool:
    device = file.get(f"zero_optimization.{what}.device", "none")
    if device not in ("cpu", "none"):
        raise file.error(f'{what}.device is {device}. Use "cpu" or "none".')
    return device == "cpu"


def _has_room_to_pin(load: Workload, machine: Machine, precision: Precision) -> bool:
    """Whether the host holds the offloaded states even if torch doubles every pinned block by rounding it up.

    If the host's memory is unknown, the plan is to show the least that it needs, which is without pinning.
    """
    if not (machine.gpu_memory and machine.host_memory):
        return False
    # Adam's moments take 8 bytes. Three fp32 copies and the model's weights are pinned, and so count twice.
    bytes_each = 40 if precision == "fp32" else 36
    of_a_rank = bytes_each * load.trained_parameters / machine.gpus + _HOST_BESIDE_STATES
    return of_a_rank * machine.gpus_per_host <= machine.host_memory


def _precision(file: DeepSpeedFile, machine: Machine) -> Precision:
    bf16, fp16 = file.switch("bf16.enabled"), file.switch("fp16.enabled")
    if bf16 and fp16:
        raise file.error("bf16 and fp16 are both enabled. Keep one.")
    if bf16 or fp16:
        return "bf16" if bf16 else "fp16"
    left_open = [name for name in ("bf16", "fp16") if (file.values.get(name) or {}).get("enabled") == "auto"]
    if "bf16" in left_open and machine.bf16:
        return "bf16"
    return cast(Precision, machine.fallback) if left_open else "fp32"


def loss_scale_power(split: Split) -> int:
    """The fp16 loss scale that suits this split, as a power of two.

    2**16 suits the mean loss of a micro-batch of 32 clips or more. Here each clip's loss is divided by a rank's
    whole share of the update, so the scale grows and shrinks with that share.
    """
    share = split.clips / split.ranks
    return 16 + int(math.log2(share / max(32, split.batch_size)))


def engine_config(layout: Layout, recipe: Recipe, split: Split) -> dict[str, Any]:
    """What `deepspeed.initialize` gets. The loop marks the end of each update, so the batch keys are dummies."""
    config = _without_auto(layout.file.values)
    for key in ("optimizer", "scheduler", "train_batch_size", "amp", "torch_autocast"):
        config.pop(key, None)
    fp16 = {
        "initial_scale_power": loss_scale_power(split),
        "hysteresis": 1,
        **config.get("fp16", {}),
        "enabled": layout.precision == "fp16",
        "auto_cast": False,
    }
    # Unless the file asks for it, this timer is off, because it waits for the GPU at every micro-batch.
    throughput_timer = {"enabled": False, **config.get("timers", {}).get("throughput", {})}
    return {
        **config,
        "train_micro_batch_size_per_gpu": 1,
        "gradient_accumulation_steps": 1,
        "gradient_clipping": recipe.clip_grad or 0.0,  # Left out, it would be 1.0.
        "bf16": {"enabled": layout.precision == "bf16", "check_grad_overflow": True},
        "fp16": fp16,
        "data_types": {"grad_accum_dtype": "fp32"},
        "communication_data_type": layout.communication,
        "zero_optimization": _zero_config(layout, config.get("zero_optimization", {})),
        "zero_force_ds_cpu_optimizer": False,  # torch's fused AdamW needs no compiler.
        "timers": {"throughput": throughput_timer},
    }


def _zero_config(layout: Layout, stated: dict[str, Any]) -> dict[str, Any]:
    zero = {
        **stated,
        "stage": layout.stage,
        "reduce_bucket_size": layout.bucket,
        "reduce_scatter": layout.scatter,
        "overlap_comm": layout.overlap,
        "contiguous_gradients": True,
    }
    zero.pop("cpu_offload", None)
    optimizer, parameters = zero.pop("offload_optimizer", {}), zero.pop("offload_param", {})
    if layout.offload_optimizer:
        zero["offload_optimizer"] = {**optimizer, "device": "cpu", "pin_memory": layout.pinned}
    if layout.offload_param:
        zero["offload_param"] = {**parameters, "device": "cpu", "pin_memory": layout.pinned_param}
    if layout.stage == 3:
        zero["sub_group_size"] = layout.group
        zero["stage3_prefetch_bucket_size"] = layout.prefetch
        zero["stage3_max_live_parameters"] = layout.live
        zero["stage3_max_reuse_distance"] = layout.reuse
        zero["stage3_param_persistence_threshold"] = layout.persistent
    return zero


def _without_auto(values: dict[str, Any]) -> dict[str, Any]:
    return {
        key: _without_auto(value) if isinstance(value, dict) else value
        for key, value in values.items()
        if value not in (None, "auto")
    }
