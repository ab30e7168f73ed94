"""Each collective as data: its inputs, the answer in one process, and the user's own call."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from c10d_cts.backends.torch_internals import calls

Tensors = Sequence[Tensor]
Fold = Callable[[Tensors], Tensor]


@dataclass(frozen=True)
class Collective:
    name: str
    inputs: Callable[[int], int]
    """How many tensors a rank gives, for a group of this size."""
    answer: Callable[[Sequence[Tensors], int, int, Fold], Tensors]
    """A rank's outputs, from every rank's inputs, the rank, the root, and the reduction."""
    call: Callable[..., Any]
    """Takes the inputs, the outputs and the options."""
    root_keyword: str = ""
    reduces: bool = False
    in_place: bool = False
    """The outputs are the inputs."""
    joined_input: bool = False
    """The inputs are passed as one tensor, concatenated along the first dimension."""
    joined_output: bool = False


def _one(size: int) -> int:
    return 1


def _three(size: int) -> int:
    return 3


def _each(size: int) -> int:
    return size


def _column(given: Sequence[Tensors], at: int) -> list[Tensor]:
    return [tensors[at] for tensors in given]


def _is_root(options: dict[str, Any], keyword: str) -> bool:
    if keyword in options:
        return bool(dist.get_rank() == options[keyword])
    return bool(dist.get_rank(options["group"]) == options[f"group_{keyword}"])


_ALL = (
    Collective(
        "broadcast",
        _one,
        lambda given, me, root, fold: given[root],
        lambda ins, outs, **options: dist.broadcast(ins[0], **options),
        root_keyword="src",
        in_place=True,
    ),
    Collective(
        "all_reduce",
        _one,
        lambda given, me, root, fold: [fold(_column(given, 0))],
        lambda ins, outs, **options: dist.all_reduce(ins[0], **options),
        reduces=True,
        in_place=True,
    ),
    Collective(
        "reduce",
        _one,
        lambda given, me, root, fold: [fold(_column(given, 0))] if me == root else [],
        lambda ins, outs, **options: dist.reduce(ins[0], **options),
        root_keyword="dst",
        reduces=True,
        in_place=True,
    ),
    Collective(
        "all_gather",
        _one,
        lambda given, me, root, fold: _column(given, 0),
        lambda ins, outs, **options: dist.all_gather(outs, ins[0], **options),
    ),
    Collective(
        "all_gather_into_tensor",
        _one,
        lambda given, me, root, fold: _column(given, 0),
        lambda ins, outs, **options: calls.all_gather_into_tensor(outs[0], ins[0], **options),
        joined_output=True,
    ),
    Collective(
        "gather",
        _one,
        lambda given, me, root, fold: _column(given, 0) if me == root else [],
        lambda ins, outs, **options: dist.gather(ins[0], outs or None, **options),
        root_keyword="dst",
    ),
    Collective(
        "scatter",
        _each,
        lambda given, me, root, fold: [given[root][me]],
        lambda ins, outs, **options: dist.scatter(
            outs[0], ins if _is_root(options, "src") else None, **options
        ),
        root_keyword="src",
    ),
    Collective(
        "reduce_scatter",
        _each,
        lambda given, me, root, fold: [fold(_column(given, me))],
        lambda ins, outs, **options: dist.reduce_scatter(outs[0], ins, **options),
        reduces=True,
    ),
    Collective(
        "reduce_scatter_tensor",
        _each,
        lambda given, me, root, fold: [fold(_column(given, me))],
        lambda ins, outs, **options: calls.reduce_scatter_tensor(outs[0], ins[0], **options),
        reduces=True,
        joined_input=True,
    ),
    Collective(
        "all_to_all",
        _each,
        lambda given, me, root, fold: _column(given, me),
        lambda ins, outs, **options: dist.all_to_all(outs, ins, **options),
    ),
    Collective(
        "all_to_all_single",
        _each,
        lambda given, me, root, fold: _column(given, me),
        lambda ins, outs, **options: dist.all_to_all_single(outs[0], ins[0], **options),
        joined_input=True,
        joined_output=True,
    ),
)
COLLECTIVES = {collective.name: collective for collective in _ALL}
REDUCTIONS = [name for name, collective in COLLECTIVES.items() if collective.reduces]
MOVEMENTS = [name for name in COLLECTIVES if name not in REDUCTIONS]
ROOTED = [name for name, collective in COLLECTIVES.items() if collective.root_keyword]

ALL_REDUCE_COALESCED = Collective(
    "all_reduce_coalesced",
    _three,
    lambda given, me, root, fold: [fold(_column(given, at)) for at in range(3)],
    lambda ins, outs, **options: calls.all_reduce_coalesced(ins, **options),
    reduces=True,
    in_place=True,
)
BY_NAME = {**COLLECTIVES, ALL_REDUCE_COALESCED.name: ALL_REDUCE_COALESCED}

CORE_OPS = ("SUM", "PRODUCT", "MIN", "MAX")
CORE_DTYPES = (
    torch.float32,
    torch.float64,
    torch.float16,
    torch.bfloat16,
    torch.int64,
    torch.int32,
    torch.int8,
    torch.uint8,
)
