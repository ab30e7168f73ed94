"""Controller side: saving the scripts, and running each to see that it shows its failure."""

from __future__ import annotations

import contextlib
import dataclasses
import itertools
import json
import os
import re
import subprocess
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path
from time import monotonic

import pytest

from c10d_cts.options import Overrides
from c10d_cts.reports.model import Result
from c10d_cts.repro.writing import FOLDER
from c10d_cts.results.payload import Payload, ReproScript

_RUNNER = Path(__file__).with_name("script_runner.py")
_OWN_SCRIPT = re.compile(r'""".* Run with python, or (torchrun|mpirun) .*"""\n')
_BROKEN = re.compile(r"^(Name|UnboundLocal|Syntax|Import|ModuleNotFound)Error", re.MULTILINE)
_LAUNCHERS_VARIABLES = ("RANK", "OMPI_COMM_WORLD_RANK", "PMI_RANK", "PYTEST_CURRENT_TEST")
_AT_ONCE = 6
"""Scripts that show a hang mostly sleep."""
_SHARE_FOR_LISTED = 1 / 3


class ReproVerifier:
    """A pytest plugin."""

    def __init__(self, folder: Path, seconds: float, overrides: Overrides) -> None:
        self._folder = folder
        self._seconds = seconds
        self._ends_at = overrides.ends_at
        earlier = overrides.earlier.results if overrides.earlier else []
        self._kept = {folder / result.repro for result in earlier if result.repro}
        self._scripts: dict[str, ReproScript] = {}
        self._is_cleared = False

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        payload = Payload.of(report)
        if payload.result and not self._is_cleared:
            self._clear()
        if payload.result and (script := payload.script):
            try:
                (self._folder / FOLDER).mkdir(parents=True, exist_ok=True)
                (self._folder / script.path).write_text(script.text, encoding="utf-8")
                self._scripts[script.path] = script
            except OSError:  # The report's writer will say what is wrong with the folder.
                payload.result = dataclasses.replace(payload.result, repro="")
                payload.attach_to(report)

    def amend(self, results: list[Result], folder: Path | None) -> list[Result]:
        """Unexpected failures go first. Listed ones get a share of the time that is left."""
        with_script = [result for result in results if result.repro in self._scripts]
        start = monotonic()
        unexpected = self._verify((r for r in with_script if not r.expected), self._seconds)
        left = min(self._seconds - (monotonic() - start), _SHARE_FOR_LISTED * self._seconds)
        verified = {**unexpected, **self._verify((r for r in with_script if r.expected), left)}
        return [
            dataclasses.replace(result, reproduced=verified[result.repro])
            if result.repro in verified
            else result
            for result in results
        ]

    def _clear(self) -> None:
        """The scripts of a report that is being replaced go, and whatever else is there stays."""
        self._is_cleared = True
        for path in (self._folder / FOLDER).glob("*-w*.py"):
            with contextlib.suppress(OSError), path.open(errors="replace") as file:
                if path not in self._kept and _OWN_SCRIPT.fullmatch(file.readline()):
                    path.unlink()

    def _verify(self, results: Iterable[Result], seconds: float) -> dict[str, bool]:
        """One script of each requirement runs before the second of any."""
        turns: dict[tuple[object, ...], itertools.count[int]] = {}
        ranked = [
            (
                next(turns.setdefault((result.column, result.requirement), itertools.count())),
                at,
                result,
            )
            for at, result in enumerate(results)
        ]
        batches: dict[str, list[ReproScript]] = {}
        for _, _, result in sorted(ranked):
            script = self._scripts[result.repro]
            batches.setdefault(json.dumps([script.env, script.alone]), []).append(script)
        end = min(monotonic() + seconds, self._ends_at)
        verified: dict[str, bool] = {}
        for scripts in batches.values():
            if monotonic() < end:
                verified.update(self._run(scripts, end - monotonic()))
        return verified

    def _run(self, scripts: Sequence[ReproScript], seconds: float) -> dict[str, bool]:
        env = {name: v for name, v in os.environ.items() if name not in _LAUNCHERS_VARIABLES}
        env = {"OMP_NUM_THREADS": "1", "GLOO_SOCKET_IFNAME": "lo", **env, **scripts[0].env}
        by_path = {os.fspath(self._folder / script.path): script for script in scripts}
        at_once = 1 if scripts[0].alone else _AT_ONCE
        request = json.dumps({"scripts": list(by_path), "seconds": seconds, "at_once": at_once})
        # It ends its scripts when the time is up, or when its input closes.
        with subprocess.Popen(
            [sys.executable, _RUNNER],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            env=env,
            text=True,
            start_new_session=True,
        ) as runner:
            assert runner.stdin is not None
            assert runner.stdout is not None
            with contextlib.suppress(BrokenPipeError):
                print(request, file=runner.stdin, flush=True)
            try:
                # A runner that is killed may leave half a line.
                whole = (line for line in runner.stdout if line.endswith("\n"))
                ends = [json.loads(line) for line in whole if line.startswith('["')]
            finally:
                with contextlib.suppress(BrokenPipeError):
                    runner.stdin.close()
        return {by_path[path].path: shows(by_path[path], code, said) for path, code, said in ends}


def shows(script: ReproScript, code: int, output: str) -> bool:
    """A script that fails in another way than the case did has not reproduced it."""
    never_started = "in init_process_group" in output
    is_broken = never_started or bool(_BROKEN.search(output))
    return code != 0 and not is_broken and bool(re.search(script.symptom, output))
