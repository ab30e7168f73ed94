"""A plugin for inner runs: it writes each test's reports where the outer test can read them."""

import json
import os


def pytest_configure(config):
    if not hasattr(config, "workerinput"):
        config.pluginmanager.register(_Transcript(os.environ["TRANSCRIPT"]))


class _Transcript:
    def __init__(self, path):
        self._path = path

    def pytest_runtest_logreport(self, report):
        if report.passed and report.when != "call":
            return
        outcome, text = report.outcome, report.longreprtext
        if hasattr(report, "wasxfail"):
            outcome, text = "xfailed" if report.skipped else "xpassed", report.wasxfail
        elif report.skipped:
            text = report.longrepr[2].removeprefix("Skipped: ")
        elif report.failed and report.when != "call":
            outcome = "error"
        entry = {
            "name": report.nodeid.partition("::")[2],
            "outcome": outcome,
            "text": text,
            "stdout": report.capstdout,
            "stderr": report.capstderr,
            "properties": dict(report.user_properties),
        }
        with open(self._path, "a") as file:
            print(json.dumps(entry), file=file)
