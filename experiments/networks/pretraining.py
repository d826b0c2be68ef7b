"""Build the pretrained surrogate from the simulator."""

import itertools
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.stats import qmc

from somebus_sim.designs.design import Design, shape_fault
from somebus_sim.experiments.evaluation.tasks import FoldTask
from somebus_sim.experiments.simulators.registry import SIMULATORS
from somebus_sim.experiments.surrogates.columns import Column
from somebus_sim.experiments.surrogates.model import Surrogate, surrogate_bytes
from somebus_sim.experiments.surrogates.predictors import Learned, Residuals
from somebus_sim.experiments.surrogates.training import fit_frozen
from somebus_sim.models.encoding import Encoding
from somebus_sim.models.registry import model_spec
from somebus_sim.models.tuning.folds import task_seed
from somebus_sim.names import DESIGN_COLUMNS, MEASURES, PAPER_MODES, PAPER_PATTERNS, TOPOLOGIES
from somebus_sim.runs.simulation import Plan
from somebus_sim.support.errors import check_integer, check_seed
from somebus_sim.support.outputs import StrPath, write_files
from somebus_sim.support.running.runner import Progress, Runner
from somebus_sim.theory.spans import default_spans

NODES, THREADS, T_OVER_R = (16, 256), (1, 32), (0.05, 2.0)
_FIXED = ("preset", "transfer", "bypass", "service_time", "hot_size", "hot_share")
_TESTED_SHARE = 0.1


def pretrain(
    out: StrPath | None = None,
    *,
    designs: int = 4800,
    max_nodes: int = NODES[1],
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
    count, seed = check_integer("designs", designs, 160, 40_000), check_seed(seed)
    max_nodes = check_integer("max_nodes", max_nodes, 64, 1024)
    length = check_integer("length", length, 1, 1000)
    with Runner(workers, progress, scheduler).resumable(out) as runner:
        runs = long_runs(sample_designs(count, max_nodes, seed), length, seed, runner)
        surrogate = learn_residuals(runs, seed, Runner(workers, progress, scheduler), length)
        if out is not None:
            write_files({Path(out): surrogate_bytes(surrogate)})
    return surrogate


def sample_designs(count: int, max_nodes: int, seed: int) -> list[Design]:
    """Return about `count` designs, shared equally among the topologies, patterns and modes.

    Nodes, threads and T/R are spread quasi-randomly on roughly logarithmic scales, with some extra
    weight on the ends of their ranges.
    """
    families, designs = [*itertools.product(TOPOLOGIES, PAPER_PATTERNS, PAPER_MODES)], []
    for place, (topology, pattern, mode) in enumerate(families):
        sizes = possible_nodes(topology, pattern, max_nodes)
        halton = qmc.Halton(3, seed=np.random.default_rng([seed, place]))
        for size, threads, ratio in (1.1 * halton.random(count // len(families)) - 0.05).clip(0, 1):
            nearest = abs(np.log(sizes / _log_scale(NODES[0], max_nodes, size))).argmin()
            design = Design(
                nodes=int(sizes[nearest]),
                threads=round(_log_scale(*THREADS, threads**0.85)),
                t_over_r=round(_log_scale(*T_OVER_R, ratio**0.7), 4),
                topology=topology,
                pattern=pattern,
                mode=mode,
            )
            designs.append(design)
    return designs


def possible_nodes(topology: str, pattern: str, most: int) -> np.ndarray:
    """Return the node counts, from 16 to `most`, that suit this topology and pattern."""
    return np.array([n for n in range(NODES[0], most + 1) if not shape_fault(n, topology, pattern)])


def _log_scale(low: float, high: float, share: float) -> float:
    return float(low * (high / low) ** share)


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
    row = Plan(cycles=cycles, replications=1, seed=task_seed(seed, number)).run(design).to_dict()
    return {name: row[name] for name in (*DESIGN_COLUMNS, *MEASURES)}


def learn_residuals(runs: pd.DataFrame, seed: int, runner: Runner, length: int) -> Surrogate:
    """Fit a surrogate of the approximation's error, and test it on a held-out tenth of the runs."""
    is_test = np.random.default_rng(seed).random(len(runs)) < _TESTED_SHARE
    kept, tested = runs[~is_test].reset_index(), runs[is_test].reset_index()
    theory = (simulator := SIMULATORS["somebus"]).theory(kept)
    residuals = theory.residuals(kept[list(MEASURES)].to_numpy().T)
    spec = model_spec("auto").with_settings(boosting=False, robust=False, error="absolute")
    tasks = [
        FoldTask(spec, theory.features.iloc[rows], values[rows], theory.features[:0], seed)
        for rows in theory.families.values()
        for values in residuals
    ]
    fitted, learned = iter(runner.map(fit_frozen, tasks, "Training")), {}
    for family in theory.families:
        models, spreads, _ = zip(*itertools.islice(fitted, len(MEASURES)), strict=True)
        learned[family] = Learned(Encoding.learn(theory.features), [*models], [*spreads])
    predictor, usual = Residuals(simulator, learned), simulator.typical
    return Surrogate(
        "pretrained",
        [replace(Column.learn(name, runs[name]), levels=None) for name in DESIGN_COLUMNS],
        list(MEASURES),
        {name: str(usual[name]) if name == "bypass" else usual[name] for name in _FIXED},
        True,
        relative_errors(predictor.predict(tested), tested),
        {"rows": len(kept), "tested_rows": len(tested), "length": length, "seed": seed},
        predictor,
    )


def relative_errors(answers: np.ndarray, runs: pd.DataFrame) -> pd.DataFrame:
    """Return each measure's median and 90th-percentile relative error, and interval coverage.

    Where the true value is zero, the error is 0 for a prediction up to 0.01, and otherwise 1.
    """
    actual, (values, low, high) = runs[list(MEASURES)].to_numpy().T, answers.swapaxes(0, 1).clip(0)
    errors = np.where(actual > 0, abs(values / actual.clip(1e-12) - 1), values > 0.01)
    return pd.DataFrame({"target": MEASURES}).assign(
        median_error=np.median(errors, axis=1),
        p90_error=np.quantile(errors, 0.9, axis=1),
        coverage=((low <= actual) & (actual <= high)).mean(axis=1),
    )
