"""UCC's descriptor."""

from __future__ import annotations

from pathlib import Path

from c10d_cts.backends.descriptor import Descriptor

UCC = Descriptor(
    "ucc",
    features={"futures", "profiler", "store_init", "tags"},
    expectations=Path(__file__).with_suffix(".toml"),
)
