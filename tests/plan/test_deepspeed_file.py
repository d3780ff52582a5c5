import json
import shlex
from dataclasses import replace

import pytest

from dsvideo import UserError, plan_run
from dsvideo.plan.deepspeed.file import SHIPPED, read_file
from dsvideo.plan.deepspeed.keys import DEFAULTS, KEYS, changes_nothing, usual_name
from dsvideo.plan.hardware.machine import Machine
from dsvideo.tasks import load_settings
from dsvideo.train.forecast import make_forecast

V100 = Machine(gpu_memory=16 * 10**9, bf16=False)


@pytest.fixture
def plan_with(tmp_path):
    def plan(content, encoding="utf-8", **flags):
        path = tmp_path / "ds.json"
        path.write_text(content if isinstance(content, str) else json.dumps(content), encoding)
        return plan_run(deepspeed_config=path, gpu_memory="24GB", **flags)

    return plan


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ({"train_batch_size": 64}, "is 64, but the recipe's global_batch is 2048"),
        ({"train_micro_batch_size_per_gpu": 8, "gradient_accumulation_steps": 4}, "is 32, but .* 2048"),
        ({"gradient_clipping": 1.0}, "is 1.0, but the recipe's clip_grad is 0"),
        ({"optimizer": {"type": "Lamb"}}, "Lamb., but the recipe's is AdamW"),
        ({"optimizer": {"type": "AdamW", "params": {"lr": 0.01}}}, "0.01, but .* 0.0012"),
        ({"optimizer": {"type": "AdamW", "params": {"betas": [0.9, 0.999]}}}, r"0.999\], but .* 0.95"),
        ({"scheduler": {"type": "WarmupLR", "params": {"warmup_num_steps": 5}}}, "WarmupLR"),
        ({"data_types": {"grad_accum_dtype": "bf16"}}, "grad_accum_dtype to fp32"),
        ({"bf16": {"enabled": True}, "fp16": {"enabled": True}}, "both enabled"),
        ({"bf16": {"enabled": "yes"}}, "true or false"),
        ({"bf16": True}, "must be an object"),
        ({"zero_optimisation": {}}, "Did you mean zero_optimization"),
        ({"zero_optimization": {"stage": 4}}, "no ZeRO stage 4"),
        ({"zero_optimization": {"stage": "2"}}, "Write a number"),
        ({"zero_optimization": {"stage": 2, "offload_param": {"device": "cpu"}}}, "does nothing at stage 2"),
        ({"zero_optimization": {"stage": 3, "offload_param": {"device": "nvme"}}}, "nvme"),
        ({"torch_autocast": {"enabled": True}}, "not supported"),
        ('{\n"fp16": {}\n]', "line 3 is not valid JSON"),
        ('{"fp16": {"enabled": true', "not valid JSON"),
        ('{\n"dump_state": False,\n"fp16": {}\n}', "False is not JSON"),
        ("", "one JSON object"),
        ({"bf16": {"bf16_optimizer_states": True}}, "only at its default, false"),
        ({"hybrid_engine": {"enabled": True}}, "hybrid_engine is not supported"),
        ({"timers": {"througput": {}}}, "Did you mean throughput"),
        ({"fp16": {"initial_scale_power": 10**9}}, "limit of 127"),
        (
            {"train_batch_size": 64, "train_micro_batch_size_per_gpu": 8, "gradient_accumulation_steps": 4},
            "64, but .* 32",
        ),
        ('{"aio":' + "[" * 30_000 + "]" * 30_000 + "}", "limit of 20 levels"),
        ('{"aio":' + "[" * 30 + "]" * 30 + "}", "limit of 20 levels"),
        ('{"train_batch_size":' + "9" * 5000 + "}", "limit of 1e"),
        ('{"train_batch_size":' + "9" * 500 + "}", "limit of 1e"),
        ('{"train_batch_size": 1e999}', "limit of 1e"),
        (" " * 200_000, "limit of 100,000 characters"),
        ('{"fp16": {}, "fp16": {}}', "sets fp16 twice"),
        ("[]", "one JSON object"),
        (" " * 2**21, "over 1 MiB"),
    ],
    ids=lambda value: str(value)[:40],
)
def test_a_bad_file_is_refused_with_the_cause(plan_with, content, message):
    with pytest.raises(UserError, match=message):
        plan_with(content)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_that_repeats_the_recipe_is_fine(plan_with, encoding):
    optimizer = {"type": "AdamW", "params": {"lr": 1.2e-3, "betas": [0.9, 0.95], "eps": 1e-8, "weight_decay": 0.05}}
    batch = {"train_batch_size": 2048, "train_micro_batch_size_per_gpu": 16, "gradient_accumulation_steps": 64}
    plan = plan_with(batch | {"optimizer": optimizer, "gradient_clipping": 0}, encoding, gpus=2)
    assert (plan["batch_size"], plan["zero_stage"], plan["precision"]) == (16, 1, "fp32")


