"""Python objects for the object collectives."""

from __future__ import annotations

import reprlib
from collections.abc import Sequence
from typing import Any

import torch.distributed as dist

from c10d_cts.fixtures.worker.rank import Rank

OBJECT_COLLECTIVES = (
    "broadcast_object_list",
    "all_gather_object",
    "gather_object",
    "scatter_object_list",
)


def objects_of(index: int) -> list[Any]:
    """Different for each rank, in content and in pickled size."""
    return [
        {"rank": index, "nested": [(1.5, -index), {"é" * index}]},
        None,
        bytes(range(256)) * (300 * index + 1),
        "",
        2 ** (70 + index),
    ]


def check_object_collective(
    rank: Rank, name: str, root: int, members: Sequence[int], group: Any = None
) -> None:
    """`root` is a global rank."""
    everyone = [objects_of(member) for member in members]
    own, is_root = objects_of(rank.index), rank.index == root
    got: list[Any] = [None] * len(members)
    if name == "broadcast_object_list":
        got, wanted = own, objects_of(root)
        dist.broadcast_object_list(got, root, group)
    elif name == "all_gather_object":
        wanted = everyone
        dist.all_gather_object(got, own, group)
    elif name == "gather_object":
        wanted = everyone if is_root else list(got)
        dist.gather_object(own, got if is_root else None, root, group)
    else:
        got, wanted = [None], [own]
        dist.scatter_object_list(got, everyone if is_root else None, root, group)
    for at, (item, right) in enumerate(zip(got, wanted, strict=True)):
        if item != right:
            shown = f"{reprlib.repr(item)}, wanted {reprlib.repr(right)}"
            raise AssertionError(f"{name}(root={root}) on rank {rank.index}: item {at} is {shown}")
