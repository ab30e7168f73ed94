"""Covering several dimensions with few combinations."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any

Combinations = Callable[..., list[dict[str, Any]]]


def exhaustive(**dimensions: Sequence[Any]) -> list[dict[str, Any]]:
    rows = itertools.product(*dimensions.values())
    return [dict(zip(dimensions, row, strict=True)) for row in rows]


def pairwise(**dimensions: Sequence[Any]) -> list[dict[str, Any]]:
    """Combinations in which any two values of two dimensions meet at least once."""
    if len(dimensions) < 3:
        return exhaustive(**dimensions)
    rows = _covering_rows(tuple(map(len, dimensions.values())))
    return [
        {name: values[at] for (name, values), at in zip(dimensions.items(), row, strict=True)}
        for row in rows
    ]


@functools.cache
def _covering_rows(sizes: tuple[int, ...]) -> list[list[int]]:
    """Greedy: start each row from a pair still missing, and fill it with what covers most."""
    cells = [[(column, value) for value in range(size)] for column, size in enumerate(sizes)]
    widest_first = sorted(cells, key=len, reverse=True)
    missing = {
        frozenset(pair): None
        for left, right in itertools.combinations(widest_first, 2)
        for pair in itertools.product(left, right)
    }
    rows: list[list[int]] = []
    while missing:
        row = dict(next(iter(missing)))
        for column, choices in enumerate(cells):
            if column not in row:
                # Rotating the choices spreads the ties over all values.
                turn = len(rows) % len(choices)
                gains = {
                    cell: sum(frozenset((cell, other)) in missing for other in row.items())
                    for cell in choices[turn:] + choices[:turn]
                }
                row[column] = max(gains, key=gains.__getitem__)[1]
        for pair in itertools.combinations(row.items(), 2):
            missing.pop(frozenset(pair), None)
        rows.append([row[column] for column in range(len(sizes))])
    return rows
