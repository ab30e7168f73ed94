import dataclasses
import json
import statistics

import pytest
from support.results import report

from c10d_cts.reports import timing_tables
from c10d_cts.reports.baseline import Baseline, BaselineError, excess
from c10d_cts.reports.model import Timing

QUIET = [100, 101, 99, 103, 98, 100, 102]
NOISY = [100, 130, 75, 160, 90, 115, 85]


def timing(rounds=QUIET, size=8, **fields):
    row = Timing("gloo", "default", "cpu", "all_reduce", 2, size, count=2, hardware="a CPU")
    figures = {"median_us": statistics.median(rounds), "rounds_us": rounds}
    return dataclasses.replace(row, **{**figures, **fields})


def baseline(folder, *rows):
    (folder / "report.json").write_text(json.dumps(report(timings=list(rows)).to_json()))
    return Baseline(folder)


def times(rounds, factor):
    return [each * factor for each in rounds]


def is_slower(old, new):
    return excess(timing(old), timing(new)) > 1


@pytest.mark.parametrize(
    ("factors", "slower"),
    [
        ([1, 1.4, 1, 1.4], [False] * 4),
        ([1, 1.4, 1.4, 1], [False, True, True, False]),
        ([1, 1, 2, 1], [False, False, True, False]),
        ([1.4], [True]),
    ],
)
def test_one_size_of_a_sweep_needs_a_neighbour_or_a_wider_margin(tmp_path, factors, slower):
    old = baseline(tmp_path, *(timing(size=8 << at) for at in range(4)))
    rows = [timing(times(QUIET, factor), size=8 << at) for at, factor in enumerate(factors)]
    assert [row.slower for row in old.judge(rows)] == slower


def test_slowdown_counts_only_beyond_the_measured_noise():
    assert is_slower(QUIET, times(QUIET, 1.7))
    assert not is_slower(NOISY, times(NOISY, 1.7))
    assert is_slower(NOISY, times(NOISY, 4))
    assert not is_slower(QUIET, times(QUIET, 1.1))
    assert not is_slower(QUIET, times(QUIET, 0.3))


@pytest.mark.parametrize(
    ("factor", "host", "slower"),
    [
        (3, {"other_load": 0.5}, False),
        (8, {"other_load": 0.5}, True),
        (2, {"pace_us": 20}, False),
        (4, {"pace_us": 20}, True),
        (1.1, {"pace_us": 5}, True),
        (1.1, {"pace_us": 5, "device": "cuda"}, False),
    ],
)
def test_host_excuses_only_what_it_explains(tmp_path, factor, host, slower):
    old = baseline(tmp_path, timing(pace_us=10), timing(pace_us=10, device="cuda"))
    assert old.judge([timing(times(QUIET, factor), **host)])[0].slower == slower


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
