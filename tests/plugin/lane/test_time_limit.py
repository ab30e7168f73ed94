import signal
import subprocess
import sys
import threading
import time

import pytest

from c10d_cts.lane import time_limit
from c10d_cts.lane.time_limit import TimeLimit

WAITS_FOR_INPUT = [sys.executable, "-c", "import sys; sys.stdin.read()"]


@pytest.fixture(autouse=True)
def short_grace(monkeypatch):
    monkeypatch.setattr(time_limit, "_GRACE_SECONDS", 0.05)


def test_wait_is_interrupted():
    limit = TimeLimit(time.monotonic())
    with pytest.raises(KeyboardInterrupt, match="time is up"), limit.enforced():
        threading.Event().wait()
    assert limit.expired


def test_writing_the_report_is_not_interrupted_but_what_it_waits_for_is_killed():
    with subprocess.Popen(WAITS_FOR_INPUT, stdin=subprocess.PIPE) as callers:
        limit = TimeLimit(time.monotonic())
        next(limit.pytest_sessionfinish())
        with limit.enforced(), subprocess.Popen(WAITS_FOR_INPUT, stdin=subprocess.PIPE) as script:
            assert script.wait() == -signal.SIGKILL
        assert callers.poll() is None
