"""`suggest`: the designs that a model predicts to be best, under constraints."""

import numpy as np
import pandas as pd

from somebus_sim.experiments.search.problem import Problem, Texts, model_vocabulary
from somebus_sim.experiments.search.queries import confirmation
from somebus_sim.experiments.search.queries.confirmation import CONFIRMED, SIMULATED
from somebus_sim.experiments.search.queries.ranking import SUCCESS, Ranking, Reading
from somebus_sim.experiments.search.spaces.dimensions import Choices
from somebus_sim.experiments.search.spaces.of_models import ModelSpace
from somebus_sim.experiments.surrogates.data.columns import ENDS, EXTRAPOLATED, FEASIBLE
from somebus_sim.experiments.surrogates.model import Surrogate, as_surrogate
from somebus_sim.support.errors import InputError, check_integer, check_seed, name_list, warn
from somebus_sim.support.numbers.quantities import ColumnUnit
from somebus_sim.support.outputs import StrPath, claim, write_table
from somebus_sim.support.running.runner import Progress, Runner, core_limit

_MAX_TOP = 10_000
_MAX_EXHAUSTIVE = 100_000  # every design of a space this small is predicted
# In a larger space, a random sample is followed by rounds that try neighbours of the best designs.
_SAMPLE = 30_000
_CENTRES = 40
_NEIGHBOURS = 4000  # tried in a round; under tight constraints, few of them are allowed
_MIN_ROUNDS = 5
# Further rounds follow while the best designs still change, up to these limits.
_MAX_ROUNDS = 20
_MAX_PREDICTED_NEIGHBOURS = 15_000


def suggest(
    model: Surrogate | StrPath | None = None,
    *,
    maximize: Texts = (),
    minimize: Texts = (),
    where: Texts = (),
    choices: Choices | None = None,
    top: int = 10,
    cautious: bool = False,
    simulate: bool = True,
    out: StrPath | None = None,
    seed: int = 0,
    workers: int | None = None,
    progress: Progress | None = None,
) -> pd.DataFrame:
    """Search a model's design space for the best designs that meet some constraints.

    With several objectives, the designs are spread along the Pareto front.

    Args:
        model: A surrogate or its file; by default the pretrained surrogate.
        maximize: The quantities to maximize. Each is a target, a numeric input, the
            `hardware_cost` of a SOME-Bus machine, or arithmetic on those, as in `"energy * delay"`.
        minimize: The quantities to minimize.
        where: Constraints on such quantities, as in `"network_latency < 800"`. If the model knows
            of failed runs, designs must be likely to succeed, unless a constraint names `feasible`.
            An input that does not apply to a design is blank. A blank meets no bound, and a design
            whose objective is blank is left out.
        choices: For any input a value, a list, or a range such as `(0.1, 2.0)`, `"1:64"` or
            `"1kB:1MB:log"`. The other inputs span the model's training data.
        top: The most designs to return.
        cautious: Require each constraint to hold over the whole 90% prediction interval.
        simulate: Simulate the best designs if the model's simulator can be run, and rank them by
            the results, which are added as `<target>_simulated`. Designs that then break a
            constraint come last, with `confirmed` false.
        out: A CSV file to write the designs to.
        seed: The random seed.
        workers: The most cores to use; by default all.
        progress: A progress callback; see `sweep`.

    Returns:
        The designs and their predictions. The table is empty if no design meets the constraints.
    """
    surrogate = as_surrogate(model)
    seed = check_seed(seed)
    top = check_integer("top", top, 1, _MAX_TOP)
    space = ModelSpace.of(surrogate, choices)
    problem = _read_problem(space, maximize, minimize, where)
    ranking = Ranking(problem, space)
    if cautious:
        ranking.check_cautious()
    reading = Reading.WORST if cautious else Reading.PREDICTED
    obstacle = surrogate.settings.get("why_unconfirmable")
    if simulate and obstacle:
        warn(f"the designs are only predicted, and not confirmed by simulation, because {obstacle}")
    is_simulated = simulate and surrogate.simulator.can_run

    with claim(out, inputs=[model]), core_limit(workers):
        predictions = _search(space, ranking, reading, np.random.default_rng(seed))
        problem.check_percentages(predictions)
        found = ranking.best_qualifying(predictions, top, reading)
        if is_simulated:
            rows = confirmation.shortlist(ranking, predictions, found, reading)
            if len(rows):
                rows = _with_every_target(space, rows)
                rows = confirmation.simulated(rows, space, seed, Runner(workers, progress))
                found = confirmation.confirmed_first(ranking, rows, found.index, surrogate, top)
        if found.empty:
            nearest = ranking.violation(predictions, reading).argmin()
            _warn_of_nearest(predictions.iloc[nearest], problem, surrogate)
        found = _as_shown(_with_every_target(space, found), space, problem, is_simulated)
        write_table(found, out)
    found.attrs["brief"] = _columns_to_print(found, space, problem)
    found.attrs["inputs"] = space.names
    return found


