import itertools
import math

from hypothesis import given
from hypothesis import strategies as st

from c10d_cts.conformance.support.pairwise import exhaustive, pairwise


@given(st.lists(st.integers(1, 7), min_size=1, max_size=6))
def test_every_pair_of_values_meets(sizes):
    dimensions = {f"d{at}": range(size) for at, size in enumerate(sizes)}
    rows = pairwise(**dimensions)
    for names in itertools.combinations(dimensions, min(2, len(sizes))):
        met = {tuple(row[name] for name in names) for row in rows}
        assert met == set(itertools.product(*(dimensions[name] for name in names)))


def test_pairs_take_far_fewer_rows_than_all_combinations():
    sizes = {"dtype": 8, "root": 5, "shape": 4, "op": 4, "layout": 2, "waits": 2}
    dimensions = {name: range(size) for name, size in sizes.items()}
    assert len(exhaustive(**dimensions)) == math.prod(sizes.values())
    assert len(pairwise(**dimensions)) <= 1.25 * 8 * 5
