"""From how a requirement ends, and what the expectations say, to its status in the report."""

import pytest
from support.project import once

EXPECTATIONS = """
backend = "gloo"
deviation = [
  {requirement="init.listed", case="w2-same", status="fail", reason="a known bug"},
  {requirement="init.listed", case="w2-changed", status="hang", reason="r"},
  {requirement="init.listed", case="w2-vanished", status="fail", reason="r"},
  {requirement="init.listed", case="w2-intermittent", status="fail", reason="r", intermittent=true},
  {requirement="init.listed", case="w2-this-torch", status="fail", reason="r", torch=">=2.6"},
  {requirement="init.listed", case="w2-other-torch", status="fail", reason="r", torch="<2.6"},
  {requirement="init.lacking", status="unsupported", reason="r"},
]
"""


@once
def run(project):
    project.add("statuses").write("known.toml", EXPECTATIONS)
    return project.pytest("-mgloo", "--c10d-expect=known.toml", "--c10d-report-dir=report")


def result(run, slug, case):
    wanted = (f"init.{slug}", f"w2-{case}".rstrip("-"))
    (found,) = (r for r in run.report()["results"] if (r["requirement"], r["case"]) == wanted)
    return found


@pytest.mark.parametrize(
    ("slug", "case", "status", "detail"),
    [
        ("on-ranks", "passes", "pass", ""),
        ("on-ranks", "fails", "fail", "ranks 0, 1 failed"),
        ("on-ranks", "asserts-unsupported", "fail", "AssertionError"),
        ("on-ranks", "crashes", "crash", "exited with code 0"),
        ("on-ranks", "lacks", "unsupported", "does not support this"),
        ("on-ranks", "skips", "not_run", "no second socket"),
        ("hangs", "", "hang", "had not finished after 0.1 s"),
        ("in-pytest", "asserts", "fail", "assert 2 == 0"),
        ("in-pytest", "does-not-raise", "fail", "DID NOT RAISE"),
        ("in-pytest", "lacks", "unsupported", "no such call"),
        ("in-pytest", "typo", "error", "AttributeError"),
        ("in-pytest", "cannot-copy", "error", "cannot be copied"),
        ("broken-fixture", "", "error", "no disk"),
        ("backstop", "", "error", "Timeout"),
    ],
)
def test_status(run, slug, case, status, detail):
    found = result(run, slug, case)
    assert (found["status"], found["expected"]) == (status, status in ("pass", "not_run"))
    assert detail in found["detail"]


@pytest.mark.parametrize(
    ("listing", "status", "outcome"),
    [
        ("same", "fail", "xfailed"),
        ("changed", "fail", "failed"),
        ("vanished", "pass", "failed"),
        ("intermittent", "pass", "passed"),
        ("this-torch", "fail", "xfailed"),
        ("other-torch", "fail", "failed"),
    ],
)
def test_expectation_decides_the_outcome_and_never_the_status(run, listing, status, outcome):
    found = result(run, "listed", listing)
    assert (found["status"], found["expected"]) == (status, outcome != "failed")
    assert run[f"test_listed[{listing}]"].outcome == outcome


def test_listed_lack_of_a_call_has_the_command_that_shows_it(run):
    found = result(run, "lacking", "")
    assert (found["status"], found["expected"]) == ("unsupported", True)
    assert "--c10d-expect=known.toml" in found["rerun"]


def test_listed_deviation_shows_its_reason(run):
    assert run["test_listed[same]"].text == "fail: a known bug"


def test_vanished_deviation_names_its_entry(run):
    headline = run["test_listed[vanished]"].headline
    assert headline.endswith("known.toml, line 5 expects fail, but the status is pass")


def test_trait_is_measured_and_never_failed(run):
    values = {trait["case"]: trait["value"] for trait in run.report()["traits"]}
    assert values == {"w2-fails": "fails", "w2-crashes": "crash", "w2-lacks": "unsupported"}
    assert {test.outcome for name, test in run.tests.items() if "trait" in name} == {"passed"}


def test_closing_lines_list_what_was_unexpected(run):
    assert run.code == pytest.ExitCode.TESTS_FAILED
    assert "unexpected hang: init.hangs [w2] on gloo (cpu)" in run.stdout


def test_entry_for_a_deselected_requirement_is_no_mistake(project):
    project.add("statuses").write("known.toml", EXPECTATIONS)
    run = project.pytest("-mgloo", "-khangs", "--c10d-expect=known.toml", "--collect-only")
    assert run.code == pytest.ExitCode.OK


def test_entry_for_no_requirement_is_refused(project):
    project.add("statuses").write("known.toml", EXPECTATIONS.replace("listed", "lsited"))
    run = project.pytest("-mgloo", "--c10d-expect=known.toml")
    assert (run.code, run.tests) == (pytest.ExitCode.USAGE_ERROR, {})
    assert "unknown requirement 'init.lsited'; the nearest is 'init.listed'" in run.stderr
