"""Long programs in which a planted fault hides."""

import pytest

from c10d_cts import CORE, requirement
from c10d_cts.conformance.programs.model import Op, Program

FANCY = {"dtype": "int32", "shape": (3, 5), "root": 2}
RING = Op("batch", routes=((0, 1), (1, 2), (2, 0)), **FANCY)


def padded(*steps):
    ops = (Op(step, **FANCY) if isinstance(step, str) else step for step in steps)
    return Program(3, (Op("all_gather", **FANCY), *ops, Op("all_to_all_single", **FANCY)))


def case(name):
    return requirement(f"programs.{name}", level=CORE, basis="a test")


@case("hang")
@pytest.mark.barrier_hangs_after_batch_and_subgroup
@pytest.mark.world(size=3, timeout=4)
def test_hang(world, c10d_search):
    """It hangs."""
    c10d_search.check([padded(Op("new_group", 1, (0, 2)), RING, Op("reduce", 1), "barrier")])


@case("crash")
@pytest.mark.third_algorithm_crashes
@pytest.mark.world(size=3)
def test_crash(world, c10d_search):
    """It crashes."""
    c10d_search.check([padded("gather", "scatter", "broadcast")])


@case("across-programs")
@pytest.mark.barrier_keeps_root_of_reduce
@pytest.mark.world(size=3)
def test_across_programs(world, c10d_search):
    """An earlier program leaves the cause."""
    c10d_search.check([Program(3, (Op("reduce"),)), padded("barrier", "broadcast")])


@case("sometimes")
@pytest.mark.gather_sometimes_loses_race
@pytest.mark.world(size=2)
def test_sometimes(world, c10d_search):
    """One run in eight fails."""
    ops = (Op("barrier"), Op("reduce_scatter"), Op("send", routes=((0, 1),)), Op("all_gather"))
    c10d_search.check([Program(2, ops)] * 1000)
