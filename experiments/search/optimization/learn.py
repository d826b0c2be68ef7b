"""`learn`: build a surrogate of our own simulator by active learning."""

import itertools
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from somebus_sim.experiments.search.acquisition.picking import Distance, pick
from somebus_sim.experiments.search.problem import Texts, narrowed
from somebus_sim.experiments.search.queries.proposal import (
    CANDIDATES,
    MAX_PROPOSALS,
    most_informative,
)
from somebus_sim.experiments.search.running.own_simulator import OwnSimulator, field_dimensions
from somebus_sim.experiments.search.spaces.dimensions import Choices, Dimension
from somebus_sim.experiments.search.spaces.of_models import are_likely_to_succeed, trained_dimension
from somebus_sim.experiments.search.spaces.ranges import Ranges
from somebus_sim.experiments.simulators.networks import implied_node_counts
from somebus_sim.experiments.simulators.somebus import SomeBus
from somebus_sim.experiments.surrogates.data.dataset import MIN_DESIGNS, Dataset, read_dataset
from somebus_sim.experiments.surrogates.model import Surrogate, load_surrogate, surrogate_bytes
from somebus_sim.experiments.surrogates.prior_arguments import (
    ColumnMapping,
    PriorSource,
    prior_files,
)
from somebus_sim.experiments.surrogates.priors import TablePrior, ask_prior
from somebus_sim.experiments.surrogates.training import fit_surrogate
from somebus_sim.models.registry import model_spec
from somebus_sim.names import PAPER_MODES
from somebus_sim.support.errors import (
    InputError,
    check_integer,
    check_seed,
    held_warnings,
    name_list,
    warn,
)
from somebus_sim.support.outputs import StrPath, provenance, write_folder
from somebus_sim.support.running.runner import Progress, Runner

FILES = ("runs.csv", "surrogate.model", "run.json")
_FIRST_BATCH = 20  # at least; these designs are spread out, since there is no model yet
_MAX_BUDGET = 2500
_FOLDS = 5
_USUAL_LOADS = Dimension(low=0.01, high=0.5)  # in open mode, unless the user chooses others


def learn(
    choices: Choices | None = None,
    *,
    where: Texts = (),
    budget: int = 200,
    batch: int = 20,
    prior: PriorSource = None,
    mapping: ColumnMapping = None,
    out: StrPath | None = None,
    seed: int = 0,
    workers: int | None = None,
    scheduler: str | None = None,
    progress: Progress | None = None,
) -> tuple[Surrogate, pd.DataFrame]:
    """Build a surrogate of our own simulator by active learning.

    Each step simulates a batch of designs, trains the `auto` model on all the runs so far, and
    proposes the next batch. See `sweep` for the arguments that are not listed here.

    Args:
        choices: The values that fields of `Design` may take; see `suggest`. The other fields span
            the range of the pretrained surrogate. In open mode, the load goes from 0.01 to 0.5.
        where: Constraints on those fields, as in `"nodes * threads <= 512"`.
        budget: The total number of designs to simulate.
        batch: The number of designs to simulate between two trainings.
        prior: What the final model corrects; see `compare`. By default it is our theory.
        mapping: The prior's names in terms of the fields and the measures; see `compare`.
        out: A folder for the runs and the model file.

    Returns:
        The final model, and the table of all the runs.
    """
    budget = check_integer("budget", budget, _FIRST_BATCH, _MAX_BUDGET)
    batch = check_integer("batch", batch, 1, MAX_PROPOSALS)
    seed = check_seed(seed)
    where = name_list(where)
    simulator, space = _design_space(choices or {}, where)
    _check_size(space, budget)
    settings = {"choices": choices, "where": where, "budget": budget, "batch": batch, "seed": seed}
    with Runner(workers, progress, scheduler).resumable(out, FILES, prior_files(prior)) as runner:
        batches = _simulate_in_batches(simulator, space, budget, batch, seed, runner)
        runs = next(batches)
        _try_prior(prior, mapping, runs, seed, runner)
        for runs_so_far in batches:
            runs = runs_so_far
        data = read_dataset(runs, None, None, None)
        asked = ask_prior(prior, mapping, data, seed, runner)
        model = _fit(data, _FOLDS, seed, runner, settings | {"rows": len(data.inputs)}, asked)
        if out is not None:
            write_folder(out, FILES, runs, surrogate_bytes(model), provenance("learn", settings))
    return model, runs


