"""The best designs under constraints."""

from collections.abc import Iterable

import numpy as np
import pandas as pd

from somebus_sim.experiments.decisions.question import Question, read_question
from somebus_sim.experiments.decisions.space import Choices, space_of, with_whole_numbers
from somebus_sim.experiments.simulators.registry import own_name
from somebus_sim.experiments.surrogates.model import Surrogate, as_surrogate
from somebus_sim.support.errors import InputError, check_integer, check_seed, name_list, warn
from somebus_sim.support.outputs import StrPath, claim, write_table
from somebus_sim.support.running.runner import Progress, Runner, core_limit

_WHOLE_SPACE, _FIRST_SAMPLE, _NEIGHBOURS = 100_000, 30_000, 4000
_STEPS = (0.2, 0.08, 0.03, 0.01, 0.003)  # the local search's step sizes, as fractions of a range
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
    """Search a model's design space for the best designs that meet some constraints.

    With several aims, the designs are spread along the Pareto front.

    Args:
        model: A surrogate or its file; by default the pretrained surrogate.
        maximize: The quantities to maximize. Each is a target, a numeric input, or the
            `hardware_cost` of a SOME-Bus machine.
        minimize: The quantities to minimize.
        where: Constraints on such quantities, as in `"network_latency < 800"`.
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
    with claim(out, inputs=[model]), core_limit(workers):
        found = _best_designs(surrogate, question, top, cautious, seed, runner)
        write_table(found, out)
    named = [*question.aims, *(each.name for each in question.constraints)]
    quantities = [name + end for name in named for end in ("", "_simulated")]
    brief = name_list([*space.varying, *quantities, "confirmed"])
    found.attrs["brief"] = [name for name in brief if name in found]  # the columns to print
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
    """Predict every design of a small space, or search a large one.

    The search starts from a random sample, and then tries ever closer neighbours of its best.
    """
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
    if not any(own_name(name) in runs for name in model.targets):
        raise InputError(f"the simulator gave none of {', '.join(model.targets)}, but {list(runs)}")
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
