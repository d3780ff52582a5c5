"""Tiny models, and the real engine driven on given clips, to be compared with other implementations."""

from pathlib import Path

import torch

from benchmarks.harness import plan_for, start_engine, task_of
from dsvideo.parts import Architecture
from dsvideo.runs.checkpoints import PARAMETERS
from dsvideo.weights.files.native import describe, write_tensors

# The models and settings of the reference values.
COMMON = {
    "encoder_embed_dim": 32,
    "encoder_num_heads": 2,
    "input_size": 48,
    "lr": 0.1,
    "min_lr": 0.001,
    "warmup_steps": 3,
}
MODELS = {
    "pretrain": {
        "encoder_depth": 2,
        "decoder_embed_dim": 16,
        "decoder_depth": 2,
        "decoder_num_heads": 2,
        "mask_ratio": 0.7,
    },
    "finetune": {"encoder_depth": 3, "nb_classes": 5, "drop_path": 0, "mixup": 0, "cutmix": 0},
}


def tiny_plan(task="pretrain", ranks=1, **flags):
    flags = {"global_batch": 10, "epochs": 8, "precision": "fp32", "deepspeed_config": "zero2"} | flags
    return plan_for(None, task, gpus=ranks, videos=1, **COMMON | MODELS[task] | flags)


def random_data(clips, updates, seed=0, frames=16, side=48, patch=16):
    generator = torch.Generator().manual_seed(seed)
    places = (side // patch) ** 2
    order = torch.rand(updates, clips, places, generator=generator).argsort()
    return {
        "clips": torch.randint(256, (clips, 3, frames, side, side), dtype=torch.uint8, generator=generator),
        "labels": torch.randint(5, (clips,), generator=generator),
        "hidden": (order < int(0.7 * places)).repeat(1, 1, frames // 2),
    }


def random_weights(plan):
    """The initial weights with noise on top, so that no bias is zero and no gain is one."""
    task, generator = task_of(plan), torch.Generator().manual_seed(0)
    return {
        name: task.initial_value(name, shape) + 0.05 * torch.randn(shape, generator=generator)
        for name, shape in task.parameter_shapes().items()
    }


def train_on(plan, world, weights, data):
    """One update for each mask in `data`. Gives a list for each figure of an update, and the final weights."""
    engine = start_engine(plan, world, weights.get)
    rows = []
    for update in range(len(data["hidden"])):
        accumulate(engine, plan, world, data, update)
        rate = plan.schedule.update(update + 1).lr
        rows.append(vars(engine.step(rate)) | {"lr": rate})
    final = whole(engine)
    engine.close()
    return {key: [row[key] for row in rows] for key in rows[0]}, final


def accumulate(engine, plan, world, data, update=0):
    """This rank's micro-batches of one update."""
    split = plan.split()
    parts = split.micro_batches(world.rank)
    for number, places in enumerate(parts, 1):
        rows = list(places) or [0]
        hidden = data["hidden"][update, rows]
        batch = {
            "clips": data["clips"][rows],
            "labels": data["labels"][rows],
            "visible": (~hidden).nonzero()[:, 1].view(len(rows), -1),
            "scored": hidden.nonzero()[:, 1].view(len(rows), -1),
            "weight": torch.full((len(rows),), float(bool(places))),
        }
        batch = {key: value.to(world.device) for key, value in batch.items()} | {"unscored": None}
        engine.accumulate(batch, split.clips, last=number == len(parts))


def whole(engine, kind=PARAMETERS):
    """The weights or a moment, on the host. Only rank 0 gets the true values."""
    tensors = [tensor.cpu() for tensor in engine.state.tensors(kind)]
    return dict(zip(engine.state.shapes, tensors, strict=True))


def flat(tensors):
    return torch.cat([tensors[name].flatten().double() for name in sorted(tensors)])


def write_teacher(folder):
    """A tiny V-JEPA 2 with random weights, whose patches are larger than the demonstration's."""
    shape = {"encoder_kind": "vjepa2", "encoder_embed_dim": 48, "encoder_depth": 4, "encoder_num_heads": 2}
    architecture, path = Architecture.of(shape), Path(folder, "teacher.safetensors")
    model = architecture.build()
    shapes = {name: value.shape for name, value in model.named_parameters()}
    values = (model.initial_value(name, shape, seed=0) for name, shape in shapes.items())
    write_tensors(path, shapes, values, describe(architecture))
    return path
