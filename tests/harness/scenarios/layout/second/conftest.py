import pytest


def check_is_zero(index):
    assert index == 0


@pytest.fixture
def checker():
    return check_is_zero


class Place:
    def name(self):
        return "second"


@pytest.fixture
def place():
    return Place()
