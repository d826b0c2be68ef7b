"""The fitted models inside a surrogate, which turn checked designs into predictions.

A predictor answers with an array of shape (targets, 3, designs). Along its second axis lie the
prediction, the low end of its interval, and the high end.
"""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
import pandas as pd
from joblib import delayed

from somebus_sim.experiments.priors.families import FamilyBaseline
from somebus_sim.experiments.priors.prior import Estimates
from somebus_sim.models.correction import Correction, Estimate
from somebus_sim.models.encoding import Encoding
from somebus_sim.models.intervals.conformal import DEFAULT_LEVEL, ConformalInterval
from somebus_sim.models.saving import records
from somebus_sim.models.saving.frozen import Frozen
from somebus_sim.support.running.runner import threads_for

_BLOCK_ROWS = 20_000  # a thread's task; this bounds the memory
_MAX_UTILIZATION = 1.5  # further beyond saturation, a run is no more certain to fail


@records.stored_form("failure clues")
@dataclass(frozen=True)
class FailureClues:
    """What a prior's estimate of one target tells the model of failure, as further inputs.

    They are whether the estimate is missing, the utilization, and perhaps the estimate itself.

    Attributes:
        target: The target's name.
        greatest: The greatest estimate in training, which also stands in for a missing one. It is
            `None` if the estimates were of no use for the target.
        input_range: The least and the greatest value in training of each encoded input, if the
            prior knows the utilization. Outside them, a utilization below 1 carries the trend.
    """

    target: str
    greatest: float | None
    input_range: np.ndarray | None = None

    @classmethod
    def learn(
        cls, x: np.ndarray, succeeded: Estimates, failed: Estimates, trusted: list[str]
    ) -> Self | None:
        """Return the clues of a `trusted` target, or else of one whose estimates ever lack.

        `x` has the encoded inputs of all the runs.
        """
        if trusted:
            target = trusted[0]
            values = np.append(succeeded[target].values, failed[target].values)
            input_range = None
            if succeeded[target].utilization is not None:
                input_range = np.array([x.min(axis=0), x.max(axis=0)])
            return cls(target, float(np.nanmax(values)), input_range)
        for target, estimate in failed.items():
            if estimate.is_lacking.any():
                return cls(target, greatest=None)
        return None

    def added_to(self, x: np.ndarray, estimates: Estimates) -> np.ndarray:
        """Return the encoded inputs `x`, followed by the clues."""
        values, utilization = estimates[self.target]
        if self.input_range is not None:
            is_lacking = estimates[self.target].is_lacking
            x = np.where(is_lacking[:, None], x, x.clip(*self.input_range))
        clues = [np.isnan(values)]
        if utilization is not None:
            clues.append(np.fmin(utilization, _MAX_UTILIZATION))
        if self.greatest is not None:
            clues.append(np.fmin(values, self.greatest))
        return np.column_stack([x, *clues])


@dataclass(frozen=True)
class Learned:
    """A fitted model for each target, with its prediction intervals.

    Attributes:
        encoding: How the designs' columns become the models' inputs.
        feasibility: If some runs failed, the model of the probability that one succeeds.
        corrections: With a prior, how each target's model corrects it, or `None` for one that
            learned the target itself.
        clues: What the prior tells `feasibility`, if anything.
    """

    encoding: Encoding
    models: list[Frozen]
    intervals: list[ConformalInterval]
    feasibility: Frozen | None = None
    corrections: list[Correction | None] = field(default_factory=list)
    clues: FailureClues | None = None

    def predict(
        self,
        designs: pd.DataFrame,
        level: float = DEFAULT_LEVEL,
        novelty: np.ndarray | None = None,
        estimates: Sequence[Estimate | None] = (),
    ) -> np.ndarray:
        """Return the predictions and their intervals, shape (targets, 3, designs).

        `ConformalInterval.predict` explains `level` and `novelty`. `estimates` has the prior's for
        each target that has a correction.
        """
        x = self.encoding.encode(designs)
        novelties = np.zeros(len(x)) if novelty is None else novelty
        answers = np.empty((len(self.models), 3, len(x)))

        def answer(target: int, rows: np.ndarray) -> None:
            model = self.models[target]
            interval = self.intervals[target]
            correction = self.corrections[target] if self.corrections else None
            if correction is None:
                band = interval.predict(model, x[rows], level, novelties[rows])
            else:
                estimate = estimates[target]
                assert estimate is not None
                baseline = correction.baseline(x[rows], estimate.take(rows))
                inputs = np.hstack([x[rows], baseline.features])
                residuals = interval.predict(model, inputs, level, novelties[rows])
                at_edge = interval.at_edge(model, inputs, residuals, level, novelties[rows])
                band = baseline.restore(residuals, level, at_edge)
            answers[target][:, rows] = [band.middle, band.low, band.high]

        blocks = np.array_split(np.arange(len(x)), 1 + len(x) // _BLOCK_ROWS)
        tasks = itertools.product(range(len(self.models)), blocks)
        run_on_threads = threads_for(len(x))
        run_on_threads(delayed(answer)(target, rows) for target, rows in tasks)
        return answers

    def only(self, targets: list[int]) -> Self:
        """Return the predictor of just the targets with these indices."""
        models = [self.models[target] for target in targets]
        intervals = [self.intervals[target] for target in targets]
        corrections = [self.corrections[target] for target in targets if self.corrections]
        return replace(self, models=models, intervals=intervals, corrections=corrections)

    def to_record(self) -> dict[str, Any]:
        """Return the plain values and arrays that a model file holds. The keys are its format."""
        return {
            "categories": self.encoding.categories,
            "models": records.to_record(self.models),
            "spreads": [interval.to_record() for interval in self.intervals],
            "chance": records.to_record(self.feasibility),
            "corrections": records.to_record(self.corrections),
            "clues": records.to_record(self.clues),
        }

    @classmethod
    def from_record(cls, record: dict[str, Any]) -> Self:
        """Rebuild the predictor from what `to_record` returned."""
        return cls(
            encoding=Encoding(record["categories"]),
            models=records.from_record(record["models"]),
            intervals=[ConformalInterval.from_record(each) for each in record["spreads"]],
            feasibility=records.from_record(record.get("chance")),  # format 1 has none
            corrections=records.from_record(record.get("corrections", [])),  # since format 3
            clues=records.from_record(record.get("clues")),
        )


@dataclass(frozen=True)
class Pretrained:
    """The pretrained surrogate: a `Learned` correction of the theory for each family of designs.

    A `Correction` serves any table. This serves only the SOME-Bus, whose thousands of runs allow
    separate models of each topology, pattern and mode, on the inputs of a `FamilyBaseline`.
    """

    families: dict[str, Learned]

    def predict(self, designs: pd.DataFrame, level: float = DEFAULT_LEVEL) -> np.ndarray:
        """Return the predictions and their intervals, shape (targets, 3, designs)."""
        baseline = FamilyBaseline.of(designs)
        residuals = np.empty((len(baseline.values), 3, len(designs)))
        for family, rows in baseline.families.items():
            features = baseline.features.iloc[rows]
            residuals[..., rows] = self.families[family].predict(features, level)
        return baseline.restore(residuals)

    def to_record(self) -> dict[str, Any]:
        """Return what a model file holds."""
        return {"families": {name: each.to_record() for name, each in self.families.items()}}


def predictor_from(record: dict[str, Any]) -> Learned | Pretrained:
    """Undo the `to_record` of either kind of predictor."""
    if "families" not in record:
        return Learned.from_record(record)
    families = {name: Learned.from_record(each) for name, each in record["families"].items()}
    return Pretrained(families)
