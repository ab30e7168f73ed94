"""The real spec on backends that come with no descriptor."""

import pytest
from support.project import once

CHOSEN = [
    "barrier.holds-until-last-rank",
    "p2p.values",
    "p2p.batch-ring",
    "collectives.all-reduce",
    "collectives.broadcast",
    "collectives.all-gather-into-tensor",
]


@once
def run(project):
    return project.add("without_descriptor").cli(
        "run",
        "--backend-import=torch.testing._internal.distributed.fake_pg",
        "--backend-import=only_all_reduce",
        "--backend=fake",
        "--backend=only_all_reduce",
        "--world-size=2",
        "--report-dir=report",
        *(f"--requirement={each}" for each in CHOSEN),
    )


def statuses(run, backend):
    results = run.report()["results"]
    return {each["requirement"]: each["status"] for each in results if each["backend"] == backend}


@pytest.mark.parametrize("requirement", CHOSEN)
def test_pytorchs_fake_backend_fails(run, requirement):
    assert run.code == 1
    assert statuses(run, "fake")[requirement] == "fail"


def test_a_backend_with_only_all_reduce_is_told_what_it_lacks(run):
    wanted = {**dict.fromkeys(CHOSEN, "unsupported"), "collectives.all-reduce": "pass"}
    assert statuses(run, "only_all_reduce") == wanted
