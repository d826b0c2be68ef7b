"""The designs that a search may run: the rows of a table, or all combinations of some ranges."""

import functools
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping
from typing import Any

import numpy as np
import pandas as pd

from somebus_sim.experiments.decisions.feasible import feasible_points, repaired, stepped
from somebus_sim.experiments.search.dimensions import Dimension
from somebus_sim.experiments.search.spellings import Spelling
from somebus_sim.models.encoding import Encoding
from somebus_sim.models.saving.cube import UnitCube
from somebus_sim.support.errors import InputError
from somebus_sim.support.quantities import ColumnUnit, read_quantity
from somebus_sim.support.tables.labels import folded

Design = dict[str, Any]
Constraint = Callable[[pd.DataFrame], np.ndarray]
"""Gives each design's excess, which is 0 where it may be run."""

MAX_INPUTS = 100
MAX_COLUMNS = 300
_OFFERED = 3000  # designs to choose from
_NEAR = 1000  # of those, the neighbours of good designs
_ENOUGH = 300  # allowed designs in a sample
_MOST_ENUMERATED = 200_000
_MOST_REPAIRS = 20  # rounds
_FRUITLESS_REPAIRS = 3  # rounds in a row, after which the repairs end
_STEPS = np.array([0.2, 0.06, 0.02, 0.005])  # of a range, for the neighbours of a good design
_MIDDLE = 0.5  # a blank's place in the unit cube; a column of its own tells it from a number


