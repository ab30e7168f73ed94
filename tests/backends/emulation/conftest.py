import pytest

from c10d_cts.backends.emulation import build, toolchain
from c10d_cts.backends.emulation.errors import CannotEmulate
from c10d_cts.backends.emulation.wheel import installed_wheel


@pytest.fixture(scope="session")
def wheel():
    """The installed CUDA wheel. `tox -e emulated-short` has one."""
    try:
        toolchain.compiler()
        return installed_wheel()
    except CannotEmulate as error:
        pytest.skip(str(error))


@pytest.fixture(scope="session")
def emulator(wheel):
    return build.built()


@pytest.fixture
def emulating_project(emulator, project):
    """A project whose own cache has the emulator, so that it is built once."""
    cache = project.path / ".cache" / "c10d-cts"
    cache.mkdir(parents=True)
    (cache / "emulator").symlink_to(emulator.parent)
    return project
