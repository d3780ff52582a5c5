"""Against `transformers` itself, in both directions."""

import json

import numpy as np
import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file

from dsvideo.cli import main
from dsvideo.data.sampling.clips import view_clips
from dsvideo.data.tools.synthetic import write_motion_videos
from dsvideo.data.video import Video
from dsvideo.errors import UserError
from dsvideo.tasks.pretrain.masks import tube_mask
from dsvideo.weights.load import load_model, open_weights
from tests.weights.tiny import AUTOENCODER, CLASSIFIER, SPEC, assert_same, clips_for, make, randomise, save


def theirs(kind, **changes):
    config = {
        "image_size": 32,
        "patch_size": 8,
        "num_frames": 4,
        "hidden_size": 24,
        "num_hidden_layers": 2,
        "num_attention_heads": 3,
        "intermediate_size": 96,
        "decoder_hidden_size": 16,
        "decoder_num_hidden_layers": 2,
        "decoder_num_attention_heads": 2,
        "decoder_intermediate_size": 64,
        "use_mean_pooling": kind == "ForVideoClassification",
        "id2label": dict(enumerate(CLASSIFIER.classes)),
    }
    return randomise(getattr(transformers, f"VideoMAE{kind}")(transformers.VideoMAEConfig(**config | changes)))


def pixels(clips, mean=(0.485, 0.456, 0.406), std=(0.229, 0.224, 0.225)):
    mean, std = torch.tensor([mean, std])[..., None, None]
    return (clips.transpose(1, 2) / 255 - mean) / std


def assert_close(ours, other):
    torch.testing.assert_close(ours, other, rtol=0, atol=1e-4)


def assert_agree(ours, other):
    clips = clips_for(ours.architecture)
    if ours.architecture.classes:
        assert_close(ours(clips), other(pixels(clips)).logits)
        return
    masks = [tube_mask(np.random.default_rng(seed), ours.architecture.grid, 0.75) for seed in range(3)]
    visible, scored, _ = (torch.from_numpy(np.stack(part)) for part in zip(*masks, strict=True))
    output = other(pixels(clips), torch.zeros(3, 32, dtype=torch.bool).scatter(1, scored, True))
    assert_close(ours.predict(clips, visible, scored), output.logits)
    assert_close(ours(clips, visible, scored).mean(), output.loss)


def export(source, folder):
    return main(["export", "--weights", str(source), "--format", "hf", "--output_dir", str(folder)])


@pytest.mark.parametrize("kind", ["ForPreTraining", "ForVideoClassification"])
@pytest.mark.parametrize("layout", ["whole", "sharded", "bin"])
def test_their_folders_load(tmp_path, kind, layout):
    model = theirs(kind)
    model.save_pretrained(tmp_path, max_shard_size="20KB" if layout == "sharded" else "1GB")
    if layout == "bin":  # with the biases under their other names, query.bias and value.bias
        (tmp_path / "model.safetensors").unlink()
        torch.save(model.state_dict(), tmp_path / "pytorch_model.bin")
    ours = load_model(str(tmp_path), sampling_rate=2)
    assert ours.architecture == (AUTOENCODER if kind == "ForPreTraining" else CLASSIFIER)
    assert_agree(ours, model)


def test_a_model_without_attention_biases(tmp_path):
    model = theirs("ForVideoClassification", qkv_bias=False)
    model.save_pretrained(tmp_path)
    assert_agree(load_model(str(tmp_path)), model)


@pytest.mark.parametrize("without_norm", [True, False])
def test_a_bare_encoder_gives_features_and_is_exported_as_one(tmp_path, without_norm):
    model, clips = theirs("Model", use_mean_pooling=without_norm), clips_for(CLASSIFIER)
    model.save_pretrained(tmp_path)
    tokens = model(pixels(clips)).last_hidden_state
    assert_close(load_model(str(tmp_path)).features(clips), tokens.mean(1))
    assert export(tmp_path, tmp_path / "out") == 0
    again, info = transformers.AutoModel.from_pretrained(tmp_path / "out", output_loading_info=True)
    assert not any(info.values())
    assert_close(again(pixels(clips)).last_hidden_state, tokens)


