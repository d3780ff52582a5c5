"""Where the bytes go, on each GPU and on each host."""

from dataclasses import dataclass
from typing import NamedTuple

from dsvideo.parts.stages import Pass
from dsvideo.plan.cost.activations import Turn, activations
from dsvideo.plan.deepspeed.layout import Layout, largest_stage, largest_tensor
from dsvideo.plan.hardware.machine import Machine
from dsvideo.plan.workload import Workload
from dsvideo.settings.recompute import Recompute

CUDA_CONTEXT = 600_000_000  # kernels, library workspaces and the context itself
NCCL_BUFFERS = 400_000_000
HEADROOM = 0.1  # of the tensors, for the caching allocator's fragmentation
PROCESS = 1_500_000_000  # a rank's interpreter and libraries, resident on the host
WORKER = 150_000_000  # a decoding process with a 720p video open
TENSOR_TERMS = ("parameters", "gradients", "optimiser", "buckets", "activations", "encoder")
_FP32 = 4  # bytes
# Bytes of both moments of a parameter. In 8 bits, a block of 128 values shares two more bytes.
_MOMENTS = {"adamw": 2 * _FP32, "adamw8bit": 2 * (1 + 2 / 128)}
# Bytes that are ample for Adam's step count in each group, and for the unused end of each group's last block.
_GROUP_ENDS = {"adamw": 4096, "adamw8bit": 32768}

_Terms = dict[str, float]


@dataclass(frozen=True)
class Memory:
    gpu: dict[str, int]  # of one GPU
    host: dict[str, int]  # of one host, all its ranks together

    @property
    def gpu_bytes(self) -> int:
        return sum(self.gpu.values())

    @property
    def host_bytes(self) -> int:
        return sum(self.host.values())

    @property
    def gpu_tensor_bytes(self) -> int:
        """The part that `torch.cuda.max_memory_allocated` sees."""
        return sum(self.gpu.get(term, 0) for term in TENSOR_TERMS)


class _Gathered(NamedTuple):
    """Bytes of weights that ZeRO-3 holds whole."""

    between_updates: float = 0
    at_most: float = 0
    waiting: float = 0  # the part of `at_most` that lies in buffers
    landing: float = 0  # on top of `at_most`, while a block arrives


def loader_clips(batch_size: int, workers: int) -> int:
    """How many clips the loader decodes ahead."""
    return max(2 * batch_size, 4 * workers)


def context_bytes(gpus: int) -> int:
    """What CUDA and NCCL take of each card, outside torch's allocator."""
    return CUDA_CONTEXT + NCCL_BUFFERS if gpus > 1 else CUDA_CONTEXT


def estimate(
    load: Workload,
    layout: Layout,
    machine: Machine,
    batch_size: int,
    recompute: Recompute,
    compiled: bool = False,
) -> Memory:
    gpu, host = _states(load, layout, machine.gpus)
    on_gpu = machine.gpu_memory is not None

    turns = activations(load, batch_size, recompute, layout.element, compiled)
    activation_bytes = max(turn.during for turn in turns)
    gpu["buckets"] = _working_peak(load, layout, machine.gpus, turns) - activation_bytes
    if compiled and layout.stage == 3:  # A compiled block may keep views of its gathered weights.
        gpu["buckets"] += layout.element * load.parameters
    gpu["activations"] = activation_bytes
    if load.outside:
        gpu["encoder"] = _outside_bytes(load, layout.element)
    gpu["headroom"] = HEADROOM * sum(gpu.values())
    gpu["context"] = context_bytes(machine.gpus) if on_gpu else 0

    if on_gpu and (layout.pinned or layout.offload_param):
        host["pinning"] = _pinning(load, layout, machine.gpus, host)
    host["buckets"] = 3 * _FP32 * largest_tensor(load.stages)  # Saving and loading go one tensor at a time.
    host["loader"] = _loader_bytes(load, batch_size, machine.workers)
    host["processes"] = PROCESS
    whole_host = {term: int(size * machine.gpus_per_host) for term, size in host.items()}
    return Memory({term: int(size) for term, size in gpu.items()}, whole_host)


def _outside_bytes(load: Workload, element: int) -> float:
    """A frozen encoder's weights, and the one clip that it may be working on at any moment of an update."""
    stages = load.outside_stages
    assert load.outside
    given, taken = load.clip_bytes, load.tokens * load.outside.encoder.token_values
    working = taken + max(stage.forward_only(Pass(1, element)) for stage in stages)
    resizing = 0 if given == taken else max(given, taken) + _FP32 * (given + taken)  # for another patch size
    return element * sum(stage.parameters + stage.table for stage in stages) + max(working, resizing)


