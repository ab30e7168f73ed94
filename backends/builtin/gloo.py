"""gloo's descriptor."""

from __future__ import annotations

from pathlib import Path

from c10d_cts.backends.descriptor import Descriptor, Variant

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
    variants=[
        Variant(),
        Variant("lazy", {"TORCH_GLOO_LAZY_INIT": "1"}, on_request=True, torch=">=2.8"),
        Variant("debug", {"TORCH_DISTRIBUTED_DEBUG": "DETAIL"}, on_request=True),
    ],
    remedy="Install a torch that was built with USE_GLOO=1, as every Linux wheel is.",
    can_share_device=True,
    expectations=Path(__file__).with_suffix(".toml"),
)
