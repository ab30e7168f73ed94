import torch

from c10d_cts.conformance.programs.avoidance import Steering
from c10d_cts.conformance.programs.model import Op, Program
from c10d_cts.conformance.programs.normalize import legal
from c10d_cts.conformance.programs.oracle import Interpreter


def interpreted(size, *ops):
    return Interpreter(legal(Program(size, ops), Steering()))


def test_values_pass_along_a_chain():
    ops = (
        Op("all_gather_into_tensor", shape=(2,)),
        Op("reduce_scatter_tensor", feed=1),
        Op("send", routes=((2, 0),), feed=1),
    )
    run = interpreted(3, *ops)
    (own,) = run.inputs(0, 2)
    assert torch.equal(run.result(2, 0)[0], 3 * own)
    assert run.result(2, 1) == []


def test_a_subgroup_counts_its_own_members():
    run = interpreted(4, Op("new_group", 1, (1, 3)), Op("reduce", 1, shape=(5,), root=3))
    assert torch.equal(run.outputs(1, 3)[0], run.inputs(1, 1)[0] + run.inputs(1, 3)[0])
    assert run.outputs(1, 1) == []


def test_uneven_parts_reach_their_peers():
    run = interpreted(3, Op("all_to_all", shape=(4,), form="uneven"))
    assert len({len(part) for part in run.inputs(0, 0)}) == 3
    for src, got in enumerate(run.outputs(0, 1)):
        assert torch.equal(got, run.inputs(0, src)[1])
