"""A space in which an input may apply only to some designs, or have a range that depends on others.

The rules are hidden in the user's code, so a decision tree for each input learns them.
"""

import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from sklearn.tree import DecisionTreeClassifier

from somebus_sim.experiments.search.dimensions import Dimension
from somebus_sim.experiments.search.spaces import Constraint, Ranges

NO_CATEGORY = ""  # the value of a categorical input that does not apply; a number is NaN then
_ABSENT = -1


class Conditional(Ranges):
    """The combinations of some dimensions, with a blank for each input that would not apply.

    Args:
        dimensions: All the values of each input. One may depend only on those before it.
        runs: The designs of the runs so far, in their order.
        offered: For each run, the values that each of its inputs could have taken.
    """

    def __init__(
        self,
        dimensions: Mapping[str, Dimension],
        runs: pd.DataFrame,
        offered: list[Mapping[str, Dimension]],
    ) -> None:
        self._rules: dict[str, _Rule] = {}
        self._run_count = len(runs)
        self._blanks = {
            name: NO_CATEGORY if _holds_labels(each) else np.nan
            for name, each in dimensions.items()
            if any(name not in own for own in offered)
        }
        # The run's number lets a tree learn that the user has changed a range.
        features = [np.arange(len(runs))]
        for name, dimension in dimensions.items():
            variants = [own.get(name) for own in offered]
            if any(each != dimension for each in variants):
                self._rules[name] = _Rule(np.column_stack(features), variants)
            features.append(_features(dimension, runs[name].to_numpy()))
        super().__init__(dimensions)

    def completed(self, designs: pd.DataFrame, generator: np.random.Generator) -> pd.DataFrame:
        """Give the runs that ended early, or still go on, a value for each input that applies."""
        columns = {}
        for name, dimension in self._dimensions.items():
            is_missing = _are_blank(designs[[name]])[:, 0]
            drawn = dimension.at(generator.random(len(designs)))
            columns[name] = np.where(is_missing, drawn, designs[name].to_numpy())
        return self._designs(columns)

    def neglected_branch(self, runs: pd.DataFrame) -> Constraint | None:
        """Return a constraint that keeps to an untried category, or else the least tried branch.

        A branch is the designs to which the same inputs apply. With only one, there is none.
        """
        if not self._blanks:
            return None
        for name, categories in self.categories.items():
            if untried := {*categories} - {*runs[name], NO_CATEGORY}:
                return lambda designs: ~designs[name].isin(untried).to_numpy()
        branches, counts = np.unique(_are_blank(runs[self.names]), axis=0, return_counts=True)
        branch = branches[counts.argmin()]
        return lambda designs: (_are_blank(designs[self.names]) != branch).sum(axis=1)

    def _examples(self) -> pd.DataFrame:
        examples = super()._examples()
        return pd.concat([examples, examples.head(1).assign(**self._blanks)], ignore_index=True)

    def _designs(self, columns: Mapping[str, np.ndarray]) -> pd.DataFrame:
        count = len(next(iter(columns.values())))
        features = [np.full(count, self._run_count)]
        designs = {}
        for name, dimension in self._dimensions.items():
            values = columns[name].astype(object if _holds_labels(dimension) else float)
            if name in self._rules and count:
                earlier = np.column_stack(features)
                values = self._rules[name].applied(values, earlier, self._blanks.get(name))
            designs[name] = values
            features.append(_features(dimension, values))
        return pd.DataFrame(designs)

    def _has(self, designs: pd.DataFrame) -> np.ndarray:
        return np.ones(len(designs), bool)  # the dimensions cover every run


class _Rule:
    """Predicts from the earlier inputs whether an input applies, and which values it may take."""

    def __init__(self, features: np.ndarray, variants: list[Dimension | None]) -> None:
        self._variants: list[Dimension] = []
        for each in variants:
            if each is not None and each not in self._variants:
                self._variants.append(each)
        classes = [_ABSENT if each is None else self._variants.index(each) for each in variants]
        if len(self._variants) == 1:  # no range has changed, so the run's number would only mislead
            features[:, 0] = 0
        self._tree = DecisionTreeClassifier(random_state=0)
        # Scikit-learn warns of many classes, which a range that differs in every run gives.
        with warnings.catch_warnings(action="ignore", category=UserWarning):
            self._tree.fit(features, classes)

    def applied(self, values: np.ndarray, features: np.ndarray, blank: Any) -> np.ndarray:
        """Return the values within the range that they would have, or blank."""
        predicted = self._tree.predict(features)
        for place in np.unique(predicted):
            is_own = predicted == place
            if place == _ABSENT:
                values[is_own] = blank
            elif values.dtype == float:
                values[is_own] = _nearest(self._variants[place], values[is_own])
        return values


def _are_blank(designs: pd.DataFrame) -> np.ndarray:
    return (designs.isna() | (designs == NO_CATEGORY)).to_numpy()


def _nearest(dimension: Dimension, values: np.ndarray) -> np.ndarray:
    if not dimension.levels:
        return values.clip(dimension.low, dimension.high)
    return dimension.values.take(np.searchsorted(dimension.values, values), mode="clip")


def _holds_labels(dimension: Dimension) -> bool:
    return bool(dimension.levels) and isinstance(dimension.levels[0], str)


def _features(dimension: Dimension, values: np.ndarray) -> np.ndarray:
    """Return a column for each category, or a number's place in its range, with −1 for a blank."""
    if _holds_labels(dimension):
        return values[:, None] == dimension.values
    low, high = dimension.values[[0, -1]] if dimension.levels else (dimension.low, dimension.high)
    warp = np.log if dimension.is_logarithmic else np.asarray
    shares = (warp(values.astype(float)) - warp(low)) / (warp(high) - warp(low))
    return np.nan_to_num(shares, nan=-1)
