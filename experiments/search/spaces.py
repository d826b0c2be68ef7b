"""The designs that a search may run: the rows of a table, or all combinations of some ranges."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from somebus_sim.experiments.search.dimensions import Dimension
from somebus_sim.models.encoding import Encoding
from somebus_sim.models.saving.cube import UnitCube
from somebus_sim.support.errors import InputError

Design = dict[str, Any]
MAX_INPUTS, MAX_COLUMNS = 100, 300
_OFFERED, _NEAR, _ENOUGH, _MOST_DRAWS = 3000, 1000, 100, 100
_STEPS = np.array([0.2, 0.06, 0.02, 0.005])  # of a range, for the neighbours of a good design


def design_keys(x: np.ndarray) -> np.ndarray:
    """Return a hash of each encoded design."""
    return pd.util.hash_pandas_object(pd.DataFrame(x.round(10) + 0.0), index=False).to_numpy()


class Space(ABC):
    """Designs, and their places in the unit cube. Each of `allows` filters the designs."""

    def __init__(self, examples: pd.DataFrame, logarithms: Mapping[str, bool]) -> None:
        self.names: list[str] = list(examples)
        self.allows: list[Callable[[pd.DataFrame], np.ndarray]] = []
        self.categories = {
            n: sorted({*own.map(str)}) for n, own in examples.items() if own.dtype.kind not in "fiu"
        }
        self._whole = {name for name, own in examples.items() if own.dtype.kind in "iu"}
        self._encoding = Encoding({name: self.categories.get(name) for name in self.names})
        widths = [len(self.categories.get(name, "1")) for name in self.names]
        if len(self.names) > MAX_INPUTS or sum(widths) > MAX_COLUMNS:
            raise InputError(
                f"a search takes at most {MAX_INPUTS} inputs, and {MAX_COLUMNS} with each "
                f"category counted"
            )
        x = self._numbers(examples)
        usual, forced = UnitCube.learn(x), UnitCube.learn(x, True)
        is_forced = np.repeat([logarithms.get(name, False) for name in self.names], widths)
        self._cube = UnitCube(
            *(
                np.where(is_forced, *pair)
                for pair in zip(vars(forced).values(), vars(usual).values(), strict=True)
            )
        )
        self._varies = np.ptp(x, axis=0) > 0
        if not self._varies.any():
            raise InputError("every input has one value; give a list or a range for at least one")

    def _numbers(self, designs: pd.DataFrame) -> np.ndarray:
        texts = {name: designs[name].map(str) for name in self.categories}
        # A blank stands for an input that does not apply.
        return self._encoding.encode(designs.assign(**texts).fillna(0))

    def frame(self, designs: list[Design]) -> pd.DataFrame:
        """Return designs as a table. A category keeps its type, so 1 beside `None` is not 1.0."""
        as_given = pd.DataFrame(designs, columns=list(self.categories), dtype=object)
        return pd.DataFrame(designs, columns=self.names).assign(**dict(as_given))

    def own_value(self, name: str, value: Any) -> Any:
        """Return a value from a table as the space has it: a whole number, or a category's case."""
        if name in self.categories:
            return next(
                (own for own in self.categories[name] if own.lower() == value.lower()), value
            )
        return int(value) if name in self._whole and value % 1 == 0 else value

    def encode(self, designs: pd.DataFrame) -> np.ndarray:
        """Return the designs in the unit cube, with a column for each category."""
        return np.ascontiguousarray(self._cube.apply(self._numbers(designs))[:, self._varies])

    def offer(self, leaders: pd.DataFrame, generator: np.random.Generator) -> pd.DataFrame:
        """Return designs to choose from: all, or else a sample and some near the `leaders`."""
        found = []
        for _ in range(1 if self._size <= _OFFERED else _MOST_DRAWS):  # few may be allowed
            designs = self._draw(leaders, generator)
            found.append(designs[self._are_allowed(designs)])
            if sum(map(len, found)) >= _ENOUGH:
                break
        return pd.concat(found).drop_duplicates().reset_index(drop=True)

    def holds(self, designs: pd.DataFrame) -> np.ndarray:
        """Say which designs could be offered. Runs from an earlier search may lie outside."""
        return self._are_allowed(designs) & self._has(designs)

    def _are_allowed(self, designs: pd.DataFrame) -> np.ndarray:
        is_allowed = np.ones(len(designs), bool)
        for allows in self.allows:
            if is_allowed.any():
                is_allowed[is_allowed] = allows(designs[self.names][is_allowed])
        return is_allowed

    @property
    @abstractmethod
    def _size(self) -> float: ...

    @abstractmethod
    def _has(self, designs: pd.DataFrame) -> np.ndarray: ...

    @abstractmethod
    def _draw(self, leaders: pd.DataFrame, generator: np.random.Generator) -> pd.DataFrame: ...


