import functools
import sys
from pathlib import Path

import pytest

# The catalogue is not installed with the package.
sys.path.append(str(Path(__file__).parents[2]))


@pytest.fixture(scope="module")
def check_fault(request):
    """Checks one fault. All the faults selected from the module share one run of the spec."""
    from faults import running
    from faults.outcome import misses

    @functools.cache
    def outcomes():
        items = [item for item in request.session.items if item.path == request.path]
        return running.run([item.callspec.params["fault"] for item in items], aimed_only=True)

    def check(fault):
        found = [m for aim in fault.aims + fault.controls for m in misses(fault, aim, outcomes())]
        if found:
            pytest.fail("\n\n".join(found), pytrace=False)

    return check
