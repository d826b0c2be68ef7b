"""Hard small problems from Moré, Garbow and Hillstrom (1981), and a loop that solves them."""

from math import pi

import torch
from torch import exp, stack

from somebus_sim.models import LevenbergMarquardt


def minimize(residuals, start, steps=500, **settings):
    x = torch.as_tensor(start, dtype=torch.float64).clone().requires_grad_()
    optimizer = LevenbergMarquardt([x], **settings)
    for taken in range(1, steps + 1):
        loss = optimizer.step(lambda: residuals(x))
        if optimizer.converged:
            return x.detach(), float(loss), taken
    return x.detach(), float(loss), steps


def _helical_valley(x):
    turn = torch.atan(x[1] / x[0]) / (2 * pi) + (0.5 if x[0] < 0 else 0)
    return stack([10 * (x[2] - 10 * turn), 10 * (x[:2].norm() - 1), x[2]])


def _powell_singular(x):
    a, b, c, d = x
    return stack([a + 10 * b, 5**0.5 * (c - d), (b - 2 * c) ** 2, 10**0.5 * (a - d) ** 2])


def _wood(x):
    a, b, c, d = x
    pairs = [10 * (b - a**2), 1 - a, 90**0.5 * (d - c**2), 1 - c]
    return stack([*pairs, 10**0.5 * (b + d - 2), (b - d) / 10**0.5])


def _brown_dennis(x):
    t = _count(20) / 5
    return (x[0] + t * x[1] - exp(t)) ** 2 + (x[2] + x[3] * t.sin() - t.cos()) ** 2


def _box(x):
    t = _count(10) / 10
    return exp(-t * x[0]) - exp(-t * x[1]) - x[2] * (exp(-t) - exp(-10 * t))


def _count(n):
    return torch.arange(1, n + 1, dtype=torch.float64)


# name: residuals, start, least sum of squares
CLASSICS = {
    "rosenbrock": (lambda x: stack([10 * (x[1] - x[0] ** 2), 1 - x[0]]), [-1.2, 1], 0),
    "powell badly scaled": (
        lambda x: stack([1e4 * x[0] * x[1] - 1, exp(-x[0]) + exp(-x[1]) - 1.0001]),
        [0, 1],
        0,
    ),
    "brown badly scaled": (lambda x: stack([x[0] - 1e6, x[1] - 2e-6, x[0] * x[1] - 2]), [1, 1], 0),
    "powell singular": (_powell_singular, [3, -1, 0, 1], 0),
    "linear of rank one": (lambda x: _count(10) * (_count(5) @ x) - 1, [1] * 5, 90 / 42),
    "helical valley": (_helical_valley, [-1, 0, 0], 0),
    "wood": (_wood, [-3, -1, -3, -1], 0),
    "box": (_box, [0, 10, 20], 0),
    "jennrich and sampson": (
        lambda x: 2 + 2 * _count(10) - exp(_count(10) * x[0]) - exp(_count(10) * x[1]),
        [0.3, 0.4],
        124.362,
    ),
    "brown and dennis": (_brown_dennis, [25, 5, -5, -1], 85822.2),
}


def fitted(residuals, start, dtype=torch.float64, steps=300, **settings):
    """The parameters, and the optimizer after it has stopped."""
    x = torch.as_tensor(start, dtype=dtype).clone().requires_grad_()
    return x, until_stopped(LevenbergMarquardt([x], **settings), lambda: residuals(x), steps=steps)


def until_stopped(optimizer, closure, jacobian=None, steps=300):
    for _ in range(steps):
        optimizer.step(closure, jacobian)
        if optimizer.stop_reason:
            break
    return optimizer
