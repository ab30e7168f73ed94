import dataclasses
import statistics

import pytest
from support.reports import report, save

from c10d_cts.reports.analysis.baseline import Baseline, BaselineError, compare, verdict
from c10d_cts.reports.model import Timing
from c10d_cts.reports.render import timing_tables

QUIET = [100, 101, 99, 103, 98, 100, 102]
NOISY = [100, 130, 75, 160, 90, 115, 85]


def timing(rounds=QUIET, size=8, **fields):
    row = Timing("gloo", "default", "cpu", "all_reduce", 2, size, count=2, hardware="a CPU")
    figures = {"median_us": statistics.median(rounds), "rounds_us": rounds}
    return dataclasses.replace(row, **{**figures, **fields})


def baseline(folder, *rows):
    save(report(timings=list(rows)), folder)
    return Baseline(folder)


def times(rounds, factor):
    return [each * factor for each in rounds]


def verdicts(rows):
    return ["slower" if row.slower else "unsure" if row.unsure else "same" for row in rows]


@pytest.mark.parametrize(
    ("factors", "wanted"),
    [
        ([1, 1.45, 1, 1.45], "same unsure same unsure"),
        ([1, 1.45, 1.45, 1], "same slower slower same"),
        ([1, 1, 2, 1], "same same slower same"),
        ([1.45], "slower"),
    ],
)
def test_one_size_of_a_sweep_needs_a_neighbour_or_a_wider_margin(factors, wanted):
    old = [timing(size=8 << at) for at in range(4)]
    rows = [timing(times(QUIET, factor), size=8 << at) for at, factor in enumerate(factors)]
    assert verdicts(compare(old, rows)) == wanted.split()


@pytest.mark.parametrize(
    ("rounds", "factor", "wanted"),
    [
        (QUIET, 0.3, "same"),
        (QUIET, 1.1, "same"),
        (QUIET, 1.45, "slower"),
        (NOISY, 1, "same"),
        (NOISY, 1.45, "unsure"),
        (NOISY, 1.7, "unsure"),
        (NOISY, 4, "slower"),
    ],
)
def test_slowdown_counts_only_beyond_the_measured_noise(rounds, factor, wanted):
    assert verdict(timing(rounds), timing(times(rounds, factor))) == wanted


@pytest.mark.parametrize(
    ("factor", "host", "wanted"),
    [
        (3, {"other_load": 0.5}, "unsure"),
        (8, {"other_load": 0.5}, "slower"),
        (1.9, {"control_us": 18}, "same"),
        (3.6, {"control_us": 18}, "slower"),
        (5, {"control_us": 50}, "unsure"),
        (1, {"control_us": 50}, "same"),
        (1.1, {"control_us": 5}, "slower"),
        (1, {"control_us": 7}, "same"),
    ],
)
def test_host_excuses_only_what_it_explains(factor, host, wanted):
    assert verdict(timing(control_us=10), timing(times(QUIET, factor), **host)) == wanted


def test_baseline_from_a_crowded_host_judges_nothing(tmp_path):
    old = baseline(tmp_path, timing(control_us=10, other_load=0.9))
    rows = old.confirm([timing(control_us=10)], measure_again=pytest.fail)
    assert verdicts(old.judge(rows)) == ["unsure"]


GOOD, SLOW, BLURRED = QUIET, times(QUIET, 2), times(NOISY, 1.6)


@pytest.mark.parametrize(
    ("attempts", "wanted"),
    [
        ([GOOD], "same"),
        ([SLOW, SLOW, GOOD], "same"),
        ([SLOW, SLOW, SLOW], "slower"),
        ([SLOW, BLURRED, SLOW, BLURRED, SLOW], "slower"),
        ([SLOW, BLURRED, BLURRED, BLURRED, SLOW], "unsure"),
    ],
)
def test_doubtful_row_is_measured_until_it_is_decided(tmp_path, attempts, wanted):
    old, left = baseline(tmp_path, timing(), timing(op="gather")), attempts[1:]

    def again(doubtful):
        assert [row.op for row in doubtful] == ["all_reduce"]
        return [timing(left.pop(0)), timing(SLOW, op="gather")]

    rows = old.confirm([timing(attempts[0]), timing(op="gather")], again)
    assert (verdicts(old.judge(rows)), left) == ([wanted, "same"], [])


def test_wrong_result_of_a_later_attempt_is_kept(tmp_path):
    wrong = timing(median_us=None, rounds_us=[], status="fail", wrong=3)
    assert baseline(tmp_path, timing()).confirm([timing(SLOW)], lambda _: [wrong]) == [wrong]


def test_rows_that_cannot_be_judged_say_so_and_fail_the_run_if_they_are_most(tmp_path):
    old = baseline(tmp_path, timing(), timing(size=16))
    half = old.judge([timing(BLURRED), timing(size=16)])
    text = "\n".join(timing_tables.terminal(report(timings=half)))
    assert text.count("NOT JUDGED") == text.count("1 of 2 rows were too noisy to judge") == 1
    assert old.problems(half) == []
    (problem,) = old.problems(old.judge([timing(BLURRED), timing(BLURRED, size=16)]))
    assert problem.startswith("2 of 2 rows were too noisy to judge")


@pytest.mark.parametrize("old", [timing(hardware="an abacus"), timing([1]), timing([0] * 7)])
def test_unlike_or_useless_row_is_not_compared(old):
    (row,) = compare([old], [timing(SLOW, baseline_us=1, slower=True)])
    assert (row.baseline_us, row.slower) == (None, False)


def test_only_like_rows_are_compared(tmp_path):
    old = baseline(tmp_path, timing())
    unlike = old.judge([timing(times(QUIET, 9), dtype="half"), timing(times(QUIET, 9), size=16)])
    (problem,) = old.problems(unlike)
    assert problem.startswith("no timing of this run is in the baseline")
    assert old.problems(old.judge([timing()])) == []


def test_op_that_is_no_longer_timed_fails(tmp_path):
    old = baseline(tmp_path, timing(), timing(op="gather"))
    rows = [timing(), timing(op="gather", median_us=None, status="unsupported")]
    assert old.problems(old.judge(rows)) == [
        "gather on gloo (cpu) has times in the baseline, and is now unsupported"
    ]


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ([], "has no timings"),
        ([timing(QUIET[:2])], "its noise is unknown"),
        ([timing([0] * 7)], "is not a report"),
        ([timing(median_us="fast")], "is not a report"),
    ],
)
def test_useless_baseline_is_refused(tmp_path, rows, message):
    with pytest.raises(BaselineError, match=message):
        baseline(tmp_path, *rows)


@pytest.mark.parametrize(
    ("stragglers", "named"), [([1, 1, 1, None], True), ([1, 1, None], False), ([1, 0] * 3, False)]
)
def test_straggler_is_named_when_sizes_agree(stragglers, named):
    rows = [timing(size=8 << at, straggler=each) for at, each in enumerate(stragglers)]
    text = "\n".join(timing_tables.terminal(report(timings=rows)))
    assert ("is a straggler" in text) == named
