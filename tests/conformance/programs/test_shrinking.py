import math

from c10d_cts.conformance.programs.avoidance import Steering
from c10d_cts.conformance.programs.model import Op, Program
from c10d_cts.conformance.programs.normalize import legal
from c10d_cts.conformance.programs.shrinking import shrink

FANCY = {"dtype": "int8", "shape": (3, 5, 7), "wait": 3, "late": 2, "wide": True, "root": 3}
KINDS = ("gather", "reduce", "all_to_all", "barrier", "scatter", "broadcast", "all_reduce")
RING = Op("batch", 1, routes=((1, 2), (2, 3), (3, 1)), **FANCY)
LONG = Program(4, (Op("new_group", 1, (1, 2, 3)), RING, *(Op(k, 1, **FANCY) for k in KINDS)))


def shrunk(fails, steering=None, has_time=lambda: True):
    steering = steering or Steering()
    return shrink(legal(LONG, steering), fails, steering, has_time)


def test_only_the_ops_that_matter_stay_each_at_its_plainest():
    def fails(program):
        kinds = iter(op.kind for op in program.ops)
        return all(kind in kinds for kind in ("reduce", "barrier", "broadcast"))

    assert shrunk(fails).lines() == ["1. reduce()", "2. barrier()", "3. broadcast()"]
    assert shrunk(fails).size == 1


def test_a_threshold_of_ranks_and_of_elements_is_met_exactly():
    def fails(program):
        large = (op for op in program.ops if op.kind == "scatter" and math.prod(op.shape) > 37)
        return any(len(op.members) > 2 for op in large)

    smallest = shrunk(fails)
    assert (smallest.size, smallest.lines()) == (3, ["1. scatter(shape=(38,))"])


def test_a_batch_loses_its_routes_and_keeps_the_group_that_it_needs():
    smallest = shrunk(lambda program: any(op.routes and op.group for op in program.ops))
    assert smallest.size == 2
    assert [(op.kind, len(op.routes)) for op in smallest.ops] == [("new_group", 0), ("send", 1)]


def test_with_no_time_nothing_is_tried():
    tried = []
    assert shrunk(tried.append, has_time=lambda: False) == legal(LONG, Steering())
    assert tried == []
