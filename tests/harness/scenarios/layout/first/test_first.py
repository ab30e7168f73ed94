def test_helper_of_first(rank, checker):
    checker(rank.index)


def test_class_of_first(rank, place):
    assert place.name() == "first"


def test_comparison_hook(rank):
    assert rank.backend == "hooked"
