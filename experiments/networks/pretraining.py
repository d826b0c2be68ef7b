"""Build the pretrained surrogate from the simulator."""

import itertools
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.stats import qmc

from somebus_sim.design.design import Design, shape_fault
from somebus_sim.experiments.evaluation.tasks import FoldTask
from somebus_sim.experiments.priors.families import FamilyBaseline
from somebus_sim.experiments.simulators.registry import SIMULATORS
from somebus_sim.experiments.surrogates.data.columns import Column
from somebus_sim.experiments.surrogates.model import Surrogate, surrogate_bytes
from somebus_sim.experiments.surrogates.predictors import Learned, Pretrained
from somebus_sim.experiments.surrogates.training import fit_frozen
from somebus_sim.models.encoding import Encoding
from somebus_sim.models.registry import model_spec
from somebus_sim.models.tuning.folds import task_seed
from somebus_sim.names import BUS_TOPOLOGIES, DESIGN_COLUMNS, MEASURES, PAPER_MODES, PAPER_PATTERNS
from somebus_sim.runs.simulation import Plan
from somebus_sim.runs.spans import default_spans
from somebus_sim.support.errors import check_integer, check_seed
from somebus_sim.support.outputs import StrPath, write_files
from somebus_sim.support.running.runner import Progress, Runner
from somebus_sim.topologies.registry import kind_of

# The ranges that the pretrained surrogate covers.
MIN_NODES = 16
MAX_NODES = 256
THREADS_RANGE = (1, 32)
T_OVER_R_RANGE = (0.05, 2.0)
# The design fields that keep their defaults in all its runs.
_FIXED_FIELDS = ("preset", "transfer", "bypass", "service_time", "hot_size", "hot_share")

# Samples reach this far beyond each end of a range and are clipped, so that some lie on the ends.
_OVERSHOOT = 0.05
# Exponents below 1 move samples towards high values, which a logarithmic scale leaves sparse.
_THREADS_EXPONENT = 0.85
_T_OVER_R_EXPONENT = 0.7

_TEST_FRACTION = 0.1
_ZERO_TOLERANCE = 0.01  # a prediction up to this counts as right where the true value is zero


def pretrain(
    out: StrPath | None = None,
    *,
    designs: int = 4800,
    max_nodes: int = MAX_NODES,
    length: int = 6,
    seed: int = 0,
    workers: int | None = None,
    scheduler: str | None = None,
    progress: Progress | None = None,
) -> Surrogate:
    """Build the pretrained surrogate from new simulations.

    The surrogate learns the ratio of the simulated measures to their queueing approximation. See
    `sweep` for the arguments that are not listed here.

    Args:
        out: The model file to write.
        designs: The number of designs to simulate, each of them once.
        max_nodes: The number of nodes in the largest machine.
        length: How many times longer than its default each run is.
    """
    count = check_integer("designs", designs, 160, 40_000)
    seed = check_seed(seed)
    max_nodes = check_integer("max_nodes", max_nodes, 64, 1024)
    length = check_integer("length", length, 1, 1000)
    runner = Runner(workers, progress, scheduler)
    with runner.resumable(out) as resumable_runner:
        sampled_designs = sample_designs(count, max_nodes, seed)
        runs = long_runs(sampled_designs, length, seed, resumable_runner)
        # Only the simulations can be resumed, since a journal cannot hold fitted models.
        surrogate = learn_residuals(runs, seed, runner, length)
        if out is not None:
            write_files({Path(out): surrogate_bytes(surrogate)})
    return surrogate


