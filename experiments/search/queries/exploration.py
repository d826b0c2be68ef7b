"""`explore`: how a model's targets respond to its inputs."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from somebus_sim.experiments.search.spaces.dimensions import Choices, Dimension
from somebus_sim.experiments.search.spaces.of_models import (
    ModelSpace,
    are_likely_to_succeed,
    chosen_dimensions,
)
from somebus_sim.experiments.surrogates.data.columns import ENDS, FEASIBLE, with_blanks
from somebus_sim.experiments.surrogates.model import Surrogate, as_surrogate
from somebus_sim.support.errors import InputError, check_seed, recording_warnings, warn
from somebus_sim.support.outputs import StrPath, claim, provenance, write_folder
from somebus_sim.support.running.runner import core_limit

FILES = ("report.html", "curves.csv", "influence.csv", "maps.csv", "run.json")

_INFLUENCE_SAMPLES = 2048
_BASE_CANDIDATES = 1024  # among which a base design is sought, if the typical one fails
_CATEGORY_DISTANCE = 0.1  # little, because one category is about as typical as another
_EVEN_ODDS = 0.5
_CURVE_STEPS = 41
_MAP_STEPS = 32
_ALL_STEPS = 5000  # enough to try every value of an input of which only a few are possible
_PREDICTION = ["predicted", "low", "high"]


@dataclass(frozen=True)
class Exploration:
    """How a model's predictions respond to its inputs.

    A design that is likely to fail has no prediction, and does not count for an input's influence.
    If any design may fail, the curves and maps have the column `feasible`, which is the
    probability that its run succeeds.

    Attributes:
        base: The design that all the curves and maps pass through, without any input that does not
            apply to it.
        influence: Sobol's total-effect index, with a row for each input and a column for each
            target. It is the fraction of the target's variance that involves the input.
        curves: The predictions as one input varies, in the columns `target`, `input`, `value`,
            `predicted`, `low` and `high`.
        maps: The predictions as each target's two most influential numeric inputs vary. `x_input`
            and `y_input` name the inputs, and `x` and `y` hold their values.
        failing_share: The fraction of the designs in the space that are likely to fail.
        model: The surrogate that was explored.
        settings: The arguments of the run.
    """

    base: dict[str, Any]
    influence: pd.DataFrame
    curves: pd.DataFrame
    maps: pd.DataFrame
    failing_share: float
    model: Surrogate = field(repr=False)
    settings: dict[str, Any] = field(repr=False)

    def _repr_html_(self) -> str:
        # Matplotlib is slow to import, and only a page needs it.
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
            values, or where designs may fail, the nearest ones that safely work.
        out: A folder for the report and its tables.
        seed: The random seed.
        workers: The most cores to use; by default all.
    """
    surrogate = as_surrogate(model)
    seed = check_seed(seed)
    space = ModelSpace.of(surrogate, choices)
    if not space.varying:
        raise InputError("every input has one value; give a list or a range for at least one")
    pinned = _pinned_values(space, at or {})
    with claim(out, FILES, [model]), core_limit(workers):
        base = _working_design(space, _typical_design(space, pinned), pinned)
        row = space.complete(space.buildable(pd.DataFrame([base])))
        shown = with_blanks(row, surrogate.columns).dropna(axis=1).to_dict("records")[0]
        varied = [name for name in space.varying if name in shown]
        influence, failing_share = _influence(space, np.random.default_rng(seed))
        found = Exploration(
            base=shown,
            influence=influence,
            curves=_curves(space, base, varied),
            maps=_maps(space, base, varied, influence),
            failing_share=failing_share,
            model=surrogate,
            settings={
                "model": surrogate.name,
                "model_file": None if isinstance(model, Surrogate) else str(model or "pretrained"),
                "data": surrogate.settings.get("data"),
                "choices": choices,
                "at": at,
                "seed": seed,
            },
        )
        if out is not None:
            _write(found, out)
    return found


def _write(found: Exploration, out: StrPath) -> None:
    from somebus_sim.experiments.search.queries.exploration_page import render_exploration

    page = render_exploration(found)
    influence = found.influence.reset_index(names="input")
    record = provenance("explore", found.settings)
    write_folder(out, FILES, page, found.curves, influence, found.maps, record)


def _pinned_values(space: ModelSpace, at: Choices) -> dict[str, Any]:
    """Read the values in `at`, in the model's own names and units."""
    pinned = chosen_dimensions(space.model, at)
    if any(dimension.size > 1 for dimension in pinned.values()):
        raise InputError("`at=` takes one value for an input")
    return {name: dimension.levels[0] for name, dimension in pinned.items()}


def _typical_design(space: ModelSpace, pinned: dict[str, Any]) -> dict[str, Any]:
    """Return the pinned values, and typical or middle values for the other inputs."""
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
    base |= pinned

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


