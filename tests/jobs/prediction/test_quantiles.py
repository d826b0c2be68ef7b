"""Arithmetic on distributions, against theory."""

import numpy as np
import pytest
from scipy import stats

from somebus_sim.jobs.prediction.quantiles import given_longer_than, sum_of
from somebus_sim.models.forests.forest import PROBABILITIES

EXPONENTIAL = stats.expon(scale=1000).ppf(PROBABILITIES)[None]
MIDDLE = slice(10, 90, 10)


def test_the_sum_of_two_exponential_times_is_gamma_distributed():
    gamma = stats.gamma(2, scale=1000).ppf(PROBABILITIES)
    assert sum_of(EXPONENTIAL, EXPONENTIAL)[0, MIDDLE] == pytest.approx(gamma[MIDDLE], rel=0.04)


def test_an_exponential_time_has_no_memory():
    rest = given_longer_than(EXPONENTIAL, np.array([700.0]), np.array([np.inf])) - 700
    assert rest[0, MIDDLE] == pytest.approx(EXPONENTIAL[0, MIDDLE], rel=0.15)
