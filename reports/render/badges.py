"""SVG badges: one for each column, and one for each backend at an address that stays."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from c10d_cts.reports.analysis.conformance import ColumnSummary, Conformance
from c10d_cts.reports.analysis.merge import release, slug
from c10d_cts.reports.grouping import group
from c10d_cts.reports.render.templating import fill

_FOLDER = "badges"
_MARK = 'class="c10d-cts-badge"'
_COLOURS = {"deviates": "#b42318", "not_run": "#667085", "pass": "#067647"}
"""The worst comes first."""


def address(name: str) -> str:
    return f"{_FOLDER}/{name}.svg"


def pages(summaries: Sequence[ColumnSummary]) -> dict[str, str]:
    made = {}
    for backend, same in group(summaries, lambda each: slug(each.joined.column.backend)).items():
        judged = [each for each in same if each.joined.results] or same
        judged = [each for each in judged if not each.joined.column.emulated] or judged
        newest = max(release(each.joined.torch) for each in judged)
        current = [each for each in judged if release(each.joined.torch) == newest]
        worst = min(current, key=_badness)
        column = worst.joined.column
        made[address(backend)] = _badge(column.backend + " (emulated)" * column.emulated, worst)
    for each in summaries:
        made[address(each.joined.slug)] = _badge(each.joined.column.label, each)
    return made


def found_in(folder: Path) -> list[Path]:
    paths = (folder / _FOLDER).glob("*.svg")
    return [path for path in paths if path.is_file() and _MARK.encode() in path.read_bytes()]


def _badness(summary: ColumnSummary) -> tuple[int, int]:
    return list(_COLOURS).index(summary.verdict.kind), -summary.counts["deviates"]


def _badge(name: str, summary: ColumnSummary) -> str:
    version = summary.joined.torch.partition("+")[0]
    return fill(
        "badge.svg.jinja",
        label=f"c10d-cts: {name}, torch {version}{', simulated' * summary.joined.simulated}",
        message=_shortened(summary.verdict),
        colour=_COLOURS[summary.verdict.kind],
    )


def _shortened(verdict: Conformance) -> str:
    return verdict.text.partition(":")[0]
