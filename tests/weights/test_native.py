import torch
from hypothesis import given, settings

from dsvideo.weights.files.native import read_metadata
from dsvideo.weights.load import load_model
from tests.parts.models import architectures
from tests.weights.tiny import assert_same, clips_for, make, save


@settings(max_examples=40)
@given(architectures())
def test_any_model_comes_back_from_its_file(tmp_path, architecture):
    model, clips = make(architecture), clips_for(architecture, 1)
    path = save(tmp_path / "model.safetensors", model)
    assert read_metadata(path)["format_version"] == "3"
    loaded = load_model(path)
    assert loaded.architecture == architecture and not loaded.training
    assert_same(loaded, model)
    assert torch.equal(loaded.features(clips), model.features(clips))
