import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from somebus_sim import Design
from somebus_sim.designs.patterns import PATTERNS
from somebus_sim.rules.chance import Chance, draw
from somebus_sim.rules.routing import NO_CHANNEL, route
from somebus_sim.rules.traffic import destination, tabulate_traffic


def machine(nodes, pattern="uniform", **options):
    return Design(nodes=nodes, threads=1, t_over_r=1, pattern=pattern, topology="1d", **options)


@pytest.mark.parametrize(
    ("pattern", "targets"),
    [
        ("bit-reverse", [0, 4, 2, 6, 1, 5, 3, 7]),
        ("perfect-shuffle", [0, 2, 4, 6, 1, 3, 5, 7]),
        ("bit-complement", [7, 6, 5, 4, 3, 2, 1, 0]),
        ("tornado", [3, 4, 5, 6, 7, 0, 1, 2]),
        ("neighbor", [1, 2, 3, 4, 5, 6, 7, 0]),
    ],
)
def test_permutations_of_eight_nodes(pattern, targets):
    assert [PATTERNS[pattern](source, machine(8, pattern)) for source in range(8)] == targets


@pytest.mark.parametrize(
    ("pattern", "target"), [("transpose", 13), ("tornado", 8), ("neighbor", 8)]
)
def test_patterns_on_the_grid(pattern, target):
    assert PATTERNS[pattern](7, Design(nodes=16, threads=1, t_over_r=1)) == target


def test_a_quarter_of_hot_region_messages_aim_at_the_first_eighth():
    traffic = tabulate_traffic(machine(20, "hot-region"))
    targets = [destination(traffic, 7, (step + 0.5) / 24_000) for step in range(24_000)]
    expected = [0.25 / 3 + 0.75 / 20] * 3 + [0.75 / 20] * 17
    assert np.bincount(targets) / 24_000 == pytest.approx(expected, abs=1e-4)


@given(st.integers(2, 8), st.data(), st.booleans())
def test_a_route_follows_buses_to_its_target(side, data, row_first):
    source, target = (data.draw(st.integers(0, side * side - 1)) for _ in range(2))
    first, onward = route(side, source, target, row_first)

    def reaches(channel, node):
        owner, on_column = divmod(channel, 2)
        return divmod(owner, side)[on_column] == divmod(node, side)[on_column]

    assert first // 2 == source
    if onward == NO_CHANNEL:
        assert reaches(first, target)
    else:
        assert not reaches(2 * source, target) and not reaches(2 * source + 1, target)
        assert reaches(first, onward // 2) and reaches(onward, target)
        assert (first % 2 == 0) == row_first


def test_draws_are_splitmix64():
    published = [6457827717110365317, 3203168211198807973, 9817491932198370423]
    assert [draw(1234567, n) for n in range(3)] == [(bits >> 11) / 2**53 for bits in published]


@pytest.mark.parametrize(
    ("transfer", "law"), [("uniform", stats.uniform(0, 200)), ("exponential", stats.expon(0, 100))]
)
def test_transfer_times_follow_their_distribution(transfer, law):
    chance = Chance(machine(4, transfer=transfer), seed=0, replication=0)
    times = [chance.transfer_time(m, trip, 0) for m in range(4) for trip in range(2000)]
    assert stats.kstest(times, law.cdf).pvalue > 0.01
