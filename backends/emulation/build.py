"""Builds the emulator against the installed wheel's headers, once, into the user's cache.

`python -m c10d_cts.backends.emulation.build` does so ahead of time, and prints the folder.
"""

from __future__ import annotations

import fcntl
import hashlib
import os
import platform
import shutil
import sys
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from c10d_cts.backends.emulation import symbols
from c10d_cts.backends.emulation.errors import CannotEmulate
from c10d_cts.backends.emulation.toolchain import compiler, output
from c10d_cts.backends.emulation.wheel import Wheel, installed_wheel
from c10d_cts.backends.user_cache import user_cache

NATIVE = Path(__file__).with_name("native")
RUNTIME = "libcuda.so.1"
PRELOADED = "libc10d_cts_emulator.so"
KERNELS = "libc10d_cts_kernels.so"

# torch runs the entry points of this group at the end of its import.
_ENTRY_POINTS = "[torch.backends]\nc10d_cts = c10d_cts.backends.emulation.autoload:install\n"


def built() -> Path:
    """The folder of the emulator for the installed torch. Raises `CannotEmulate`."""
    wheel = installed_wheel()
    folder = cache_folder(wheel)
    if folder.exists():
        return folder
    check_buildable(wheel)
    try:
        folder.parent.mkdir(parents=True, exist_ok=True)
        with open(f"{folder}.lock", "w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not folder.exists():
                print(f"Building the emulator for torch {wheel.version}, once.", file=sys.stderr)
                partial = Path(f"{folder}.partial")
                shutil.rmtree(partial, ignore_errors=True)
                _build(wheel, partial)
                partial.rename(folder)
    except OSError as error:
        raise CannotEmulate(
            f"cannot cache the emulator ({error}); set XDG_CACHE_HOME to a writable folder"
        ) from error
    return folder


def check_buildable(wheel: Wheel) -> None:
    """Raises `CannotEmulate` for what can be known without compiling."""
    compiler()
    symbols.check_before_compiling(wheel, runtime_sources())


def cache_folder(wheel: Wheel) -> Path:
    """Where the build for this wheel and these sources is, or will be."""
    digest = hashlib.sha256(platform.machine().encode())
    inputs = [
        *sorted(path for path in NATIVE.rglob("*") if path.suffix in (".cpp", ".h", ".txt")),
        Path(__file__),
        wheel.folder / "version.py",
        wheel.cuda_include / "cuda_runtime_api.h",
        wheel.nccl_include / "nccl.h",
        wheel.cudnn_include / "cudnn_version.h",
    ]
    for path in inputs:
        digest.update(path.read_bytes())
    return user_cache().absolute() / "emulator" / f"{wheel.version}-{digest.hexdigest()[:12]}"


def runtime_sources() -> list[Path]:
    return sorted([*NATIVE.glob("cuda/*.cpp"), *NATIVE.glob("nccl/*.cpp")])


def compile_flags(wheel: Wheel) -> list[str]:
    return ["-std=c++20", "-fPIC", "-pthread", f"-I{NATIVE / 'include'}", *wheel.include_flags]


def compile_all(jobs: Iterable[tuple[Path, list[str]]], folder: Path) -> list[Path]:
    """Compiles each source with its flags, side by side, and returns the object files."""

    def compile_one(job: tuple[Path, list[str]]) -> Path:
        source, flags = job
        target = folder / f"{source.parent.name}-{source.stem}.o"
        output(*compiler(), *flags, "-c", source, "-o", target)
        return target

    # A source that includes torch's headers takes about 1 GB to compile.
    with ThreadPoolExecutor(min(8, len(os.sched_getaffinity(0)))) as threads:
        return list(threads.map(compile_one, jobs))


def _build(wheel: Wheel, folder: Path) -> None:
    scratch = folder / "scratch"
    scratch.mkdir(parents=True)
    flags = compile_flags(wheel)
    runtime = compile_all([(source, [*flags, "-O2"]) for source in runtime_sources()], scratch)
    stubs = scratch / "stubs.cpp"
    stubs.write_text(_stubs(symbols.calls_to_stub(wheel, symbols.defined_calls(runtime))))
    _link(folder / RUNTIME, RUNTIME, *runtime, stubs, "-pthread", "-ldl")
    _link(folder / PRELOADED, PRELOADED, folder / RUNTIME, *_stand_ins(wheel, folder, scratch))

    sources = sorted(NATIVE.glob("kernels/*.cpp"))
    kernels = compile_all([(source, [*flags, "-O1"]) for source in sources], scratch)
    torch = [f"-L{wheel.folder / 'lib'}", "-lc10", "-lc10_cuda", "-ltorch_cpu", "-ltorch_cuda"]
    _link(folder / KERNELS, KERNELS, *kernels, folder / RUNTIME, *torch)

    metadata = folder / "c10d_cts_emulator-0.dist-info"
    metadata.mkdir()
    (metadata / "METADATA").write_text("Name: c10d-cts-emulator\nVersion: 0\n")
    (metadata / "entry_points.txt").write_text(_ENTRY_POINTS)
    shutil.rmtree(scratch)


def _stubs(calls: Iterable[str]) -> str:
    bodies = [f'void {call}() {{ emulator_not_emulated("{call}"); }}' for call in calls]
    return "\n".join(['extern "C" {', "void emulator_not_emulated(const char*);", *bodies, "}\n"])


def _stand_ins(wheel: Wheel, folder: Path, scratch: Path) -> list[Path]:
    """Empty libraries with the sonames of NVIDIA's, so that the loader never opens those."""
    libraries = {**symbols.needed_libraries(wheel), "libnvidia-ml.so.1": set()}
    libraries.pop(RUNTIME, None)
    for number, (soname, versions) in enumerate(libraries.items()):
        script = scratch / "versions"
        script.write_text("".join(f"{version} {{}};\n" for version in versions) or "{};\n")
        # torch opens the real libraries by path if it sees "libcudart.so" in /proc/self/maps.
        file = folder / f"stand-in-{number}.so"
        _link(file, soname, folder / RUNTIME, "-Xlinker", f"--version-script={script}")
        (folder / soname).symlink_to(file.name)
    return [folder / soname for soname in libraries]


def _link(target: Path, soname: str, *inputs: str | Path) -> None:
    options = f"-Wl,-soname,{soname},--no-as-needed,--disable-new-dtags,-rpath,$ORIGIN"
    output(*compiler(), "-shared", "-fPIC", options, *inputs, "-o", target)


if __name__ == "__main__":
    try:
        print(built())
    except CannotEmulate as error:
        sys.exit(str(error))
