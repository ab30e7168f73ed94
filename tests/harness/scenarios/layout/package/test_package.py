from .helpers import double


def test_relative_import(rank):
    assert double(rank.index) == 0
