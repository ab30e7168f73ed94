"""The installed CUDA wheel of torch, found without importing it."""

from __future__ import annotations

import importlib.util
import runpy
from dataclasses import dataclass
from pathlib import Path

from c10d_cts.backends.emulation.errors import CannotEmulate

_REMEDY = "install one with: pip install torch==2.14.1"


@dataclass(frozen=True)
class Wheel:
    folder: Path
    version: str
    cuda_include: Path
    nccl_include: Path
    cudnn_include: Path

    @property
    def libraries(self) -> list[Path]:
        return sorted((self.folder / "lib").glob("*.so"))

    @property
    def include_flags(self) -> list[str]:
        """For NVIDIA's headers, and torch's."""
        folders = self.cuda_include, self.nccl_include, self.cudnn_include, self.folder / "include"
        return [f"-isystem{folder}" for folder in folders]


def installed_wheel() -> Wheel:
    spec = importlib.util.find_spec("torch")
    folder = Path(spec.origin).parent if spec and spec.origin else None
    if folder is None or not (folder / "version.py").exists():
        raise CannotEmulate(f"emulation needs a CUDA wheel of torch; {_REMEDY}")
    about = runpy.run_path(str(folder / "version.py"))
    version = about["__version__"]
    if not about.get("cuda"):
        raise CannotEmulate(f"emulation needs a CUDA wheel of torch, not {version}; {_REMEDY}")

    def include(header: str, *packages: str) -> Path:
        for package in packages:
            if (found := folder.parent / "nvidia" / package / "include" / header).exists():
                return found.parent
        raise CannotEmulate(
            f"emulation needs {header} from the NVIDIA packages that pip installs beside torch, "
            f"and torch {version} came without them; {_REMEDY}"
        )

    return Wheel(
        folder,
        version,
        include("cuda_runtime_api.h", f"cu{about['cuda'].partition('.')[0]}", "cuda_runtime"),
        include("nccl.h", "nccl"),
        include("cudnn_version.h", "cudnn"),
    )
