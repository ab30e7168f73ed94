"""What profilers and the flight recorder show."""

from __future__ import annotations

import os
from datetime import timedelta

import pytest
import torch

from c10d_cts.backends.torch_internals import calls
from c10d_cts.conformance.requirement import EXTENDED, requirement
from c10d_cts.conformance.support import devices, stuck_ops
from c10d_cts.conformance.support.collective_call import CollectiveCall, assert_all_reduce_works
from c10d_cts.conformance.support.ordering import held_back
from c10d_cts.conformance.support.p2p import connect
from c10d_cts.fixtures.worker.rank import Rank

PROFILING = "documentation of torch.distributed, Profiling Collective Communication"
RECORDER = "PyTorch's flight recorder tutorial"
recording = pytest.mark.world(env={"TORCH_FR_BUFFER_SIZE": "100"})


def names_op(title: str, name: str) -> bool:
    return name.replace("_", "") in title.replace("_", "").lower()


@requirement(
    "observability.ops-in-profiler",
    level=EXTENDED,
    needs=["profiler"],
    basis=PROFILING,
    scales=False,
)
@pytest.mark.parametrize("name", ["all_reduce", "broadcast", "all_gather", "send"])
def test_ops_in_profiler(rank: Rank, name: str) -> None:
    """The backend records each op in torch.profiler, under a name that tells which it was."""
    assert_all_reduce_works(rank)
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        connect(rank, [(0, 1), (1, 0)]) if name == "send" else CollectiveCall(rank, name).run()
    # torch's dispatcher adds c10d:: events for any backend.
    titles = {event.name for event in profile.events() if "::" not in event.name}
    for wanted in ["send", "recv"] if name == "send" else [name]:
        assert any(names_op(title, wanted) for title in titles), f"no {wanted} in {sorted(titles)}"


@requirement(
    "observability.flight-recorder-keeps-order",
    level=EXTENDED,
    needs=["flight_recorder"],
    basis=RECORDER,
)
@recording
@pytest.mark.world(fresh=True)
def test_flight_recorder_keeps_order(rank: Rank) -> None:
    """The flight recorder lists collectives in the order issued, with their input sizes."""
    issued = [("broadcast", 3), ("all_reduce", 5), ("all_gather", 2)]
    for name, size in issued:
        CollectiveCall(rank, name, shape=[size]).run()
    recorded = [  # Among them may be collectives of the backend's own.
        (name, size)
        for record in calls.flight_records(rank.device.type)
        for name, size in issued
        if names_op(record["profiling_name"], name) and [size] in map(list, record["input_sizes"])
    ]
    assert recorded == issued


@requirement(
    "observability.flight-recorder-names-stuck-op",
    level=EXTENDED,
    needs=["flight_recorder", "timeouts"],
    basis=RECORDER,
    scales=False,
)
@recording
@pytest.mark.world(init=False)
@pytest.mark.parametrize("name", ["all_reduce", "recv"])
def test_flight_recorder_names_stuck_op(rank: Rank, name: str) -> None:
    """After a timeout, the flight recorder's last record names the stuck op and its caller."""
    os.environ.update(rank.target.backend.abort_env)  # Or a watchdog would end the reader.
    devices.init(rank)
    stuck_ops.rehearse(rank, name)
    CollectiveCall(rank, "broadcast").run()

    def the_stuck_caller() -> None:
        stuck_ops.start(rank, name)[0].wait(timedelta(seconds=0.3))

    with held_back(rank, stuck_ops.PEER):
        if rank.index == stuck_ops.WAITER:
            assert stuck_ops.error_of(the_stuck_caller) is not None
            records = calls.flight_records(rank.device.type)
            assert records, "nothing is recorded"
            assert names_op(records[-1]["profiling_name"], name)
            assert "the_stuck_caller" in [frame["name"] for frame in records[-1]["frames"]]
