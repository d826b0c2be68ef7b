"""Fit the models that `auto` blends, and predict held-out rows with each of them."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from somebus_sim.models.auto import learners, processes
from somebus_sim.models.auto.blending import Member, prediction_floor
from somebus_sim.models.auto.scales import Scale, scales_for
from somebus_sim.models.auto.warping import learn_warp
from somebus_sim.models.gp.observations import Observations
from somebus_sim.models.saving.frozen import Frozen
from somebus_sim.models.saving.transforms import Warped

PROCESS_ROWS = 2500  # the most designs that a Gaussian process takes; more make a table large
_ROWS_PER_INPUT = 6  # with fewer, the length scales overfit
_FEWEST_FOR_FOREST = 10  # one for each of its folds
_FEWEST_FOR_BOOSTING = 300  # with fewer, it is hardly ever given any weight
_FOLDS = 5
_HELD_OUT_SHARE = 0.15  # of a large table
_MAX_HELD_OUT = 5000
# Leave-one-out errors are too small if the hyperparameters saw every row: by about this share,
# times the number of inputs for each row.
_HYPERPARAMETER_OPTIMISM = 3.0
_NETWORK_VIEWS = 2  # networks are too slow to be trained on the reciprocal as well


@dataclass(frozen=True)
class Sample:
    """Training data in which repeated rows are merged. Each distinct row is called a design.

    Attributes:
        x: The designs, shape (designs, inputs).
        y: The mean target of each design, shape (designs,).
        repeats: The number of rows merged into each design, shape (designs,). If the rows had
            weights, it is their sum.
        is_weighted: Whether they had.
    """

    x: np.ndarray
    y: np.ndarray
    repeats: np.ndarray
    is_weighted: bool = False

    @property
    def weights(self) -> np.ndarray | None:
        """The weights for the members that, unlike a Gaussian process, do not model the noise."""
        return self.repeats if self.is_weighted else None

    def take(self, rows: np.ndarray) -> "Sample":
        """Return the designs at the indices `rows`."""
        return Sample(self.x[rows], self.y[rows], self.repeats[rows], self.is_weighted)

    def observations(self) -> Observations:
        """Return the sample as a Gaussian process takes it."""
        return Observations.of(self.x, self.y, noise_factors=1 / self.repeats)


@dataclass(frozen=True)
class _View:
    """The sample with its target on some `scale`, and its inputs in the `warp` that suits that."""

    sample: Sample
    warp: Warped
    scale: Scale

    def member(self, model: Frozen, held_out: np.ndarray, optimism: float = 1.0) -> Member:
        """Return a model of this view as a member that works in the table's own units."""
        model, held_out = self.scale.restore(replace(self.warp, inner=model), held_out)
        return Member(model, held_out, optimism)


class Members:
    """Fits the candidate members of a blend to one sample.

    A sample of up to `PROCESS_ROWS` designs is cross-validated. A larger one has a single set of
    designs held out.

    Attributes:
        tested: The indices of the designs that get held-out predictions.
    """

    def __init__(self, sample: Sample, seed: int, robust: bool, hardware: dict[str, Any]) -> None:
        self._sample = sample
        self._seed = seed
        self._robust = robust
        self._hardware = hardware

        rows, inputs = sample.x.shape
        self._is_large = rows > PROCESS_ROWS
        self._has_enough_rows = rows >= _ROWS_PER_INPUT * inputs
        order = np.random.default_rng(seed).permutation(rows)
        if self._is_large:
            held_out = min(round(_HELD_OUT_SHARE * rows), _MAX_HELD_OUT)
            self.tested = order[:held_out]
            self._training_rows = order[held_out:]
        else:
            self.tested = np.arange(rows)
            self._training_rows = order

    def fit(self, trees: bool, is_relative: bool) -> list[Member]:
        """Fit the cheap kinds of model on every scale of the target, and the others on one."""
        views = [self._view(scale) for scale in scales_for(self._sample.y, is_relative)]
        members = []
        errors = []
        for view in views:
            members += self._main_processes(view)
            errors.append(self._mean_error(members[-1], is_relative))
        members += [self._validated(view, learners.fit_ridge) for view in views]

        if self._has_enough_rows and not self._is_large:
            members += self._flexible_processes(views[np.argmin(errors)])
        if trees:
            members += self._trees(views[0])
        if self._is_large and learners.network_suits(self._sample.x.shape[1]):
            fit = partial(learners.fit_network, seed=self._seed, hardware=self._hardware)
            members += [self._validated(view, fit) for view in views[:_NETWORK_VIEWS]]
        return members

    def _view(self, scale: Scale) -> _View:
        x = self._sample.x
        rows = self._training_rows
        weights = self._sample.take(rows).weights
        warp = learn_warp(x[rows], scale.values[rows], np.random.default_rng(self._seed), weights)
        return _View(replace(self._sample, x=warp.apply(x), y=scale.values), warp, scale)

    def _mean_error(self, member: Member, is_relative: bool) -> float:
        actual = self._sample.y[self.tested]
        if not is_relative:
            return abs(member.held_out - actual).mean()
        predicted = member.held_out.clip(prediction_floor(actual, is_relative))
        return abs(np.log(predicted / actual)).mean()

    def _main_processes(self, view: _View) -> list[Member]:
        generator = np.random.default_rng(self._seed)
        sample = view.sample
        if self._is_large:
            data = sample.take(self._training_rows[:PROCESS_ROWS]).observations()
            models = [fit.model for fit in processes.fit_main(data, generator, self._robust)]
            return [view.member(model, model.predict(sample.x[self.tested])) for model in models]
        if not self._has_enough_rows:
            return [view.member(*processes.fit_main_by_folds(sample.observations(), generator))]
        rows, inputs = sample.x.shape
        optimism = 1 + _HYPERPARAMETER_OPTIMISM * inputs / rows
        fits = processes.fit_main(sample.observations(), generator, self._robust)
        return [view.member(fit.model, fit.left_out, optimism) for fit in fits]

    def _flexible_processes(self, view: _View) -> list[Member]:
        generator = np.random.default_rng(self._seed)
        data = view.sample.observations()
        anova = processes.fit_anova(data, generator)
        projected = processes.fit_projected(data, generator)
        return [view.member(*anova), view.member(*projected)]

    def _trees(self, view: _View) -> list[Member]:
        sample = view.sample
        members = []
        if not self._is_large and len(sample.y) >= _FEWEST_FOR_FOREST:
            forest = learners.fit_extra_trees(sample.x, sample.y, sample.weights, self._seed)
            members.append(view.member(*forest))
        if self._is_large or len(sample.y) >= _FEWEST_FOR_BOOSTING:
            fit = partial(learners.fit_boosting, seed=self._seed, is_large=self._is_large)
            members.append(self._validated(view, fit))
        return members

    def _validated(self, view: _View, fit: Callable[..., Frozen]) -> Member:
        """Fit one model, and pair it with its held-out or cross-validated predictions."""
        x = view.sample.x
        y = view.sample.y
        rows = self._training_rows

        def fit_to(sample: Sample) -> Frozen:
            return fit(sample.x, sample.y, sample.weights)

        if self._is_large:
            model = fit_to(view.sample.take(rows))
            return view.member(model, model.predict(x[self.tested]).ravel())
        predicted = np.empty(len(y))
        for fold in np.array_split(rows, min(_FOLDS, len(rows))):
            others = np.setdiff1d(rows, fold)
            predicted[fold] = fit_to(view.sample.take(others)).predict(x[fold])
        return view.member(fit_to(view.sample), predicted)
