"""Choose the next design to run.

Each result has a `Belief`, and the aims and constraints are evaluated on draws from those. The next
design has the greatest expected improvement, counting only draws that meet the constraints, times
its chance of running at all. With several aims the improvement is that of the front's hypervolume,
which each draw measures along a random direction (Golovin and Zhang, 2020).
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd
from scipy.special import ndtr, ndtri

from somebus_sim.experiments.decisions.aims import Aim
from somebus_sim.experiments.decisions.question import pareto_front
from somebus_sim.experiments.search.beliefs import Belief, Process
from somebus_sim.experiments.search.spaces import Design, Space
from somebus_sim.models.gp.covariances import distances
from somebus_sim.support.expressions import Expression, Lookup
from somebus_sim.support.quantities import ColumnUnit

_FIRST_RUNS, _DRAWS, _LEADERS = 4, 128, 6
_MOST_MODELLED, _MOST_RESULTS, _MOST_COVERED = 250, 5, 1000
_BEYOND_THE_FRONT = 0.3  # where the hypervolume's reference point lies, in widths of the front
_NORMALS = ndtri((np.arange(_DRAWS) + 0.5) / _DRAWS)


@dataclass(frozen=True)
class Strategy:
    """A search's question. If it `is_noisy`, designs may be repeated, and the model judges them."""

    space: Space
    aims: list[Aim]
    constraints: list[Expression]
    is_noisy: bool = False

    @property
    def results(self) -> list[str]:
        """The results that the aims and constraints name."""
        expressions = [*(aim.quantity for aim in self.aims), *self.constraints]
        named = dict.fromkeys(name for each in expressions for name in each.names)
        return [name for name in named if name not in self.space.names]

    def in_units(self, units: Mapping[str, ColumnUnit]) -> Self:
        """Return the question for results in these units, or raise `InputError` if ambiguous."""
        units = {**units, **self.space.units}
        aims = [aim._replace(quantity=aim.quantity.in_units(units)) for aim in self.aims]
        constraints = [each.in_units(units) for each in self.constraints]
        return replace(self, aims=aims, constraints=constraints)

    def next_design(
        self,
        runs: pd.DataFrame,
        failed: pd.DataFrame,
        pending: pd.DataFrame,
        generator: np.random.Generator,
    ) -> Design | None:
        """Return the design to run, or `None` if none is left. `runs` are those that succeeded."""
        runs, failed = (each[self.space.can_encode(each)] for each in (runs, failed))
        ranked = self.ranked(runs)
        offered = self.space.offer(ranked.head(_LEADERS * len(self.aims)), generator)
        x, good, bad, busy = map(self.space.encode, (offered, runs, failed, pending))
        tried = np.vstack([good, bad, busy])
        may_repeat = self.is_noisy and len(runs) >= _FIRST_RUNS
        barred = [failed, pending] if may_repeat else [runs, failed, pending]
        barred_keys = np.concatenate([self.space.keys(each) for each in barred])
        is_new = ~np.isin(self.space.keys(offered), barred_keys)
        if not is_new.any():
            return None
        offered, x = offered[is_new], x[is_new]
        if len(runs) < 2 or len(tried) < _FIRST_RUNS:
            worth = _novelty(x, tried) * generator.random(len(x))
        else:
            if len(ranked) > _MOST_MODELLED:  # the best half, and a sample of the others
                half = _MOST_MODELLED // 2 if self.aims else 0
                ranked = pd.concat(
                    [
                        ranked[:half],
                        ranked[half:].sample(_MOST_MODELLED - half, random_state=generator),
                    ]
                )
            bad = bad[-_MOST_MODELLED:]
            chance = _chance(x, self.space.encode(ranked), bad)
            worth = self._worth(offered, x, ranked, pending, bad, chance, generator)
            worth = worth if worth.max() > 0 else chance * _novelty(x, tried)
        return offered.iloc[[worth.argmax()]].to_dict("records")[0]

    def _worth(
        self,
        offered: pd.DataFrame,
        x: np.ndarray,
        runs: pd.DataFrame,
        pending: pd.DataFrame,
        bad: np.ndarray,
        chance: np.ndarray,
        generator: np.random.Generator,
    ) -> np.ndarray:
        taken = np.vstack([bad, self.space.encode(pending)])
        measured = runs.drop(columns=self.space.names).select_dtypes("number").dropna(axis=1)
        others = [] if self.aims else [name for name in measured if measured[name].nunique() > 1]
        beliefs = self._beliefs(runs, dict.fromkeys([*self.results, *others[:_MOST_RESULTS]]))
        # A run that has not ended is expected to turn out as predicted.
        seen = self._smoothed(runs, beliefs) if self.is_noisy else runs
        if len(pending):
            seen = pd.concat([seen, self._smoothed(pending, beliefs)])
        seen_costs = self.costs(seen)[self.excess(seen) == 0] if self.aims else None
        for boldness in (1, 3):  # if no draw improves on anything, the tails are looked at
            draws = {
                n: each.draws(x, taken, boldness * generator.permutation(_NORMALS))
                for n, each in beliefs.items()
            }
            lookup = (
                {name: offered[name].to_numpy()[None] for name in offered} | draws
            ).__getitem__
            meets = (self._excess(lookup) == 0) & np.ones((_DRAWS, len(x)), bool)
            if seen_costs is None:
                return _coverage(x, taken, chance * meets.mean(axis=0), beliefs.values(), generator)
            if len(seen_costs):
                meets = meets * _improvements(
                    [aim.costs(lookup) for aim in self.aims], seen_costs, generator
                )
            if (worth := chance * meets.mean(axis=0)).max() > 0:
                return worth
        if seen_costs is None or len(seen_costs):
            return worth
        # No run and no draw meets the constraints, so the next best is to come nearer to them.
        nearest = self._excess(seen.__getitem__).min()
        with np.errstate(invalid="ignore"):
            gains = np.nan_to_num(nearest - self._excess(lookup), posinf=1.0).clip(0)
        return chance * np.broadcast_to(gains, meets.shape).mean(axis=0)

    def _beliefs(self, runs: pd.DataFrame, names: Iterable[str]) -> dict[str, Belief]:
        x = self.space.encode(runs)
        return {name: Belief(x, runs[name].to_numpy(float)) for name in names}

    def _smoothed(self, designs: pd.DataFrame, beliefs: dict[str, Belief]) -> pd.DataFrame:
        x = self.space.encode(designs)
        return designs.assign(
            **{n: each.draws(x, x[:0], np.zeros(1))[0] for n, each in beliefs.items()}
        )

    def judged(self, runs: pd.DataFrame) -> pd.DataFrame:
        """Return each design once. If runs are noisy, the results that count are the model's."""
        runs = runs[self.space.can_encode(runs)]
        if self.is_noisy and len(runs) > 1:
            runs = self._smoothed(
                runs, self._beliefs(self.ranked(runs).head(4 * _MOST_MODELLED), self.results)
            )
        return self.ranked(runs).drop_duplicates(self.space.names)

    def ranked(self, runs: pd.DataFrame) -> pd.DataFrame:
        """Return the runs from best to worst: those that meet the constraints, the front first."""
        if runs.empty or not self.aims:
            return runs
        costs, excess = self.costs(runs), self.excess(runs)
        return runs.iloc[np.lexsort([*costs.T[::-1], ~self.is_on_the_front(runs), excess])]

    def is_on_the_front(self, runs: pd.DataFrame) -> np.ndarray:
        """Say which runs meet the constraints, and are not beaten in every aim by one that does."""
        costs, rows = self.costs(runs), np.flatnonzero(self.excess(runs) == 0)
        rows = rows[np.lexsort(costs[rows].T[::-1])]
        return np.isin(np.arange(len(runs)), rows[pareto_front(costs[rows])])

    def costs(self, runs: pd.DataFrame) -> np.ndarray:
        """Return a column for each aim, signed so that lower is better."""
        return np.column_stack([aim.costs(runs.__getitem__) for aim in self.aims])

    def excess(self, runs: pd.DataFrame) -> np.ndarray:
        """Return how far each run is from meeting the constraints, and from the space."""
        return self._excess(runs.__getitem__) + ~self.space.holds(runs)

    def _excess(self, lookup: Lookup) -> np.ndarray:
        return sum((each.excess(lookup) for each in self.constraints), np.zeros(1))


