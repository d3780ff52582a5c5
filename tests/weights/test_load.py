import os
import shutil

import pytest
import torch
from safetensors.torch import load_file, save_file

from dsvideo.errors import UserError
from dsvideo.parts import Architecture, PixelDecoder
from dsvideo.settings.models import SIZES
from dsvideo.weights.files.stored import Lazy, Stored, bare
from dsvideo.weights.fit.shapes import infer_architecture
from dsvideo.weights.load import fill, load_model, match, open_weights
from tests.weights.tiny import AUTOENCODER, CLASSIFIER, assert_same, clips_for, make, save, shapes_of

HEADS = {"encoder_num_heads": 3, "decoder_num_heads": 2}


def matched(tmp_path, source, target):
    """The stored values, the match, and the names that it leaves to be made."""
    model = make(source)
    result = match(open_weights(save(tmp_path / "w.safetensors", model)), target, shapes_of(target))
    return model.state_dict(), result, {name for name in shapes_of(target) if result.get(name) is None}


def test_the_reference_classifier_gives_the_original_logits(shared):
    batch = load_file(shared / "reference/batch.safetensors")
    model = load_model(shared / "reference/finetune_start.safetensors", encoder_num_heads=2, input_size=48)
    assert model.architecture.classes == tuple("01234")
    torch.testing.assert_close(model(batch["clips"]), batch["first_logits"].float(), rtol=0, atol=1e-5)
    torch.testing.assert_close(model.features(batch["clips"]), batch["first_features"].float())


def test_the_reference_autoencoder_gives_the_original_prediction(shared):
    batch = load_file(shared / "reference/batch.safetensors")
    path = shared / "reference/pretrain_start.safetensors"
    model = load_model(path, encoder_num_heads=2, decoder_num_heads=2, input_size=48)
    hidden = batch["hidden"][0, 0]
    prediction = model.predict(batch["clips"][:1], (~hidden).nonzero().T, hidden.nonzero().T)
    torch.testing.assert_close(prediction.flatten(), batch["first_prediction"].float().flatten())


@pytest.mark.parametrize("size", ["small", "base", "large", "huge", "giant"])
def test_published_sizes_are_known_by_their_shapes(size):
    architecture = Architecture.of(SIZES[size], PixelDecoder)
    tensors = {bare(name): Lazy(tuple(shape), None) for name, shape in shapes_of(architecture).items()}
    assert infer_architecture("w", Stored(tensors), {}) == architecture
    for_another_width = {"decoder_embed_dim": 64, "decoder_num_heads": 1}
    assert infer_architecture("w", Stored(tensors), for_another_width) == architecture


def test_head_counts_are_asked_for_when_needed_and_never_guessed(tmp_path):
    path = str(tmp_path / "plain.safetensors")
    save_file(make(AUTOENCODER).state_dict(), path)
    with pytest.raises(UserError, match="Give --encoder_num_heads"):
        open_weights(path)
    weights = open_weights(path, {"encoder_num_heads": 3, "num_frames": None})
    assert match(weights, CLASSIFIER, shapes_of(CLASSIFIER)).get("blocks.0.attn.q_bias") is not None
    with pytest.raises(UserError, match="Give --decoder_num_heads"):
        match(weights, AUTOENCODER, shapes_of(AUTOENCODER))
    assert_same(load_model(path, **HEADS), make(AUTOENCODER))


def test_autoencoder_to_classifier(tmp_path):
    state, result, made = matched(tmp_path, AUTOENCODER, CLASSIFIER)
    assert made == {"fc_norm.weight", "fc_norm.bias", "head.weight", "head.bias"}
    for name in shapes_of(CLASSIFIER).keys() - made:
        assert torch.equal(result.get(name), state[f"encoder.{name}"])
    assert "Dropped: decoder, encoder_to_decoder, mask_token, norm. Newly made: fc_norm, head." in result.summary


def test_classifier_to_autoencoder(tmp_path):
    _, result, made = matched(tmp_path, CLASSIFIER, AUTOENCODER)
    assert made == {n for n in shapes_of(AUTOENCODER) if not n.startswith(("encoder.blocks", "encoder.patch"))}
    assert "Dropped: fc_norm, head." in result.summary


