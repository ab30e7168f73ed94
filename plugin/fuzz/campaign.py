"""The pytest plugin behind `c10d-cts fuzz`: one long search in place of the seeded share."""

from __future__ import annotations

import collections
import contextlib
import dataclasses
import functools
import itertools
from collections.abc import Callable, Iterator
from pathlib import Path
from time import monotonic

import pytest

from c10d_cts.backends.descriptor import Target
from c10d_cts.conformance.programs.avoidance import Steering
from c10d_cts.conformance.programs.coverage import Coverage
from c10d_cts.conformance.programs.generation import THEMES, sketches
from c10d_cts.conformance.programs.minimize import Find, Found
from c10d_cts.conformance.programs.normalize import legal
from c10d_cts.conformance.programs.search import Search
from c10d_cts.fixtures.case import Case
from c10d_cts.fuzz.corpus import Corpus
from c10d_cts.fuzz.fixtures import is_on_hardware
from c10d_cts.options import OVERRIDES, Overrides
from c10d_cts.results import worker
from c10d_cts.session.items import (
    case_of,
)
from c10d_cts.session.state import KEY as RUN

_PER_THEME = 25
_PROGRESS_SECONDS = 5


def pytest_addoption(parser: pytest.Parser) -> None:
    """The command has checked these."""
    parser.addoption("--c10d-fuzz-seconds", type=float)
    parser.addoption("--c10d-fuzz-programs", type=float)
    parser.addoption("--c10d-fuzz-max-finds", type=float)
    parser.addoption("--c10d-fuzz-keep-dir", type=Path)
    parser.addoption("--c10d-fuzz-no-expectations", action="store_true")
    parser.addoption("--c10d-fuzz-command", help="what runs the same search again")


@pytest.hookimpl(tryfirst=True)
def pytest_configure(config: pytest.Config) -> None:
    config.stash[OVERRIDES] = Overrides(
        themes=("search",),
        shipped_expectations=not config.option.c10d_fuzz_no_expectations,
        rerun_command=config.option.c10d_fuzz_command or "",
    )


@pytest.hookimpl(trylast=True)
def pytest_sessionstart(session: pytest.Session) -> None:
    config = session.config
    run, builder = config.stash[RUN], config.stash[worker.KEY]
    campaign = Campaign(config, run.options.script_seconds, run.skip_reason, builder.report_also)
    config.pluginmanager.register(campaign, "c10d-cts-campaign")


@dataclasses.dataclass
class _Column:
    """What the searches at each world size share."""

    steering: Steering
    corpus: Corpus
    coverage: Coverage = dataclasses.field(default_factory=Coverage)
    finds: list[Find] = dataclasses.field(default_factory=list)