def _novelty(x: np.ndarray, tried: np.ndarray) -> np.ndarray:
    return distances(x, tried).min(axis=1) if len(tried) else np.ones(len(x))


def _chance(x: np.ndarray, good: np.ndarray, bad: np.ndarray) -> np.ndarray:
    """Return the chance that each design runs, from a regression on +1 and −1."""
    if not len(bad):
        return np.ones(len(x))
    process = Process(np.vstack([good, bad]), np.repeat([1.0, -1.0], [len(good), len(bad)]))
    mean, deviation = process.predict(x, x[:0])
    # It is squared, since the best designs often seem to lie just where the runs fail.
    return ndtr(mean / np.sqrt(deviation**2 + process.noise)) ** 2


def _coverage(
    x: np.ndarray,
    taken: np.ndarray,
    wanted: np.ndarray,
    beliefs: Iterable[Belief],
    generator: np.random.Generator,
) -> np.ndarray:
    """Return how much each run would improve the models, where designs are `wanted`."""
    some, worth = generator.permutation(len(x))[:_MOST_COVERED], np.zeros(len(x))
    for belief in beliefs:
        worth[some] += wanted[some] * belief.process.gains(x[some], taken, wanted[some])
    return worth


def _improvements(
    costs: list[np.ndarray], seen: np.ndarray, generator: np.random.Generator
) -> np.ndarray:
    """Return what each draw of each design adds. `seen` has the costs of some runs."""
    front = seen[np.lexsort(seen.T[::-1])]
    front, margins, seen_margins = front[pareto_front(front)], [], []
    for own, column, best in zip(costs, seen.T, front.T, strict=True):
        # A positive cost improves by its ratio, so that a few slow designs do not set the scale.
        warp = (lambda values: np.log(values.clip(1e-300))) if column.min() > 0 else np.asarray
        own, column, best = (
            np.nan_to_num(warp(each), posinf=1e100, neginf=-1e100) for each in (own, column, best)
        )
        if len(costs) == 1:
            return (best[0] - own).clip(0)
        width = np.ptp(best) or np.ptp(column) or 1.0
        margins.append(((best.max() - own) / width + _BEYOND_THE_FRONT).clip(0, 10))
        seen_margins.append((best.max() - best[None]) / width + _BEYOND_THE_FRONT)
    directions = abs(generator.normal(size=(len(costs), _DRAWS, 1)))
    directions /= np.linalg.norm(directions, axis=0)
    reach, seen_reach = (
        np.minimum.reduce([margin / way for margin, way in zip(each, directions, strict=True)])
        for each in (margins, seen_margins)
    )
    return (reach ** len(costs) - seen_reach.max(axis=1, keepdims=True) ** len(costs)).clip(0)
