"""Ask a prior about a table's runs, and say how well it serves them."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from somebus_sim.experiments.priors.networks import WORKLOAD_FIELDS, Theory
from somebus_sim.experiments.priors.prior import Estimates, Prior
from somebus_sim.experiments.priors.sources import (
    Formulas,
    Function,
)
from somebus_sim.experiments.simulators.registry import SIMULATORS
from somebus_sim.experiments.simulators.somebus import SomeBus
from somebus_sim.experiments.surrogates.data.dataset import Dataset
from somebus_sim.experiments.surrogates.model import SavedModel
from somebus_sim.experiments.surrogates.prior_arguments import (
    ColumnMapping,
    PriorSource,
    column_named,
    pairs_of,
    read_mapping,
    read_source,
    refuse_targets,
)
from somebus_sim.experiments.surrogates.requests import read_estimates
from somebus_sim.models.correction import FEWEST_ESTIMATES, Correction
from somebus_sim.support.errors import InputError, warn
from somebus_sim.support.running.runner import Runner

_MAX_DEFAULT_NODES = 1024  # with more, the theory would make every prediction slow
_MAX_NEGATIVE_SHARE = 0.25  # a prior with more negative estimates is on a scale of its own
_HARMLESS_SHARE = 0.05  # of the runs; so few cannot shrink the errors much
_TOO_CLOSE = 0.75  # of a model's held-out error; with less, it knows the runs by heart
_CHECKED_DESIGNS = 3  # a model remembers a function's estimates for so many, to recognize it


class TablePrior(NamedTuple):
    """A prior, and what it says of a table's runs.

    Attributes:
        succeeded: Its estimates for the runs that succeeded.
        failed: Those for the runs that failed, if any did.
        is_default: Whether the user named no prior.
        examples: A few designs, as the prior was given them.
    """

    prior: Prior
    succeeded: Estimates
    failed: Estimates | None
    is_default: bool
    examples: pd.DataFrame


def ask_prior(
    prior: PriorSource, mapping: ColumnMapping, data: Dataset, seed: int, runner: Runner
) -> TablePrior | None:
    """Return the prior for a table with its estimates, or `None` if the table gets none."""
    is_default = prior is None
    if is_default and mapping:
        raise InputError("`mapping=` describes the columns to a prior, so it needs `prior=`")
    if is_default and not _suits_the_theory(data):
        return None

    runner = replace(runner, journal=None)
    runs = data.inputs if data.failures is None else pd.concat([data.inputs, data.failures])
    designs = runs.assign(**data.fixed).reset_index(drop=True)
    # A formula may also name columns that are no inputs. The model then needs them to predict.
    others = {name: np.nan for name in data.table.columns if name not in designs}
    offered = designs if is_default else designs.assign(**others)
    source = read_source(Theory.kind if is_default else prior, offered, data.attachments, seed)
    if source is None:
        return None
    if isinstance(source, Formulas):
        refuse_targets(source.columns, data.targets.columns)
        source, designs = _with_extra_columns(source, designs, data)

    _refuse_other_columns(mapping, [name for name in others if name not in designs], data)
    units = {name: unit.name for name, unit in data.units.items()}
    targets = list(data.targets)
    try:
        found = read_mapping(source, mapping, designs, targets, units)
        found = found.matched(targets, designs, runner)
    except InputError:
        if is_default:  # the theory does not cover every design, nor every result
            return None
        raise
    is_ok = np.arange(len(designs)) < len(data.inputs)
    never_negative = _never_negative(found.estimates(designs, runner), data.targets, is_ok)
    found = replace(found, never_negative=never_negative)
    estimates = found.estimates(designs, runner)
    if not is_default:
        found.warn_of_unseen_inputs(designs)
        _warn_of_gaps(found, estimates, designs, is_ok, runner)
    succeeded = {target: each.take(is_ok) for target, each in estimates.items()}
    _refuse_learned_runs(found, succeeded, designs[is_ok], data.targets)
    failed = {target: each.take(~is_ok) for target, each in estimates.items()}
    examples = designs.head(_CHECKED_DESIGNS)
    return TablePrior(found, succeeded, None if is_ok.all() else failed, is_default, examples)


def facts_of_prior(
    prior: TablePrior, corrections: Mapping[str, Correction], y: pd.DataFrame
) -> dict[str, Any]:
    """Return what a surrogate must remember of its prior, and what a user may ask about it."""
    seen = [prior.succeeded] if prior.failed is None else [prior.succeeded, prior.failed]
    never_failed = []
    never_saturated = []
    for target in corrections:
        if not any(np.isnan(estimates[target].values).any() for estimates in seen):
            never_failed.append(target)
        if not any(estimates[target].is_saturated.any() for estimates in seen):
            never_saturated.append(target)

    trust = {}
    errors_alone = {}
    for target, estimate in prior.succeeded.items():
        trust[target] = corrections[target].trust if target in corrections else 0.0
        if y[target].min() > 0 and not np.isnan(estimate.values).all():
            errors_alone[target] = float(100 * abs(estimate.values / y[target] - 1).mean())
    facts = {
        "source": prior.prior.source.description,
        "trust": trust,
        "mape_alone": errors_alone,
        "never_failed": never_failed,
        "never_saturated": never_saturated,
    }
    if isinstance(prior.prior.source, Function):
        estimates = prior.prior.estimates(prior.examples)
        facts["examples"] = {
            "designs": prior.examples.to_dict("list"),
            "estimates": {target: each.values for target, each in estimates.items()},
        }
    return facts


def warn_of_distrust(prior: TablePrior, corrections: Mapping[str, Correction]) -> None:
    """Warn of the targets for which a prior that the user named is of no use."""
    unhelped = [target for target in prior.succeeded if target not in corrections]
    if unhelped and not prior.is_default:
        warn(
            f"the prior, {prior.prior.source.description}, does not help to predict "
            f"{', '.join(unhelped)}, so the model does without it there"
        )


def _never_negative(estimates: Estimates, y: pd.DataFrame, is_ok: np.ndarray) -> list[str]:
    """Return the targets that are never negative, and whose estimates seldom are."""
    names = []
    for target, estimate in estimates.items():
        values = estimate.values[is_ok]
        is_seldom = (values < 0).sum() <= _MAX_NEGATIVE_SHARE * np.isfinite(values).sum()
        if y[target].min() >= 0 and is_seldom:
            names.append(target)
    return names


def _warn_of_gaps(
    prior: Prior, estimates: Estimates, designs: pd.DataFrame, is_ok: np.ndarray, runner: Runner
) -> None:
    """Warn if runs that succeeded have no estimate, since a wrong mapping looks like that."""
    has_gap = np.any([np.isnan(each.values[is_ok]) for each in estimates.values()], axis=0)
    if not has_gap.any():
        return
    fault = prior.first_fault(designs, runner)
    cause = f"; its first fault was: {fault}" if fault else ""
    warn(
        f"the prior, {prior.source.description}, has no estimate for {has_gap.sum():,} of the "
        f"{len(has_gap):,} runs, which are learned without one{cause}"
    )


def _refuse_learned_runs(
    prior: Prior, estimates: Estimates, designs: pd.DataFrame, y: pd.DataFrame
) -> None:
    """Refuse a model that has learned these runs, which no fold could then hold out."""
    source = prior.source
    if not isinstance(source, SavedModel):
        return
    is_learned = source.has_learned(prior.in_own_terms(designs))
    scores = source.model.errors
    for target, estimate in estimates.items():
        rows = is_learned & ~np.isnan(estimate.values)
        if rows.sum() < max(FEWEST_ESTIMATES, _HARMLESS_SHARE * len(rows)) or scores.empty:
            continue
        actual = y[target].to_numpy()[rows]
        misses = abs(estimate.values[rows] - actual)
        held_out = scores.set_index("target").loc[prior.results[target]]
        if actual.min() > 0 and pd.notna(held_out["mape"]):
            is_too_close = 100 * (misses / actual).mean() < _TOO_CLOSE * held_out["mape"]
        else:
            is_too_close = misses.mean() < _TOO_CLOSE * held_out["mae"]
        if is_too_close:
            raise InputError(
                f"the prior, {source.description}, has learned {rows.sum():,} of these "
                f"{len(rows):,} runs, so the errors of {target} would come out too low; leave "
                "those runs out, or train on all the runs without this prior"
            )


def _refuse_other_columns(mapping: ColumnMapping, others: list[str], data: Dataset) -> None:
    """Refuse to map a column that is no input, whose name would be taken for a word."""
    for value in pairs_of(mapping).values():
        column = column_named(value, others) if isinstance(value, str) else None
        if column is not None and not column_named(column, data.targets.columns):
            raise InputError(f"`mapping=` names the column {column!r}, so add it to `inputs=`")


def _with_extra_columns(
    source: Formulas, designs: pd.DataFrame, data: Dataset
) -> tuple[Formulas, pd.DataFrame]:
    """Read the table's columns that some formulas name, and that are no inputs."""
    positions = data.rows if data.failures is None else np.append(data.rows, data.failures.index)
    units = {}
    columns = {}
    for name in source.columns:
        if name not in designs:
            unit = data.table.unit(name, is_result=True)
            units[name] = None if unit is None else unit.name
            columns[name] = read_estimates(data.table, name, units[name])[positions]
    return Formulas(source.texts, source.columns, units), designs.assign(**columns)


def _suits_the_theory(data: Dataset) -> bool:
    """Say whether a table is our simulator's, and has few enough networks to solve each quickly."""
    if not isinstance(SIMULATORS.get(data.simulator or ""), SomeBus) or data.guessed:
        return False
    if "preset" in data.fixed and "preset" not in data.table.columns:  # the published runs
        return False
    for column in data.columns:
        has_few_values = column.categories is not None or column.levels is not None
        if not has_few_values and column.name not in (*WORKLOAD_FIELDS, "nodes"):
            return False
    nodes = data.fixed.get("nodes") or data.inputs["nodes"].max()
    return bool(nodes <= _MAX_DEFAULT_NODES)
