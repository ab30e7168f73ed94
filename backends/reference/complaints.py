"""What the reference backends have noticed about their caller.

These are mistakes that often go unpunished in a small test and hang a real job.
"""

import inspect
import threading
from dataclasses import dataclass

from c10d_cts.backends.reference.engine import GroupDestroyedError, Outcome

_NOT_THE_CALLER = (
    "torch.",
    "c10d_cts.backends.",
    "c10d_cts.fixtures.",
    "contextlib.",
    "typing_extensions.",
    "warnings.",
)


@dataclass(frozen=True, eq=False)
class Complaint:
    text: str
    outcome: Outcome | None

    def stands(self) -> bool:
        """Nobody need wait for an op that failed."""
        if self.outcome is None or not self.outcome.done():
            return True
        return isinstance(self.outcome.exception(), GroupDestroyedError | None)


_lock = threading.Lock()
_complaints: dict[Complaint, None] = {}  # an ordered set


def peek() -> list[str]:
    """Return the complaints so far, oldest first, each beginning with the caller's file:line."""
    with _lock:
        return _standing()


def take() -> list[str]:
    """Return what `peek` would, and forget it."""
    with _lock:
        texts = _standing()
        _complaints.clear()
    return texts


def lodge(text: str, outcome: Outcome | None = None) -> Complaint:
    """Complain of the call now being made. The complaint lapses if `outcome` is an error."""
    complaint = Complaint(f"{_caller()}: {text}", outcome)
    with _lock:
        _complaints[complaint] = None
    return complaint


def withdraw(complaint: Complaint) -> None:
    with _lock:
        _complaints.pop(complaint, None)


def _standing() -> list[str]:
    return [complaint.text for complaint in _complaints if complaint.stands()]


def _caller() -> str:
    frame = inspect.currentframe()
    while frame is not None:
        if not f"{frame.f_globals.get('__name__')}.".startswith(_NOT_THE_CALLER):
            return f"{frame.f_code.co_filename}:{frame.f_lineno}"
        frame = frame.f_back
    return "<inside torch>"
