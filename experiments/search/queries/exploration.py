"""`explore`: how a model's targets respond to its inputs."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from somebus_sim.experiments.search.queries.exploration_page import FILES, write_exploration
from somebus_sim.experiments.search.spaces.dimensions import Choices, Dimension
from somebus_sim.experiments.search.spaces.of_models import ModelSpace, chosen_dimensions
from somebus_sim.experiments.surrogates.data.columns import ENDS, with_blanks
from somebus_sim.experiments.surrogates.model import Surrogate, as_surrogate
from somebus_sim.support.errors import InputError, check_seed, recording_warnings
from somebus_sim.support.outputs import StrPath, claim
from somebus_sim.support.running.runner import core_limit

_INFLUENCE_SAMPLES = 2048
_CURVE_STEPS = 41
_MAP_STEPS = 32
_ALL_STEPS = 5000  # enough to try every value of an input of which only a few are possible
_PREDICTION = ["predicted", "low", "high"]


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

    def _repr_html_(self) -> str:
        # Matplotlib is slow to import, and only a notebook needs it here.
        from somebus_sim.experiments.search.queries.exploration_page import notebook_view

        return notebook_view(self)


@recording_warnings()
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
    surrogate = as_surrogate(model)
    seed = check_seed(seed)
    space = ModelSpace.of(surrogate, choices)
    if not space.varying:
        raise InputError("every input has one value; give a list or a range for at least one")
    with claim(out, FILES, [model]), core_limit(workers):
        base = _base_design(space, at or {})
        row = space.complete(space.buildable(pd.DataFrame([base])))
        shown = with_blanks(row, surrogate.columns).dropna(axis=1).to_dict("records")[0]
        varied = [name for name in space.varying if name in shown]
        influence = _influence(space, np.random.default_rng(seed))
        found = Exploration(
            base=shown,
            influence=influence,
            curves=_curves(space, base, varied),
            maps=_maps(space, base, varied, influence),
        )
        if out is not None:
            settings = {"model": surrogate.name, "choices": choices, "at": at, "seed": seed}
            write_exploration(found, surrogate, settings, out)
    return found


def _base_design(space: ModelSpace, at: Choices) -> dict[str, Any]:
    """Return the values in `at`, and typical or middle values for the other inputs."""
    pinned = chosen_dimensions(space.model, at)
    if any(dimension.size > 1 for dimension in pinned.values()):
        raise InputError("`at=` takes one value for an input")

    base = {}
    for name, dimension in space.dimensions.items():
        base[name] = _typical_value(dimension, space.simulator.typical.get(name))
    for column in space.model.inputs:
        # Where an input does not apply it has no curve, so prefer a design where it does.
        if column.switch in base and column.is_absent(base).all():
            levels = space.dimensions[column.switch].steps(_ALL_STEPS)
            applying = levels[~column.is_absent({column.switch: levels})]
            if len(applying):
                base[column.switch] = applying[0]
    base |= {name: dimension.levels[0] for name, dimension in pinned.items()}

    sparse = space.simulator.sparse_input
    if sparse in base and sparse not in pinned:
        possible = _section(space, base, [sparse], _ALL_STEPS)[sparse]
        base[sparse] = possible[abs(possible - base[sparse]).idxmin()]
    return base


def _typical_value(dimension: Dimension, typical: Any) -> Any:
    """Return the simulator's typical value if it is a level, else the middle or first category."""
    if dimension.is_discrete and typical in dimension.values.tolist():
        return typical
    return dimension.at(np.array([0.5 if dimension.is_numeric else 0.0]))[0]


def _influence(space: ModelSpace, generator: np.random.Generator) -> pd.DataFrame:
    """Estimate Sobol's total-effect indices by the method of Jansen (1999).

    An input's effect is half the mean squared change in a target when that input alone is redrawn.
    """
    model = space.model

    def predicted(fractions: np.ndarray) -> pd.DataFrame:
        return model.predict_unchecked(space.buildable(space.at(fractions)))[model.targets]

    first, second = generator.random((2, _INFLUENCE_SAMPLES, len(space.names)))
    before = predicted(first)
    effects = {}
    for name in space.varying:
        is_redrawn = np.array(space.names) == name
        after = predicted(np.where(is_redrawn, second, first))
        effects[name] = ((after - before) ** 2).mean() / 2
    variances = before.var().where(before.nunique() > 1)  # a constant's is only rounding error
    return (pd.DataFrame(effects).T / variances).fillna(0).clip(0, 1)


def _curves(space: ModelSpace, base: dict[str, Any], varied: list[str]) -> pd.DataFrame:
    curves = []
    for name in varied:
        designs = _section(space, base, [name], _CURVE_STEPS)
        predictions = space.model.predict_unchecked(designs)
        for target in space.model.targets:
            curves.append(_of_target(predictions, target).assign(input=name, value=designs[name]))
    return _joined(curves, ["input", "value"])


def _maps(
    space: ModelSpace, base: dict[str, Any], varied: list[str], influence: pd.DataFrame
) -> pd.DataFrame:
    numeric = [name for name in varied if space.dimensions[name].is_numeric]
    maps = []
    if len(numeric) > 1:
        for target in space.model.targets:
            x, y = influence.loc[numeric, target].nlargest(2).index
            designs = _section(space, base, [x, y], _MAP_STEPS)
            rows = _of_target(space.model.predict_unchecked(designs), target)
            maps.append(rows.assign(x_input=x, y_input=y, x=designs[x], y=designs[y]))
    return _joined(maps, ["x_input", "y_input", "x", "y"])


def _section(
    space: ModelSpace, base: dict[str, Any], varied: list[str], steps: int
) -> pd.DataFrame:
    """Return the designs in which some inputs vary, and the others keep their values in `base`."""
    dimensions = {name: Dimension((value,)) for name, value in base.items()}
    for name in varied:
        count = _ALL_STEPS if name == space.simulator.sparse_input else steps
        dimensions[name] = Dimension(tuple(space.dimensions[name].steps(count).tolist()))
    section = replace(space, dimensions=dimensions)
    section.check_buildable()
    return section.everything


def _of_target(predictions: pd.DataFrame, target: str) -> pd.DataFrame:
    columns = predictions[[target + end for end in ENDS]]
    return columns.set_axis(_PREDICTION, axis=1).assign(target=target)


def _joined(parts: list[pd.DataFrame], coordinates: list[str]) -> pd.DataFrame:
    whole = pd.concat(parts, ignore_index=True) if parts else pd.DataFrame()
    return whole.reindex(columns=["target", *coordinates, *_PREDICTION])
