"""The report as data, and its form in `report.json`."""

from __future__ import annotations

import dataclasses
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, get_args

FORMAT = 1
MAX_DETAIL = 20_000
"""Characters of a result's `detail`. The middle of a longer one is left out."""

Status = Literal["pass", "fail", "hang", "crash", "unsupported", "not_run", "error"]
STATUSES: tuple[Status, ...] = get_args(Status)
DEVIATIONS: tuple[Status, ...] = ("fail", "hang", "crash", "unsupported")


class Column(NamedTuple):
    backend: str
    variant: str
    device: str

    @property
    def label(self) -> str:
        variant = "" if self.variant == "default" else f" {self.variant}"
        return f"{self.backend}{variant} ({self.device})"


@dataclass(frozen=True)
class Result:
    requirement: str
    area: str
    level: str
    backend: str
    variant: str
    device: str
    case: str
    world_size: int
    status: Status
    claimed: bool = True
    expected: bool = True
    seconds: float = 0.0
    detail: str = ""
    reason: str = ""
    """From the expectations file, when it lists this case."""
    shared_device: bool = False
    """Some of its ranks sat on one device."""
    repro: str = ""
    """A script that shows the failure, as a path relative to the report."""
    reproduced: bool | None = None
    """Whether that script failed when it was run. None if there was no time to run it."""
    rerun: str = ""
    """The command that runs this case again."""

    @property
    def column(self) -> Column:
        return Column(self.backend, self.variant, self.device)

    @property
    def deviates(self) -> bool:
        return self.claimed and self.status in DEVIATIONS


@dataclass(frozen=True)
class Trait:
    trait: str
    area: str
    backend: str
    variant: str
    device: str
    case: str
    value: str

    @property
    def column(self) -> Column:
        return Column(self.backend, self.variant, self.device)


@dataclass(frozen=True)
class Timing:
    """One op at one size. What was not measured is None; docs/timing.md explains each field."""

    backend: str
    variant: str
    device: str
    op: str
    world_size: int
    bytes: int = 0
    status: Status = "pass"
    median_us: float | None = None
    p95_us: float | None = None
    algbw_gbs: float | None = None
    busbw_gbs: float | None = None
    wrong: int | None = None
    count: int | None = None
    dtype: str = ""
    redop: str = ""
    root: int = -1
    in_place: bool = False
    graph: bool = False
    shared_device: bool = False
    rounds_us: list[float] = field(default_factory=list)
    rank_us: list[float] = field(default_factory=list)
    straggler: int | None = None
    figures: dict[str, float] = field(default_factory=dict)
    other_load: float = 0
    pace_us: float = 0
    baseline_us: float | None = None
    slower: bool = False
    hardware: str = ""
    driver: str = ""
    library: str = ""
    implementation: str = ""
    detail: str = ""

    @property
    def column(self) -> Column:
        return Column(self.backend, self.variant, self.device)


@dataclass(frozen=True)
class Clause:
    """The wording of a requirement or a trait, kept so that a report explains itself."""

    id: str
    area: str
    level: str
    sentence: str
    basis: str
    needs: list[str]


@dataclass
class Report:
    suite: str
    complete: bool
    filtered: bool
    """Only part of the spec was selected, so no backend can be said to conform."""
    seed: int
    environment: dict[str, str]
    spec: list[Clause]
    results: list[Result]
    traits: list[Trait]
    virtual: list[str] = field(default_factory=list)
    """Backends whose devices are simulated."""
    timings: list[Timing] = field(default_factory=list)

    def to_json(self) -> dict[str, Any]:
        return {"format": FORMAT, **dataclasses.asdict(self)}


def cut(text: str) -> str:
    if len(text) <= MAX_DETAIL:
        return text
    half = MAX_DETAIL // 2 - 30
    return f"{text[:half]}\n... {len(text) - 2 * half} characters left out ...\n{text[-half:]}"
