"""A design space, and its embedding in the unit cube."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd

from somebus_sim.experiments.search.spaces.spellings import Notation
from somebus_sim.experiments.simulators.base import Simulator
from somebus_sim.experiments.simulators.registry import PLAIN_TABLE
from somebus_sim.models.encoding import Encoding
from somebus_sim.models.saving.cube import UnitCube
from somebus_sim.support.errors import InputError

Constraint = Callable[[pd.DataFrame], np.ndarray]
"""Gives each design's distance from meeting a constraint, which is 0 where it meets it."""

CANDIDATES = 3000  # the designs that a search scores to choose one
_NEIGHBOURS = 1000  # of those, how many lie near the best designs so far
MIDDLE = 0.5  # a blank's place in the unit cube
_KEY_DECIMALS = 10  # designs that are closer than this in the unit cube are the same


@dataclass(frozen=True, eq=False, kw_only=True)
class Space(ABC):
    """A set of designs. A table of designs has a row for each, and a column for each input.

    Attributes:
        simulator: It says which designs can be built. The others are left out.
        constraints: The constraints on inputs alone. Designs that break one are left out too.
    """

    simulator: Simulator = PLAIN_TABLE
    constraints: tuple[Constraint, ...] = ()

    @property
    @abstractmethod
    def examples(self) -> pd.DataFrame:
        """Designs that show every level of every input, and the whole of every range."""

    @property
    @abstractmethod
    def notation(self) -> Notation:
        """How the inputs are written."""

    @property
    @abstractmethod
    def embedding(self) -> "Embedding":
        """The map from designs to points of the unit cube."""

    @abstractmethod
    def _combinations(self) -> pd.DataFrame:
        """Return all the designs, before the simulator and the constraints leave any out."""

    @abstractmethod
    def _has_values_of(self, designs: pd.DataFrame) -> np.ndarray:
        """Say which designs are among the `_combinations`."""

    @cached_property
    def names(self) -> list[str]:
        """The names of the inputs."""
        return list(self.examples.columns)

    @cached_property
    def everything(self) -> pd.DataFrame:
        """All the designs. Ask for them only if the space is known to be small."""
        return self._allowed(self._combinations())

    def narrowed(self, constraint: Constraint) -> Self:
        """Return the part of the space that also meets this constraint."""
        return replace(self, constraints=(*self.constraints, constraint))

    def contains(self, designs: pd.DataFrame) -> np.ndarray:
        """Say which designs lie in the space. The runs of an earlier search may not."""
        designs = designs[self.names]
        is_allowed = (self._violation(designs) == 0) & (self._faults(designs) == "")
        return is_allowed & self._has_values_of(designs)

    def sample(self, count: int, generator: np.random.Generator) -> pd.DataFrame:
        """Return up to `count` different random designs, or all if there are no more."""
        if len(self.everything) <= count:
            return self.everything
        return self.everything.iloc[generator.permutation(len(self.everything))[:count]]

    def neighbours(
        self, centres: pd.DataFrame, count: int, generator: np.random.Generator
    ) -> pd.DataFrame:
        """Return about `count` designs that lie near the designs `centres`."""
        count_each = count // len(centres) + 1
        if len(self.everything) <= count_each:
            return self.everything
        points = self.embedding.points(self.everything)
        rows = []
        for centre in self.embedding.points(centres):
            distances = abs(points - centre).sum(axis=1)
            rows.append(np.argpartition(distances, count_each)[:count_each])
        return self.everything.iloc[np.unique(rows)]

    @property
    def is_continuous(self) -> bool:
        """Whether all inputs can move by as little as one likes, so that `perturbed` is of use."""
        return False

    def perturbed(
        self, centres: pd.DataFrame, count: int, step: float, generator: np.random.Generator
    ) -> pd.DataFrame:
        """Return up to `count` designs within about `step` of the `centres`, in the unit cube."""
        return self.neighbours(centres, count, generator)

    def candidates(self, best: pd.DataFrame, generator: np.random.Generator) -> pd.DataFrame:
        """Return designs to choose from: all, or else a sample and some near the `best` so far."""
        if self._is_listed(CANDIDATES) and len(self.everything) <= CANDIDATES:
            return self.everything
        designs = self.sample(CANDIDATES - _NEIGHBOURS, generator)
        if len(best):
            designs = pd.concat([designs, self.neighbours(best, _NEIGHBOURS, generator)])
        return designs.sort_index(kind="stable").drop_duplicates(ignore_index=True)

    def buildable(self, designs: pd.DataFrame) -> pd.DataFrame:
        """Leave out the designs that the simulator refuses. If none is left, raise its reason."""
        faults = self._faults(designs)
        if (faults != "").all():
            raise InputError(f"no such design can be built: {faults[0]}")
        return designs[faults == ""]

    def check_buildable(self) -> None:
        """Raise the simulator's reason if it refuses every design, whatever the constraints."""
        unconstrained = replace(self, constraints=())
        if unconstrained.sample(CANDIDATES, np.random.default_rng(0)).empty:
            self.buildable(self.examples)

    def _is_listed(self, count: int) -> bool:
        """Say whether a sample of `count` designs is taken from the list of `everything`."""
        return True

    def _allowed(self, designs: pd.DataFrame) -> pd.DataFrame:
        """Return the different designs that meet the constraints and can be built."""
        designs = designs[self._violation(designs) == 0].drop_duplicates()
        return designs[self._faults(designs) == ""].reset_index(drop=True)

    def _violation(self, designs: pd.DataFrame) -> np.ndarray:
        total = np.zeros(len(designs))
        for constraint in self.constraints:
            total += constraint(designs)
        return total

    def _faults(self, designs: pd.DataFrame) -> np.ndarray:
        return self.simulator.faults(designs) if len(designs) else np.array([], object)


