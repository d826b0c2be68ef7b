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
from somebus_sim.simulation import Plan
from somebus_sim.spans import default_spans
from somebus_sim.support.errors import check_integer, check_seed
from somebus_sim.support.outputs import StrPath, write_files
from somebus_sim.support.running.runner import Progress, Runner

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
    """Simulate `designs` across the range, and learn what the queueing approximation misses.

    Each design runs once, for `length` times its default span.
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
    """Evenly over the logarithms in each family, and a little more often at the range's edges."""
    families, designs = [*itertools.product(TOPOLOGIES, PAPER_PATTERNS, PAPER_MODES)], []
    for place, (topology, pattern, mode) in enumerate(families):
        sizes = possible_nodes(topology, pattern, max_nodes)
        points = qmc.Halton(3, seed=np.random.default_rng([seed, place])).random(
            count // len(families)
        )
        for size, threads, ratio in (1.1 * points - 0.05).clip(0, 1):
            designs.append(
                Design(
                    nodes=int(
                        sizes[abs(np.log(sizes / _between(NODES[0], max_nodes, size))).argmin()]
                    ),
                    threads=round(_between(*THREADS, threads**0.85)),
                    t_over_r=round(_between(*T_OVER_R, ratio**0.7), 4),
                    topology=topology,
                    pattern=pattern,
                    mode=mode,
                )
            )
    return designs


def possible_nodes(topology: str, pattern: str, most: int) -> np.ndarray:
    return np.array([n for n in range(NODES[0], most + 1) if not shape_fault(n, topology, pattern)])


def _between(low: float, high: float, share: float) -> float:
    return float(low * (high / low) ** share)


def long_runs(designs: list[Design], length: int, seed: int, runner: Runner) -> pd.DataFrame:
    tasks = list(enumerate(designs))
    return pd.DataFrame(runner.map(partial(_long_run, length, seed), tasks, "Simulating"))


def _long_run(length: int, seed: int, task: tuple[int, Design]) -> dict[str, object]:
    number, design = task
    # A seed of its own: errors that all designs shared would be learned, not averaged out.
    own = task_seed(seed, number)
    row = (
        Plan(cycles=length * default_spans(design).cycles, replications=1, seed=own)
        .run(design)
        .to_dict()
    )
    return {name: row[name] for name in (*DESIGN_COLUMNS, *MEASURES)}


def learn_residuals(runs: pd.DataFrame, seed: int, runner: Runner, length: int) -> Surrogate:
    """A tenth of the runs is not learned from, and measures the error."""
    is_test = np.random.default_rng(seed).random(len(runs)) < _TESTED_SHARE
    kept, tested = runs[~is_test].reset_index(), runs[is_test].reset_index()
    theory = (simulator := SIMULATORS["somebus"]).theory(kept)
    residuals = theory.residuals(kept[list(MEASURES)].to_numpy().T)
    spec = model_spec("auto").with_settings(boosting=False, robust=False)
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
    """Where a wait is exactly zero, under a hundredth of a cycle counts as no error."""
    actual, (values, low, high) = runs[list(MEASURES)].to_numpy().T, answers.swapaxes(0, 1).clip(0)
    errors = np.where(actual > 0, abs(values / actual.clip(1e-12) - 1), values > 0.01)
    return pd.DataFrame(
        {
            "target": MEASURES,
            "median_error": np.median(errors, axis=1),
            "p90_error": np.quantile(errors, 0.9, axis=1),
            "coverage": ((low <= actual) & (actual <= high)).mean(axis=1),
        }
    )
