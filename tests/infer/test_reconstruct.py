from pathlib import Path

import numpy as np
import pytest
import torch
from einops import rearrange
from PIL import Image

from dsvideo.cli import main
from dsvideo.infer.reconstruct import reconstruct
from dsvideo.models.heads.autoencoder import targets
from dsvideo.tasks.pretrain.masks import tube_mask
from tests.weights.tiny import AUTOENCODER, clips_for, make


def test_the_picture_shows_what_the_model_sees_and_the_loss_is_its_own():
    model, clips = make(AUTOENCODER), clips_for(AUTOENCODER, 1)
    result = reconstruct(model, clips[0].numpy(), 0.75, seed=5)
    original, masked, reconstructed = result.clips.values()
    assert np.array_equal(original, clips[0].permute(1, 2, 3, 0))
    shown = (masked != 128).any(axis=-1)
    assert shown.mean() == 0.25
    assert np.array_equal(reconstructed[shown], original[shown])
    assert np.abs(reconstructed[~shown] - original[~shown].astype(float)).mean() > 30
    visible, scored, _ = map(torch.from_numpy, tube_mask(np.random.default_rng(5), AUTOENCODER.grid, 0.75))
    assert result.loss == pytest.approx(model(clips, visible[None], scored[None]).item(), rel=1e-5)
    assert result.zero_loss == pytest.approx(127 / 128, rel=1e-5)  # the deviation is unbiased, of 128 pixels


def test_a_motion_mask_leaves_what_stands_still_dark():
    clip = clips_for(AUTOENCODER, 1)[0].numpy()
    clip[..., :8] = 200
    result = reconstruct(make(AUTOENCODER), clip, 0.9, seed=0, mask_type="motion")
    for name in ("masked", "reconstructed"):
        assert (result.clips[name][:, :, :8] == 50).all()
    assert (result.clips["masked"] == 128).all(axis=-1).any() and "dark patches" in result.caption[-1]


def test_a_perfect_prediction_draws_the_original():
    model = make(AUTOENCODER)
    model.predict = lambda clips, _, hidden: rearrange(
        targets(clips, hidden, AUTOENCODER.encoder), "b n c p -> b n (p c)"
    )
    clips = reconstruct(model, clips_for(AUTOENCODER)[0].numpy(), 0.75, seed=0).clips
    assert np.array_equal(clips["reconstructed"], clips["original"])


@pytest.mark.parametrize(("name", "kind", "frames"), [("a.png", "PNG", 1), ("new/a.gif", "GIF", 4)])
def test_the_command_draws_and_says_what_is_borrowed(autoencoder, motion, capsys, name, kind, frames):
    assert main(["reconstruct", "--weights", autoencoder, "--data_path", str(motion), "--output", name]) == 0
    assert "mean and contrast are taken from the original" in capsys.readouterr().out
    with Image.open(name) as picture:
        assert (picture.format, picture.n_frames) == (kind, frames)


def test_bad_input(autoencoder, classifier, motion, capsys):
    for flags, message in [
        (["--weights", classifier], "has no decoder"),
        (["--output", "a.jpg"], ".png or .gif"),
        (["--mask_ratio", "90"], "less than 1"),
        (["--mask_ratio", "0.01"], "hides none or all of 16 patches"),
    ]:
        assert main(["reconstruct", "--weights", autoencoder, "--data_path", str(motion), *flags]) == 2
        assert message in capsys.readouterr().err


@pytest.mark.parametrize("name", ["a.png", "a.gif"])
def test_only_an_earlier_reconstruction_is_replaced(dsvideo, autoencoder, motion, name):
    words = ("reconstruct", "--weights", autoencoder, "--data_path", motion, "--output", name)
    assert [dsvideo(*words)[0] for _ in range(2)] == [0, 0]
    Image.new("RGB", (4, 4), "white").save(name)
    assert dsvideo(*words)[0] == 2


@pytest.mark.parametrize("name", ["frames/1.png", "frames/new.png"])
def test_no_picture_is_written_among_the_frames_that_are_read(dsvideo, autoencoder, name):
    Path("frames").mkdir()
    for number in range(8):
        Image.new("RGB", (32, 32), (9 * number, 0, 0)).save(f"frames/{number}.png")
    before = {path: path.read_bytes() for path in Path("frames").iterdir()}
    assert dsvideo("reconstruct", "--weights", autoencoder, "--data_path", "frames", "--output", name)[0] == 2
    assert before == {path: path.read_bytes() for path in Path("frames").iterdir()}
