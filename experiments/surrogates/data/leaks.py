"""Keep what is known only after a run out of its inputs.

A model that is given `energy` to predict `delay` looks accurate, but cannot answer for a design
that has not been run. The same holds for a status that tells whether the run failed.
"""

from typing import Any

import numpy as np
import pandas as pd

from somebus_sim.experiments.simulators.registry import is_measure
from somebus_sim.models.encoding import Encoding
from somebus_sim.support.errors import warn
from somebus_sim.support.tables.table import Table

_ROWS_A_LEVEL = 3  # a setting of a sweep has at least so many rows for each of its values
_FEWEST_DESIGNS = 12  # fewer could be predicted by chance
_MOST_DESIGNS = 1000  # more would only take longer
_TREES = 40
# The shares of a column's variance that make it a result, after a target and elsewhere.
_PARTLY = 0.5
_MOSTLY = 0.65
_NEARLY_ALL = 0.9  # of the runs; fewer twins than that may be there by chance


def results_among(inputs: pd.DataFrame, table: Table, targets: list[str]) -> list[str]:
    """Return the columns that are further results of the runs, with a warning for each.

    Settings are chosen freely, whereas results follow from the settings. So a column is taken for
    a result if the other columns predict it, and its name or its position agrees.
    """
    results = _results_among(inputs, table, targets)
    if len(results) == len(inputs.columns):  # then one result is to be predicted from others
        return []
    for name in results:
        warn(
            f"{table.source}: {name!r} looks like a result of the runs, and is left out of "
            "`inputs=`; to predict it too, add it to `targets=`"
        )
    return results


def _results_among(inputs: pd.DataFrame, table: Table, targets: list[str]) -> list[str]:
    numeric = list(inputs.select_dtypes(float))
    swept = [name for name in inputs if inputs[name].nunique() <= len(inputs) / _ROWS_A_LEVEL]
    results = [name for name in numeric if is_measure(name)]
    if _is_full_grid(inputs[swept]):
        results += [name for name in numeric if name not in (*swept, *results)]
    inputs = inputs.drop(columns=results)

    first_target = min(map(table.columns.index, targets))
    leading = [name for name in inputs if table.columns.index(name) < first_target]
    trailing = [name for name in inputs if name not in leading]
    if not leading:  # the results come first, so any others follow the targets at once
        return results + _results_at_the_end(inputs[trailing[::-1]], swept)

    # Simulators write their settings first, so a number after a target is suspect.
    for name in inputs[trailing].select_dtypes(float):
        settings = leading if name in swept else [*leading, *sorted({*trailing} & {*swept})]
        if _explained_share(inputs[name], inputs[settings]) >= _PARTLY:
            results.append(name)
        elif name not in swept:
            warn(
                f"{table.source}: {name!r} stands after a target, but does not follow from the "
                "other inputs, so it is one of them; if it is a result, give `inputs=`"
            )
    return results + _results_at_the_end(inputs[leading], swept)


def _results_at_the_end(inputs: pd.DataFrame, swept: list[str]) -> list[str]:
    """Return the last columns, as long as those before them mostly predict them."""
    results = []
    settings = list(inputs)
    while len(settings) > 1:
        name = settings.pop()
        if name in swept or inputs[name].dtype.kind != "f":
            break
        # A setting whose range depends on the others, as a load's may, also varies for each design.
        ranks = inputs[name].rank()
        between_designs = _by_design(ranks, inputs[settings]).transform("mean").var() / ranks.var()
        if between_designs * _explained_share(inputs[name], inputs[settings]) < _MOSTLY:
            break
        results.append(name)
    return results


def _is_full_grid(settings: pd.DataFrame) -> bool:
    """Say whether the rows are every combination of several settings' values, once each."""
    combinations = settings.nunique().astype(float).prod()
    return combinations == len(settings) and not settings.duplicated().any()


def _by_design(column: pd.Series, settings: pd.DataFrame) -> Any:
    return column.groupby([settings[name] for name in settings])