@pytest.mark.parametrize("change", [{"decoder_depth": 1}, {"decoder_embed_dim": 8}, {"decoder_num_heads": 4}])
def test_another_decoder_is_made_whole(tmp_path, change):
    target = AUTOENCODER.but(**change)
    _, result, made = matched(tmp_path, AUTOENCODER, target)
    assert made == {name for name in shapes_of(target) if not name.startswith("encoder.")}
    assert f"Its decoder 16 x 2 is not this one, as it has {next(iter(change))}" in result.summary


def test_the_head_follows_the_class_names(tmp_path):
    state, result, made = matched(tmp_path, CLASSIFIER, CLASSIFIER.but(classes=CLASSIFIER.classes[::-1]))
    assert not made
    assert torch.equal(result.get("head.weight"), state["head.weight"].flip(0))
    assert torch.equal(result.get("head.bias"), state["head.bias"].flip(0))
    *_, made = matched(tmp_path, CLASSIFIER, CLASSIFIER.but(classes=tuple("abcd")))
    assert made == {"head.weight", "head.bias"}


def test_a_head_without_names_is_kept_for_as_many_classes(tmp_path):
    save_file(make(CLASSIFIER).state_dict(), tmp_path / "plain.safetensors")
    weights = open_weights(str(tmp_path), HEADS)
    for classes, kept in (("abcd", True), ("abc", False)):
        target = CLASSIFIER.but(classes=tuple(classes))
        assert (match(weights, target, shapes_of(target)).get("head.bias") is not None) == kept


def test_a_classifier_without_its_head_gives_the_same_features(tmp_path):
    model, clips = make(CLASSIFIER), clips_for(CLASSIFIER)
    save_file({k: v for k, v in model.state_dict().items() if "head" not in k}, tmp_path / "w.safetensors")
    loaded = load_model(str(tmp_path), encoder_num_heads=3, num_frames=4, input_size=32)
    assert not loaded.architecture.classes
    assert torch.equal(loaded.features(clips), model.features(clips))


def test_another_clip_shape_gets_the_table_of_its_own_grid(tmp_path):
    larger = CLASSIFIER.but(num_frames=8, input_size=48)
    loaded = load_model(save(tmp_path / "w.safetensors", make(CLASSIFIER)), num_frames=8, input_size=48)
    assert torch.equal(loaded(clips_for(larger)), make(larger)(clips_for(larger)))


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("encoder_embed_dim", 48),
        ("encoder_depth", 1),
        ("encoder_depth", 3),
        ("encoder_num_heads", 2),
        ("patch_size", 16),
        ("mlp_ratio", 2.0),
    ],
)
def test_another_encoder_is_an_error_with_the_flag(tmp_path, name, value):
    with pytest.raises(UserError, match=f"--{name} {AUTOENCODER.settings[name]}"):
        matched(tmp_path, AUTOENCODER, CLASSIFIER.but(**{name: value}))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"blocks.1.attn.proj.bias": None}, "lacks blocks.1.attn.proj.bias"),
        ({"blocks.1.mlp.fc2.bias": torch.zeros(1)}, "wrong shape for blocks.1.mlp.fc2.bias"),
        ({"blocks.0.gamma_1": torch.ones(24)}, "parts that VideoMAE lacks: blocks.0.gamma_1"),
        ({"head.bias": torch.full((4,), torch.nan)}, "NaN or infinity in head.bias"),
        ({"patch_embed.proj.weight": torch.zeros(24, 3, 8, 8)}, "is not a VideoMAE"),
    ],
)
def test_a_file_that_does_not_add_up_is_refused(tmp_path, change, message):
    state = {name: value for name, value in (make(CLASSIFIER).state_dict() | change).items() if value is not None}
    save_file(state, tmp_path / "w.safetensors")
    with pytest.raises(UserError, match=message):
        load_model(str(tmp_path), encoder_num_heads=3)


