import json
from dataclasses import replace
from pathlib import Path

import pytest
import torch

from dsvideo.weights.files.native import describe, read_architecture, read_metadata
from dsvideo.weights.load import load_model
from tests.weights.tiny import CLASSIFIER, clips_for, make, save

FORMAT_1 = Path(__file__).parents[1] / "runs" / "format_1" / "run" / "model.safetensors"


def test_a_model_without_newer_fields_is_described_as_format_1_did():
    written = describe(read_architecture(FORMAT_1))
    assert written["format_version"] == "1"
    assert written.items() <= read_metadata(FORMAT_1).items()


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
def test_newer_fields_are_stored_as_format_2(fields, tmp_path):
    model = make(replace(CLASSIFIER, **fields))
    path = save(tmp_path / "model.safetensors", model)
    metadata = read_metadata(path)
    assert metadata["format_version"] == "2"
    assert json.loads(metadata["architecture"]).keys() - CLASSIFIER.stored().keys() == fields.keys()
    loaded, clips = load_model(path), clips_for(CLASSIFIER)
    assert loaded.architecture == model.architecture
    assert torch.equal(loaded(clips), model(clips))