def _explained_share(column: pd.Series, settings: pd.DataFrame) -> float:
    """Return the out-of-bag R² of a random forest that predicts a column from the settings.

    Rows with the same settings are averaged, so the forest must predict designs that it has not
    seen. Ranks stand for the values, so that scales and outliers do not matter.
    """
    from sklearn.ensemble import ExtraTreesRegressor

    means = _by_design(column, settings).mean()
    if len(means) < _FEWEST_DESIGNS:
        return 0.0
    means = means.sample(min(len(means), _MOST_DESIGNS), random_state=0)
    designs = means.index.to_frame()
    x = pd.DataFrame(Encoding.learn(designs).encode(designs)).rank().to_numpy()
    forest = ExtraTreesRegressor(_TREES, bootstrap=True, oob_score=True, random_state=0)
    return float(forest.fit(x, means.rank().to_numpy()).oob_score_)


def without_outcomes(
    table: Table,
    inputs: list[str],
    targets: list[str],
    in_rule: list[str],
    is_failed: np.ndarray,
    were_named: bool,
) -> list[str]:
    """Drop the columns that tell how a run ended, unless the user named the inputs.

    Args:
        table: The runs.
        inputs: The columns that may be inputs.
        targets: The columns to predict.
        in_rule: The columns that the rule for failure names.
        is_failed: Which runs failed.
        were_named: Whether the user chose the inputs. They are then kept, with a warning.
    """
    telltales = [name for name in inputs if _tells_the_outcome(table, name, is_failed)]
    leading = table.columns[: min(map(table.columns.index, targets))]
    # Simulators write their settings first, so a number there is one even if the rule bounds it.
    bounded_settings = [name for name in in_rule if name in leading and table.holds_numbers(name)]
    outcomes = {*telltales, *in_rule} - {*bounded_settings}.difference(telltales)
    # If runs with the same settings both failed and succeeded, another setting decided that.
    settings = [name for name in inputs if name not in outcomes]
    if settings and _mostly_have_a_twin(table.cells[settings], is_failed):
        deciding = [name for name in telltales if name in leading and name not in in_rule]
        outcomes -= set(deciding[:1])

    for name in inputs:
        if name not in outcomes:
            continue
        finding = f"{table.source}: {name!r} tells which runs failed"
        if were_named:
            if name in telltales:
                warn(f"{finding}; leave it out of `inputs=`")
        elif name not in in_rule or (name not in telltales and table.holds_numbers(name)):
            warn(f"{finding}, and is left out of `inputs=`")  # a status in the rule is no surprise
    return inputs if were_named else [name for name in inputs if name not in outcomes]


def _tells_the_outcome(table: Table, name: str, is_failed: np.ndarray) -> bool:
    """Say whether a column is written after a run, as a status or a further result is."""
    if not is_failed.any():
        return False
    texts = table.texts(name, optional=True)
    is_infinite = pd.Series(texts).str.fullmatch(r"(?i)[-+]?(inf|infinity|nan)").to_numpy(bool)
    is_unmeasured = table.blanks(name) | is_infinite
    if (is_unmeasured == is_failed).all() or (is_unmeasured == ~is_failed).all():
        return True
    of_successes = set(texts[~is_failed])
    if of_successes & set(texts[is_failed]):
        return False
    return len(of_successes) == 1 or not table.holds_numbers(name)


def _mostly_have_a_twin(settings: pd.DataFrame, is_failed: np.ndarray) -> bool:
    """Say whether nearly every run has one with the same settings and the other outcome."""
    keys = pd.util.hash_pandas_object(settings.astype(str), index=False).to_numpy()
    failures = keys[is_failed]
    successes = keys[~is_failed]
    if not len(failures) or not len(successes):
        return False
    shares = (np.isin(failures, successes).mean(), np.isin(successes, failures).mean())
    return min(shares) > _NEARLY_ALL
