"""UCC's descriptor, read from ProcessGroupUCC.cpp. The spec has not run on it."""

from __future__ import annotations

from pathlib import Path

from c10d_cts.backends.descriptor import Descriptor

# Not average: the group passes AVG on, and leaves it to the library when to divide.
_ON_EVERY_DEVICE = {"futures", "profiler", "store_init", "tags"}

UCC = Descriptor(
    "ucc",
    devices=("cpu", "cuda"),
    devices_on_request=("cuda",),
    # Every op carries the group's timeout, and wait raises when the library reports it.
    features={*_ON_EVERY_DEVICE, "timeouts"},
    # There wait returns once the stream is held up, and no watchdog notices a later timeout.
    device_features={"cuda": {*_ON_EVERY_DEVICE, "stream_wait", "streams"}},
    expectations=Path(__file__).with_suffix(".toml"),
    remedy="No wheel has it. Build torch with USE_UCC=1.",
)
