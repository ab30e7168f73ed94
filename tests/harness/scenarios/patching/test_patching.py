import os
import sys
import threading
import types

import library
import pytest
import torch.distributed as dist

from c10d_cts import HarnessError

UNPATCHED = (1, {"kept": 1, "dropped": 2}, 1, "real", "real")


@pytest.fixture
def patched(monkeypatch):
    monkeypatch.setattr("library.LIMIT", 2)
    monkeypatch.setitem(library.OPTIONS, "kept", 2)
    monkeypatch.delitem(library.OPTIONS, "dropped")
    monkeypatch.setattr(library.CONFIG, "level", 2)
    monkeypatch.setattr(library.Service, "name", staticmethod(lambda: "fake"))
    monkeypatch.setattr(library.Service, "answer", lambda self: "fake")
    monkeypatch.delattr(library, "WIDE")


def test_attributes_and_items_in_a_fixture(rank, patched):
    assert library.state() == (2, {"kept": 2}, 2, "fake", "fake")
    assert not hasattr(library, "WIDE")


def test_patches_of_a_fixture_are_undone(rank):
    assert library.state() == UNPATCHED


@pytest.fixture
def surroundings(monkeypatch, tmp_path):
    (tmp_path / "made_late.py").write_text("VALUE = 5")
    monkeypatch.setenv("ADDED", "yes")
    monkeypatch.delenv("COLUMNS")
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setitem(sys.modules, "made_up", types.SimpleNamespace(VALUE=6))


def test_environment_directory_and_path_in_a_fixture(rank, surroundings, tmp_path):
    import made_late
    import made_up

    assert (os.environ["ADDED"], os.environ.get("COLUMNS")) == ("yes", None)
    assert os.getcwd() == str(tmp_path)
    assert (made_late.VALUE, made_up.VALUE) == (5, 6)


def test_in_the_body(rank, monkeypatch):
    monkeypatch.setattr(library, "LIMIT", rank.index + 5)
    monkeypatch.setenv("ADDED", "yes")
    assert library.state()[0] == rank.index + 5


def test_patches_of_the_body_are_undone(rank):
    assert library.state() == UNPATCHED
    assert "ADDED" not in os.environ


def test_between_runs(world, monkeypatch):
    def limits():
        return world.run(lambda rank: (library.LIMIT, os.environ.get("ADDED")))

    monkeypatch.setattr(library, "LIMIT", 2)
    assert limits() == [(2, None)] * 2
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(library, "LIMIT", 3)
        patch.setenv("ADDED", "yes")
        assert limits() == [(3, "yes")] * 2
    monkeypatch.undo()
    assert limits() == [(1, None)] * 2


def test_wrapper_around_a_torch_function(world, monkeypatch):
    real = dist.get_rank
    monkeypatch.setattr(dist, "get_rank", lambda: real() + 10)
    assert world.run(lambda rank: dist.get_rank()) == [10, 11]


def test_object_that_is_an_argument(world, monkeypatch):
    own = types.SimpleNamespace(level=1)
    monkeypatch.setattr(own, "level", 2)
    assert world.run(lambda rank, own: own.level, own) == [2, 2]


def test_object_that_ranks_cannot_find_is_refused(world, monkeypatch):
    monkeypatch.setattr(library.CONFIG.inner, "level", 2)
    with pytest.raises(HarnessError, match="monkeypatch changed 'level' of a SimpleNamespace"):
        world.run(lambda rank: None)


def test_value_that_cannot_travel_is_refused(world, monkeypatch):
    monkeypatch.setattr(library, "LIMIT", threading.Lock())
    with pytest.raises(HarnessError, match="a value set by monkeypatch cannot be copied"):
        world.run(lambda rank: None)


@pytest.fixture(scope="module")
def never_undone():
    pytest.MonkeyPatch().setattr(library, "WIDE", "patched")


def test_patch_of_a_wider_fixture_that_keeps_no_reference(rank, never_undone):
    assert library.WIDE == "patched"
