"""Bayesian optimization: choose the next design to run from the runs so far.

The first few designs are spread out. After that, each result gets a Gaussian process. The next
design has the greatest expected improvement or, without an objective, would teach the processes
most. Either way its score is weighted by the probability that its run succeeds.

Over continuous ranges, the best candidates are then moved in ever smaller steps, to climb the
expected improvement. There, every other design is sought in a trust region round the best run.
"""

import math
from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np
import pandas as pd

from somebus_sim.experiments.search.acquisition.improvement import (
    Draws,
    ExpectedImprovement,
    Incumbents,
)
from somebus_sim.experiments.search.acquisition.picking import (
    Distance,
    VarianceReduction,
    pick,
    room_within_cube,
)
from somebus_sim.experiments.search.acquisition.posteriors import (
    MAX_MODELLED_RUNS,
    Locate,
    ResultPosterior,
    estimate_column,
    success_model,
)
from somebus_sim.experiments.search.acquisition.screening import (
    PRIOR_HOLDS,
    Screen,
    survival_weights,
)
from somebus_sim.experiments.search.acquisition.trust_region import trust_region
from somebus_sim.experiments.search.problem import Problem
from somebus_sim.experiments.search.spaces.space import Space
from somebus_sim.experiments.search.spaces.spellings import Design
from somebus_sim.support.errors import InputError

# A Gaussian process learns little from a few runs in more dimensions than these.
MAX_INPUTS = 100
MAX_COLUMNS = 300  # with a column for each category

_INITIAL_RUNS = 4  # these are spread out, without a model
# Continuous ranges may have several basins, so they get one more for each further input.
_MAX_INITIAL_RUNS = 10
_SHORTLISTED_SHARE = 0.05  # with a prior, parallel first runs are spread over its best designs
_BEST_PER_OBJECTIVE = 6  # the runs whose neighbours become candidates
# These keep a choice quick, since a process takes time in the cube of its size.
_MAX_SMOOTHED_RUNS = 1000
_MAX_LEARNED_RESULTS = 5
_MAX_COVERED_CANDIDATES = 1000

# The climb of the expected improvement.
_CLIMBING_STEPS = (0.15, 0.04, 0.01)  # in widths of the region that is searched
_LIKELY_WEIGHT = 0.5**2  # that of a design which is as likely to succeed as to fail
_CLIMBERS = 5
_TRIES = 400  # the candidates of one step
_REGION_CANDIDATES = 1000  # of the trust region


class Runs(NamedTuple):
    """The runs so far, as tables of designs. Those that `succeeded` also have their results."""

    succeeded: pd.DataFrame
    failed: pd.DataFrame
    pending: pd.DataFrame


def check_searchable(space: Space) -> None:
    """Raise `InputError` if a space has too many inputs, or nothing to choose."""
    categories = space.notation.categories
    columns = sum(len(categories[name]) if name in categories else 1 for name in space.names)
    if len(space.names) > MAX_INPUTS or columns > MAX_COLUMNS:
        raise InputError(
            f"a search takes at most {MAX_INPUTS} inputs, and {MAX_COLUMNS} with each category "
            f"counted"
        )
    if len(space.examples.drop_duplicates()) == 1:
        raise InputError("every input has one value; give a list or a range for at least one")


def next_design(
    problem: Problem,
    runs: Runs,
    generator: np.random.Generator,
    screen: Screen | None = None,
    only_screened: bool = False,
) -> Design | None:
    """Return the design to run next, or `None` if none is left.

    Args:
        problem: The space, the objectives and the constraints.
        runs: The runs so far. Those that succeeded are in the order in which they were made.
        generator: The random number generator.
        screen: A prior's estimates, which the processes then only correct.
        only_screened: Whether to choose among the designs that the prior has been asked about.
    """
    embedding = problem.space.embedding
    succeeded = runs.succeeded[embedding.covers(runs.succeeded)].reset_index(drop=True)
    failed = runs.failed[embedding.covers(runs.failed)]
    runs = Runs(problem.ranked(succeeded), failed, runs.pending)
    choice = _Choice(problem, runs, generator, screen, only_screened)
    chosen = choice.in_trust_region()
    if chosen is None:
        chosen = choice.anywhere()
    return None if chosen is None else chosen[problem.space.names].to_dict("records")[0]


