"""Pretraining from a teacher. Any split, the plan and the card are tested beside the other tasks."""

import shutil
from unittest import mock

import pytest
import torch
import torch.nn.functional as F
from safetensors.torch import load_file, save_file
from timm.models import VisionTransformer

from benchmarks.acceptance.updates import TOLERANCES
from benchmarks.counting import Counter, flop_counter
from benchmarks.harness import CPU, noise_batch, plan_for, start_encoder, task_of
from benchmarks.tiny import random_weights
from dsvideo import UserError, finetune, load_model, pretrain, read_clip
from dsvideo.data.tools.synthetic import write_recordings
from dsvideo.engine.trial import _timed_step
from dsvideo.models.encoder import TokenEncoder
from dsvideo.parts import Head
from dsvideo.tasks.distil.task import DistillingTask
from dsvideo.tasks.frozen import FrozenEncoder
from tests.train.runs import TINY, column, flags, launcher, metrics, run
from tests.weights.test_vjepa2 import their_tokens, tiny_vjepa2
from tests.weights.tiny import AUTOENCODER, CLASSIFIER, make, randomise, save

pytestmark = pytest.mark.filterwarnings("ignore:.*image.safetensors")
SIZES = ("small", "base", "large", "huge")


@pytest.fixture(scope="module")
def teachers(tmp_path_factory):
    """The paths of a teacher of each kind. All are of another width than the student's 16."""
    folder = tmp_path_factory.mktemp("teachers")
    tiny_vjepa2(folder / "vjepa2", num_hidden_layers=4, patch_size=16)
    image_model = VisionTransformer(img_size=42, patch_size=14, embed_dim=384, depth=1, num_heads=6, mlp_ratio=1)
    save_file(randomise(image_model).state_dict(), folder / "image.safetensors")
    ours = {
        "autoencoder": AUTOENCODER,
        "classifier": CLASSIFIER.but(keep_tokens=0.5),
        "long tokens": CLASSIFIER.but(tubelet_size=4, num_frames=8),
    }
    paths = {name: save(folder / f"{name}.safetensors", make(model)) for name, model in ours.items()}
    return paths | {"vjepa2": str(folder / "vjepa2"), "image": str(folder / "image.safetensors")}


@pytest.fixture(scope="module")
def distil(videos):
    def train(folder, teacher, **settings):
        settings = TINY | {"data_path": videos / "train", "epochs": 2, "teacher": teacher} | settings
        return pretrain(**settings, output_dir=folder)

    return train


@pytest.fixture(scope="module")
def student(distil, teachers, tmp_path_factory):
    return distil(tmp_path_factory.mktemp("student"), teachers["vjepa2"])


def plain_losses(student, projection, clips, visible, tokens):
    predicted = F.linear(TokenEncoder.forward(student, clips, visible), *projection)
    wanted = torch.stack([row[numbers] for row, numbers in zip(tokens.double(), visible, strict=True)])
    wanted = (wanted - wanted.mean(2, keepdim=True)) / (wanted.var(2, correction=0, keepdim=True) + 1e-5).sqrt()
    return (predicted - wanted).square().mean(dim=(1, 2))


@pytest.mark.parametrize("mask_type", ["tube", "random", "motion"])
def test_the_loss_and_its_gradient_are_the_plain_ones_and_hidden_pixels_change_neither(teachers, mask_type):
    plan = plan_for(**TINY | {"teacher": teachers["vjepa2"], "mask_type": mask_type})
    task, batch = task_of(plan), noise_batch(plan, 5)
    batch["tokens"].normal_(3, 7)
    model, factors = task.build_model(), torch.rand(5)
    model.load_state_dict(random_weights(plan))
    visible, _ = task.masks(batch)
    losses = task.losses(model, batch)
    gradients = torch.autograd.grad(losses @ factors, list(model.parameters()))

    seen = torch.zeros(5, 32).scatter(1, visible, 1).view(5, 1, 2, 4, 4)
    clips = batch["clips"] * F.interpolate(seen, (4, 32, 32)).byte()
    expected = plain_losses(model, model.projection.parameters(), clips, visible, batch["tokens"]).float()
    assert visible.shape == (5, 8)
    torch.testing.assert_close(losses, expected)
    torch.testing.assert_close(gradients, torch.autograd.grad(expected @ factors, list(model.parameters())))


def vjepa2_tokens(path, clips):
    import transformers

    model = transformers.AutoModel.from_pretrained(path, crop_size=clips.shape[-1])
    model.encoder.layer = model.encoder.layer[:3]
    return their_tokens(model, clips)


