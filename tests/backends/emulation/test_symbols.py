"""What the emulator exports, against what the installed wheel imports."""

import pytest

from c10d_cts.backends.emulation import build, symbols
from c10d_cts.backends.emulation.errors import CannotEmulate


def test_every_call_of_the_wheel_ends_in_the_emulator(wheel, emulator):
    imported = symbols.imported_calls(wheel)
    assert {"cudaMalloc", "ncclAllReduce"} <= imported
    assert imported - symbols.defined_calls([emulator / build.RUNTIME]) == set()


def test_wheel_with_an_unknown_call_is_refused_by_name(wheel, emulator):
    defined = symbols.defined_calls([emulator / build.RUNTIME]) - {"ncclAllReduce"}
    with pytest.raises(CannotEmulate, match="it calls ncclAllReduce, which the emulator does not"):
        symbols.calls_to_stub(wheel, defined)
