"""Where emulation cannot work, or is asked for wrongly, one line says why."""

import sys

import pytest

from c10d_cts.backends.emulation import build, symbols
from c10d_cts.backends.emulation.errors import CannotEmulate

HEADERS = (
    "nvidia/cu13/include/cuda_runtime_api.h",
    "nvidia/nccl/include/nccl.h",
    "nvidia/cudnn/include/cudnn_version.h",
)


@pytest.fixture
def stand_in_torch(tmp_path, monkeypatch):
    """Makes the emulator find this torch. Nothing imports it."""

    def install(version, cuda, headers=()):
        for name in ("torch/__init__.py", *headers):
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).touch()
        (tmp_path / "torch/version.py").write_text(f"__version__ = {version!r}\ncuda = {cuda!r}\n")
        monkeypatch.delitem(sys.modules, "torch", raising=False)
        monkeypatch.syspath_prepend(tmp_path)
        monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))

    return install


def test_cpu_torch_is_named(stand_in_torch, command):
    stand_in_torch("2.13.0+cpu", None)
    ran = command("emulate", "--", "true")
    assert ran.code == 2
    assert ran.err.count("\n") == 1
    assert "needs a CUDA wheel of torch, not 2.13.0+cpu; install one with" in ran.err


def test_unknown_calls_are_named_before_anything_is_compiled(stand_in_torch, monkeypatch):
    stand_in_torch("2.99.0", "13.0", HEADERS)
    known = ["cudaMalloc", "cudaGetDeviceProperties_v2", "cublasCreate_v2", "cungqr_"]
    imported = "".join(f"{call} U\n" for call in [*known, "cudaNew", "ncclNew"])
    monkeypatch.setattr(symbols, "output", lambda *command: imported)
    monkeypatch.setattr(build, "compiler", lambda: ["false"])
    with pytest.raises(CannotEmulate, match="emulated: it calls cudaNew, ncclNew, which"):
        build.built()


def test_missing_compiler_is_named(stand_in_torch, monkeypatch):
    stand_in_torch("2.14.1", "13.0", HEADERS)
    monkeypatch.setenv("CXX", "no-such-compiler")
    with pytest.raises(CannotEmulate, match=r"no-such-compiler was not found; install g\+\+"):
        build.built()


@pytest.mark.parametrize(
    ("words", "said"),
    [
        ("emulate", "put the command after --"),
        ("emulate python train.py", "put the command after --"),
        ("emulate --devices 0 -- true", "from 1 to 64, not '0'"),
        ("emulate --devices many -- true", "from 1 to 64, not 'many'"),
        ("emulate --capability sm80 -- true", "as in 8.0, not 'sm80'"),
        ("run --emulate xpu", "unknown kind of device to emulate 'xpu'"),
        ("run --emulate-devices 2", "needs --emulate cuda"),
        ("bench --backend nccl --emulate cuda", "emulated GPUs cannot be timed"),
    ],
)
def test_bad_usage(project, words, said):
    ran = project.cli(*words.split())
    assert ran.code == 2
    assert said in ran.stderr
