"""Where a run's ranks are started: by which launcher, and on which hosts."""

from __future__ import annotations

import os
from typing import Any

import pytest

from c10d_cts.fixtures.case import Case
from c10d_cts.fixtures.errors import HarnessError
from c10d_cts.options import Options, read_time_scale
from c10d_cts.session.worlds import WorldFactory


def serve_instead(config: pytest.Config) -> int | None:
    """Of the processes that torchrun starts, one runs pytest. This gives the others' exit code."""
    if config.getoption("--c10d-launcher") != "torchrun":
        return None
    from c10d_cts.fixtures.launchers import base
    from c10d_cts.fixtures.launchers.remote import torchrun

    node = torchrun.Node.read(os.environ)
    if node is None or node.runs_pytest:
        return None
    try:
        options = base.LaunchOptions(read_time_scale(config), first_env=dict(os.environ))
        return torchrun.serve(node, options)
    except (HarnessError, ValueError) as error:
        raise pytest.UsageError(str(error)) from None


class Cluster:
    """In a run across hosts, a pytest plugin, which registers itself."""

    def __init__(self, config: pytest.Config, options: Options, worlds: WorldFactory) -> None:
        self._config = config
        self._options = options
        self._worlds = worlds
        self.hosts: list[str] = []
        """Empty unless the run spans hosts."""

    def connect(self) -> None:
        """Raises ValueError, if the launcher that was asked for cannot be used."""
        options = self._options
        if options.launcher not in ("mpirun", "torchrun"):
            return
        from c10d_cts.fixtures.launchers.remote.torchrun import Node

        node = Node.read(os.environ) if options.launcher == "torchrun" else None
        spans = bool(options.hosts) or (node is not None and node.hosts > 1)
        with_workers = bool(getattr(self._config.option, "tx", None))
        if spans and options.emulated:
            raise ValueError("a run on emulated GPUs cannot span hosts")
        if spans and with_workers:
            raise ValueError("a run across hosts has one pytest process, so it cannot take -n")
        if with_workers:  # Each worker has its own launcher.
            return
        try:
            launcher = self._worlds.pool.launchers.get(options.launcher)
            names = launcher.meet() if spans else []
        except HarnessError as error:
            raise ValueError(str(error)) from None
        self.hosts = names if len(names) > 1 else []
        if spans:
            self._config.pluginmanager.register(self, "c10d-cts-cluster")

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        """An xfail may have hidden the loss, and skips alone would pass."""
        if self._worlds.pool.launchers.loss and session.exitstatus == pytest.ExitCode.OK:
            session.exitstatus = pytest.ExitCode.TESTS_FAILED

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        if loss := self._worlds.pool.launchers.loss:
            terminalreporter.line(f"c10d-cts: {loss}", red=True)

    def spans(self, case: Case) -> bool:
        return bool(self.hosts) and case.size > 1 and not case.settings.one_host

    def lanes(self, case: Case) -> tuple[str, ...]:
        return ("multi_node",) if self.spans(case) else ()

    def local_size(self, case: Case) -> int:
        """The most ranks that one host gets."""
        return -(-case.size // len(self.hosts)) if self.spans(case) else case.size

    def skip_reason(self, case: Case, item: pytest.Item) -> str:
        """Why the case's ranks cannot be started; empty if they can."""
        backend = case.target.backend
        chosen = self._options.launcher or backend.launcher
        # The agents of torchrun and mpirun can spawn too.
        served = ("fork", chosen) if chosen == "fork" else ("fork", "spawn", chosen)
        if backend.launcher not in served:
            return f"{backend.name} needs the {backend.launcher} launcher"
        if item.get_closest_marker("multi_node") and not self.spans(case):
            return "needs ranks on several hosts"
        return self._worlds.pool.launchers.skip_reason(chosen)