def test_the_fingerprint_follows_content_not_path_or_format(tmp_path):
    model = make(CLASSIFIER)
    first = open_weights(save(tmp_path / "a.safetensors", model)).fingerprint
    torch.save({"model": model.state_dict()}, tmp_path / "b.pth")
    assert open_weights(str(tmp_path / "b.pth"), HEADS).fingerprint == first
    model.head.bias.data[2] += 1e-3
    assert open_weights(save(tmp_path / "a.safetensors", model)).fingerprint != first


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("runs/frist", r"does not exist\. Did you mean first\?"),
        ("elsewhere/model.pth", "does not exist"),
        ("./elsewhere/run", "does not exist"),
        ("runs/first", "such as runs/first/checkpoints/8/model.safetensors"),
        ("cut.safetensors", "not a whole safetensors file"),
        ("pointer.safetensors", "git lfs pull"),
        ("", "empty"),
    ],
)
def test_a_wrong_path_says_what_is_wrong(tmp_path, monkeypatch, source, message):
    monkeypatch.chdir(tmp_path)
    whole = tmp_path / "runs/first/checkpoints/8/model.safetensors"
    save(whole, make(CLASSIFIER))
    (tmp_path / "cut.safetensors").write_bytes(whole.read_bytes()[:-100])
    (tmp_path / "pointer.safetensors").write_text("version https://git-lfs.github.com/spec/v1\n")
    with pytest.raises(UserError, match=message):
        open_weights(source)


def test_a_hub_name_is_found_in_the_hub_cache(tmp_path, monkeypatch):
    from huggingface_hub import constants

    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    repository, commit = tmp_path / "models--someone--tiny", "1" * 40
    save(repository / "snapshots" / commit / "model.safetensors", make(CLASSIFIER))
    (repository / "refs").mkdir()
    (repository / "refs/main").write_text(commit)
    assert open_weights("someone/tiny").architecture == CLASSIFIER
    shutil.rmtree(repository)
    with pytest.raises(UserError, match="Unset HF_HUB_OFFLINE"):
        open_weights("someone/tiny")


def test_a_folder_whose_name_is_not_utf8(tmp_path):
    folder, model = tmp_path / os.fsdecode(b"caf\xe9"), make(CLASSIFIER)
    assert_same(load_model(save(folder / "model.safetensors", model)), model)
    with (folder / "w.pth").open("wb") as file:
        torch.save(model.state_dict(), file)
    assert_same(load_model(folder / "w.pth", **HEADS), model)


@pytest.mark.parametrize(
    ("change", "is_kept"),
    [({"pooling": "attentive"}, True), ({"pooling": "first"}, False), ({"problem_type": "regression"}, False)],
)
def test_a_head_is_kept_only_where_it_means_the_same(tmp_path, change, is_kept):
    _, result, made = matched(tmp_path, CLASSIFIER, CLASSIFIER.but(**change))
    assert ("head.weight" not in made) == is_kept
    assert ("Its head was trained" not in result.summary) == is_kept


def test_a_regression_head_gives_the_same_answers_under_another_standardisation(tmp_path):
    trained = CLASSIFIER.but(problem_type="regression", classes=("a", "b"), target_mean=(9, 1), target_std=(3, 2))
    target = trained.but(classes=("b", "a"), target_mean=(0.5, 12), target_std=(1, 5))
    model, clips = fill(make(target, seed=1), matched(tmp_path, trained, target)[1]), clips_for(trained)
    torch.testing.assert_close(model(clips).flip(1), make(trained)(clips))


class CosineHead(torch.nn.Linear):
    """It has the names and the shapes of the linear head, and another meaning."""

    def forward(self, features):
        return super().forward(features / features.norm(dim=1, keepdim=True))


@pytest.mark.parametrize(
    ("name", "new_head"),
    [
        ("CosineHead", lambda: CosineHead(24, 4)),
        ("Sequential", lambda: torch.nn.Sequential(torch.nn.Linear(24, 8), torch.nn.Linear(8, 4))),
        ("Linear", lambda: torch.nn.Linear(24, 3)),
    ],
)
def test_a_users_own_head_is_never_taken_for_the_linear_one(tmp_path, name, new_head):
    model, clips = make(CLASSIFIER.but(custom_head=name)), clips_for(CLASSIFIER)
    model.head = new_head()
    path = save(tmp_path / "w.safetensors", model)
    with pytest.warns(UserWarning, match="Its head is a module of your own"):
        headless = load_model(path)
    assert torch.equal(headless.features(clips), model.features(clips))
    with pytest.raises(UserError, match="loaded without a head"):
        headless(clips)
    assert match(open_weights(path), CLASSIFIER, shapes_of(CLASSIFIER)).get("head.weight") is None
    assert torch.equal(load_model(path, head=new_head())(clips), model(clips))
    with pytest.raises(UserError, match="not those in"):
        load_model(path, head=torch.nn.Linear(24, 7))
