"""Tables for a terminal."""

from __future__ import annotations

from collections.abc import Iterable, Sequence


def aligned(rows: Iterable[Sequence[str]], side: str = "left") -> list[str]:
    """The rows as lines, with two spaces between the columns."""
    from tabulate import tabulate  # Here, since every pytest run imports this module.

    text = tabulate(list(rows), tablefmt="plain", stralign=side, disable_numparse=True)
    return text.split("\n") if text else []
