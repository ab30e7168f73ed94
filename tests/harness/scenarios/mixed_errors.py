import pytest

from c10d_cts import RankFailure


def two_errors(rank):
    rank.sync()
    if rank.index == 0:
        raise ValueError("expected")
    raise KeyError("a bug")


def test_two_errors(world):
    with pytest.raises(RankFailure, match="a bug"):
        world.run(two_errors)
