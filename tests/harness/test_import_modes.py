"""Ranks import tests, conftests and helpers as pytest did."""

import pytest


@pytest.mark.parametrize("mode", ["prepend", "append", "importlib"])
def test_ranks_find_what_pytest_imported(project, mode):
    # Like the `pytest` command, and unlike `python -m`, this leaves the root off sys.path.
    project.write("bin/run.py", "import sys, pytest; sys.exit(pytest.main())")
    project.write("bin/transcript.py", (project.path / "transcript.py").read_text())
    project.add("layout")
    if mode == "append":  # In this mode pytest itself cannot load two modules named conftest.
        (project.path / "second" / "__init__.py").touch()
    run = project.python("-E", "bin/run.py", "-p", "transcript", f"--import-mode={mode}")
    for folder in ("first", "second"):
        run.assert_passed(f"test_class_of_{folder}")
        failure = run.failure(f"test_helper_of_{folder}")
        assert failure.headline == "rank 1 failed: assert 1 == 0"
        assert f"{folder}/conftest.py" in failure.text
    assert "explained by the project" in run.failure("test_comparison_hook").headline
    assert run.failure("test_relative_import").headline == "rank 1 failed: assert 2 == 0"
