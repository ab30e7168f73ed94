"""XCCL's descriptor. docs/lanes.md says where in the source each setting is read."""

from __future__ import annotations

import os
from collections.abc import Mapping
from pathlib import Path

from c10d_cts.backends.descriptor import Descriptor, RankPlacement, Variant

# Hydra (Intel MPI and MPICH), any PMI or PMIx launcher, and Open MPI.
_SET_BY_MPI_LAUNCHERS = ("MPI_LOCALRANKID", "PMI_RANK", "PMIX_RANK", "OMPI_COMM_WORLD_RANK")


def _rank_env(placement: RankPlacement) -> Mapping[str, str]:
    if any(name in os.environ for name in _SET_BY_MPI_LAUNCHERS):
        return {}
    return {
        # oneCCL reads the next two only under this launcher, and assumes Hydra otherwise.
        "CCL_PROCESS_LAUNCHER": "none",
        "CCL_LOCAL_RANK": str(placement.local_rank),
        "CCL_LOCAL_SIZE": str(placement.local_size),
        "CCL_ATL_TRANSPORT": os.environ.get("CCL_ATL_TRANSPORT", "ofi"),
    }


def _version() -> str:
    from c10d_cts.backends.torch_internals import hardware

    return hardware.xccl_version()


# It has no abort, no watchdog, no eager connection and no split. Graphs need oneCCL 2022.
XCCL = Descriptor(
    "xccl",
    devices=("xpu",),
    features={
        "average",
        "default_backend",
        "flight_recorder",
        "futures",
        "profiler",
        "store_init",
        "stream_wait",
        "streams",
    },
    variants=(Variant(env={"TORCH_XCCL_BLOCKING_WAIT": "0"}),),
    expectations=Path(__file__).with_suffix(".toml"),
    rank_env=_rank_env,
    library_version=_version,
    remedy="Install an XPU build of torch, on a machine with an Intel GPU and its driver.",
)
