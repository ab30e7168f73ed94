"""Leases, on their own and between xdist workers on the virtual accelerator."""

import fcntl
import json
import threading
import time

from support.project import once

from c10d_cts.fixtures.leases import lease


def is_locked(path, mode=fcntl.LOCK_SH):
    with path.open("ab") as file:
        try:
            fcntl.flock(file, mode | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
    return False


def test_tests_share_a_device_unless_one_needs_it_alone(tmp_path):
    with lease(tmp_path, ["a", "b"], alone=False), lease(tmp_path, ["b"], alone=False):
        assert is_locked(tmp_path / "a.lease", fcntl.LOCK_EX)
        with lease(tmp_path, ["c"], alone=True):
            assert is_locked(tmp_path / "c.lease")
    assert not is_locked(tmp_path / "a.lease", fcntl.LOCK_EX)


def test_later_sharers_queue_behind_a_timed_test(tmp_path):
    order = []

    def use(alone):
        with lease(tmp_path, ["a"], alone):
            order.append("alone" if alone else "later")

    timed, later = (threading.Thread(target=use, args=[alone]) for alone in (True, False))
    with lease(tmp_path, ["a"], alone=False):
        timed.start()
        while timed.is_alive() and not is_locked(tmp_path / "a.door"):
            time.sleep(0.001)
        later.start()
        later.join(0.1)
        order.append("first")
    timed.join()
    later.join()
    assert order == ["first", "alone", "later"]


TESTS = """
import json, os, threading, time, psutil, pytest

pytestmark = pytest.mark.reference_device

def note(what, rank):
    with open("log", "a") as log:
        names = os.environ["C10D_VIRTUAL_VISIBLE_DEVICES"].split(",")
        print(json.dumps([what, os.getpid(), names[rank.device.index]]), file=log)

def occupy(rank, what):
    note(f"{what} begins", rank)
    time.sleep(0.2)
    note(f"{what} ends", rank)

@pytest.mark.world(size=1)
def test_one_device(rank):
    note("one", rank)

@pytest.mark.perf
@pytest.mark.parametrize("turn", range(2))
def test_timed(rank, turn, worker_id):
    occupy(rank, f"timed {worker_id} {turn}")

@pytest.mark.parametrize("turn", range(2))
def test_plain(rank, turn, worker_id):
    occupy(rank, f"plain {worker_id} {turn}")

@pytest.mark.world(alone=True, timeout=1)
def test_hangs(rank):
    with open("stuck", "a") as file:
        print(os.getpid(), file=file)
    threading.Event().wait()

@pytest.mark.world(alone=True)
def test_after_the_hang(rank):
    assert not [pid for pid in open("stuck").read().split() if psutil.pid_exists(int(pid))]
"""


@once
def run(project):
    project.write("test_it.py", TESTS)
    project.write("conftest.py", "import os; os.environ['C10D_VIRTUAL_VISIBLE_DEVICES'] = '6,3'")
    return project.pytest("--dist=each", "--tx=2*popen")


def notes(run):
    return [json.loads(line) for line in (run.folder / "log").read_text().splitlines()]


def test_workers_spread_over_the_visible_devices_only(run):
    assert sorted(device for what, _, device in notes(run) if what == "one") == ["3", "6"]
    assert {device for _, _, device in notes(run)} == {"3", "6"}


def test_timed_test_has_its_devices_to_itself(run):
    tests = [what.rpartition(" ")[0] for what, _, _ in notes(run) if what != "one"]
    timed = {name for name in tests if name.startswith("timed")}
    assert len(timed) == 4
    for name in timed:
        first = tests.index(name)
        assert tests[first : first + 4] == [name] * 4
        assert all(tests[:first].count(other) == 4 for other in tests[:first])


def test_hung_ranks_are_gone_before_their_devices_are_leased_again(run):
    assert "hang: " in run.failure("test_hangs[reference_device-w2]").text
    run.assert_passed("test_after_the_hang[reference_device-w2]")
