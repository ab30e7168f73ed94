"""The real spec on a PrivateUse1 backend, and on pairs."""

import pytest
import torch
from support.project import once

pytestmark = pytest.mark.skipif(
    torch.__version__ < "2.10", reason="a device type in Python needs torch 2.10"
)

PAIR, DESCRIBED_PAIR, GPU_PAIR = "cpu:gloo,toy:toyccl", "toy:toyccl,cpu:gloo", "cpu:gloo,cuda:nccl"
DESCRIPTOR = f"""
from c10d_cts import Descriptor
BOTH = Descriptor("{DESCRIBED_PAIR}", device_features={{"cpu": ["tags"]}})
"""

OWN_TEST = """
import pytest, torch, torch.distributed as dist

@pytest.mark.cpu_gloo_toy_toyccl
def test_routing(rank):
    import toy
    for device, carried in (("cpu", []), (f"toy:{rank.index}", ["allreduce_"])):
        total = torch.ones(1, device=device)
        dist.all_reduce(total)
        assert (total.item(), toy.carried) == (2, carried)
"""


@once
def run(project):
    project.add("own_device").write("both.py", DESCRIPTOR)
    backends = ["toyccl", PAIR, DESCRIBED_PAIR, GPU_PAIR, "reference_device"]
    chosen = [
        "barrier.holds-until-last-rank",
        "init.identity",
        "collectives.broadcast",
        "p2p.tags-select",
        "p2p.batch-own-rank",
    ]
    return project.cli(
        *("run", "--backend-import=toy", "--backend-import=both.py", "--report-dir=report"),
        *("--world-size=1", "--world-size=2", f"--require={PAIR}"),
        *(f"--backend={name}" for name in backends),
        *(f"--requirement={each}" for each in chosen),
    )


def rows(run, backend, device, requirement=None):
    found = [
        row
        for row in run.report()["results"]
        if (row["backend"], row["device"]) == (backend, device)
        and requirement in (None, row["requirement"])
    ]
    assert found, run.stdout
    return found


def statuses(*where):
    return {row["status"] for row in rows(*where)}


@pytest.mark.parametrize("backend", ["toyccl", PAIR, DESCRIBED_PAIR])
def test_own_device_type_is_judged(run, backend):
    assert statuses(run, backend, "toy", "collectives.broadcast") == {"pass"}
    assert statuses(run, backend, "toy", "barrier.holds-until-last-rank") == {"pass"}
    assert statuses(run, backend, "toy", "p2p.tags-select") == {"unsupported"}


@pytest.mark.parametrize("backend", [PAIR, DESCRIBED_PAIR])
def test_each_side_of_a_pair_has_its_own_claims(run, backend):
    tags = rows(run, backend, "cpu", "p2p.tags-select")
    assert {(row["status"], row["claimed"]) for row in tags} == {("pass", True)}
    assert "was required" not in run.stdout


def test_pair_inherits_its_members_deviations(run):
    found = rows(run, PAIR, "cpu", "p2p.batch-own-rank")
    assert {(row["status"], row["expected"]) for row in found} == {("fail", True)}


@pytest.mark.skipif(torch.distributed.is_nccl_available(), reason="this torch has NCCL")
@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_pair_with_a_missing_member_is_not_run(run, device):
    (detail,) = {row["detail"] for row in rows(run, GPU_PAIR, device)}
    assert statuses(run, GPU_PAIR, device) == {"not_run"}
    assert detail.endswith("has no nccl backend")


def test_taken_device_slot_is_no_fault_of_another_backend(run):
    assert statuses(run, "reference_device", "virtual") == {"not_run"}
    assert "cannot be imported after toy" in rows(run, "reference_device", "virtual")[0]["detail"]


def test_report_files_have_portable_names(run):
    names = [path.name for path in (run.folder / "report").rglob("*")]
    assert "report.json" in names
    assert not [name for name in names if ":" in name or "," in name]


def test_pair_has_a_marker_and_routes_by_device(project):
    project.add("own_device").write("test_it.py", OWN_TEST)
    run = project.pytest("--strict-markers", "--c10d-backend-import=toy", f"--c10d-backend={PAIR}")
    assert run.outcomes == {"test_routing[cpu_gloo_toy_toyccl-w2]": "passed"}
