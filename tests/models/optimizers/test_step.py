"""The damping rule, on problems whose outcome for each damping is written down in advance."""

import math

import numpy as np
import pytest
import torch

from somebus_sim.models.optimizers.step import Damping, find_step

START_LOSS = 10.0

# name: each attempt's predicted gain and loss; the dampings tried; the next one after a success
SCRIPTS = {
    "as predicted": ([(4, 6)], [1], 1 / 3),
    "half as good": ([(4, 8)], [1], 1),
    "a quarter as good": ([(4, 9)], [1], 1.125),
    "three rejections": ([(4, 11), (4, 10), (4, math.nan), (4, 6)], [1, 2, 8, 64], 64 / 3),
    "a singular system": ([(math.nan, 0), (4, 8)], [1, 2], 2),
    "too much damping": ([(0, 0), (4, 8)], [1, 0.001], 0.001),
    "nothing between": ([(4, 11), (0, 0)], [1, 2], None),
    "never a gain": ([(0, 0)] * 30, [1000.0**-k for k in range(30)], None),
}


class Scripted:
    """A batch of problems that follow scripts. The one parameter of each is the damping tried."""

    eps = 1e-16

    def __init__(self, scripts):
        self.scripts = scripts
        self.tried = [[] for _ in scripts]

    def propose(self, mu, is_needed):
        for tried, damping, needed in zip(self.tried, mu, is_needed, strict=True):
            if needed:
                tried.append(float(damping))
        return mu[:, None], self._outcomes()[:, 0]

    def loss_at(self, values, is_needed):
        return self._outcomes()[:, 1]

    def _outcomes(self):
        pairs = zip(self.scripts, self.tried, strict=True)
        return torch.tensor([script[len(tried) - 1] for script, tried in pairs]).double()


class ScriptedAlone(Scripted):
    """One such problem, in the NumPy scalars that a single problem uses on a CPU."""

    def propose(self, mu, is_needed):
        values, gains = super().propose(torch.tensor([mu], dtype=torch.float64), [is_needed])
        return values[0], np.float64(gains[0].item())

    def loss_at(self, values, is_needed):
        return np.float64(super().loss_at(values, is_needed)[0].item())


def check(name, tried, values, loss, next_mu, is_accepted):
    script, expected_dampings, expected_mu = SCRIPTS[name]
    assert tried == pytest.approx(expected_dampings, rel=1e-12, abs=0)
    assert bool(is_accepted) == (expected_mu is not None)
    if is_accepted:
        assert float(values) == tried[-1]
        assert float(loss) == script[-1][1]
        assert float(next_mu) == pytest.approx(expected_mu)
    else:
        assert float(values) == 0
        assert float(loss) == START_LOSS


@pytest.mark.parametrize("name", SCRIPTS)
def test_one_problem_follows_nielsens_rule(name):
    source = ScriptedAlone([SCRIPTS[name][0]])
    start = torch.zeros(1).double()
    found = find_step(source, start, np.float64(START_LOSS), Damping.starting_at(1.0))
    check(name, source.tried[0], found.values, found.loss, found.damping.mu, found.is_accepted)


@pytest.mark.parametrize("fixed_attempts", [None, 40])
def test_each_problem_of_a_batch_follows_the_same_rule(fixed_attempts):
    source = Scripted([script for script, _, _ in SCRIPTS.values()])
    ones = torch.ones(len(SCRIPTS)).double()
    start = 0 * ones[:, None]
    found = find_step(source, start, START_LOSS * ones, Damping.starting_at(ones), fixed_attempts)
    assert not found.is_searching.any()
    results = (source.tried, found.values, found.loss, found.damping.mu, found.is_accepted)
    for row in zip(SCRIPTS, *results, strict=True):
        check(*row)
