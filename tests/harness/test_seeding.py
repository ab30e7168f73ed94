"""Each test is seeded from the run's seed, its id and the rank."""

TESTS = """
import random, pytest

def draw(rank):
    import numpy, torch
    return random.random(), numpy.random.rand(), torch.rand(1).item()

@pytest.mark.parametrize("name", ["a", "b"])
def test_draw(world, name, record_property):
    record_property("drawn", world.run(draw))
"""


def test_numbers_depend_on_the_seed_the_id_and_the_rank_alone(project):
    def drawn(*arguments):
        tests = project.pytest(*arguments).tests.values()
        return [test.properties["drawn"] for test in tests]

    project.write("test_it.py", TESTS)
    a, b = drawn()
    assert drawn("test_it.py::test_draw[b-gloo-w2]") == [b]
    other_a, other_b = drawn("--c10d-seed=1")
    numbers = [number for test in (a, b, other_a, other_b) for rank in test for number in rank]
    assert len(set(numbers)) == 4 * 2 * 3
