"""A run that was cut short keeps what had finished, and says that it is incomplete."""

import os
import signal

import pytest
from support.processes import Doorbell


def cut_short(project, cut, *arguments):
    with Doorbell(project.path) as doorbell:
        project.add("cut_short")
        process, finish = project.start_pytest("-mgloo", "--c10d-report-dir=report", *arguments)
        cut(process.pid, int(doorbell.wait(process)))
    run = finish()
    assert run.code != pytest.ExitCode.OK
    assert run.report()["complete"] is False
    return {row["case"]: row["status"] for row in run.report()["results"]}


@pytest.mark.parametrize("workers", ["-n0", "-n1"])
def test_ctrl_c(project, workers):
    statuses = cut_short(project, lambda leader, _: os.killpg(leader, signal.SIGINT), workers)
    assert statuses == {"w2-before": "pass", "w2-during": "not_run", "w2-after": "not_run"}


def test_dead_worker(project):
    statuses = cut_short(project, lambda _, worker: os.kill(worker, signal.SIGKILL), "-n1")
    assert statuses == {"w2-before": "pass", "w2-during": "error", "w2-after": "pass"}
