import asyncio
import dataclasses
import os
import threading
import unittest
import warnings

import pytest
import torch
import torch.distributed as dist


@pytest.mark.world(size=[1, 2, 3])
def test_sum(rank):
    x = torch.tensor([rank.index], device=rank.device)
    dist.all_reduce(x)
    assert x.item() == sum(range(rank.world_size))
    assert (dist.get_rank(), dist.get_backend()) == (rank.index, rank.backend)


def test_rewritten_assert(rank):
    found = {"a": 1, "b": 2 + rank.index}
    assert found == {"a": 1, "b": 2}


@pytest.mark.parametrize("dtype", [torch.int32, torch.float64], ids=["int", "float"])
def test_parametrized(rank, dtype):
    assert dtype.is_floating_point


@pytest.mark.world(size=3)
class TestClass:
    def setup_method(self):
        self.prepared = "in pytest"

    def test_method(self, rank):
        assert (self.prepared, rank.world_size) == ("in pytest", 3)

    @pytest.mark.world(env={"ADDED": "yes"})
    def test_markers_add_up(self, rank):
        assert (os.environ["ADDED"], rank.world_size) == ("yes", 3)

    @staticmethod
    def test_static(rank):
        assert rank.world_size == 3


def test_raises(rank):
    with pytest.raises(ValueError, match="Invalid process group"):
        dist.destroy_process_group(object())


def test_does_not_raise(rank):
    with pytest.raises(KeyError):
        pass


def test_skip(rank):
    pytest.skip("not today")


def test_skip_on_one(rank):
    if rank.index == 1:
        raise unittest.SkipTest("not here")


def test_importorskip(rank):
    pytest.importorskip("no_such_module")


def test_imperative_xfail(rank):
    pytest.xfail("known")


@pytest.mark.xfail(raises=KeyError, reason="known")
def test_xfail_with_its_exception(rank):
    raise KeyError


@pytest.mark.xfail(raises=pytest.fail.Exception, reason="known")
def test_xfail_with_pytest_fail(rank):
    pytest.fail("no")


@pytest.mark.xfail(raises=KeyError)
def test_xfail_with_another_exception(rank):
    raise OSError


@pytest.mark.xfail(strict=True)
def test_strict_xfail_that_passes(rank):
    pass


class HomeMadeWarning(UserWarning):
    pass


def test_warning(rank):
    warnings.warn("said by every rank", HomeMadeWarning, stacklevel=1)


def test_warning_made_an_error_by_option(rank):
    warnings.warn("too old", FutureWarning, stacklevel=1)


@pytest.mark.filterwarnings("error")
def test_warning_made_an_error_by_marker(rank):
    warnings.warn("marked", HomeMadeWarning, stacklevel=1)


@pytest.mark.filterwarnings("ignore")
def test_ignored_warning(rank):
    warnings.warn("never shown", FutureWarning, stacklevel=1)


def test_warns(rank, recwarn):
    with pytest.warns(FutureWarning):
        warnings.warn("expected", FutureWarning, stacklevel=1)
    warnings.warn("recorded", HomeMadeWarning, stacklevel=1)
    assert str(recwarn.pop(HomeMadeWarning).message) == "recorded"


async def test_coroutine(rank):
    assert await asyncio.sleep(0, rank.index) == 0


def test_thread_that_raises(rank):
    thread = threading.Thread(target=lambda: {}["lost in a thread"])
    thread.start()
    thread.join()


class BadDestructor:
    def __del__(self):
        raise KeyError("lost in a destructor")


@pytest.mark.filterwarnings("error")
def test_destructor_that_raises(rank):
    BadDestructor()


@dataclasses.dataclass
class Settings:
    made_in: int
    weights: torch.Tensor


@pytest.fixture
def settings():
    return Settings(os.getpid(), torch.arange(3))


@pytest.fixture
def weights(settings):
    return settings.weights


@pytest.fixture
def scaled(settings):
    return lambda factor: (settings.weights * factor).tolist()


def test_fixture_values(rank, settings, weights, scaled, tmp_path):
    assert isinstance(settings, Settings)
    assert settings.made_in != os.getpid()
    assert weights is settings.weights
    assert scaled(2) == [0, 2, 4]
    (tmp_path / str(rank.index)).touch()
    rank.sync()
    assert sorted(path.name for path in tmp_path.iterdir()) == ["0", "1"]


@pytest.fixture
def lock():
    return threading.Lock()


def test_fixture_that_cannot_be_copied(rank, lock):
    pass


def test_fixture_tied_to_pytest(rank, capsys):
    pass


def test_record_property(rank, record_property):
    record_property("lost", True)


def test_factory_of_folders(rank, tmp_path_factory):
    assert tmp_path_factory.mktemp("own").is_dir()


class Unloadable:
    def __reduce__(self):
        return int, ("not a number",)


@pytest.fixture
def unloadable():
    return Unloadable()


def test_fixture_that_cannot_be_loaded(rank, unloadable):
    pass


@pytest.fixture
def index(rank):
    return rank.index


def test_fixture_that_reads_the_rank(index):
    pass


def test_late_request(request):
    request.getfixturevalue("world")


@pytest.mark.skipif(True, reason="marked")
def test_skip_marker(rank):
    raise AssertionError


def test_output(rank):
    print(f"python {rank.index}")
    os.write(2, f"descriptor {rank.index}\n".encode())
    os.system(f"echo child {rank.index}")
    print("no newline", end="")


def test_output_of_c(rank):
    import ctypes

    ctypes.CDLL(None).printf(b"buffered in C\n")


def test_return_in_place_of_assert(rank):
    return rank.index == 0


def test_quiet(rank):
    pass


def test_input(rank):
    input()
