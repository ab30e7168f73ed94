import pytest


def check_is_zero(index):
    assert index == 0


@pytest.fixture
def checker():
    return check_is_zero


class Place:
    def name(self):
        return "first"


@pytest.fixture
def place():
    return Place()


def pytest_assertrepr_compare(op, left, right):
    return ["explained by the project"] if right == "hooked" else None