def _states(load: Workload, layout: Layout, ranks: int) -> tuple[_Terms, _Terms]:
    """What one rank keeps for the whole of an update, on the GPU and on the host."""
    offloaded, half = layout.offload_optimizer, layout.element == 2
    shard = load.trained_parameters / ranks
    weights = layout.element * load.parameters
    gpu = {"parameters": 0.0, "gradients": 0.0, "optimiser": 0.0}
    host = dict(gpu)
    optimiser_side = host if offloaded else gpu
    master_and_moments = _FP32 + _MOMENTS[load.recipe.opt]
    optimiser_side["optimiser"] = master_and_moments * shard + _GROUP_ENDS[load.recipe.opt]
    in_transit = layout.element * largest_tensor(load.trained)
    if offloaded:  # The host has the finished gradient, and a buffer for the tensor that is on its way.
        host["gradients"] = _FP32 * shard + in_transit

    if layout.stage == 3:
        if not (half or offloaded or layout.offload_param):  # The master weights serve as the model's own.
            weights -= _FP32 * load.trained_parameters
        weights_side = host if layout.offload_param else gpu
        weights_side["parameters"] = weights / ranks
        optimiser_side["gradients"] += _FP32 * shard
        return gpu, host

    gpu["parameters"] = weights
    if offloaded:
        host["parameters"] = layout.element * shard  # New weights wait here on their way to the GPU.
        gpu["gradients"] = in_transit
    if layout.stage == 1:  # Each rank sums the whole gradient, and it is reduced once.
        gpu["gradients"] += _FP32 * load.trained_parameters
    elif half:  # This sum stays on the GPU even with offloading.
        gpu["gradients"] += _FP32 * shard
    elif offloaded:
        host["gradients"] += _FP32 * shard
    else:  # The newest part lies beside the running sum.
        gpu["gradients"] = 2 * _whole_gradients(load, layout, ranks)
    return gpu, host


def _pinning(load: Workload, layout: Layout, ranks: int, host: _Terms) -> float:
    """torch rounds each pinned block up to a power of two, so at worst it takes its size again."""
    rounding = host["parameters"]  # DeepSpeed pins offloaded weights whatever the file says.
    if layout.pinned:  # Adam's moments are never pinned, but the master weights are.
        rounding += host["gradients"] + _FP32 * load.trained_parameters / ranks
    if layout.pinned_param:  # Each weight is first pinned by itself, and torch never gives those blocks back.
        rounding += 2 * host["parameters"]
    return rounding


def _loader_bytes(load: Workload, batch_size: int, workers: int) -> int:
    decoded = loader_clips(batch_size, workers) + 2 * load.recipe.num_sample * (1 + workers)
    batched = 4 * batch_size  # Micro-batches are queued, being joined and being copied.
    if load.feed.mixed:
        batched *= 2
    return (decoded + batched) * load.pieces * (load.clip_bytes + load.token_bytes) + workers * WORKER


def _working_peak(load: Workload, layout: Layout, ranks: int, turns: list[Turn]) -> float:
    """The peak of all but the states: activations, gradients on their way to being reduced, and gathered weights."""
    bucket, reducing = _bucket_bytes(load, layout, ranks)
    gathered = _gathered(load, layout, ranks)
    inputs = turns[0].after

    # The optimiser's step flattens one group's gradient. Saving and loading hold two tensors at most, and the
    # 8-bit optimiser unpacks its moments in pieces that fit in the same room.
    group = min(layout.group, load.trained_parameters) / ranks
    stepping = inputs + _FP32 * max(group + 2 * largest_tensor(load.trained), 2 * largest_tensor(load.stages))
    if layout.stage == 3:
        stepping += bucket + gathered.between_updates
    if _reduces_between_blocks(load, layout):
        return max(stepping, bucket + _peak_of_few_blocks(load, layout, turns, reducing, gathered))

    peak = max(stepping, inputs + bucket + reducing + gathered.at_most)  # The last reduction ends the pass.
    parameters_passed = 0
    for turn in reversed(turns):  # This follows the backward pass.
        parameters_passed += turn.parameters
        alive = turn.during
        if layout.stage > 1 and turn.parameters and parameters_passed > layout.bucket:
            # Stage 2 may reduce a full bucket in the middle of a block, and stage 3 reduces it after the block.
            alive = max(alive, reducing + (turn.during if layout.stage == 2 else turn.after))
        between_turns = turn.after + gathered.landing
        peak = max(peak, bucket + gathered.at_most + max(alive + layout.element * turn.parameters, between_turns))
    return peak


