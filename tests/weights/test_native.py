import pytest
import torch

from dsvideo.weights.files.native import read_metadata
from dsvideo.weights.load import load_model
from tests.weights.tiny import CLASSIFIER, clips_for, make, save


@pytest.mark.parametrize(
    "fields",
    [
        {"fps": 12.5, "keep_tokens": 0.6},
        {"pooling": "attentive"},
        {"pooling": "first", "problem_type": "multi_label_classification"},
        {"problem_type": "regression", "target_mean": (1.0, 2.0, 3.0, 4.0), "target_std": (9.0, 8.0, 7.0, 6.0)},
        {"positions": "learnt"},
        {"positions": "separable", "norm_eps": 1e-12, "norm_before_pooling": True},
    ],
)
def test_every_setting_is_stored(fields, tmp_path):
    model = make(CLASSIFIER.but(**fields))
    path = save(tmp_path / "model.safetensors", model)
    assert read_metadata(path)["format_version"] == "3"
    loaded, clips = load_model(path), clips_for(CLASSIFIER)
    assert loaded.architecture == model.architecture
    assert torch.equal(loaded(clips), model(clips))
