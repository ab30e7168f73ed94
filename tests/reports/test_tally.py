import pytest
from support.reports import report, result

from c10d_cts.reports import tally


@pytest.mark.parametrize(
    ("other", "fields", "verdict"),
    [
        (result(), {}, "conforms"),
        (result("unsupported", claimed=False), {}, "conforms"),
        (result("crash", claimed=False), {}, "conforms"),
        (result("hang", reason="listed"), {}, "deviates from 1 requirement"),
        (result("unsupported"), {}, "deviates from 1 requirement"),
        (result("fail"), {"complete": False}, "deviates from 1 requirement"),
        (result(), {"complete": False}, "no verdict: the run was interrupted"),
        (result(), {"filtered": True}, "no verdict: only part of the spec ran"),
        (result("not_run"), {}, "no verdict: some cases did not run"),
        (result("error", expected=False), {}, "no verdict: some cases did not run"),
    ],
)
def test_verdict(other, fields, verdict):
    whole = report(result(), other, **fields)
    assert tally.verdict(whole, whole.results) == verdict


def test_counts_keep_every_kind_of_result_apart():
    results = [
        result("not_run"),
        result("hang"),
        result("hang", expected=False),
        result("fail", claimed=False),
        result("unsupported", claimed=False),
        result(),
        result(),
    ]
    assert tally.counts(results) == (
        "2 pass, 1 fail (probed), 1 hang (UNEXPECTED), 1 hang (known), 1 unsupported, 1 not_run"
    )


def test_table_leaves_out_a_backend_that_did_not_run_and_marks_a_simulated_one():
    whole = report(result(), result("not_run", backend="nccl"), virtual=["gloo"])
    assert tally.area_table(whole) == [
        ["area", "gloo (cpu), simulated"],
        ["p2p", "1 pass"],
        ["verdict", "conforms"],
    ]
