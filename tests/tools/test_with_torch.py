"""All but a real installation, which `tox -e oldest` does."""

import shutil
import subprocess
from pathlib import Path

import pytest

SCRIPT = Path(__file__).parents[2] / "tools" / "with-torch"
NOT_STARTED = 125


def with_torch(folder, *arguments, micromamba=None):
    """PATH has only what the script itself needs, and this stand-in for micromamba."""
    programs = folder / "bin"
    programs.mkdir(exist_ok=True)
    for name in ("bash", "cat", "cut", "dirname", "flock", "mkdir", "realpath", "rm", "sha256sum"):
        if not (programs / name).exists():
            (programs / name).symlink_to(shutil.which(name))
    if micromamba:
        (programs / "micromamba").write_text(f"#!/bin/sh\n{micromamba}\n")
        (programs / "micromamba").chmod(0o755)
    env = {"PATH": str(programs), "XDG_CACHE_HOME": str(folder / "cache")}
    return subprocess.run([SCRIPT, *arguments], env=env, capture_output=True, text=True)


def test_missing_micromamba_is_named(tmp_path):
    done = with_torch(tmp_path, "2.6", "true")
    assert done.returncode == NOT_STARTED
    assert "torch 2.6 needs micromamba" in done.stderr


def test_failed_installation_is_shown_and_not_taken_for_done(tmp_path):
    for _ in range(2):
        done = with_torch(
            tmp_path, "--python", "3.10", "2.6", "true", micromamba='echo "$@"; exit 1'
        )
        assert done.returncode == NOT_STARTED
        assert "--channel conda-forge pytorch=2.6=cpu* python=3.10" in done.stderr
        assert "could not install a CPU build of torch 2.6 for Python 3.10" in done.stderr


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        ([], "usage:"),
        (["2.6"], "usage:"),
        (["../2.6", "true"], "not '../2.6'"),
        (["--python"], "a version looks like"),
        (["--pyton", "3.10", "2.6", "true"], "unknown option --pyton"),
    ],
)
def test_bad_usage_changes_nothing(tmp_path, arguments, complaint):
    done = with_torch(tmp_path, *arguments)
    assert done.returncode == NOT_STARTED
    assert complaint in done.stderr
    assert not (tmp_path / "cache").exists()
