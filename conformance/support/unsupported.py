"""Telling a clear refusal from any other error."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence

import torch.distributed as dist

from c10d_cts.backends.unsupported_errors import says_unsupported
from c10d_cts.conformance.support.ordering import eventually
from c10d_cts.fixtures.worker.rank import Rank

# An error is also clear when it names the property of the input that it objects to.
_NAMES_THE_CAUSE = re.compile(r"contiguous|\bdense\b|sparse", re.IGNORECASE)


def is_clear(error: Exception) -> bool:
    # The backend's own name may contain one of the words.
    words = str(error).replace(dist.get_backend(), "") if dist.is_initialized() else str(error)
    named = not isinstance(error, AssertionError) and _NAMES_THE_CAUSE.search(words)
    return bool(named) or says_unsupported(type(error).__name__, str(error))


def refusal(
    rank: Rank, call: Callable[[], object], key: str, members: Sequence[int]
) -> Exception | None:
    """Make the call. Returns its error if every member clearly refused; raises any other."""
    __tracebackhide__ = True
    rank.post(f"{key} begun by {rank.index}")
    try:
        call()
    except Exception as error:
        if not is_clear(error):
            raise
        rank.post(f"{key} refused by {rank.index}")
        for member in members:  # A late member is not one that failed to refuse.
            rank.wait_for(f"{key} begun by {member}")
        if not eventually(rank, lambda: all(rank.peek(f"{key} refused by {m}") for m in members)):
            raise
        return error
    return None
