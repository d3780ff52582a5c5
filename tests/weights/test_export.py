"""What all formats of `dsvideo export` share, and the ONNX format."""

import json
import resource
import runpy
import shutil
import sys
from pathlib import Path

import pytest
import torch

from dsvideo import read_clip
from dsvideo.data.tools.synthetic import write_motion_videos
from dsvideo.weights.load import load_model
from tests.weights.tiny import AUTOENCODER, CLASSIFIER, clips_for, make, save

ROOT = Path(__file__).parents[2]
SHALLOW = CLASSIFIER.but(encoder_depth=1, input_size="32x48")
FROM_AN_IMAGE_MODEL = SHALLOW.but(positions="separable", norm_before_pooling=True, pooling="attentive")
REGRESSION = {"problem_type": "regression", "target_mean": (40.0, -3.0, 0.0, 1.0), "target_std": (2.0, 0.1, 1.0, 3.0)}


@pytest.fixture
def export(dsvideo, tmp_path):
    def run(model, format):
        source = model if isinstance(model, Path) else save(tmp_path / "w.safetensors", model)
        return dsvideo("export", "--weights", source, "--format", format, "--output_dir", tmp_path / "out")

    return run


@pytest.mark.parametrize("format", ["hf", "videomae"])
def test_a_format_says_what_it_cannot_hold(export, tmp_path, format):
    status, output = export(make(FROM_AN_IMAGE_MODEL), format)
    assert status == 2
    assert "cannot hold learnt positions or attentive pooling or a norm before the pooling" in output
    assert not (tmp_path / "out").exists()


def test_the_originals_format_answers_in_the_targets_own_units(export, tmp_path):
    model, clips = make(SHALLOW.but(**REGRESSION)), clips_for(SHALLOW)
    assert export(model, "videomae")[0] == 0
    back = load_model(tmp_path / "out")
    assert back.architecture.head.problem_type == "regression"
    torch.testing.assert_close(back(clips, standardised=True), model(clips))


@pytest.mark.parametrize("format", ["hf", "videomae"])
def test_a_full_disk_is_one_message_and_keeps_the_earlier_export(export, tmp_path, format):
    assert export(make(CLASSIFIER), format)[0] == 0
    before = {path: path.read_bytes() for path in (tmp_path / "out").iterdir()}
    source = Path(save(tmp_path / "other.safetensors", make(CLASSIFIER, seed=1)))
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, limits[1]))
    try:
        status, output = export(source, format)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert status == 2
    assert "Free some space" in output
    assert before == {path: path.read_bytes() for path in (tmp_path / "out").iterdir()}


@pytest.mark.parametrize("folder", [".", "checkpoints/step-00000003"])
def test_weights_are_held_against_their_checkpoints_checksum(export, tmp_path, folder):
    shutil.copytree(ROOT / "tests/runs/format_1/run", tmp_path / "run")
    source = tmp_path / "run" / folder
    assert export(source, "hf")[0] == 0
    content = bytearray((source / "model.safetensors").read_bytes())
    content[-4] ^= 1
    (source / "model.safetensors").write_bytes(content)
    status, output = export(source, "hf")
    assert status == 2
    assert "is damaged: its checksum" in output


def session_of(path):
    onnxruntime = pytest.importorskip("onnxruntime")
    return onnxruntime.InferenceSession(path)


@pytest.mark.parametrize(
    "architecture",
    [FROM_AN_IMAGE_MODEL.but(**REGRESSION, fps=10.0, keep_tokens=0.6), AUTOENCODER.but(encoder_depth=1)],
)
def test_onnx_gives_our_outputs_at_any_batch_size(export, tmp_path, architecture):
    pytest.importorskip("onnxscript")
    import onnx

    model = make(architecture)
    status, output = export(model, "onnx")
    assert status == 0, output
    session = session_of(tmp_path / "out/model.onnx")
    for count in (1, 5):
        clips = clips_for(architecture, count)
        outputs = [torch.from_numpy(array) for array in session.run(None, {"clips": clips.numpy()})]
        expected = [model(clips), model.features(clips)] if architecture.classes else [model.features(clips)]
        torch.testing.assert_close(outputs, expected, rtol=1e-4, atol=1e-4)
    metadata = {key: json.loads(text) for key, text in session.get_modelmeta().custom_metadata_map.items()}
    assert (metadata["classes"], metadata["fps"]) == (list(architecture.classes), architecture.clip.fps)
    assert str(ROOT).encode() not in (tmp_path / "out/model.onnx").read_bytes()
    assert [(opset.domain, opset.version) for opset in onnx.load(tmp_path / "out/model.onnx").opset_import] == [
        ("", 18)
    ]


def test_the_onnx_example_agrees_with_dsvideo_and_a_wrong_export_replaces_nothing(
    export, tmp_path, monkeypatch, capsys
):
    pytest.importorskip("onnxscript")
    model, file = make(SHALLOW), tmp_path / "out/model.onnx"
    assert export(model, "onnx")[0] == 0
    write_motion_videos(tmp_path, 1, size=64, frames=20)
    video = tmp_path / "down/0000.mp4"
    monkeypatch.setattr(sys, "argv", ["run_onnx.py", str(file), str(video)])
    runpy.run_path(ROOT / "examples/run_onnx.py", run_name="__main__")
    printed = {
        name: float(value) for name, value in (line.split(": ") for line in capsys.readouterr().out.splitlines())
    }
    expected = model(read_clip(video, model)[None]).softmax(dim=1)[0].tolist()
    assert printed == pytest.approx(dict(zip(SHALLOW.classes, expected, strict=True)), abs=0.005)

    # This model does something else while it is traced than afterwards.
    before = file.read_bytes()
    monkeypatch.setattr(
        "dsvideo.models.heads.pooling.MeanPool.forward", lambda _, tokens: tokens[:, int(torch.compiler.is_compiling())]
    )
    status, output = export(model, "onnx")
    assert status == 2
    assert "differ from PyTorch's" in output
    assert file.read_bytes() == before
