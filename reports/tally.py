"""What a report's results add up to."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import TypeVar

from c10d_cts.reports.model import STATUSES, Column, Report, Result, Trait

Key = TypeVar("Key", bound=Hashable)
Row = TypeVar("Row", Result, Trait)


def group(rows: Iterable[Row], key: Callable[[Row], Key]) -> dict[Key, list[Row]]:
    groups: dict[Key, list[Row]] = {}
    for row in rows:
        groups.setdefault(key(row), []).append(row)
    return groups


def columns(report: Report) -> tuple[dict[Column, list[Result]], dict[Column, str]]:
    """The results of each column that ran, and the reason for each that did not."""
    ran, absent = {}, {}
    for column, results in sorted(group(report.results, lambda r: r.column).items()):
        if all(result.status == "not_run" for result in results):
            absent[column] = Counter(result.detail for result in results).most_common(1)[0][0]
        else:
            ran[column] = results
    return ran, absent


def is_filtered(report: Report) -> bool:
    """Whether the selection left out a case of some column that it took."""
    chosen = {result.key for result in report.results}
    owed = {setup.column: setup.cases for setup in report.setups}
    return not (chosen and report.spec) or not all(
        (cases := owed.get(column, {}).get(clause.id))
        and all((column, clause.id, case) in chosen for case in cases)
        for column in {column for column, _, _ in chosen}
        for clause in report.spec
        if clause.level != "trait"
    )


def verdict(report: Report, results: Sequence[Result]) -> str:
    deviating = {result.requirement for result in results if result.deviates}
    if deviating:
        return f"deviates from {len(deviating)} requirement{'s' * (len(deviating) > 1)}"
    if not report.complete:
        return "no verdict: the run was interrupted"
    if report.filtered:
        return "no verdict: only part of the spec ran"
    if any(r.claimed and r.status != "pass" for r in results):
        return "no verdict: some cases did not run"
    return "conforms"


def counts(results: Iterable[Result]) -> str:
    """As in "12 pass, 1 hang (known)"."""
    tally = Counter((STATUSES.index(r.status), remark(r)) for r in results)
    parts = [f"{n} {STATUSES[at]} {note}".rstrip() for (at, note), n in sorted(tally.items())]
    return ", ".join(parts) or "-"


def remark(result: Result) -> str:
    return f"{_standing(result)} {'(shared device)' * result.shared_device}".strip()


def _standing(result: Result) -> str:
    if not result.expected:
        return "(UNEXPECTED)"
    if result.deviates:
        return "(known)"
    probed = not result.claimed and result.status not in ("unsupported", "not_run")
    return "(probed)" if probed else ""


def unexpected(report: Report) -> list[list[Result]]:
    return _by_finding(result for result in report.results if not result.expected)


def known(report: Report) -> list[list[Result]]:
    return _by_finding(result for result in report.results if result.expected and result.deviates)


def _by_finding(results: Iterable[Result]) -> list[list[Result]]:
    return list(group(results, lambda r: (r.requirement, r.column, r.status, r.reason)).values())


def area_table(report: Report) -> list[list[str]]:
    """Area by backend, with a heading row and a closing row of verdicts."""
    ran, _ = columns(report)
    if not ran:
        return []
    rows = [["area", *(label(report, column) for column in ran)]]
    for area in dict.fromkeys(result.area for result in report.results):
        rows.append([area, *(counts(r for r in each if r.area == area) for each in ran.values())])
    return [*rows, ["verdict", *(verdict(report, results) for results in ran.values())]]


def trait_table(report: Report) -> list[list[str]]:
    shown = sorted({trait.column for trait in report.traits})
    rows = [["trait", *(label(report, column) for column in shown)]] if shown else []
    for name, traits in group(report.traits, lambda trait: trait.trait).items():
        by_column = group(traits, lambda trait: trait.column)
        rows.append([name, *(_trait_cell(by_column.get(column, [])) for column in shown)])
    return rows


def label(report: Report, column: Column) -> str:
    return column.label + (", simulated" if column.backend in report.virtual else "")


def _trait_cell(traits: Sequence[Trait]) -> str:
    by_value = group(traits, lambda trait: trait.value)
    if len(by_value) <= 1:
        return next(iter(by_value), "-")
    return "; ".join(f"{', '.join(t.case for t in same)}: {v}" for v, same in by_value.items())
