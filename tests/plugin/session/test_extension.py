"""The real spec on a backend in C++. It compiles for a minute, so `tox -e extension` runs it."""

import os

import pytest

pytestmark = pytest.mark.skipif(
    not os.environ.get("C10D_CTS_TEST_EXTENSION"), reason="needs C10D_CTS_TEST_EXTENSION=1"
)

WANTED = {
    "barrier.holds-until-last-rank": "pass",
    "init.identity": "pass",
    "collectives.broadcast": "unsupported",
    "p2p.values": "unsupported",
}


def test_compiled_backend_plugs_in(project):
    built = project.add("extension").python("setup.py", "build_ext", "--inplace")
    assert built.code == 0, built.stdout + built.stderr
    run = project.cli(
        *("run", "--backend-import=compiled", "--backend=compiled", "--report-dir=report"),
        *(f"--requirement={each}" for each in WANTED),
    )
    found = {(row["requirement"], row["status"]) for row in run.report()["results"]}
    assert (found, run.code) == (set(WANTED.items()), 1)
    doctor = project.cli("doctor", "--backend-import=compiled")
    assert "compiled ok on cpu; no descriptor" in " ".join(doctor.stdout.split())
