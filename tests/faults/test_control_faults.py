"""Half of the faults, so that xdist can give each half a worker."""

import pytest

from faults.catalogue import DATA_AREAS, FAULTS

HALF = {name: fault for name, fault in FAULTS.items() if fault.area not in DATA_AREAS}


@pytest.mark.parametrize("fault", HALF.values(), ids=HALF)
def test_fails_its_aims_and_passes_its_controls(fault, check_fault):
    check_fault(fault)
