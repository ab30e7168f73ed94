"""What torchft's Gloo group claims. c10d-cts reads this through the entry point, without torch."""

from pathlib import Path

from c10d_cts import Descriptor

GLOO = Descriptor(
    "torchft_gloo",
    # Not abort: it blocks until the pending ops have ended by themselves.
    features={"futures", "profiler", "store_init", "tags", "timeouts"},
    imports=["torchft_cts.register"],
    expectations=Path(__file__).with_name("gloo.toml"),
)
