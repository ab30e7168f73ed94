"""Small models, the same on every rank, and the gradients that one process gives them."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import Tensor, nn

from c10d_cts.conformance.support.buffers import check_values
from c10d_cts.fixtures.worker.rank import Rank

WIDTH = 6


class Stage(nn.Module):
    """Takes and gives several tensors: two of one shape, which a swap would mix up, and a third."""

    def __init__(self, first: bool, last: bool) -> None:
        super().__init__()
        self.first, self.last = first, last
        self.left, self.right = nn.Linear(WIDTH, WIDTH), nn.Linear(WIDTH, WIDTH)
        self.narrow = nn.Linear(WIDTH, 1)

    def forward(self, *given: Tensor) -> Any:
        left, right, narrow = (given[0], given[0] * 2, given[0][:, :1]) if self.first else given
        outputs = self.left(left).tanh(), self.right(right).tanh(), self.narrow(left * narrow)
        return (outputs[0] - 2 * outputs[1]) * outputs[2] if self.last else outputs


def seeded(rank: Rank, make: Callable[[], Any]) -> Any:
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(rank.shared_seed)
        return make()


def layers() -> nn.Sequential:
    """Odd widths, so that no shard or bucket divides evenly."""
    widths = [WIDTH, 7, 11, 5]
    pairs = itertools.pairwise(widths)
    return nn.Sequential(*(nn.Sequential(nn.Linear(a, b), nn.Tanh()) for a, b in pairs))


def check_close(got: Tensor, wanted: Tensor, what: str) -> None:
    __tracebackhide__ = True
    wanted = wanted.detach()
    check_values(got, wanted, what, slack=1e-4 * wanted.abs().max() + 1e-6)


def check_gradients(
    rank: Rank, parameters: Iterable[tuple[str, Any]], reference: nn.Module, what: str
) -> None:
    __tracebackhide__ = True
    for (name, parameter), right in zip(parameters, reference.parameters(), strict=True):
        gradient = parameter.grad
        assert gradient is not None and right.grad is not None, f"{name} has no gradient"  # noqa: PT018
        whole = gradient.full_tensor() if hasattr(gradient, "full_tensor") else gradient
        check_close(whole, right.grad, f"{what} on rank {rank.index}: gradient of {name}")
