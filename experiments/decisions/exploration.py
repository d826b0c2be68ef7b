"""How a model's targets respond to its inputs."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from somebus_sim.designs.design import Design
from somebus_sim.experiments.decisions.space import (
    Axis,
    Choices,
    Space,
    space_of,
    with_whole_numbers,
)
from somebus_sim.experiments.surrogates.columns import ENDS, column_named
from somebus_sim.experiments.surrogates.model import Surrogate, as_surrogate
from somebus_sim.support.errors import InputError, check_seed
from somebus_sim.support.outputs import StrPath, claim, csv_text, provenance, write_folder

FILES = ("report.html", "curves.csv", "influence.csv", "maps.csv", "run.json")
_SAMPLES, _CURVE_STEPS, _MAP_STEPS = 2048, 41, 32


@dataclass(frozen=True)
class Exploration:
    """Attributes:
    base: The design that the curves and maps pass through.
    influence: By input and target, Sobol's total index: the share of the variance that involves it.
    curves: `target`, `input`, `value`, `predicted`, `low` and `high`.
    maps: The same over two inputs, `x_input` and `y_input` at `x` and `y`: for each target, the
        numeric ones of most influence.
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
) -> Exploration:
    """Vary the inputs over `choices` (see `suggest`), one or two at a time and all together.

    `at` gives values of the base design, which otherwise lies in the middle of each range.
    """
    from somebus_sim.experiments.decisions.exploration_page import exploration_page

    surrogate, seed = as_surrogate(model), check_seed(seed)
    space = space_of(surrogate, choices)
    if not space.varying:
        raise InputError("every input has one value; give a list or a range for at least one")
    with claim(out, FILES, [model]):
        base = _base(surrogate, space, at or {})
        influence = _influence(surrogate, space, np.random.default_rng(seed))
        curves, maps = [], []
        for name in space.varying:
            for target, rows in _section(surrogate, space, base, [name], _CURVE_STEPS).items():
                curves.append(
                    rows.set_axis(["value", *rows.columns[1:]], axis=1).assign(
                        target=target, input=name
                    )
                )
        numeric = [name for name in space.varying if space.axes[name].is_numeric]
        for target in surrogate.targets if len(numeric) > 1 else ():
            x, y = influence.loc[numeric, target].nlargest(2).index
            rows = _section(surrogate, space, base, [x, y], _MAP_STEPS)[target]
            maps.append(
                rows.set_axis(["x", "y", *rows.columns[2:]], axis=1).assign(
                    target=target, x_input=x, y_input=y
                )
            )
        found = Exploration(
            with_whole_numbers(base, surrogate._columns()).to_dict("records")[0],
            influence,
            _joined(curves, ["input", "value"]),
            _joined(maps, ["x_input", "y_input", "x", "y"]),
        )
        if out is not None:
            settings = {"model": surrogate.name, "choices": choices, "at": at, "seed": seed}
            tables = map(csv_text, (found.curves, influence.reset_index(names="input"), found.maps))
            page = exploration_page(found, surrogate, settings)
            write_folder(Path(out), FILES, (page, *tables, provenance("explore", settings)))
    return found


def _joined(parts: list[pd.DataFrame], places: list[str]) -> pd.DataFrame:
    whole = pd.concat(parts, ignore_index=True) if parts else pd.DataFrame()
    return whole.reindex(columns=["target", *places, "predicted", "low", "high"])


def _base(model: Surrogate, space: Space, at: Choices) -> pd.DataFrame:
    middle = {
        name: axis.at(np.array([0.5 * axis.is_numeric]))[0] for name, axis in space.axes.items()
    }
    if model.is_machine:
        usual = Design(nodes=64, threads=6, t_over_r=0.5).to_dict()
        middle |= {
            n: usual[n]
            for n, a in space.axes.items()
            if a.levels is not None and usual[n] in list(a.levels)
        }
    chosen = {column_named(model._columns(), name).name: value for name, value in at.items()}
    space_of(model, {name: value for name, value in chosen.items() if name in model.fixed})
    pinned = Space.of([c for c in model._columns() if c.name in chosen], chosen, model.is_machine)
    if pinned.size > 1:
        raise InputError("--at takes one value for an input")
    if model.is_machine and "nodes" not in chosen:  # the nearest size that suits the rest
        rest = {name: Axis(np.array([value])) for name, value in middle.items() if name != "nodes"}
        sizes = Space(space.axes | rest | pinned.axes, True).sample(5000, np.random.default_rng(0))[
            "nodes"
        ]
        middle["nodes"] = sizes.loc[abs(sizes - middle["nodes"]).idxmin()]
    values = middle | {name: axis.steps(1)[0] for name, axis in pinned.axes.items()}
    return space.possible(pd.DataFrame([values]))


def _influence(model: Surrogate, space: Space, generator: np.random.Generator) -> pd.DataFrame:
    """Jansen's estimator: half the mean squared change when one input alone is drawn again."""
    first, second = generator.random((2, _SAMPLES, len(space.axes)))

    def predicted(shares: np.ndarray) -> pd.DataFrame:
        return model._answer(space.possible(space.at(shares)))[model.targets]

    before, changes = predicted(first), {}
    for name in space.varying:
        after = predicted(np.where(np.array(list(space.axes)) == name, second, first))
        changes[name] = ((after - before) ** 2).mean() / 2
    return (pd.DataFrame(changes).T / before.var().where(before.nunique() > 1)).fillna(0).clip(0, 1)


def _section(
    model: Surrogate, space: Space, base: pd.DataFrame, names: list[str], steps: int
) -> dict[str, pd.DataFrame]:
    axes = {name: Axis(column.to_numpy()) for name, column in base.items()}
    for name in names:  # of a machine's sizes, few can be built
        axes[name] = Axis(
            space.axes[name].steps(5000 if model.is_machine and name == "nodes" else steps)
        )
    designs = Space(axes, space.is_machine).everything()
    answers = model._answer(designs)
    return {
        target: pd.concat(
            [
                designs[names],
                answers[[target + end for end in ENDS]].set_axis(
                    ["predicted", "low", "high"], axis=1
                ),
            ],
            axis=1,
        )
        for target in model.targets
    }