def test_large_buckets_and_limits_are_planned_for(plan_with):
    sized, large = (
        plan_with({"zero_optimization": {"stage": 3} | extra}, gpus=2, batch_size=1)["gpu_terms"]["buckets"]
        for extra in ({}, {"reduce_bucket_size": 5e8, "stage3_max_reuse_distance": 1e9})
    )
    assert large > 4 * sized


@pytest.mark.parametrize("name", sorted(path.stem for path in SHIPPED.glob("*.json")))
def test_shipped_files_choose_fp16_on_a_card_without_bf16(name):
    settings = load_settings("pretrain", deepspeed_config=name)
    chosen = [make_forecast(settings, card).plan.layout.precision for card in (V100, replace(V100, bf16=True))]
    assert chosen == ["fp16", "fp16" if "fp16" in name else "bf16"]


def test_bf16_by_name_is_refused_on_such_a_card():
    with pytest.raises(UserError, match="no bf16"):
        make_forecast(load_settings("pretrain", precision="bf16"), V100)


def test_all_conflicts_are_reported_at_once_with_flags_that_end_them(dsvideo, tmp_path):
    params = {"lr": 1e-3, "betas": [0.9, 0.999], "eps": 1e-6, "weight_decay": 0}
    values = {"train_batch_size": 96, "gradient_clipping": 1.0, "optimizer": {"type": "AdamW", "params": params}}
    path = tmp_path / "ds.json"
    words = ["plan", "--gpu", "3090", "--num_sample", 2, "--deepspeed_config", path]

    path.write_text(json.dumps(values | {"zero_optimisation": {}}))
    status, output = dsvideo(*words)
    assert status == 2
    assert all(part in output for part in ("7 conflicts", "zero_optimisation", "Add --clip_grad 1.0 to adopt"))

    path.write_text(json.dumps(values))
    status, output = dsvideo(*words, *shlex.split(output.rpartition("add: ")[2]), "--json")
    assert status == 0, output
    plan = json.loads(output)
    assert (plan["clips_per_update"], plan["lr"]) == (96, pytest.approx(1e-3))


def test_what_deepspeed_takes_and_changes_nothing_gives_the_same_plan(plan_with):
    plain = {"bf16": {"enabled": True}, "zero_optimization": {"stage": 3, "stage3_max_live_parameters": 1e9}}
    theirs = """{
        // DeepSpeed allows comments and trailing commas.
        "bfloat16": {"enabled": true, "bf16_master_weights_and_grads": false},
        "zero_optimization": {"stage": 3, "max_live_parameters": 1e9, "sub_group_size": 0, "legacy_stage1": false},
        "timers": {"throughput": {"enabled": false}},
        "checkpoint": {"tag_validation": "WARN"},
        "autotuning": {"enabled": false, "fast": true},
    }"""
    assert plan_with(theirs) == plan_with(plain)


def test_a_mapping_is_read_as_its_file_is_and_left_unchanged():
    values = json.loads((SHIPPED / "zero3.json").read_text()) | {"dataloader_drop_last": False}
    assert read_file(values).values == read_file("zero3").values
    assert "dataloader_drop_last" in values
    values["aio"] = values
    with pytest.raises(UserError, match="nested deeper"):
        read_file(values)
    with pytest.raises(UserError, match="holds a set"):
        read_file({"aio": set()})


def test_plan_run_takes_a_mapping_and_a_card():
    plan = plan_run(gpu="V100", deepspeed_config={"bf16": {"enabled": "auto"}, "zero_optimization": {"stage": 3}})
    assert (plan["gpu"], plan["zero_stage"], plan["precision"]) == ("V100 16GB", 3, "fp16")
    assert "--deepspeed_config DEEPSPEED_CONFIG " in plan["command"]


def test_the_tables_of_keys_agree_with_deepspeed():
    from deepspeed.runtime.precision_config import DeepSpeedBF16Config, DeepSpeedFP16Config
    from deepspeed.runtime.zero import config, offload_config

    models = {
        "bf16": DeepSpeedBF16Config,
        "fp16": DeepSpeedFP16Config,
        "zero_optimization": config.DeepSpeedZeroConfig,
        "zero_optimization.offload_optimizer": offload_config.DeepSpeedZeroOffloadOptimizerConfig,
    }
    for section, model in models.items():
        plain_fields = {key: field for key, field in model.model_fields.items() if field.default_factory is None}
        defaults = {usual_name(section, key): field.default for key, field in plain_fields.items()}
        unused = defaults.keys() - KEYS[section].split()
        assert unused == DEFAULTS[section].keys()
        assert all(changes_nothing(section, key, defaults[key]) for key in unused)
    zero_fields = config.DeepSpeedZeroConfig.model_fields
    assert set(KEYS["zero_optimization"].split()) <= {field.alias or key for key, field in zero_fields.items()}
