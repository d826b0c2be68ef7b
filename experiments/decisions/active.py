"""Active learning: which designs to run next."""

import warnings
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from somebus_sim.design.modes import MODES
from somebus_sim.design.patterns import PATTERNS
from somebus_sim.design.presets import PRESETS
from somebus_sim.experiments.decisions.acquisition import most_distant, most_informative
from somebus_sim.experiments.decisions.space import (
    Choices,
    Space,
    are_likely_feasible,
    as_in_the_table,
    safe_chances,
    space_of,
)
from somebus_sim.experiments.surrogates.data.columns import column_named
from somebus_sim.experiments.surrogates.data.dataset import read_dataset
from somebus_sim.experiments.surrogates.model import (
    Surrogate,
    as_surrogate,
    load_surrogate,
    surrogate_bytes,
)
from somebus_sim.experiments.surrogates.training import fit_surrogate
from somebus_sim.models.registry import model_spec
from somebus_sim.names import MEASURES, TRANSFERS
from somebus_sim.support.errors import InputError, SomebusWarning, check_integer, check_seed, warn
from somebus_sim.support.outputs import StrPath, claim, provenance, write_folder, write_table
from somebus_sim.support.running.runner import Progress, Runner, core_limit

FILES = ("runs.csv", "surrogate.model", "run.json")
_CANDIDATES, _MOST_AT_ONCE = 2000, 500


def propose(
    model: Surrogate | StrPath,
    count: int = 10,
    *,
    choices: Choices | None = None,
    out: StrPath | None = None,
    seed: int = 0,
    workers: int | None = None,
) -> pd.DataFrame:
    """Return the untried designs whose runs would improve a model most.

    Args:
        model: A surrogate from `train`, or its file.
        count: The number of designs to return.
        choices: The values that each input may take; see `suggest`.
        out: A CSV file to write the designs to.
        seed: The random seed.
        workers: The most cores to use; by default all.
    """
    surrogate, count = as_surrogate(model), check_integer("count", count, 1, _MOST_AT_ONCE)
    if surrogate.name == "pretrained":
        raise InputError("the pretrained surrogate takes no new runs; use `somebus learn`")
    with claim(out, inputs=[model]), core_limit(workers):
        space = space_of(surrogate, choices)
        candidates = space.sample(_CANDIDATES, np.random.default_rng(check_seed(seed)))
        if "failed" in surrogate.settings:
            candidates = candidates[are_likely_feasible(safe_chances(candidates, surrogate, space))]
            if candidates.empty:
                raise InputError(
                    "all of these designs are likely to fail; widen the inputs with --set"
                )
        chosen = as_in_the_table(most_informative(surrogate, candidates, count), surrogate.columns)
        if len(chosen) < count:
            left = f"all but {len(chosen)}" if len(chosen) else "all"
            warn(f"{left} of these designs have been run; widen the inputs with --set")
        write_table(chosen, out)
    return chosen.reset_index(drop=True)


def learn(
    choices: Choices | None = None,
    *,
    budget: int = 200,
    batch: int = 20,
    out: StrPath | None = None,
    seed: int = 0,
    workers: int | None = None,
    scheduler: str | None = None,
    progress: Progress | None = None,
) -> tuple[Surrogate, pd.DataFrame]:
    """Build a surrogate of the SOME-Bus simulator by active learning.

    Each step simulates a batch of designs, trains the `auto` model on all the runs so far, and
    proposes the next batch. See `sweep` for the arguments that are not listed here.

    Args:
        choices: The values that fields of `Design` may take; see `suggest`. The other fields span
            the range of the pretrained surrogate.
        budget: The total number of designs to simulate.
        batch: The number of designs to simulate between two trainings.
        out: A folder for the runs and the model file.

    Returns:
        The final model, and the table of all the runs.
    """
    budget, seed = check_integer("budget", budget, 20, 2500), check_seed(seed)
    batch, space = check_integer("batch", batch, 1, _MOST_AT_ONCE), _design_space(choices or {})
    settings = {"choices": choices, "budget": budget, "batch": batch, "seed": seed}
    with Runner(workers, progress, scheduler).resumable(out, FILES) as runner:
        model, runs = _active_learning(space, settings, runner)
        if out is not None:
            write_folder(out, FILES, runs, surrogate_bytes(model), provenance("learn", settings))
    return model, runs


def _active_learning(
    space: Space, settings: dict[str, Any], runner: Runner
) -> tuple[Surrogate, pd.DataFrame]:
    budget, batch, seed = (settings[name] for name in ("budget", "batch", "seed"))
    generator, specs = np.random.default_rng(seed), dict.fromkeys(MEASURES, model_spec("auto"))
    training, runs = replace(runner, journal=None, progress=None), pd.DataFrame()
    candidates = space.sample(_CANDIDATES, generator)
    if len(candidates) < budget:
        raise InputError(
            f"there are only {len(candidates)} such designs; `somebus sweep` runs them all"
        )
    designs = most_distant(candidates, min(max(batch, 20), budget))
    while True:
        runs = pd.concat([runs, space.simulator.run_all(designs, seed, runner)], ignore_index=True)
        data, record = read_dataset(runs, None, None, None), settings | {"rows": len(runs)}
        if len(runs) >= budget:  # only the last model has its error measured
            return fit_surrogate("auto", data, specs, 5, seed, training, record), runs
        model = fit_surrogate("auto", data, specs, None, seed, training, record)
        candidates = space.sample(_CANDIDATES, generator)
        designs = most_informative(model, candidates, min(batch, budget - len(runs)))


def _design_space(choices: Choices) -> Space:
    """Return the designs to learn from. They may lie outside the pretrained surrogate's range."""
    known = {"pattern": [name for name in PATTERNS if name != "matrix"], "preset": list(PRESETS)}
    known |= {"transfer": list(TRANSFERS), "bypass": ["True", "False"], "mode": list(MODES)}
    usual = load_surrogate()
    chosen = {column_named(usual.columns, name).name: each for name, each in choices.items()}
    columns = [
        replace(c, categories=known.get(c.name, c.categories), whole=c.name in ("nodes", "threads"))
        if c.name in chosen
        else c
        for c in usual.columns
        if c.name in chosen or c.name != "transfer"  # by default the preset decides the transfer
    ]
    with warnings.catch_warnings(action="ignore", category=SomebusWarning):
        return Space.of(columns, chosen, usual.simulator)
