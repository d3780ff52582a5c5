"""The whole answer of `dsvideo plan`: memory, days, cores, traffic, and the command to run."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from math import ceil, prod
from typing import Any

from dsvideo.plan.cost.speed import DECODE_SECONDS, traffic
from dsvideo.plan.explain import summary
from dsvideo.plan.explain.advice import advise
from dsvideo.plan.explain.command import training_command
from dsvideo.plan.explain.deadline import plan_in_time, scaled_flags
from dsvideo.plan.explain.savings import fewer_tokens, smaller_states
from dsvideo.plan.hardware.machine import BEST_EFFICIENCY, PEAK_TFLOPS, WORST_EFFICIENCY
from dsvideo.plan.planner import Plan
from dsvideo.settings.load import Settings
from dsvideo.settings.units import show_bytes, show_seconds
from dsvideo.system.cards import chosen_cards

_DAY = 86400
_WEEKS = 14 * _DAY  # A run that may take longer than this is told how to be shorter.
_NOT_REPEATED = ("gpus", "gpu_memory", "host_memory", "use_checkpoint")  # The command has these in another form.


@dataclass(frozen=True)
class Forecast:
    settings: Settings
    plan: Plan
    videos: int
    unknown_start: str | None = None  # why the shape of the starting weights is not known
    held_out: int = 0  # videos

    def facts(self, flags: Mapping[str, Any]) -> dict[str, Any]:
        """`flags` are what the user set, to be repeated in the command."""
        plan, load = self.plan, self.plan.load()
        return summary.facts(plan) | {
            "videos": self.videos,
            "gpu": plan.machine.card,
            "flops_per_clip": load.flops(plan.recompute),
            "flops_per_second": self._at(BEST_EFFICIENCY).machine.flops,
            "days_low": self._shortest_seconds / _DAY,
            "days_high": self._longest_seconds / _DAY,
            "clips_per_s": self._clips / self._shortest_seconds,
            **self._encoding_facts,
            "decoding_cores": self._cores_needed,
            "traffic_bytes": {str(stage): int(traffic(load, plan.layout, stage, plan.split())) for stage in (1, 2, 3)},
            "notes": summary.notes(plan, self.settings.options.batch_size) + self._notes(flags),
            "advice": None if plan.fits else advise(plan, self.settings.options),
            "command": self._command(flags) if plan.fits else None,
            **self._deadline_facts(flags),
        }

    def text(self, flags: Mapping[str, Any], timed_on: str | None = None) -> str:
        """`timed_on` names the device whose measured rate the plan has, if any."""
        plan, facts = self.plan, self.facts(flags)
        lines = summary.overview(plan)
        lines["time"] = (
            f"predicted {self._duration} for {self.videos:,} {plan.workload.unit}: "
            f"up to {facts['clips_per_s']:,.1f} clips/s of {facts['flops_per_clip'] / 1e9:,.0f} GFLOP"
        )
        if self._encodings:
            fastest, slowest = (show_seconds(self._encoding_seconds(at)) for at in (BEST_EFFICIENCY, WORST_EFFICIENCY))
            lines["tokens"] = (
                f"{self._encodings:,} clips are encoded once, in a predicted {fastest} to {slowest} of that time, "
                f"and take {show_bytes(facts['cache_bytes'])} in the cache"
            )
        lines["rate"] = self._rate(timed_on)
        lines["decoding"] = (
            f"cores needed to keep up: {self._cores_needed:,}, or about a quarter after `dsvideo prepare`"
        )
        if plan.machine.gpus > 1:
            ends = "hosts" if plan.machine.hosts > 1 else "GPUs"
            stages = ", ".join(f"ZeRO-{stage} {show_bytes(size)}" for stage, size in facts["traffic_bytes"].items())
            lines["traffic"] = f"per update, each way between {ends}: {stages}"
        verdict = f"It fits. Run it with:\n\n  {facts['command']}" if plan.fits else facts["advice"]
        if "epochs_in_time" in facts:
            verdict = self._deadline_verdict(facts)
        notes = "".join(f"\nnote: {note}" for note in facts["notes"])
        return f"{summary.table(lines)}{notes}\n\n{self._memory_table()}\n\n{verdict}"

    def _deadline_facts(self, flags: Mapping[str, Any]) -> dict[str, Any]:
        """Nothing, unless the run may outlast --time_limit. The epochs are counted at the slowest pace."""
        plan, limit = self.plan, self.settings.options.time_limit
        if not (plan.fits and limit and self._longest_seconds > limit):
            return {}
        short = plan_in_time(plan, self.videos, lambda other: replace(self, plan=other)._longest_seconds, limit)
        return {
            "epochs_in_time": short.recipe.epochs if short else 0,
            "command_in_time": self._command(scaled_flags(flags, plan, short)) if short else None,
        }

    def _deadline_verdict(self, facts: Mapping[str, Any]) -> str:
        limit, epochs = show_seconds(self.settings.options.time_limit or 0), self.plan.recipe.epochs
        late = f"It fits in memory, but its {epochs:,} epochs take {self._duration}, and --time_limit is {limit}."
        whole = "saves and stops at the limit, and goes on when it is run again"
        if not facts["epochs_in_time"]:
            return f"{late} No shorter run is sure to end in that time. This one {whole}:\n\n  {facts['command']}"
        pace = "this" if self.plan.machine.efficiency else "the slowest"
        return (
            f"{late} At {pace} pace, and without validation, there is time for {facts['epochs_in_time']:,} of them. "
            f"This runs so many, with the warm-up and the decay scaled to match:\n\n  {facts['command_in_time']}\n\n"
            f"With the recipe's own epochs and warm-up, the run {whole}."
        )

    @property
    def _draws(self) -> int:
        """Of videos, in the whole run. Folds and the last model together draw as many as so many whole runs do."""
        return self.plan.schedule.batches * self.plan.recipe.global_batch * (self.plan.recipe.folds or 1)

    @property
    def _encodings(self) -> int:
        """How many clips go through a frozen encoder once and are kept."""
        load, views = self.plan.workload, prod(self.plan.architecture.clip.views)
        held_out = self.videos if self.plan.recipe.folds and views > 1 else self.held_out
        return load.kept_views and load.kept_views * self.videos + views * held_out

    @property
    def _encoded_again(self) -> float:
        """How many draws find no tokens, because the cache is too small for all."""
        needed = self._encodings * self.plan.workload.token_bytes
        return needed and self._draws * max(0, 1 - self.settings.options.cache_size / needed)

    def _encoding_seconds(self, efficiency: float) -> float:
        machine = self._at(efficiency).machine
        return (self._encodings + self._encoded_again) * self.plan.workload.outside_flops / machine.flops / machine.gpus

    @property
    def _encoding_facts(self) -> dict[str, float]:
        facts = {
            "encoded_clips": self._encodings,
            "cache_bytes": self._encodings * self.plan.workload.token_bytes,
            "encoding_seconds_low": self._encoding_seconds(BEST_EFFICIENCY),
            "encoding_seconds_high": self._encoding_seconds(WORST_EFFICIENCY),
        }
        return facts if self._encodings else {}

    def _seconds(self, efficiency: float) -> float:
        return self._at(efficiency).seconds * (self.plan.recipe.folds or 1) + self._encoding_seconds(efficiency)

    @property
    def _decodes(self) -> float:
        """How often a video is decoded in the whole run."""
        only_tokens = self._encodings and self.plan.workload.sample_bytes == self.plan.workload.token_bytes
        return self._encodings + self._encoded_again if only_tokens else self._draws

    @property
    def _clips(self) -> int:
        return self._draws * self.plan.recipe.num_sample

    @property
    def _cores_needed(self) -> int:
        return ceil(self._decodes * DECODE_SECONDS / self._shortest_seconds)

    @property
    def _decoding_cores(self) -> int:
        """How many cores decode for each GPU. Without workers, the training process does."""
        machine = self.plan.machine
        workers = max(1, machine.workers)
        return min(workers, machine.cores or workers)

    @property
    def _loader_seconds(self) -> float:
        """How long the loader takes for the whole run. Without a GPU it is never what holds a run up."""
        if self.plan.machine.gpu_memory is None:
            return 0.0
        return self._decodes * DECODE_SECONDS / (self._decoding_cores * self.plan.machine.gpus)

    def _at(self, efficiency: float) -> Plan:
        """The plan at this share of the card's peak, unless a share was stated or timed."""
        machine = self.plan.machine
        return replace(self.plan, machine=replace(machine, efficiency=machine.efficiency or efficiency))

    @cached_property
    def _shortest_seconds(self) -> float:
        return self._seconds(BEST_EFFICIENCY)

    @property
    def _longest_seconds(self) -> float:
        """At the pace of the slowest published run, or of the loader if that is slower still."""
        return max(self._seconds(WORST_EFFICIENCY), self._loader_seconds)

    @property
    def _duration(self) -> str:
        shortest, longest = show_seconds(self._shortest_seconds), show_seconds(self._longest_seconds)
        return shortest if shortest == longest else f"{shortest} to {longest}"

    def _rate(self, timed_on: str | None) -> str:
        machine = self.plan.machine
        if timed_on:
            return f"{machine.flops / 1e12:.3g} TFLOP/s, timed on this machine's {timed_on}"
        peak = f"{machine.peak / 1e12:g} TFLOP/s"
        if machine.card:
            peak = f"the {machine.card}'s {peak}"
        elif machine.peak == PEAK_TFLOPS * 1e12:
            peak = f"an assumed {peak} (--gpu names a card, and --trial times this machine)"
        if machine.efficiency:
            return f"an assumed {machine.efficiency:.0%} of {peak}"
        return f"as in published runs, {BEST_EFFICIENCY:.0%} to {WORST_EFFICIENCY:.0%} of {peak}"

    def _notes(self, flags: Mapping[str, Any]) -> list[str]:
        plan, machine = self.plan, self.plan.machine
        notes = []
        if self.unknown_start and "finetune" in flags:  # A recipe that names weights also states their shape.
            notes.append(
                f"{self.unknown_start} This plan is for the recipe's model, but training takes the shape of the "
                "weights. If theirs differs, give their folder, or state --model and --patch_size."
            )
        if self._loader_seconds > self._shortest_seconds:
            notes.append(
                f"The loader will set the pace: it needs {ceil(self._cores_needed / machine.gpus)} cores for each GPU, "
                f"and with {self._decoding_cores} the run takes at least {show_seconds(self._loader_seconds)}. "
                "Raise --num_workers if there are cores for them, or run `dsvideo prepare` first."
            )
        if self._encoded_again:
            notes.append("The tokens outgrow --cache_size, so some are encoded again and again. Raise it.")
        if machine.card and plan.layout.precision == "fp32" and not machine.efficiency:
            notes.append("The time assumes half precision, and fp32 is slower. --trial times it.")
        allowed = chosen_cards() or []
        if machine.gpu_memory and machine.hosts == 1 and 0 < len(allowed) < machine.gpus:
            notes.append(f"CUDA_VISIBLE_DEVICES allows fewer than {machine.gpus} cards. Write yours in place of CARDS.")
        if machine.gpu_memory is None and allowed:
            notes.append("nvidia-smi gives no size for the card in CUDA_VISIBLE_DEVICES. State it with --gpu_memory.")
        return notes + self._savings()

    def _savings(self) -> list[str]:
        """Notes on what would spare a run that fits its offloading, or some of its weeks."""
        plan, options = self.plan, self.settings.options
        if not plan.fits or plan.machine.gpu_memory is None:
            return []
        notes = []
        smaller = smaller_states(plan, options) if plan.layout.offload_optimizer else None
        if smaller and smaller.plan.fits and not smaller.plan.layout.offload_optimizer:
            notes.append(
                f"With {smaller.flags} this needs no offloading, and {show_bytes(smaller.plan.memory.host_bytes)} "
                "on the host. That rounds Adam's moments, so the updates differ slightly from the recipe's."
            )
        fewer = fewer_tokens(plan, options) if self._longest_seconds > _WEEKS else None
        if fewer and fewer.plan.fits:
            shorter = replace(self, plan=fewer.plan)
            if shorter._longest_seconds < 0.9 * self._longest_seconds:
                notes.append(
                    f"With {fewer.flags} this is predicted to take {shorter._duration}. "
                    "That uses only the tokens that move, so it is no longer the same recipe."
                )
        return notes

    def _memory_table(self) -> str:
        memory, machine = self.plan.memory, self.plan.machine
        rows: dict[str, tuple[int | None, int | None]] = {}
        for term in memory.gpu | memory.host:
            label = "CUDA context" if term == "context" else term
            rows[label] = (memory.gpu.get(term), memory.host.get(term))
        rows["total"] = (memory.gpu_bytes, memory.host_bytes)
        rows["available"] = (machine.gpu_memory, machine.host_memory)

        lines = [_row("predicted", "per GPU" if machine.gpu_memory else "per rank", "per host")]
        for label, sizes in rows.items():
            lines.append(_row(label, *(show_bytes(size) if size else "-" for size in sizes)))
        return "\n".join(lines)

    def _command(self, flags: Mapping[str, Any]) -> str:
        plan = self.plan
        values = {name: value for name, value in flags.items() if name not in _NOT_REPEATED}
        for name, placeholder in {"data_path": "VIDEOS", **plan.workload.usual_flags}.items():
            if not getattr(self.settings.options, name):
                values[name] = placeholder
        if not isinstance(values.get("deepspeed_config"), Mapping):
            values["deepspeed_config"] = plan.layout.file.name
        values["batch_size"] = plan.split().batch_size
        values["recompute"] = plan.recompute
        return training_command(plan.machine, plan.recipe.command, values)


def _row(label: str, *cells: str) -> str:
    return f"{label:<14}" + "".join(f"{cell:>12}" for cell in cells)
