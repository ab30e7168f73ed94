"""A pytest plugin that writes down both plans of a lane, so that one collection serves."""

import json
from pathlib import Path

import pytest

from c10d_cts.lane import plan
from c10d_cts.results.timing import op_of
from c10d_cts.session.items import case_of, requirement_of

collected = []


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(items):
    collected.extend(items)


def described(item):
    case = case_of(item)
    name = op_of(item) or requirement_of(item).id
    return {"name": name, "target": case.target.id, "size": case.size}


def pytest_collection_finish(session):
    short = plan.ordered(collected, full=False)
    plans = {
        "collected": len(collected),
        "full": list(map(described, session.items)),
        "short": list(map(described, short)),
        "batches": plan.batches(short),
    }
    Path("plans.json").write_text(json.dumps(plans))
