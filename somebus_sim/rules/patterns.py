"""Traffic patterns. Each maps a source to its one destination, or to a weight for every node."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np

from somebus_sim.errors import InputError, check_choice, simplified

if TYPE_CHECKING:
    from somebus_sim.design import Design

HOT_SHARE = 0.25
HOT_SIZE = 0.125


def uniform(source: int, design: Design) -> np.ndarray:
    return np.ones(design.nodes)


def hot_region(source: int, design: Design) -> np.ndarray:
    hot_nodes = math.ceil(design.nodes * HOT_SIZE)
    weights = np.full(design.nodes, (1 - HOT_SHARE) / design.nodes)
    weights[:hot_nodes] += HOT_SHARE / hot_nodes
    return weights


def bit_reverse(source: int, design: Design) -> int:
    return int(_address(source, design)[::-1], 2)


def perfect_shuffle(source: int, design: Design) -> int:
    address = _address(source, design)
    return int(address[1:] + address[0], 2)


def _address(source: int, design: Design) -> str:
    """The source's address bits, most significant first."""
    if design.nodes.bit_count() != 1:
        examples = "4, 16, 64 or 256" if design.topology == "2d" else "8, 16, 32 or 64"
        raise InputError(
            f"the {design.pattern} pattern needs a number of nodes that is a power of two, "
            f"such as {examples}, not {design.nodes}"
        )
    return format(source, f"0{design.nodes.bit_length() - 1}b")


PATTERNS: dict[str, Callable[[int, Design], int | np.ndarray]] = {
    "uniform": uniform,
    "hot-region": hot_region,
    "bit-reverse": bit_reverse,
    "perfect-shuffle": perfect_shuffle,
}
_ABBREVIATIONS = {"un": "uniform", "hr": "hot-region", "br": "bit-reverse", "ps": "perfect-shuffle"}


def check_pattern(name: object) -> str:
    """The pattern that `name` spells, in full or as the paper shortens it."""
    return check_choice("pattern", _ABBREVIATIONS.get(simplified(name), name), PATTERNS)
