from support.reports import report, result

from c10d_cts.reports.analysis import counts
from c10d_cts.reports.analysis.conformance import summarize
from c10d_cts.reports.analysis.merge import join
from c10d_cts.reports.model import Source, Trait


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
    assert counts.counts(results) == (
        "2 pass, 1 fail (probed), 1 hang (UNEXPECTED), 1 hang (known), 1 unsupported, 1 not_run"
    )


def test_table_leaves_out_a_backend_that_did_not_run_and_marks_a_simulated_one():
    whole = report(result(), result("not_run", backend="nccl"), virtual=["gloo"])
    joined = join([Source(whole)])
    assert counts.area_table(joined, summarize(joined)) == [
        ["area", "gloo (cpu), simulated"],
        ["p2p", "1 pass"],
        ["verdict", "conforms"],
    ]


def test_trait_on_which_runs_disagree_shows_both_values():
    def run(value):
        return Source(report(traits=[Trait("p2p.tags", "p2p", *result().column[:3], "w2", value)]))

    assert counts.trait_table(join([run("yes"), run("yes")]))[1] == ["p2p.tags", "yes"]
    assert (
        counts.trait_table(join([run("yes"), run("no")]))[1][1] == "runs conflict. w2: yes; w2: no"
    )
