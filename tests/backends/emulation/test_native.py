"""The C++ tests in native/, under the sanitizers. `tox -e emulator-cpp` runs them."""

import os
import subprocess
from pathlib import Path

import pytest
from support.project import BACKSTOP_SECONDS

from c10d_cts.backends.emulation import build, toolchain

pytestmark = pytest.mark.skipif(
    not os.environ.get("C10D_CTS_TEST_NATIVE"), reason="compiles for minutes: tox -e emulator-cpp"
)


@pytest.mark.parametrize("sanitizers", ["address,undefined", "thread"])
def test_every_case_passes(wheel, sanitizers, tmp_path):
    own = [f"-fsanitize={sanitizers}", "-fno-sanitize-recover=all"]
    sources = [*build.runtime_sources(), *Path(__file__).with_name("native").glob("*.cpp")]
    flags = [*build.compile_flags(wheel), *own, "-g1", "-Wall", "-Wextra", "-Werror"]
    objects = build.compile_all([(source, flags) for source in sources], tmp_path)
    program = tmp_path / "cases"
    toolchain.output(*toolchain.compiler(), *own, "-pthread", *objects, "-ldl", "-o", program)
    names = toolchain.output(program).split()
    assert {name.partition("_")[0] for name in names} == {"cuda", "nccl"}
    runs = {
        name: subprocess.run(
            [program, name], capture_output=True, text=True, timeout=BACKSTOP_SECONDS
        )
        for name in names
    }
    failures = [f"{name}:\n{run.stderr}" for name, run in runs.items() if run.returncode]
    assert not failures, "\n".join(failures)
