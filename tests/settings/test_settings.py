from pathlib import Path

import pytest
import yaml

from dsvideo import UserError, plan_run
from dsvideo.settings.units import parse_bytes, parse_seconds
from dsvideo.tasks import RECIPES, load_settings, shipped_recipes
from dsvideo.train.resolve import follow, resolve


@pytest.fixture
def read(tmp_path):
    def read_text(text, encoding="utf-8", **flags):
        (tmp_path / "mine.yaml").write_bytes(text.encode(encoding))
        return load_settings("pretrain", tmp_path / "mine.yaml", **flags)

    return read_text


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_defaults_then_file_then_flags(read, encoding):
    settings = read("# café\r\nlr:\xa01e-4\r\nmask-ratio: 0.75\r\nepochs: 5\r\nbatch_size: 3\r\n", encoding, epochs="7")
    recipe = settings.recipe
    assert (recipe.lr, recipe.mask_ratio, recipe.epochs, recipe.min_lr, settings.options.batch_size) == (
        1e-4,
        0.75,
        7,
        1e-5,
        3,
    )


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("mask_ration: 0.5", "mask_ration in .*mine.yaml. Did you mean mask_ratio"),
        ("layer_decay: 0.5", "one of finetune's"),
        ("lr: 1\nepochs: [1", "line 2 is not valid YAML"),
        ("lr: 1\n\tepochs: 2", "line 2 is not valid YAML"),
        ("lr: 1\nlr: 2", "line 2 sets lr a second time"),
        ("lr: 0,001", "mine.yaml: lr: 0,001 is not valid"),
        ("epochs: yes", "give a number"),
        ("epochs: 1.5", "epochs"),
        ("lr:0.1", "holds no settings"),
        ("", "holds no settings"),
        ("lr: !!python/object/apply:os.getpid []", "not valid YAML"),
        ("format_version: 3", "newer dsvideo"),
        ("format_version: one", "not a version"),
        ("task: finetune", "recipe for finetune"),
        ("train:\n  lr: 1", "line 1: train is nested"),
        ("[lr]: 1", "not a word"),
    ],
)
def test_a_bad_recipe_is_refused_with_the_cause(read, text, message):
    with pytest.raises(UserError, match=message):
        read(text)


def model_of(settings, start=None):
    return resolve(follow(settings, start), start, videos=1000, fitted={})[1].architecture


def test_a_size_by_flag_replaces_the_files_widths():
    assert model_of(load_settings("pretrain", "v2_large")).head.depth == 4
    assert model_of(load_settings("pretrain", "v2_large", model="vit_small_patch16_224")).parameters == 24_029_376
    assert model_of(load_settings("pretrain", "demo", model="base")).encoder.width == 768


def test_published_recipes():
    def recipe(task, name):
        return load_settings(task, name).recipe

    assert all(plan_run(name, task=task, gpu="A100")["fits"] for task in RECIPES for name in shipped_recipes(task))
    assert recipe("pretrain", None) == recipe("pretrain", "k400_base")
    ucf, ssv2, giant = (recipe("pretrain", name) for name in ("ucf101_base", "ssv2_base", "v2_giant"))
    assert (ucf.global_batch, ucf.epochs, ucf.lr, ucf.mask_ratio, ssv2.sampling_rate) == (192, 3201, 3e-4, 0.75, 2)
    assert (giant.num_sample, giant.decoder_mask_ratio, giant.lr, giant.clip_grad) == (4, 0.5, 6e-4, 0.02)
    huge, ssv2 = (recipe("finetune", name) for name in ("k400_huge", "ssv2_base"))
    assert (huge.num_sample, huge.drop_path, huge.fc_drop_rate, huge.opt_betas) == (2, 0.2, 0.5, (0.9, 0.999))
    assert (ssv2.sampling, ssv2.hflip, ssv2.epochs) == ("segments", False, 50)


def test_units():
    assert [parse_bytes(text) for text in ("12GB", "12 gb", "1.5GiB", "512M")] == [12e9, 12e9, 1.5 * 2**30, 512e6]
    assert [parse_seconds(text) for text in ("90s", "1h30m", "1-02:03:04", "00:10:00")] == [90, 5400, 93784, 600]


@pytest.mark.parametrize("run", ["run", "classifier"])
def test_a_config_of_format_1_reads_as_yaml_itself_reads_it(run):
    path = Path(__file__).parents[1] / "runs" / "format_1" / run / "config.yaml"
    stored = yaml.safe_load(path.read_text())
    settings = load_settings(stored["task"], path)
    ours = settings.recipe.model_dump(mode="json") | settings.options.model_dump(mode="json")
    for key in stored.keys() - {"format_version", "task", "resolved"}:
        assert ours[key] == stored[key], key


def test_a_recipes_size_gives_way_when_a_flag_replaces_its_weights(read):
    text = "finetune: small.pth\nmodel: small\ninput_size: 160\nnum_frames: 8\n"
    large = model_of(load_settings("pretrain", "k400_large"))
    for flags in ({}, {"finetune": "small.pth"}):
        kept = model_of(read(text, **flags), large)
        assert (kept.encoder.width, kept.clip.input_size, kept.clip.num_frames) == (384, (160, 160), 8)
    assert model_of(read(text, finetune="large.pth"), large) == large
    assert read(text, finetune="none").options.finetune is None
