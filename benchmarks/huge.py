"""Two real updates of ViT-Huge with offloading, then a save and a load, beside the plan.

    python -m benchmarks.huge

Runs on the CPU, and needs 21 GB of memory and 9 GB of temporary disk space.
"""

import os
import tempfile
from pathlib import Path

from benchmarks.harness import counted_memory, plan_for
from dsvideo.train.hardware import peak_memory
from dsvideo.train.world import join
from dsvideo.units import show_bytes


def main():
    os.environ["DS_ACCELERATOR"] = "cpu"
    plan = plan_for("k400_huge", gpu_memory=12 * 10**9, deepspeed_config="zero2_offload", global_batch=4, batch_size=2)
    with join() as world, tempfile.TemporaryDirectory() as folder:
        counted = counted_memory(plan, world, Path(folder))
    memory = plan.memory
    states = sum(memory.host[term] for term in ("parameters", "gradients", "optimiser"))
    process = memory.gpu_bytes - memory.gpu["context"] + memory.host_bytes - memory.host["loader"]
    rows = {f"GPU tensors, {phase}": (memory.gpu_tensor_bytes, counted[phase]) for phase in ("update", "save", "load")}
    rows |= {"host tensors": (states, counted["host"]), "resident, both together": (process, peak_memory(world.device))}
    print(f"{plan.layout}, recompute {plan.recompute}, {plan.split()}; losses {counted['losses']}\n")
    print("| | planned | measured |\n|---|--:|--:|")
    for name, sizes in rows.items():
        print(f"| {name} | {' | '.join(map(show_bytes, sizes))} |")


if __name__ == "__main__":
    main()
