"""The best designs under constraints."""

from collections.abc import Iterable

import numpy as np
import pandas as pd

from somebus_sim.experiments.decisions.question import Question, read_question
from somebus_sim.experiments.decisions.space import Choices, space_of, with_whole_numbers
from somebus_sim.experiments.simulators.registry import own_name
from somebus_sim.experiments.surrogates.model import Surrogate, as_surrogate
from somebus_sim.support.errors import (
    InputError,
    check_integer,
    check_seed,
    name_list,
    warn,
)
from somebus_sim.support.outputs import StrPath, claim, write_table
from somebus_sim.support.running.runner import Progress, Runner, core_limit

_WHOLE_SPACE, _FIRST_SAMPLE, _NEIGHBOURS = 100_000, 30_000, 4000
_STEPS = (0.2, 0.08, 0.03, 0.01, 0.003)  # of each range, in the rounds of the local search
_SHORTLIST = 12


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
    """The `top` designs for one aim, or along the Pareto front of several. It may be empty.

    Args:
        model: By default the pretrained surrogate.
        maximize, minimize: Targets, numeric inputs, or a SOME-Bus machine's `hardware_cost`.
        where: Constraints on any of those, such as `"network_latency < 800"`.
        choices: For an input, a value, a list or a range `"0.1:2"`; by default all that the model
            was trained on.
        cautious: A constraint must hold over the whole 90% interval.
        simulate: Run the best SOME-Bus designs, add their `_simulated` measures and rank by those.
            Designs that then break a constraint come last, and are not `confirmed`.
    """
    surrogate, seed = as_surrogate(model), check_seed(seed)
    top, space = check_integer("top", top, 1, 10_000), space_of(surrogate, choices)
    question = read_question(surrogate, maximize, minimize, where, space)
    runner = Runner(workers, progress) if simulate and surrogate.simulator.can_run else None
    with claim(out, inputs=[model]), core_limit(workers):
        found = _best_designs(surrogate, question, top, cautious, seed, runner)
        write_table(found, out)
    named = name_list([*question.aims, *(each.name for each in question.constraints)])
    brief = [
        *space.varying,
        *(name + end for name in named for end in ("", "_simulated")),
        "confirmed",
    ]
    found.attrs["brief"] = [name for name in name_list(brief) if name in found]  # worth printing
    return found.reset_index(drop=True)


def _best_designs(
    model: Surrogate, question: Question, top: int, cautious: bool, seed: int, runner: Runner | None
) -> pd.DataFrame:
    """Search with the model, and check a shortlist by simulation if there is a `runner`."""
    ends = ("_high", "_low") if cautious else ("", "")
    rows = _search(model, question, ends, np.random.default_rng(seed))
    for each in question.constraints:
        if each.is_percent and rows[each.name].abs().median() > 1.5:
            raise InputError(f"{each.name} is not a fraction, so write its bound without %")
    violation = question.violation(rows, *ends)
    found = question.best(rows[violation == 0], top)
    if runner is not None:
        # The predictions may be wrong, so designs on either side of each bound are run too.
        views = (ends, ends if cautious else ("_low", "_high"), ("_high", "_low"))
        lists = [question.best(rows[question.violation(rows, *v) == 0], _SHORTLIST) for v in views]
        shortlist = pd.concat([found, *lists])
        if len(shortlist := shortlist[~shortlist.index.duplicated()]):
            checked = _simulated(shortlist, model, seed, runner)
            found = _confirmed(checked, found.index, question, top)
    if found.empty:
        nearest = rows.iloc[violation.argmin()]
        values = ", ".join(f"{c.name} {nearest[c.name]:.4g}" for c in question.constraints)
        warn(f"no design meets the constraints; the nearest has {values}")
    settings = [name for name in model.fixed if name in model.simulator.settings]
    return with_whole_numbers(found.drop(columns=settings), model.columns)


def _search(
    model: Surrogate, question: Question, ends: tuple[str, str], generator: np.random.Generator
) -> pd.DataFrame:
    """Every design of a small space; else a sample, and ever closer neighbours of its best."""
    space = question.space
    if space.size <= _WHOLE_SPACE:
        return _predicted(model, space.everything())
    shares = generator.random((_FIRST_SAMPLE, len(space.axes)))
    rows = _predicted(model, space.possible(space.at(shares).drop_duplicates()))
    for step in _STEPS:
        violation = question.violation(rows, *ends)
        leaders = question.best(rows[violation == 0], 40).index
        leaders = leaders if len(leaders) else rows.index[np.argsort(violation)[:40]]
        moved = shares[generator.choice(leaders, _NEIGHBOURS)]
        moved += generator.normal(0, step, moved.shape) * (generator.random(moved.shape) < 0.6)
        moved = np.where(generator.random(moved.shape) < 0.05, generator.random(moved.shape), moved)
        designs = space.at(moved := moved.clip(0, 1)).set_axis(len(shares) + np.arange(len(moved)))
        shares = np.vstack([shares, moved])
        rows = pd.concat([rows, _predicted(model, space.possible(designs.drop_duplicates()))])
        rows = rows.drop_duplicates(list(space.axes))
    return rows


def _predicted(model: Surrogate, designs: pd.DataFrame) -> pd.DataFrame:
    derived = {name: find(designs) for name, find in model.simulator.derived.items()}
    return designs.join(model.predict_unchecked(designs)).assign(**derived)


def _simulated(rows: pd.DataFrame, model: Surrogate, seed: int, runner: Runner) -> pd.DataFrame:
    designs = with_whole_numbers(rows[[column.name for column in model.columns]], model.columns)
    runs = model.simulator.run_all(designs, seed, runner)
    for name in model.targets:
        if own_name(name) not in runs:
            warn(f"the simulator has no {name}, so that stays a prediction")
            continue
        rows = rows.assign(**{f"{name}_simulated": (simulated := runs[own_name(name)].to_numpy())})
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
    rows = rows.assign(confirmed=question.violation(rows, "_simulated", "_simulated") == 0)
    refuted = rows.loc[predicted][~rows.loc[predicted, "confirmed"]]
    if len(refuted) and not rows["confirmed"].any():
        warn("in simulation, none of these designs meets the constraints")
    return pd.concat([question.best(rows[rows["confirmed"]], top, "_simulated"), refuted]).head(top)
