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

import numpy as np
import torch
from measure import run_parts
from scipy.linalg import blas, lapack
from scipy.optimize import least_squares
from sklearn.base import clone
from torch.nn.utils import parameters_to_vector, vector_to_parameters

from somebus_sim.models import (
    MFANN,
    LevenbergMarquardt,
    MFANNRegressor,
    fit_together,
    module_jacobian,
)
from somebus_sim.models.hardware import one_thread

PROBLEMS = {(576, 9, 20): 100, (20_000, 20, 16): 20}  # rows, inputs and units: iterations
PATIENCE, TARGET, SEEDS = 30, 0.005, 5  # seconds, mean squared error


def problem(rows, inputs, seed=0):
    draw = np.random.default_rng(seed)
    x = draw.normal(size=(rows, inputs))
    y = np.tanh(x @ draw.normal(size=(inputs, 8)) / inputs**0.5).prod(
        axis=1, where=np.arange(8) < 2
    )
    y += np.sin(x[:, 0]) + draw.normal(0, 0.02, rows)
    return (x - x.mean(axis=0)) / x.std(axis=0), (y - y.mean()) / y.std()


def ours(units, epochs, seed=0, **options):
    return MFANNRegressor(
        units, max_epochs=epochs, validation_fraction=0, random_state=seed, **options
    )


def seconds(work, repeats=3):
    times = []
    for _ in range(repeats):
        started = time.perf_counter()
        work()
        times.append(time.perf_counter() - started)
    return min(times)


def blas_limit(rows, weights):
    jacobian = np.asfortranarray(np.random.default_rng(0).normal(size=(rows, weights)))
    return seconds(lambda: lapack.dpotrf(blas.dsyrk(1, jacobian, trans=1, lower=1), 1, 0, 1), 30)


class Enough(Exception):
    pass


def peer(name, x, y, units, steps=10**9, target=0.0, seed=0, patience=PATIENCE):
    """Seconds, iterations and the last loss, from the weights that our regressor starts with."""
    network = ours(units, 1, seed).prepare(x, y, None).network
    x, y, losses = torch.tensor(x), torch.tensor(y)[:, None], []
    model = torch.nn.Sequential(network.layers[0], torch.nn.Sigmoid(), network.layers[1])
    step = PEERS[name](network, model, x, y)
    started = time.perf_counter()

    def note(loss):
        losses.append(float(loss))
        if losses[-1] <= target or len(losses) >= steps or time.perf_counter() > started + patience:
            raise Enough

    try:
        while True:
            step(note)
    except Enough:
        return time.perf_counter() - started, len(losses), losses[-1]


def any_module(network, model, x, y):
    optimizer, slopes = (
        LevenbergMarquardt(model.parameters(), 0.1),
        lambda: module_jacobian(model, x),
    )
    return lambda note: note(optimizer.step(lambda: model(x) - y, slopes) / len(y))


def torch_lm(network, model, x, y):
    import torch_levenberg_marquardt as library

    module = library.training.LevenbergMarquardtModule(model)
    return lambda note: note(module.training_step(x, y)[1])


def scipy_lm(network: MFANN, model, x, y):
    @torch.no_grad()
    def residuals(weights):
        vector_to_parameters(torch.tensor(weights), network.parameters())
        return network.residuals(x, y).numpy()

    def run(note):
        def jacobian(weights):
            note(np.mean(residuals(weights) ** 2))
            return network.jacobian(x).numpy()

        start = parameters_to_vector(network.parameters()).detach().numpy()
        least_squares(residuals, start, jacobian, method="lm")

    return run


def first_order(make):
    def prepare(network, model, x, y):
        optimizer = make(model.parameters())

        def closure():
            optimizer.zero_grad()
            (loss := (model(x) - y).square().mean()).backward()
            return loss.detach()

        return lambda note: note(optimizer.step(closure))

    return prepare


PEERS = {
    "ours, any module": any_module,
    "torch-levenberg-marquardt": torch_lm,
    "SciPy": scipy_lm,
    "Adam": first_order(lambda weights: torch.optim.Adam(weights, 0.02)),
    "L-BFGS": first_order(
        lambda weights: torch.optim.LBFGS(weights, line_search_fn="strong_wolfe")
    ),
}


