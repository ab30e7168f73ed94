"""Which starts are tried after a failure, for how long, and what the test is told."""

import pytest

from c10d_cts import Descriptor, RankFailure
from c10d_cts.fixtures.case import Case, WorldSettings
from c10d_cts.fixtures.startup_failures import BRIEF_SECONDS, STARTUP_SECONDS, StartupFailures
from c10d_cts.fixtures.verdict import RankRecord, judge

(TARGET,) = Descriptor("mine").targets()
FULL, BRIEF = STARTUP_SECONDS, BRIEF_SECONDS
FOR_EVER = float("inf")


class Started:
    def close(self):
        pass


def verdict(exit_code=None, starting=True):
    return judge([RankRecord(0, exit_code=exit_code)], FULL, starting)


class Machine:
    """`needs(case)` gives the seconds that a start takes, or "crash"."""

    def __init__(self, needs):
        self.needs = needs
        self.failures = StartupFailures()
        self.deadlines = []

    def attempt(self, case, seconds):
        self.deadlines.append(seconds)
        needed = self.needs(case) if case.settings.init else 0
        if needed == "crash":
            return verdict(-11)
        return Started() if needed <= seconds else verdict()

    def test(self, size=2, shown=True, **settings):
        case = Case(TARGET, size, WorldSettings(**settings))
        try:
            self.failures.start(case, self.attempt)
        except pytest.skip.Exception:
            return "not_run"
        except RankFailure as failure:
            if shown:
                self.failures.test_failed("test_it", case, failure.verdict)
            return failure.verdict.outcome
        return "pass"


def test_backend_that_always_hangs_costs_one_full_deadline():
    machine = Machine(lambda case: FOR_EVER)
    kinds = [{}, {}, {"size": 3}, {"env": {"A": "1"}}, {"init": False}, {"size": 3, "init": False}]
    assert [machine.test(**kind) for kind in kinds * 3] == ["hang", *["not_run"] * 17]
    assert machine.deadlines == [FULL, BRIEF, BRIEF]


def test_hang_at_one_size_leaves_the_others_their_full_deadline():
    machine = Machine(lambda case: FOR_EVER if case.size == 3 else FULL)
    outcomes = [machine.test(size) for size in (3, 2, 3, 4, 3)]
    assert outcomes == ["hang", "pass", "not_run", "pass", "not_run"]


def test_hang_in_one_environment_binds_no_other(monkeypatch):
    machine = Machine(lambda case: FOR_EVER if case.settings.env else FULL)
    assert [machine.test(env={"A": "1"}), machine.test()] == ["hang", "pass"]
    with monkeypatch.context() as patch:
        patch.setenv("SET_BY_ONE_TEST", "1")
        patch.setattr(machine, "needs", lambda case: FOR_EVER)
        assert [machine.test(), machine.test()] == ["hang", "not_run"]
    assert machine.test() == "pass"


@pytest.mark.parametrize("mishap", [FOR_EVER, "crash"])
def test_one_mishap_is_not_held_against_later_tests(mishap):
    starts = iter([mishap, 1, FULL, mishap, 1])
    machine = Machine(lambda case: next(starts))
    assert [machine.test() == "pass" for _ in range(5)] == [False, True, True, False, True]


def test_missing_a_brief_deadline_is_no_fault():
    starts = iter([FOR_EVER, FULL, FULL])
    machine = Machine(lambda case: next(starts))
    assert [machine.test(size) for size in (2, 2, 3)] == ["hang", "not_run", "not_run"]


def test_verdict_is_repeated_until_a_test_visibly_fails():
    machine = Machine(lambda case: "crash")
    outcomes = [machine.test(shown=shown) for shown in (False, False, False, True, True)]
    assert outcomes == [*["crash"] * 4, "not_run"]
    assert len(machine.deadlines) == 2


def test_failures_that_read_alike_are_one_until_a_world_starts():
    machine = Machine(lambda case: "crash" if case.size > 2 else 1)
    outcomes = [machine.test(size) for size in (3, 4, 2, 3, 4)]
    assert outcomes == ["crash", "not_run", "pass", "crash", "crash"]


def test_hung_import_has_had_its_full_deadline():
    machine = Machine(lambda case: FOR_EVER)
    machine.failures.import_hung("mine", verdict())
    assert [machine.test(size) for size in (3, 2, 4)] == ["hang", "not_run", "not_run"]
    assert machine.deadlines == [BRIEF]


@pytest.mark.parametrize(("needs", "later"), [(FOR_EVER, "not_run"), (FULL, "pass")])
def test_init_is_tried_after_a_test_hangs_in_its_own(needs, later):
    machine = Machine(lambda case: needs)
    assert machine.test(init=False) == "pass"
    case = Case(TARGET, 2, WorldSettings(init=False))
    machine.failures.test_failed("test_it", case, verdict(starting=False))
    assert [machine.test(init=False) for _ in range(3)] == [later] * 3
