"""The `c10d-cts` command, and its exit codes."""

import signal
import sys
from pathlib import Path

import pytest
from support.processes import Doorbell

ONE = ("--requirement", "barrier.holds-until-last-rank")
FILES = ["index.html", "junit.xml", "report.json", "summary.md"]


def test_run_writes_the_report_whatever_the_folders_own_configuration(project):
    project.write("tox.ini", "[pytest]\naddopts = --no-such-option")
    project.write("conftest.py", "raise SystemExit('not for the suite')")
    run = project.cli("run", "--backend", "gloo", *ONE, "--seed", "7", "--world-size", "4")
    assert run.code == 0, run.stdout
    assert sorted(path.name for path in (run.folder / "c10d-report").iterdir()) == FILES
    report = run.report("c10d-report")
    assert (report["complete"], report["filtered"], report["seed"]) == (True, True, 7)
    assert {(r["status"], r["world_size"]) for r in report["results"]} == {("pass", 4)}
    assert "[100%]" in run.stdout
    assert ["area", "gloo", "(cpu)"] in [line.split() for line in run.stdout.splitlines()]


def test_unexpected_result_exits_1(project):
    entry = f'requirement = "{ONE[1]}"\nstatus = "hang"\nreason = "it used to"'
    project.write("known.toml", f"[[deviation]]\n{entry}")
    run = project.cli("run", "--backend", "gloo", *ONE, "--expect", "known.toml", "--", "-x")
    assert run.code == 1
    assert f"unexpected pass: {ONE[1]}" in run.stdout


def test_run_in_which_no_case_ran_exits_1(project):
    run = project.cli("run", "--backend", "mpi", *ONE, "--report-dir", "report")
    assert (run.code, run.stderr) == (1, "c10d-cts: no case ran")
    assert {row["status"] for row in run.report()["results"]} == {"not_run"}


def test_sigterm_exits_1_and_still_writes_the_report(project):
    project.write(
        "stall.py",
        """
        import threading

        def pytest_runtest_call():
            with open("doorbell", "w") as doorbell:
                print("stalled", file=doorbell)
            while True:  # In slices: a signal may go to another thread, and not end a wait.
                threading.Event().wait(0.1)
        """,
    )
    with Doorbell(project.path) as doorbell:
        process, finish = project.start_python(
            "-m", "c10d_cts", "run", "--backend", "gloo", *ONE, "--", "-p", "stall"
        )
        doorbell.wait(process)
    process.send_signal(signal.SIGTERM)
    run = finish()
    assert run.code == 1
    assert run.report("c10d-report")["complete"] is False


@pytest.mark.parametrize(
    ("words", "line"),
    [
        ("rnu", "unknown command 'rnu'; did you mean 'run'?"),
        ("run --bakend gloo", "unknown argument '--bakend'; did you mean '--backend'?"),
        ("run --backend glo", "unknown backend 'glo'; did you mean 'gloo'?"),
        ("run --world-size -1", "world size must be from 1 to 64, not -1"),
        ("run --expect tox.ini", "tox.ini, line 1: unknown key 'pytest'"),
        ("run --seed", "expected one argument"),
        ("list --area p2", "unknown area 'p2'; did you mean 'p2p'?"),
    ],
)
def test_bad_usage_exits_2_with_one_line(project, words, line):
    run = project.cli(*words.split())
    (said,) = run.stderr.strip().splitlines()
    assert line in said
    assert (run.code, run.stdout) == (2, "")
    assert not (run.folder / "c10d-report").exists()


def test_installed_command_lists_an_area(project):
    run = project.python(str(Path(sys.executable).with_name("c10d-cts")), "list", "--area=barrier")
    rows = [line.split() for line in run.stdout.splitlines()]
    assert [ONE[1], "core"] in [row[:2] for row in rows]
    assert all(row[0].startswith("barrier.") for row in rows)
