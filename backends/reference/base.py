"""What every op of a group relies on: its tensors' values, its timeout, its Work and its end."""

from collections.abc import Iterable, Sequence
from datetime import timedelta

import torch

from c10d_cts.backends.reference.engine import Engine, Job, Outcome
from c10d_cts.backends.reference.network import Network
from c10d_cts.backends.reference.work import ReferenceWork
from c10d_cts.backends.torch_internals.python_backend import GroupSpec, PythonGroup


class BaseGroup(PythonGroup):
    """`read` and `write` run on the progress thread, the rest on the caller's."""

    def __init__(self, spec: GroupSpec) -> None:
        super().__init__(spec)
        self.timeout = spec.timeout
        self.network = Network(spec.store, spec.rank, spec.size)
        self.engine = Engine(spec.backend, self.network)

    def host_view(self, tensor: torch.Tensor) -> torch.Tensor:
        """The CPU tensor that shares this tensor's memory and layout."""
        return tensor

    def read(self, tensor: torch.Tensor) -> torch.Tensor:
        """A flat copy of the values, in logical order whatever the layout."""
        values = torch.empty(tensor.shape, dtype=tensor.dtype)
        return values.copy_(self.host_view(tensor)).view(-1)

    def write(self, tensor: torch.Tensor, values: torch.Tensor) -> None:
        """The inverse of `read`. Like any c10d op, it leaves autograd's version counter alone."""
        self.host_view(tensor).data.copy_(values.view(tensor.shape))

    def check_tensor(self, call: str, tensor: torch.Tensor) -> None:
        if tensor.layout != torch.strided:
            raise self.unsupported(f"sparse tensors ({tensor.layout}) in {call}")
        if tensor.is_quantized or tensor.is_nested:
            raise self.unsupported(f"quantized or nested tensors in {call}")
        if tensor.device.type != self.device_type:
            raise ValueError(
                f"{self.name()}: {call} takes {self.device_type} tensors, "
                f"but got one on {tensor.device}"
            )

    def device_of(self, call: str, tensors: Iterable[torch.Tensor]) -> int | None:
        """Check the tensors of one op, and return the index of their device."""
        devices = set()
        for tensor in tensors:
            self.check_tensor(call, tensor)
            devices.add(tensor.device)
        if len(devices) != 1:
            found = sorted(map(str, devices))
            raise ValueError(f"{self.name()}: {call} takes tensors on one device, but got {found}")
        return devices.pop().index

    def check_rank(self, call: str, rank: int) -> None:
        if not 0 <= rank < self.size():
            raise ValueError(f"{self.name()}: invalid rank {rank} in {call}: size is {self.size()}")

    def unsupported(self, what: str) -> Exception:
        return RuntimeError(f"{self.name()} does not support {what}")

    def choose_timeout(self, requested: timedelta | None) -> timedelta:
        return self.timeout if requested is None else requested

    def set_timeout(self, timeout: timedelta) -> None:
        self.timeout = timeout

    def launch(
        self, call: str, job: Job, results: Sequence[torch.Tensor], timeout: timedelta | None
    ) -> ReferenceWork:
        """Start an op in the background. Every op passes through here."""
        with torch.profiler.record_function(self.profiler_title(call)):
            outcome = self.engine.submit(call, job, self.choose_timeout(timeout))
        return self.make_work(call, outcome, results)

    def profiler_title(self, call: str) -> str:
        return f"{self.name()}:{call}"

    def make_work(
        self, call: str, outcome: Outcome, results: Sequence[torch.Tensor]
    ) -> ReferenceWork:
        return ReferenceWork(call, outcome, results, self.engine)

    def abort(self) -> None:
        self.engine.abort()

    def shutdown(self) -> None:
        self.engine.destroy()
