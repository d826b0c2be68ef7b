"""What the runs so far say of a result, by Gaussian processes that are quick to fit to few runs."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import ndtr

from somebus_sim.experiments.search.acquisition.picking import Uncertainty
from somebus_sim.models.gp.kernels import DotProduct, Matern, input_crowding
from somebus_sim.models.gp.observations import Observations
from somebus_sim.models.gp.posterior import Posterior
from somebus_sim.models.gp.process import GaussianProcess

MAX_MODELLED_RUNS = 250  # this keeps a choice quick, since a process takes time in its size cubed

# The priors' means, for standardized values in the unit cube. They expect a smooth function that is
# observed almost exactly, since a few runs cannot show more than that.
_LENGTH_SCALE = np.exp(0.3)
_TREND_VARIANCE = 8 * np.exp(-1)  # of all the inputs together
_NOISE_VARIANCE = np.exp(-6)
_FITTING_STEPS = 25
# Over continuous ranges an optimum may lie in a narrow basin, which so smooth a function would not
# have. The length scale is then this times the root of the inputs (Hvarfner and others, 2024).
_BASIN_LENGTH_SCALE = 0.25
_BASIN_TREND_SHARE = 0.1  # a trend would mostly send the search into the corners
# The runs gather where the values are good, so their mean is too good a guess for other places.
# The guess is this quantile of their costs instead (De Ath, Fieldsend and Everson, 2020).
_UNEXPLORED_QUANTILE = 0.9

_LOGARITHM_BONUS = 3.0  # in log evidence: the logarithm stays unless another is clearly better
_ESTIMATE_BONUS = 3.0  # likewise for a prior's estimate that has never missed; see `_trust`
_USUAL_MISS = 0.2  # of the estimates' own deviation; a prior is expected to miss by so much
_BASIN_DEPTH = 0.3  # of the distance from the best value to the median; see `_basin_logarithm`
_FEWEST_WITHOUT_ESTIMATE = 3  # fewer runs cannot speak against an estimate
_ROUNDING = 1e-9  # estimates that differ by less than this share are all the same
_TINY = 1e-300
_MAX_EXPONENT = 200  # keeps a draw finite
_LEAST_DRAW = 0.01  # of a positive result's least value so far; keeps its draws positive


Locate = Callable[[pd.DataFrame], np.ndarray]
"""Gives the points of some designs, in or near the unit cube."""


def estimate_column(result: str) -> str:
    """Return the column in which a table of designs holds a prior's estimate of a result."""
    return f"<estimate of {result}>"


class _Transform(NamedTuple):
    """A monotonic transform of a result, its inverse, and the logarithm of its derivative."""

    forward: Callable[[np.ndarray], np.ndarray]
    inverse: Callable[[np.ndarray], np.ndarray]
    log_derivative: Callable[[np.ndarray], np.ndarray]


_IDENTITY = _Transform(forward=np.asarray, inverse=np.asarray, log_derivative=np.zeros_like)
_LOGARITHM = _Transform(
    forward=np.log,
    inverse=lambda z: np.exp(z.clip(-_MAX_EXPONENT, _MAX_EXPONENT)),
    log_derivative=lambda y: -np.log(y),
)
_RECIPROCAL = _Transform(
    forward=lambda y: -1 / y,
    inverse=lambda z: -1 / z.clip(max=-1e-100),
    log_derivative=lambda y: -2 * np.log(y),
)


def _basin_logarithm(y: np.ndarray, sign: int) -> _Transform:
    """Return the logarithm of the distance from a bound a little beyond the best value so far.

    It spreads out the good values and compresses the poor ones, whatever the result's sign and
    offset. `sign` is 1 if low values are good, and −1 if high ones are.
    """
    costs = sign * y
    bound = costs.min() - _BASIN_DEPTH * (np.median(costs) - costs.min())
    return _Transform(
        forward=lambda y: sign * np.log(sign * y - bound),
        inverse=lambda z: sign * (bound + _LOGARITHM.inverse(sign * z)),
        log_derivative=lambda y: -np.log(sign * y - bound),
    )


