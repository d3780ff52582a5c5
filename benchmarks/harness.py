"""What the benchmarks and the memory tests share: plans, engines and updates on black clips."""

import math
from contextlib import contextmanager
from functools import partial

import numpy as np
import torch
from torch._subclasses.fake_tensor import FakeTensorMode

from benchmarks.counting import Counter, all_tensors, host_tensors, storage_bytes
from dsvideo.distributed.hardware import find_machine
from dsvideo.engine.engine import DTYPES, Engine
from dsvideo.engine.trial import black_batch
from dsvideo.models.layers.block import configure_blocks
from dsvideo.plan.hardware.machine import Machine
from dsvideo.runs import checkpoints
from dsvideo.system.cache import DiskCache
from dsvideo.tasks import load_settings, task_type
from dsvideo.train.forecast import make_forecast

CPU = torch.device("cpu")
# With these, `few_videos_tuned` trains the model that `benchmarks.peer` builds.
VJEPA2_AS_THE_PEER = {"pooling": "mean", "standardise": False, "train_blocks": None, "input_size": 256}


def plan_for(recipe=None, task="pretrain", *, gpus=1, videos=None, gpu_memory=10**13, host_memory=None, **flags):
    """A plan for an imagined machine, which by default has room for anything."""
    settings = load_settings(task, recipe, **flags)
    machine = Machine(gpus, gpu_memory=gpu_memory, host_memory=host_memory, workers=0)
    return make_forecast(settings, machine, videos).plan


def plan_here(world, recipe=None, task="pretrain", **flags):
    """The plan that training would make on this machine."""
    settings = load_settings(task, recipe, num_workers=0, **flags)
    return make_forecast(settings, find_machine(settings.options, world)).plan


def task_of(plan):
    return task_type(plan.recipe.task)().bind(plan.workload)


def start_engine(plan, world, weights=None):
    task = task_of(plan)
    shapes = task.parameter_shapes()
    engine = Engine(task, plan, world)
    engine.state.load(checkpoints.PARAMETERS, weights or (lambda name: task.initial_value(name, shapes[name])))
    return engine


def repeating_weights(plan):
    """Small random weights that are ready at once, for runs whose loss does not matter."""
    shapes = task_of(plan).parameter_shapes()
    noise = 0.02 * torch.randn(max(map(math.prod, shapes.values())))
    return lambda name: noise[: math.prod(shapes[name])]


def noise_batch(plan, clips, device=CPU, shape=None):
    batch = black_batch(task_of(plan), shape or plan.schedule.full, clips, device)
    if "clips" in batch:
        batch["clips"].random_(256)
    else:
        batch["tokens"].normal_()
    batch["weight"].fill_(1)
    return batch


def start_encoder(plan, device):
    """Loads the plan's frozen encoder with small random weights. Gives a function that puts one clip through it."""
    encoder, clip = task_of(plan).encoder, plan.architecture.clip
    pixels = np.random.default_rng(0).integers(256, size=(3, clip.num_frames, *clip.input_size), dtype=np.uint8)
    encoder.load(lambda _, shape: 0.02 * torch.randn(shape), DTYPES[plan.layout.precision], device, DiskCache("", 0))
    return partial(encoder._encode, pixels)


def run_update(engine, plan, batch, lr=1e-4):
    """One whole update, with `batch` as every micro-batch."""
    split = plan.split()
    for number in range(split.accumulation_steps, 0, -1):
        engine.accumulate(batch, split.clips, last=number == 1)
    return engine.step(lr)


def fake_peak(step):
    """Peak live bytes of `step(counter)` on fake tensors, which have shapes but no data."""
    with FakeTensorMode(allow_non_fake_inputs=True), Counter() as counter:
        step(counter)
    return counter.peak


@contextmanager
def without_weights(model, counter):
    """Gives a meta model weights that the peak leaves out, and drops their gradients as ZeRO does."""
    for module in model.modules():
        for name, meta in list(module.named_parameters(recurse=False)):
            value = torch.nn.Parameter(torch.zeros(meta.shape, dtype=meta.dtype), meta.requires_grad)
            setattr(module, name, value)
            if value.requires_grad:
                value.register_post_accumulate_grad_hook(lambda parameter: setattr(parameter, "grad", None))
    weights = counter.peak = counter.live
    yield
    counter.peak -= weights


def activation_peak(plan, clips, shape=None, fake=True):
    """Of one micro-step, with its input."""
    real = noise_batch(plan, 1, shape=shape)
    task = task_of(plan)
    with torch.device("meta"):
        model = task.build_model().to(DTYPES[plan.layout.precision])
    configure_blocks(model, plan.recompute)

    for name, parameter in model.named_parameters():
        parameter.requires_grad_(bool(task.rate_scale(name)))

    def step(counter):
        with without_weights(model, counter):
            batch = {key: torch.cat([value] * clips) for key, value in real.items()}
            task.losses(model, batch).sum().backward()

    if fake:
        return fake_peak(step)
    with Counter() as counter:
        step(counter)
    return counter.peak


def planned_host_tensors(plan):
    """The plan's figure for what `counted_memory` finds on the host."""
    return sum(plan.memory.host[term] for term in ("parameters", "gradients", "optimiser"))


def counted_memory(plan, world, folder):
    """Peak tensor bytes on the would-be GPU by phase, and the bytes on the host, in the real engine."""
    repeating = repeating_weights(plan)
    before = all_tensors()
    engine = start_engine(plan, world)
    batches = [noise_batch(plan, plan.split().batch_size) for _ in range(2)]  # the loader holds the next one
    outcomes = [run_update(engine, plan, batches[0])]  # buffers appear, and ZeRO-3 learns what to prefetch
    encode = start_encoder(plan, world.device) if plan.workload.outside else int
    encode()  # It makes its table of positions.
    with Counter() as encoding:  # The loader's thread may be at this peak at any moment of an update.
        encoding.ignore(all_tensors())
        encode()
    host = host_tensors(engine, plan.layout)
    counter = Counter()
    counter.patience = 0.001 * (world.size > 1)
    counter.ignore(before + host)
    counter.count(all_tensors())
    if plan.layout.offload_param and world.size == 1:  # a copy to the GPU is an alias on a CPU
        fetcher = engine.deepspeed.optimizer._get_param_coordinator()
        counter.unseen = lambda: plan.layout.element * fetcher._PartitionedParameterCoordinator__n_available_params
    counted = {"host": storage_bytes(host)}
    saved = folder / "step-00000001"

    def load():
        engine.state.load(checkpoints.PARAMETERS, repeating)
        checkpoints.restore_optimiser(saved, engine.state, engine.state.scalars())

    phases = {
        "update": lambda: outcomes.append(run_update(engine, plan, batches[0])),
        "save": lambda: checkpoints.save(folder, engine.state, {"step": 1}, {}, world),
        "load": load,
    }
    for phase, work in phases.items():
        counter.peak = counter.live
        with counter:
            work()
        counted[phase] = counter.peak + encoding.peak
    engine.close()
    return counted | {"losses": [outcome.loss for outcome in outcomes]}
