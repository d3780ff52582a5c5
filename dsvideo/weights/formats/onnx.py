"""A model as one ONNX file: uint8 clips in, any batch size, and all that a user of the file needs in its metadata."""

import json
import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from dsvideo.errors import UserError
from dsvideo.models import Model
from dsvideo.models.heads.timeline import tally
from dsvideo.parts import Architecture
from dsvideo.system.outputs import Outputs

FORMAT_VERSION = 1  # of the metadata
_FILE = "model.onnx"
_PRODUCER = "dsvideo"
_OPSET = 18  # The oldest that the exporter writes. Its default changes with torch, and old runtimes refuse new ones.
_MOST_BYTES = 2**31 - 2**26  # A file is one protobuf message, which ends at 2 GiB. The graph needs a little of it.
_TOLERANCE = 1e-3  # of the largest output


class _Deployed(nn.Module):
    """Gives the features, and before them the head's outputs if the model has a head."""

    def __init__(self, model: Model) -> None:
        super().__init__()
        self.model: Any = model

    def forward(self, clips: Tensor) -> tuple[Tensor, ...]:
        if self.model.architecture.head.label_kind == "events":
            steps = self.model.step_features(clips)
            return tally(self.model.cast(steps)), steps
        features = self.model.features(clips)
        if not self.model.architecture.classes:
            return (features,)
        return self.model.in_own_units(self.model.head(features)), features


def files(folder: Path) -> list[Path]:
    missing = [package for package in ("onnx", "onnxruntime", "onnxscript") if find_spec(package) is None]
    if missing:
        raise UserError(f"--format onnx needs {' and '.join(missing)}. Run: pip install 'dsvideo[onnx]'")
    return [folder / _FILE]


def write(outputs: Outputs, folder: Path, model: Model) -> str:
    """Returns how closely ONNX Runtime agrees with PyTorch. Nothing is written unless it does."""
    architecture = model.architecture
    if 4 * architecture.parameters > _MOST_BYTES:
        raise UserError(
            f"This model has {architecture.parameters:,} parameters, and one ONNX file holds 2 GiB, which is about "
            f"{_MOST_BYTES // 4:,}. Use --format hf."
        )
    deployed = _Deployed(model).eval()
    graph = _trace(deployed, architecture)
    graph.producer_name = _PRODUCER
    for key, value in _metadata(architecture).items():
        graph.metadata_props.add(key=key, value=json.dumps(value))
    content = graph.SerializeToString()
    del graph

    difference = _largest_difference(content, deployed, architecture)
    if not difference <= _TOLERANCE:
        raise UserError(
            f"ONNX Runtime's outputs differ from PyTorch's by {difference:.1e} of their scale, so nothing was "
            "written. Try other versions of onnxruntime and onnxscript, or use --format hf."
        )
    with outputs.open(folder / _FILE) as file:
        file.write(content)
    return f"ONNX Runtime agrees with PyTorch to {difference:.1e} of the outputs' scale."


def _trace(deployed: _Deployed, architecture: Architecture) -> Any:
    head_output = "values" if architecture.head.label_kind == "numbers" else "logits"
    with torch.no_grad(), _quietly():
        program = torch.onnx.export(
            deployed,
            (_noise(architecture, 2),),
            input_names=["clips"],
            output_names=[head_output, "features"] if architecture.classes else ["features"],
            dynamic_shapes=({0: torch.export.Dim("batch")},),
            opset_version=_OPSET,
            dynamo=True,
            verbose=False,
        )
    assert program is not None
    graph = program.model_proto
    # The exporter notes on each part where in the source it came from, with the paths of this machine.
    for part in (graph.graph, *graph.graph.node, *graph.graph.value_info):
        part.ClearField("metadata_props")
    return graph


def _largest_difference(content: bytes, deployed: _Deployed, architecture: Architecture) -> float:
    """As a share of each output's scale. It uses another batch size than the trace did, and NaN counts."""
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    session = onnxruntime.InferenceSession(content, options, providers=["CPUExecutionProvider"])
    clips = _noise(architecture, 3)
    with torch.no_grad():
        expected = deployed(clips)
    pairs = zip(session.run(None, {"clips": clips.numpy()}), expected, strict=True)
    shares = [
        (torch.from_numpy(theirs) - ours).abs().max() / ours.abs().max().clamp(min=1e-12) for theirs, ours in pairs
    ]
    return torch.stack(shares).max().item()


def _metadata(architecture: Architecture) -> dict[str, Any]:
    settings = {"classes": [], "problem_type": "single_label_classification"} | architecture.settings
    names = (*architecture.clip.settings, "keep_tokens", "classes", "problem_type")
    return {"format_version": FORMAT_VERSION, **{name: settings[name] for name in names}}


def _noise(architecture: Architecture, count: int) -> Tensor:
    shape = (count, 3, architecture.clip.num_frames, *architecture.clip.input_size)
    return torch.randint(256, shape, dtype=torch.uint8, generator=torch.Generator().manual_seed(count))


@contextmanager
def _quietly() -> Iterator[None]:
    """The exporter warns about its own internals. Whether its result is right is checked afterwards."""
    logger = logging.getLogger("torch.onnx")
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logger.setLevel(level)