def _iteration_costs(rows, inputs, units, epochs):
    x, y = problem(rows, inputs)
    costs = {"BLAS limit": blas_limit(rows, (inputs + 2) * units + 1)}
    for name, exact in {"MFANNRegressor.fit": False, "the same, exact": True}.items():
        model = ours(units, epochs, exact=exact)
        costs[name] = seconds(partial(model.fit, x, y), 1) / model.n_iter_
    for name in list(PEERS)[:3]:
        peer(name, x[:500], y[:500], units, steps=2)
        taken, count, _ = peer(name, x, y, units, steps=epochs // 4)
        costs[name] = taken / count
    return costs


@one_thread()
def iterations():
    """The best of five rounds, each of which times everything in turn."""
    for (rows, inputs, units), epochs in PROBLEMS.items():
        rounds = [_iteration_costs(rows, inputs, units, epochs) for _ in range(5)]
        costs = {name: min(each[name] for each in rounds) for name in rounds[0]}
        for name, cost in costs.items():
            print(f"{rows:6} {name:26}{1000 * cost:9.2f} ms {cost / costs['BLAS limit']:7.2f} ×")


def _race_times(rows, inputs, units, seed):
    (x, y), times = problem(rows, inputs, seed), {}
    for name, exact in {"MFANNRegressor.fit": False, "the same, exact": True}.items():
        curve = ours(units, 200, seed, exact=exact).fit(x, y).loss_curve_
        times[name] = math.inf
        for last in np.flatnonzero(np.array(curve) <= TARGET)[:1]:
            times[name] = seconds(partial(ours(units, last + 1, seed, exact=exact).fit, x, y), 1)
    for name in PEERS:
        peer(name, x[:500], y[:500], units, steps=2)
        taken, _, loss = peer(name, x, y, units, target=TARGET, seed=seed)
        times[name] = taken if loss <= TARGET else math.inf
    return times


@one_thread()
def race():
    """Seconds to the target, where the noise alone is about 0.001: the median, then each seed."""
    for rows, inputs, units in PROBLEMS:
        found = [_race_times(rows, inputs, units, seed) for seed in range(SEEDS)]
        for name in found[0]:
            times = [each[name] for each in found]
            print(f"{rows:6} {name:26}{statistics.median(times):8.3f} s ", np.round(times, 3))


@one_thread()
def wide():
    """A network that is too large for any matrix, and so trains by conjugate gradients."""
    model = ours((210, 216), 20)
    taken = seconds(partial(model.fit, *problem(20_000, 20)), 1)
    weights = sum(each.numel() for each in model.network_.parameters())
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    print(f"{weights:,} weights: {taken:.1f} s, {peak:.2f} GB, loss {model.loss_curve_[-1]:.4f}")


@one_thread()
def growth():
    for rows in (100_000, 1_000_000):
        taken = seconds(partial(MFANNRegressor(16, max_epochs=5).fit, *problem(rows, 20)), 2)
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
        print(f"{rows:,} rows: {taken:.2f} s for five epochs, {peak:.2f} GB")


def _batch_seconds(count, units, **options):
    data = [problem(576, 9, seed) for seed in range(count)]
    models = [MFANNRegressor(units, max_epochs=50, random_state=s, **options) for s in range(count)]
    pairs = list(zip(map(clone, models), data, strict=True))[:50]
    alone = seconds(lambda: [model.fit(*pair) for model, pair in pairs], 2) * count / len(pairs)
    return alone, seconds(partial(fit_together, models, data), 2)


@one_thread()
def batches():
    for units in (5, 10, 20):
        alone, together = _batch_seconds(50, units)
        print(
            f"50 networks of {units}: {alone:.2f} s, together {together:.2f} s, "
            f"{alone / together:.1f} ×"
        )


def gpu():
    if not torch.cuda.is_available():
        print("There is no CUDA device.")
        return
    for rows, units in ((576, 20), (20_000, 16), (200_000, 100)):
        x, y = problem(rows, 20)
        for device in ("cpu", "cuda"):
            model = ours(units, 5, accelerator=device, exact=True)
            cost = seconds(partial(model.fit, x, y), 2) / model.n_iter_
            print(f"{rows:,} rows, {units} units, {device}: {1000 * cost:.1f} ms an iteration")
    with one_thread():
        on_two_cores = min(_batch_seconds(50, 20)) * 20 / 2
    for dtype in ("float64", "float32"):
        taken = _batch_seconds(1000, 20, accelerator="cuda", dtype=dtype)[1]
        print(f"1,000 networks, {dtype}, {torch.cuda.get_device_name()}: {taken:.1f} s,", end=" ")
        print(f"{on_two_cores / taken:.1f} × two cores at twice the rate of one")


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    run_parts(wide, growth, iterations, race, batches, gpu)
