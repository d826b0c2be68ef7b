"""Check the designs that a model suggests by simulating them."""

import numpy as np
import pandas as pd

from somebus_sim.experiments.search.queries.ranking import Ranking, Reading
from somebus_sim.experiments.search.spaces.of_models import ModelSpace
from somebus_sim.experiments.simulators.registry import standard_name
from somebus_sim.experiments.surrogates.model import Surrogate
from somebus_sim.support.errors import InputError, warn
from somebus_sim.support.running.runner import Runner

SIMULATED = "_simulated"  # the suffix of a simulated target's column
CONFIRMED = "confirmed"

_SHORTLIST = 12  # designs for each way of reading the intervals
_TOLERANCE = 0.1  # a prediction that is this close, relatively, is good however narrow its interval


def shortlist(
    ranking: Ranking, predictions: pd.DataFrame, suggested: pd.DataFrame, reading: Reading
) -> pd.DataFrame:
    """Return the suggested designs and, as predictions err, some on either side of each bound."""
    readings = [reading]
    if reading is not Reading.WORST:
        readings += [Reading.BEST, Reading.WORST]
    others = [ranking.best_qualifying(predictions, _SHORTLIST, each) for each in readings]
    rows = pd.concat([suggested, *others])
    return rows[~rows.index.duplicated()]


def simulated(rows: pd.DataFrame, space: ModelSpace, seed: int, runner: Runner) -> pd.DataFrame:
    """Simulate the rows' designs, and add a column `<target>_simulated` for each target."""
    model = space.model
    runs = model.simulator.run_all(space.complete(rows[space.names]), seed, runner)
    if not any(standard_name(target) in runs for target in model.targets):
        raise InputError(f"the simulator gave none of {', '.join(model.targets)}, but {list(runs)}")
    rows = rows.copy()
    for target in model.targets:
        if standard_name(target) in runs:
            rows[target + SIMULATED] = runs[standard_name(target)].to_numpy()
            _warn_if_far_off(rows, target, model)
        else:
            warn(f"the simulator has no {target}, so that stays a prediction")
    return rows


def as_simulated(rows: pd.DataFrame, model: Surrogate) -> pd.DataFrame:
    """Return the rows with each target's simulated value in place of its prediction."""
    targets = [target for target in model.targets if target + SIMULATED in rows]
    return rows.assign(**{target: rows[target + SIMULATED] for target in targets})


def confirmed_first(
    ranking: Ranking, rows: pd.DataFrame, suggested: pd.Index, model: Surrogate, count: int
) -> pd.DataFrame:
    """Rank simulated rows by their results. Suggested designs that did not hold up come last."""
    results = as_simulated(rows, model)
    has_run = results[model.targets].notna().all(axis=1)  # a saturated run has no times
    is_confirmed = has_run & (ranking.problem.violation(results.get) == 0)
    best = ranking.best(results[is_confirmed], count).index
    refuted = suggested[~is_confirmed[suggested]]
    if len(refuted) and not is_confirmed.any():
        warn("in simulation, none of these designs meets the constraints")
    rows = rows.assign(**{CONFIRMED: is_confirmed})
    return rows.loc[best.append(refuted)].head(count)


def _warn_if_far_off(rows: pd.DataFrame, target: str, model: Surrogate) -> None:
    actual = rows[target + SIMULATED]
    width = rows[f"{target}_high"] - rows[f"{target}_low"]
    is_far_off = abs(rows[target] - actual) > 2 * np.maximum(width, _TOLERANCE * abs(actual))
    if is_far_off.mean() > 0.5:
        fixed = ", ".join(f"{name} {value}" for name, value in model.fixed.items())
        warn(
            f"the simulated {target} lies far from most predictions; either the model is poor "
            f"here, or its table was not made with {fixed or 'this simulator'}"
        )
