"""Running pytest in a subprocess, and reading what each of its tests did."""

import itertools
import json
import os
import shutil
import signal
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest

BACKSTOP_SECONDS = 300
"""Ends an inner run that would wait for ever. No passing test comes near it."""


@dataclass
class InnerTest:
    name: str
    outcome: str
    text: str
    """The failure, or the reason for a skip or an xfail."""
    stdout: str
    stderr: str
    properties: dict

    @property
    def headline(self):
        return self.text.partition("\n")[0]


@dataclass
class InnerRun:
    code: int
    stdout: str
    stderr: str
    folder: Path
    tests: dict[str, InnerTest]

    def __getitem__(self, name):
        """The test of this name. The id of the default case may be left out."""
        usual = f"{name[:-1]}-gloo-w2]" if name.endswith("]") else f"{name}[gloo-w2]"
        found = self.tests.get(name) or self.tests.get(usual)
        assert found, f"{name} did not run:\n{self.stdout}\n{self.stderr}"
        return found

    def __repr__(self):
        return f"<inner run in {self.folder}>"

    @property
    def outcomes(self):
        return {name: test.outcome for name, test in self.tests.items()}

    def assert_passed(self, name):
        __tracebackhide__ = True
        assert self[name].outcome == "passed", f"{name} {self[name].outcome}:\n{self[name].text}"

    def failure(self, name):
        __tracebackhide__ = True
        assert self[name].outcome == "failed", f"{name} {self[name].outcome}:\n{self[name].text}"
        return self[name]

    def report(self, folder="report"):
        return json.loads((self.folder / folder / "report.json").read_text())


class Project:
    def __init__(self, pytester, test_file):
        self.path = pytester.path
        self._pytester = pytester
        self._scenarios = [folder / "scenarios" for folder in test_file.parents]
        self._numbers = itertools.count()
        self._started = []
        shutil.copy(Path(__file__).with_name("transcript.py"), self.path)
        pytester.makeini("[pytest]")

    def add(self, scenario):
        """Copy in a scenario: a folder's contents, or one file as a test module.

        It comes from the nearest `scenarios` folder that has it, beside the test or above it.
        """
        places = (folder / scenario for folder in self._scenarios)
        source = next(p for p in places if p.is_dir() or p.with_suffix(".py").is_file())
        if source.is_dir():
            shutil.copytree(source, self.path, dirs_exist_ok=True)
        else:
            shutil.copy(source.with_suffix(".py"), self.path / f"test_{scenario}.py")
        return self

    def write(self, name, text):
        stem, suffix = os.path.splitext(name)
        return self._pytester.makefile(suffix, **{stem: text})

    def pytest(self, *arguments, typed=b""):
        return self.python(*self._pytest_arguments(arguments), typed=typed)

    def cli(self, *arguments):
        return self.python("-m", "c10d_cts", *arguments)

    def python(self, *arguments, typed=b""):
        transcript = self._new_transcript()
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("TRANSCRIPT", str(transcript))
            ran = self._pytester.run(
                sys.executable, *arguments, stdin=typed, timeout=BACKSTOP_SECONDS
            )
        return self._read(transcript, ran.ret, str(ran.stdout), str(ran.stderr))

    def start_pytest(self, *arguments):
        return self.start_python(*self._pytest_arguments(arguments))

    def start_python(self, *arguments, under=()):
        """Returns the process, which leads a group as a shell's job does, and a way to wait."""
        transcript = self._new_transcript()
        log = transcript.with_suffix(".log")
        with pytest.MonkeyPatch.context() as patch, log.open("w") as file:
            patch.setenv("TRANSCRIPT", str(transcript))
            command = [*under, sys.executable, *arguments]
            process = self._pytester.popen(
                command,
                file,
                subprocess.STDOUT,
                subprocess.DEVNULL,
                start_new_session=True,
                # A script's background job inherits a Ctrl-C that is ignored.
                preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
            )
        self._started.append(process)

        def finish():
            return self._read(transcript, process.wait(BACKSTOP_SECONDS), log.read_text(), "")

        return process, finish

    def close(self):
        for process in self._started:
            process.kill()
            process.wait()

    def _pytest_arguments(self, arguments):
        return "-m", "pytest", "-p", "transcript", f"--basetemp={self.path / '.tmp'}", *arguments

    def _new_transcript(self):
        path = self.path / f"transcript-{next(self._numbers)}.jsonl"
        path.touch()
        return path

    def _read(self, transcript, code, stdout, stderr):
        tests = [InnerTest(**json.loads(line)) for line in transcript.read_text().splitlines()]
        return InnerRun(code, stdout, stderr, self.path, {test.name: test for test in tests})


def once(function):
    """Make a fixture of `function(project)` that runs for the first test to ask, and is kept.

    Each inner run pays for importing torch, and `pytester` itself lasts for only one test.
    """
    kept = []

    @pytest.fixture(name=function.__name__)
    def fixture(request):
        if not kept:
            kept.append(function(request.getfixturevalue("project")))
        return kept[0]

    return fixture