class Campaign:
    def __init__(
        self,
        config: pytest.Config,
        script_seconds: float,
        skip_reason: Callable[[Case, int, pytest.Item], str],
        report_also: Callable[[pytest.Item, str, BaseException], None],
    ) -> None:
        self._config = config
        self._option = config.option
        self._script_seconds = script_seconds
        self._skip_reason = skip_reason
        self._report_also = report_also
        self._columns: dict[Target, _Column] = {}
        self._started = self._said_at = 0.0

    @pytest.hookimpl(tryfirst=True)
    def pytest_pyfunc_call(self, pyfuncitem: pytest.Function) -> bool:
        __tracebackhide__ = True
        case, search = case_of(pyfuncitem), pyfuncitem.funcargs["c10d_search"]
        assert case is not None
        assert isinstance(search, Search)
        if not self._has_room():
            pytest.skip("the search had ended")
        is_first = case.target not in self._columns
        if is_first:
            corpus = Corpus(self._option.c10d_fuzz_keep_dir, case.target.id)
            self._columns[case.target] = _Column(search.steering, corpus)
        column = self._columns[case.target]
        search.steering, search.coverage = column.steering, column.coverage
        search.time_to_shrink = functools.partial(self._time_to_shrink, case.target)
        finds: list[Find] = []
        try:
            for find in self._finds(pyfuncitem, search, column, is_first):
                finds.append(find)
                self._take(find, column, case.target)
                if len(finds) > 1:  # The first becomes the result of this case itself.
                    self._report_also(pyfuncitem, str(len(finds)), Found(find))
        except KeyboardInterrupt:
            if not finds:
                raise
            pyfuncitem.session.shouldstop = "the search was interrupted"
        if finds:
            raise Found(finds[0])
        search.check(())
        return True

    @pytest.hookimpl(tryfirst=True)
    def pytest_terminal_summary(self, terminalreporter: pytest.TerminalReporter) -> None:
        for target, column in self._columns.items():
            terminalreporter.section(f"covered on {target.id}")
            width = self._config.get_terminal_writer().fullwidth
            for line in [column.coverage.progress(), *column.coverage.lines(width)]:
                terminalreporter.line(line)
            for find in column.finds:
                terminalreporter.line(f"found: {_in_brief(find)}", red=True)
            if column.finds:
                terminalreporter.line(f"kept in {column.corpus.folder}")

    def _finds(
        self, item: pytest.Item, search: Search, column: _Column, is_first: bool
    ) -> Iterator[Find]:
        world, coverage = search.world, column.coverage
        world.run(lambda rank: None)
        self._started = self._started or monotonic()
        seconds, programs = self._share(item)
        end, enough = monotonic() + seconds, coverage.programs + programs
        for program, runs in column.corpus.load(self._say) if is_first else ():
            fits = program.size <= world.size or not is_on_hardware(world.case.target)
            if fits and self._has_room():
                is_steered = legal(program, search.steering) != program
                find = search.run_again(program, runs)
                passed = "is steered around a known fault" if is_steered else "no longer fails"
                self._say(f"a kept program {'still fails' if find else passed}")
                if find:
                    yield find
        # Each size begins with other themes, so that even a short search meets them all.
        themes = collections.deque(THEMES.values())
        themes.rotate(-2 * (world.size - 2))
        programs_of = sketches(world.size, themes, search.seed, per_theme=_PER_THEME)
        for sketch in itertools.takewhile(lambda _: self._has_room(), programs_of):
            if find := search.run(sketch):
                yield find
            if monotonic() > self._said_at + _PROGRESS_SECONDS:
                self._say(f"{world.case.id}: {coverage.progress()}, {len(column.finds)} found")
            if monotonic() > end or coverage.programs >= enough:
                return

    @contextlib.contextmanager
    def _time_to_shrink(self, target: Target) -> Iterator[float]:
        number = self._columns[target].coverage.programs
        self._say(f"{target.id}: program {number} failed; shrinking it")
        yield self._script_seconds / 2

    def _share(self, item: pytest.Item) -> tuple[float, float]:
        """An even share of the seconds and the programs that are left."""
        items = item.session.items
        cases = [case_of(each) for each in items[items.index(item) + 1 :]]
        count = 1 + sum(bool(case and not self._skip_reason(case, 1, item)) for case in cases)
        done = sum(column.coverage.programs for column in self._columns.values())
        seconds = self._option.c10d_fuzz_seconds - (monotonic() - self._started)
        return seconds / count, (self._option.c10d_fuzz_programs - done) / count

    def _has_room(self) -> bool:
        found = sum(len(column.finds) for column in self._columns.values())
        return bool(found < self._option.c10d_fuzz_max_finds)

    def _take(self, find: Find, column: _Column, target: Target) -> None:
        column.finds.append(find)
        column.steering.avoid_like(find.program, find.failure.is_hang)
        self._say(f"{target.id}: found: {_in_brief(find)}")
        try:
            column.corpus.add(find.program, find.runs_to_show)
        except OSError as error:
            self._say(f"cannot keep it: {error}")

    def _say(self, text: str) -> None:
        self._said_at = monotonic()
        plugins = self._config.pluginmanager
        capture, terminal = (
            plugins.getplugin("capturemanager"),
            plugins.getplugin("terminalreporter"),
        )
        if terminal:
            with capture.global_and_fixture_disabled() if capture else contextlib.nullcontext():
                terminal.line(f"{self._said_at - self._started:5.0f} s  {text}")
                terminal.flush()


def _in_brief(find: Find) -> str:
    outcome = find.failure.error.verdict.outcome
    program = find.program
    return (
        f"{outcome} in {find.failures} of {find.runs} runs, "
        f"{len(program.ops)} op(s) on {program.size} rank(s): {program.summary()}"
    )
