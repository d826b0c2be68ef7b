"""Interpolating and continuing short series, against the laws that made them."""

import numpy as np
import pytest

from somebus_sim.models.intervals.curves import continued
from somebus_sim.models.intervals.interpolation import interpolated, stencils
from somebus_sim.models.intervals.quantiles import mean_between_quantiles

LAWS = {
    "line": lambda x: 5 - 2 * x,
    "power law": lambda x: 3 * x**0.7,
    "logarithm": lambda x: 2 + np.log(x),
    "hyperbola": lambda x: 4 + 90 / x,
}
LEVELS = np.array([1.0, 10, 100, 1000, 10000])


def continue_to(new_x, x, y, noise=1e-6):
    errors = np.full((1, len(x)), noise)
    return continued(x[::-1], y[None, ::-1], errors, new_x, np.zeros(len(new_x), int))


@pytest.mark.parametrize("law", LAWS.values(), ids=LAWS)
def test_a_simple_law_is_interpolated_exactly_across_decades(law):
    places = np.array([2.0, 55, 300, 9000])
    estimate = interpolated(LEVELS, law(LEVELS[stencils(LEVELS, places)]), places)
    np.testing.assert_allclose(estimate.value, law(places), rtol=1e-6)


def test_a_step_is_interpolated_without_overshoot_and_is_uncertain():
    levels = np.arange(1.0, 5)
    places = np.array([1.5, 2.5, 3.5])
    estimate = interpolated(levels, np.tile([1, 1.01, 9, 9.01], (3, 1)), places)
    assert (np.diff([1, *estimate.value, 9.01]) >= 0).all()
    assert estimate.error.min() > 0.1


@pytest.mark.parametrize("law", LAWS.values(), ids=LAWS)
def test_a_simple_law_is_continued(law):
    x = np.array([2.0, 4, 8, 16, 32])
    new_x = np.array([40.0, 64])
    band = continue_to(new_x, x, law(x))
    np.testing.assert_allclose(band.middle, law(new_x), rtol=0.01)
    assert (band.low < law(new_x)).all() and (law(new_x) < band.high).all()


def test_noise_is_not_continued_as_a_trend():
    y = np.array([10.1, 9.9, 10.0, 9.85, 10.15])
    band = continue_to(np.array([9.0]), np.arange(1.0, 6), y, noise=0.2)
    assert band.middle == pytest.approx(10.1, abs=0.3)
    assert band.low < 10 < band.high


def test_a_wave_may_come_back():
    x = np.linspace(0, 4, 7)
    band = continue_to(np.array([7.5]), x, np.sin(x))
    assert band.high > np.sin(7.5) - 0.1


def test_a_decay_that_starts_at_zero_does_not_turn_round():
    x = np.array([0, 5, 50, 500, 5000, 50000.0])
    y = 1 + 20 / np.sqrt(x + 8)
    band = continue_to(np.array([1e5]), x, y)
    assert band.middle < y[-1]
    assert band.low < 1 + 20 / np.sqrt(1e5 + 8) < band.high


def test_two_equal_last_values_may_span_a_peak():
    x = np.array([1.0, 3, 5])
    band = continue_to(np.array([7.0]), x, 50 - (x - 4) ** 2)
    assert band.low < 41 < band.high


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_an_overflow_gives_no_number():
    band = continue_to(np.array([1e200]), LEVELS, 2 * LEVELS)
    assert np.isnan(band).all()


def test_rows_that_share_a_series_or_a_place_get_the_answers_that_they_get_alone():
    x = np.array([8.0, 4, 2, 1])
    y = np.array([3 + x, 5 / x, np.log(x) - 1])
    noise = np.full(y.shape, 0.01)
    new_x = np.array([12.0, 9, 12, 12, 30, 9])
    series = np.array([2, 0, 1, 2, 0, 1])
    together = np.array(continued(x, y, noise, new_x, series))
    for row in range(len(new_x)):
        alone = continued(x, y, noise, new_x[[row]], series[[row]])
        np.testing.assert_allclose(together[:, row], np.ravel(alone))


@pytest.mark.parametrize(("low", "high"), [(5, 10), (40, 60), (90, 95)])
def test_the_mean_between_quantiles_is_that_of_the_sorted_values(low, high):
    generator = np.random.default_rng(0)
    values = generator.standard_cauchy((50, 40)).round(1)  # with ties
    values[:, 0] = -1e30
    shares = np.append(0, generator.dirichlet(np.full(39, 0.2)))
    counts = generator.multinomial(100, shares, size=50)
    repeated = np.array([row.repeat(own) for row, own in zip(values, counts, strict=True)])
    expected = np.sort(repeated)[:, low:high].mean(axis=1)
    found = mean_between_quantiles(values, counts / 100, low / 100, high / 100)
    np.testing.assert_allclose(found, expected, atol=1e-9)
