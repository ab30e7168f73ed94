import shutil

import pytest


@pytest.fixture
def mpirun(request):
    """The mpirun of the family that the test is parametrized with, by Debian's name for it."""
    return shutil.which(f"mpirun.{request.param}") or pytest.skip(
        f"mpirun.{request.param} is not installed"
    )
