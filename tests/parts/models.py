"""Hypothesis strategies for tiny models of every kind, and for plans that train them."""

from hypothesis import reject
from hypothesis import strategies as st

from benchmarks.harness import plan_for
from dsvideo.errors import UserError
from dsvideo.parts import HEADS, Architecture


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
    positions=["fixed", "learnt", "separable"],
    norm_before_pooling=[False, True],
    encoder_norm=[True, False],
    norm_eps=[1e-6, 1e-12],
)
DECODERS = choices(decoder_embed_dim=[8, 12], decoder_depth=[1, 3], decoder_num_heads=[2])
LABELS = choices(pooling=["mean", "attentive", "first"], standardise=[False, True])
CLIPS = choices(sampling=["dense", "segments"], fps=[None, 12.5], window_seconds=[None, 2.5])
OUTPUTS = choices(
    classes=[(), ("a", "b", "c")], problem_type=["single_label_classification", "multi_label_classification"]
) | choices(classes=[("a", "b")], problem_type=["regression"], target_mean=[(40, -3)], target_std=[(2, 0.1)])
MASKS = choices(mask_type=["tube", "random", "motion"]) | choices(decoder_mask_ratio=[0.25, 0.5])
FREEZING = choices(train_blocks=[None, 0, 1, 2]) | choices(linear_probe=[True])


@st.composite
def architectures(draw):
    values = draw(together(SHAPES, ENCODERS, DECODERS, LABELS, CLIPS, OUTPUTS))
    try:
        return Architecture.of(values, draw(st.sampled_from(list(HEADS.values()))))
    except UserError:  # Not every head takes every setting.
        reject()


@st.composite
def plans(draw):
    task, flags = draw(
        st.tuples(st.just("pretrain"), together(SHAPES, DECODERS, MASKS))
        | st.tuples(st.just("finetune"), together(SHAPES, LABELS, FREEZING))
    )
    return plan_for("demo", task, precision="fp32", recompute="light", **flags)
