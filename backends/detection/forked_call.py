"""Calling functions in throwaway processes, without torch or pytest. Any may crash or hang."""

from __future__ import annotations

import contextlib
import faulthandler
import os
import pickle
import re
import signal
import sys
import tempfile
import time
import traceback
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import IO, NoReturn, TypeVar

import psutil

from c10d_cts.backends import aliases

T = TypeVar("T")

_PLACE = re.compile(r'File "([^<"][^"]*)", line (\d+)')
_TIMED_OUT = "Timeout ("
_DUMP_SECONDS = 5
_BACKENDS_FOLDER = os.path.dirname(os.path.dirname(__file__))


@dataclass(frozen=True)
class CallFailure:
    """Why a function gave no value."""

    text: str
    missing_module: str = ""


def call_each(calls: Mapping[str, Callable[[], T]], seconds: float) -> dict[str, T | CallFailure]:
    """They run side by side, so that several hangs cost one deadline."""
    end = time.monotonic() + seconds + _DUMP_SECONDS
    with contextlib.ExitStack() as stack:
        children = {name: _Child(call, seconds, stack) for name, call in calls.items()}
        return {name: child.result(end) for name, child in children.items()}  # type: ignore[misc]


class _Child:
    def __init__(
        self, call: Callable[[], object], seconds: float, stack: contextlib.ExitStack
    ) -> None:
        self._seconds = seconds
        # Files, since a pipe stays open for as long as anything that the call started.
        self._answer = stack.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
        self._dump = stack.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
        sys.stdout.flush()
        pid = os.fork()
        if pid == 0:
            _serve(call, seconds, self._answer, self._dump)
        self._process = psutil.Process(pid)
        stack.callback(self._kill)

    def result(self, end: float) -> object:
        try:
            code = self._process.wait(max(end - time.monotonic(), 0))
        except psutil.TimeoutExpired:
            code = None
        answer, dump = _read(self._answer), _read(self._dump).decode(errors="replace")
        if answer and code == 0:
            return pickle.loads(answer)
        if code is None or dump.startswith(_TIMED_OUT):
            what = f"not finished after {self._seconds:g} s"
        elif code < 0:
            what = f"killed by {getattr(code, 'name', f'signal {-code}')}"  # psutil's is an enum.
        else:
            what = f"exited with code {int(code)}"
        # The calling thread comes last, with its innermost frame first.
        return CallFailure(what + _at(_PLACE.findall(dump.rpartition("most recent call first")[2])))

    def _kill(self) -> None:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self._process.pid, signal.SIGKILL)
        with contextlib.suppress(psutil.Error):
            self._process.kill()


def _serve(
    call: Callable[[], object], seconds: float, answer: IO[bytes], dump: IO[bytes]
) -> NoReturn:
    try:
        os.setsid()
        nothing = os.open(os.devnull, os.O_RDWR)
        for stream in (0, 1, 2):
            os.dup2(nothing, stream)
        faulthandler.enable(dump, all_threads=False)
        faulthandler.dump_traceback_later(seconds, exit=True, file=dump)
        try:
            data = pickle.dumps(call())
        except BaseException as error:
            data = pickle.dumps(_describe(error))
        answer.write(data)
        answer.flush()
        os._exit(0)
    finally:
        os._exit(1)


def _describe(error: BaseException) -> CallFailure:
    frames = traceback.extract_tb(error.__traceback__)
    places = [(each.filename, str(each.lineno)) for each in reversed(frames)]
    text = f"{type(error).__name__}: {error}".strip().partition("\n")[0]
    missing = error.name if isinstance(error, ModuleNotFoundError) else None
    return CallFailure(text + _at(places), missing or "")


def _at(places: list[tuple[str, str]]) -> str:
    """The innermost line that is not Python's own, unless it is ours."""
    for file, line in places:
        if file == aliases.__file__:  # It only passes on the caller's arguments.
            continue
        if file.startswith(_BACKENDS_FOLDER):
            break
        if not file.startswith(("<", os.path.dirname(os.__file__))) or "-packages" in file:
            return f" ({os.path.basename(file)}:{line})"
    return ""


def _read(file: IO[bytes]) -> bytes:
    file.seek(0)
    return file.read()
