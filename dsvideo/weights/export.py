"""Writing weights for other libraries."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from dsvideo.errors import UserError
from dsvideo.parts import Head
from dsvideo.system.outputs import claiming
from dsvideo.weights.formats import huggingface, onnx, original, vjepa2
from dsvideo.weights.load import Weights, fill, fit, open_weights

# Each of these has `files`, `cannot_hold` and `write`.
_WRITERS = {"hf": huggingface, "videomae": original}


def export(source: str, format: str, folder: Path, **stated: Any) -> tuple[str, list[Path]]:
    """Returns what was loaded, and the files written. Replaces nothing but an earlier export."""
    weights = open_weights(source, stated)
    if weights.architecture.head.own_module:
        raise UserError(
            f"{source} has a head of your own ({weights.architecture.head.own_module}), which no format describes. "
            "Load it with dsvideo.load_model(weights, head=module), and export that model with torch."
        )
    if format == "onnx":
        files = onnx.files(folder)
        with claiming("export", files, inputs=[weights.path]) as outputs:
            model, matched = fit(weights, for_features=not weights.architecture.classes, **stated)
            verdict = onnx.write(outputs, folder, fill(model, matched))
        return f"{matched.summary}\n{verdict}", files

    writer = _WRITERS[format]
    if (
        format == "hf" and weights.architecture.encoder.rotates
    ):  # That library has no such head, so it gets the encoder.
        writer, weights = vjepa2, replace(weights, architecture=replace(weights.architecture, head=Head()))
    # No other library standardises targets, so the head is made to answer in their own units.
    model, matched = fit(weights, **stated, target_mean=(), target_std=())
    missing = writer.cannot_hold(model.architecture)
    if weights.architecture.head.needs_float64:
        missing.append("numbers that need float64")
    if missing:
        raise UserError(
            f"The {format} format cannot hold {' or '.join(missing)}, which {source} has. "
            "Use --format onnx, or dsvideo.load_model in Python."
        )
    if model.architecture.head.pools and not model.architecture.classes:
        raise UserError(f"{source} is a classifier without its head. Export a whole model, or use --format onnx.")
    if format == "hf" and (folder / "metrics.jsonl").exists():
        raise UserError(f"{folder} is a run folder. Give another --output_dir, such as {folder / format}.")
    files = writer.files(folder)
    with claiming("export", files, inputs=[weights.path]) as outputs:
        writer.write(outputs, folder, model.architecture, matched.tensors, _carried(weights))
    return matched.summary, files


def _carried(weights: Weights) -> dict[str, str]:
    """What an export keeps, so that dsvideo still knows what it was trained on."""
    return {
        key: weights.stored.extras[key]
        for key in ("provenance", "licence", "step", "updates")
        if key in weights.stored.extras
    }
