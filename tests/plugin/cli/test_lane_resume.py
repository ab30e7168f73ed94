"""A lane whose time is up while a rank hangs under xdist, and `--resume` after it."""

import dataclasses
import json
import os
from types import SimpleNamespace

import psutil
import pytest
from support.processes import Doorbell, is_running
from support.project import once
from support.reports import report, result, save

from c10d_cts.reports.storage import journal, loading

PRETEND = ["--backend-import", "pretend", "--backend", "reference_device", "--variant", "eager"]
TIMINGS = ["--op", "all_reduce", "--op", "kernels", "-b", "1K", "-e", "1K", "-N", "1"]
CHOSEN = ["collectives.scalars", "collectives.complex", "p2p.works-per-batch", "init.identity"]
LANE = ["lane", "gpu", *PRETEND, *TIMINGS, *(f"--requirement={each}" for each in CHOSEN)]
LANE += ["--report-dir=report", "--time-scale=1000", "--script-seconds=0"]
BROADCASTS = ["--", "-k", "broadcast or perf or per_batch or identity"]


def rows(written, key="results"):
    return {(row["requirement"], row["case"]): row for row in written[key]}


@once
def resumed(project):
    project.add("hardware")
    os.mkfifo(project.path / "time-up")
    with Doorbell(project.path) as doorbell, pytest.MonkeyPatch.context() as patch:
        patch.setenv("SABOTAGE", "")
        process, finish = project.start_python(
            "time_up_on_request.py", *LANE, "--minutes=999", *BROADCASTS, "-n1"
        )
        doorbell.wait(process)
        started = psutil.Process(process.pid).children(recursive=True)
        (project.path / "time-up").open("w").close()
        cut = finish()
    left, first = list(filter(is_running, started)), cut.report()
    second = project.cli(*LANE, "--resume", *BROADCASTS)
    return SimpleNamespace(cut=cut, left=left, first=first, second=second, whole=second.report())


def test_time_limit_leaves_a_report_and_no_process(resumed):
    assert (resumed.cut.code, resumed.first["complete"], resumed.left) == (1, False, [])
    assert "the time was up" in resumed.cut.stdout
    assert "add --resume to go on" in resumed.cut.stdout
    assert rows(resumed.first)["collectives.complex", "w2-broadcast"]["status"] == "not_run"


def test_kernels_and_timings_come_before_the_spec(resumed):
    assert list(dict.fromkeys(row["part_of"] for row in resumed.first["timings"])) == [
        "kernels",
        "all_reduce",
    ]


def test_resume_keeps_what_was_done(resumed):
    first, whole = resumed.first, resumed.whole
    for key in ("timings", "traits", "started", "selection"):
        assert first[key]
        assert whole[key] == first[key]
    done = [row for row in first["results"] if row["status"] != "not_run"]
    assert [row for row in whole["results"] if row in done] == done
    script = rows(whole)["collectives.scalars", "w2-broadcast"]["repro"]
    assert (resumed.second.folder / "report" / script).is_file()


def test_resume_runs_only_the_rest(resumed):
    rest = [key for key, row in rows(resumed.first).items() if row["status"] == "not_run"]
    assert f"\n{len(rest)} passed," in resumed.second.stdout
    assert {rows(resumed.whole)[key]["status"] for key in rest} == {"pass"}
    assert resumed.whole["complete"]


def test_verdict_is_that_of_the_whole(resumed):
    assert resumed.second.code == 1
    assert "1 unexpected result from before the run was resumed" in resumed.second.stdout
    assert "was required" not in resumed.second.stdout


def test_journal_with_nothing_left_to_do_passes(resumed, project):
    whole = loading.load(resumed.second.folder / "report").report
    sound = [dataclasses.replace(row, status="pass", expected=True) for row in whole.results]
    beginning = dataclasses.replace(whole, results=sound, ran=[], complete=False)
    kept = journal.Journal(project.path / "report", beginning)
    for name in whole.ran:
        kept.add(name)
    run = project.add("hardware").cli(*LANE, "--resume", *BROADCASTS)
    assert run.code == 0, run.stdout
    assert run.report()["complete"]
    assert not (project.path / "report" / journal.NAME).exists()


@pytest.mark.parametrize(
    ("flags", "change", "why"),
    [
        (["--seed=1"], {}, "seed was 0, and is now 1"),
        (["--area=p2p"], {}, "--area was not given, and is now p2p"),
        ([], {"suite": "0.0.1"}, "suite was 0.0.1, and is now"),
        ([], {"environment": {"torch": "1.0"}}, "torch was 1.0, and is now"),
        ([], {"selection": {"--emulate": "given"}}, "--emulate was given, and is"),
        ([], {"results": []}, "another selection of cases"),
    ],
)
def test_report_of_another_run_is_refused_and_kept(resumed, project, flags, change, why):
    file = project.path / "report" / "report.json"
    file.parent.mkdir()
    selection = {**resumed.first["selection"], **change.get("selection", {})}
    text = json.dumps({**resumed.first, **change, "selection": selection})
    file.write_text(text)
    run = project.add("hardware").cli(*LANE, "--resume", *flags, *BROADCASTS)
    assert (run.code, file.read_text()) == (2, text)
    assert why in run.stderr


def test_resume_needs_the_report_of_a_lane(project):
    missing = project.cli("lane", "gpu", "--resume")
    save(report(result()), project.path / "c10d-report")
    foreign = project.cli("lane", "gpu", "--resume")
    assert (missing.code, foreign.code) == (2, 2)
    assert "cannot resume" in missing.stderr
    assert "not from `c10d-cts lane`" in foreign.stderr