class Space(ABC):
    """Designs, and their places in the unit cube.

    Attributes:
        names: The inputs.
        categories: For each input that holds labels, their texts.
        constraints: What a design must meet to be run.
    """

    def __init__(
        self,
        examples: pd.DataFrame,
        spellings: Mapping[str, Spelling],
        logarithmic: Collection[str] = (),
    ) -> None:
        self.names: list[str] = list(examples)
        self.constraints: list[Constraint] = []
        self.categories = {
            name: sorted({*column.map(str)})
            for name, column in examples.items()
            if column.dtype.kind not in "fiu"
        }
        numeric = [name for name in self.names if name not in self.categories]
        self._spellings = {name: spellings.get(name, Spelling()) for name in numeric}
        self._whole = {name for name in numeric if examples[name].dtype.kind in "iu"}
        self._encoding = Encoding({name: self.categories.get(name) for name in self.names})
        widths = [len(self.categories.get(name, [name])) for name in self.names]
        if len(self.names) > MAX_INPUTS or sum(widths) > MAX_COLUMNS:
            raise InputError(
                f"a search takes at most {MAX_INPUTS} inputs, and {MAX_COLUMNS} with each "
                f"category counted"
            )
        x = self._numbers(examples)
        self._may_be_blank = np.isnan(x).any(axis=0)
        x = pd.DataFrame(x).ffill().bfill().fillna(0).to_numpy()  # a repeat changes no scale
        self._cube = UnitCube.learn(x)
        self._logarithmic_cube = UnitCube.learn(x, True)
        self._is_logarithmic = np.repeat([name in logarithmic for name in self.names], widths)
        self._varies = np.ptp(x, axis=0) > 0
        self._example = x[0]
        if not (self._varies | self._may_be_blank).any():
            raise InputError("every input has one value; give a list or a range for at least one")

    @property
    def units(self) -> dict[str, ColumnUnit]:
        """The unit of each input that has one."""
        return {name: each.unit for name, each in self._spellings.items() if each.unit.name}

    def frame(self, designs: list[Design]) -> pd.DataFrame:
        """Return designs as a table. A category keeps its type, so 1 beside `None` is not 1.0."""
        as_given = pd.DataFrame(designs, columns=list(self.categories), dtype=object)
        return pd.DataFrame(designs, columns=self.names).assign(**dict(as_given))

    def spelled(self, design: Design, names: Collection[str]) -> Design:
        """Return a design with the numbers of some inputs as the user typed them."""
        numeric = [name for name in names if name in self._spellings]
        return design | {name: self._text(name, design[name]) for name in numeric}

    def spelled_table(self, designs: pd.DataFrame, names: Collection[str]) -> pd.DataFrame:
        """Return a table with the numbers of some inputs as the user typed them."""
        texts = {
            name: [self._text(name, value) for value in designs[name].tolist()]
            for name in names
            if name in self._spellings
        }
        return designs.assign(**texts)

    def _text(self, name: str, number: Any) -> str | None:
        return self._spellings[name].text(self.own_value(name, number))

    def own_value(self, name: str, value: Any) -> Any:
        """Return a value of an earlier run as the space has it, or raise `InputError`."""
        if name in self.categories:
            return self._own_category(name, value)
        if pd.isna(value) or value == "":
            return math.nan
        if isinstance(value, str):
            value = self._number(name, value)
        return int(value) if name in self._whole and value % 1 == 0 else value

    def _own_category(self, name: str, value: Any) -> Any:
        if not isinstance(value, str) or value in self.categories[name]:
            return value
        alike = [own for own in self.categories[name] if folded(own) == folded(value)]
        return alike[0] if len(alike) == 1 else value

    def _number(self, name: str, text: str) -> float:
        unit = self._spellings[name].unit.name
        number = read_quantity(text, ".").to(unit)
        if number is None:
            raise InputError(f"{text!r} is not a quantity like 4{unit}")
        return number

    def encode(self, designs: pd.DataFrame) -> np.ndarray:
        """Return the designs in the unit cube, with a column for each category."""
        x = self._scaled(designs)
        is_blank = np.isnan(x)
        x[is_blank] = _MIDDLE
        return np.hstack([x[:, self._varies], is_blank[:, self._may_be_blank]])

    def keys(self, designs: pd.DataFrame) -> np.ndarray:
        """Return a hash of each design."""
        x = np.nan_to_num(self._scaled(designs).round(10) + 0.0, nan=np.inf)
        return pd.util.hash_pandas_object(pd.DataFrame(x), index=False).to_numpy()

    def can_encode(self, designs: pd.DataFrame) -> np.ndarray:
        """Say which designs agree with the inputs that are fixed, which `encode` leaves out."""
        x = self._numbers(designs)
        is_expected = np.where(np.isnan(x), self._may_be_blank, self._varies | (x == self._example))
        return is_expected.all(axis=1)

    def _scaled(self, designs: pd.DataFrame) -> np.ndarray:
        x = self._numbers(designs)
        return np.where(self._is_logarithmic, self._logarithmic_cube.apply(x), self._cube.apply(x))

    def _numbers(self, designs: pd.DataFrame) -> np.ndarray:
        texts = {name: designs[name].map(str) for name in self.categories}
        return self._encoding.encode(designs.assign(**texts))

    def holds(self, designs: pd.DataFrame) -> np.ndarray:
        """Say which designs could be offered. Runs from an earlier search may lie outside."""
        return (self._excess(designs) == 0) & self._has(designs)

    def _excess(self, designs: pd.DataFrame) -> np.ndarray:
        total = np.zeros(len(designs))
        for constraint in self.constraints if len(designs) else ():
            total += constraint(designs[self.names])
        return total

    def _allowed(self, designs: pd.DataFrame) -> pd.DataFrame:
        return designs[self._excess(designs) == 0].drop_duplicates().reset_index(drop=True)

    @abstractmethod
    def offer(self, leaders: pd.DataFrame, generator: np.random.Generator) -> pd.DataFrame:
        """Return designs to choose from: all, or else a sample and some near the `leaders`."""

    @abstractmethod
    def _has(self, designs: pd.DataFrame) -> np.ndarray: ...

    def _some_of(
        self, designs: pd.DataFrame, leaders: pd.DataFrame, generator: np.random.Generator
    ) -> pd.DataFrame:
        """Return all of a few designs, or else a sample and those nearest to the `leaders`."""
        if len(designs) <= _OFFERED:
            return designs
        x = self.encode(designs)
        rows = [generator.permutation(len(designs))[: _OFFERED - _NEAR]]
        count = _NEAR // max(len(leaders), 1) + 1
        for point in self.encode(leaders):
            distances = abs(x - point).sum(axis=1)
            rows.append(np.argpartition(distances, count)[:count])
        return designs.iloc[np.unique(np.concatenate(rows))].reset_index(drop=True)


