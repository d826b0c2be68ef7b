from hypothesis import given
from hypothesis import strategies as st

from somebus_sim.engines.kernel.routing import bus_route
from somebus_sim.topologies.routes import ARRIVED


@given(st.integers(2, 8), st.data(), st.booleans())
def test_a_route_follows_buses_to_its_target(side, data, row_first):
    nodes = st.integers(0, side * side - 1)
    source = data.draw(nodes)
    target = data.draw(nodes)
    first, onward = bus_route(side, source, target, row_first)

    def reaches(channel, node):
        owner, on_column = divmod(channel, 2)
        return divmod(owner, side)[on_column] == divmod(node, side)[on_column]

    assert first // 2 == source
    if onward == ARRIVED:
        assert reaches(first, target)
    else:
        assert not reaches(2 * source, target) and not reaches(2 * source + 1, target)
        assert reaches(first, onward // 2) and reaches(onward, target)
        assert (first % 2 == 0) == row_first
