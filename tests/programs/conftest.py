import os
from pathlib import Path

import pytest


@pytest.fixture(autouse=True)
def faults_on_the_path(request, monkeypatch):
    """For inner runs. The planted faults are not installed with the package."""
    if "world" not in request.fixturenames:
        paths = [str(Path(__file__).parents[2]), *filter(None, [os.environ.get("PYTHONPATH")])]
        monkeypatch.setenv("PYTHONPATH", os.pathsep.join(paths))
