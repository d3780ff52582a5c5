"""What a part says of itself is what its module has and does, for any model."""

import json
import math

import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from benchmarks.counting import flop_counter
from benchmarks.harness import CPU, plan_for, task_of
from dsvideo.engine.trial import black_batch, micro_step, stand_in
from dsvideo.errors import UserError
from dsvideo.parts import HEADS, Architecture, Feed, PixelDecoder
from dsvideo.settings.models import SIZES
from dsvideo.weights.files.stored import bare
from tests.weights.tiny import CLASSIFIER, shapes_of


def choices(**options):
    return st.fixed_dictionaries({name: st.sampled_from(values) for name, values in options.items()})


def together(*strategies):
    return st.tuples(*strategies).map(lambda parts: {name: value for part in parts for name, value in part.items()})


SHAPES = choices(
    encoder_embed_dim=[12, 24],
    encoder_depth=[2, 3],
    encoder_num_heads=[1, 2],
    mlp_ratio=[4, 48 / 11],
    patch_size=[4, 8],
    tubelet_size=[2, 1],
    num_frames=[8, 16],
    input_size=[16, "16x24", "32x16"],
)
ENCODERS = choices(encoder_kind=["vjepa2"]) | choices(
    positions=["fixed", "learnt", "separable"], norm_before_pooling=[False, True], encoder_norm=[True, False]
)
DECODERS = choices(decoder_embed_dim=[8, 12], decoder_depth=[1, 3], decoder_num_heads=[2])
LABELS = choices(pooling=["mean", "attentive", "first"], standardise=[False, True])
MASKS = choices(mask_type=["tube", "random", "motion"]) | choices(decoder_mask_ratio=[0.25, 0.5])
FREEZING = choices(train_blocks=[None, 0, 1, 2]) | choices(linear_probe=[True])


@st.composite
def architectures(draw):
    values = draw(together(SHAPES, ENCODERS, DECODERS, LABELS, choices(classes=[(), ("a", "b", "c")])))
    heads = [head for head in HEADS.values() if head is not PixelDecoder or "encoder_kind" not in values]
    return Architecture.of(values, draw(st.sampled_from(heads)))


@st.composite
def plans(draw):
    task, flags = draw(
        st.tuples(st.just("pretrain"), together(SHAPES, DECODERS, MASKS))
        | st.tuples(st.just("finetune"), together(SHAPES, LABELS, FREEZING))
    )
    return plan_for("demo", task, precision="fp32", recompute="light", **flags)


def values_in(shapes):
    return sum(map(math.prod, shapes))


@given(architectures())
def test_each_part_counts_the_parameters_of_its_module(architecture):
    encoder, grid, shapes = architecture.encoder, architecture.grid, shapes_of(architecture)
    in_encoder = [shape for name, shape in shapes.items() if bare(name).startswith(("patch_", "positions.", "blocks."))]
    counted = sum(stage.parameters for stage in encoder.stages(grid, Feed.whole(math.prod(grid))))
    assert counted == values_in(in_encoder)
    assert architecture.parameters == values_in(shapes.values())


@given(architectures())
def test_a_model_comes_back_from_its_stored_form_and_from_its_settings(architecture):
    assert Architecture.from_stored(json.loads(json.dumps(architecture.stored()))) == architecture
    assert architecture.but() == architecture


@settings(max_examples=60)
@given(plans())
def test_the_workload_counts_what_the_task_trains(plan):
    task = task_of(plan)
    assert plan.workload.trained_parameters == values_in(task.trained_shapes().values())
    assert plan.workload.model_parameters == values_in(task.published_shapes().values())


@settings(max_examples=30)
@given(plans())
def test_the_workload_counts_the_operations_that_run(plan):
    # The few operations of attentive pooling and of a probe's head are counted only roughly.
    assume(plan.architecture.settings.get("pooling") != "attentive" and not getattr(plan.recipe, "linear_probe", False))
    task = task_of(plan)
    model, batch = stand_in(task, plan, CPU), black_batch(task, plan.schedule.full, 1, CPU)
    with flop_counter() as counter:
        micro_step(task, model, batch)
    assert counter.get_total_flops() == plan.load().flops("light")


def test_the_published_sizes():
    counts = {"small": 24_029_376, "base": 94_210_944, "large": 342_996_992, "huge": 692_487_296}
    assert {size: Architecture.of(SIZES[size], PixelDecoder).parameters for size in counts} == counts
    giant = shapes_of(Architecture.of(SIZES["giant"], PixelDecoder))
    assert giant["encoder.blocks.39.mlp.fc1.weight"] == (6144, 1408)
    assert giant["decoder.blocks.3.mlp.fc1.weight"] == (2234, 512)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"input_size": "32x44"}, "input_size 44 is not a multiple of patch_size 8"),
        ({"num_frames": 5}, "Try --num_frames 4"),
        ({"encoder_num_heads": 5}, "Try --encoder_embed_dim 25"),
        ({"pooling": "first", "keep_tokens": 0.6}, "Set --keep_tokens 1"),
        ({"target_mean": [1], "target_std": [1]}, "one number for each target"),
    ],
)
def test_parts_that_do_not_fit_together_are_refused(change, message):
    with pytest.raises(UserError, match=message):
        CLASSIFIER.but(**change)


def test_a_part_of_a_later_version_is_refused():
    with pytest.raises(UserError, match="a kind that this dsvideo lacks"):
        Architecture.from_stored(CLASSIFIER.stored() | {"head": {"kind": "later"}})
