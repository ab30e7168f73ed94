import dataclasses

import pytest

from c10d_cts.conformance.catalogue import requirements
from c10d_cts.conformance.requirement import TRAIT
from faults.catalogue import FAULTS, UNPROVEN
from faults.outcome import Outcome, misses

REQUIREMENTS = {id for id, each in requirements().items() if each.level != TRAIT}
AIMED_AT = {aim.requirement for fault in FAULTS.values() for aim in fault.aims if aim.by_own_check}


def test_every_requirement_has_a_fault_or_is_listed_as_unproven():
    assert REQUIREMENTS - AIMED_AT - set(UNPROVEN) == set()


def test_only_known_requirements_are_named():
    named = {aim.requirement for fault in FAULTS.values() for aim in fault.aims + fault.controls}
    assert {*named, *UNPROVEN} - REQUIREMENTS == set()


def test_nothing_proven_is_listed_as_unproven():
    assert AIMED_AT & set(UNPROVEN) == set()


@pytest.mark.parametrize(
    ("change", "complaint"),
    [
        ({"status": "pass"}, "gave pass, not fail"),
        ({"status": "error"}, "gave error, not fail"),
        ({"by_the_requirement": False}, "not ended by the requirement's own check"),
        ({"case": "w3"}, "no case ran"),
        ({"fault": "another"}, "no case ran"),
    ],
)
def test_an_aim_is_met_only_as_declared(change, complaint):
    fault = FAULTS["tag_is_one_byte"]
    (aim,) = fault.aims
    hit = Outcome(fault.name, aim.requirement, "w2-single", "fail", "", by_the_requirement=True)
    assert misses(fault, aim, [hit]) == []
    (miss,) = misses(fault, aim, [dataclasses.replace(hit, **change)])
    assert complaint in miss
