"""Learn a target as a correction to a cheap estimate of it, such as a theory's.

This is the autoregressive model of Kennedy and O'Hagan (2000): the target, or its logarithm, is a
multiple of the estimate plus a residual, and any model can learn that residual. The multiple is
called the trust. It is 1, or fitted, or else the estimate is left out, whichever gives a Gaussian
process of the residuals the greatest evidence.

A theory tends to be close for most designs and far off for a few, as near saturation. The inverse
hyperbolic sine compresses those few residuals, so that they do not pull at all the others.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
from scipy.special import ndtri

from somebus_sim.models.gp.kernels import Matern, input_crowding
from somebus_sim.models.gp.observations import Observations
from somebus_sim.models.gp.posterior import Posterior
from somebus_sim.models.gp.process import GaussianProcess
from somebus_sim.models.hardware import one_thread
from somebus_sim.models.intervals.curves import Band
from somebus_sim.models.saving.blends import Blend
from somebus_sim.models.saving.cube import UnitCube
from somebus_sim.models.saving.frozen import Frozen, KernelSum
from somebus_sim.models.saving.records import stored_form

FEWEST_ESTIMATES = 5  # fewer cannot show whether they are of use
_MAX_ROWS = 200  # a process takes time in the cube of its rows, and so many settle the choice
_FITTING_STEPS = 25
_LENGTH_SCALE = 2.0  # in the unit cube; a residual is expected to be smooth
_NOISE_VARIANCE = 0.02  # of standardized residuals
# The log evidence by which an estimate must beat having none. A fitted trust can be lucky.
_MARGIN_OF_FULL_TRUST = 2.0
_MARGIN_OF_FITTED_TRUST = 6.0
_SHIFT = 0.02  # of the median positive value; it is added so that 0 has a logarithm
_LEAST_SHARE = 1e-3  # of the least estimate in training; a later one of 0 needs a logarithm too
_LINEAR_DEVIATIONS = 2.0  # within so many median deviations, a residual is hardly compressed
_LEAST_SPREAD = 0.05  # of the mean deviation; the median one is 0 if most estimates are exact
_REACH = 1.0  # in compressed units, over which the slope of their inverse grows at most e times
_MAX_LOG = 230.0  # against overflow


class Estimate(NamedTuple):
    """What a prior says of one target for some designs.

    Attributes:
        values: The estimates, shape (rows,). Where the prior failed or saturated they are NaN.
        utilization: How busy each design's bottleneck is, if the prior knows. A theory's error
            depends on that more than on anything else.
    """

    values: np.ndarray
    utilization: np.ndarray | None = None

    @property
    def is_saturated(self) -> np.ndarray:
        """For which designs the prior finds the bottleneck full."""
        if self.utilization is None:
            return np.zeros(len(self.values), bool)
        return self.utilization >= 1

    @property
    def is_lacking(self) -> np.ndarray:
        """For which designs the prior fails or saturates."""
        return np.isnan(self.values) | self.is_saturated

    def take(self, rows: np.ndarray) -> "Estimate":
        """Return the estimates of some rows."""
        if self.utilization is None:
            return Estimate(self.values[rows])
        return Estimate(self.values[rows], self.utilization[rows])


@stored_form("axis")
@dataclass(frozen=True)
class Axis:
    """A linear scale, or a logarithmic one on which `shift` is added first.

    Attributes:
        least: The least value whose logarithm is taken, after the shift.
    """

    is_logarithmic: bool
    shift: float = 0.0
    least: float = 0.0

    @classmethod
    def logarithmic(cls, values: np.ndarray) -> Self:
        """Return the logarithmic scale for some values, or the linear one if they have none."""
        if values.min() < 0 or values.max() == 0:
            return cls(is_logarithmic=False)
        shift = 0.0 if values.min() > 0 else _SHIFT * float(np.median(values[values > 0]))
        return cls(True, shift, _LEAST_SHARE * float(values.min() + shift))

    def forward(self, values: np.ndarray) -> np.ndarray:
        """Return the values on this scale."""
        if not self.is_logarithmic:
            return values
        return np.log(np.maximum(values + self.shift, self.least))

    def inverse(self, scaled: np.ndarray) -> np.ndarray:
        """Undo `forward`."""
        if not self.is_logarithmic:
            return scaled
        return np.exp(scaled.clip(max=_MAX_LOG)) - self.shift

    def log_derivative(self, values: np.ndarray) -> np.ndarray:
        """Return the logarithm of the slope of `forward`."""
        return -self.forward(values) if self.is_logarithmic else np.zeros(len(values))


@stored_form("compression")
@dataclass(frozen=True)
class Compression:
    """The inverse hyperbolic sine of a residual's distance from the `centre`, in `spread`s.

    Attributes:
        extent: The least and the greatest compressed residual in training.
    """

    centre: float
    spread: float
    extent: np.ndarray

    @classmethod
    def learn(cls, residuals: np.ndarray) -> Self:
        """Return the compression that leaves the typical residuals nearly as they are."""
        centre = float(np.median(residuals))
        deviations = abs(residuals - centre)
        rounding = 1e-9 * (abs(centre) or 1)
        spread = max(_LINEAR_DEVIATIONS * np.median(deviations), _LEAST_SPREAD * deviations.mean())
        spread = max(float(spread), rounding)
        compressed = np.arcsinh((residuals - centre) / spread)
        return cls(centre, spread, np.array([compressed.min(), compressed.max()]))

    def forward(self, residuals: np.ndarray) -> np.ndarray:
        """Return the compressed residuals."""
        return np.arcsinh((residuals - self.centre) / self.spread)

    def inverse(self, compressed: np.ndarray, at_edge: np.ndarray | None = None) -> np.ndarray:
        """Undo `forward`. Beyond the `extent` it goes on as its tangent, so as not to explode.

        It does the same far from `at_edge`, the values at the edge of the training ranges. A
        correction that grows gently outside them would otherwise be expanded exponentially.
        """
        inside = compressed
        if at_edge is not None:
            inside = inside.clip(at_edge - _REACH, at_edge + _REACH)
        inside = inside.clip(*self.extent)
        distance = np.sinh(inside) + np.cosh(inside) * (compressed - inside)
        return self.centre + self.spread * distance

    def log_derivative(self, residuals: np.ndarray) -> np.ndarray:
        """Return the logarithm of the slope of `forward`."""
        return -np.log(np.hypot(self.spread, residuals - self.centre))


@stored_form("correction")
@dataclass(frozen=True)
class Correction:
    """How a target is split into a prior's estimate, and a residual for a model to learn.

    Attributes:
        target_axis: The scale of the target.
        estimate_axis: The scale of the estimate.
        trust: The multiple of the scaled estimate that is taken off the scaled target.
        compression: What turns the rest into the residual.
        stand_in: A model of the scaled estimate, for the designs that have none.
        stand_in_offset: How far the scaled target typically lies above such a design's baseline.
        stand_in_error: The standard deviation of that distance.
        feature_range: The least and the greatest value in training of each further input that the
            prior gives the model, shape (2, features).
    """

    target_axis: Axis
    estimate_axis: Axis
    trust: float
    compression: Compression
    stand_in: Frozen
    stand_in_offset: float
    stand_in_error: float
    feature_range: np.ndarray

    @classmethod
    def learn(
        cls, x: np.ndarray, y: np.ndarray, estimate: Estimate, is_relative: bool, seed: int
    ) -> Self | None:
        """Return the correction for some training rows, or `None` if the estimate is of no use.

        `x` has shape (rows, inputs) and `y` has shape (rows,). `is_relative` says whether the
        relative error is the one that matters.
        """
        is_known = np.isfinite(estimate.values)
        if is_known.sum() < FEWEST_ESTIMATES:
            return None
        rows = np.random.default_rng(seed).permutation(np.flatnonzero(is_known))[:_MAX_ROWS]
        cube = UnitCube.learn(x)
        points = cube.apply(x[rows])

        splits: list[_Split] = []
        for target_axis in _target_axes(y, is_relative):
            estimate_axis = Axis(is_logarithmic=False)
            if target_axis.is_logarithmic:
                estimate_axis = Axis.logarithmic(estimate.values[is_known])
            splits += _splits(points, y[rows], estimate.values[rows], target_axis, estimate_axis)
        split = max(splits, key=lambda each: each.score)
        if split.trust == 0:
            return None

        scaled_y = split.target_axis.forward(y)
        scaled = split.estimate_axis.forward(estimate.values)
        compression = Compression.learn((scaled_y - split.trust * scaled)[is_known])
        stand_in = Blend(cube, [_frozen_mean(points, scaled[rows])], np.ones(1))
        misses = scaled_y[~is_known] - split.trust * stand_in.predict(x[~is_known])
        offset, error = _offset_and_error(misses - compression.centre, float(scaled_y.std()))
        # The runs without an estimate may have the most extreme residuals.
        seen = np.append(compression.extent, compression.forward(misses - offset))
        compression = replace(compression, extent=np.array([seen.min(), seen.max()]))
        features = _features(np.where(is_known, scaled, stand_in.predict(x)), estimate)
        return cls(
            target_axis=split.target_axis,
            estimate_axis=split.estimate_axis,
            trust=split.trust,
            compression=compression,
            stand_in=stand_in,
            stand_in_offset=offset,
            stand_in_error=error,
            feature_range=np.array([features.min(axis=0), features.max(axis=0)]),
        )

    def baseline(self, x: np.ndarray, estimate: Estimate) -> "Baseline":
        """Return the baseline of the designs with the inputs `x` and this estimate."""
        is_missing = ~np.isfinite(estimate.values)
        scaled = self.estimate_axis.forward(estimate.values).copy()
        if is_missing.any():
            scaled[is_missing] = self.stand_in.predict(x[is_missing])
        values = self.trust * scaled + np.where(is_missing, self.stand_in_offset, 0)

        # The prior itself carries the trend, so a model does not extrapolate in these inputs.
        least, greatest = self.feature_range
        features = _features(scaled, estimate).clip(least, greatest)
        return Baseline(self, values, is_missing, features[:, least < greatest])


@dataclass(frozen=True)
class Baseline:
    """The part of a target that a prior explains, for some designs.

    Attributes:
        values: That part, on the target's axis, shape (rows,).
        is_missing: For which designs the prior had no estimate.
        features: Further inputs for the model of the residuals, shape (rows, features).
    """

    correction: Correction
    values: np.ndarray
    is_missing: np.ndarray
    features: np.ndarray

    def take(self, rows: np.ndarray) -> "Baseline":
        """Return the baseline of some rows."""
        return Baseline(
            self.correction, self.values[rows], self.is_missing[rows], self.features[rows]
        )

    def residuals(self, y: np.ndarray) -> np.ndarray:
        """Return what a model must learn of the targets `y`."""
        scaled = self.correction.target_axis.forward(y)
        return self.correction.compression.forward(scaled - self.values)

    def targets(self, residuals: np.ndarray) -> np.ndarray:
        """Undo `residuals`."""
        scaled = self.values + self.correction.compression.inverse(residuals)
        return self.correction.target_axis.inverse(scaled)

    def restore(self, residuals: Band, level: float, at_edge: Band | None = None) -> Band:
        """Turn a model's predictions, with intervals of this level, into the target's units.

        `at_edge` has the same for the nearest designs within the training ranges.
        """
        correction = self.correction
        low, middle, high = map(correction.compression.inverse, residuals, at_edge or residuals)
        half_width = ndtri((1 + level) / 2) * correction.stand_in_error
        unknown = np.where(self.is_missing, half_width, 0)
        low = middle - np.hypot(middle - low, unknown)
        high = middle + np.hypot(high - middle, unknown)
        return Band(*correction.target_axis.inverse(self.values + np.array([low, middle, high])))


def fold_baselines(
    x: np.ndarray,
    y: np.ndarray,
    estimate: Estimate,
    is_tested: np.ndarray,
    is_relative: bool,
    seed: int,
) -> tuple[Baseline, Baseline] | None:
    """Return a fold's baselines for its training and its test rows, if it trusts the estimate.

    Only the training rows decide that. See `Correction.learn` for the other arguments.
    """
    train_x = x[~is_tested]
    train_estimate = estimate.take(~is_tested)
    with one_thread():
        correction = Correction.learn(train_x, y[~is_tested], train_estimate, is_relative, seed)
    if correction is None:
        return None
    of_training = correction.baseline(train_x, train_estimate)
    return of_training, correction.baseline(x[is_tested], estimate.take(is_tested))


class _Split(NamedTuple):
    """One way to split a target, and its log evidence less the margin that it must win by."""

    target_axis: Axis
    estimate_axis: Axis
    trust: float
    score: float


def _target_axes(y: np.ndarray, is_relative: bool) -> list[Axis]:
    """Return the scales on which the estimate may be corrected: by a ratio, or by a difference."""
    logarithmic = Axis.logarithmic(y)
    if is_relative or not logarithmic.is_logarithmic:
        return [logarithmic]
    return [logarithmic, Axis(is_logarithmic=False)]


def _splits(
    points: np.ndarray, y: np.ndarray, estimates: np.ndarray, target_axis: Axis, estimate_axis: Axis
) -> Iterator[_Split]:
    """Yield the splits with no trust, with a fitted trust and with full trust."""
    scaled_y = target_axis.forward(y)
    scaled = estimate_axis.forward(estimates)
    of_axis = target_axis.log_derivative(y).sum()

    def split_with(trust: float, margin: float) -> _Split:
        residuals = scaled_y - trust * scaled
        compression = Compression.learn(residuals)
        _, evidence = _fit(points, compression.forward(residuals))
        evidence += of_axis + compression.log_derivative(residuals).sum()
        return _Split(target_axis, estimate_axis, trust, evidence - margin)

    without_prior, evidence = _fit(points, scaled_y)
    yield _Split(target_axis, estimate_axis, trust=0.0, score=evidence + of_axis)
    yield split_with(trust=0.0, margin=0.0)
    if np.ptp(scaled) == 0:
        return
    yield split_with(fitted_trust(without_prior, scaled), _MARGIN_OF_FITTED_TRUST)
    if estimate_axis.is_logarithmic == target_axis.is_logarithmic:
        yield split_with(trust=1.0, margin=_MARGIN_OF_FULL_TRUST)


def fitted_trust(posterior: Posterior, estimates: np.ndarray) -> float:
    """Return the multiple of the estimates that best explains a process's observations.

    This is generalized least squares under the process's covariance. What the inputs explain
    smoothly anyway therefore counts for little.
    """
    centred = estimates - estimates.mean()
    weights = Posterior(posterior.process, replace(posterior.data, y=centred)).weights
    return float(posterior.data.scale * (weights @ posterior.data.y) / (weights @ centred))


def _fit(points: np.ndarray, values: np.ndarray) -> tuple[Posterior, float]:
    """Fit a smooth Gaussian process. Return its posterior and its log evidence."""
    inputs = points.shape[1]
    kernel = Matern(np.full(inputs, _LENGTH_SCALE * np.sqrt(input_crowding(inputs))))
    prior = GaussianProcess(kernel, _NOISE_VARIANCE)
    data = Observations.of(points, values)
    fitted = prior.fit(data, _FITTING_STEPS)
    return Posterior(fitted, data), prior.log_evidence(fitted, data)


def _frozen_mean(points: np.ndarray, values: np.ndarray) -> KernelSum:
    """Return a Gaussian process of some values, in a form that a model file can hold."""
    posterior, _ = _fit(points, values)
    kernel = posterior.process.kernel
    assert isinstance(kernel, Matern)
    weights = kernel.variance * posterior.data.scale * posterior.weights
    inverse_scales = 1 / kernel.length_scale
    return KernelSum("matern", points, inverse_scales[None], weights[None], posterior.data.offset)


def _offset_and_error(misses: np.ndarray, deviation: float) -> tuple[float, float]:
    """Return the centre and the scatter of the stand-in's misses.

    The target's own `deviation` counts as one more miss, so that a few cannot promise too much.
    """
    if not len(misses):
        return 0.0, deviation
    offset = float(np.median(misses))
    squares = np.append(misses - offset, deviation) ** 2
    return offset, float(np.sqrt(squares.mean()))


def _features(scaled: np.ndarray, estimate: Estimate) -> np.ndarray:
    """Return whether each estimate is missing, and the utilization or else the estimate itself."""
    is_missing = ~np.isfinite(estimate.values)
    if estimate.utilization is None:
        return np.column_stack([is_missing, scaled])
    return np.column_stack([is_missing, np.nan_to_num(estimate.utilization, nan=1.0)])
