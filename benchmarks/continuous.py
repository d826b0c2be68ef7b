"""How near our sampler comes to the optimum of continuous test functions, beside its peers.

Usage: continuous.py [developed | held_out | 'Hartmann 6']... [--samplers ours,optuna] [--seeds N]

The functions are from Surjanovic and Bingham's library of test problems. The search was developed
on the first set, and not on the second. The peer `botorch` needs that package. The peers' results
are stored in the folder for temporary files, so that a second race runs only our sampler.
"""

import argparse
import functools
import importlib.metadata
import time
import warnings
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import optuna
import pandas as pd
from measure import stored
from scipy.stats import gmean

from somebus_sim.experiments import SurrogateSampler

TRIALS = 60
RANDOM_TRIALS = 10  # BoTorch's first, as many as Optuna's GPSampler makes
LEAST_REGRET = 1e-5  # the optima below are not known more precisely


class Function(NamedTuple):
    of: Callable[[np.ndarray], float]
    bounds: list[tuple[float, float]]
    least: float


HARTMANN_HEIGHTS = np.array([1, 1.2, 3, 3.2])
HARTMANN_3_RATES = np.array([[3, 10, 30], [0.1, 10, 35], [3, 10, 30], [0.1, 10, 35]])
HARTMANN_3_CENTRES = 1e-4 * np.array(
    [[3689, 1170, 2673], [4699, 4387, 7470], [1091, 8732, 5547], [381, 5743, 8828]]
)
HARTMANN_6_RATES = np.array(
    [
        [10, 3, 17, 3.5, 1.7, 8],
        [0.05, 10, 17, 0.1, 8, 14],
        [3, 3.5, 1.7, 10, 17, 8],
        [17, 8, 0.05, 10, 0.1, 14],
    ]
)
HARTMANN_6_CENTRES = 1e-4 * np.array(
    [
        [1312, 1696, 5569, 124, 8283, 5886],
        [2329, 4135, 8307, 3736, 1004, 9991],
        [2348, 1451, 3522, 2883, 3047, 6650],
        [4047, 8828, 8732, 5743, 1091, 381],
    ]
)
SHEKEL_WIDTHS = np.array([1, 2, 2, 4, 4, 6, 3, 7, 5, 5]) / 10
SHEKEL_CENTRES = np.array(
    [
        [4, 1, 8, 6, 3, 2, 5, 8, 6, 7],
        [4, 1, 8, 6, 7, 9, 3, 1, 2, 3.6],
        [4, 1, 8, 6, 3, 2, 5, 8, 6, 7],
        [4, 1, 8, 6, 7, 9, 3, 1, 2, 3.6],
    ]
).T


def hartmann_6(x):
    distances = (HARTMANN_6_RATES * (x - HARTMANN_6_CENTRES) ** 2).sum(axis=1)
    return -HARTMANN_HEIGHTS @ np.exp(-distances)


def branin(x):
    valley = x[1] - 5.1 / (4 * np.pi**2) * x[0] ** 2 + 5 / np.pi * x[0] - 6
    return valley**2 + 10 * (1 - 1 / (8 * np.pi)) * np.cos(x[0]) + 10


def ackley(x):
    funnel = 20 * np.exp(-0.2 * np.sqrt(np.mean(x**2)))
    return 20 + np.e - funnel - np.exp(np.cos(2 * np.pi * x).mean())


def rosenbrock(x):
    return np.sum(100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2)


def styblinski_tang(x):
    return np.sum(x**4 - 16 * x**2 + 5 * x) / 2


def hartmann_3(x):
    distances = (HARTMANN_3_RATES * (x - HARTMANN_3_CENTRES) ** 2).sum(axis=1)
    return -HARTMANN_HEIGHTS @ np.exp(-distances)


def six_hump_camel(x):
    a, b = x
    return (4 - 2.1 * a**2 + a**4 / 3) * a**2 + a * b + (4 * b**2 - 4) * b**2


def levy(x):
    w = 1 + (x - 1) / 4
    middle = np.sum((w[:-1] - 1) ** 2 * (1 + 10 * np.sin(np.pi * w[:-1] + 1) ** 2))
    last = (w[-1] - 1) ** 2 * (1 + np.sin(2 * np.pi * w[-1]) ** 2)
    return np.sin(np.pi * w[0]) ** 2 + middle + last


def dixon_price(x):
    return (x[0] - 1) ** 2 + np.sum(np.arange(2, len(x) + 1) * (2 * x[1:] ** 2 - x[:-1]) ** 2)


def michalewicz(x):
    return -np.sum(np.sin(x) * np.sin(np.arange(1, len(x) + 1) * x**2 / np.pi) ** 20)


def griewank(x):
    return 1 + np.sum(x**2) / 4000 - np.prod(np.cos(x / np.sqrt(np.arange(1, len(x) + 1))))


def goldstein_price(x):
    a, b = x
    first = 19 - 14 * a + 3 * a**2 - 14 * b + 6 * a * b + 3 * b**2
    second = 18 - 32 * a + 12 * a**2 + 48 * b - 36 * a * b + 27 * b**2
    return (1 + (a + b + 1) ** 2 * first) * (30 + (2 * a - 3 * b) ** 2 * second)


def rastrigin(x):
    return np.sum(10 + x**2 - 10 * np.cos(2 * np.pi * x))


