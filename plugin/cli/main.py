"""The `c10d-cts` command."""

from __future__ import annotations

import argparse
import importlib
import io
import os
import sys
from collections.abc import Sequence
from importlib.metadata import version
from typing import NoReturn

from c10d_cts.backends.did_you_mean import unknown

BAD_USAGE = 2

# Each is a module of c10d_cts.cli, with `add_arguments(parser)` and `execute(arguments)`.
# Only the one in use is imported, so that no command waits for another's imports.
_COMMANDS = {
    "run": "run the spec and write a report",
    "bench": "time a backend, in the manner of nccl-tests",
    "lane": "run one hardware lane, and fail without its hardware",
    "fuzz": "search for faults with generated programs",
    "emulate": "run any command on emulated GPUs",
    "doctor": "say which backends, devices and launchers this machine has",
    "publish": "join reports into one static site",
    "diff": "list what changed between two reports",
    "expect": "write or update an expectations file from a report",
    "list": "list the spec's requirements and traits",
}


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(BAD_USAGE, f"{self.prog}: {message}\n")


def main(argv: Sequence[str] | None = None) -> int:
    """Run the `c10d-cts` command, and return its exit code.

    Args:
        argv: The words after the program's name. By default, those of `sys.argv`.

    Raises:
        SystemExit: With 0 after `--help` or `--version`, and with 2 on a bad argument.

    Example:
        sys.exit(main(["run", "--backend", "gloo"]))
    """
    if isinstance(sys.stdout, io.TextIOWrapper):  # A backend's text may not fit the locale.
        sys.stdout.reconfigure(errors="backslashreplace")
    words = list(sys.argv[1:] if argv is None else argv)
    parser = _Parser(prog="c10d-cts", description="Conformance of torch.distributed backends.")
    parser.add_argument("--version", action="version", version=version("c10d-cts"))
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, summary in _COMMANDS.items():
        commands.add_parser(name, help=summary, description=summary, allow_abbrev=False)
    if not words or words[0].startswith("-"):
        parser.parse_args(words or ["--help"])
    if words[0] not in _COMMANDS:
        parser.error(unknown("command", words[0], _COMMANDS))
    command = importlib.import_module(f"c10d_cts.cli.{words[0]}")
    own = commands.choices[words[0]]
    command.add_arguments(own)
    split = words.index("--") if "--" in words else len(words)
    arguments, unrecognized = own.parse_known_args(words[1:split])
    if unrecognized:
        own.error(
            unknown("argument", unrecognized[0].partition("=")[0], own._option_string_actions)
        )
    arguments.passed_on, arguments.fail = words[split + 1 :], own.error
    try:
        return int(command.execute(arguments))
    except KeyboardInterrupt:
        return 1
    except BrokenPipeError:  # As in `c10d-cts list | head`.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
