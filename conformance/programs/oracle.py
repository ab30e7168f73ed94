"""What every rank gives and must get, worked out in one process with no backend."""

from __future__ import annotations

import functools
from collections.abc import Sequence

import torch
from torch import Tensor

from c10d_cts.conformance.programs import exactness
from c10d_cts.conformance.programs.model import P2P, Op, Program
from c10d_cts.conformance.support import values
from c10d_cts.conformance.support.collectives import BY_NAME, Fold


class Interpreter:
    """Ranks are global. For sends and batches, lists hold a tensor for each route."""

    def __init__(self, program: Program) -> None:
        self._ops = program.ops
        self._given: dict[int, Tensor] = {}
        generator = torch.Generator().manual_seed(program.seed)
        for at, op in enumerate(program.ops):
            if op.feed:
                results = [part for rank in givers(op) for part in self.result(at - op.feed, rank)]
                self._given[at] = torch.stack(results).view(given_shape(op))
            elif op.has_data:
                self._given[at] = _drawn(op, generator)

    def inputs(self, at: int, rank: int) -> list[Tensor]:
        op = self._ops[at]
        if op.kind in P2P:
            return [_cut(op, part, number) for number, part in enumerate(self._given[at])]
        me = op.members.index(rank)
        return _as_passed(op, self._parts(at, me), BY_NAME[op.kind].joined_input)

    def outputs(self, at: int, rank: int) -> list[Tensor]:
        op = self._ops[at]
        if op.kind in P2P:
            return self.inputs(at, rank)
        answer = self._answer(at, rank, functools.partial(values.reduced, op.reduction))
        return _as_passed(op, answer, BY_NAME[op.kind].joined_output)

    def slack(self, at: int, rank: int) -> Sequence[Tensor] | None:
        """How far each output may be from ours. Only an average may be."""
        is_average = self._ops[at].reduction == "AVG"
        return self._answer(at, rank, values.average_slack) if is_average else None

    def result(self, at: int, rank: int) -> list[Tensor]:
        """The outputs that this rank holds."""
        op, outputs = self._ops[at], self.outputs(at, rank)
        if op.kind in P2P:
            return [outputs[number] for number, (_, dst) in enumerate(op.routes) if dst == rank]
        return outputs

    def _answer(self, at: int, rank: int, fold: Fold) -> list[Tensor]:
        op = self._ops[at]
        collective = BY_NAME[op.kind]
        given = [self._parts(at, index) for index in range(len(op.members))]
        root = op.members.index(op.root) if collective.root_keyword else 0
        return list(collective.answer(given, op.members.index(rank), root, fold))

    def _parts(self, at: int, src: int) -> list[Tensor]:
        op, own = self._ops[at], self._given[at][src]
        parts = own.unbind() if takes_parts(op) else [own]
        return [_cut(op, part, src, dst) for dst, part in enumerate(parts)]


def givers(op: Op) -> Sequence[int]:
    return [src for src, _ in op.routes] if op.kind in P2P else op.members


def takes_parts(op: Op) -> bool:
    return op.kind not in P2P and BY_NAME[op.kind].inputs(2) > 1


def given_shape(op: Op) -> tuple[int, ...]:
    """Of all the op's inputs as one tensor: by giver, then by part where there are parts."""
    parts = [BY_NAME[op.kind].inputs(len(op.members))] if takes_parts(op) else []
    return (len(givers(op)), *parts, *op.shape)


def drawn_as(op: Op) -> str:
    """The nearest dtype that `torch.randint` has."""
    real = {"complex64": "float32", "complex128": "float64", "float8_e4m3fn": "float32"}
    return real.get(op.dtype, op.dtype)


def span(op: Op) -> tuple[int, int]:
    return exactness.span(op, op.kind not in P2P and BY_NAME[op.kind].reduces)


def _drawn(op: Op, generator: torch.Generator) -> Tensor:
    """Scripts draw the very same values."""
    lowest, highest = span(op)
    dtype = getattr(torch, drawn_as(op))
    given = torch.randint(lowest, highest + 1, given_shape(op), dtype=dtype, generator=generator)
    return (
        given * (1 + 2j) if op.dtype.startswith("complex") else given.to(getattr(torch, op.dtype))
    )


def _cut(op: Op, part: Tensor, src: int, dst: int = 0) -> Tensor:
    return part[: op.rows(src, dst)] if op.form == "uneven" else part


def _as_passed(op: Op, parts: list[Tensor], is_joined: bool) -> list[Tensor]:
    if not is_joined:
        return parts
    return [torch.stack(parts) if op.form == "stacked" else torch.cat(parts)]
