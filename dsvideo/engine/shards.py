"""Whole fp32 tensors into and out of ZeRO's shards, for any stage and any number of ranks.

DeepSpeed's own checkpoints open only on the layout that wrote them, so this reads its private names.
Tensors travel one at a time, so no rank ever holds the whole model in fp32. Moments that are kept in 8 bits travel
in fp32 too, so a checkpoint is the same for both optimisers.
"""

import math
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from dsvideo.distributed.world import World
from dsvideo.engine.adamw8bit import AdamW8bit
from dsvideo.engine.packed import Packed
from dsvideo.runs.checkpoints import MOMENTS, PARAMETERS

_SCALER = ("cur_scale", "cur_iter", "last_overflow_iter", "cur_hysteresis")


class State:
    """All that an engine has learnt. A `kind` is `PARAMETERS` or one of `MOMENTS`.

    `scale_power` gives the loss scale that suits this split of the batch, as a power of two.
    """

    def __init__(self, engine: Any, shapes: Mapping[str, tuple[int, ...]], world: World, scale_power: int) -> None:
        self._engine = engine
        self._zero = engine.optimizer
        self._world = world
        self._shapes = shapes
        self._scale_power = scale_power
        self._parameters = dict(engine.module.named_parameters())
        self._stage3 = engine.zero_optimization_stage() == 3
        # A flat tensor holds this rank's part of one group's master weights.
        if self._stage3:
            self._flats = self._zero.fp32_partitioned_groups_flat
        else:
            self._flats = self._zero.single_partition_of_fp32_groups
        # Adam would make its state at its first step, which is too late to load one.
        self._adam = engine.basic_optimizer.state
        self._moments = [_start_moments(engine.basic_optimizer, flat) for flat in self._flats]
        self.shapes = {name: shape for name, shape in shapes.items() if self._parameters[name].requires_grad}

    @torch.no_grad()
    def tensors(self, kind: str) -> Iterator[Tensor]:
        """Every rank must run through them all, but only rank 0 gets the true values. None is frozen."""
        for name, shape in self.shapes.items():
            whole = torch.zeros(math.prod(shape), device=self._world.device)
            start, shard = self._shard(name, kind)
            whole[start : start + len(shard)] = shard.float()
            dist.reduce(whole, dst=0)  # Each value is on one rank and zero on the others, so the sum is exact.
            yield whole.view(shape)

    @torch.no_grad()
    def load(self, kind: str, read: Callable[[str], Tensor]) -> None:
        """`read` is called on rank 0 only, so the other hosts need not see the file."""
        if kind in MOMENTS:
            for moments in self._moments:
                moments[kind].zero_()  # In 8 bits, an old value could raise the floor under its new neighbours.
        for name, shape in (self.shapes if kind in MOMENTS else self._shapes).items():
            whole = torch.empty(math.prod(shape), device=self._world.device)
            if self._world.rank == 0:
                whole.copy_(read(name).flatten())
            dist.broadcast(whole, src=0)
            start, shard = self._shard(name, kind)
            shard.copy_(whole[start : start + len(shard)])
        if kind == PARAMETERS:
            self._copy_master_weights_to_model()

    def scalars(self) -> dict[str, Any]:
        scaler = self._zero.loss_scaler
        loss_scaler = None
        if scaler.dynamic:
            loss_scaler = {key: getattr(scaler, key) for key in _SCALER}
            loss_scaler["suited_power"] = self._scale_power
        return {"adam_step": int(self._adam[self._flats[0]]["step"]), "loss_scaler": loss_scaler}

    def load_scalars(self, scalars: Mapping[str, Any]) -> None:
        for flat in self._flats:
            self._adam[flat]["step"].fill_(scalars["adam_step"])
        scaler, stored = self._zero.loss_scaler, scalars["loss_scaler"]
        if not (scaler.dynamic and stored):
            return
        for key in _SCALER:
            setattr(scaler, key, stored[key])
        # With half the share of the batch, a rank's gradients are twice as large, so the scale must halve.
        if "suited_power" in stored:
            shift = self._scale_power - stored["suited_power"]
        elif "scale_power" in stored:  # dsvideo 0.2 counted no power under 16.
            shift = max(16, self._scale_power) - stored["scale_power"]
        else:  # dsvideo 0.1 did not say what its scale suited.
            shift = 0
        scaler.cur_scale = max(scaler.cur_scale * 2**shift, scaler.min_scale)

    def _copy_master_weights_to_model(self) -> None:
        if self._stage3:
            for number in range(len(self._flats)):
                self._zero._reassign_or_swap_out_partitioned_parameters(number)
            self._engine.empty_partition_cache()
        else:
            self._zero.update_lp_params()

    def _shard(self, name: str, kind: str) -> tuple[int, Tensor | Packed]:
        """Where this rank's part of a flattened tensor starts, and a view of that part without its padding."""
        parameter = self._parameters[name]
        if self._stage3:
            size = math.prod(self._shapes[name])
            start = min(size, self._world.rank * parameter.partition_numel())
            length = min(size - start, parameter.partition_numel())
            if not parameter.requires_grad:
                return start, parameter.ds_tensor.view(-1)[:length]
            number, offset, _ = self._zero.grad_position[self._zero.get_param_id(parameter)]
        else:
            if not parameter.requires_grad:
                return 0, parameter.data.view(-1)
            mapping = parameter._hp_mapping
            if mapping is None:  # Other ranks hold all of it.
                return 0, torch.empty(0)
            start, length = mapping.lp_fragment_address.start, mapping.lp_fragment_address.numel
            number, offset = mapping.param_group_index, mapping.hp_fragment_address.start
        values = self._flats[number].data if kind == PARAMETERS else self._moments[number][kind]
        return start, values[offset : offset + length]


def _start_moments(adam: torch.optim.Optimizer, flat: Tensor) -> Mapping[str, Tensor | Packed]:
    """Give the optimiser its state for one flat tensor, and return the moments in it."""
    if isinstance(adam, AdamW8bit):
        return adam.moments(flat)
    moments = {kind: torch.zeros_like(flat) for kind in MOMENTS}
    adam.state[flat] = {"step": flat.new_zeros(()), **moments}
    return moments
