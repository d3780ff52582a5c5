"""V-JEPA 2 in dsvideo's blocks beside `transformers`: the speed and the activations of fine-tuning, and the features.

    python -m benchmarks.vjepa2 [--blocks 2] [--rounds 3] [--weights FOLDER_OR_NAME]

Both train the same blocks on 16 frames of 256 pixels, under a mean and a linear layer. For speed they have one
precision and the same DeepSpeed settings, and take turns at each micro-batch. On a CPU that is fp32, and the clock
counts CPU time. Activations are those of one more clip in all 24 blocks, counted on fake tensors in bf16.
"""

import argparse
import time

import torch
from transformers import AutoModel

from benchmarks.harness import VJEPA2_AS_THE_PEER, activation_peak, fake_peak, noise_batch, plan_for, without_weights
from benchmarks.peer import peer_batch, peer_model, sharded_peer_step
from benchmarks.throughput import Row, cpu_seconds, time_one_update, times_as_fast
from benchmarks.timing import ACCUMULATION, dsvideo_step, update_of
from dsvideo import load_model
from dsvideo.distributed.hardware import has_bf16
from dsvideo.distributed.world import join
from dsvideo.models.layers.tokens import MEAN, STD


def planned(blocks, precision, recompute="none", clips=1):
    flags = {"encoder_depth": blocks, "precision": precision, "recompute": recompute, "deepspeed_config": "zero2"}
    flags |= {"batch_size": clips, "global_batch": clips * ACCUMULATION}
    return plan_for("few_videos_tuned", "finetune", **VJEPA2_AS_THE_PEER, **flags)


def peer_activation_peak(plan, clips, autocast):
    dtype, one = torch.float32 if autocast else torch.bfloat16, peer_batch(noise_batch(plan, 1))
    one["pixel_values"] = one["pixel_values"].to(dtype)
    with torch.device("meta"):
        model = peer_model(plan.architecture).to(dtype)

    def step(counter):
        with without_weights(model, counter):
            with torch.autocast("cpu", torch.bfloat16, enabled=autocast):
                loss = model(**{key: torch.cat([value] * clips) for key, value in one.items()}).loss
            loss.backward()

    return fake_peak(step)


def compare_activations():
    def one_more_clip(peak, recompute="none", **how):
        plan = planned(24, "bf16", recompute)
        return (peak(plan, 3, **how) - peak(plan, 2, **how)) / 2**20

    alike, autocast = (one_more_clip(peer_activation_peak, autocast=autocast) for autocast in (False, True))
    print(f"activations of transformers: {alike:,.0f} MiB with bf16 weights, {autocast:,.0f} under autocast")
    for recompute in ("none", "light", 3):
        ours = one_more_clip(activation_peak, recompute)
        print(
            f"with --recompute {recompute}: {ours:,.0f} MiB, or {ours / alike:.2f} and {ours / autocast:.2f} of those"
        )


def compare_speed(blocks, rounds):
    with join() as world:
        on_gpu = world.device.type == "cuda"
        half = "bf16" if has_bf16(world.device) else "fp16"
        plan = planned(blocks, half, clips=2) if on_gpu else planned(blocks, "fp32")
        rows = {make: Row(make, {}, micro_step=make(plan, world)) for make in (dsvideo_step, sharded_peer_step)}
        for row in rows.values():
            update_of(row.micro_step, 2)
        for _ in range(rounds):
            time_one_update(rows, world.device, time.perf_counter if on_gpu else cpu_seconds)
    print(f"speed of {blocks} blocks on {world.device}: {times_as_fast(*rows.values())} times that of transformers")


@torch.no_grad()
def compare_features(weights):
    """In fp32, on four frames of the size that the weights were trained at, since the peer is wrong at any other."""
    theirs = AutoModel.from_pretrained(weights, dtype=torch.float32)
    clips = torch.randint(256, (1, 3, 4, *[theirs.config.crop_size] * 2), dtype=torch.uint8)
    mean, std = (torch.tensor(values).view(3, 1, 1, 1) for values in (MEAN, STD))
    expected = theirs.get_vision_features(((clips / 255 - mean) / std).transpose(1, 2))
    error = load_model(weights)(clips) - expected
    whole, worst = error.norm() / expected.norm(), error.abs().max() / expected.abs().max()
    print(f"features: the error is {whole:.1e} of their length, and at worst {worst:.1e} of the largest value")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--blocks", type=int, default=2, help="how many are timed")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--weights", help="also compare the features of these weights")
    args = parser.parse_args()
    torch.manual_seed(0)
    if args.weights:
        compare_features(args.weights)
    compare_activations()
    compare_speed(args.blocks, args.rounds)


if __name__ == "__main__":
    main()
