"""gloo's descriptor."""

from __future__ import annotations

from pathlib import Path

from c10d_cts.backends.descriptor import Descriptor

GLOO = Descriptor(
    "gloo",
    devices=("cpu", "cuda"),
    devices_on_request=("cuda",),
    features={
        "any_source",
        "default_backend",
        "flight_recorder",
        "futures",
        "monitored_barrier",
        "profiler",
        "store_init",
        "tags",
        "timeouts",
    },
    # Its P2P takes no CUDA tensors, and its wait blocks the host.
    device_features={
        "cuda": {"futures", "monitored_barrier", "profiler", "store_init", "streams", "timeouts"}
    },
    can_share_device=True,
    expectations=Path(__file__).with_suffix(".toml"),
)
