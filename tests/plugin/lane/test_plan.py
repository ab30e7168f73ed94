"""The order of the gpu lane and what it leaves out, from its collection."""

import itertools
import json

from support.project import once

CORE_AREAS = ("barrier", "p2p", "devices", "init", "abort")


@once
def planned(project):
    project.add("listing").cli("lane", "gpu", "--full", "--", "--collect-only", "-p", "listing")
    return json.loads((project.path / "plans.json").read_text())


def spec(cases):
    return [case for case in cases if "." in case["name"]]


def test_kernels_come_first_and_then_the_timings(planned):
    names = [case["name"] for case in planned["short"]]
    assert names[0] == "kernels"
    assert ["." in name for name in names] == sorted("." in name for name in names)


def test_spec_opens_with_one_case_of_each_core_requirement(planned):
    core = {c["name"] for c in spec(planned["full"]) if c["name"].startswith(CORE_AREAS)}
    for cases in (planned["short"], planned["full"]):
        opening = spec(cases)[: len(core)]
        assert {case["name"] for case in opening} == core
        assert {case["target"] for case in opening} == {"nccl"}
        names = [case["name"] for case in opening]
        assert names.index("p2p.batch-ring") < names.index("abort.frees-pending-op")
        assert names.index("abort.frees-pending-op") < names.index("init.late-rank")


def test_short_lane_has_every_requirement_and_every_column(planned):
    for key in ("name", "target"):
        assert {c[key] for c in planned["short"]} == {c[key] for c in planned["full"]}


def test_full_lane_leaves_nothing_out(planned):
    assert len(planned["full"]) == planned["collected"]


def test_short_lane_starts_few_sets_of_ranks(planned):
    assert sum(length for length, _ in planned["batches"]) == len(planned["short"])
    assert len(planned["batches"]) < 400


def test_batch_needs_one_set_of_ranks(planned):
    cases = iter(planned["short"])
    for length, _ in planned["batches"]:
        assert len({(c["target"], c["size"]) for c in itertools.islice(cases, length)}) == 1
