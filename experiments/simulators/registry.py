"""The simulators whose tables are recognized, and the column names that they give a meaning."""

import numpy as np

from somebus_sim.experiments.simulators.base import Simulator
from somebus_sim.experiments.simulators.open_load import OpenLoad
from somebus_sim.experiments.simulators.somebus import SomeBus
from somebus_sim.support.errors import simplified
from somebus_sim.support.registries import Registry

SIMULATORS: Registry[Simulator] = Registry(
    "SIMULATORS",
    "an instance of a subclass of Simulator, such as MySimulator()",
    lambda entry: isinstance(entry, Simulator),
    {"somebus-open": OpenLoad(), "somebus": SomeBus()},
)
"""The known simulators, by name. A table is read by the first one that recognizes it."""

PLAIN_TABLE = Simulator()


def standard_name(heading: str) -> str:
    """Return a simulator's own name for a column, or the heading itself if none knows it."""
    wanted = simplified(heading)
    for each in SIMULATORS.values():
        for name in (*each.design_columns, *each.measures):
            if wanted in (simplified(name), simplified(each.headings.get(name, name))):
                return name
    return heading


def spellings_of(name: str) -> list[str]:
    """Return the headings under which a table may hold the column `name`."""
    headings = (each.headings[name] for each in SIMULATORS.values() if name in each.headings)
    return [name, standard_name(name), *headings]


def is_measure(heading: str) -> bool:
    """Say whether a column is named as the result of some simulator."""
    return any(standard_name(heading) in each.measures for each in SIMULATORS.values())


def bounds_of(heading: str) -> tuple[float, float]:
    """Return the least and the greatest value that the measure of this name can have."""
    name = standard_name(heading)
    known = (each.measures[name] for each in SIMULATORS.values() if name in each.measures)
    return next(known, (-np.inf, np.inf))
