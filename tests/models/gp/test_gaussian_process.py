"""The Gaussian process, against scikit-learn's and against finite differences."""

import numpy as np
import pytest
from scipy.optimize import approx_fprime
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process import kernels as theirs

from somebus_sim.models.auto.warping import WarpedMatern
from somebus_sim.models.gp.covariances import anova, distances, kernel_sums, matern
from somebus_sim.models.gp.kernels import Anova, DotProduct, Matern, ProjectedMatern
from somebus_sim.models.gp.observations import Observations
from somebus_sim.models.gp.posterior import Posterior
from somebus_sim.models.gp.process import GaussianProcess

RANDOM = np.random.default_rng(0)
X = RANDOM.random((25, 3))
X[0, 0] = 0  # so that the warped kernel has a shift
Y = 50 + 9 * np.sin(4 * X[:, 0]) + 3 * X[:, 1] + RANDOM.normal(0, 0.1, 25)
NEW = RANDOM.random((6, 3))
DATA = Observations.of(X, Y, RANDOM.uniform(0.5, 2, 25))
LENGTHS = np.array([0.5, 1.0, 2.0])
PROCESS = GaussianProcess(Matern(LENGTHS, variance=1.5), noise=0.01)
KERNELS = [
    Matern(LENGTHS) + DotProduct(),
    Anova(np.array([0.2, 0.5, 0.7]), LENGTHS),
    ProjectedMatern(Matern(LENGTHS), RANDOM.normal(size=(3, 2))),
    WarpedMatern.prior_for(X),
    WarpedMatern.prior_for(X[:8]),  # with so few rows, the inputs share one logit
]


def test_the_compiled_loops_match_scikit_learn():
    a = 9 * RANDOM.random((20, 5))
    b = 3 * RANDOM.random((25, 5))
    np.testing.assert_allclose(distances(a, b), np.linalg.norm(a[:, None] - b, axis=2))
    np.testing.assert_allclose(matern(a, b), theirs.Matern(nu=2.5)(a, b), atol=1e-12)
    for gaussian, kernel in ((False, theirs.Matern(nu=2.5)), (True, theirs.RBF(0.5**0.5))):
        sums = kernel_sums(a, b.T.copy(), Y / 4, gaussian)
        np.testing.assert_allclose(sums, kernel(a, b) @ Y / 4, rtol=1e-11, atol=1e-13)


def test_the_likelihood_and_the_posterior_match_scikit_learn():
    kernel = 1.5 * theirs.Matern(LENGTHS, nu=2.5)
    noise = 0.01 * DATA.noise_factors
    peer = GaussianProcessRegressor(kernel, alpha=noise, optimizer=None, normalize_y=True)
    peer.fit(X, Y)
    constant = -len(Y) / 2 * np.log(2 * np.pi)
    likelihood, _ = PROCESS.log_marginal_likelihood(DATA)
    assert likelihood + constant == pytest.approx(peer.log_marginal_likelihood(), abs=1e-4)

    posterior = Posterior(PROCESS, DATA)
    np.testing.assert_allclose(posterior.predict(NEW), peer.predict(NEW, return_std=True), 1e-5)
    _, covariance = peer.predict(NEW, return_cov=True)
    np.testing.assert_allclose(posterior.covariance(NEW), covariance, atol=1e-5)


@pytest.mark.parametrize("kernel", KERNELS, ids=lambda kernel: type(kernel).__name__)
def test_each_kernels_gradient_and_diagonal(kernel):
    prior = GaussianProcess(kernel, noise=0.05)
    theta = prior.theta + np.linspace(0, 0.5, len(prior.theta))
    process = prior.with_theta(theta)
    np.testing.assert_allclose(process.theta, theta, atol=1e-12)
    assert process.theta_variance.shape == theta.shape
    np.testing.assert_allclose(process.kernel.diagonal(X), process.kernel(X, X).diagonal())

    def likelihood(theta):
        return prior.with_theta(theta).log_marginal_likelihood(DATA)[0]

    _, gradient = process.log_marginal_likelihood(DATA)
    np.testing.assert_allclose(gradient, approx_fprime(theta, likelihood, 1e-6), atol=1e-3)


