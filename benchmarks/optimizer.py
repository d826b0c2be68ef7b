"""Levenberg-Marquardt against the BLAS limit and its peers, on one thread.

Usage: optimizer.py [wide | growth | iterations | race | batches | gpu]...
The peers need `pip install '.[benchmarks]'`.
"""

import math
import resource
import statistics
import time
import warnings
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from measure import run_parts
from scipy.linalg import blas, lapack
from scipy.optimize import least_squares
from sklearn.base import clone
from torch.nn.utils import parameters_to_vector, vector_to_parameters

from somebus_sim.models import LevenbergMarquardt, MFANNRegressor, fit_together, module_jacobian
from somebus_sim.models.hardware import one_thread


class Size(NamedTuple):
    """The size of a problem, and how many iterations are timed on it."""

    rows: int
    inputs: int
    units: int
    iterations: int


SMALL = Size(rows=576, inputs=9, units=20, iterations=100)
LARGE = Size(rows=20_000, inputs=20, units=16, iterations=20)

# A race ends at this mean squared error. The noise alone is about 0.001.
TARGET_LOSS = 0.005
# A peer that has not reached the target by then has lost.
TIME_LIMIT_SECONDS = 30
SEEDS = 5
# Each way to run our regressor, and its setting of `exact`.
OUR_VARIANTS = {"MFANNRegressor.fit": False, "the same, exact": True}


def problem(rows, inputs, seed=0):
    """Return standardized inputs, and a smooth, noisy function of them."""
    generator = np.random.default_rng(seed)
    x = generator.normal(size=(rows, inputs))
    features = np.tanh(x @ generator.normal(size=(inputs, 8)) / inputs**0.5)
    y = features[:, 0] * features[:, 1]
    y += np.sin(x[:, 0]) + generator.normal(0, 0.02, rows)
    return standardized(x), standardized(y)


def standardized(values):
    return (values - values.mean(axis=0)) / values.std(axis=0)


def our_regressor(units, epochs, seed=0, **options):
    return MFANNRegressor(
        units, max_epochs=epochs, validation_fraction=0, random_state=seed, **options
    )


def seconds(work, repeats=1):
    """Return the shortest time that `work` takes."""
    times = []
    for _ in range(repeats):
        started = time.perf_counter()
        work()
        times.append(time.perf_counter() - started)
    return min(times)


def peak_gigabytes():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20


def blas_limit(rows, weights):
    """Return the time to form and factor JᵀJ, which no exact iteration can beat."""
    jacobian = np.asfortranarray(np.random.default_rng(0).normal(size=(rows, weights)))

    def form_and_factor():
        gram = blas.dsyrk(1, jacobian, trans=1, lower=1)
        lapack.dpotrf(gram, lower=1, clean=0, overwrite_a=1)

    return seconds(form_and_factor, repeats=30)


# A peer takes an MFANN and the data. It returns a function that trains for a while, and that calls
# its argument `report` with the mean squared error of each iteration.


def as_sequential(network):
    """Return a plain torch module that shares the network's weights."""
    hidden, output = network.layers
    return torch.nn.Sequential(hidden, torch.nn.Sigmoid(), output)


def ours_on_any_module(network, x, y):
    model = as_sequential(network)
    optimizer = LevenbergMarquardt(model.parameters(), damping=0.1)

    def train(report):
        sum_of_squares = optimizer.step(lambda: model(x) - y, lambda: module_jacobian(model, x))
        report(sum_of_squares / len(y))

    return train


def torch_levenberg_marquardt(network, x, y):
    import torch_levenberg_marquardt as library

    module = library.training.LevenbergMarquardtModule(as_sequential(network))
    return lambda report: report(module.training_step(x, y)[1])


