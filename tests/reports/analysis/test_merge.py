"""Which reports make one column, and when that column may be said to conform."""

import dataclasses

import pytest
from support.reports import report, result, shard

from c10d_cts.reports.analysis.conformance import is_filtered, summarize
from c10d_cts.reports.analysis.merge import join
from c10d_cts.reports.model import Source, Timing

PART = "no verdict: only part of the spec ran"
INTERRUPTED = "no verdict: the run was interrupted"
UNRUN = "no verdict: some cases did not run"
WHOLE = report(result(), result(case="w3"), result(requirement="p2p.sizes"))


def summaries(*reports):
    return summarize(join([Source(each) for each in reports]))


def with_setup(whole, **fields):
    return dataclasses.replace(whole, setups=[dataclasses.replace(whole.setups[0], **fields)])


def extended(status="pass", **fields):
    return result(status, requirement="p2p.tags", level="extended", **fields)


@pytest.mark.parametrize(
    ("other", "verdict", "core", "feature"),
    [
        (extended(), "conforms", "conforms", "yes"),
        (extended("unsupported", claimed=False), "conforms", "conforms", "no"),
        (extended("crash", claimed=False), "conforms", "conforms", "no"),
        (extended(claimed=False), "conforms", "conforms", "works, unclaimed"),
        (extended("hang", reason="listed"), "deviates from 1 requirement", "conforms", "deviates"),
        (extended("not_run"), UNRUN, "conforms", "not run"),
        (result("not_run", case="w3"), UNRUN, UNRUN, None),
        (result("error", case="w3", expected=False), UNRUN, UNRUN, None),
        (
            result("unsupported", case="w3"),
            "deviates from 1 requirement",
            "deviates from 1 core requirement",
            None,
        ),
    ],
)
def test_verdict_of_a_whole_run(other, verdict, core, feature):
    (summary,) = summaries(report(result(), other))
    assert (summary.verdict.text, summary.core.text) == (verdict, core)
    assert {each.text for each in summary.features().values()} == {feature} - {None}


@pytest.mark.parametrize(
    ("shards", "verdict"),
    [
        ([shard(WHOLE, 0), shard(WHOLE, 1, 2)], "conforms"),
        ([shard(WHOLE, 0, 1), shard(WHOLE, 1, 2)], "conforms"),
        ([WHOLE, shard(WHOLE, 0, complete=False)], "conforms"),
        ([shard(WHOLE, 0, 1)], PART),
        ([shard(WHOLE, 0), shard(WHOLE, 0, 2)], PART),
        ([shard(WHOLE, 0, 2, filtered=False)], PART),
        ([shard(WHOLE, 0, 1, 2, setups=[])], PART),
        ([shard(WHOLE, 0), shard(WHOLE, 1, 2, complete=False)], INTERRUPTED),
        ([dataclasses.replace(WHOLE, complete=False)], INTERRUPTED),
    ],
)
def test_shards_conform_only_if_they_provably_cover_every_case(shards, verdict):
    (summary,) = summaries(*shards)
    assert summary.verdict.text == summary.core.text == verdict


def test_requirement_with_a_case_left_out_does_not_count_as_passed():
    (summary,) = summaries(shard(WHOLE, 0, 2))
    assert summary.counts == {"pass": 1, "not_run": 1}
    assert summary.cells["p2p.order"].missing == ["w3"]


def test_timings_alone_give_no_verdict():
    timed = report(timings=[Timing(*result().column[:3], "barrier", 2, median_us=1)])
    assert summaries(timed)[0].verdict.text == "no verdict: no requirement ran"


@pytest.mark.parametrize("order", [1, -1])
def test_conflict_keeps_both_results(order):
    (summary,) = summaries(*[report(result()), report(result("hang"))][::order])
    cell = summary.cells["p2p.order"]
    assert (cell.word, summary.verdict.kind) == ("conflict", "deviates")
    assert {each.result.status for each in cell.found} == {"pass", "hang"}


def test_case_that_another_machine_could_not_run_is_no_conflict():
    (summary,) = summaries(WHOLE, report(result("not_run"), result(case="w3")))
    assert (summary.conflicts, summary.verdict.text) == (0, "conforms")


def test_other_torch_is_another_column_and_fills_no_gap():
    old = shard(WHOLE, 1, 2, environment={"torch": "2.6.0"})
    found = [(each.joined.torch, each.verdict.text) for each in summaries(shard(WHOLE, 0), old)]
    assert found == [("2.6.0", PART), ("2.13.0", PART)]


@pytest.mark.parametrize(
    ("device", "field", "notes"),
    [
        ("cpu", "hardware", [""]),
        ("cuda", "hardware", ["a", "b"]),
        ("cpu", "library", ["a", "b"]),
        ("cpu", "implementation", ["a", "b"]),
    ],
)
def test_what_else_parts_columns(device, field, notes):
    whole = report(result(device=device))
    found = summaries(whole, *(with_setup(whole, **{field: value}) for value in "ab"))
    assert [each.joined.note for each in found] == notes
    assert len({each.joined.slug for each in found}) == len(notes)


def test_backend_is_absent_only_if_no_report_ran_it():
    lacking = report(result("not_run", detail="no gloo"), result("not_run", backend="mpi"))
    assert [column.backend for column in join([Source(lacking), Source(WHOLE)]).absent] == ["mpi"]


def test_whole_run_of_one_variant_is_not_filtered():
    both = report(result(), result(variant="lazy"), result(variant="lazy", case="w3"))
    assert not is_filtered(shard(both, 1, 2))
    assert is_filtered(shard(both, 0, 1))


def test_requirement_that_only_another_columns_suite_has_takes_no_verdict_away():
    _, older = summaries(WHOLE, report(result(backend="mpi")))
    assert (older.verdict.text, older.cells["p2p.sizes"].word) == ("conforms", "not run")
