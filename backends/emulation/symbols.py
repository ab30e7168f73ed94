"""What a wheel imports from NVIDIA's libraries, against what the emulator defines."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable
from fnmatch import fnmatchcase
from pathlib import Path

from c10d_cts.backends.emulation.errors import CannotEmulate
from c10d_cts.backends.emulation.toolchain import output
from c10d_cts.backends.emulation.wheel import Wheel

NOT_EMULATED = Path(__file__).with_name("native") / "not_emulated.txt"

# A name that ends in an underscore is LAPACK's, as `cungqr_` is.
_NVIDIA_CALL = re.compile(r"(__)?(cu|nccl|nv)\w+(?<!_)")
_NVIDIA_LIBRARY = re.compile(r"lib(cu|nccl|nv)")


def imported_calls(wheel: Wheel) -> set[str]:
    return _calls("--dynamic", "--undefined-only", *wheel.libraries)


def defined_calls(files: Iterable[Path]) -> set[str]:
    return _calls("--extern-only", "--defined-only", *files)


def needed_libraries(wheel: Wheel) -> dict[str, set[str]]:
    """The sonames of NVIDIA's libraries that the wheel links, each with its symbol versions."""
    headers = output("objdump", "--private-headers", *wheel.libraries)
    needed = filter(_NVIDIA_LIBRARY.match, re.findall(r"NEEDED +(\S+)", headers))
    libraries: dict[str, set[str]] = {soname: set() for soname in needed}
    for soname, lines in re.findall(r"required from (\S+):\n((?: +0x.*\n)+)", headers):
        if soname in libraries:
            libraries[soname].update(line.split()[-1] for line in lines.splitlines())
    return libraries


def calls_to_stub(wheel: Wheel, defined: Collection[str]) -> list[str]:
    """The calls that are to fail by name. A wheel with a call that nobody has judged is refused."""
    listed = re.sub(r"#.*", "", NOT_EMULATED.read_text()).split()
    missing = imported_calls(wheel).difference(defined)
    if unknown := [call for call in missing if not any(fnmatchcase(call, one) for one in listed)]:
        raise CannotEmulate(
            f"torch {wheel.version} cannot be emulated: it calls {', '.join(sorted(unknown))}, "
            "which the emulator does not know; torch 2.14.1 is known to work"
        )
    return sorted(missing.union(one for one in listed if "*" not in one).difference(defined))


def check_before_compiling(wheel: Wheel, sources: Iterable[Path]) -> None:
    """Refuses a wheel with a call that no source names. Its headers may not even compile."""
    words = {word for source in sources for word in re.findall(r"\w+", source.read_text())}
    # The headers' macros give some calls a suffix.
    named = [call for call in imported_calls(wheel) if {call, re.sub(r"_v\d$", "", call)} & words]
    calls_to_stub(wheel, named)


def _calls(*arguments: str | Path) -> set[str]:
    lines = output("nm", "--portability", *arguments).splitlines()
    names = (re.split(r"[@ ]", line)[0] for line in lines)
    return {name for name in names if _NVIDIA_CALL.fullmatch(name)}
