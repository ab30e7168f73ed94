"""NCCL's descriptor. docs/lanes.md says where in the source each setting is read."""

from __future__ import annotations

import os
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

from c10d_cts.backends.descriptor import Descriptor, Nonblocking, RankPlacement, Variant
from c10d_cts.backends.network_address import spans_hosts

_NONBLOCKING = "TORCH_NCCL_USE_COMM_NONBLOCKING"
# torch's defaults, which the claims below describe. torchrun and containers set others: with
# handling 1, a timeout frees the waiter with no error just before it ends the rank.
_ERROR_HANDLING = {"TORCH_NCCL_ASYNC_ERROR_HANDLING": "3", "TORCH_NCCL_BLOCKING_WAIT": "0"}
_WATCHDOG_DEFAULTS = {
    # The watchdog sleeps four times this before it ends a rank: a minute, by default.
    "TORCH_NCCL_WAIT_TIMEOUT_DUMP_MILSEC": "100",
    # Otherwise one rank's timeout makes every rank write a dump file.
    "TORCH_NCCL_DUMP_ON_TIMEOUT": "0",
}


def _variant(name: str, nonblocking: bool, eager: bool) -> Variant:
    # By the variable and not by pg_options, which new_group does not inherit. Blocking is
    # spelled out, since the default for eager init differs between torch versions.
    env = {**_ERROR_HANDLING, _NONBLOCKING: str(int(nonblocking)), "TORCH_DIST_USE_NCCL2": "0"}
    return Variant(name, env, bind_device=eager)


def _rank_env(placement: RankPlacement) -> Mapping[str, str]:
    env = {name: value for name, value in _WATCHDOG_DEFAULTS.items() if name not in os.environ}
    if placement.shares_device:
        # NCCL refuses two ranks on one GPU of one host, so each claims a host of its own.
        env.update(
            NCCL_HOSTID=f"c10d-cts-rank-{placement.index}",
            NCCL_NET="Socket",
            NCCL_MNNVL_ENABLE="0",
            NCCL_NVLS_ENABLE="0",
        )
        if not spans_hosts():
            env.update(NCCL_SOCKET_IFNAME="lo")
    return env


def _options(blocking: bool) -> Any:
    from c10d_cts.backends.torch_internals import hardware

    return hardware.nccl_options(blocking)


def _query(group: Any) -> object:
    from c10d_cts.backends.torch_internals import hardware

    return hardware.nccl_communicator(group)


def _communicator_devices(group: Any) -> Collection[int]:
    from c10d_cts.backends.torch_internals import hardware

    return hardware.nccl_communicator_devices(group)


def _version() -> str:
    from c10d_cts.backends.torch_internals import hardware

    return hardware.nccl_version()


NCCL = Descriptor(
    "nccl",
    devices=("cuda",),
    features={
        "abort",
        "average",
        "default_backend",
        "device_binding",
        "flight_recorder",
        "futures",
        "graphs",
        "nonblocking_init",
        "profiler",
        "split",
        "store_init",
        "stream_wait",
        "streams",
        "timeouts",
    },
    variants=(
        _variant("default", nonblocking=False, eager=False),
        _variant("eager", nonblocking=False, eager=True),
        _variant("nonblocking", nonblocking=True, eager=True),
        _variant("lazy-nonblocking", nonblocking=True, eager=False),
    ),
    expectations=Path(__file__).with_suffix(".toml"),
    timeout_ends_rank=True,
    abort_env={"TORCH_NCCL_ASYNC_ERROR_HANDLING": "0"},
    nonblocking=Nonblocking(_options, _NONBLOCKING, "TORCH_NCCL_NONBLOCKING_TIMEOUT", _query),
    communicator_devices=_communicator_devices,
    rank_env=_rank_env,
    can_share_device=True,
    library_version=_version,
    remedy=(
        "It needs a CUDA or ROCm build of torch, and such a GPU with its driver. "
        "With a CUDA wheel and no GPU, use --emulate cuda."
    ),
)
