from types import SimpleNamespace

from c10d_cts.lane.plan import Batch
from c10d_cts.lane.scheduler import BatchScheduling


class Worker:
    shutting_down = False
    gateway = SimpleNamespace(id="gw")

    def __init__(self):
        self.given = []

    def send_runtest_some(self, indices):
        self.given += indices

    def shutdown(self):
        self.shutting_down = True


def scheduled(pytester, *batches):
    scheduler = BatchScheduling(pytester.parseconfig("--tx=2*popen"), None, lambda: batches)
    workers = Worker(), Worker()
    for worker in workers:
        scheduler.add_node(worker)
        scheduler.add_node_collection(worker, list(map(str, range(sum(b.length for b in batches)))))
    scheduler.schedule()
    return scheduler, *workers


def test_nothing_runs_beside_the_timings(pytester):
    scheduler, first, second = scheduled(pytester, Batch(2, True), Batch(2), Batch(3), Batch(1))
    assert (first.given, second.given) == ([0, 1], [])
    scheduler.mark_test_complete(first, 0)
    assert (first.given, second.given) == ([0, 1, 2, 3], [])
    scheduler.mark_test_complete(first, 1)
    assert second.given == [4, 5, 6]


def test_workers_take_tests_from_the_front(pytester):
    scheduler, first, second = scheduled(pytester, *[Batch(1)] * 40)
    scheduler.mark_test_complete(second, 1)
    assert (first.given, second.given) == ([0, 2], [1, 3, 4])


def test_tests_of_a_dead_worker_go_first(pytester):
    scheduler, first, second = scheduled(pytester, Batch(3, True), Batch(2), Batch(2))
    assert scheduler.remove_node(first) == "0"
    assert second.given == [1, 2]


def test_workers_are_shut_down_once_all_is_handed_out(pytester):
    _, first, second = scheduled(pytester, Batch(1, True))
    assert (first.given, first.shutting_down, second.shutting_down) == ([0], True, True)
