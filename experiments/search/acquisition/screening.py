"""What a prior says of the designs in a search.

A quick prior, such as a formula or a theory, is asked about every candidate. A slow one, such as a
cheap simulator, is asked about some, which are then said to be screened. Gaussian processes of
their estimates stand in for it elsewhere, and wherever a prior fails.
"""

from collections.abc import Callable, Mapping

import numpy as np
import pandas as pd

from somebus_sim.experiments.priors.prior import Prior
from somebus_sim.experiments.search.acquisition.posteriors import (
    MAX_MODELLED_RUNS,
    ResultPosterior,
    estimate_column,
    success_model,
)
from somebus_sim.experiments.search.problem import Problem
from somebus_sim.support.errors import InputError
from somebus_sim.support.numbers.quantities import ColumnUnit
from somebus_sim.support.running.runner import Runner

PRIOR_HOLDS = "<the prior holds>"  # a column: the probability that it neither fails nor saturates
# Until runs show otherwise, a design that the prior fails on succeeds with this probability.
_USUAL_SURVIVAL = 0.1


class Screen:
    """Adds a prior's estimates to tables of designs.

    Args:
        prior: The prior, whose results need not be matched yet.
        problem: The problem, whose results are the ones to estimate.
        runner: What runs a slow prior.
        listed_columns: For a prior that is a column of the table of candidates, the values in that
            column, by the designs' keys.
        units: The unit of each of the prior's own results, for a prior that tells them.

    Attributes:
        screened: The designs that the prior has been asked about, with its estimates.
    """

    def __init__(
        self,
        prior: Prior,
        problem: Problem,
        runner: Runner,
        listed_columns: Mapping[str, pd.Series],
        units: Mapping[str, ColumnUnit],
    ) -> None:
        self.prior = prior
        self._problem = problem
        self._runner = runner
        self._listed_columns = listed_columns
        self._units = units
        self._never_negative: set[str] = set()
        self._names = problem.space.names
        self._embedding = problem.space.embedding
        self.screened = problem.space.examples.head(0)
        self._posteriors: dict[str, ResultPosterior] = {}
        self._holding: Callable[[np.ndarray], np.ndarray] | None = None

    @property
    def is_slow(self) -> bool:
        """Whether the prior is asked only about the designs that are screened."""
        return self.prior.source.is_slow

    @property
    def results(self) -> list[str]:
        """The problem's results that the prior estimates."""
        return list(self.prior.results)

    def start(self, designs: pd.DataFrame) -> None:
        """Screen the first designs, or raise `InputError` if the prior has nothing to say."""
        self.prior = self.prior.matched(self._problem.results, self._whole(designs), self._runner)
        self.add(designs)

    def problem_in_own_units(self, run_units: Mapping[str, ColumnUnit]) -> Problem:
        """Return the problem as it reads for the estimates. Bare ones are in the runs' units."""
        units = {**self._problem.space.notation.units, **run_units}
        for name, own_name in self.prior.results.items():
            if own_name in self._units:
                units[name] = self._units[own_name]
        try:
            return self._problem.in_units(units)
        except InputError:  # with no unit known, an estimate is taken to be in that of its bound
            return self._problem

    def check_signs(self, succeeded: pd.DataFrame, failed: pd.DataFrame) -> None:
        """Take negative estimates for failures, if the runs show that they stand for none.

        A queue's formula turns negative beyond saturation, where the real wait is longest. A prior
        that merely has a scale of its own is negative where the results are least.
        """
        for name in set(self.results) - self._never_negative:
            column = estimate_column(name)
            if (succeeded[name] < 0).any() or not (self.screened[column] > 0).any():
                continue
            is_negative = self.estimated(succeeded)[column] < 0
            is_high = succeeded[name] > succeeded.loc[~is_negative, name].median()
            failures = (self.estimated(failed)[column] < 0).sum()
            if failures + (is_negative & is_high).sum() > (is_negative & ~is_high).sum():
                self._never_negative.add(name)
                self._store(self._without_negatives(self.screened))

    def add(self, designs: pd.DataFrame) -> None:
        """Screen those of some designs that are new."""
        new = designs[self._names][~self.has(designs)].drop_duplicates()
        if new.empty:
            return
        tables = [table for table in (self.screened, self._asked(new)) if len(table)]
        self._store(pd.concat(tables, ignore_index=True))

    def has(self, designs: pd.DataFrame) -> np.ndarray:
        """Say which designs have been screened."""
        return self._positions(designs) >= 0

    def as_runs(self, designs: pd.DataFrame) -> pd.DataFrame:
        """Return designs with estimates as if they had been run, with those for results."""
        results = {name: designs[estimate_column(name)] for name in self.results}
        return designs[self._names].assign(**results)

    def estimated(self, designs: pd.DataFrame) -> pd.DataFrame:
        """Return the designs with an estimate of each result, and the column `PRIOR_HOLDS`."""
        columns = [*map(estimate_column, self.results), PRIOR_HOLDS]
        if self.is_slow or designs.empty:
            added = self.screened[columns].reindex(self._positions(designs))
        else:
            added = self._asked(designs[self._names])[columns]
        added = added.set_axis(designs.index)

        for name in self.results:
            is_unknown = added[estimate_column(name)].isna().to_numpy()
            if is_unknown.any():
                stand_ins = self._posterior(name).median(designs[is_unknown])
                added.loc[is_unknown, estimate_column(name)] = stand_ins
        is_unknown = added[PRIOR_HOLDS].isna().to_numpy()
        if is_unknown.any():
            added.loc[is_unknown, PRIOR_HOLDS] = self._probabilities_of_holding(designs[is_unknown])
        return designs.assign(**added)

    def _store(self, screened: pd.DataFrame) -> None:
        self.screened = screened
        self._posteriors = {}
        self._holding = None

    def _asked(self, designs: pd.DataFrame) -> pd.DataFrame:
        estimates = self.prior.estimates(self._whole(designs), self._runner)
        columns = {estimate_column(name): each.values for name, each in estimates.items()}
        is_lacking = np.any([each.is_lacking for each in estimates.values()], axis=0)
        return self._without_negatives(designs.assign(**columns, **{PRIOR_HOLDS: 1.0 - is_lacking}))

    def _without_negatives(self, estimated: pd.DataFrame) -> pd.DataFrame:
        for column in map(estimate_column, self._never_negative):
            is_negative = estimated[column] < 0
            estimated = estimated.copy()
            estimated.loc[is_negative, [column, PRIOR_HOLDS]] = [np.nan, 0.0]
        return estimated

    def _whole(self, designs: pd.DataFrame) -> pd.DataFrame:
        """Return the designs with any further columns that the prior reads."""
        columns = {}
        for name, by_key in self._listed_columns.items():
            columns[name] = by_key.reindex(self._embedding.keys(designs)).to_numpy()
        return designs[self._names].assign(**columns)

    def _positions(self, designs: pd.DataFrame) -> np.ndarray:
        """Return each design's row in `screened`, or −1."""
        keys = pd.Index(self._embedding.keys(self.screened))
        return keys.get_indexer(pd.Index(self._embedding.keys(designs)))

    def _posterior(self, name: str) -> ResultPosterior:
        if name not in self._posteriors:
            runs = self.as_runs(self.screened).dropna(subset=name).tail(MAX_MODELLED_RUNS)
            self._posteriors[name] = ResultPosterior(self._embedding.points, runs, name)
        return self._posteriors[name]

    def _probabilities_of_holding(self, designs: pd.DataFrame) -> np.ndarray:
        if self._holding is None:
            screened = self.screened.tail(MAX_MODELLED_RUNS)
            points = self._embedding.points(screened)
            holds = screened[PRIOR_HOLDS].to_numpy() == 1
            self._holding = success_model(points[holds], points[~holds])
        return self._holding(self._embedding.points(designs))


def survival_weights(
    candidates: pd.DataFrame, succeeded: pd.DataFrame, failed: pd.DataFrame
) -> np.ndarray:
    """Return the probability that each candidate's run succeeds, by whether the prior holds.

    The tables are results of `Screen.estimated`. The runs show how often a design succeeds although
    the prior failed on it.
    """
    survivors = (1 - succeeded[PRIOR_HOLDS]).sum()
    victims = (1 - failed[PRIOR_HOLDS]).sum()
    survival = (survivors + _USUAL_SURVIVAL) / (survivors + victims + 1)
    holds = candidates[PRIOR_HOLDS].to_numpy()
    return holds + (1 - holds) * survival
