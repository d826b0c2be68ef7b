"""The Gaussian processes among `auto`'s members: their priors, and how each is fitted and tested.

The main process adds two Matérn kernels. One starts with long length scales, for the smooth trend,
and the other with short ones, for local detail. Two more processes follow shapes that a length
scale for each input cannot: cliffs and interactions, and products or ratios of inputs.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.special import expit

from somebus_sim.models.gp.kernels import Anova, Matern, ProjectedMatern, Sum, input_crowding
from somebus_sim.models.gp.observations import Observations
from somebus_sim.models.gp.posterior import Posterior
from somebus_sim.models.gp.process import GaussianProcess
from somebus_sim.models.saving.blends import Mean
from somebus_sim.models.saving.frozen import Frozen, KernelProduct, KernelSum
from somebus_sim.models.saving.transforms import Projected

# The means of the priors, for inputs in the unit cube and a standardized target.
NOISE = np.exp(-4)
_SMOOTH_LENGTH = np.exp(0.7)
_ROUGH_LENGTH = np.exp(-0.3)
_ROUGH_VARIANCE = np.exp(-3)
_ANOVA_VARIANCE = np.exp(0.5)
_ANOVA_SHARE_LOGIT = -1.0
_MAIN_PRIOR_VARIANCE = 9.0  # wide, so that data without noise can be fitted closely

# The likelihood's cost is cubic in the rows, so hyperparameters are fitted to a sample.
_MAIN_TUNING_ROWS = 700
_FLEXIBLE_TUNING_ROWS = 240
_MAIN_FOLDS = 5
_FLEXIBLE_FOLDS = 4
_FULL_STEPS = 50
_QUICK_STEPS = 20
# The main process takes Newton's steps, of which it needs fewer.
_NEWTON_STEPS = 20
_REFIT_STEPS = 2  # from hyperparameters that are nearly right

_DEGREES_OF_FREEDOM = 3  # of Student's t; so few give heavy tails
_REWEIGHTINGS = 4
_DIRECTIONS = 2
_DIRECTION_START_DEVIATION = 0.1


class Fitted(NamedTuple):
    """A fitted Gaussian process.

    Attributes:
        model: Its posterior mean.
        left_out: The leave-one-out prediction for each training row, shape (rows,).
    """

    model: Frozen
    left_out: np.ndarray


def smooth_kernel(inputs: int) -> Matern:
    """Return the prior kernel of a smooth trend."""
    return Matern(np.full(inputs, _SMOOTH_LENGTH * np.sqrt(input_crowding(inputs))))


def fit_main(data: Observations, generator: np.random.Generator, robust: bool) -> list[Fitted]:
    """Fit the main process with normal noise and, if `robust`, again with Student's t noise."""
    prior = main_prior(data.x.shape[1])
    tuning_rows = generator.permutation(len(data.y))[:_MAIN_TUNING_ROWS]
    process = prior.fit_by_newton(data.take(tuning_rows), _NEWTON_STEPS)
    posterior = Posterior(process, data)
    fits = [_fitted(posterior)]
    if robust:
        reweighted = _with_outliers_discounted(posterior)
        process = prior.fit_by_newton(reweighted.take(tuning_rows), _REFIT_STEPS, start=process)
        fits.append(_fitted(Posterior(process, reweighted)))
    return fits


def fit_main_by_folds(data: Observations, generator: np.random.Generator) -> Fitted:
    """Fit the main process to a table with few rows for each input."""
    prior = main_prior(data.x.shape[1])

    def fit(rows: np.ndarray) -> GaussianProcess:
        return prior.fit(data.take(rows[:_MAIN_TUNING_ROWS]), _QUICK_STEPS)

    order = generator.permutation(len(data.y))
    fold_count = min(_MAIN_FOLDS, len(order))
    return _cross_fit(data, order, fold_count, fit)


def fit_anova(data: Observations, generator: np.random.Generator) -> Fitted:
    """Fit the process for rough main effects and interactions."""
    inputs = data.x.shape[1]
    share = expit(_ANOVA_SHARE_LOGIT - np.log(input_crowding(inputs)))
    kernel = Anova(np.full(inputs, share), np.full(inputs, _ROUGH_LENGTH), _ANOVA_VARIANCE)
    prior = GaussianProcess(kernel, NOISE)

    def fit(rows: np.ndarray) -> GaussianProcess:
        return prior.fit(_tuning_sample(data, rows, generator), _QUICK_STEPS)

    order = generator.permutation(len(data.y))
    return _cross_fit(data, order, _FLEXIBLE_FOLDS, fit)