class Ranges(Space):
    """Every combination of the values of some dimensions."""

    def __init__(self, dimensions: Mapping[str, Dimension]) -> None:
        self._dimensions, steps = (
            dimensions,
            max([50, *(len(each.levels) for each in dimensions.values())]),
        )
        shares = np.tile((np.arange(steps)[:, None] + 0.5) / steps, len(dimensions))
        super().__init__(
            self._at(shares), {n: each.is_logarithmic for n, each in dimensions.items()}
        )

    def _at(self, shares: np.ndarray) -> pd.DataFrame:
        pairs = zip(self._dimensions.items(), shares.T, strict=True)
        return pd.DataFrame({name: each.at(own) for (name, each), own in pairs})

    @property
    def _size(self) -> float:
        return math.prod(each.size for each in self._dimensions.values())

    def _has(self, designs: pd.DataFrame) -> np.ndarray:
        return np.all([each.has(designs[n]) for n, each in self._dimensions.items()], axis=0)

    def _draw(self, leaders: pd.DataFrame, generator: np.random.Generator) -> pd.DataFrame:
        if self._size <= _OFFERED:
            values = {name: each.values for name, each in self._dimensions.items()}
            places = np.indices([*map(len, values.values())]).reshape(len(values), -1)
            return pd.DataFrame({n: values[n][own] for n, own in zip(values, places, strict=True)})
        shares = generator.random((_OFFERED - _NEAR, len(self.names)))
        if len(leaders):
            own = np.column_stack(
                [each.share_of(leaders[n]) for n, each in self._dimensions.items()]
            )
            near = generator.choice(own, _NEAR)
            near += generator.normal(size=near.shape) * generator.choice(_STEPS, (_NEAR, 1))
            is_redrawn = generator.random(near.shape) < 0.8 / len(self.names)
            shares = np.vstack([shares, np.where(is_redrawn, generator.random(near.shape), near)])
        return self._at(shares.clip(0, 1)).drop_duplicates()


class Listed(Space):
    """The rows of a table."""

    def __init__(self, designs: pd.DataFrame) -> None:
        self._designs = designs.drop_duplicates().reset_index(drop=True)
        super().__init__(self._designs, {})
        self._unit = self.encode(self._designs)
        self._keys = pd.Index(design_keys(self._unit)).unique()

    @property
    def _size(self) -> float:
        return len(self._designs)

    def _has(self, designs: pd.DataFrame) -> np.ndarray:
        return self._keys.get_indexer(pd.Index(design_keys(self.encode(designs)))) >= 0

    def _draw(self, leaders: pd.DataFrame, generator: np.random.Generator) -> pd.DataFrame:
        if self._size <= _OFFERED:
            return self._designs
        rows = [generator.permutation(len(self._unit))[: _OFFERED - _NEAR]]
        count = _NEAR // max(len(leaders), 1) + 1
        for point in self.encode(leaders) if len(leaders) else ():
            rows.append(np.argpartition(abs(self._unit - point).sum(axis=1), count)[:count])
        return self._designs.iloc[np.unique(np.concatenate(rows))]