# For each teacher: its patch size, what it makes of whole clips by itself, and settings of the student.
LESSONS = {
    "vjepa2": (16, vjepa2_tokens, {"patch_size": 14, "input_size": 42, "mask_type": "random", "drop_path": 0.2}),
    "image": (
        14,
        lambda path, clips: load_model(path, **clip_of(clips))(clips),
        {"patch_size": 16, "input_size": "32x64", "decoder_mask_ratio": 0.5, "num_frames": 8},
    ),
    "autoencoder": (8, lambda path, clips: load_model(path).encoder(clips), {"mask_type": "motion", "num_sample": 2}),
    "classifier": (8, lambda path, clips: load_model(path, keep_tokens=1).tokens(clips), {"encoder_depth": 3}),
    "student": (8, lambda path, clips: load_model(path)(clips), {"encoder_embed_dim": 24}),
}


def clip_of(clips):
    return {"num_frames": clips.shape[2], "input_size": tuple(clips.shape[3:])}


@pytest.mark.parametrize("kind", LESSONS)
def test_a_student_is_shown_what_any_teacher_makes_of_the_same_clip(distil, teachers, student, tmp_path, kind):
    patch, tokens_of, settings = LESSONS[kind]
    teacher = teachers.get(kind, student)
    with mock.patch.object(DistillingTask, "losses", autospec=True, side_effect=DistillingTask.losses) as losses:
        distil(tmp_path, teacher, max_steps=1, **settings)
    task, _, batch = losses.call_args.args
    size = [side * patch for side in task.architecture.grid[1:]]
    frames = F.interpolate(batch["clips"].flatten(0, 1).float(), size, mode="bilinear", antialias=True)
    with torch.no_grad():
        expected = tokens_of(teacher, frames.round().byte().unflatten(0, (-1, 3)))
    torch.testing.assert_close(batch["tokens"].float(), expected, rtol=1e-3, atol=1e-3)
    assert not any(value.requires_grad or value.grad is not None for value in task.encoder._model.parameters())


def test_no_file_holds_the_teacher_and_only_checkpoints_hold_the_projection(student):
    model = load_model(student)
    names = {name for name, _ in model.named_parameters()}
    assert type(model.architecture.head) is Head and model.architecture.encoder.width == 16
    assert load_file(student / "model.safetensors").keys() == names
    others = list(student.glob("checkpoints/**/*.safetensors"))
    assert len(others) == 3
    assert all(load_file(path).keys() == names | {"projection.weight", "projection.bias"} for path in others)
    torch.testing.assert_close(load_model(others[0].parent).state_dict(), model.state_dict())


@pytest.mark.parametrize(
    ("teacher", "settings", "advice"),
    [
        ("autoencoder", {"input_size": 48}, "--input_size 32"),
        ("autoencoder", {"patch_size": 14, "input_size": "28x42", "num_frames": 8}, "--num_frames 4 --input_size 56"),
        ("long tokens", {"num_frames": 6}, "--tubelet_size 4 --num_frames 4"),
        ("vjepa2", {"tubelet_size": 1, "num_frames": 1}, "--tubelet_size 2 --num_frames 2"),
    ],
)
def test_a_grid_that_cannot_be_matched_is_refused_with_sizes_that_work(
    dsvideo, videos, teachers, tmp_path, teacher, settings, advice
):
    words = flags(data_path=videos / "train", output_dir=tmp_path, teacher=teachers[teacher], max_steps=1, **settings)
    for command in ("plan", "pretrain"):
        status, said = dsvideo(command, *words)
        assert status == 2 and f"Give {advice}, or another teacher." in said
    assert dsvideo("pretrain", *words, *advice.split())[0] == 0


@pytest.mark.parametrize(
    ("teacher", "settings", "message"),
    [
        ("autoencoder", {"teacher_depth": 1}, "cannot teach with 1 of its 2 blocks"),
        ("vjepa2", {"teacher_depth": 5}, "cannot teach with 5 of its 4 blocks"),
        ("vjepa2", {"multigrid": True}, "Leave out --multigrid"),
        ("", {}, "--teacher  is not valid"),
        ("./nowhere", {}, "The teacher: .*nowhere"),
    ],
)
def test_what_cannot_teach_is_refused_before_anything_is_written(
    distil, teachers, tmp_path, teacher, settings, message
):
    with pytest.raises(UserError, match=message):
        distil(tmp_path / "run", teachers.get(teacher, teacher), **settings)
    assert not list(tmp_path.glob("run/*"))


def test_a_teacher_whose_heads_are_unknown_teaches_once_it_is_exported(dsvideo, distil, tmp_path):
    torch.save({"model": make(AUTOENCODER).encoder.state_dict()}, tmp_path / "bare.pth")
    with pytest.raises(UserError, match=r"--encoder_num_heads.*give it to `dsvideo export`"):
        distil(tmp_path / "run", tmp_path / "bare.pth")
    shape = ["--encoder_num_heads", 3, "--input_size", 32]
    assert dsvideo("export", "--weights", tmp_path / "bare.pth", *shape, "--output_dir", tmp_path / "hf")[0] == 0
    distil(tmp_path / "run", tmp_path / "hf", max_steps=1)


