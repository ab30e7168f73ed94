from pathlib import Path

from c10d_cts import cli
from c10d_cts.backends.reference.descriptors import REFERENCE, REFERENCE_DEVICE
from c10d_cts.conformance import catalogue

# No backend written in Python can offer these.
BEYOND_THE_REFERENCE = {"flight_recorder", "monitored_barrier", "streams"}


def test_the_page_of_the_spec_is_current(capsys):
    assert cli.main(["list", "--markdown"]) == 0
    page = Path(__file__).parents[2] / "docs" / "spec.md"
    assert page.read_text() == capsys.readouterr().out, "c10d-cts list --markdown > docs/spec.md"


def test_a_reference_backend_claims_every_requirement_within_reach():
    targets = [*REFERENCE.targets(), *REFERENCE_DEVICE.targets()]
    unclaimed = [
        each.id
        for each in catalogue.requirements().values()
        if not set(each.needs) & BEYOND_THE_REFERENCE
        and not any(set(each.needs) <= target.features for target in targets)
    ]
    assert unclaimed == []
