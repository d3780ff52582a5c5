"""The planner's tables in the docs. Everything here is predicted, with the planner's default assumptions.

python -m benchmarks.plans
"""

from dsvideo import plan_run

CARDS = ("4GB", "6GB", "12GB", "16GB", "24GB", "48GB")
RUNS = [("pretrain", name) for name in ("k400_base", "k400_large", "k400_huge", "v2_giant")]
RUNS += [("finetune", name) for name in ("k400_base", "k400_large", "k400_huge")]


def row(*cells):
    print(f"| {' | '.join(map(str, cells))} |")


def setting(plan):
    if not plan["fits"]:
        return "no"
    recompute = "" if plan["recompute"] == "none" else f", recompute {plan['recompute']}"
    return f"{plan['deepspeed_config']} x {plan['batch_size']}{recompute}"


def by_card():
    row("", *CARDS)
    row(*["---"] * (1 + len(CARDS)))
    for task, recipe in RUNS:
        row(f"{task} `{recipe}`", *(setting(plan_run(recipe, task=task, gpu_memory=card)) for card in CARDS))


def by_gpus():
    row("GPUs", "setting", "micro-batches", "days", "clips/s", "decoding cores", "GB an update, ZeRO-1 / 2 / 3")
    row("--:", "---", *["--:"] * 5)
    for gpus in (2**n for n in range(9)):
        plan = plan_run("k400_base", gpus=gpus, gpu_memory="24GB")
        traffic = " / ".join(f"{size / 1e9:.1f}" for size in plan["traffic_bytes"].values())
        speed = f"{plan['days_low']:.1f} to {plan['days_high']:.1f}", f"{plan['clips_per_s']:,.0f}"
        row(gpus, setting(plan), plan["accumulation_steps"], *speed, plan["decoding_cores"], traffic)


if __name__ == "__main__":
    by_card()
    print()
    by_gpus()