@pytest.mark.parametrize("start", ["autoencoder", "vjepa2"])
def test_a_student_starts_from_given_weights_and_takes_their_shape(teachers, videos, tmp_path, start):
    settings = {"teacher": teachers["image"], "finetune": teachers[start], "num_frames": 4, "input_size": 32}
    settings |= {"global_batch": 2, "lr": 0, "min_lr": 0, "max_steps": 1, "num_workers": 0, "precision": "fp32"}
    ours = load_model(pretrain("distil", data_path=videos / "train", output_dir=tmp_path, **settings))
    theirs = load_model(teachers[start])
    torch.testing.assert_close(ours.state_dict(), getattr(theirs, "encoder", theirs).state_dict(), rtol=0, atol=0)


def test_a_run_goes_on_exactly_with_a_moved_teacher_and_not_with_another(distil, teachers, student, tmp_path):
    first = shutil.copytree(teachers["vjepa2"], tmp_path / "first")
    folder = distil(tmp_path / "run", first, max_steps=2)
    moved = first.rename(tmp_path / "moved")
    shutil.copytree(moved, first)
    tensors = load_file(first / "model.safetensors")
    tensors["encoder.layer.1.mlp.fc2.bias"] += 0.01
    save_file(tensors, first / "model.safetensors")
    with pytest.raises(UserError, match="the teacher is another"):
        distil(folder, first)
    with pytest.raises(UserError, match="teacher_depth"):
        distil(folder, moved, teacher_depth=4)
    with pytest.raises(UserError, match=r"another model.*the teacher is another"):
        distil(folder, teachers["autoencoder"], allow_changes=True)

    pretrain(folder / "config.yaml", teacher=moved, max_steps=None, output_dir=folder)
    assert column(folder, "loss") == column(student, "loss")
    torch.testing.assert_close(*(load_model(run).state_dict() for run in (folder, student)), rtol=0, atol=0)


def test_views_that_repeat_are_encoded_once_and_the_cache_changes_no_number(distil, teachers, videos, tmp_path):
    def train(name, **settings):
        with mock.patch.object(FrozenEncoder, "_encode", autospec=True, side_effect=FrozenEncoder._encode) as encode:
            settings = {"fixed_views": 2, "val_path": videos / "val", "epochs": 3} | settings
            rows = metrics(distil(tmp_path / name, teachers["vjepa2"], **settings))
        return encode.call_count, [(row["loss"], row["grad_norm"], row.get("val_loss")) for row in rows]

    (first, numbers), full, without = train("empty"), train("full"), train("none", cache_size=0)
    assert first == 2 * 12 + 6 and full == (0, numbers) and without == (3 * 10 + 6, numbers)
    assert train("other masks", mask_type="motion", seed=1, encoder_embed_dim=32, max_steps=1)[0] == 0
    assert train("other blocks", teacher_depth=2, max_steps=1)[0] == first


@pytest.mark.parametrize(("precision", "dtype"), [("bf16", torch.bfloat16), ("fp16", torch.float16)])
def test_half_precision_halves_the_teacher_and_follows_fp32(distil, teachers, student, tmp_path, precision, dtype):
    with mock.patch.object(FrozenEncoder, "_encode", autospec=True, side_effect=FrozenEncoder._encode) as encode:
        distil(tmp_path, teachers["vjepa2"], precision=precision)
    assert {value.dtype for value in encode.call_args.args[0]._model.parameters()} == {dtype}
    for key in ("loss", "grad_norm"):
        assert column(tmp_path, key) == pytest.approx(column(student, key), rel=TOLERANCES[precision][key])


@pytest.mark.parametrize("size", SIZES)
def test_any_student_of_vjepa2_is_planned_for_12_gb_and_up_to_large_without_offloading(size):
    plan = plan_for("distil", model=size, gpu_memory=12 * 10**9)
    assert plan.fits and (size == "huge" or not plan.layout.offload_optimizer)
    assert "frozen teacher 1024 x 18" in str(plan.workload)
    teacher = plan.workload.outside.parameters
    assert 2 * teacher < plan.memory.gpu["encoder"] < 2.2 * teacher  # half precision, and one clip's work
    assert plan.workload.trained_parameters == plan.architecture.parameters + 1024 * (
        plan.architecture.encoder.width + 1
    )


