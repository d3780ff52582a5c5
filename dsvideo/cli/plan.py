"""Say whether a run fits, where its memory goes, the fastest setting, and how long it will take."""

import argparse
import json
from dataclasses import replace

from dsvideo.cli.flags import Parser, number, whole_number
from dsvideo.errors import UserError
from dsvideo.plan.explain.forecast import Forecast
from dsvideo.plan.hardware.machine import Machine, survey
from dsvideo.settings.fields import Options
from dsvideo.tasks import RECIPES, load_settings, task_type
from dsvideo.train.forecast import make_forecast

# Where two tasks have a setting of the same name, the first task's help is shown.
_FIELDS = {name: field for recipe in reversed(RECIPES.values()) for name, field in recipe.model_fields.items()}
_FIELDS |= Options.model_fields


def main(argv: list[str]) -> int:
    args = _parser().parse(argv)
    flags = {name: value for name, value in vars(args).items() if name == "recipe" or name in _FIELDS}
    changes = {name: value for name, value in flags.items() if name != "recipe"}
    settings = load_settings(args.task, flags.get("recipe"), **changes)
    forecast = make_forecast(settings, _machine(settings.options, args), args.videos)
    timed_on = None
    if args.trial and forecast.plan.fits:
        forecast, timed_on = _timed(forecast)
    print(json.dumps(forecast.facts(flags)) if args.json else forecast.text(flags, timed_on))
    return 0


def _parser() -> Parser:
    parser = Parser("plan", __doc__)
    parser.usage = "dsvideo plan [--recipe NAME] [--gpu 3090 | --gpu_memory 12GB] [--gpus N] [--SETTING X ...]"
    add = parser.add_argument
    add("--task", choices=RECIPES, default="pretrain")
    add("--recipe", default=argparse.SUPPRESS, help="a shipped recipe's name, or a YAML file")
    add("--gpu", help="a card to plan for, such as V100-16GB, T4 or 4090; else this machine's")
    add("--videos", type=whole_number(1, 10**10), help="in the training set; else --data_path's or the recipe's")
    add("--hosts", type=whole_number(1, 2**16), help="else one for every 8 GPUs")
    add("--gpu_tflops", type=number(1e-3, 1e6), help="a GPU's peak; else the card's, or 70")
    add("--efficiency", type=number(1e-4, 100), help="the share of it that is reached; else that of published runs")
    add("--network_gbits", type=number(1e-4, 1e6), default=Machine.network * 8e-9, help="between hosts (10)")
    add("--trial", action="store_true", help="time a few micro-steps on this machine instead")
    add("--json", action="store_true", help="print one JSON object")
    parser.add_settings(_FIELDS, "the settings of pretrain and finetune")
    return parser


def _machine(options: Options, args: argparse.Namespace) -> Machine:
    if args.efficiency and args.efficiency > 1:
        raise UserError(
            f"--efficiency is a share of the peak. Write {args.efficiency / 100:g} for {args.efficiency:g}%."
        )
    machine = survey(options, args.hosts, args.gpu)
    peak = args.gpu_tflops * 1e12 if args.gpu_tflops else machine.peak
    return replace(machine, peak=peak, efficiency=args.efficiency, network=args.network_gbits * 1e9 / 8)


def _timed(forecast: Forecast) -> tuple[Forecast, str]:
    """The forecast at this machine's measured rate, and the kind of device that was timed."""
    from dsvideo.distributed.device import find_device
    from dsvideo.distributed.launchers import Place
    from dsvideo.engine.trial import measure_flops

    plan = forecast.plan
    device = find_device(Place(), cpu_will_do=True)
    flops = measure_flops(task_type(plan.recipe.task)().bind(plan.workload), plan, device)
    timed_plan = replace(plan, machine=replace(plan.machine, peak=flops, efficiency=1.0))
    return replace(forecast, plan=timed_plan), "GPU" if device.type == "cuda" else "CPU"