@dataclass(frozen=True)
class _View:
    """One way to model a result: on some scale, and perhaps as a correction to an estimate.

    Attributes:
        bonus: The log evidence that this view is given from the start.
        column: The column of a prior's estimate, or `None`. The process then learns the difference
            from it, and has it as a further input, so that it can also learn to undo it.
        estimates: Typical estimates, on the scale of the transform.
    """

    transform: _Transform
    bonus: float = 0.0
    column: str | None = None
    estimates: np.ndarray | None = None

    def baseline(self, designs: pd.DataFrame) -> np.ndarray:
        """Return the transformed estimates, or zeros."""
        if self.column is None:
            return np.zeros(len(designs))
        values = designs[self.column].to_numpy(float)
        if self.transform is _LOGARITHM:
            values = values.clip(_TINY)
        return self.transform.forward(values)

    def inputs(self, designs: pd.DataFrame, points: np.ndarray) -> np.ndarray:
        """Return the process's inputs for the designs that have these points."""
        if self.estimates is None:
            return points
        scaled = (self.baseline(designs) - self.estimates.min()) / np.ptp(self.estimates)
        return np.column_stack([points, scaled])

    def observations(self, runs: pd.DataFrame, points: np.ndarray, y: np.ndarray) -> Observations:
        """Return what the process learns from some runs."""
        values = self.transform.forward(y) - self.baseline(runs)
        data = Observations.of(self.inputs(runs, points), values)
        if self.estimates is None:
            return data
        # The first few misses may agree by chance, so the expected one counts as a further run.
        scale = np.sqrt(values.var() + (_USUAL_MISS * self.estimates.std()) ** 2 / len(y))
        return replace(data, y=(values - data.offset) / scale, scale=scale)


def _views(
    runs: pd.DataFrame, y: np.ndarray, sign: int, estimates: pd.Series | None
) -> list[_View]:
    """Return the ways in which a result may be modelled, whose values in these runs are `y`."""
    is_positive = y.min() > 0
    views = []
    if is_positive:
        views += [_View(_LOGARITHM, _LOGARITHM_BONUS), _View(_RECIPROCAL)]
    views.append(_View(_IDENTITY))
    if sign and np.median(sign * y) > (sign * y).min():
        views.append(_View(_basin_logarithm(y, sign)))
    if estimates is None or np.ptp(estimates) <= _ROUNDING * abs(estimates).max():
        return views

    values = estimates.to_numpy(float)
    column = str(estimates.name)
    if is_positive and values.min() > 0:
        correction = _View(_LOGARITHM, _LOGARITHM_BONUS, column, np.log(values))
    else:
        correction = _View(_IDENTITY, 0.0, column, values)
    if len(y) < _FEWEST_WITHOUT_ESTIMATE:
        return [correction]
    bonus = correction.bonus + _ESTIMATE_BONUS * _trust(correction, runs, y)
    return [*views, replace(correction, bonus=bonus)]


def _trust(view: _View, runs: pd.DataFrame, y: np.ndarray) -> float:
    """Return 1 if a prior's estimates have never missed, and down to −1 if they are mere noise.

    The evidence alone cannot tell. A search's runs gather where they differ little, so they hide
    how much a good prior explains elsewhere. Their misses are therefore compared with how much the
    estimates vary over the whole space.
    """
    assert view.estimates is not None
    misses = view.transform.forward(y) - view.baseline(runs)
    return max(1 - misses.var() / view.estimates.var(), -1.0)


