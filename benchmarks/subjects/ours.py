import pytest
from body import COUNT, WORLD_SIZE, all_reduce_once


@pytest.mark.world(size=WORLD_SIZE)
@pytest.mark.parametrize("number", range(COUNT))
def test_warm(rank, number):
    all_reduce_once()


@pytest.mark.world(size=WORLD_SIZE, fresh=True)
@pytest.mark.parametrize("number", range(COUNT))
def test_fresh(rank, number):
    all_reduce_once()
