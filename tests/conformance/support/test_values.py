import itertools
import math
from fractions import Fraction

import pytest
import torch

from c10d_cts.conformance.support import values
from c10d_cts.conformance.support.collectives import CORE_DTYPES, CORE_OPS

EXACT = {"SUM": sum, "PRODUCT": math.prod, "MIN": min, "MAX": max}
each_dtype = pytest.mark.parametrize("dtype", CORE_DTYPES, ids=str)


@each_dtype
@pytest.mark.parametrize("op", CORE_OPS)
@pytest.mark.parametrize("count", [1, 2, 5, 64])
def test_any_order_of_reduction_gives_the_exact_answer(dtype, op, count):
    tensors = values.operands([97], dtype, op, count, 1)
    number = Fraction if op in ("SUM", "PRODUCT") else lambda value: value
    exact = [EXACT[op](map(number, column)) for column in torch.stack(tensors).T.tolist()]
    for order in (tensors, tensors[::-1], tensors[1::2] + tensors[::2]):
        assert values.reduced(op, order).tolist() == exact


@each_dtype
@pytest.mark.parametrize("op", CORE_OPS)
def test_the_answer_tells_ops_ranks_and_positions_apart(dtype, op):
    tensors = values.operands([97], dtype, op, 5, 2)
    right = values.reduced(op, tensors)
    wrong = [values.reduced(other, tensors) for other in CORE_OPS if other != op]
    wrong += [values.reduced(op, some) for some in itertools.combinations(tensors, 4)]
    assert not any(torch.equal(right, each) for each in [*wrong, right.roll(1)])


@pytest.mark.parametrize(
    ("dtype", "narrower"),
    [
        (torch.float64, torch.float32),
        (torch.float32, torch.float16),
        (torch.float16, torch.bfloat16),
        (torch.bfloat16, torch.float16),
        (torch.int64, torch.float64),
        (torch.int32, torch.float32),
    ],
    ids=str,
)
@pytest.mark.parametrize("op", ["SUM", "MAX"])
def test_a_detour_through_a_narrower_dtype_shows(dtype, narrower, op):
    tensors = values.operands([97], dtype, op, 3, 3)
    detour = values.reduced(op, [tensor.to(narrower) for tensor in tensors]).to(dtype)
    assert not torch.equal(detour, values.reduced(op, tensors))


@pytest.mark.parametrize("dtype", [d for d in CORE_DTYPES if d.is_floating_point], ids=str)
def test_an_average_that_divides_first_is_within_the_slack(dtype):
    tensors = values.operands([997], dtype, "AVG", 3, 4)
    slack, right = values.average_slack(tensors), values.reduced("AVG", tensors).double()
    divided_first = values.reduced("SUM", [tensor / 3 for tensor in tensors]).double()
    wrong_divisor = values.reduced("SUM", tensors).double() / 4
    assert ((divided_first - right).abs() <= slack).all()
    assert ((wrong_divisor - right).abs() > slack).any()
