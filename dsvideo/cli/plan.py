"""Say whether a run fits, where its memory goes, the fastest setting, and how long it will take."""

import json
from dataclasses import replace
from typing import Annotated

from pydantic import Field, field_validator

from dsvideo.cli.flags import Parser
from dsvideo.plan.explain.forecast import Forecast
from dsvideo.plan.hardware.machine import Machine, survey
from dsvideo.settings.fields import Options
from dsvideo.settings.values import Count, Positive, Section, Width, setting
from dsvideo.tasks import RECIPES, command_for, load_settings, settings_of, task_type
from dsvideo.train.forecast import make_forecast

_FIELDS = settings_of(RECIPES.values()) | Options.model_fields
Rate = Annotated[Positive, Field(ge=1e-4)]


class PlanOptions(Section):
    task: str | None = setting(None, "pretrain or finetune; pretrain unless set, or only finetune has the recipe")
    recipe: str | None = setting(None, "a shipped recipe's name, or a YAML file")
    gpu: str | None = setting(None, "a card to plan for, such as V100-16GB, T4 or 4090; else this machine's")
    videos: Count | None = setting(None, "in the training set; else --data_path's or the recipe's")
    hosts: Width | None = setting(None, "else one for every 8 GPUs")
    gpu_tflops: Annotated[Positive, Field(ge=0.001)] | None = setting(None, "a GPU's peak; else the card's, or 70")
    efficiency: Rate | None = setting(None, "the share of it that is reached; else that of published runs")
    network_gbits: Rate = setting(Machine.network * 8 / 1e9, "between hosts")
    trial: bool = setting(False, "time a few micro-steps on this machine instead")

    @field_validator("efficiency")
    @classmethod
    def _is_a_share(cls, share: float | None) -> float | None:
        if share and share > 1:
            raise ValueError(f"it is a share of the peak. Write {share / 100:g} for {share:g}%")
        return share

    def machine(self, options: Options) -> Machine:
        machine = survey(options, self.hosts, self.gpu)
        peak = self.gpu_tflops * 1e12 if self.gpu_tflops else machine.peak
        return replace(machine, peak=peak, efficiency=self.efficiency, network=self.network_gbits * 1e9 / 8)


def main(argv: list[str]) -> int:
    parser = Parser("plan", __doc__, json=True)
    parser.usage = "dsvideo plan [--recipe NAME] [--gpu 3090 | --gpu_memory 12GB] [--gpus N] [--SETTING X ...]"
    parser.add_settings(_FIELDS, "the settings of pretrain and finetune", defaults=False)
    asked, flags = parser.read(PlanOptions, argv)
    changes = {name: value for name, value in flags.items() if name in _FIELDS}
    settings = load_settings(asked.task or command_for(asked.recipe), asked.recipe, **changes)
    forecast = make_forecast(settings, asked.machine(settings.options), asked.videos)
    timed_on = None
    if asked.trial and forecast.plan.fits:
        forecast, timed_on = _timed(forecast)
    repeated = {"recipe": asked.recipe, **changes} if asked.recipe else changes
    print(json.dumps(forecast.facts(repeated)) if flags["json"] else forecast.text(repeated, timed_on))
    return 0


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
