"""Descriptors beside a user's tests, and in installed packages."""

import os
import sys

import pytest
from support.project import once

from c10d_cts.backends.detection.local_imports import importable


@pytest.mark.parametrize("workers", ["-n0", "-n1"])
def test_conftest_and_ini_file_offer_backends(project, monkeypatch, workers):
    project.add("beside").write("pytest.ini", "[pytest]\nc10d_backend_imports = vendor/listed.py")
    monkeypatch.setenv("PYTHONPATH", str(project.path), prepend=os.pathsep)
    monkeypatch.chdir(project.path / "tests")
    run = project.pytest(workers, "--strict-markers", "-m", "mine or imported or listed")
    names = [f"test_sum[{backend}-w2]" for backend in ("mine", "imported", "listed")]
    assert run.outcomes == dict.fromkeys([*names, "test_marked[mine-w2]"], "passed")


@once
def installed(project):
    chosen = [f"--c10d-backend={name}" for name in ("sound", "crashing", "driverless")]
    return project.add("spec").add("installed").pytest(*chosen, "--c10d-report-dir=report")


def rows(run, backend, variant="default"):
    results = run.report()["results"]
    return [row for row in results if (row["backend"], row["variant"]) == (backend, variant)]


def test_entry_point_brings_its_claims_and_expectations(installed):
    found = {row["requirement"]: row for row in rows(installed, "sound")}
    assert all(row["expected"] for row in found.values())
    assert found["init.passes"]["status"] == "pass"
    assert found["p2p.claimed"]["status"] == "unsupported"
    assert found["abort.unclaimed"]["reason"] == "Its own file says so."


def test_variant_for_another_torch_is_not_run(installed):
    (detail,) = {row["detail"] for row in rows(installed, "sound", "future")}
    assert detail.startswith("the future variant needs torch >=99, not 2.")


def test_entry_point_that_crashes_is_one_result(installed):
    claimed = [row["status"] for row in rows(installed, "crashing") if row["claimed"]]
    assert (claimed, installed.code) == (["crash", "not_run", "not_run"], 1)


def test_entry_point_without_its_dependency_is_not_run(installed):
    assert {row["status"] for row in rows(installed, "driverless")} == {"not_run"}
    assert "No module named 'no_such_driver'" in rows(installed, "driverless")[0]["detail"]


def test_entry_point_under_another_name_is_refused(project):
    run = project.add("installed").pytest("--c10d-backend=misnamed")
    assert run.code == pytest.ExitCode.USAGE_ERROR
    assert "it must be a c10d_cts.Descriptor named 'misnamed'" in run.stderr


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    for name in ("a b/plain.py", "src/kit/__init__.py", "src/kit/inner.py", "json.py", "a.b.py"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    return tmp_path


@pytest.mark.parametrize(
    ("given", "module", "searched"),
    [
        ("some.module", "some.module", ""),
        ("a b/plain.py", "plain", "a b"),
        ("src/kit/inner.py", "kit.inner", "src"),
        ("src/kit/", "kit", "src"),
        ("src/kit/__init__.py", "kit", "src"),
    ],
)
def test_module_or_file_becomes_importable(folder, given, module, searched):
    assert importable(given, folder) == module
    assert sys.path[-1] == str(folder / searched)


@pytest.mark.parametrize(
    ("given", "why"),
    [
        ("json.py", "the name json is taken by"),
        ("src/absent.py", "no such Python file"),
        ("absent.py", "no such Python file"),
        ("a.b.py", "cannot hold a dot"),
        ("", "neither a module nor a file"),
    ],
)
def test_file_that_ranks_could_not_import_is_refused(folder, given, why):
    with pytest.raises(ValueError, match=why):
        importable(given, folder)
