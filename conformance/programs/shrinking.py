"""Fewer ops, then fewer ranks, then plainer and smaller tensors.

Hypothesis's own shrinker expects thousands of cheap tries. Here a try may cost new processes, or
a deadline, so this one works on the program's structure and takes the largest steps first.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from typing import Any

from c10d_cts.conformance.programs.avoidance import Steering
from c10d_cts.conformance.programs.model import Op, Program
from c10d_cts.conformance.programs.normalize import legal

_PLAINEST = {name: v for name, v in Op._field_defaults.items() if name not in ("members", "routes")}
_TENSORS = ("dtype", "shape", "layouts", "output_layout", "form", "wide", "reduction")
_DETAILS = ("dtype", "wide", "reduction", "root", "by_group_rank", "order", "matching")


def shrink(
    program: Program,
    still_fails: Callable[[Program], bool],
    steering: Steering,
    has_time: Callable[[], bool],
    suspect: int | None = None,
    only_ops: bool = False,
) -> Program:
    """`suspect` is the place of the op that showed the fault."""
    tried: set[Program] = set()

    def improve(candidates: Iterator[Program]) -> bool:
        nonlocal program
        for sketch in candidates:
            if not has_time():
                break
            candidate = legal(sketch, steering)
            if candidate.ops and cost(candidate) < cost(program) and candidate not in tried:
                tried.add(candidate)
                if still_fails(candidate):
                    program = candidate
                    return True
        return False

    def delete_ops() -> None:
        """One sweep from the end for each width, so that what must stay is tried once in each."""
        width = len(program.ops) // 2
        while width:
            end = len(program.ops)
            while end > 0:
                kept = (at for at in range(len(program.ops)) if not end - width <= at < end)
                improve(iter([program.keeping(kept)]))
                end = min(end - width, len(program.ops))
            width //= 2

    if suspect is not None:
        improve(iter([program.keeping([suspect]), program.keeping(range(suspect + 1))]))
    if only_ops:
        delete_ops()
        return program
    before = None
    while program != before:
        before = program
        delete_ops()
        for step in (_fewer_ranks, _plainer_throughout, _without_a_group):
            while improve(step(program)):
                pass
        if len(program.ops) < len(before.ops):
            continue
        for at in range(len(program.ops)):
            while at < len(program.ops) and improve(_plainer_op(program, at)):
                pass
    return program


def cost(program: Program) -> tuple[int, ...]:
    ops = program.ops
    return (
        len(ops),
        program.size,
        sum(math.prod(op.shape) or 2 for op in ops),  # One element is plainer than none.
        sum(len(op.changes()) + len(op.routes) + len(op.shape) + op.wait for op in ops),
        sum(op.kind == "batch" for op in ops),
    )


def _fewer_ranks(program: Program) -> Iterator[Program]:
    if program.size > 3:
        yield program._replace(size=2)
    for gone in reversed(range(program.size) if program.size > 1 else ()):
        yield Program(
            program.size - 1, tuple(_without(op, gone) for op in program.ops), *program[2:]
        )


def _without(op: Op, gone: int) -> Op:
    def moved(rank: int) -> int:
        return rank - (rank > gone)

    spared = [route for route in op.routes if gone not in route] or op.routes
    return op._replace(
        members=tuple(moved(rank) for rank in op.members if rank != gone),
        root=moved(op.root),
        routes=tuple((moved(src), moved(dst)) for src, dst in spared),
        late=moved(op.late),
    )


def _plainer_throughout(program: Program) -> Iterator[Program]:
    """All ops at once: that is quick, and it keeps alike what the fault needs to be alike."""
    for names in (_PLAINEST, _TENSORS, _DETAILS, *([name] for name in _PLAINEST)):
        plain = {name: _PLAINEST[name] for name in names}
        yield program._replace(ops=tuple(op._replace(**plain) for op in program.ops))
    for shape in dict.fromkeys(op.shape for op in program.ops):
        for smaller in _smaller_shapes(shape):
            ops = (op._replace(shape=smaller) if op.shape == shape else op for op in program.ops)
            yield program._replace(ops=tuple(ops))


def _without_a_group(program: Program) -> Iterator[Program]:
    """The ops on a group go with it, or move to another that is there anyway."""
    groups = {op.group for op in program.ops if op.kind == "new_group"}
    for group in groups:
        others = [at for at, op in enumerate(program.ops) if op.group != group]
        yield program.keeping(others)
        for other in groups - {group}:
            ops = (op._replace(group=other) if op.group == group else op for op in program.ops)
            yield program._replace(ops=tuple(ops))


def _plainer_op(program: Program, at: int) -> Iterator[Program]:
    op = program.ops[at]
    changes: list[dict[str, Any]] = [_PLAINEST, *({name: v} for name, v in _PLAINEST.items())]
    if op.layouts == ("block",):
        changes.append({"layouts": ("column",), "shape": (2,)})
    if op.layouts == ("channels_last",):
        changes.append({"layouts": ("transposed",), "shape": (2, 2)})
    changes += [{"shape": shape} for shape in _smaller_shapes(op.shape)]
    changes += [{"wait": wait} for wait in range(1, op.wait)]
    if op.kind == "batch":
        changes += [{"routes": op.routes[:n] + op.routes[n + 1 :]} for n in range(len(op.routes))]
        changes.append({"kind": "send"})
    for change in changes:
        ops = (*program.ops[:at], op._replace(**change), *program.ops[at + 1 :])
        yield program._replace(ops=ops)


def _smaller_shapes(shape: tuple[int, ...]) -> Iterator[tuple[int, ...]]:
    yield from [(1,), (2,), (2, 2), (2,) * len(shape), (math.prod(shape),)]
    for at, length in enumerate(shape):
        # Most thresholds are at a power of two.
        below = 1 << max((length - 2).bit_length() - 1, 0)
        steps = [
            below + 1,
            *(length - (length >> shift) for shift in range(1, length.bit_length())),
        ]
        for shorter in steps:
            yield (*shape[:at], shorter, *shape[at + 1 :])
