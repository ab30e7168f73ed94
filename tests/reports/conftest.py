from typing import NamedTuple

import pytest

from c10d_cts import cli


class Ran(NamedTuple):
    code: int
    out: str
    err: str


@pytest.fixture
def command(capsys):
    """Runs `c10d-cts` in this process."""

    def command(*words):
        try:
            code = cli.main([str(word) for word in words])
        except SystemExit as stop:
            code = stop.code
        return Ran(code, *capsys.readouterr())

    return command
