"""Finding the backends that a run names, and what this machine has for each."""

from __future__ import annotations

import os
import sys
from typing import TYPE_CHECKING

from c10d_cts.backends import survey
from c10d_cts.backends.descriptor import Descriptor
from c10d_cts.backends.registry import Registry
from c10d_cts.backends.survey import Survey
from c10d_cts.fixtures.errors import HarnessError, failure_behind

if TYPE_CHECKING:
    from c10d_cts.run import Run


class Discovery:
    def __init__(self, run: Run) -> None:
        self._run = run
        self._surveys: dict[Descriptor, Survey] = {}
        self.registry = Registry()
        self.imports = [self._importable(name) for name in run.options.backend_imports]
        """What each rank imports first. The pool keeps this very list."""

    def find_backends(self) -> None:
        """Raises ValueError or BackendError, with one line."""
        for module in self.imports:
            self._discover(module)

    def survey(self, backend: Descriptor) -> Survey:
        if backend not in self._surveys:
            self._surveys[backend] = self._survey(backend)
        return self._surveys[backend]

    def _survey(self, backend: Descriptor) -> Survey:
        try:
            found: Survey = self._run.pool.probe(survey.survey, backend, self.imports)
        except Exception as error:
            if failure_behind(error) is None:
                raise
            # The backend is here, but broken. Its tests will show how.
            return Survey(device_counts=dict.fromkeys(backend.devices, sys.maxsize))
        return found

    def _importable(self, name: str) -> str:
        """A module beside the user's shell is found, also when it is named by its file."""
        start = self._run.config.invocation_params.dir
        path = start / name
        is_file = name.endswith(".py") and path.is_file()
        folder = os.fspath(path.parent if is_file else start)
        if folder not in sys.path:
            sys.path.append(folder)
        return path.stem if is_file else name

    def _discover(self, module: str) -> None:
        earlier = self.imports[: self.imports.index(module)]
        try:
            descriptors = self._run.pool.probe(survey.discover, module, earlier)
        except HarnessError as error:
            raise ValueError(f"importing {module}: {error}") from None
        except Exception as error:
            failure = failure_behind(error)
            if failure is None:
                raise
            from c10d_cts.fixtures.verdict_text import in_one_line

            raise ValueError(f"cannot import {module}: {in_one_line(failure.verdict)}") from None
        for descriptor in descriptors:
            self.registry.add(descriptor)
