"""Floats in one byte each."""

from itertools import pairwise

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from dsvideo.engine.packed import BLOCK, LEVEL, Packed

CPU = torch.device("cpu")
LENGTH = 40 * BLOCK + 37
both_kinds = pytest.mark.parametrize("signed", [True, False], ids=["signed", "unsigned"])


def random_values(signed, doublings, seed=0):
    """Their sizes spread over so many doublings, and some are zero."""
    generator = torch.Generator().manual_seed(seed)
    sizes = 1e-3 * 2 ** (-doublings * torch.rand(LENGTH, generator=generator))
    signs = torch.randint(-1 if signed else 0, 9, (LENGTH,), generator=generator).sign()
    return sizes * signs


def packed(values, signed):
    result = Packed.zeros(len(values), signed, CPU)
    result.copy_(values)
    return result


@pytest.mark.parametrize(("signed", "doublings"), [(True, 15), (False, 31)])
def test_a_value_within_reach_is_off_by_a_sixteenth_at_most(signed, doublings):
    values = random_values(signed, doublings)
    assert ((packed(values, signed).float() - values).abs() <= values.abs() / 16).all()


def test_a_value_out_of_reach_becomes_zero_if_signed_and_is_raised_if_not():
    assert packed(torch.tensor([-1.0, 2**-17, 0.0]), signed=True).float().tolist() == [-1.0, 0.0, 0.0]
    assert packed(torch.tensor([1.0, 2**-60, 0.0]), signed=False).float().tolist() == [1.0, 1.25 * 2**-32, 0.0]


@both_kinds
@pytest.mark.parametrize("size", [2.0**-129, 2.0**-126, 1.0, 2.0**127])
def test_the_whole_range_of_fp32_is_kept(signed, size):
    assert packed(torch.tensor([size]), signed).float().item() == size


@given(signed=st.booleans(), cuts=st.lists(st.integers(0, 3 * BLOCK), max_size=6), order=st.randoms())
def test_unpacked_values_are_packed_to_the_same_bytes_in_parts_of_any_length(signed, cuts, order):
    original = packed(random_values(signed, doublings=60), signed)
    values, copy = original.float(), Packed.zeros(LENGTH, signed, CPU)
    parts = list(pairwise([0, *sorted(cuts), LENGTH]))
    order.shuffle(parts)
    for start, stop in parts:
        copy[start:stop].copy_(values[start:stop])
        assert torch.equal(copy[start:stop].float(), values[start:stop])
    assert torch.equal(copy.codes, original.codes)
    assert torch.equal(copy.floors, original.floors)


@both_kinds
def test_rounding_does_not_depend_on_where_the_blocks_begin(signed):
    values = random_values(signed, doublings=15)
    assert torch.equal(packed(values[51:], signed).float(), packed(values, signed).float()[51:])


@both_kinds
def test_lifts_that_spread_evenly_round_right_on_average(signed):
    values = random_values(signed, doublings=15)
    total = torch.zeros(LENGTH)
    for lift in range(LEVEL // 128, LEVEL, LEVEL // 64):
        row = Packed.zeros(LENGTH, signed, CPU)
        with row.unpacked(lift) as unpacked:
            unpacked.copy_(values)
        total += row.float()
    torch.testing.assert_close(total / 64, values, rtol=1e-3, atol=0)
