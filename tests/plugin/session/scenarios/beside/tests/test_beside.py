import os

import pytest
import torch
import torch.distributed as dist


def test_sum(rank):
    total = torch.ones(1)
    dist.all_reduce(total)
    assert (total.item(), dist.get_backend()) == (2, rank.backend)
    assert os.getenv("CHUNK") == {"mine": "64"}.get(rank.backend)
    assert os.getenv("PLACEMENT") == {"listed": str(rank.index)}.get(rank.backend)


@pytest.mark.mine
def test_marked(rank):
    assert rank.backend == "mine"
