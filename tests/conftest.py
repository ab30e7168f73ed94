import pytest
from support.project import Project

# Scenarios are the tests of inner runs, and many of them fail on purpose.
collect_ignore_glob = ["*/scenarios"]


@pytest.fixture
def project(pytester, monkeypatch, request):
    """An empty project of a user, in which to run pytest or `c10d-cts`."""
    # These change what pytest and hypothesis print, or would hide a missing flush.
    for name in ("CI", "BUILD_NUMBER", "PYTHONUNBUFFERED", "PYTHONBREAKPOINT"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("COLUMNS", "200")
    monkeypatch.setenv("XDG_CACHE_HOME", str(pytester.path / ".cache"))
    made = Project(pytester, request.path.parent / "scenarios")
    yield made
    made.close()