class _Choice:
    """The choice of one design. Its methods return that as a table of one row, or else `None`.

    The arguments are those of `next_design`, except that the successes are ranked, best first.
    """

    def __init__(
        self,
        problem: Problem,
        runs: Runs,
        generator: np.random.Generator,
        screen: Screen | None,
        only_screened: bool,
    ) -> None:
        self._problem = problem
        self._space = problem.space
        self._generator = generator
        self._screen = screen
        self._only_screened = only_screened
        self._runs = runs if screen is None else Runs(*map(screen.estimated, runs))

        # A design is not tried twice. In a noisy problem, a success may be.
        barred = [runs.failed, runs.pending]
        if not problem.is_noisy or len(runs.succeeded) < _INITIAL_RUNS:
            barred.append(runs.succeeded)
        self._barred_keys = np.concatenate([self._space.embedding.keys(each) for each in barred])

    def anywhere(self) -> pd.DataFrame | None:
        """Choose from candidates all over the space."""
        candidates = self._candidates()
        if candidates.empty:
            return None
        locate = self._space.embedding.points
        points = locate(candidates)
        tried = np.vstack([locate(each) for each in self._runs])
        successes = len(self._runs.succeeded)

        screen = self._screen
        knows_all = screen is not None and screen.results == self._problem.results
        if screen is not None and knows_all and successes == 0 and self._runs.failed.empty:
            return self._by_prior_alone(candidates.assign(**screen.as_runs(candidates)), tried)
        has_enough_runs = successes >= 2 and len(tried) >= self._initial_runs
        if not has_enough_runs and not (knows_all and successes):
            # Random weights keep the first designs from all lying in corners.
            weights = self._generator.random(len(points)) * self._survival(candidates)
            limits = room_within_cube(points) if self._seeks_basins else None
            return candidates.iloc[pick(Distance(points, tried, weights, limits), 1)]

        runs = _thinned(self._problem, self._runs, self._generator)
        models = self._models(runs, locate, candidates, is_global=True)
        is_early = len(tried) < _INITIAL_RUNS
        if knows_all and is_early and not self._problem.are_feasible(models.known).any():
            # The design that is surest to meet the constraints would waste what the prior knows.
            return self._ranked(_predicted(candidates, models.posteriors)).head(1)
        if self._problem.objectives:
            chosen = self._most_improving(models, candidates, width=1.0)
        else:
            chosen = self._most_informative(models, candidates)
        if chosen is not None:
            return chosen
        weights = self._success_weights(models, candidates)
        return candidates.iloc[pick(Distance(points, tried, weights), 1)]

    def in_trust_region(self) -> pd.DataFrame | None:
        """Choose near the best run, if it is the trust region's turn and it promises a gain."""
        problem = self._problem
        succeeded, failed, pending = self._runs
        is_for_this_problem = len(problem.objectives) == 1 and not problem.is_noisy
        has_its_turn = (len(succeeded) + len(failed) + len(pending)) % 2 == 1
        if succeeded.empty or not (self._climbs and is_for_this_problem and has_its_turn):
            return None
        points = self._space.embedding.points
        region = trust_region(points(succeeded), len(succeeded) - succeeded.index[0])
        if region is None:
            return None

        best = succeeded.head(1)
        near_best = self._space.perturbed(best, _REGION_CANDIDATES, region.step, self._generator)
        candidates = self._new(near_best)
        if candidates.empty:
            return None

        def locate(designs: pd.DataFrame) -> np.ndarray:
            return region.magnified(points(designs))

        runs = Runs(succeeded.iloc[region.rows], failed.tail(MAX_MODELLED_RUNS), pending)
        models = self._models(runs, locate, candidates, is_global=False)
        return self._most_improving(models, candidates, region.step)

    @property
    def _seeks_basins(self) -> bool:
        return self._space.is_continuous and bool(self._problem.objectives)

    @property
    def _initial_runs(self) -> int:
        if not self._seeks_basins:
            return _INITIAL_RUNS
        inputs = self._space.embedding.points(self._space.examples).shape[1]
        return min(_INITIAL_RUNS + inputs - 1, _MAX_INITIAL_RUNS)

    @property
    def _climbs(self) -> bool:
        return self._space.is_continuous and not self._only_screened

    def _candidates(self) -> pd.DataFrame:
        """Return new designs from all over the space, and any that a slow prior has screened."""
        tables = []
        if self._screen is not None and self._screen.is_slow:
            screened = self._screen.screened[self._space.names]
            tables.append(screened[self._space.contains(screened)])
        if not self._only_screened:
            best = self._runs.succeeded.head(_BEST_PER_OBJECTIVE * len(self._problem.objectives))
            tables.append(self._space.candidates(best, self._generator))
        return self._new(pd.concat(tables, ignore_index=True))

    def _new(self, designs: pd.DataFrame) -> pd.DataFrame:
        """Return those designs that may still be tried, with any prior's estimates."""
        designs = designs[~np.isin(self._space.embedding.keys(designs), self._barred_keys)]
        return designs if self._screen is None else self._screen.estimated(designs)

    def _by_prior_alone(self, estimated: pd.DataFrame, pending: np.ndarray) -> pd.DataFrame:
        """Choose the prior's best design or, if runs are under way, a good one far from those."""
        ranked = self._ranked(estimated)
        good = ranked.head(math.ceil(_SHORTLISTED_SHARE * len(ranked)))
        return good.iloc[pick(Distance(self._space.embedding.points(good), pending), 1)]

    def _ranked(self, predicted: pd.DataFrame) -> pd.DataFrame:
        """Rank designs by predicted results, if possible only those where the prior holds."""
        likely = predicted[predicted[PRIOR_HOLDS] >= 0.5]
        return self._problem.ranked(likely if len(likely) else predicted)

    def _models(
        self, runs: Runs, locate: Locate, candidates: pd.DataFrame, is_global: bool
    ) -> "_Models":
        posteriors = {}
        for name in _modelled_results(self._problem, runs.succeeded):
            column = estimate_column(name)
            estimates = None
            if column in candidates:
                estimates = pd.concat([candidates[column], runs.succeeded[column]])
            sign = _sign_of(self._problem, name) if self._space.is_continuous else 0
            posteriors[name] = ResultPosterior(
                locate, runs.succeeded, name, sign, is_global, estimates
            )

        points = self._space.embedding.points
        known = runs.succeeded
        if self._problem.is_noisy:
            known = _predicted(known, posteriors)
        if len(runs.pending):  # a run that has not ended is expected to turn out as predicted
            known = pd.concat([known, _predicted(runs.pending, posteriors)])
        spent = [designs for designs in (runs.failed, runs.pending) if len(designs)]
        return _Models(
            posteriors=posteriors,
            success=success_model(points(runs.succeeded), points(runs.failed)),
            known=known,
            spent=pd.concat(spent) if spent else runs.failed,
        )

    def _survival(self, candidates: pd.DataFrame) -> np.ndarray:
        if self._screen is None:
            return np.ones(len(candidates))
        return survival_weights(candidates, self._runs.succeeded, self._runs.failed)

    def _success_weights(self, models: "_Models", candidates: pd.DataFrame) -> np.ndarray:
        probabilities = models.success(self._space.embedding.points(candidates))
        # Squared, since the best designs often seem to lie just where the runs fail.
        return (probabilities * self._survival(candidates)) ** 2

    def _most_improving(
        self, models: "_Models", candidates: pd.DataFrame, width: float
    ) -> pd.DataFrame | None:
        """Choose by the expected improvement, which is climbed in a region of this width."""
        predicted = models.known[:0]
        if len(self._problem.objectives) > 1:
            is_likely = self._success_weights(models, candidates) >= _LIKELY_WEIGHT
            predicted = _predicted(candidates, models.posteriors)[is_likely]
        incumbents = Incumbents.among(models.known, predicted, self._problem)

        def improvement_of(designs: pd.DataFrame) -> ExpectedImprovement:
            weights = self._success_weights(models, designs)
            draws = Draws(designs, models.posteriors, models.spent, self._generator)
            return ExpectedImprovement(self._problem, draws, incumbents, weights)

        improvement = improvement_of(candidates)
        if not improvement.scores().max() > 0:
            return None
        best = candidates.iloc[pick(improvement, _CLIMBERS)]
        if not self._climbs:
            return best.head(1)
        for step in _CLIMBING_STEPS:
            moved = self._new(self._space.perturbed(best, _TRIES, step * width, self._generator))
            if moved.empty:
                break
            candidates = pd.concat([best, moved], ignore_index=True)
            best = candidates.iloc[pick(improvement_of(candidates), _CLIMBERS)]
        return best.head(1)

    def _most_informative(self, models: "_Models", candidates: pd.DataFrame) -> pd.DataFrame | None:
        """Choose the design whose run would make the models most accurate."""
        # They should be accurate where runs succeed and meet the constraints.
        draws = Draws(candidates, models.posteriors, models.spent, self._generator)
        weights = self._success_weights(models, candidates)
        weights = weights * draws.mean(self._problem.violation(draws.draw()) == 0)
        rows = self._generator.permutation(len(candidates))[:_MAX_COVERED_CANDIDATES]
        covered = candidates.iloc[rows]
        uncertainties = [
            posterior.uncertainty(covered, models.spent, weights[rows])
            for posterior in models.posteriors.values()
        ]
        points = self._space.embedding.points(covered)
        reduction = VarianceReduction(points, uncertainties, weights[rows])
        return covered.iloc[pick(reduction, 1)] if reduction.scores().max() > 0 else None


