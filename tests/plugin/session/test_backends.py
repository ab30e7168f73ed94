"""Imported backends: variants, claims, probing, absence, and `--require`."""

import pytest
from support.project import once

from c10d_cts.backends.detection.availability import Survey, common

IMPORT = "--c10d-backend-import=small_backends"
EVERY_KIND = [IMPORT, "-m", "described or bare or broken or absent", "--c10d-report-dir=report"]


@once
def run(project):
    return project.add("spec").pytest(*EVERY_KIND)


def results(run, backend, variant="default"):
    rows = (
        r for r in run.report()["results"] if (r["backend"], r["variant"]) == (backend, variant)
    )
    return {row["requirement"]: row for row in rows}


def status_of(row):
    return row["status"], row["claimed"], row["expected"]


def test_report_has_the_documented_shape(run):
    report = run.report()
    assert (report["format"], report["complete"], report["seed"]) == (1, True, 0)
    assert {"suite", "traits", "timings"} <= set(report)
    assert "torch" in report["environment"]
    row = results(run, "described", "loud")["init.passes"]
    assert row.pop("seconds") > 0
    wanted = {
        "requirement": "init.passes",
        "area": "init",
        "level": "core",
        "backend": "described",
        "variant": "loud",
        "device": "cpu",
        "case": "w3-mild",
        "world_size": 3,
        "status": "pass",
        "claimed": True,
        "expected": True,
        "detail": "",
        "reason": "",
        "shared_device": False,
    }
    assert {name: row[name] for name in wanted} == wanted


def test_variant_has_its_own_environment(run):
    assert results(run, "described")["init.quiet"]["status"] == "pass"
    assert results(run, "described", "loud")["init.quiet"]["status"] == "fail"


def test_only_claimed_features_run(run):
    assert status_of(results(run, "described")["p2p.claimed"]) == ("pass", True, True)
    unclaimed = results(run, "described")["abort.unclaimed"]
    assert status_of(unclaimed) == ("unsupported", False, True)
    assert unclaimed["detail"] == "described does not claim abort"


def test_backend_without_a_descriptor_is_probed(run):
    assert status_of(results(run, "bare")["init.passes"]) == ("pass", True, True)
    assert status_of(results(run, "bare")["p2p.claimed"]) == ("pass", False, True)
    assert status_of(results(run, "bare")["abort.unclaimed"]) == ("fail", False, True)


def test_absent_backend_is_not_run_with_the_reason(run):
    assert {row["status"] for row in results(run, "absent").values()} == {"not_run"}
    assert "not run: absent (cpu): cannot import no_such_driver" in run.stdout


def test_backend_that_cannot_start_fails(run):
    (row,) = (r for r in run.report()["results"] if r["backend"] == "broken" and not r["expected"])
    assert status_of(row) == ("fail", True, False)
    assert row["detail"].startswith("ranks 0, 1 failed while starting: RuntimeError: no fabric")


def test_traits_join_what_the_ranks_returned(run):
    traits = {t["trait"]: t["value"] for t in run.report()["traits"] if t["backend"] == "bare"}
    assert traits == {"init.index": "0 / 1", "init.agrees": "yes"}


def test_xdist_gives_the_same_report(run, project):
    def steady(inner):
        report = inner.report()
        # Each worker finds out for itself that a backend cannot start.
        for key in ("results", "traits"):
            report[key] = [row for row in report[key] if row["backend"] != "broken"]
        for row in report["results"]:
            row.update(seconds=0, detail=row["detail"].partition("\n")[0])
        return {**report, "command": "", "started": ""}

    assert steady(project.add("spec").pytest(*EVERY_KIND, "-n2")) == steady(run)


def test_probed_failure_does_not_fail_the_run(project):
    run = project.add("spec").pytest(
        "-mgloo", "--c10d-probe", "--c10d-require=gloo", "--c10d-require=cpu", EVERY_KIND[-1]
    )
    assert status_of(results(run, "gloo")["abort.unclaimed"]) == ("fail", False, True)
    assert run.code == pytest.ExitCode.OK


def test_required_backend_or_lane_must_have_run(project):
    project.write("test_it.py", "def test_it(rank): pass")
    run = project.pytest("-m", "gloo or mpi", "--c10d-require=mpi", "--c10d-require=gpu")
    assert run.outcomes == {"test_it[gloo-w2]": "passed", "test_it[mpi-w2]": "skipped"}
    assert run.code == pytest.ExitCode.TESTS_FAILED
    for name in ("mpi", "gpu"):
        assert f"{name} was required, but nothing ran on it" in run.stdout


def test_hosts_have_what_the_poorest_has():
    rich, poor = Survey(device_counts={"cuda": 8}), Survey(device_counts={"cuda": 2})
    assert common([("a", rich), ("b", poor)]) == poor
    assert common([("a", rich), ("b", Survey("no driver"))]).missing == "on b: no driver"
