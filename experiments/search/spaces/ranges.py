"""The space of all combinations of the values of some inputs."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from somebus_sim.experiments.search.spaces import subset_simulation
from somebus_sim.experiments.search.spaces.dimensions import Dimension
from somebus_sim.experiments.search.spaces.space import CANDIDATES, MIDDLE, Embedding, Space
from somebus_sim.experiments.search.spaces.spellings import Notation

_MIN_EXAMPLES = 50  # enough to show how the values of a range are spaced
_TIGHT_SHARE = 0.1  # a space is tight if fewer of its random designs are allowed
_MAX_LISTED = 200_000  # in a tight space, up to this many combinations are all checked
_STEP_SIZES = np.array([0.2, 0.06, 0.02, 0.005])  # from a design to a neighbour, in ranges
_REDRAWN_INPUTS = 0.8  # how many of a neighbour's inputs are drawn afresh, on average


@dataclass(frozen=True, eq=False)
class Ranges(Space):
    """Every combination of the values of some dimensions.

    Designs are drawn as rows of fractions from 0 to 1, one for each dimension. Where the
    constraints are tight, so that few random designs meet them, a small space is listed in full,
    and a large one is sampled by subset simulation.
    """

    dimensions: Mapping[str, Dimension]

    @property
    def size(self) -> float:
        """The number of combinations. It is infinite if an input is continuous."""
        return math.prod(dimension.size for dimension in self.dimensions.values())

    @property
    def varying(self) -> list[str]:
        """The names of the inputs that have more than one value."""
        return [name for name, dimension in self.dimensions.items() if dimension.size > 1]

    @cached_property
    def examples(self) -> pd.DataFrame:
        """Designs that show every level of every input, and the whole of every range."""
        count = max(_MIN_EXAMPLES, *(len(each.levels) for each in self.dimensions.values()))
        fractions = (np.arange(count) + 0.5) / count
        return pd.DataFrame({name: each.at(fractions) for name, each in self.dimensions.items()})

    @cached_property
    def notation(self) -> Notation:
        """How the inputs are written."""
        spellings = {name: each.spelling for name, each in self.dimensions.items()}
        return Notation(self.examples, spellings)

    @cached_property
    def embedding(self) -> Embedding:
        """The map from designs to points of the unit cube."""
        logarithmic = [name for name, each in self.dimensions.items() if each.is_logarithmic]
        return Embedding(self.examples, self.notation.categories, logarithmic)

    def at(self, fractions: np.ndarray) -> pd.DataFrame:
        """Return the design for each row of fractions. It need not be allowed.

        If only a few values of an input are valid, as for a node count that must be square, that
        input is moved to the nearest of them.
        """
        columns = self._columns_at(fractions)
        sparse = self.simulator.sparse_input
        if sparse in self.varying and self.dimensions[sparse].is_discrete:
            levels = self.dimensions[sparse].values
            columns[sparse] = self.simulator.nearest_possible(pd.DataFrame(columns), levels)
        return self._designs(columns)

    def sample(self, count: int, generator: np.random.Generator) -> pd.DataFrame:
        """Return up to `count` different random designs, or all if there are no more."""
        if self._is_listed(count):
            return super().sample(count, generator)
        fractions = generator.random((count, len(self.names)))
        known = self._feasible_points
        if len(known):
            moved = subset_simulation.stepped(generator.choice(known, count), known, generator)
            fractions = np.vstack([known, moved, fractions])
        return self._allowed(self.at(fractions)).head(count)

    def neighbours(
        self, centres: pd.DataFrame, count: int, generator: np.random.Generator
    ) -> pd.DataFrame:
        """Return about `count` designs that lie near the designs `centres`."""
        if self._is_listed(count):
            return super().neighbours(centres, count, generator)
        starts = generator.choice(self._fractions_of(centres), count)
        noise = generator.normal(size=starts.shape)
        step_sizes = generator.choice(_STEP_SIZES, (count, 1))
        moved = starts + step_sizes * noise
        is_redrawn = generator.random(starts.shape) < _REDRAWN_INPUTS / len(self.varying)
        moved = np.where(is_redrawn, generator.random(starts.shape), moved)
        if len(self._feasible_points):
            # Most random steps break tight constraints, so others follow the allowed region.
            steps = subset_simulation.stepped(starts, self._feasible_points, generator) - starts
            moved = np.vstack([moved, starts + steps * step_sizes / _STEP_SIZES.max()])
        return self._allowed(self.at(moved.clip(0, 1)))

    @property
    def is_continuous(self) -> bool:
        """Whether every input that varies has too many values to be tried one by one."""
        return not any(self.dimensions[name].is_discrete for name in self.varying)

    def perturbed(
        self, centres: pd.DataFrame, count: int, step: float, generator: np.random.Generator
    ) -> pd.DataFrame:
        """Return up to `count` designs within about `step` of the `centres`, in the unit cube."""
        starts = generator.choice(self._fractions_of(centres), count)
        # Most of the steps are shorter, since the best design may be much nearer than `step`.
        lengths = step * generator.random((count, 1)) ** 2
        moved = starts + lengths * generator.normal(size=starts.shape)
        return self._allowed(self.at(moved.clip(0, 1)))

    def _designs(self, columns: Mapping[str, np.ndarray]) -> pd.DataFrame:
        """Join the values of each input into designs. A subclass may blank some of them."""
        return pd.DataFrame(columns)

    def _columns_at(self, fractions: np.ndarray) -> dict[str, np.ndarray]:
        columns = {}
        for position, (name, dimension) in enumerate(self.dimensions.items()):
            columns[name] = dimension.at(fractions[:, position])
        return columns

    def _fractions_of(self, designs: pd.DataFrame) -> np.ndarray:
        columns = [each.fractions_of(designs[name]) for name, each in self.dimensions.items()]
        return np.nan_to_num(np.column_stack(columns), nan=MIDDLE)

    def _combinations(self) -> pd.DataFrame:
        # Each combination's number is split into digits, with a base for each input.
        numbers = np.arange(int(self.size))
        columns = {}
        for name in reversed(self.names):
            values = self.dimensions[name].values
            numbers, digits = np.divmod(numbers, len(values))
            columns[name] = values[digits]
        return self._designs({name: columns[name] for name in self.names})

    def _has_values_of(self, designs: pd.DataFrame) -> np.ndarray:
        by_input = [each.contains(designs[name]) for name, each in self.dimensions.items()]
        return np.all(by_input, axis=0)

    def _is_listed(self, count: int) -> bool:
        return self.size <= count or (self.size <= _MAX_LISTED and self._is_tight)

    def _violation_at(self, fractions: np.ndarray) -> np.ndarray:
        return self._violation(self._designs(self._columns_at(fractions)))

    def _distinct(self, fractions: np.ndarray) -> np.ndarray:
        """Return one row of fractions for each of the different designs that they give."""
        is_repeat = self._designs(self._columns_at(fractions)).duplicated()
        return fractions[~is_repeat.to_numpy()]

    # These two do not depend on the user's seed, so that a resumed search goes the same way.

    @cached_property
    def _is_tight(self) -> bool:
        """Whether the constraints allow few of the designs that are drawn at random."""
        if not self.constraints:
            return False
        fractions = np.random.default_rng(0).random((CANDIDATES, len(self.names)))
        return bool(np.mean(self._violation_at(fractions) == 0) < _TIGHT_SHARE)

    @cached_property
    def _feasible_points(self) -> np.ndarray:
        """Rows of fractions that meet the constraints. There are none unless those are tight."""
        width = len(self.names)
        if not self._is_tight:
            return np.empty((0, width))
        generator = np.random.default_rng(0)
        points = subset_simulation.feasible_points(self._violation_at, width, generator)
        return subset_simulation.with_isolated_points(
            self._violation_at, points, self._distinct, generator
        )
