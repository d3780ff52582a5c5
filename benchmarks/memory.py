"""Activation memory against the micro-batch, beside `transformers`, counted on fake tensors in bf16.

python -m benchmarks.memory [--chart docs/images/memory.png]
"""

import argparse

import torch
from matplotlib.figure import Figure
from torch.overrides import TorchFunctionMode

from benchmarks.harness import activation_peak, fake_peak, noise_batch, plan_for, without_weights
from benchmarks.peer import peer_batch, peer_model

SIZES = (1, 8, 16, 32)


class KnownMasks(TorchFunctionMode):
    """Fake tensors have no values, so indexing by a boolean mask is told how many tokens it picks."""

    def __init__(self, hidden, visible, scored):
        super().__init__()
        self.hidden, self.visible, self.scored = hidden, visible, scored

    def __torch_function__(self, func, types, args=(), kwargs=None):
        if func is torch.Tensor.__getitem__ and getattr(args[1], "dtype", None) == torch.bool:
            return args[0][:, : self.scored if args[1] is self.hidden else self.visible].clone().flatten(0, 1)
        return func(*args, **(kwargs or {}))


def peer_peak(plan, clips, checkpointing):
    real, feed = peer_batch(noise_batch(plan, 1)), plan.load().feed
    with torch.device("meta"):
        model = peer_model(plan.architecture)
    if checkpointing:
        model.gradient_checkpointing_enable({"use_reentrant": False})

    def step(counter):
        with without_weights(model, counter):
            for module in (model, model.videomae.embeddings):
                module.position_embeddings = torch.zeros(module.position_embeddings.shape)
            batch = {key: torch.cat([value] * clips) for key, value in real.items()}
            with torch.autocast("cpu", torch.bfloat16), KnownMasks(batch["bool_masked_pos"], feed.visible, feed.scored):
                loss = model(**batch).loss
            loss.backward()

    return fake_peak(step)


def measure(task, recipe):
    plans = {
        kind: plan_for(recipe, task, deepspeed_config="zero2", recompute=kind) for kind in ("none", "light", "all")
    }
    sizes = SIZES if task == "pretrain" else SIZES[-2:]
    curves = {f"dsvideo, {kind}": [activation_peak(plan, n) for n in sizes] for kind, plan in plans.items()}
    if task == "pretrain":
        curves |= {f"transformers, {k}": [peer_peak(plans[k], n, k == "all") for n in sizes] for k in ("none", "all")}
    return curves


def draw(results, path):
    figure = Figure(figsize=(9, 3.6), layout="constrained")
    for axes, (title, curves) in zip(figure.subplots(1, 2), results.items(), strict=True):
        for name, peaks in curves.items():
            colour = {"none": "C3", "light": "C1", "all": "C0"}[name.split()[-1]]
            axes.plot(
                SIZES, [peak / 1e9 for peak in peaks], "o-" if "dsvideo" in name else "x--", color=colour, label=name
            )
        axes.set(title=title, xlabel="micro-batch (clips)", ylabel="activations (GB)", xlim=0, ylim=0)
        axes.grid(alpha=0.3)
    figure.axes[0].legend(title="recomputation")
    figure.savefig(path, dpi=110)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--chart")
    chart = parser.parse_args().chart
    results = {
        (task, size): measure(task, f"k400_{size}") for task in ("pretrain", "finetune") for size in ("base", "huge")
    }
    print(f"MiB per extra clip, from {SIZES[-2]} to {SIZES[-1]} clips")
    for key, curves in results.items():
        slopes = {name: (peaks[-1] - peaks[-2]) / (SIZES[-1] - SIZES[-2]) / 2**20 for name, peaks in curves.items()}
        print(*key, "; ".join(f"{name} {slope:.0f}" for name, slope in slopes.items()))
    if chart:
        draw({f"ViT-{size.title()} pretraining": results["pretrain", size] for size in ("base", "huge")}, chart)


if __name__ == "__main__":
    main()
