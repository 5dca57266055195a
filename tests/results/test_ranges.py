from hypothesis import given, settings
from hypothesis import strategies as st

from study.results.store.ranges import split, union, without

spans = st.builds(range, st.integers(0, 30), st.integers(0, 30))
quick = settings(derandomize=True, max_examples=100, database=None, deadline=None)


def members(ranges):
    return [i for span in ranges for i in span]


@quick
@given(spans, st.lists(spans, max_size=5))
def test_ranges_behave_as_sets(whole, others):
    assert members(union(others)) == sorted(set(members(others)))
    assert members(without(whole, others)) == sorted(set(whole) - set(members(others)))
    assert all(without(whole, others))


@quick
@given(spans, st.integers(1, 40))
def test_parts_tile_the_whole_evenly(whole, count):
    parts = split(whole, count)
    assert members(parts) == list(whole)
    assert max(map(len, parts)) - min(map(len, parts)) <= 1
