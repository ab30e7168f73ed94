"""The one interface to devices: streams, events, graphs, memory and names, whoever made the device.

What a device type lacks raises NotImplementedError, which the report shows as `unsupported`.
"""

from __future__ import annotations

import contextlib
import os
import platform
import re
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import torch

from c10d_cts.backends.emulation.environment import emulator_folder
from c10d_cts.backends.torch_internals import hardware

_GRAPH_CLASSES = ("CUDAGraph", "XPUGraph", "Graph")


class _HostMark:
    """An event for the CPU, where a call is over when it returns."""

    def __init__(self) -> None:
        self._time = time.perf_counter()

    def elapsed_time(self, end: _HostMark) -> float:
        return 1000 * (end._time - self._time)


class Accelerator:
    """One device. The CPU counts as a device without streams."""

    def __init__(self, device: torch.device) -> None:
        self.device = device
        self.is_host = device.type == "cpu"
        self._module: Any = torch.get_device_module(device)

    def synchronize(self) -> None:
        if not self.is_host:
            self._module.synchronize(self.device)

    def current_stream(self) -> Any:
        return self._need("current_stream")(self.device)

    def new_stream(self) -> Any:
        return self._need("Stream")(self.device)

    def on(self, stream: Any) -> contextlib.AbstractContextManager[object]:
        made_current: contextlib.AbstractContextManager[object] = self._need("stream")(stream)
        return made_current

    def mark(self) -> Any:
        """An event at the end of the current stream, for `seconds_between`."""
        if self.is_host:
            return _HostMark()
        event = self._module.Event(enable_timing=True)
        event.record()
        return event

    def seconds_between(self, start: Any, end: Any) -> float:
        if not self.is_host:
            end.synchronize()
        return float(start.elapsed_time(end)) / 1000

    def capture(self, issue: Callable[[], object]) -> Any:
        """A graph of what `issue` puts on the device. Its `replay()` runs that."""
        graph = self._need(*_GRAPH_CLASSES)()
        # A backend's watchdog polls events from its own thread, which would spoil a global capture.
        options = {"capture_error_mode": "thread_local"} if self.device.type == "cuda" else {}
        with self._module.graph(graph, **options):
            issue()
        return graph

    def launch(self, kernel: Callable[..., object], *arguments: object) -> None:
        """Issue a function of plain torch ops on the current stream, without waiting for it."""
        if hasattr(self._module, "launch_kernel"):
            self._module.launch_kernel(kernel, *arguments)
        else:
            kernel(*arguments)

    @property
    def runs_on_host(self) -> bool:
        """A kernel is a host function here, as on the virtual accelerator."""
        return self.is_host or hasattr(self._module, "launch_kernel")

    @property
    def is_emulated(self) -> bool:
        return self.device.type == "cuda" and emulator_folder() is not None

    def contexts(self) -> set[int]:
        """The devices of this type on which the process holds a context."""
        if self.device.type == "cuda":
            return hardware.cuda_contexts()
        return set(self._need("contexts")())

    def empty_cache(self) -> None:
        self.synchronize()
        self._need("empty_cache")()

    def memory_in_use(self) -> int:
        """Bytes taken on the whole device, by any process or library, less torch's own cache."""
        self.empty_cache()
        free, total = self._need("mem_get_info")(self.device)
        return int(total - free)

    def name(self) -> str:
        if self.runs_on_host:
            cores = f"{_processor()}, {len(os.sched_getaffinity(0))} cores"
            return cores if self.is_host else f"{self.device.type} on {cores}"
        read = getattr(self._module, "get_device_name", None)
        return str(read(self.device)) if read else self.device.type

    def driver(self) -> str:
        if self.device.type == "xpu":
            return str(self._module.get_device_properties(self.device).driver_version)
        if self.device.type != "cuda":
            return ""
        runtime = f"ROCm {torch.version.hip}" if torch.version.hip else f"CUDA {torch.version.cuda}"
        if self.is_emulated:
            return f"emulated {runtime}"
        found = re.search(r"\b\d{3}\.\d+(\.\d+)?", _read("/proc/driver/nvidia/version"))
        return f"{found[0]}, {runtime}" if found else runtime

    @contextlib.contextmanager
    def side_stream(self) -> Iterator[Any]:
        """A new current stream, which starts where the old one ends. Nothing joins them again."""
        stream = self.new_stream()
        stream.wait_stream(self.current_stream())
        with self.on(stream):
            yield stream

    def _need(self, *names: str) -> Any:
        for name in () if self.is_host else names:
            if hasattr(self._module, name):
                return getattr(self._module, name)
        raise NotImplementedError(f"{self.device.type} devices have no {names[0]}")


def _processor() -> str:
    found = re.search(r"^model name\s*: (.*)", _read("/proc/cpuinfo"), re.MULTILINE)
    return found[1] if found else platform.machine()


def _read(path: str) -> str:
    try:
        return Path(path).read_text()
    except OSError:
        return ""
