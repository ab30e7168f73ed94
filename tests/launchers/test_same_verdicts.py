"""Every launcher gives the verdicts, hang tables, warm ranks and clean-up that fork gives."""

import os
import signal

import psutil
import pytest
from support.processes import Doorbell, survivors


def check_mishaps(run):
    first, second = run["test_warm[1]"], run["test_warm[2]"]
    assert first.outcome == second.outcome == "passed", first.text
    assert first.properties["pids"] == second.properties["pids"]
    assert sorted(second.stdout.splitlines()) == ["[rank 0] reduced", "[rank 1] reduced"]
    hang = run.failure("test_hang").text
    assert "0     in recv from rank 1  test_mishaps.py" in hang
    assert "1     stopped by a signal  test_mishaps.py" in hang
    crash = run.failure("test_crash")
    assert crash.headline.endswith("rank 1 crashed: killed by SIGABRT")
    assert "os.abort()" in crash.text
    assert "[rank 1] last words" in crash.stdout
    started = [*first.properties["pids"], *crash.properties["daemons"]]
    assert [pid for pid in started if psutil.pid_exists(pid)] == []


@pytest.mark.parametrize("launcher", ["spawn", "torchrun"])
def test_mishaps(project, launcher):
    check_mishaps(project.add("mishaps").pytest(f"--c10d-launcher={launcher}"))


@pytest.mark.parametrize(
    ("mpirun", "library"),
    [("openmpi", "libmpi.so.40"), ("mpich", "libmpich.so.12")],
    indirect=["mpirun"],
)
def test_mishaps_under_mpirun(project, monkeypatch, mpirun, library):
    monkeypatch.setenv("MPI_LIBRARY", library)
    project.add("mishaps").add("mpi_calls")
    run = project.pytest(
        "--c10d-launcher=mpirun", f"--c10d-mpirun={mpirun}", "test_mpi_calls.py", "test_mishaps.py"
    )
    assert run.failure("test_abort").headline == "rank 1 crashed: exited with code 42"
    if "openmpi" in mpirun:
        assert "was killed while its ranks were in use" in run.failure("test_mpirun_is_killed").text
    check_mishaps(run)


@pytest.mark.parametrize("mpirun", ["openmpi"], indirect=True)
def test_killing_pytest_ends_mpirun_and_its_ranks(project, mpirun):
    project.write(
        "test_stuck.py",
        """
        import os, pytest

        @pytest.mark.world(size=1, timeout=100_000)
        def test_stuck(rank):
            with open("doorbell", "w") as doorbell:
                print(os.getpid(), file=doorbell)
            rank.wait_for("never")
        """,
    )
    with Doorbell(project.path) as doorbell:
        process, _ = project.start_pytest(
            "--c10d-launcher=mpirun", f"--c10d-mpirun={mpirun} --bind-to none"
        )
        rank = psutil.Process(int(doorbell.wait(process)))
    # Not by name: from Open MPI 5 on, mpirun becomes prterun.
    assert any("--bind-to" in parent.cmdline() for parent in rank.parents())
    listening = [c for c in psutil.Process(process.pid).net_connections() if c.status == "LISTEN"]
    assert [connection.laddr.ip for connection in listening] == ["127.0.0.1"]
    family = psutil.Process(process.pid).children(recursive=True)
    os.kill(process.pid, signal.SIGKILL)
    assert survivors(family) == []
