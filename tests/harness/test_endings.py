"""However pytest ends, it leaves no process running."""

import os
import signal

import psutil
import pytest
from support.processes import Doorbell, survivors


def start_stuck(project, *arguments):
    """Returns pytest's process, the way to wait for it, and all that it has started."""
    with Doorbell(project.path) as doorbell:
        process, finish = project.add("stuck").start_pytest(*arguments)
        doorbell.wait(process)
    family = psutil.Process(process.pid).children(recursive=True)
    assert len(family) >= 5, "a template, two ranks and two daemons"
    return process, finish, family


def test_ctrl_c_shows_where_ranks_stood(project):
    process, finish, family = start_stuck(project)
    os.killpg(process.pid, signal.SIGINT)
    run = finish()
    assert survivors(family, patience=0) == []
    assert run.code == pytest.ExitCode.INTERRUPTED
    assert "rank  state" in run.stdout


@pytest.mark.parametrize(
    ("send", "number", "arguments"),
    [
        (os.kill, signal.SIGTERM, []),
        (os.kill, signal.SIGKILL, []),
        (os.killpg, signal.SIGKILL, ["-n1"]),
    ],
    ids=["sigterm", "sigkill", "sigkill-of-the-group-under-xdist"],
)
def test_killing_pytest(project, send, number, arguments):
    process, finish, family = start_stuck(project, *arguments)
    send(process.pid, number)
    assert finish().code == -number
    assert survivors(family) == []


def test_pytest_timeout_by_signal_fails_one_test(project):
    process, finish, family = start_stuck(project, "--timeout=100000", "--timeout-method=signal")
    process.send_signal(signal.SIGALRM)  # As its timer would.
    run = finish()
    assert survivors(family, patience=0) == []
    assert "Timeout" in run.failure("test_stuck").text
    assert "rank  state" in run["test_stuck"].stderr
    run.assert_passed("test_afterwards")


def test_pytest_timeout_by_thread_ends_the_run(project):
    project.write(
        "conftest.py",
        """
        import signal, threading

        def fire_the_timer(*_):
            (timer,) = [t for t in threading.enumerate() if isinstance(t, threading.Timer)]
            threading.Thread(target=timer.function, args=timer.args).start()

        signal.signal(signal.SIGUSR1, fire_the_timer)
        """,
    )
    process, finish, family = start_stuck(project, "--timeout=100000", "--timeout-method=thread")
    process.send_signal(signal.SIGUSR1)
    assert "+ Timeout +" in finish().stdout
    assert survivors(family) == []


def test_losing_the_template_costs_one_test(project):
    process, finish, family = start_stuck(project)
    (template,) = psutil.Process(process.pid).children()
    ranks = template.children()
    template.kill()
    run = finish()
    assert survivors(ranks) == []
    survivors(family, patience=0)  # Only the template could have found the daemons.
    assert "the process that ranks fork from ended" in run.failure("test_stuck").headline
    run.assert_passed("test_afterwards")
