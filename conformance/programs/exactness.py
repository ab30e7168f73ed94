"""Whole numbers so small that every partial result is exact, whatever the order of reduction."""

from __future__ import annotations

from c10d_cts.conformance.programs.model import Op

LARGEST = {
    "bool": 1,
    "uint8": 255,
    "int8": 127,
    "int16": 2**15 - 1,
    "int32": 2**31 - 1,
    "int64": 2**61,
    "float8_e4m3fn": 16,
    "bfloat16": 2**8,
    "float16": 2**11,
    "float32": 2**24,
    "float64": 2**53,
    "complex64": 2**23,  # The imaginary part is twice the real one.
    "complex128": 2**52,
}
BITWISE = ("BAND", "BOR", "BXOR")
SCALING = ("AVG", "PREMUL_SUM")
_READABLE = 99


def span(op: Op, reduces: bool) -> tuple[int, int]:
    """The lowest and the highest value of fresh inputs."""
    if op.dtype == "bool":
        return 0, 1
    highest, count = LARGEST[op.dtype], len(op.members)
    if reduces and op.reduction == "PRODUCT":
        highest = 2 ** ((highest.bit_length() - 1) // count)
    elif reduces and op.reduction in ("SUM", *SCALING):
        highest = max(1, highest // count)
    if not op.wide:
        return 1, min(highest, _READABLE)
    return 0 if op.dtype == "uint8" else -highest, highest


def after_reduction(op: Op, magnitude: int) -> int:
    """How large the result can be, if no input is larger than this."""
    if op.reduction in BITWISE:
        return 1 << magnitude.bit_length()
    if op.reduction == "PRODUCT":
        return int(magnitude ** len(op.members))
    return magnitude if op.reduction in ("MIN", "MAX") else magnitude * len(op.members)