class Ranges(Space):
    """Every combination of the values of some dimensions."""

    def __init__(self, dimensions: Mapping[str, Dimension]) -> None:
        self._dimensions = dimensions
        spellings = {name: each.spelling for name, each in dimensions.items()}
        logarithmic = [name for name, each in dimensions.items() if each.is_logarithmic]
        super().__init__(self._examples(), spellings, logarithmic)

    def _examples(self) -> pd.DataFrame:
        """Return designs that show every level, and the whole of every range."""
        count = max([50, *(len(each.levels) for each in self._dimensions.values())])
        shares = (np.arange(count) + 0.5) / count
        return pd.DataFrame({name: each.at(shares) for name, each in self._dimensions.items()})

    def offer(self, leaders: pd.DataFrame, generator: np.random.Generator) -> pd.DataFrame:
        """Return designs to choose from: all, or else a sample and some near the `leaders`."""
        size = math.prod(each.size for each in self._dimensions.values())
        if size <= _OFFERED:
            return self._everything
        shares = generator.random((_OFFERED - _NEAR, len(self.names)))
        if len(leaders):
            shares = np.vstack([shares, self._near(leaders, generator)])
        designs = self._allowed(self._at(shares))
        if len(designs) >= _ENOUGH and self._is_loose:
            return designs
        if size <= _MOST_ENUMERATED:
            return self._some_of(self._everything, leaders, generator)
        more = self._at(self._within_constraints(leaders, generator))
        return self._allowed(pd.concat([designs, more]))

    def _at(self, shares: np.ndarray) -> pd.DataFrame:
        pairs = zip(self._dimensions.items(), shares.T, strict=True)
        columns = {name: dimension.at(own) for (name, dimension), own in pairs}
        return self._designs(columns)

    def _designs(self, columns: Mapping[str, np.ndarray]) -> pd.DataFrame:
        return pd.DataFrame(columns)

    def _shares_of(self, designs: pd.DataFrame) -> np.ndarray:
        shares = [each.share_of(designs[name]) for name, each in self._dimensions.items()]
        return np.nan_to_num(np.column_stack(shares), nan=_MIDDLE)

    def _has(self, designs: pd.DataFrame) -> np.ndarray:
        return np.all([each.has(designs[name]) for name, each in self._dimensions.items()], axis=0)

    def _near(self, leaders: pd.DataFrame, generator: np.random.Generator) -> np.ndarray:
        near = generator.choice(self._shares_of(leaders), _NEAR)
        near += generator.normal(size=near.shape) * generator.choice(_STEPS, (_NEAR, 1))
        is_redrawn = generator.random(near.shape) < 0.8 / len(self.names)
        return np.where(is_redrawn, generator.random(near.shape), near).clip(0, 1)

    def _within_constraints(
        self, leaders: pd.DataFrame, generator: np.random.Generator
    ) -> np.ndarray:
        """Return points that meet tight constraints, and steps from them and from the leaders."""
        known = self._feasible_points
        if len(leaders) and not len(known):
            known = self._shares_of(leaders)
        if not len(known):
            return known
        starts = generator.choice(known, _OFFERED)
        if len(leaders):
            starts[:_NEAR] = generator.choice(self._shares_of(leaders), _NEAR)
        return np.vstack([known, stepped(starts, known, generator)])

    def _distinct(self, shares: np.ndarray) -> np.ndarray:
        return shares[~self._at(shares).duplicated().to_numpy()]

    # The next three are the same for every seed, so that a resumed search goes the same way.

    @functools.cached_property
    def _is_loose(self) -> bool:
        """Whether the constraints allow enough of the designs that are drawn at random."""
        shares = np.random.default_rng(0).random((_OFFERED, len(self.names)))
        return np.count_nonzero(self._excess(self._at(shares)) == 0) >= _ENOUGH

    @functools.cached_property
    def _feasible_points(self) -> np.ndarray:
        def excess(shares: np.ndarray) -> np.ndarray:
            return self._excess(self._at(shares))

        generator = np.random.default_rng(0)
        points = self._distinct(feasible_points(excess, len(self.names), generator))
        fruitless = 0
        for _ in range(_MOST_REPAIRS):
            if len(points) >= _ENOUGH or fruitless == _FRUITLESS_REPAIRS:
                break
            known = points if len(points) else generator.random((_OFFERED, len(self.names)))
            found = repaired(excess, generator.choice(known, _OFFERED), generator)
            more = self._distinct(np.vstack([points, found]))
            fruitless = 0 if len(more) > len(points) else fruitless + 1
            points = more
        return points

    @functools.cached_property
    def _everything(self) -> pd.DataFrame:
        values = {name: each.values for name, each in self._dimensions.items()}
        counts = [len(each) for each in values.values()]
        rest = np.arange(math.prod(counts))
        columns = {}
        for name in reversed(self.names):
            rest, places = np.divmod(rest, len(values[name]))
            columns[name] = values[name][places]
        return self._allowed(self._designs({name: columns[name] for name in self.names}))


class Listed(Space):
    """The rows of a table."""

    def __init__(self, designs: pd.DataFrame, spellings: Mapping[str, Spelling]) -> None:
        self._rows = designs.drop_duplicates().reset_index(drop=True)
        super().__init__(self._rows, spellings)
        self._keys = pd.Index(self.keys(self._rows)).unique()

    def offer(self, leaders: pd.DataFrame, generator: np.random.Generator) -> pd.DataFrame:
        """Return designs to choose from: all, or else a sample and some near the `leaders`."""
        return self._some_of(self._everything, leaders, generator)

    def _has(self, designs: pd.DataFrame) -> np.ndarray:
        return self._keys.get_indexer(pd.Index(self.keys(designs))) >= 0

    @functools.cached_property
    def _everything(self) -> pd.DataFrame:
        return self._allowed(self._rows)
