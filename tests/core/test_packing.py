from hypothesis import given
from hypothesis import strategies as st

from bncount.core.packing import runs_within


@given(st.lists(st.integers(0, 30) | st.just(1e30)), st.integers(1, 20))
def test_runs_cover_the_items_and_are_as_long_as_they_may_be(costs, most):
    runs = runs_within(costs, most)
    assert [cost for run in runs for cost in costs[run]] == costs
    assert all(sum(costs[run]) <= most or len(costs[run]) == 1 for run in runs)
    assert all(sum(costs[run.start : run.stop + 1]) > most for run in runs[:-1])
