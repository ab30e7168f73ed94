"""What torch calls at the end of its import, in a process that runs on the emulator."""

from __future__ import annotations

import ctypes

from c10d_cts.backends.emulation import build
from c10d_cts.backends.emulation.environment import emulator_folder
from c10d_cts.backends.emulation.errors import OWN_FAULT
from c10d_cts.backends.torch_internals import compiling


def install() -> None:
    import torch

    folder = emulator_folder()
    if folder is None:
        return
    if not folder.name.startswith(f"{torch.__version__}-"):
        raise RuntimeError(
            f"{OWN_FAULT}{folder.name} was built for another torch than {torch.__version__}; "
            "run c10d-cts from the environment that has your torch"
        )
    ctypes.CDLL(str(folder / build.KERNELS))
    compiling.compile_cuda_graphs_without_triton()
