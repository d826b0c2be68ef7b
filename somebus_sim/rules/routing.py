"""Which channels a circulating message takes on a SOME-Bus.

These are the routes of `topologies.buses`, as arithmetic. That is quicker than a large table.

In 1D, channel n is node n's. In 2D, node = row * side + column, and node n has channel 2n on its
row's bus and 2n + 1 on its column's.
"""

from somebus_sim.designs.design import Design
from somebus_sim.support.compilation import inlined

NO_CHANNEL = -1


def grid_side(design: Design) -> int:
    """Return the side of the grid that messages are routed on, or 0 if all take one hop."""
    return 0 if design.rules.one_transmitter else _side(design)


def latency_side(design: Design) -> int:
    """Return the grid's side if a latency counts once for each bus crossed, and otherwise 0."""
    return _side(design) if design.rules.latency_by_bus else 0


def _side(design: Design) -> int:
    network = design.network
    return network.radix if network.is_bus and network.radix < design.nodes else 0


def channel_count(design: Design) -> int:
    """Return the number of channels or links."""
    return design.nodes if design.rules.one_transmitter else design.network.parts.links


def server_place(design: Design, server: int) -> tuple[str, int]:
    """Return the kind and node of a server. Any processors are numbered first, then the links."""
    if (link := int(server) - _processors(design)) < 0:
        return "processor", int(server)
    return ("channel", link) if design.rules.one_transmitter else design.network.link_place(link)


def server_name(design: Design, server: int) -> str:
    """Return a name such as `row channel of node 3`."""
    kind, node = server_place(design, server)
    link = int(server) - _processors(design)
    return design.network.link_name(link) if kind == "link" else f"{kind} of node {node}"


def _processors(design: Design) -> int:
    return 0 if design.is_open else design.nodes


@inlined
def buses_between(side: int, source: int, target: int) -> int:
    """Return the number of buses, 1 or 2, on the route between two nodes."""
    return 1 if route(side, source, target, True)[1] == NO_CHANNEL else 2


@inlined
def route(side: int, source: int, target: int, row_first: bool) -> tuple[int, int]:
    """Return the two channels of a route. The second is `NO_CHANNEL` if one hop is enough."""
    if side == 0:
        return source, NO_CHANNEL
    source_row, source_column = divmod(source, side)
    target_row, target_column = divmod(target, side)
    same_row, same_column = source_row == target_row, source_column == target_column
    if same_row and same_column:
        return 2 * source + (0 if row_first else 1), NO_CHANNEL
    if same_row or same_column:
        return 2 * source + (0 if same_row else 1), NO_CHANNEL
    if row_first:
        return 2 * source, 2 * (source_row * side + target_column) + 1
    return 2 * source + 1, 2 * (target_row * side + source_column)