def scipy_least_squares(network, x, y):
    @torch.no_grad()
    def residuals(weights):
        vector_to_parameters(torch.tensor(weights), network.parameters())
        return network.residuals(x, y).numpy()

    def train(report):
        def jacobian(weights):
            report(np.mean(residuals(weights) ** 2))
            return network.jacobian(x).numpy()

        start = parameters_to_vector(network.parameters()).detach().numpy()
        least_squares(residuals, start, jacobian, method="lm")

    return train


def torch_optimizer(make_optimizer, network, x, y):
    model = as_sequential(network)
    optimizer = make_optimizer(model.parameters())

    def closure():
        optimizer.zero_grad()
        loss = (model(x) - y).square().mean()
        loss.backward()
        return loss.detach()

    return lambda report: report(optimizer.step(closure))


LEAST_SQUARES_PEERS = {
    "ours, any module": ours_on_any_module,
    "torch-levenberg-marquardt": torch_levenberg_marquardt,
    "SciPy": scipy_least_squares,
}
PEERS = LEAST_SQUARES_PEERS | {
    "Adam": partial(torch_optimizer, partial(torch.optim.Adam, lr=0.02)),
    "L-BFGS": partial(torch_optimizer, partial(torch.optim.LBFGS, line_search_fn="strong_wolfe")),
}


class Finished(Exception):
    """Ends a peer's run from inside its loop."""


def run_peer(peer, x, y, units, iterations=math.inf, target=0.0, seed=0):
    """Train from the weights that our regressor starts with. Return the seconds and the losses."""
    network = our_regressor(units, 1, seed).prepare(x, y).network
    train = peer(network, torch.tensor(x), torch.tensor(y)[:, None])
    losses = []
    started = time.perf_counter()

    def report(loss):
        losses.append(float(loss))
        is_late = time.perf_counter() - started > TIME_LIMIT_SECONDS
        if losses[-1] <= target or len(losses) >= iterations or is_late:
            raise Finished

    try:
        while True:
            train(report)
    except Finished:
        return time.perf_counter() - started, losses


def warm_up(peer, x, y, units):
    run_peer(peer, x[:500], y[:500], units, iterations=2)


