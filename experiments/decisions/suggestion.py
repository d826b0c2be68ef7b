"""The best designs under constraints."""

from collections.abc import Iterable

import numpy as np
import pandas as pd

from somebus_sim.experiments.decisions.aims import misread_percentage
from somebus_sim.experiments.decisions.question import Question, lookup, read_question
from somebus_sim.experiments.decisions.space import (
    Choices,
    Space,
    are_likely_feasible,
    as_in_the_table,
    safe_chances,
    space_of,
    with_whole_numbers,
)
from somebus_sim.experiments.simulators.registry import standard_name
from somebus_sim.experiments.surrogates.data.columns import (
    EXTRAPOLATED,
    FEASIBLE,
    with_blanks,
    with_stand_ins,
)
from somebus_sim.experiments.surrogates.model import Surrogate, as_surrogate
from somebus_sim.support.errors import InputError, check_integer, check_seed, name_list, warn
from somebus_sim.support.outputs import StrPath, claim, write_table
from somebus_sim.support.quantities import ColumnUnit
from somebus_sim.support.running.runner import Progress, Runner, core_limit

_WHOLE_SPACE, _FIRST_SAMPLE, _NEIGHBOURS = 100_000, 30_000, 4000
_STEPS = (0.2, 0.08, 0.03, 0.01, 0.003)  # the local search's step sizes, as fractions of a range
_SHORTLIST = 12
_SAFE_CHANCE = "(safe chance)"  # a column that only the search uses