def _working_design(
    space: ModelSpace, typical: dict[str, Any], pinned: dict[str, Any]
) -> dict[str, Any]:
    """Return the typical design or, where designs may fail, the nearest that safely works.

    Results tend to soar at the edge of failure, where a model knows little of them. So the design
    is taken from the half of the working ones that has the narrower intervals.
    """
    only_typical = space.buildable(pd.DataFrame([typical]))
    if not space.may_fail and not space.simulator.sure_failures(only_typical).any():
        return typical

    # Each candidate redraws about half of the free inputs, so that some change only one.
    generator = np.random.default_rng(0)  # the curves should not depend on the user's seed
    drawn = space.at(generator.random((_BASE_CANDIDATES, len(space.names))))
    candidates = pd.DataFrame([typical] * (_BASE_CANDIDATES + 1))
    distances = np.zeros(len(candidates))
    for name in space.varying:
        if name in pinned:
            continue
        redrawn = drawn[name][generator.random(_BASE_CANDIDATES) < _EVEN_ODDS].dropna()
        candidates[name] = redrawn.reindex(candidates.index, fill_value=typical[name])
        distances += _squared_distances(space.dimensions[name], candidates[name], typical[name])

    candidates = space.buildable(candidates.iloc[distances.argsort(kind="stable")])
    probabilities = space.success_probabilities(candidates)
    probabilities[space.simulator.sure_failures(space.complete(candidates))] = 0
    working = candidates[are_likely_to_succeed(probabilities)]
    if working.empty:
        warn("the curves pass through a design that may fail, as none near it safely works")
        return typical
    _, lows, highs = space.model.bands(working).transpose(1, 0, 2)
    width_ranks = pd.DataFrame(highs - lows).rank(axis=1).mean().to_numpy()
    return working[width_ranks <= np.median(width_ranks)].to_dict("records")[0]


def _squared_distances(dimension: Dimension, values: pd.Series, origin: Any) -> np.ndarray:
    """Return the squares of how far values lie from `origin`, as fractions of their range."""
    if not dimension.is_numeric:
        return (values != origin).to_numpy() * _CATEGORY_DISTANCE**2
    return (dimension.fractions_of(values) - dimension.fractions_of(pd.Series([origin]))) ** 2


def _predictions(space: ModelSpace, designs: pd.DataFrame) -> pd.DataFrame:
    """Predict designs, and blank the targets of those that are likely to fail."""
    predictions = space.model.predict_unchecked(designs)
    is_sure_to_fail = space.simulator.sure_failures(space.complete(designs))
    if is_sure_to_fail.any():
        predictions[FEASIBLE] = np.where(is_sure_to_fail, 0.0, predictions.get(FEASIBLE, 1.0))
    if FEASIBLE in predictions:
        is_failing = predictions[FEASIBLE] < _EVEN_ODDS
        predictions.loc[is_failing, predictions.columns.drop(FEASIBLE)] = np.nan
    return predictions


def _influence(space: ModelSpace, generator: np.random.Generator) -> tuple[pd.DataFrame, float]:
    """Return Sobol's total-effect indices by Jansen's (1999) method, and the share that fails.

    An input's effect is half the mean squared change in a target when that input alone is redrawn.
    Only the changes between two designs that work are counted.
    """

    def predicted(fractions: np.ndarray) -> pd.DataFrame:
        return _predictions(space, space.buildable(space.at(fractions)))[space.model.targets]

    first, second = generator.random((2, _INFLUENCE_SAMPLES, len(space.names)))
    before = predicted(first)
    effects = {}
    for name in space.varying:
        is_redrawn = np.array(space.names) == name
        after = predicted(np.where(is_redrawn, second, first))
        effects[name] = ((after - before) ** 2).mean() / 2
    variances = before.var().where(before.nunique() > 1)  # a constant's is only rounding error
    indices = (pd.DataFrame(effects).T / variances).fillna(0).clip(0, 1)
    return indices, float(before.isna().all(axis=1).mean())


def _curves(space: ModelSpace, base: dict[str, Any], varied: list[str]) -> pd.DataFrame:
    curves = []
    for name in varied:
        designs = _section(space, base, [name], _CURVE_STEPS)
        predictions = _predictions(space, designs)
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
            rows = _of_target(_predictions(space, designs), target)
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
    columns = predictions[[target + end for end in ENDS]].set_axis(_PREDICTION, axis=1)
    return columns.join(predictions.filter([FEASIBLE])).assign(target=target)


def _joined(parts: list[pd.DataFrame], coordinates: list[str]) -> pd.DataFrame:
    whole = pd.concat(parts, ignore_index=True) if parts else pd.DataFrame()
    table = whole.reindex(columns=["target", *coordinates, *_PREDICTION])
    if FEASIBLE in whole:
        table[FEASIBLE] = whole[FEASIBLE].fillna(1)
    return table
