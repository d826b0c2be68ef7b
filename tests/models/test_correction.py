import numpy as np
import pytest

from somebus_sim.models.correction import Compression, Correction, Estimate
from somebus_sim.models.intervals.curves import Band


def rough_data(seed, rows=40):
    """An estimate that no smooth function of the inputs explains."""
    generator = np.random.default_rng(seed)
    return generator.random((rows, 3)), generator.lognormal(size=rows), generator


@pytest.mark.parametrize("power", [1, -1, 2])
def test_the_trust_is_the_power_of_the_estimate(power):
    x, estimate, generator = rough_data(0)
    y = 3 * estimate**power * np.exp(0.3 * x[:, 0] + generator.normal(0, 0.02, len(x)))
    correction = Correction.learn(x, y, Estimate(estimate), is_relative=True, seed=0)
    assert correction.trust == pytest.approx(power, abs=0.03)


def test_a_target_with_both_signs_is_corrected_by_a_difference():
    x, estimate, _ = rough_data(1)
    y = 5 * estimate - 8 + x[:, 1]
    correction = Correction.learn(x, y, Estimate(estimate), is_relative=False, seed=0)
    assert not correction.target_axis.is_logarithmic
    assert correction.trust == pytest.approx(5, rel=0.02)


@pytest.mark.parametrize("seed", range(8))
def test_noise_is_not_trusted(seed):
    x, noise, generator = rough_data(seed, rows=25)
    y = np.exp(2 * x[:, 0] * x[:, 1] + generator.normal(0, 0.2, len(x)))
    assert Correction.learn(x, y, Estimate(noise), is_relative=True, seed=0) is None


@pytest.mark.parametrize("is_relative", [True, False])
def test_residuals_give_the_targets_back_also_without_an_estimate(is_relative):
    x, estimate, _ = rough_data(2)
    y = estimate * (1 + x[:, 0])
    estimate[:4] = np.nan
    correction = Correction.learn(x, y, Estimate(estimate), is_relative, seed=0)
    baseline = correction.baseline(x, Estimate(estimate))
    residuals = baseline.residuals(y)
    band = baseline.restore(Band(residuals, residuals, residuals), level=0.9)
    np.testing.assert_allclose(band.middle, y)
    assert (band.high > band.low).tolist() == [True] * 4 + [False] * 36


def test_a_compression_does_not_explode_beyond_its_data():
    compression = Compression.learn(np.array([-1.0, -0.5, 0, 0.5, 1]))
    steps = np.diff(compression.inverse(np.array([10.0, 20, 30])))
    assert steps[0] == pytest.approx(steps[1])


def test_one_outlier_does_not_make_a_trend_explode():
    compression = Compression.learn(np.append(np.linspace(-0.1, 0.1, 20), 3))
    near, far = compression.forward(np.array([0.1, 3]))
    outside = compression.inverse(np.array([near, far]), at_edge=np.zeros(2))
    assert outside[0] == pytest.approx(0.1)
    assert 0.3 < outside[1] < 1
