"""All but a real unpacking, which `tox -e mpi` does."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

SCRIPT = Path(__file__).parents[2] / "tools" / "with-debian-torch"
NOT_STARTED = 125


@pytest.fixture
def run(tmp_path):
    """Runs the script, with programs in `tmp_path/bin` standing in for the machine's own."""
    (tmp_path / "bin").mkdir()
    env = {
        **os.environ,
        "PATH": f"{tmp_path / 'bin'}:{os.environ['PATH']}",
        "LC_ALL": "C",
        "XDG_CACHE_HOME": str(tmp_path / "cache"),
    }

    def run(*arguments, **programs):
        for name, body in programs.items():
            program = tmp_path / "bin" / name
            program.write_text(f"#!/bin/sh\n{body}\n")
            program.chmod(0o755)
        return subprocess.run(
            [SCRIPT, *arguments], env=env, cwd=tmp_path, capture_output=True, text=True
        )

    return run


def test_machine_with_mpi_just_runs_the_command(run, tmp_path):
    command = ["sh", "-c", 'echo "$1"; exit 7', "sh", "two words; $HOME"]
    done = run(*command, python3="exit 0", mpirun="exit 0")
    assert (done.returncode, done.stdout) == (7, "two words; $HOME\n")
    assert not (tmp_path / "cache").exists()


def test_machine_without_namespaces_is_told_before_any_download(run, tmp_path):
    done = run("true", python3="exit 1", mpirun="exit 0", unshare="echo refused; exit 1")
    assert done.returncode == NOT_STARTED
    assert "refused" in done.stderr
    assert "needs a mount namespace" in done.stderr
    assert not (tmp_path / "cache").exists()


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        ([], "usage:"),
        (["--release"], "--release needs a value"),
        (["--relase", "trixie", "true"], "unknown option --relase"),
        (["--release=../x", "true"], "a name such as trixie"),
        (["--mirror", "[trusted=yes] file:/x", "true"], "takes a URL"),
    ],
)
def test_bad_usage(run, arguments, complaint):
    done = run(*arguments)
    assert done.returncode == NOT_STARTED
    assert complaint in done.stderr


@pytest.mark.parametrize("name", ["partial", "release"])
def test_folder_with_other_files_is_left_alone(run, tmp_path, name):
    (tmp_path / "mine").mkdir()
    (tmp_path / "mine" / name).write_text("keep")
    done = run("--root", "mine", "true", unshare="exit 0")
    assert done.returncode == NOT_STARTED
    assert "holds other files" in done.stderr
    assert {p.name: p.read_text() for p in (tmp_path / "mine").iterdir()} == {name: "keep"}


@pytest.mark.skipif(
    not (
        shutil.which("apt-get") and Path("/usr/share/keyrings/debian-archive-keyring.gpg").exists()
    ),
    reason="needs apt and Debian's keyring",
)
def test_unsigned_mirror_is_refused(run, tmp_path):
    release = tmp_path / "mirror" / "dists" / "trixie"
    release.mkdir(parents=True)
    (release / "Release").write_text("Codename: trixie\nComponents: main\n")
    options = ["--root", "root", "--mirror", f"file:{tmp_path / 'mirror'}"]

    done = run(*options, "true", unshare="exit 0")
    assert done.returncode == NOT_STARTED
    assert "no signed release named trixie" in done.stderr
    assert "is not signed" in done.stderr
    assert not (tmp_path / "root" / "system").exists()


def test_folder_of_another_release_is_refused(run, tmp_path):
    (tmp_path / "root" / "system").mkdir(parents=True)
    (tmp_path / "root" / "debian-release").write_text("trixie\n")
    done = run("--root", "root", "--release", "forky", "true", unshare="exit 0")
    assert done.returncode == NOT_STARTED
    assert "holds trixie, not forky" in done.stderr