class Embedding:
    """Maps designs to points of the unit cube, where distances between them have a meaning.

    Each category has a coordinate of its own. An input that may be blank has a further coordinate,
    which tells a blank from a number. An input that has only one value has none.

    Args:
        examples: Designs that show every level, and the whole of every range.
        categories: For each input that holds labels, their texts.
        logarithmic: The inputs that are on a logarithmic scale, however their values are spaced.
    """

    def __init__(
        self,
        examples: pd.DataFrame,
        categories: Mapping[str, list[str]],
        logarithmic: Collection[str] = (),
    ) -> None:
        names = list(examples.columns)
        self._categorical = list(categories)
        self._encoding = Encoding({name: categories.get(name) for name in names})
        x = self._numbers(examples)
        self._may_be_blank = np.isnan(x).any(axis=0)
        x = pd.DataFrame(x).ffill().bfill().fillna(0).to_numpy()  # a repeat changes no scale
        self._varies = np.ptp(x, axis=0) > 0
        self._example = x[0]
        self._cube = UnitCube.learn(x)
        self._logarithmic_cube = UnitCube.learn(x, logarithms=True)
        widths = [len(categories[name]) if name in categories else 1 for name in names]
        self._is_logarithmic = np.repeat([name in logarithmic for name in names], widths)

    def points(self, designs: pd.DataFrame) -> np.ndarray:
        """Return the designs' points, with the shape (designs, coordinates)."""
        x = self._scaled(designs)
        is_blank = np.isnan(x)
        x[is_blank] = MIDDLE
        return np.hstack([x[:, self._varies], is_blank[:, self._may_be_blank]])

    def keys(self, designs: pd.DataFrame) -> np.ndarray:
        """Return a hash of each design."""
        if designs.empty:
            return np.empty(0, np.uint64)
        x = self._scaled(designs).round(_KEY_DECIMALS) + 0.0  # adding zero turns −0.0 into 0.0
        x = np.nan_to_num(x, nan=np.inf)
        return pd.util.hash_pandas_object(pd.DataFrame(x), index=False).to_numpy()

    def covers(self, designs: pd.DataFrame) -> np.ndarray:
        """Say which designs agree with the inputs that have one value, which `points` omits."""
        x = self._numbers(designs)
        is_expected = np.where(np.isnan(x), self._may_be_blank, self._varies | (x == self._example))
        return is_expected.all(axis=1)

    def _scaled(self, designs: pd.DataFrame) -> np.ndarray:
        x = self._numbers(designs)
        return np.where(self._is_logarithmic, self._logarithmic_cube.apply(x), self._cube.apply(x))

    def _numbers(self, designs: pd.DataFrame) -> np.ndarray:
        if self._categorical:
            designs = designs.assign(**{name: designs[name].map(str) for name in self._categorical})
        return self._encoding.encode(designs)
