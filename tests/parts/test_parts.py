"""What a part says of itself is what its module has and does, for any model."""

import json
import math

import pytest
from hypothesis import assume, given, settings

from benchmarks.counting import flop_counter
from benchmarks.harness import CPU, task_of
from dsvideo.engine.trial import black_batch, micro_step, stand_in
from dsvideo.errors import UserError
from dsvideo.parts import Architecture, Feed, PixelDecoder
from dsvideo.settings.models import SIZES
from dsvideo.weights.files.stored import bare
from tests.parts.models import architectures, plans
from tests.weights.tiny import CLASSIFIER, shapes_of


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


def test_a_rectangles_grid_has_its_rows_before_its_columns():
    assert CLASSIFIER.but(input_size="16x40").grid == (2, 2, 5)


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
