"""What to time. The flags are those of nccl-tests. Nothing here imports torch."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Any, NamedTuple

from c10d_cts.backends.did_you_mean import unknown

SWEPT = (
    "all_reduce",
    "broadcast",
    "reduce",
    "all_gather",
    "all_gather_into_tensor",
    "reduce_scatter",
    "reduce_scatter_tensor",
    "all_to_all",
    "all_to_all_single",
    "gather",
    "scatter",
    "send_recv",
    "batch_isend_irecv",
    "barrier",
)
COMPARISONS = ("batching", "overlap", "kernels")
LIFECYCLE = ("init_lazy", "init_eager", "init_nonblocking", "abort")
OPS = (*SWEPT, *COMPARISONS, *LIFECYCLE)
# nccl-tests' name for each, and torch's.
DATATYPES = {
    "int8": "int8",
    "uint8": "uint8",
    "int32": "int32",
    "int64": "int64",
    "half": "float16",
    "bfloat16": "bfloat16",
    "float": "float32",
    "double": "float64",
}
REDOPS = ("sum", "min", "max")
_MAX_SIZES = 1000


class Flag(NamedTuple):
    letter: str
    name: str
    metavar: str
    help: str


FLAGS = (
    Flag("", "op", "OP", f"time only this; may be repeated: {', '.join(OPS)}"),
    Flag("b", "minbytes", "SIZE", "the first size, as in 8 or 4K (default 8)"),
    Flag("e", "maxbytes", "SIZE", "the last size (default 1G)"),
    Flag("f", "stepfactor", "N", "multiply the size by this at each step (default 2)"),
    Flag("i", "stepbytes", "SIZE", "or add this at each step"),
    Flag("d", "datatype", "TYPE", f"{', '.join(DATATYPES)} (default float)"),
    Flag("o", "redop", "OP", f"{', '.join(REDOPS)} (default sum)"),
    Flag("r", "root", "RANK", "the root of rooted collectives (default 0)"),
    Flag("n", "iters", "N", "calls in a timed round (default 20, and fewer of slow ones)"),
    Flag("w", "warmup_iters", "N", "calls before each round (default 2)"),
    Flag("N", "run_cycles", "N", "passes over the sizes, each giving one round (default 7)"),
    Flag("G", "cudagraph", "N", "capture a round as a graph, and replay it N times (default 0)"),
    Flag("", "baseline", "REPORT", "fail on a slowdown against this report.json, or its folder"),
)


@dataclass(frozen=True)
class Settings:
    ops: tuple[str, ...]
    sizes: tuple[int, ...]
    datatype: str
    redop: str
    root: int
    iters: int | None
    warmup_iters: int
    cycles: int
    replays: int

    @classmethod
    def parse(cls, given: Callable[[str], Any]) -> Settings:
        """`given` looks a flag up by name. Raises ValueError, with one line, on a bad value."""

        def whole(name: str, default: int, least: int) -> int:
            text = given(name)
            if text is not None and not (re.fullmatch("[0-9]{1,9}", text) and int(text) >= least):
                raise ValueError(f"{name} must be a whole number from {least} up, not {text!r}")
            return default if text is None else int(text)

        if empty := [flag.name for flag in FLAGS if given(flag.name) == ""]:
            raise ValueError(f"{empty[0]} needs a value")
        if given("stepbytes") is not None and given("stepfactor") is not None:
            raise ValueError("give stepfactor or stepbytes, not both")
        sizes = _sweep(
            _size("minbytes", given("minbytes") or "8"),
            _size("maxbytes", given("maxbytes") or "1G"),
            1 if given("stepbytes") else whole("stepfactor", 2, least=2),
            _size("stepbytes", given("stepbytes")) if given("stepbytes") else 0,
        )
        return cls(
            tuple(_one_of("op", op, OPS) for op in given("op") or OPS),
            sizes,
            _one_of("datatype", given("datatype") or "float", DATATYPES),
            _one_of("redop", given("redop") or "sum", REDOPS),
            whole("root", 0, least=0),
            whole("iters", 0, least=1) or None,
            whole("warmup_iters", 2, least=0),
            whole("run_cycles", 7, least=1),
            whole("cudagraph", 0, least=0),
        )


def _one_of(kind: str, name: str, valid: Collection[str]) -> str:
    if name not in valid:
        raise ValueError(unknown(kind, name, valid))
    return name


def _size(name: str, text: str) -> int:
    found = re.fullmatch(r"([0-9]{1,15}(?:\.[0-9]+)?)([KMG]?)", text.upper())
    size = math.floor(float(found[1]) * 1024 ** " KMG".index(found[2] or " ")) if found else 0
    if size < 1:
        raise ValueError(f"{name} must be a size such as 8, 4K, 16M or 1G, not {text!r}")
    return size


def _sweep(size: int, last: int, factor: int, step: int) -> tuple[int, ...]:
    if size > last:
        raise ValueError(f"minbytes ({size}) is more than maxbytes ({last})")
    sizes: list[int] = []
    while size <= last:
        if len(sizes) == _MAX_SIZES:
            raise ValueError(f"the sweep has more than {_MAX_SIZES} sizes")
        sizes.append(size)
        size = size * factor + step
    return tuple(sizes)
