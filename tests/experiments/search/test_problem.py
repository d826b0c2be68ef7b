"""Objectives, constraints and the Pareto front."""

from hypothesis import given
from hypothesis.extra.numpy import arrays
from hypothesis.strategies import integers

from somebus_sim.experiments.search.problem import pareto_front


@given(arrays(int, (30, 3), elements=integers(0, 5)))
def test_the_pareto_front_is_all_that_nothing_beats(costs):
    unbeaten = {tuple(a) for a in costs if not any((b <= a).all() and (b < a).any() for b in costs)}
    assert sorted(map(tuple, costs[pareto_front(costs)])) == sorted(unbeaten)
