def test_helper_of_second(rank, checker):
    checker(rank.index)


def test_class_of_second(rank, place):
    assert place.name() == "second"