def _read_problem(space: ModelSpace, maximize: Texts, minimize: Texts, where: Texts) -> Problem:
    words = model_vocabulary(space)
    problem = Problem.read(space, words, maximize, minimize, where)
    if not problem.objectives:
        numeric = ", ".join(name for name in words.names if name not in words.categories)
        raise InputError(f"give `maximize=` or `minimize=`; choose from {numeric}")
    return problem.in_units(words.units)


def _search(
    space: ModelSpace, ranking: Ranking, reading: Reading, generator: np.random.Generator
) -> pd.DataFrame:
    """Return predictions for all the designs of a small space, or those met in a local search.

    The targets that the problem does not name may be left out.
    """
    allowed = ranking.problem.space
    model = space.model.narrowed_to(ranking.problem.names)
    is_exhaustive = space.size <= _MAX_EXHAUSTIVE
    designs = allowed.everything if is_exhaustive else allowed.sample(_SAMPLE, generator)
    if designs.empty:
        # No design meets the constraints on the inputs, but the others show how near one comes.
        space.check_buildable()
        return _predicted(model, space, space.sample(_SAMPLE, generator))
    rows = _predicted(model, space, designs)
    if is_exhaustive:
        return rows

    earlier_centres = rows.head(0)
    for finished_rounds in range(_MAX_ROUNDS):
        violation = ranking.violation(rows, reading)
        centres = ranking.best(rows[violation == 0], _CENTRES)
        if centres.empty:
            centres = rows.iloc[np.argsort(violation)[:_CENTRES]]
        has_settled = centres.index.equals(earlier_centres.index)
        is_spent = len(rows) - len(designs) >= _MAX_PREDICTED_NEIGHBOURS
        if finished_rounds >= _MIN_ROUNDS and (has_settled or is_spent):
            break
        earlier_centres = centres
        neighbours = allowed.neighbours(centres, _NEIGHBOURS, generator)
        if len(neighbours):
            rows = pd.concat([rows, _predicted(model, space, neighbours)])
            rows = rows.drop_duplicates(space.names, ignore_index=True)
    return rows


def _predicted(model: Surrogate, space: ModelSpace, designs: pd.DataFrame) -> pd.DataFrame:
    """Return the designs with their predictions, and the quantities that need no model."""
    derived = {name: compute(designs) for name, compute in space.simulator.derived.items()}
    derived[SUCCESS] = space.success_probabilities(designs)
    return designs.join(model.predict_unchecked(designs)).assign(**derived)


def _with_every_target(space: ModelSpace, rows: pd.DataFrame) -> pd.DataFrame:
    """Return some rows of the search, with the predictions that it left out."""
    model = space.model
    if all(target in rows for target in model.targets):
        return rows
    if rows.empty:
        predicted = [target + end for target in model.targets for end in ENDS]
        return rows.reindex(columns=name_list([*space.names, *predicted, *rows.columns]))
    return _predicted(model, space, rows[space.names])


def _warn_of_nearest(nearest: pd.Series, problem: Problem, model: Surrogate) -> None:
    """Say what the design that comes nearest to qualifying has, or lacks."""
    names = [name for constraint in problem.constraints for name in constraint.names]
    names += [name for name in problem.names if pd.isna(nearest[name])]
    if FEASIBLE in nearest:
        names.append(FEASIBLE)
    if not names:
        warn("no design has a value for every objective")
        return
    parts = []
    for name in name_list(names):
        value = nearest[name]
        if pd.isna(value):
            parts.append(f"no {name}")
        elif isinstance(value, str):
            parts.append(f"{name} {value}")
        else:
            parts.append(f"{name} {value:.4g}{model.units.get(name, ColumnUnit()).name}")
    warn(f"no design meets the constraints; the nearest has {', '.join(parts)}")


def _as_shown(
    rows: pd.DataFrame, space: ModelSpace, problem: Problem, is_simulated: bool
) -> pd.DataFrame:
    """Add the objectives that are arithmetic, and write the inputs as the model's table did."""
    model = space.model
    predicted = problem.objective_values(rows)
    simulated = problem.objective_values(confirmation.as_simulated(rows, model))
    added = {}
    for label in problem.labels:
        if label not in rows:
            added[label] = predicted[label].to_numpy()
            if is_simulated:
                added[label + SIMULATED] = simulated[label].to_numpy()
    added[EXTRAPOLATED] = model.are_extrapolated(rows)
    fixed_settings = [name for name in model.fixed if name in model.simulator.settings]
    rows = rows.assign(**added).drop(columns=[*fixed_settings, SUCCESS])
    return space.as_in_the_table(rows).reset_index(drop=True)


def _columns_to_print(found: pd.DataFrame, space: ModelSpace, problem: Problem) -> list[str]:
    names = list(space.varying)
    for name in problem.labels + problem.names:
        names += [name, name + SIMULATED]
    names += [FEASIBLE, CONFIRMED]
    if found[EXTRAPOLATED].any():
        names.append(EXTRAPOLATED)
    return [name for name in name_list(names) if name in found]