def _design_space(choices: Choices, where: Texts) -> tuple[SomeBus, Ranges]:
    """Return our simulator in the kind of mode that was chosen, and the designs to learn from."""
    chosen = field_dimensions(choices)
    ours = OwnSimulator.for_space(Ranges(chosen)) if chosen else OwnSimulator(SomeBus())
    simulator = ours.simulator

    usual = {name: Dimension((simulator.typical[name],)) for name in simulator.inputs}
    for column in load_surrogate().inputs:
        if column.name in usual:
            usual[column.name] = trained_dimension(column)
    if "load" in usual:
        usual["load"] = _USUAL_LOADS
    if simulator.defaults["mode"] not in PAPER_MODES:
        usual["mode"] = Dimension((simulator.typical["mode"],))
    if "traffic" in chosen:  # a matrix takes the pattern's place
        usual["pattern"] = Dimension(("uniform",))
    if "topology" in chosen:
        names = [name for name in ("topology", "shape", "concentration") if name in chosen]
        levels = itertools.product(*(chosen[name].levels for name in names))
        node_counts = implied_node_counts(pd.DataFrame(levels, columns=names), otherwise=None)
        # Files of links and shapes fix their own counts.
        if node_counts and None not in node_counts:
            usual["nodes"] = Dimension(tuple(dict.fromkeys(node_counts)))
    space = ours.restricted(Ranges(usual | chosen))
    return simulator, narrowed(space, ours.vocabulary(space), where)


def _check_size(space: Ranges, budget: int) -> None:
    # Many draws repeat an earlier design, or give one that cannot be built.
    size = len(space.sample(max(CANDIDATES, 10 * budget), np.random.default_rng(0)))
    if size == 0:
        space.check_buildable()
        raise InputError("no design meets `where=`")
    if size < budget:
        raise InputError(f"there are only {size} such designs; `somebus sweep` runs them all")


def _try_prior(
    prior: PriorSource, mapping: ColumnMapping, runs: pd.DataFrame, seed: int, runner: Runner
) -> None:
    """Ask the prior about the first runs, so that a wrong one is refused before the others."""
    if prior is None and not mapping:
        return
    with held_warnings():
        try:
            data = read_dataset(runs, None, None, None)
        except InputError:  # too few have succeeded so far
            return
        ask_prior(prior, mapping, data, seed, runner)


def _simulate_in_batches(
    simulator: SomeBus, space: Ranges, budget: int, batch: int, seed: int, runner: Runner
) -> Iterator[pd.DataFrame]:
    """Choose and simulate `budget` designs. After each batch, yield the table of all the runs."""
    generator = np.random.default_rng(seed)
    designs = space.examples.head(0)
    runs = pd.DataFrame()
    while len(runs) < budget:
        candidates = space.sample(CANDIDATES, generator)
        is_new = ~np.isin(space.embedding.keys(candidates), space.embedding.keys(designs))
        candidates = candidates[is_new]
        if candidates.empty:
            warn(f"no design is left to run, so the learning ends after {len(runs):,} runs")
            break
        wanted = max(batch, _FIRST_BATCH) if runs.empty else batch
        count = min(wanted, budget - len(runs))

        results = runs.reindex(columns=list(simulator.measures))
        chosen = candidates.head(0)
        if len(results.dropna()) >= MIN_DESIGNS:  # a saturated run has no times
            chosen = _proposed(space, designs, results, candidates, count, seed, runner)
        if chosen.empty:
            distance = Distance(space.embedding.points(candidates), space.embedding.points(designs))
            chosen = candidates.iloc[pick(distance, count)]

        typed = space.notation.spelled_table(chosen, space.notation.units)
        runs = pd.concat([runs, simulator.run_all(typed, seed, runner)], ignore_index=True)
        designs = pd.concat([designs, chosen], ignore_index=True)
        yield runs


def _proposed(
    space: Ranges,
    designs: pd.DataFrame,
    results: pd.DataFrame,
    candidates: pd.DataFrame,
    count: int,
    seed: int,
    runner: Runner,
) -> pd.DataFrame:
    """Train a model on the runs so far, and return the candidates that would teach it most."""

    def as_inputs(rows: pd.DataFrame) -> pd.DataFrame:
        # Under other names the table is read as it is, and not rewritten in the simulator's terms.
        labels = {
            name: rows[name].map(str).astype("category") for name in space.notation.categories
        }
        return rows.assign(**labels)[space.varying].add_prefix("input_")

    inputs = as_inputs(designs)
    failed = "missing" if results.isna().any(axis=None) else None
    with held_warnings():
        data = read_dataset(inputs.join(results), inputs.columns, results.columns, None, failed)
    model = _fit(data, None, seed, runner, {})

    offered = as_inputs(candidates)
    offered = offered[are_likely_to_succeed(model.success_probabilities(offered))]
    if offered.empty:
        return candidates.head(0)
    return candidates.loc[most_informative(model, offered, count).index]


def _fit(
    data: Dataset,
    folds: int | None,
    seed: int,
    runner: Runner,
    settings: dict[str, Any],
    prior: TablePrior | None = None,
) -> Surrogate:
    """Fit `auto`, and with `folds` measure its error. Fits are neither journaled nor reported."""
    specs = dict.fromkeys(data.targets.columns, model_spec("auto"))
    quiet_runner = replace(runner, journal=None, progress=None)
    return fit_surrogate("auto", data, specs, folds, seed, quiet_runner, settings, prior=prior)