@pytest.mark.parametrize(("teacher", "patch"), [("vjepa2", 16), ("vjepa2", 8), ("autoencoder", 8), ("autoencoder", 16)])
def test_the_plan_has_room_for_the_teacher_and_for_resizing_its_clip(teachers, teacher, patch):
    plan = plan_for("demo", teacher=teachers[teacher], num_frames=4, patch_size=patch, input_size=4 * patch)
    with Counter() as counter:
        encode = start_encoder(plan, CPU)
        counter.peak = 0  # It is loaded before the engine starts.
        encode()
    assert counter.peak <= plan.memory.gpu["encoder"] <= 1.1 * counter.peak


@pytest.mark.parametrize(("views", "epochs", "timed"), [(None, 4, "both"), (1, 100, "student"), (8, 1, "teacher")])
def test_a_trial_times_what_the_run_spends_its_time_on(teachers, views, epochs, timed):
    plan = plan_for(**TINY | {"teacher": teachers["vjepa2"], "fixed_views": views, "epochs": epochs})
    step, flops = _timed_step(task_of(plan), plan, CPU)
    with flop_counter() as counter:
        step()
    assert counter.get_total_flops() == flops
    assert flops == (plan.workload.outside_flops if timed == "teacher" else 5 * plan.workload.flops())
    assert (flops > 5 * plan.workload.outside_flops) == (timed == "both")


def test_the_whole_command_learns_while_the_probe_watches(teachers, videos, tmp_path):
    probe = tmp_path / "probe.csv"
    probe.write_text("".join(f"{path},{path.parent.name}\n" for path in sorted(videos.rglob("*.mp4"))))
    smaller = {"encoder_num_heads": 2, "encoder_depth": 1, "input_size": 32, "mask_ratio": 0.5, "lr": 0.5}
    words = flags(recipe="distil", data_path=videos, teacher=teachers["vjepa2"], probe_path=probe, **smaller)
    status, said = run([*launcher("deepspeed", 1), *words], cwd=tmp_path)
    assert status == 0, said
    assert "few_videos" in said and "decoder" not in said.partition("The teacher:")[2].partition("\n")[2]
    rows = metrics(tmp_path / "runs" / "distil")
    assert rows[0]["probe_top1_start"] >= 0 and rows[-1]["probe_videos"] == 18
    assert rows[-1]["loss"] < 0.7 * rows[0]["loss"]


def test_a_student_is_a_start_like_any_other(dsvideo, student, videos, tmp_path):
    write_recordings(tmp_path / "recordings", 1, seconds=12, size=32)
    quick = {"finetune": student, "max_steps": 1, "num_workers": 0, "precision": "fp32"}
    blocks = {name: value for name, value in load_model(student).state_dict().items() if name.startswith("blocks.")}
    for recipe, data in {"few_videos": videos / "train", "timeline": tmp_path / "recordings" / "events.csv"}.items():
        tuned = load_model(finetune(recipe, data_path=data, output_dir=tmp_path / recipe, **quick)).state_dict()
        torch.testing.assert_close({name: tuned[name] for name in blocks}, blocks, rtol=0, atol=0)


def test_a_student_gives_the_same_features_however_it_is_read(dsvideo, student, videos, tmp_path):
    import transformers

    video = next((videos / "val").rglob("*.mp4"))
    model = load_model(student)
    clips = read_clip(video, model)[None]
    expected = model.features(clips).detach()
    assert (
        dsvideo("extract", "--weights", student, "--data_path", video, "--output_dir", tmp_path, "--num_workers", 0)[0]
        == 0
    )
    torch.testing.assert_close(load_file(tmp_path / "features.safetensors")["features"], expected)
    for format in ("hf", "videomae"):
        assert dsvideo("export", "--weights", student, "--format", format, "--output_dir", tmp_path / format)[0] == 0
        torch.testing.assert_close(load_model(tmp_path / format).features(clips), expected)
    assert type(transformers.AutoModel.from_pretrained(tmp_path / "hf")).__name__ == "VideoMAEModel"
    assert dsvideo("report", student, "--output", tmp_path / "report.html")[0] == 0


def test_a_student_carries_the_record_of_the_labels_that_its_teacher_saw(distil, videos, tmp_path, capsys):
    settings = TINY | {"data_path": videos / "train", "max_steps": 1}
    teacher = finetune(**settings, output_dir=tmp_path / "teacher")
    pupil = distil(tmp_path / "student", teacher, data_path=videos / "val", probe_path=videos / "train", max_steps=1)
    assert "the given weights learnt 12 of its videos' labels" in capsys.readouterr().out
    with pytest.raises(UserError, match="was trained on 6 of the 6 videos that this run holds out"):
        finetune(**settings, finetune=pupil, fold="1/2", output_dir=tmp_path / "leak")
