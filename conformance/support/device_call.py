"""An operation whose data is made and checked on the device, with no wait for the host."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from c10d_cts.conformance.support.collectives import COLLECTIVES
from c10d_cts.conformance.support.kernels.device import Kernels, Tally
from c10d_cts.conformance.support.kernels.pattern import Pattern
from c10d_cts.conformance.support.ordering import barrier
from c10d_cts.fixtures.worker.rank import Rank

_FOLDS: dict[str, Callable[[Sequence[Pattern]], Pattern]] = {
    "SUM": Pattern.total,
    "MIN": functools.partial(min, key=lambda pattern: pattern.steps),
    "MAX": functools.partial(max, key=lambda pattern: pattern.steps),
}
_STALE = 101
"""In outputs beforehand. Every dtype holds it."""


class Patterned:
    """A collective, `barrier`, `send_recv` (even ranks to odd) or `batch_isend_irecv` (a ring).

    `count` is the length of one rank's part.
    """

    def __init__(
        self,
        rank: Rank,
        name: str,
        count: int,
        *,
        dtype: torch.dtype = torch.float32,
        op: str = "SUM",
        root: int = 0,
    ) -> None:
        self.kernels = Kernels(rank.device)
        self._rank, self._name, self._count, self._dtype = rank, name, count, dtype
        self._op, self._root = op, root
        self._collective = collective = COLLECTIVES.get(name)
        self._options: dict[str, Any] = {}
        if collective and collective.reduces:
            self._options["op"] = getattr(dist.ReduceOp, op)
        if collective and collective.root_keyword:
            self._options[collective.root_keyword] = root
        self._given, self._wanted = self._patterns(0)
        self.inputs = self._allocate(self._given, bool(collective and collective.joined_input))
        self.outputs = self.inputs[: len(self._wanted)]
        if not (collective and collective.in_place):
            self.outputs = self._allocate(
                self._wanted, bool(collective and collective.joined_output)
            )

    def fill(self, salt: int = 0) -> None:
        """New inputs, and stale outputs."""
        self._given, self._wanted = self._patterns(salt)
        for part in self._parts(self.outputs):
            self.kernels.accelerator.launch(Tensor.fill_, part, _STALE)
        for part, pattern in zip(self._parts(self.inputs), self._given, strict=True):
            self.kernels.fill(part, pattern)

    def start(self) -> list[Any]:
        """The async form. Returns its Works."""
        me, size = self._rank.index, self._rank.world_size
        if self._collective:
            return [
                self._collective.call(self.inputs, self.outputs, async_op=True, **self._options)
            ]
        if self._name == "barrier":
            return [barrier(self._rank, async_op=True)]
        if self._name == "send_recv":
            sends = [dist.isend(tensor, me + 1) for tensor in self.inputs]
            return sends + [dist.irecv(tensor, me - 1) for tensor in self.outputs]
        ops = [
            dist.P2POp(dist.isend, self.inputs[0], (me + 1) % size),
            dist.P2POp(dist.irecv, self.outputs[0], (me - 1) % size),
        ]
        return list(dist.batch_isend_irecv(ops))

    def call(self) -> None:
        """The blocking form."""
        if self._collective:
            self._collective.call(self.inputs, self.outputs, **self._options)
        elif self._name == "barrier":
            barrier(self._rank)
        else:
            for work in self.start():
                work.wait()

    def check(self) -> list[Tally]:
        pairs = zip(self._parts(self.outputs), self._wanted, strict=True)
        return [self.kernels.check(part, pattern) for part, pattern in pairs]

    def assert_right(self, tallies: Sequence[Tally], when: str = "") -> None:
        __tracebackhide__ = True
        for at, tally in enumerate(tallies):
            if found := tally.describe():
                where = [f"{self._name} on rank {self._rank.index}", when, f"output {at}"]
                raise AssertionError(f"{', '.join(filter(None, where))}: {found}")

    def run(self, salt: int = 0) -> None:
        """Also makes the op's connections and compiles its kernels, either of which may block."""
        __tracebackhide__ = True
        self.fill(salt)
        self.call()
        self.assert_right(self.check())

    def _patterns(self, salt: int) -> tuple[Sequence[Pattern], Sequence[Pattern]]:
        me, size, collective = self._rank.index, self._rank.world_size, self._collective
        firsts = Pattern.of_ranks(self._rank.shared_seed + 7919 * salt, self._dtype, size)
        if collective:
            parts = range(collective.inputs(size))
            given = [[first.from_index(at * self._count) for at in parts] for first in firsts]
            answer: Any = (
                collective.answer
            )  # It only moves and folds, so patterns serve as tensors.
            return given[me], answer(given, me, self._root, _FOLDS[self._op])
        if self._name == "barrier":
            return [], []
        if self._name == "send_recv":
            return ([], [firsts[me - 1]]) if me % 2 else ([firsts[me]] * (me + 1 < size), [])
        return [firsts[me]], [firsts[me - 1]]

    def _allocate(self, patterns: Sequence[Pattern], joined: bool) -> list[Tensor]:
        lengths = [self._count * len(patterns)] if joined else [self._count] * len(patterns)
        return [torch.zeros(n, dtype=self._dtype, device=self._rank.device) for n in lengths]

    def _parts(self, tensors: Sequence[Tensor]) -> list[Tensor]:
        return list(itertools.chain.from_iterable(each.split(self._count) for each in tensors))