def fit_projected(data: Observations, generator: np.random.Generator) -> Fitted:
    """Fit the process for products and ratios of inputs."""
    inputs = data.x.shape[1]
    no_directions = np.zeros((inputs, _DIRECTIONS))
    kernel = ProjectedMatern(smooth_kernel(inputs), no_directions, 1 / input_crowding(inputs))
    prior = GaussianProcess(kernel, NOISE)

    def fit(rows: np.ndarray) -> GaussianProcess:
        sample = _tuning_sample(data, rows, generator)
        # Directions of 0 have no gradient. The first starts along the trend, the others at random.
        directions = generator.normal(0, _DIRECTION_START_DEVIATION, no_directions.shape)
        directions[:, 0] = _trend_direction(sample)
        start = replace(prior, kernel=replace(kernel, directions=directions))
        return prior.fit(sample, _FULL_STEPS, start)

    order = generator.permutation(len(data.y))
    return _cross_fit(data, order, _FLEXIBLE_FOLDS, fit)


def main_prior(inputs: int) -> GaussianProcess:
    """Return the main process, before it is fitted."""
    smooth = replace(smooth_kernel(inputs), prior_variance=_MAIN_PRIOR_VARIANCE)
    rough_length = _ROUGH_LENGTH * np.sqrt(input_crowding(inputs))
    rough = Matern(np.full(inputs, rough_length), _ROUGH_VARIANCE, _MAIN_PRIOR_VARIANCE)
    return GaussianProcess(smooth + rough, NOISE, _MAIN_PRIOR_VARIANCE)


def _with_outliers_discounted(posterior: Posterior) -> Observations:
    """Return the observations, with more noise for the rows that fit badly.

    This is expectation-maximization for Student's t noise (Lange, Little and Taylor, 1989).
    """
    data = posterior.data
    reweighted = data
    for step in range(_REWEIGHTINGS):
        if step > 0:
            posterior = Posterior(posterior.process, reweighted)
        surprise = posterior.expected_squared_noise() / data.noise_factors
        inflation = (_DEGREES_OF_FREEDOM + surprise).clip(1) / (_DEGREES_OF_FREEDOM + 1)
        reweighted = replace(data, noise_factors=inflation * data.noise_factors)
    return reweighted


def _cross_fit(
    data: Observations,
    order: np.ndarray,
    fold_count: int,
    fit: Callable[[np.ndarray], GaussianProcess],
) -> Fitted:
    """Average several processes, each of whose hyperparameters has not seen one fold.

    Hyperparameters overfit if the rows are few or the kernel is flexible, and then leave-one-out
    errors are far too small. So each row is predicted with hyperparameters that `fit` found from
    the rows of the other folds. Every process is still conditioned on all the rows.
    """
    models = []
    left_out = np.empty(len(order))
    for fold in np.array_split(order, fold_count):
        process = fit(order[~np.isin(order, fold)])
        fitted = _fitted(Posterior(process, data))
        left_out[fold] = fitted.left_out[fold]
        models.append(fitted.model)
    return Fitted(Mean(models), left_out)


def _tuning_sample(
    data: Observations, rows: np.ndarray, generator: np.random.Generator
) -> Observations:
    shuffled = generator.permutation(np.sort(rows))
    return data.take(shuffled[:_FLEXIBLE_TUNING_ROWS])


def _trend_direction(data: Observations) -> np.ndarray:
    """Return the unit vector along which a ridge regression rises fastest."""
    x = data.x - data.x.mean(axis=0)
    y = data.y - data.y.mean()
    slopes = np.linalg.solve(x.T @ x + np.eye(x.shape[1]), x.T @ y)
    return slopes / (np.linalg.norm(slopes) or 1)


def _fitted(posterior: Posterior) -> Fitted:
    return Fitted(_frozen_mean(posterior), posterior.leave_one_out())


def _frozen_mean(posterior: Posterior) -> Frozen:
    """Return the posterior mean in a form that a model file can hold."""
    x = posterior.data.x
    weights = posterior.data.scale * posterior.weights
    intercept = posterior.data.offset
    match posterior.process.kernel:
        case Sum(Matern() as smooth, Matern() as rough):
            inverse_scales = 1 / np.array([smooth.length_scale, rough.length_scale])
            by_component = np.outer([smooth.variance, rough.variance], weights)
            return KernelSum("matern", x, inverse_scales, by_component, intercept)
        case Anova(shares, length_scale, variance):
            return KernelProduct(x, shares, 1 / length_scale, variance * weights, intercept)
        case ProjectedMatern() as kernel:
            points = x @ kernel.projection
            unscaled = np.ones((1, points.shape[1]))
            by_component = np.outer([kernel.base.variance], weights)
            inner = KernelSum("matern", points, unscaled, by_component, intercept)
            return Projected(kernel.projection, inner)
        case kernel:
            raise TypeError(f"no frozen form holds the kernel {type(kernel).__name__}")
