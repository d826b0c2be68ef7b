"""Keep a run's other results out of its inputs.

A model that is given `energy` to predict `delay` looks accurate, but cannot answer for a design
that has not been run. Settings are chosen freely, whereas results follow from the settings. So a
column is taken for a result if the other columns predict it, and its name or place agrees.
"""

import numpy as np
import pandas as pd

from somebus_sim.experiments.simulators.registry import is_measure
from somebus_sim.models.encoding import Encoding
from somebus_sim.support.errors import warn
from somebus_sim.support.tables.table import Table

_ROWS_A_LEVEL = 3  # a setting of a sweep has at least so many rows for each of its values
_MOST_ROWS = 1000
_TREES = 40
# Shares of a column's variance that the settings explain.
_PARTLY, _NEARLY_ALL = 0.5, 0.9


def without_results(inputs: pd.DataFrame, table: Table, targets: list[str]) -> pd.DataFrame:
    """Drop the columns that are results, with a warning for each."""
    results = _results_among(inputs, table, targets)
    if len(results) == len(inputs.columns):  # then one result is to be predicted from others
        return inputs
    for name in results:
        warn(
            f"{table.source}: {name!r} looks like a result of the runs, and is left out of "
            "--inputs; to predict it too, add it to --targets"
        )
    return inputs.drop(columns=results)


def _results_among(inputs: pd.DataFrame, table: Table, targets: list[str]) -> list[str]:
    numeric = list(inputs.select_dtypes(float))
    results = [name for name in numeric if is_measure(name)]
    inputs = inputs.drop(columns=results)
    # Simulators write their settings first, and their results last.
    first_target = min(map(table.columns.index, targets))
    leading = [name for name in inputs if table.columns.index(name) < first_target]
    trailing = [name for name in inputs if leading and name not in leading and name in numeric]
    swept = [name for name in inputs if inputs[name].nunique() <= len(inputs) / _ROWS_A_LEVEL]
    is_grid = _is_full_grid(inputs[swept])

    for name in inputs.columns.intersection(numeric):
        if is_grid and name not in swept:
            results.append(name)
        elif name in trailing:
            settings = [each for each in inputs if each not in trailing]
            if name not in swept:
                settings += [each for each in swept if each in trailing]
            if _follows_from(inputs[name], inputs[settings]):
                results.append(name)
            elif name not in swept:
                warn(
                    f"{table.source}: {name!r} stands after a target, but does not follow from "
                    "the other inputs, so it is one of them; if it is a result, give --inputs"
                )
    # Results may also stand just before the first target.
    settings = [name for name in leading if name not in results]
    while len(settings) > 1 and settings[-1] in numeric and settings[-1] not in swept:
        name = settings.pop()
        if _explained_share(inputs[name], inputs[settings]) < _NEARLY_ALL:
            break
        results.append(name)
    return results


def _is_full_grid(settings: pd.DataFrame) -> bool:
    """Say whether the rows are every combination of several settings' values, once each."""
    combinations = settings.nunique().astype(float).prod()
    return combinations == len(settings) and not settings.duplicated().any()


def _follows_from(column: pd.Series, settings: pd.DataFrame) -> bool:
    # Where the settings repeat, the column may be what tells those runs apart, as a problem size
    # that differs from benchmark to benchmark does.
    tell_runs_apart = settings.duplicated().mean() < 0.1
    return _explained_share(column, settings) >= (_PARTLY if tell_runs_apart else _NEARLY_ALL)


def _explained_share(column: pd.Series, settings: pd.DataFrame) -> float:
    """Return the out-of-bag R² of a random forest that predicts the column's ranks."""
    from sklearn.ensemble import ExtraTreesRegressor

    rows = np.random.default_rng(0).permutation(len(column))[:_MOST_ROWS]
    sample = settings.iloc[rows]
    x = pd.DataFrame(Encoding.learn(sample).encode(sample)).rank().to_numpy()
    forest = ExtraTreesRegressor(_TREES, bootstrap=True, oob_score=True, random_state=0)
    return float(forest.fit(x, column.iloc[rows].rank().to_numpy()).oob_score_)
