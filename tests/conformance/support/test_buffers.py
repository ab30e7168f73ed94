import math

import pytest
import torch

from c10d_cts.conformance.support.buffers import LAYOUTS, Buffer, check_values

CPU = torch.device("cpu")
VALUES = torch.arange(120.0).view(2, 3, 4, 5)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_buffer_holds_its_values_in_the_layout_asked_for(layout):
    buffer = Buffer(VALUES, CPU, layout)
    assert torch.equal(buffer.tensor, VALUES)
    assert buffer.tensor.is_contiguous() == (layout in ("contiguous", "unaligned"))
    buffer.check_unchanged("x")


@pytest.mark.parametrize("dtype", [torch.bool, torch.int8, torch.float32, torch.complex128])
@pytest.mark.parametrize(
    ("layout", "offset"), [("contiguous", -1), ("contiguous", 4), ("column", 1)]
)
def test_a_write_beside_the_tensor_is_found(dtype, layout, offset):
    buffer = Buffer(torch.ones(4, dtype=dtype), CPU, layout)
    buffer.tensor.as_strided([1], [1], buffer.tensor.storage_offset() + offset).zero_()
    with pytest.raises(AssertionError, match=f"overwritten, at {offset} elements from its first"):
        buffer.check_unchanged("x")


def test_a_wrong_value_is_given_with_its_index():
    buffer = Buffer(VALUES, CPU, "channels_last")
    buffer.tensor[1, 0, 2, 3:] = -1
    with pytest.raises(AssertionError) as caught:
        buffer.check(VALUES, "output")
    assert str(caught.value) == "output[1, 0, 2, 3] is -1.0, wanted 73.0 (2 of 120 wrong)"


def test_nan_equals_only_nan_and_zero_has_no_sign():
    check_values(torch.tensor([-math.nan, -0.0]), torch.tensor([math.nan, 0.0]), "x")
    with pytest.raises(AssertionError, match="is nan, wanted inf"):
        check_values(torch.tensor([math.nan]), torch.tensor([math.inf]), "x")


def test_large_integers_are_compared_exactly():
    with pytest.raises(AssertionError):
        check_values(torch.tensor([2**62 + 1]), torch.tensor([2**62]), "x")