def _reduces_between_blocks(load: Workload, layout: Layout) -> bool:
    """Whether only the upper blocks and a small head train, with a bucket that holds one block.

    It then fills at each block's last matrix, when the block's activations are gone. Only so small a run gains.
    """
    blocks = [block for block in load.blocks if block.trains]
    if layout.stage == 1 or not blocks or load.stages[0].trains:
        return False
    others = load.trained_parameters - len(blocks) * blocks[0].parameters
    return layout.bucket == blocks[0].parameters and others < 3 * blocks[0].width ** 2


def _peak_of_few_blocks(
    load: Workload, layout: Layout, turns: list[Turn], reducing: float, gathered: _Gathered
) -> float:
    """Beside the bucket. The backward pass gathers only what trains, each weight perhaps with its landing buffer."""
    peak = max(turn.during for turn in turns if not turn.parameters) + gathered.at_most
    gradient, below = layout.element * largest_tensor(load.trained), gathered.between_updates
    for turn in (turn for turn in turns if turn.parameters):
        with_this = below + layout.element * turn.parameters
        in_use = min(gathered.at_most, with_this * (2 if gathered.waiting else 1))
        peak = max(peak, turn.during + in_use + gradient)
        if turn.parameters == layout.bucket:
            prefetched = min(gathered.at_most - gathered.waiting, below + gradient)
            peak = max(peak, turn.after + reducing + max(gradient, prefetched))
        below = with_this
    return peak


def _bucket_bytes(load: Workload, layout: Layout, ranks: int) -> tuple[float, float]:
    """The bucket in which gradients wait to be reduced, and the copies that exist while it is reduced."""
    moving = min(layout.bucket, load.trained_parameters)
    if layout.stage == 1:
        group = min(layout.group, load.trained_parameters) / ranks
        return _FP32 * layout.bucket, _FP32 * (moving + group) + _whole_gradients(load, layout, ranks)
    if layout.stage == 3:
        copies: float = 2 * _FP32 * moving if layout.scatter else 0
        if layout.offload_optimizer:  # Each gradient is copied to fp64 for its norm before it leaves.
            copies = max(copies, 2 * _FP32 * largest_tensor(load.trained) / ranks)
        return _FP32 * layout.bucket, copies
    buckets = 2 if layout.overlap else 1
    copies = layout.element * moving if layout.scatter else 0
    if layout.element == 2 or layout.communication != "fp32":  # The bucket is converted to another type.
        copies += _FP32 * moving
    return buckets * layout.element * layout.bucket, copies


def _gathered(load: Workload, layout: Layout, ranks: int) -> _Gathered:
    if layout.stage < 3 or (ranks == 1 and not layout.offload_param):  # A lone rank's shards are the weights.
        return _Gathered()
    width, block = load.architecture.encoder.width, largest_stage(load.stages)
    resting = 13 * width * len(load.blocks)  # biases and norms
    if layout.persistent >= width**2:
        resting = load.parameters
    # Every call of a module prefetches, and stops within one tensor of its limits. The small modules before a block
    # use almost nothing up, so their prefetches pile up until `live` is reached.
    overshoot = largest_tensor(load.stages)
    one_prefetch = min(layout.prefetch, layout.live) + overshoot if layout.prefetch else 0
    prefetched = layout.live + overshoot if layout.prefetch else 0
    whole = min(load.parameters, resting + max(prefetched, layout.reuse + block))
    waiting = buffers = 0
    if ranks > 1:
        # An all-gather lands in a buffer, which lives until the turn of its last tensor. A block can end in the
        # middle of a prefetch. It can also begin in one, which takes room only if earlier blocks are kept for reuse.
        around_block = min(one_prefetch, layout.reuse) + block + one_prefetch
        buffers = min(load.parameters, max(prefetched, block), around_block)
        waiting = min(buffers, one_prefetch)
    return _Gathered(
        between_updates=layout.element * resting,
        at_most=layout.element * (whole + waiting),
        waiting=layout.element * waiting,
        landing=layout.element * (buffers - waiting),
    )


def _whole_gradients(load: Workload, layout: Layout, ranks: int) -> float:
    """In fp32, stages 1 and 2 copy each reduced gradient out whole, even one that is split between two ranks."""
    if layout.element == 2 or layout.offload_optimizer:
        return 0
    trained, block = load.trained_parameters, largest_stage(load.trained)
    group = float(layout.group)
    if group < block:  # A group takes whole tensors, so a small one can stay half empty.
        group /= 2
    elif load.rate_per_block:  # A group has one rate.
        group = block
    groups = trained / group + 1
    # A rank's part of each group has up to two ends, and each end cuts a tensor about in half.
    beyond_shard = min(ranks - 1, 2) * groups * largest_tensor(load.trained) / 2
    return _FP32 * min(trained, trained / ranks + beyond_shard)
