"""Where the bytes go, on each GPU and on each host. `docs/memory.md` explains the terms."""

from dataclasses import dataclass

from dsvideo.plan.activations import activation_bytes
from dsvideo.plan.layout import Layout, largest_block
from dsvideo.plan.machine import Machine
from dsvideo.plan.workload import Workload
from dsvideo.recompute import Recompute

CUDA_CONTEXT = 600_000_000  # kernels, library workspaces and the context itself
NCCL_BUFFERS = 400_000_000
HEADROOM = 0.1  # of the tensors, for the caching allocator's fragmentation
PROCESS = 1_500_000_000  # a rank's interpreter and libraries, resident on the host
WORKER = 150_000_000  # a decoding process with a 720p video open
TENSOR_TERMS = ("parameters", "gradients", "optimiser", "buckets", "activations")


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
        return sum(self.gpu[term] for term in TENSOR_TERMS)


def loader_clips(batch_size: int, workers: int) -> int:
    """How many clips the loader decodes ahead."""
    return max(2 * batch_size, 4 * workers)


def estimate(
    load: Workload,
    layout: Layout,
    machine: Machine,
    batch_size: int,
    recompute: Recompute,
    compiled: bool = False,
) -> Memory:
    gpu, host = _states(load, layout, machine.gpus)
    gpu["buckets"] = _buckets(load, layout, machine.gpus)
    if compiled:  # the compiler decides what to store: allow for all of it, and for views of gathered weights
        gpu["buckets"] += layout.element * load.architecture.parameters * (layout.stage == 3)
    gpu["activations"] = activation_bytes(load, batch_size, recompute, layout.element, compiled)
    gpu["buckets"] = max(gpu["buckets"], _step(load, layout, machine.gpus) - gpu["activations"])
    if layout.pinned and machine.gpu_memory:
        host["pinning"] = sum(host.values())  # pinned blocks may be rounded up to a power of two
    host["buckets"] = 4 * 3 * _largest_tensor(load)  # saving and loading go one tensor at a time
    decoded = loader_clips(batch_size, machine.workers) + 2 * load.recipe.num_sample * (1 + machine.workers)
    batches = 4 * batch_size * (2 if load.mixed else 1)  # queued, being joined, and being copied
    host["loader"] = (decoded + batches) * load.clip_bytes + machine.workers * WORKER
    host["processes"] = PROCESS
    host = {term: int(size * machine.gpus_per_host) for term, size in host.items()}
    if load.frozen:
        host["parameters"] += 4 * load.architecture.parameters  # rank 0 keeps them exact, for saving
    on_gpu = machine.gpu_memory is not None
    gpu["headroom"] = HEADROOM * sum(gpu.values())
    gpu["context"] = on_gpu * (CUDA_CONTEXT + NCCL_BUFFERS * (machine.gpus > 1))
    return Memory({term: int(size) for term, size in gpu.items()}, host)


def _states(load: Workload, layout: Layout, ranks: int) -> tuple[dict[str, float], dict[str, float]]:
    """What one rank keeps for the whole of an update."""
    element, half = layout.element, layout.element == 2
    weights = element * load.architecture.parameters / (ranks if layout.stage == 3 else 1)
    trained = load.trained_parameters
    shard = trained / ranks
    gpu = {"parameters": weights, "gradients": 0.0, "optimiser": 0.0}
    host = dict.fromkeys(gpu, 0.0)
    if layout.offload_param:
        gpu["parameters"], host["parameters"] = 0, weights
    owner = host if layout.offload_optimizer else gpu
    owner["optimiser"] = 12 * shard  # fp32 master weights and Adam's two moments
    if layout.offload_optimizer:
        host["gradients"] = 4 * shard  # the finished gradient
    if layout.stage == 3:
        owner["gradients"] += 4 * shard
        return gpu, host
    if layout.stage == 1:
        gpu["gradients"] = 4 * trained  # summed locally and reduced once
    if half or not layout.offload_optimizer:
        gpu["gradients"] += 4 * shard * (1 if half or layout.stage == 1 else 2)
    elif layout.stage == 2:
        host["gradients"] += 4 * shard
    if layout.offload_optimizer:
        host["parameters"] = element * shard  # new weights on their way to the GPU
    return gpu, host


def _buckets(load: Workload, layout: Layout, ranks: int) -> float:
    """Gradients on their way to being reduced and, at stage 3, gathered weights."""
    element, block = layout.element, largest_block(load.architecture)
    bucket = layout.bucket
    if layout.stage == 3:
        parameters = load.architecture.parameters
        gathered = min(parameters, block + min(layout.live, layout.prefetch + block) + layout.reuse)
        return 4 * 2 * bucket + element * (gathered + block)
    held = (4 if layout.stage == 1 else element) * bucket * (2 if layout.overlap else 1)
    return held + (element + 4) * bucket + element * block


def _step(load: Workload, layout: Layout, ranks: int) -> float:
    """Temporaries of the optimiser step, and of saving."""
    return (
        4 * 2 * _largest_tensor(load)
        + 4 * layout.bucket
        + 4 * min(layout.group, load.trained_parameters) / ranks
    )


def _largest_tensor(load: Workload) -> int:
    a = load.architecture
    width = max(a.encoder_embed_dim, a.decoder_embed_dim)
    return width * max(3 * width, a.mlp_width(width), a.token_values, len(a.classes))
