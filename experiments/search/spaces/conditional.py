"""A space in which an input may apply only to some designs, or have a range that depends on others.

In an Optuna study those rules are hidden in the user's code, so a decision tree for each input
learns them from the trials.
"""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.tree import DecisionTreeClassifier

from somebus_sim.experiments.search.spaces.dimensions import Dimension
from somebus_sim.experiments.search.spaces.ranges import Ranges
from somebus_sim.experiments.search.spaces.space import Constraint

NO_CATEGORY = ""  # the value of a categorical input that does not apply; a number is NaN then
_ABSENT = -1  # the class of the runs to which an input did not apply


@dataclass(frozen=True, eq=False)
class Conditional(Ranges):
    """The combinations of some dimensions, with a blank for each input that would not apply.

    Attributes:
        rules: A rule for each input that some run lacked, or had with another range.
        blanks: For each input that some run lacked, the value that marks it as blank.
        run_count: The number of runs that the rules were learned from.
    """

    rules: Mapping[str, "_Rule"]
    blanks: Mapping[str, Any]
    run_count: int

    @classmethod
    def learn(
        cls,
        dimensions: Mapping[str, Dimension],
        runs: pd.DataFrame,
        offered: Sequence[Mapping[str, Dimension]],
    ) -> Self:
        """Learn the space from some runs.

        Args:
            dimensions: All the values of each input. An input may depend only on those before it.
            runs: The designs of the runs, in their order.
            offered: For each run, the values that each of its inputs could have taken.
        """
        rules = {}
        blanks = {}
        # The run's number lets a tree learn that the user has changed a range.
        features = [np.arange(len(runs))]
        for name, dimension in dimensions.items():
            variants = [each.get(name) for each in offered]
            if None in variants:
                blanks[name] = np.nan if dimension.is_numeric else NO_CATEGORY
            if any(variant != dimension for variant in variants):
                rules[name] = _Rule(np.column_stack(features), variants)
            features.append(_features(dimension, runs[name].to_numpy()))
        return cls(dimensions, rules, blanks, len(runs))

    @cached_property
    def examples(self) -> pd.DataFrame:
        """Designs that show every level, the whole of every range, and every blank."""
        examples = Ranges(self.dimensions).examples
        if not self.blanks:
            return examples
        return pd.concat([examples, examples.head(1).assign(**self.blanks)], ignore_index=True)

    def completed(self, designs: pd.DataFrame, generator: np.random.Generator) -> pd.DataFrame:
        """Give the runs that ended early, or still go on, a value for each input that applies."""
        if designs.empty:
            return designs
        columns = {}
        for name, dimension in self.dimensions.items():
            is_missing = _are_blank(designs[[name]])[:, 0]
            drawn = dimension.at(generator.random(len(designs)))
            columns[name] = np.where(is_missing, drawn, designs[name].to_numpy())
        return self._designs(columns)

    def neglected_branch(self, runs: pd.DataFrame) -> Constraint | None:
        """Return a constraint that keeps to an untried category, or else the least tried branch.

        A branch is the designs to which the same inputs apply. With only one branch, the result is
        `None`.
        """
        if not self.blanks:
            return None
        for name, categories in self.notation.categories.items():
            untried = set(categories) - set(runs[name]) - {NO_CATEGORY}
            if untried:
                return _having_one_of(name, untried)
        branches, counts = np.unique(_are_blank(runs[self.names]), axis=0, return_counts=True)
        branch = branches[counts.argmin()]
        return lambda designs: (_are_blank(designs[self.names]) != branch).sum(axis=1)

    def _designs(self, columns: Mapping[str, np.ndarray]) -> pd.DataFrame:
        count = len(columns[self.names[0]])
        features = [np.full(count, self.run_count)]
        designs = {}
        for name, dimension in self.dimensions.items():
            values = columns[name].astype(float if dimension.is_numeric else object)
            if name in self.rules and count:
                earlier_inputs = np.column_stack(features)
                values = self.rules[name].applied(values, earlier_inputs, self.blanks.get(name))
            designs[name] = values
            if self.rules:
                features.append(_features(dimension, values))
        return pd.DataFrame(designs)

    def _has_values_of(self, designs: pd.DataFrame) -> np.ndarray:
        return np.ones(len(designs), bool)  # the dimensions cover every run


class _Rule:
    """Predicts from the earlier inputs whether an input applies, and which values it may take.

    Args:
        features: For each run, its number and the features of the earlier inputs.
        variants: For each run, the input's dimension, or `None` if it did not apply.
    """

    def __init__(self, features: np.ndarray, variants: list[Dimension | None]) -> None:
        self._variants: list[Dimension] = []
        for variant in variants:
            if variant is not None and variant not in self._variants:
                self._variants.append(variant)
        classes = [_ABSENT if each is None else self._variants.index(each) for each in variants]
        if len(self._variants) == 1:  # no range has changed, so the run's number would only mislead
            features[:, 0] = 0
        self._tree = DecisionTreeClassifier(random_state=0)
        # Scikit-learn warns of many classes, which a range that differs in every run gives.
        with warnings.catch_warnings(action="ignore", category=UserWarning):
            self._tree.fit(features, classes)

    def applied(self, values: np.ndarray, features: np.ndarray, blank: Any) -> np.ndarray:
        """Return the values within the range that they would have, or blank."""
        classes = self._tree.predict(features)
        for each in np.unique(classes):
            rows = classes == each
            if each == _ABSENT:
                values[rows] = blank
            elif values.dtype == float:
                values[rows] = _within(self._variants[each], values[rows])
        return values


def _having_one_of(name: str, categories: set[str]) -> Constraint:
    return lambda designs: ~designs[name].isin(categories).to_numpy()


def _are_blank(designs: pd.DataFrame) -> np.ndarray:
    cells = designs.to_numpy(object)
    return pd.isna(cells) | (cells == NO_CATEGORY)


def _within(dimension: Dimension, values: np.ndarray) -> np.ndarray:
    """Move numbers into a range, or up to the next of some levels."""
    if not dimension.levels:
        return values.clip(dimension.low, dimension.high)
    return dimension.values.take(np.searchsorted(dimension.values, values), mode="clip")


def _features(dimension: Dimension, values: np.ndarray) -> np.ndarray:
    """Return a column for each category, or a number's place in its range, with −1 for a blank."""
    if not dimension.is_numeric:
        return values[:, None] == dimension.values
    low = min(dimension.levels, default=dimension.low)
    high = max(dimension.levels, default=dimension.high)
    scale = np.log if dimension.is_logarithmic else np.asarray
    fractions = (scale(values.astype(float)) - scale(low)) / (scale(high) - scale(low))
    return np.nan_to_num(fractions, nan=-1)