def test_what_we_cannot_compute_is_not_taken_for_what_we_can(tmp_path):
    theirs("ForPreTraining", decoder_intermediate_size=20).save_pretrained(tmp_path)
    with pytest.warns(UserWarning, match="Its decoder cannot be used: it has another MLP ratio"):
        assert load_model(str(tmp_path)).architecture.head.kind == "none"
    theirs("Model", hidden_act="relu").save_pretrained(tmp_path)
    with pytest.raises(UserError, match='hidden_act "relu"'):
        open_weights(str(tmp_path))


def test_the_converted_small_models_head_count_can_be_corrected(tmp_path):
    theirs("Model", hidden_size=384, num_attention_heads=16, num_hidden_layers=1).save_pretrained(tmp_path)
    weights = open_weights(str(tmp_path))
    assert weights.architecture.encoder.heads == 16
    assert "--encoder_num_heads 6" in weights.notes[0]
    assert load_model(str(tmp_path), encoder_num_heads=6).architecture.encoder.heads == 6


@pytest.mark.parametrize("architecture", [AUTOENCODER, CLASSIFIER.but(sampling="segments", input_size="32x48")])
def test_they_load_our_export(tmp_path, architecture):
    ours = make(architecture)
    assert export(save(tmp_path / "w.safetensors", ours), tmp_path / "hf") == 0
    auto = (
        transformers.AutoModelForVideoClassification if architecture.classes else transformers.AutoModelForPreTraining
    )
    model, info = auto.from_pretrained(tmp_path / "hf", output_loading_info=True)
    assert not any(info.values())
    assert_agree(ours, model)
    frames = list(np.zeros((4, 60, 90, 3), np.uint8))
    processed = transformers.AutoImageProcessor.from_pretrained(tmp_path / "hf")(frames, return_tensors="pt")
    assert processed["pixel_values"].shape[3:] == architecture.clip.input_size
    back = load_model(str(tmp_path / "hf"))
    assert back.architecture == architecture
    assert_same(back, ours)


def test_their_pipeline_gets_our_labels_and_preprocessing(tmp_path):
    ours = make(CLASSIFIER)
    assert export(save(tmp_path / "w.safetensors", ours), tmp_path / "hf") == 0
    write_motion_videos(tmp_path, 1, size=32, frames=4)
    video = str(tmp_path / "down/0000.mp4")
    pipeline = transformers.pipeline("video-classification", str(tmp_path / "hf"), device="cpu")
    clips = torch.from_numpy(view_clips(Video(video), SPEC.but(sampling_rate=1)))
    expected = dict(zip(CLASSIFIER.classes, ours(clips).softmax(1)[0].tolist(), strict=True))
    from_frames = pipeline(clips[0].permute(1, 2, 3, 0).numpy())
    pipeline.video_processor = None  # it needs torchcodec to read a file; the image processor uses PyAV
    for rows in (from_frames, pipeline(video)):
        assert {row["label"]: row["score"] for row in rows} == pytest.approx(expected, abs=1e-4)


def test_an_export_replaces_only_an_earlier_export(tmp_path, capsys):
    source = save(tmp_path / "run/model.safetensors", make(CLASSIFIER))
    (tmp_path / "theirs").mkdir()
    save_file(load_file(source), tmp_path / "theirs/model.safetensors")
    assert export(source, tmp_path / "hf") == export(source, tmp_path / "hf") == 0
    before = {path: path.read_bytes() for path in tmp_path.glob("*/*")}
    for weights, folder in ((source, "run"), (source, "theirs"), (tmp_path / "hf", "hf")):
        assert export(weights, tmp_path / folder) == 2
        assert "another --output_dir" in capsys.readouterr().err
    assert before == {path: path.read_bytes() for path in tmp_path.glob("*/*")}


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize(
    ("kind", "changes"),
    [
        ("ForVideoClassification", {"use_mean_pooling": False}),
        ("ForVideoClassification", {"use_mean_pooling": False, "layer_norm_eps": 0.1}),
        ("ForPreTraining", {"use_mean_pooling": True}),
    ],
)
def test_their_other_settings_give_their_logits_both_ways(tmp_path, kind, changes):
    model = theirs(kind, **changes)
    model.save_pretrained(tmp_path / "theirs")
    ours = load_model(str(tmp_path / "theirs"))
    assert_agree(ours, model)
    assert export(save(tmp_path / "w.safetensors", ours), tmp_path / "hf") == 0
    assert_agree(ours, type(model).from_pretrained(tmp_path / "hf"))