class ResultPosterior:
    """A Gaussian process of one result, in whichever view of it has the greatest evidence.

    The views are the result itself, its logarithm, its reciprocal and, with a prior, its ratio to
    the estimate. In the methods, `spent` are the runs that have failed or have not ended. They have
    no value, but there is less to learn near them.

    Args:
        locate: It gives the designs' points.
        runs: The designs that have been run, with their results.
        name: The result.
        sign: For the objective of a search over continuous ranges, 1 to minimize it and −1 to
            maximize it. There is then a further view, which is most precise near the best value.
        is_global: With a `sign`, whether the runs are those of the whole space, where the result
            may have several basins, and not those of one trust region.
        estimates: With a prior, its column of estimates for designs all over the space. Every
            table of designs must then have that column.
    """

    def __init__(
        self,
        locate: Locate,
        runs: pd.DataFrame,
        name: str,
        sign: int = 0,
        is_global: bool = False,
        estimates: pd.Series | None = None,
    ) -> None:
        y = runs[name].to_numpy(float)
        points = locate(runs)
        views = _views(runs, y, sign, estimates)
        posteriors = []
        evidences = []
        for view in views:
            data = view.observations(runs, points, y)
            has_basins = sign != 0 and is_global and view.column is None
            if has_basins:
                data = _expecting_the_worst(data, sign)
            posterior, log_evidence = _fit(data, has_basins)
            posteriors.append(posterior)
            evidences.append(log_evidence + view.transform.log_derivative(y).sum() + view.bonus)
        best = int(np.argmax(evidences))
        self._locate = locate
        self._posterior = posteriors[best]
        self._view = views[best]
        self._least = _LEAST_DRAW * y.min() if y.min() > 0 else -np.inf

    def median(self, designs: pd.DataFrame) -> np.ndarray:
        """Return the typical result of each design."""
        return self._restored(designs, self._posterior.mean(self._inputs(designs)))

    def draws(self, designs: pd.DataFrame, spent: pd.DataFrame, normals: np.ndarray) -> np.ndarray:
        """Return each design's result for each standard normal number: (normals, designs)."""
        mean, deviation = self._after(spent).predict(self._inputs(designs))
        return self._restored(designs, mean + normals[:, None] * deviation)

    def uncertainty(
        self, designs: pd.DataFrame, spent: pd.DataFrame, weights: np.ndarray
    ) -> Uncertainty:
        """Return the covariance between the designs, standardized so that results count alike."""
        posterior = self._after(spent)
        covariance = posterior.covariance(self._inputs(designs)) / posterior.data.scale**2
        return Uncertainty(covariance, posterior.process.noise, weights)

    def _after(self, spent: pd.DataFrame) -> Posterior:
        return self._posterior.with_pending(self._inputs(spent)) if len(spent) else self._posterior

    def _inputs(self, designs: pd.DataFrame) -> np.ndarray:
        return self._view.inputs(designs, self._locate(designs))

    def _restored(self, designs: pd.DataFrame, learned: np.ndarray) -> np.ndarray:
        transformed = learned + self._view.baseline(designs)
        return self._view.transform.inverse(transformed).clip(self._least)


def success_model(succeeded: np.ndarray, failed: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
    """Return a function that gives the probability that a run at each point succeeds.

    It is a regression on +1 at the points of the runs that `succeeded`, and −1 at the others.
    """
    if not len(failed):
        return lambda x: np.ones(len(x))
    labels = np.repeat([1.0, -1.0], [len(succeeded), len(failed)])
    posterior, _ = _fit(Observations.of(np.vstack([succeeded, failed]), labels))

    def probabilities(x: np.ndarray) -> np.ndarray:
        mean, deviation = posterior.predict(x)
        return ndtr(mean / np.sqrt(deviation**2 + posterior.process.noise))

    return probabilities


def _expecting_the_worst(data: Observations, sign: int) -> Observations:
    """Return the same observations, for a process whose mean is one of the poorer values."""
    mean = sign * np.quantile(sign * data.y, _UNEXPLORED_QUANTILE)
    return replace(data, y=data.y - mean, offset=data.offset + data.scale * mean)


def _fit(data: Observations, has_basins: bool = False) -> tuple[Posterior, float]:
    """Fit a Matérn kernel and a linear trend. Return the posterior and its log evidence."""
    inputs = data.x.shape[1]
    length_scale = _LENGTH_SCALE * np.sqrt(input_crowding(inputs))
    trend_variance = _TREND_VARIANCE / inputs
    if has_basins:
        length_scale = _BASIN_LENGTH_SCALE * np.sqrt(inputs)
        trend_variance *= _BASIN_TREND_SHARE
    curve = Matern(np.full(inputs, length_scale), prior_variance=1)
    trend = DotProduct(trend_variance, prior_variance=2)
    prior = GaussianProcess(curve + trend, _NOISE_VARIANCE, noise_prior_variance=6)
    fitted = prior.fit(data, _FITTING_STEPS)
    return Posterior(fitted, data), prior.log_evidence(fitted, data)