def seconds_per_iteration(size):
    x, y = problem(size.rows, size.inputs)
    weights = (size.inputs + 2) * size.units + 1
    costs = {"BLAS limit": blas_limit(size.rows, weights)}
    for name, exact in OUR_VARIANTS.items():
        model = our_regressor(size.units, size.iterations, exact=exact)
        costs[name] = seconds(partial(model.fit, x, y)) / model.n_iter_
    for name, peer in LEAST_SQUARES_PEERS.items():
        warm_up(peer, x, y, size.units)
        taken, losses = run_peer(peer, x, y, size.units, iterations=size.iterations // 4)
        costs[name] = taken / len(losses)
    return costs


@one_thread()
def iterations():
    """Print the time of an iteration: the best of five rounds, each of which times everything."""
    for size in (SMALL, LARGE):
        rounds = [seconds_per_iteration(size) for _ in range(5)]
        best = {name: min(costs[name] for costs in rounds) for name in rounds[0]}
        for name, cost in best.items():
            ratio = cost / best["BLAS limit"]
            print(f"{size.rows:6} {name:26}{1000 * cost:9.2f} ms {ratio:7.2f} ×")


def seconds_to_target(size, seed):
    x, y = problem(size.rows, size.inputs, seed)
    times = dict.fromkeys([*OUR_VARIANTS, *PEERS], math.inf)
    for name, exact in OUR_VARIANTS.items():
        # A first fit finds how many epochs it takes, and a second one of just so many is timed.
        losses = our_regressor(size.units, 200, seed, exact=exact).fit(x, y).loss_curve_
        good_epochs = np.flatnonzero(np.array(losses) <= TARGET_LOSS) + 1
        if len(good_epochs):
            model = our_regressor(size.units, good_epochs[0], seed, exact=exact)
            times[name] = seconds(partial(model.fit, x, y))
    for name, peer in PEERS.items():
        warm_up(peer, x, y, size.units)
        taken, losses = run_peer(peer, x, y, size.units, target=TARGET_LOSS, seed=seed)
        if losses[-1] <= TARGET_LOSS:
            times[name] = taken
    return times


@one_thread()
def race():
    """Print the seconds to the target loss: the median, and then each seed's."""
    for size in (SMALL, LARGE):
        races = [seconds_to_target(size, seed) for seed in range(SEEDS)]
        for name in races[0]:
            times = [one_race[name] for one_race in races]
            print(f"{size.rows:6} {name:26}{statistics.median(times):8.3f} s ", np.round(times, 3))


@one_thread()
def wide():
    """Train a network that is too large for any matrix, and so uses conjugate gradients."""
    x, y = problem(LARGE.rows, LARGE.inputs)
    model = our_regressor((210, 216), epochs=20)
    taken = seconds(partial(model.fit, x, y))
    weights = sum(parameter.numel() for parameter in model.network_.parameters())
    loss = model.loss_curve_[-1]
    print(f"{weights:,} weights: {taken:.1f} s, {peak_gigabytes():.2f} GB, loss {loss:.4f}")


@one_thread()
def growth():
    """Print how time and memory grow with the rows."""
    for rows in (100_000, 1_000_000):
        x, y = problem(rows, LARGE.inputs)
        model = MFANNRegressor(LARGE.units, max_epochs=5)
        taken = seconds(partial(model.fit, x, y), repeats=2)
        print(f"{rows:,} rows: {taken:.2f} s for five epochs, {peak_gigabytes():.2f} GB")


def many_small_fits(count, units, **options):
    """Return so many regressors, and a data set for each."""
    seeds = range(count)
    models = [MFANNRegressor(units, max_epochs=50, random_state=seed, **options) for seed in seeds]
    data = [problem(SMALL.rows, SMALL.inputs, seed) for seed in seeds]
    return models, data


def seconds_one_by_one(models, data):
    def fit_each():
        for model, (x, y) in zip(copies, data, strict=True):
            model.fit(x, y)

    copies = [clone(model) for model in models]
    return seconds(fit_each, repeats=2)


def seconds_together(models, data):
    return seconds(partial(fit_together, models, data), repeats=2)


@one_thread()
def batches():
    """Compare `fit_together` with a `fit` for each network."""
    for units in (5, 10, 20):
        fits = many_small_fits(50, units)
        alone = seconds_one_by_one(*fits)
        together = seconds_together(*fits)
        print(
            f"50 networks of {units}: {alone:.2f} s, together {together:.2f} s, "
            f"{alone / together:.1f} ×"
        )


def gpu():
    """Compare a GPU with the CPU, on single networks and on a batch of a thousand."""
    if not torch.cuda.is_available():
        print("There is no CUDA device.")
        return
    for rows, units in ((576, 20), (20_000, 16), (200_000, 100)):
        x, y = problem(rows, LARGE.inputs)
        for device in ("cpu", "cuda"):
            model = our_regressor(units, epochs=5, accelerator=device, exact=True)
            cost = seconds(partial(model.fit, x, y), repeats=2) / model.n_iter_
            print(f"{rows:,} rows, {units} units, {device}: {1000 * cost:.1f} ms an iteration")

    with one_thread():
        fits = many_small_fits(50, SMALL.units)
        per_network = min(seconds_one_by_one(*fits), seconds_together(*fits)) / 50
    on_two_cores = 1000 * per_network / 2
    for dtype in ("float64", "float32"):
        fits = many_small_fits(1000, SMALL.units, accelerator="cuda", dtype=dtype)
        taken = seconds_together(*fits)
        print(
            f"1,000 networks, {dtype}, {torch.cuda.get_device_name()}: {taken:.1f} s, "
            f"{on_two_cores / taken:.1f} × two cores at twice the rate of one"
        )


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    run_parts(wide, growth, iterations, race, batches, gpu)