def test_a_fit_finds_the_input_that_does_not_matter():
    prior = GaussianProcess(Matern(np.ones(3)), noise=0.1)
    fitted = prior.fit(DATA, steps=50)
    assert prior.log_evidence(fitted, DATA) > prior.log_evidence(prior, DATA)
    assert fitted.kernel.length_scale.argsort().tolist() == [0, 1, 2]
    assert Posterior(fitted, DATA).noise == pytest.approx(0.1**2, abs=0.02)


def test_the_anova_kernel_is_its_formula_even_far_away():
    shares = np.array([0.2, 0.5, 0.7])
    inverse_lengths = np.array([1e-7, 3.0, 400.0])
    points = np.vstack([NEW, X[:3], 1e4 * NEW, -1e4 * NEW])
    decay = np.exp(-abs(points[:, None] - X) * inverse_lengths)
    expected = (1 - shares + shares * decay).prod(axis=2)
    np.testing.assert_allclose(anova(points, X, shares, inverse_lengths), expected, rtol=1e-12)


def test_a_matrix_of_several_blocks_gives_what_dense_algebra_gives():
    x = RANDOM.random((331, 3))
    data = Observations.of(x, np.sin(4 * x).sum(axis=1))
    process = GaussianProcess(Matern(LENGTHS) + Matern(LENGTHS / 5, variance=0.1), noise=0.05)

    def covariance(theta):
        other = process.with_theta(theta)
        return other.kernel(x, x) + other.noise * np.eye(len(x))

    theta = process.theta
    inverse = np.linalg.inv(covariance(theta))
    weights = inverse @ data.y
    moves = 1e-4 * np.eye(len(theta))
    slopes = (
        np.array([covariance(theta + move) - covariance(theta - move) for move in moves]) / 2e-4
    )
    jacobian = (slopes @ weights).T
    gradient = (weights @ jacobian - (slopes * inverse).sum(axis=(1, 2))) / 2

    expanded = process.expanded_likelihood(data)
    np.testing.assert_allclose(expanded.gradient, gradient, atol=1e-3)
    np.testing.assert_allclose(expanded.curvature, jacobian.T @ inverse @ jacobian / 2, atol=1e-3)
    left_out = data.restore(data.y - weights / inverse.diagonal())
    np.testing.assert_allclose(Posterior(process, data).leave_one_out(), left_out, atol=1e-6)


def test_newtons_method_finds_the_same_optimum_in_few_steps():
    prior = GaussianProcess(Matern(np.ones(3)), noise=0.1)
    best = prior.log_evidence(prior.fit(DATA, steps=200), DATA)
    found = prior.log_evidence(prior.fit_by_newton(DATA, steps=12), DATA)
    assert found == pytest.approx(best, abs=0.3)


def test_leave_one_out_equals_leaving_each_row_out():
    rows = np.arange(len(Y))
    refitted = [Posterior(PROCESS, DATA.take(rows[rows != row])).mean(X)[row] for row in rows]
    np.testing.assert_allclose(Posterior(PROCESS, DATA).leave_one_out(), refitted)


def test_pending_rows_lower_the_deviation_and_keep_the_mean():
    posterior = Posterior(PROCESS, DATA)
    mean, deviation = posterior.predict(NEW + 1)
    pending_mean, pending_deviation = posterior.with_pending(NEW + 1).predict(NEW + 1)
    np.testing.assert_allclose(pending_mean, mean)
    assert (pending_deviation < deviation / 3).all()


def test_equal_values_and_repeated_rows_are_learned():
    data = Observations.of(np.tile(X[:3], (9, 1)), np.full(27, 7.0))
    fitted = PROCESS.fit(data, steps=50)
    assert Posterior(fitted, data).mean(NEW) == pytest.approx(7)
