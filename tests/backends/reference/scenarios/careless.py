import pytest
import torch
import torch.distributed as dist


@pytest.mark.reference
def test_dropped_work(rank):
    dist.all_reduce(torch.ones(1), async_op=True)  # dropped


@pytest.mark.reference
def test_careful(rank):
    dist.all_reduce(torch.ones(1), async_op=True).wait()


@pytest.mark.reference_device
@pytest.mark.world(timeout=3)
def test_guessed_device(rank):
    device = torch.device("virtual", 2 * rank.index)
    torch.virtual.set_device(device.index)
    dist.barrier()  # guesses
    dist.all_reduce(torch.ones(1, device=device))  # hangs
