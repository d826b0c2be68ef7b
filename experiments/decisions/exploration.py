"""How a model's targets respond to its inputs."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from somebus_sim.experiments.decisions.exploration_page import FILES, write_exploration
from somebus_sim.experiments.decisions.space import (
    Axis,
    Choices,
    Space,
    space_of,
    with_whole_numbers,
)
from somebus_sim.experiments.surrogates.data.columns import ENDS, column_named, with_blanks
from somebus_sim.experiments.surrogates.model import Surrogate, as_surrogate
from somebus_sim.support.errors import InputError, check_seed
from somebus_sim.support.outputs import StrPath, claim
from somebus_sim.support.running.runner import core_limit

_SAMPLES, _CURVE_STEPS, _MAP_STEPS = 2048, 41, 32
_ALL_STEPS = 5000  # enough to try every value of an input of which only a few are possible


@dataclass(frozen=True)
class Exploration:
    """How a model's predictions respond to its inputs.

    Attributes:
        base: The design that all the curves and maps pass through, without any input that does not
            apply to it.
        influence: Sobol's total-effect index, with a row for each input and a column for each
            target. It is the fraction of the target's variance that involves the input.
        curves: The predictions as one input varies, in the columns `target`, `input`, `value`,
            `predicted`, `low` and `high`.
        maps: The predictions as each target's two most influential numeric inputs vary. `x_input`
            and `y_input` name the inputs, and `x` and `y` hold their values.
    """

    base: dict[str, Any]
    influence: pd.DataFrame
    curves: pd.DataFrame
    maps: pd.DataFrame


def explore(
    model: Surrogate | StrPath | None = None,
    *,
    choices: Choices | None = None,
    at: Choices | None = None,
    out: StrPath | None = None,
    seed: int = 0,
    workers: int | None = None,
) -> Exploration:
    """Compute a model's response curves and maps, and the influence of each input.

    The inputs vary one at a time for the curves, two at a time for the maps, and all together for
    their influence.

    Args:
        model: A surrogate or its file; by default the pretrained surrogate.
        choices: The values that each input may take; see `suggest`.
        at: Values of inputs that the curves and maps pass through. The other inputs take typical
            values.
        out: A folder for the report and its tables.
        seed: The random seed.
        workers: The most cores to use; by default all.
    """
    surrogate, seed = as_surrogate(model), check_seed(seed)
    space = space_of(surrogate, choices)
    if not space.varying:
        raise InputError("every input has one value; give a list or a range for at least one")
    with claim(out, FILES, [model]), core_limit(workers):
        found = _explored(surrogate, space, _base(surrogate, space, at or {}), seed)
        if out is not None:
            settings = {"model": surrogate.name, "choices": choices, "at": at, "seed": seed}
            write_exploration(found, surrogate, settings, out)
    return found


def _explored(model: Surrogate, space: Space, base: pd.DataFrame, seed: int) -> Exploration:
    influence = _influence(model, space, np.random.default_rng(seed))
    shown = with_blanks(with_whole_numbers(base, model.columns), model.columns).dropna(axis=1)
    varied = [name for name in space.varying if name in shown]
    curves, maps = [], []
    for name in varied:
        for target, rows in _section(model, space, base, {"value": name}, _CURVE_STEPS).items():
            curves.append(rows.assign(target=target, input=name))
    numeric = [name for name in varied if space.axes[name].is_numeric]
    for target in model.targets if len(numeric) > 1 else ():
        x, y = influence.loc[numeric, target].nlargest(2).index
        rows = _section(model, space, base, {"x": x, "y": y}, _MAP_STEPS)[target]
        maps.append(rows.assign(target=target, x_input=x, y_input=y))
    return Exploration(
        shown.to_dict("records")[0],
        influence,
        _joined(curves, ["input", "value"]),
        _joined(maps, ["x_input", "y_input", "x", "y"]),
    )


def _joined(parts: list[pd.DataFrame], places: list[str]) -> pd.DataFrame:
    whole = pd.concat(parts, ignore_index=True) if parts else pd.DataFrame()
    return whole.reindex(columns=["target", *places, "predicted", "low", "high"])


def _base(model: Surrogate, space: Space, at: Choices) -> pd.DataFrame:
    """Return the base design: the values in `at`, and typical or middle values for the rest."""
    middle = {
        name: axis.at(np.array([0.5 * axis.is_numeric]))[0] for name, axis in space.axes.items()
    }
    for name, value in model.simulator.typical.items():
        levels = space.axes[name].levels if name in middle else None
        if levels is not None and value in list(levels):
            middle[name] = value
    for column in model.inputs:
        # Where an input does not apply it has no curve, so prefer a design where it does.
        if column.switch in middle and column.is_absent(middle).all():
            levels = space.axes[column.switch].steps(_ALL_STEPS)
            applying = levels[~column.is_absent({column.switch: levels})]
            middle[column.switch] = next(iter(applying), middle[column.switch])
    chosen = {column_named(model.columns, name).name: value for name, value in at.items()}
    space_of(model, {name: value for name, value in chosen.items() if name in model.fixed})
    pinned = Space.of([c for c in model.columns if c.name in chosen], chosen, model.simulator)
    if pinned.size > 1:
        raise InputError("--at takes one value for an input")
    if (sparse := model.simulator.sparse_input) in middle and sparse not in chosen:
        rest = {name: Axis(np.array([value])) for name, value in middle.items() if name != sparse}
        line = Space(space.axes | rest | pinned.axes, model.simulator)
        possible = line.sample(_ALL_STEPS, np.random.default_rng(0))[sparse]
        middle[sparse] = possible.loc[abs(possible - middle[sparse]).idxmin()]
    values = middle | {name: axis.steps(1)[0] for name, axis in pinned.axes.items()}
    return space.possible(pd.DataFrame([values]))


def _influence(model: Surrogate, space: Space, generator: np.random.Generator) -> pd.DataFrame:
    """Estimate Sobol's total-effect indices by Jansen's method.

    An input's effect is half the mean squared change in a target when that input alone is redrawn.
    """
    first, second = generator.random((2, _SAMPLES, len(space.axes)))

    def predicted(shares: np.ndarray) -> pd.DataFrame:
        return model.predict_unchecked(space.possible(space.at(shares)))[model.targets]

    before, changes = predicted(first), {}
    for name in space.varying:
        after = predicted(np.where(np.array(list(space.axes)) == name, second, first))
        changes[name] = ((after - before) ** 2).mean() / 2
    return (pd.DataFrame(changes).T / before.var().where(before.nunique() > 1)).fillna(0).clip(0, 1)


def _section(
    model: Surrogate, space: Space, base: pd.DataFrame, varied: dict[str, str], steps: int
) -> dict[str, pd.DataFrame]:
    """Predict each target as some inputs vary and the others keep their values in `base`.

    `varied` maps each heading of the result to the input that it holds.
    """
    axes = {name: Axis(column.to_numpy()) for name, column in base.items()}
    for name in varied.values():
        is_sparse = name == model.simulator.sparse_input
        axes[name] = Axis(space.axes[name].steps(_ALL_STEPS if is_sparse else steps))
    designs = Space(axes, model.simulator).everything()
    answers, places = model.predict_unchecked(designs), designs[[*varied.values()]]
    headings = [*varied, "predicted", "low", "high"]
    return {
        target: places.join(answers[[target + end for end in ENDS]]).set_axis(headings, axis=1)
        for target in model.targets
    }
