"""Which channels a message takes.

In 1D, channel n is node n's. In 2D, node = row * side + column, and node n has channel 2n on its
row's bus and 2n + 1 on its column's.
"""

import math

from somebus_sim.design import Design

NO_CHANNEL = -1


def grid_side(design: Design) -> int:
    """The side of the 2D grid, or 0 in 1D."""
    return math.isqrt(design.nodes) if design.topology == "2d" else 0


def channel_count(design: Design) -> int:
    return 2 * design.nodes if design.topology == "2d" else design.nodes


def route(side: int, source: int, target: int, row_first: bool) -> tuple[int, int]:
    """The source's channel, then the corner node's or `NO_CHANNEL`."""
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
