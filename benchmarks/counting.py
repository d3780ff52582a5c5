"""Counting live tensor bytes and operations, which needs no GPU."""

import gc
import time
import weakref

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves
from torch.utils.flop_counter import FlopCounterMode, sdpa_flop_count


class Counter(TorchDispatchMode):
    """Follows every storage that an operation returns. With a `limit` it acts as a card of that size."""

    def __init__(self, limit=None):
        super().__init__()
        self.limit, self.live, self.peak = limit, 0, 0
        self.unseen = int  # gives the bytes that a GPU would hold now and that no storage shows
        self.patience = 0  # seconds for gloo's threads to let go of a finished collective's tensors
        self._known = {}

    def ignore(self, tensors):
        for tensor in tensors:
            self._add(tensor, 0)

    def count(self, tensors):
        for tensor in tensors:
            self._add(tensor, tensor.untyped_storage().nbytes())
        if self.patience and self.live + self.unseen() > self.peak:
            time.sleep(self.patience)
        self.peak = max(self.peak, self.live + self.unseen())

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        before, result = self.live, func(*args, **(kwargs or {}))
        self.count(t for t in tree_leaves(result) if isinstance(t, torch.Tensor) and not t.is_meta)
        if self.limit and self.live > max(before, self.limit):
            raise torch.OutOfMemoryError(f"{self.live} bytes are more than {self.limit}")
        return result

    def _add(self, tensor, size):
        storage = tensor.untyped_storage()
        if (key := id(storage)) not in self._known:
            self._known[key] = weakref.ref(storage, lambda _: self._drop(key, size))
            self.live += size

    def _drop(self, key, size):
        del self._known[key]
        self.live -= size


def all_tensors():
    gc.collect()
    found = [o for o in gc.get_objects() if type(o) in (torch.Tensor, torch.nn.Parameter) and not o.is_meta]
    return found + [t.grad for t in found if t.is_leaf and t.grad is not None]


def storage_bytes(tensors):
    return sum({id(s := t.untyped_storage()): s.nbytes() for t in tensors}.values())


def host_tensors(engine, layout):
    """The tensors that would stay on the host beside a GPU, found by their owner in DeepSpeed."""
    zero, found = engine.deepspeed.optimizer, []
    if layout.offload_optimizer:
        for flat, state in engine.deepspeed.basic_optimizer.state.items():
            found += [flat, flat.grad, *state.values()]
        if layout.stage == 3:
            found += zero.grad_partitions_flat_buffers.values()
        else:
            found += [*zero.accumulated_grads_in_cpu, *zero.param_buffer_of_bit16_for_cpu_offload_groups]
            found.append(zero.temp_grad_buffer_for_cpu_offload)
    if layout.offload_param:
        found += [p.ds_tensor for p in engine.deepspeed.module.parameters()]
    return [tensor for tensor in found if tensor is not None]


def flop_counter():
    """Counts attention's backward pass as two forward ones, whatever the kernel recomputes."""
    aten, rules = torch.ops.aten, {}
    for kernel in ("flash_attention_for_cpu", "flash_attention", "efficient_attention", "cudnn_attention"):
        name = f"_scaled_dot_product_{kernel}"
        rules[getattr(aten, name)] = lambda q, k, v, *_, **__: sdpa_flop_count(q, k, v)
        rules[getattr(aten, f"{name}_backward")] = lambda _, q, k, v, *__, **___: 2 * sdpa_flop_count(q, k, v)
    return FlopCounterMode(display=False, custom_mapping=rules)