class _Models(NamedTuple):
    """What has been learned from some runs.

    Attributes:
        posteriors: A posterior for each result.
        success: It gives the probability of success at each point.
        known: The runs to improve on, with their results.
        spent: The runs that have failed or have not ended.
    """

    posteriors: dict[str, ResultPosterior]
    success: Callable[[np.ndarray], np.ndarray]
    known: pd.DataFrame
    spent: pd.DataFrame


def judged(problem: Problem, runs: pd.DataFrame) -> pd.DataFrame:
    """Return each design of some runs once, from best to worst.

    If the problem is noisy, its results are replaced by the model's, so that no lucky run wins.
    """
    runs = runs[problem.space.embedding.covers(runs)]
    if problem.is_noisy and len(runs) > 1:
        best = problem.ranked(runs).head(_MAX_SMOOTHED_RUNS)
        locate = problem.space.embedding.points
        posteriors = {name: ResultPosterior(locate, best, name) for name in problem.results}
        runs = _predicted(runs, posteriors)
    return problem.ranked(runs).drop_duplicates(problem.space.names)


def _thinned(problem: Problem, runs: Runs, generator: np.random.Generator) -> Runs:
    """Keep the latest failures, and of many successes the best and a sample of the others."""
    ranked = runs.succeeded
    if len(ranked) > MAX_MODELLED_RUNS:
        best = MAX_MODELLED_RUNS // 2 if problem.objectives else 0
        others = ranked[best:].sample(MAX_MODELLED_RUNS - best, random_state=generator)
        ranked = pd.concat([ranked[:best], others])
    return Runs(ranked, runs.failed.tail(MAX_MODELLED_RUNS), runs.pending)


def _modelled_results(problem: Problem, runs: pd.DataFrame) -> list[str]:
    """Return the results that the problem names and, without an objective, others that vary."""
    if problem.objectives:
        return problem.results
    measured = runs.drop(columns=problem.space.names).select_dtypes("number").dropna(axis=1)
    varying = [name for name in measured.columns if measured[name].nunique() > 1]
    return list(dict.fromkeys(problem.results + varying[:_MAX_LEARNED_RESULTS]))


def _sign_of(problem: Problem, result: str) -> int:
    """Return the sign of the objective that is just this result, or 0 if there is none."""
    for objective in problem.objectives:
        if objective.quantity.label == result:
            return objective.sign
    return 0


def _predicted(designs: pd.DataFrame, posteriors: Mapping[str, ResultPosterior]) -> pd.DataFrame:
    return designs.assign(**{name: each.median(designs) for name, each in posteriors.items()})
