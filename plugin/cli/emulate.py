"""`c10d-cts emulate`: any command, on emulated GPUs."""

from __future__ import annotations

import argparse
import os
import signal

from c10d_cts.backends.emulation import environment
from c10d_cts.backends.emulation.errors import CannotEmulate


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s [--devices N] [--capability X.Y] -- COMMAND [ARGUMENT ...]"
    parser.add_argument(
        "--devices", metavar="N", help=f"how many GPUs (default {environment.DEFAULT_DEVICES})"
    )
    parser.add_argument(
        "--capability", metavar="X.Y", help="their compute capability (default 9.0, an H100's)"
    )
    parser.add_argument("misplaced", nargs=argparse.REMAINDER, help=argparse.SUPPRESS)
    parser.epilog = "The exit code is the command's. 2: bad usage, or the emulator cannot be built."


def execute(arguments: argparse.Namespace) -> int:
    command = arguments.passed_on
    if arguments.misplaced or not command:
        arguments.fail("put the command after --, as in: c10d-cts emulate -- python train.py")
    try:
        env = environment.capability_env(arguments.capability)
        env |= environment.emulator_env(environment.device_count(arguments.devices))
        for number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores them, and exec keeps that.
            signal.signal(number, signal.SIG_DFL)
        os.execvpe(command[0], command, {**os.environ, **env})
    except (ValueError, CannotEmulate) as error:
        arguments.fail(str(error))
    except OSError as error:
        arguments.fail(f"cannot run {command[0]!r}: {error.strerror}")
    return 2