def sample_designs(count: int, max_nodes: int, seed: int) -> list[Design]:
    """Return about `count` designs, shared equally among the topologies, patterns and modes.

    Nodes, threads and T/R follow a scrambled Halton sequence, on roughly logarithmic scales, with
    some extra weight on the ends of their ranges.
    """
    families = list(itertools.product(BUS_TOPOLOGIES, PAPER_PATTERNS, PAPER_MODES))
    designs = []
    for number, (topology, pattern, mode) in enumerate(families):
        node_counts = possible_nodes(topology, pattern, max_nodes)
        halton = qmc.Halton(3, seed=np.random.default_rng([seed, number]))
        samples = halton.random(count // len(families))
        samples = ((1 + 2 * _OVERSHOOT) * samples - _OVERSHOOT).clip(0, 1)

        for nodes_sample, threads_sample, t_over_r_sample in samples:
            ideal_nodes = _on_log_scale((MIN_NODES, max_nodes), nodes_sample)
            nearest = abs(np.log(node_counts / ideal_nodes)).argmin()
            threads = _on_log_scale(THREADS_RANGE, threads_sample**_THREADS_EXPONENT)
            t_over_r = _on_log_scale(T_OVER_R_RANGE, t_over_r_sample**_T_OVER_R_EXPONENT)
            design = Design(
                nodes=int(node_counts[nearest]),
                threads=round(threads),
                t_over_r=round(t_over_r, 4),
                topology=topology,
                pattern=pattern,
                mode=mode,
            )
            designs.append(design)
    return designs


def possible_nodes(topology: str, pattern: str, max_nodes: int) -> np.ndarray:
    """Return the node counts, from 16 to `max_nodes`, that suit this topology and pattern."""
    candidates = filter(kind_of(topology).is_regular, range(MIN_NODES, max_nodes + 1))
    return np.array([nodes for nodes in candidates if not shape_fault(nodes, topology, pattern)])


def _on_log_scale(bounds: tuple[float, float], fraction: float) -> float:
    """Return the value that lies a fraction of the way between the bounds, in logarithms."""
    low, high = bounds
    return float(low * (high / low) ** fraction)


def long_runs(designs: list[Design], length: int, seed: int, runner: Runner) -> pd.DataFrame:
    """Simulate each design once, for `length` times its default number of cycles.

    Each design has its own seed. With a shared seed their noise would be correlated, and a model
    would learn it instead of averaging it out.
    """
    tasks = list(enumerate(designs))
    return pd.DataFrame(runner.map(partial(_long_run, length, seed), tasks, "Simulating"))


def _long_run(length: int, seed: int, task: tuple[int, Design]) -> dict[str, object]:
    number, design = task
    cycles = length * default_spans(design).cycles
    plan = Plan(cycles=cycles, replications=1, seed=task_seed(seed, number))
    row = plan.run(design).to_dict()
    return {name: row[name] for name in (*DESIGN_COLUMNS, *MEASURES)}


def learn_residuals(runs: pd.DataFrame, seed: int, runner: Runner, length: int) -> Surrogate:
    """Fit a surrogate of the approximation's error, and test it on a held-out tenth of the runs."""
    is_test = np.random.default_rng(seed).random(len(runs)) < _TEST_FRACTION
    train_runs = runs[~is_test].reset_index()
    test_runs = runs[is_test].reset_index()

    predictor = Pretrained(_fit_families(train_runs, seed, runner))

    # Without levels, an input may take any value in its range, and not only the sampled ones.
    inputs = [replace(Column.learn(name, runs[name]), levels=None) for name in DESIGN_COLUMNS]
    fixed = {name: SIMULATORS["somebus"].typical[name] for name in _FIXED_FIELDS}
    fixed["bypass"] = str(fixed["bypass"])  # a category, as it is in a table
    return Surrogate(
        name="pretrained",
        inputs=inputs,
        targets=list(MEASURES),
        fixed=fixed,
        is_machine=True,
        errors=relative_errors(predictor.predict(test_runs), test_runs),
        settings={
            "rows": len(train_runs),
            "tested_rows": len(test_runs),
            "length": length,
            "seed": seed,
        },
        _predictor=predictor,
    )


def _fit_families(runs: pd.DataFrame, seed: int, runner: Runner) -> dict[str, Learned]:
    """Fit a model of the residuals for each family of designs and each measure."""
    baseline = FamilyBaseline.of(runs)
    measured = runs[list(MEASURES)].to_numpy().T
    residuals = baseline.residuals(measured)
    spec = model_spec("auto").with_settings(boosting=False, robust=False, error="absolute")
    no_rows = baseline.features[:0]

    tasks = []
    for rows in baseline.families.values():
        features = baseline.features.iloc[rows]
        for residuals_of_measure in residuals:
            tasks.append(FoldTask(spec, features, residuals_of_measure[rows], no_rows, seed))
    fits = iter(runner.map(fit_frozen, tasks, "Training"))

    families = {}
    for family in baseline.families:
        models = []
        intervals = []
        for model, interval, _ in itertools.islice(fits, len(MEASURES)):
            assert interval is not None  # `auto` learns its own
            models.append(model)
            intervals.append(interval)
        families[family] = Learned(Encoding.learn(baseline.features), models, intervals)
    return families


def relative_errors(answers: np.ndarray, runs: pd.DataFrame) -> pd.DataFrame:
    """Return each measure's median and 90th-percentile relative error, and interval coverage.

    Where the true value is zero, the error is 0 for a prediction up to 0.01, and otherwise 1.

    Args:
        answers: An array of shape (measures, 3, runs): each prediction, its low and its high.
        runs: The simulated runs.
    """
    actual = runs[list(MEASURES)].to_numpy().T
    predicted, low, high = answers.swapaxes(0, 1).clip(min=0)
    with np.errstate(divide="ignore", invalid="ignore"):
        errors = abs(predicted / actual - 1)
    errors = np.where(actual > 0, errors, predicted > _ZERO_TOLERANCE)
    is_covered = (low <= actual) & (actual <= high)
    return pd.DataFrame(
        {
            "target": MEASURES,
            "median_error": np.median(errors, axis=1),
            "p90_error": np.quantile(errors, 0.9, axis=1),
            "coverage": is_covered.mean(axis=1),
        }
    )