def shekel(x):
    distances = ((x - SHEKEL_CENTRES) ** 2).sum(axis=1)
    return -np.sum(1 / (distances + SHEKEL_WIDTHS))


SETS = {
    "developed": {
        "Hartmann 6": Function(hartmann_6, [(0, 1)] * 6, -3.322368),
        "Branin 2": Function(branin, [(-5, 10), (0, 15)], 0.397887),
        "Ackley 4": Function(ackley, [(-5, 10)] * 4, 0),
        "Rosenbrock 4": Function(rosenbrock, [(-2, 2)] * 4, 0),
        "Styblinski-Tang 4": Function(styblinski_tang, [(-5, 5)] * 4, -156.664663),
        "Hartmann 3": Function(hartmann_3, [(0, 1)] * 3, -3.862780),
        "Six-hump camel 2": Function(six_hump_camel, [(-3, 3), (-2, 2)], -1.031628),
        "Levy 5": Function(levy, [(-10, 10)] * 5, 0),
    },
    "held_out": {
        "Dixon-Price 4": Function(dixon_price, [(-10, 10)] * 4, 0),
        "Michalewicz 5": Function(michalewicz, [(0, np.pi)] * 5, -4.687658),
        "Griewank 6": Function(griewank, [(-400, 600)] * 6, 0),
        "Goldstein-Price 2": Function(goldstein_price, [(-2, 2)] * 2, 3),
        "Rastrigin 3": Function(rastrigin, [(-4, 6)] * 3, 0),
        "Shekel 4": Function(shekel, [(0, 10)] * 4, -10.536443),
    },
}
FUNCTIONS = SETS["developed"] | SETS["held_out"]


def _by_sampler(sampler, function):
    def objective(trial):
        x = [trial.suggest_float(f"x{n}", *ends) for n, ends in enumerate(function.bounds)]
        return function.of(np.array(x))

    study = optuna.create_study(sampler=sampler)
    study.optimize(objective, n_trials=TRIALS)
    return study.best_value


def by_ours(function, seed):
    return _by_sampler(SurrogateSampler(seed=seed), function)


def by_optuna(function, seed):
    return _by_sampler(optuna.samplers.GPSampler(seed=seed), function)


def by_botorch(function, seed):
    """BoTorch's default process and the logarithm of the expected improvement."""
    import torch
    from botorch.acquisition import LogExpectedImprovement
    from botorch.fit import fit_gpytorch_mll
    from botorch.models import SingleTaskGP
    from botorch.optim import optimize_acqf
    from gpytorch.mlls import ExactMarginalLogLikelihood

    torch.manual_seed(seed)
    low, high = np.array(function.bounds, float).T
    cube = torch.tensor([[0.0] * len(low), [1.0] * len(low)], dtype=torch.float64)

    def gains(points):
        values = [function.of(low + (high - low) * point) for point in points.numpy()]
        return -torch.tensor(values)[:, None]

    x = torch.quasirandom.SobolEngine(len(low), True, seed).draw(RANDOM_TRIALS).double()
    y = gains(x)
    while len(x) < TRIALS:
        process = SingleTaskGP(x, y)
        fit_gpytorch_mll(ExactMarginalLogLikelihood(process.likelihood, process))
        improvement = LogExpectedImprovement(process, y.max())
        point, _ = optimize_acqf(improvement, cube, q=1, num_restarts=5, raw_samples=512)
        x = torch.cat([x, point])
        y = torch.cat([y, gains(point)])
    return -y.max().item()


SAMPLERS = {"ours": by_ours, "optuna": by_optuna, "botorch": by_botorch}


def _timed_search(sampler, name, seed):
    began = time.process_time()
    found = SAMPLERS[sampler](FUNCTIONS[name], seed)
    return {"found": found, "seconds": (time.process_time() - began) / TRIALS}


def search(sampler, name, seed):
    """Return the least value that a sampler finds, and its CPU seconds for each trial."""
    run = functools.partial(_timed_search, sampler, name, seed)
    if sampler == "ours":
        return run()
    version = importlib.metadata.version(sampler)
    return stored(f"{sampler} {version}, {name}, {TRIALS} trials, seed {seed}", run)


def race(names, samplers, seeds):
    """Print the geometric mean of each sampler's regret on each function, and over them all."""
    rows = []
    for name in names:
        for sampler in samplers:
            searches = pd.DataFrame(search(sampler, name, seed) for seed in range(seeds))
            regrets = (searches["found"] - FUNCTIONS[name].least).clip(LEAST_REGRET)
            rows.append((name, sampler, gmean(regrets)))
            shown = ", ".join(f"{regret:.2g}" for regret in regrets)
            seconds = searches["seconds"].mean()
            print(f"{name}, {sampler}: {shown}; {seconds:.2f} s a trial", flush=True)
    table = pd.DataFrame(rows, columns=["function", "sampler", "regret"])
    table = table.pivot(index="function", columns="sampler", values="regret")
    table.loc["Geometric mean"] = gmean(table)
    print(table.map("{:.3g}".format))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sets", nargs="*", default=list(SETS))
    parser.add_argument("--samplers", default=",".join(SAMPLERS))
    parser.add_argument("--seeds", type=int, default=5)
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    for each in arguments.sets:
        race(SETS.get(each, [each]), arguments.samplers.split(","), arguments.seeds)
