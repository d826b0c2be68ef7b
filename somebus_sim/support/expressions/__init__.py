"""Arithmetic and conditions on named quantities, such as `energy*delay` or `size<=1MB`.

`parser` turns the text into a `tree`, `conversion` brings its quantities into common units, and the
tree is evaluated on arrays. Nothing is ever run as code.
"""

from somebus_sim.support.expressions.parser import (
    Expression,
    Vocabulary,
    parse_expression,
    read_expression,
)
from somebus_sim.support.expressions.tree import Lookup

__all__ = [
    "Expression",
    "Lookup",
    "Vocabulary",
    "parse_expression",
    "read_expression",
]
