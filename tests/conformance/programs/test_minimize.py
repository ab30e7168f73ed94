import re

import pytest
from support.project import once

pytestmark = pytest.mark.usefixtures("faults_on_the_path")


@once
def finds(project):
    run = project.add("sequences").pytest(
        *("--c10d-backend-import=faults.backends", "-o", "c10d_preload=faults.backends"),
        *("--c10d-report-dir=report", "--c10d-script-seconds=900"),
    )
    results = {row["requirement"].partition(".")[2]: row for row in run.report()["results"]}
    return {name: row for name, row in results.items() if row["status"] != "not_run"}


def kinds(result):
    return re.findall(r"^\d+\. (\w+)\(", result["detail"], re.MULTILINE)


@pytest.mark.parametrize(
    ("name", "status", "ranks", "ops"),
    [
        ("hang", "hang", 2, ["new_group", "batch", "reduce", "barrier"]),
        ("crash", "crash", 1, ["gather", "broadcast", "all_to_all_single"]),
        ("across-programs", "fail", 2, ["reduce", "barrier", "broadcast"]),
    ],
)
def test_a_fault_shrinks_to_its_ops_and_its_script_shows_it(finds, name, status, ranks, ops):
    result = finds[name]
    assert (result["status"], kinds(result)) == (status, ops)
    assert f"on {ranks} rank(s) failed in 5 of 5 runs" in result["detail"]
    assert "shape=" not in result["detail"]
    assert result["reproduced"] is True


def test_a_hang_is_confirmed_with_the_full_deadline(finds):
    assert "had not finished after 4 s" in finds["hang"]["detail"]


def test_a_fault_that_shows_sometimes_comes_with_its_rate(finds):
    result = finds["sometimes"]
    failures, runs = re.search(r"failed in (\d+) of (\d+) runs \(", result["detail"]).groups()
    assert (result["status"], 0 < int(failures) < int(runs)) == ("fail", True)
    assert kinds(result)[-3:] == ["reduce_scatter", "send", "all_gather"]
