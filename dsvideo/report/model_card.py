"""A run's model card, in Markdown: what the model started from, what it learnt from, and how good it is."""

import re
from pathlib import Path

from dsvideo.errors import UserError
from dsvideo.parts import Architecture
from dsvideo.report.results import Result, from_validation
from dsvideo.report.runs import read_runs
from dsvideo.runs.config import Config
from dsvideo.system.run_files import CONFIG

_NAMED_CLASSES = 50


def model_card(folder: Path) -> str:
    (run,) = read_runs([folder])
    config = run.config
    if not (config and "architecture" in config.resolved.identity):
        raise UserError(f"{folder} has no {CONFIG} that describes its model.")
    # Any other evaluation may be of other videos or of earlier weights.
    result = run.result if config.folds else from_validation(run.history, config)
    settings, resolved = config.settings, config.resolved
    model = Architecture.from_stored(resolved.identity["architecture"])
    start = _text(settings.get("finetune") or "earlier weights") if resolved.identity["finetune"] else "random weights"
    licence = f"licence: {_text(resolved.licence or 'unknown')}" if resolved.identity["finetune"] else "no licence"
    classes = ", ".join(map(_text, model.classes[:_NAMED_CLASSES])) + ", ..." * (len(model.classes) > _NAMED_CLASSES)
    encoder = f"a transformer encoder of {model.encoder.depth} blocks of width {model.encoder.width}"
    unit = "recordings" if model.head.label_kind == "events" else "videos"
    videos = f"{resolved.data['videos']:,} {unit}" if resolved.data else "the videos"
    updates = int(run.history["step"][-1]) if len(run.history) else resolved.plan.updates
    version = resolved.version or "0.2 or earlier"
    scores = [*result.problem.describe(result.scores), f"On {result.source}.", *result.caveats] if result else []

    facts = {
        "Starting weights": f"{start} ({licence})",
        "Teacher": _text(settings.get("teacher", "")),
        "Model": f"{encoder}, {_text(str(model.head))}; {model.clip}",
        "Training data": videos,
        "Classes": f"{len(model.classes):,}: {classes}" if model.classes else "",
        "Split": _split(config, result),
        "Updates": f"{updates:,} of {resolved.plan.updates:,}",
        "Version": f"dsvideo {version}",
    }
    methods = (
        f"We trained {encoder} on {videos} with dsvideo {version}, starting from {start}. "
        f"{_trained_part(config)} Each clip had {model.clip} pixels. "
        f"Training used AdamW for {updates:,} updates of {settings['global_batch']:,} samples, with a peak learning "
        f"rate of {settings['lr'] * settings['global_batch'] / 256:.3g}, linear warm-up, cosine decay and a weight "
        f"decay of {settings['weight_decay']:g}, in {resolved.plan.precision}. {facts['Split']}"
    )
    if scores:
        methods += f" The result was {_text(scores[0])}."
    sections = [
        f"# {_text(folder.resolve().name)}",
        "\n".join(f"- **{title}:** {value}" for title, value in facts.items() if value),
        "## Scores",
        "\n".join(f"- {_text(line)}" for line in scores) or "None with labels. `metrics.jsonl` has the losses.",
        "## Methods",
        methods,
        "`config.yaml` has every setting, and repeats the run when it is given as `--recipe`.",
    ]
    return "\n\n".join(sections) + "\n"


def _split(config: Config, result: Result | None) -> str:
    whole = _text(config.group_by) if config.group_by else "recording"
    held_out = config.resolved.data.get("held_out")
    if config.folds:
        return (
            f"Scores are pooled over {config.folds}-fold cross-validation, with each {whole} in one fold. "
            "The final model was then trained on all the videos."
        )
    if config.fold or config.val_share:
        return f"{held_out or 'Some'} other videos were held out, with each {whole} on one side."
    return (
        f"{held_out or 'Some'} other videos were given for validation."
        if held_out or result
        else "No videos were held out."
    )


def _trained_part(config: Config) -> str:
    blocks = 0 if config.settings.get("linear_probe") else config.settings.get("train_blocks")
    if blocks is None:
        return "All of it was trained."
    return (
        f"Only its last {blocks} blocks and a head were trained."
        if blocks
        else "It stayed frozen, and a head was trained."
    )


def _text(words: str) -> str:
    """Users' text stays text: it can be neither markup nor a second line."""
    return re.sub(r"([\\`*_\[\]<>&|~#$])", r"\\\1", " ".join(words.split()))