def suggest(
    model: Surrogate | StrPath | None = None,
    *,
    maximize: str | Iterable[str] = (),
    minimize: str | Iterable[str] = (),
    where: str | Iterable[str] = (),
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

    With several aims, the designs are spread along the Pareto front.

    Args:
        model: A surrogate or its file; by default the pretrained surrogate.
        maximize: The quantities to maximize. Each is a target, a numeric input, the
            `hardware_cost` of a SOME-Bus machine, or arithmetic on those, as in `"energy * delay"`.
        minimize: The quantities to minimize.
        where: Constraints on such quantities, as in `"network_latency < 800"`. If the model knows
            of failed runs, designs must be likely to succeed, unless a constraint names `feasible`.
            An input that does not apply to a design is blank. A blank meets no bound, and a design
            whose aim is blank is left out.
        choices: For any input, a value, a list of values or a range such as `"0.1:2"`. Other inputs
            span the model's training data.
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
    surrogate, seed = as_surrogate(model), check_seed(seed)
    top, space = check_integer("top", top, 1, 10_000), space_of(surrogate, choices)
    question = read_question(surrogate, maximize, minimize, where, space)
    runner = Runner(workers, progress) if simulate and surrogate.simulator.can_run else None
    if simulate and (cause := surrogate.settings.get("why_unconfirmable")):
        warn(f"the designs are only predicted, and not confirmed by simulation, because {cause}")
    with claim(out, inputs=[model]), core_limit(workers):
        found = _best_designs(surrogate, question, top, cautious, seed, runner)
        write_table(found, out)
    expressions = [*(aim.quantity for aim in question.aims), *question.constraints]
    named = [
        *(aim.quantity.label for aim in question.aims),
        *(n for e in expressions for n in e.names),
    ]
    quantities = [name + end for name in named for end in ("", "_simulated")]
    brief = name_list([*space.varying, *quantities, FEASIBLE, "confirmed"])
    if found[EXTRAPOLATED].any():
        brief.append(EXTRAPOLATED)
    found.attrs["brief"] = [name for name in brief if name in found]  # the columns to print
    return found.reset_index(drop=True)


def _best_designs(
    model: Surrogate, question: Question, top: int, cautious: bool, seed: int, runner: Runner | None
) -> pd.DataFrame:
    """Search with the model, and check a shortlist by simulation if there is a `runner`."""
    view = "worst" if cautious else ""
    rows = _search(model, question, view, np.random.default_rng(seed))
    for each in question.constraints:
        if name := misread_percentage(each, rows):
            raise InputError(f"{name} is not a fraction, so write its bound without %")
    violation = _violation(question, rows, view)
    found = question.best(rows[violation == 0], top)
    if runner is not None:
        # The predictions may be wrong, so designs on either side of each bound are run too.
        views = (view, view or "best", "worst")
        lists = [question.best(rows[_violation(question, rows, v) == 0], _SHORTLIST) for v in views]
        shortlist = pd.concat([found, *lists])
        if len(shortlist := shortlist[~shortlist.index.duplicated()]):
            checked = _simulated(shortlist, model, seed, runner)
            found = _confirmed(checked, found.index, question, top)
    if found.empty:
        _warn_of_nearest(rows.iloc[violation.argmin()], question, model)
    suffixes = ("",) if runner is None else ("", "_simulated")
    for aim in question.aims:
        if aim.quantity.label not in found:
            values = {
                aim.quantity.label + suffix: aim.quantity.values(lookup(found, suffix))
                for suffix in suffixes
            }
            found = found.assign(**values)
    found = found.assign(**{EXTRAPOLATED: model.are_extrapolated(found)})
    settings = [name for name in model.fixed if name in model.simulator.settings]
    found = with_stand_ins(found.drop(columns=[*settings, _SAFE_CHANCE]), model.columns)
    return as_in_the_table(found, model.columns)


def _warn_of_nearest(nearest: pd.Series, question: Question, model: Surrogate) -> None:
    names = [name for each in question.constraints for name in each.names]
    names += [
        name for aim in question.aims for name in aim.quantity.names if pd.isna(nearest[name])
    ]
    if FEASIBLE in nearest:
        names.append(FEASIBLE)
    if not names:
        warn("no design has a value for every aim")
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


def _violation(question: Question, rows: pd.DataFrame, view: str) -> np.ndarray:
    """Count a blank aim as a violation, and a likely failure unless a constraint bounds that."""
    violation = question.violation(rows, view) + ~question.have_aims(rows)
    if any(FEASIBLE in each.names for each in question.constraints):
        return violation
    return violation + ~are_likely_feasible(rows[_SAFE_CHANCE].to_numpy())


def _search(
    model: Surrogate, question: Question, view: str, generator: np.random.Generator
) -> pd.DataFrame:
    """Predict every design of a small space, or search a large one.

    The search starts from a random sample, and then tries ever closer neighbours of its best.
    """
    space = question.space
    if space.size <= _WHOLE_SPACE:
        return _predicted(model, space, space.everything())
    shares = generator.random((_FIRST_SAMPLE, len(space.axes)))
    rows = _predicted(model, space, space.possible(space.at(shares).drop_duplicates()))
    for step in _STEPS:
        violation = _violation(question, rows, view)
        leaders = question.best(rows[violation == 0], 40).index
        leaders = leaders if len(leaders) else rows.index[np.argsort(violation)[:40]]
        moved = shares[generator.choice(leaders, _NEIGHBOURS)]
        moved += generator.normal(0, step, moved.shape) * (generator.random(moved.shape) < 0.6)
        moved = np.where(generator.random(moved.shape) < 0.05, generator.random(moved.shape), moved)
        designs = space.at(moved := moved.clip(0, 1)).set_axis(len(shares) + np.arange(len(moved)))
        shares = np.vstack([shares, moved])
        rows = pd.concat(
            [rows, _predicted(model, space, space.possible(designs.drop_duplicates()))]
        )
        rows = rows.drop_duplicates(list(space.axes))
    return rows


def _predicted(model: Surrogate, space: Space, designs: pd.DataFrame) -> pd.DataFrame:
    shown = with_blanks(designs, model.columns)
    derived = {name: find(shown) for name, find in model.simulator.derived.items()}
    derived[_SAFE_CHANCE] = (
        safe_chances(designs, model, space) if "failed" in model.settings else 1.0
    )
    return shown.join(model.predict_unchecked(designs)).assign(**derived)


def _simulated(rows: pd.DataFrame, model: Surrogate, seed: int, runner: Runner) -> pd.DataFrame:
    designs = with_stand_ins(rows[[column.name for column in model.columns]], model.columns)
    designs = with_whole_numbers(designs, model.columns)
    runs = model.simulator.run_all(designs, seed, runner)
    if not any(standard_name(name) in runs for name in model.targets):
        raise InputError(f"the simulator gave none of {', '.join(model.targets)}, but {list(runs)}")
    for name in model.targets:
        if standard_name(name) not in runs:
            warn(f"the simulator has no {name}, so that stays a prediction")
            continue
        rows = rows.assign(
            **{f"{name}_simulated": (simulated := runs[standard_name(name)].to_numpy())}
        )
        margin = np.maximum(rows[f"{name}_high"] - rows[f"{name}_low"], 0.1 * abs(simulated))
        if (abs(rows[name] - simulated) > 2 * margin).mean() > 0.5:
            fixed = ", ".join(f"{key} {value}" for key, value in model.fixed.items())
            warn(
                f"the simulated {name} lies far from most predictions; either the model is poor "
                f"here, or its table was not made with {fixed or 'this simulator'}"
            )
    return rows


def _confirmed(
    rows: pd.DataFrame, predicted: pd.Index, question: Question, top: int
) -> pd.DataFrame:
    has_run = rows.filter(regex="_simulated$").notna().all(axis=1)  # and has not saturated
    rows = rows.assign(confirmed=has_run & (question.violation(rows, "_simulated") == 0))
    refuted = rows.loc[predicted][~rows.loc[predicted, "confirmed"]]
    if len(refuted) and not rows["confirmed"].any():
        warn("in simulation, none of these designs meets the constraints")
    return pd.concat([question.best(rows[rows["confirmed"]], top, "_simulated"), refuted]).head(top)
