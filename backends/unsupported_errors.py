"""How backends say that they lack a call."""

from __future__ import annotations

import re

_LACKS = re.compile(
    r"\b(does not|doesn't|do not|don't) (yet )?(support|implement)|\bnot (yet |currently )?"
    r"(supported|implemented)|\bunsupported\b|\bunimplemented\b|\bonly (supported|implemented) "
    r"(for|on|by|with)|\bonly supports\b|\bcannot use \S+ with\b|\bno support\b"
    r"|\b(invalid|unexpected|unknown|unhandled) (scalar ?|data ?|d)type|\bunconvertible \w+ type"
    # What torch says when a group written in Python does not override a method.
    r"|\bno backend type associated with\b|\bpure virtual function\b",
    re.IGNORECASE,
)
# A plain bug in a backend written in Python.
_PYTHONS_OWN = re.compile(r"unsupported operand|object does not support|not supported between")


def says_unsupported(type_name: str, message: str) -> bool:
    if type_name in ("AssertionError", "Failed"):  # The test's own words, not the backend's.
        return False
    if _PYTHONS_OWN.search(message):
        return False
    return type_name == "NotImplementedError" or bool(_LACKS.search(message))