@pytest.mark.parametrize("file", ["preprocessor_config.json", "video_preprocessor_config.json"])
@pytest.mark.parametrize(
    ("processor", "mean", "std"),
    [
        ({"image_mean": [0.1, 0.5, 0.7], "image_std": [0.3, 0.5, 0.9]}, [0.1, 0.5, 0.7], [0.3, 0.5, 0.9]),
        ({"do_normalize": False}, [0.0] * 3, [1.0] * 3),
        ({"rescale_factor": 1 / 127.5, "image_mean": 1, "image_std": 1}, [0.5] * 3, [0.5] * 3),
    ],
)
def test_their_processors_normalisation_is_followed(tmp_path, file, processor, mean, std):
    model, clips = theirs("ForVideoClassification"), clips_for(CLASSIFIER)
    model.save_pretrained(tmp_path)
    fingerprint = open_weights(str(tmp_path)).fingerprint
    (tmp_path / file).write_text(json.dumps(processor))
    assert_close(load_model(str(tmp_path))(clips), model(pixels(clips, mean, std)).logits)
    weights = open_weights(str(tmp_path))
    assert "not with ImageNet's" in weights.notes[0]
    assert weights.fingerprint == fingerprint  # A run that started from them must still recognise them.


@pytest.mark.parametrize(
    "fields",
    [
        {"problem_type": "multi_label_classification", "fps": 12.5},
        {"problem_type": "regression", "target_mean": (40.0, -3.0, 0.0, 1.0), "target_std": (2.0, 0.1, 1.0, 3.0)},
        {"problem_type": "regression", "classes": ("age",), "target_mean": (40.0,), "target_std": (2.0,)},
    ],
)
def test_each_problem_type_gives_the_same_outputs_there_and_back(tmp_path, fields):
    ours, clips = make(CLASSIFIER.but(**fields)), clips_for(CLASSIFIER)
    assert export(save(tmp_path / "w.safetensors", ours), tmp_path / "hf") == 0
    model = transformers.AutoModelForVideoClassification.from_pretrained(tmp_path / "hf")
    assert model.config.problem_type == fields["problem_type"]
    assert_agree(ours, model)
    back = load_model(str(tmp_path / "hf"))
    assert back.architecture == ours.architecture.but(target_mean=(), target_std=())
    assert_close(back(clips), ours(clips))


def test_one_output_without_a_problem_type_is_a_regression(tmp_path):
    theirs("ForVideoClassification", id2label={0: "score"}).save_pretrained(tmp_path)
    assert open_weights(str(tmp_path)).architecture.head.problem_type == "regression"


@pytest.mark.parametrize(
    ("file", "text", "message"),
    [
        ("config.json", '{"a":' + "[" * 100_000 + "]" * 100_000 + "}", "nested too deeply"),
        ("config.json", '{"num_frames":' + "9" * 5000 + "}", "Cannot read"),
        ("config.json", "[]", "the content: Input should"),
        ("config.json", {"num_frames": 10**12}, "num_frames: .* 65536"),
        ("config.json", {"num_frames": 4096, "image_size": 8192}, "more than 1,048,576 tokens"),
        ("config.json", {"num_attention_heads": -3}, "encoder_num_heads: .* 1"),
        ("config.json", {"image_size": [32, 0]}, "_size"),
        ("config.json", {"id2label": [1, 2]}, "id2label: Input should"),
        ("config.json", {"layer_norm_eps": float("nan")}, "layer_norm_eps: Input should"),
        ("config.json", {"problem_type": "ranking"}, "problem_type: Input should"),
        ("config.json", {"dsvideo": {"sampling": ["dense"]}}, "sampling: Input should"),
        ("config.json", {"dsvideo": {"sampling_rate": "-4"}}, "sampling_rate: .* 1"),
        ("config.json", {"dsvideo": {"format_version": 4}}, "newer dsvideo"),
        ("preprocessor_config.json", '{"image_std": [0, 1, 1]}', "image_std"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_an_absurd_config_is_one_clear_error(tmp_path, file, text, message):
    theirs("ForVideoClassification").save_pretrained(tmp_path)
    if isinstance(text, dict):
        text = json.dumps(json.loads((tmp_path / file).read_text()) | text)
    (tmp_path / file).write_text(text)
    with pytest.raises(UserError, match=message):
        load_model(str(tmp_path))
