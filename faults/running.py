"""Running the spec on faults, in one process of `c10d-cts run`."""

from __future__ import annotations

import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Sequence
from pathlib import Path

from faults.declaration import Fault
from faults.outcome import Outcome

_CHECKOUT = Path(__file__).parent.parent
_BACKENDS = "faults.backends"


def run(faults: Iterable[Fault], *, aimed_only: bool, areas: Sequence[str] = ()) -> list[Outcome]:
    with tempfile.TemporaryDirectory() as folder:
        outcomes = Path(folder, "outcomes.jsonl")
        command = [
            *(sys.executable, "-m", "c10d_cts", "run", f"--report-dir={folder}"),
            *(f"--backend-import={_BACKENDS}", "--script-seconds=0"),
            *(f"--backend={fault.name}" for fault in faults),
            *(f"--area={area}" for area in areas),
            *("--", "-p", "faults.pytest_plugin", f"--outcomes={outcomes}", "--tb=short"),
            *("-o", f"c10d_preload={_BACKENDS}"),  # Imported once, not in every rank.
            *(["--aimed-only"] if aimed_only else []),
        ]
        env = {**os.environ, "XDG_CACHE_HOME": folder}
        ended = subprocess.run(command, cwd=_CHECKOUT, env=env, capture_output=True, text=True)
        report = Path(folder, "report.json")
        if not (report.exists() and json.loads(report.read_text())["complete"]):
            raise RuntimeError(f"the run did not finish:\n{ended.stdout}\n{ended.stderr}")
        return [Outcome(**json.loads(line)) for line in outcomes.read_text().splitlines()]
