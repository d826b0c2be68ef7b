"""Read the arguments `prior=` and `mapping=`, and ask the prior about a table's runs."""

import re
from collections.abc import Callable, Collection, Mapping
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from somebus_sim.experiments.priors.networks import WORKLOAD_FIELDS, Simulation, Theory
from somebus_sim.experiments.priors.prior import Estimates, Prior
from somebus_sim.experiments.priors.sources import (
    UNNAMED,
    Formulas,
    Function,
    Row,
    Source,
    as_typed,
    vocabulary_of,
)
from somebus_sim.experiments.simulators.registry import SIMULATORS, standard_name
from somebus_sim.experiments.simulators.somebus import SomeBus
from somebus_sim.experiments.surrogates.data.dataset import Dataset
from somebus_sim.experiments.surrogates.model import SavedModel, Surrogate, as_surrogate
from somebus_sim.experiments.surrogates.requests import read_estimates
from somebus_sim.models.correction import Correction
from somebus_sim.support.commas import split_terms
from somebus_sim.support.errors import InputError, name_list, simplified, warn
from somebus_sim.support.expressions import parse_expression
from somebus_sim.support.outputs import StrPath
from somebus_sim.support.running.runner import Runner

PriorSource = StrPath | Surrogate | Source | Mapping[str, str] | Callable[[Row], Any] | None
"""A column or a formula, one for each target, a model, a function, or one of three words."""
ColumnMapping = Mapping[str, Any] | str | None
"""For a prior's inputs and results, the table's column, a formula or a value."""

NO_PRIOR = "none"
_ARITHMETIC = re.compile(r"[*^+(]")  # a text with one of these is meant as a formula
_MAX_DEFAULT_NODES = 1024  # with more, the theory would make every prediction slow
_MAX_NEGATIVE_SHARE = 0.25  # a prior with more negative estimates is on a scale of its own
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


def estimate_columns(prior: PriorSource) -> list[str]:
    """Return the texts that may name columns of estimates, which are then no inputs."""
    if isinstance(prior, Mapping):
        return [str(text) for text in prior.values()]
    return [prior] if isinstance(prior, str) else []


def prior_files(prior: PriorSource) -> list[Path]:
    """Return the model file that a prior names, if it does, so that no output replaces it."""
    return [Path(str(prior))] if _is_file(prior) else []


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
        _refuse_targets(source.columns, data.targets.columns)
        source, designs = _with_extra_columns(source, designs, data)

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
        _warn_of_gaps(found, estimates, designs, is_ok, runner)
    succeeded = {target: each.take(is_ok) for target, each in estimates.items()}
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


def stored_arguments(
    asked: TablePrior, prior: PriorSource, mapping: ColumnMapping
) -> dict[str, Any]:
    """Return `prior=` and `mapping=` as a tuning records them, for `tuned_arguments`."""
    source = asked.prior.source
    stored: dict[str, Any] = {}
    if asked.is_default:
        stored["prior"] = Theory.kind
    elif isinstance(prior, Surrogate | Source) or callable(prior):
        stored["python_prior"] = source.description
    elif isinstance(prior, Mapping):
        stored["prior"] = {str(target): str(text) for target, text in prior.items()}
    elif isinstance(source, SavedModel) and _is_file(prior):
        stored["prior"] = str(Path(str(prior)).resolve())
    else:
        stored["prior"] = str(prior)
    if mapping:
        stored["mapping"] = {str(name): str(value) for name, value in pairs_of(mapping).items()}
    return stored


def tuned_arguments(
    tuning_settings: Mapping[str, Any], prior: PriorSource, mapping: ColumnMapping
) -> tuple[PriorSource, ColumnMapping]:
    """Return `prior=` and `mapping=`, by default those that the settings were tuned for."""
    python_prior = tuning_settings.get("python_prior")
    if python_prior is not None:
        if prior is None:
            raise InputError(f"these settings are for {python_prior}; give it again as `prior=`")
    elif prior is None:
        prior = tuning_settings.get("prior", NO_PRIOR)
    elif prior != tuning_settings.get("prior"):
        return prior, mapping
    return prior, mapping or tuning_settings.get("mapping")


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


def read_source(
    prior: PriorSource, designs: pd.DataFrame, attachments: Mapping[str, Any], seed: int
) -> Source | None:
    """Return what the argument `prior=` stands for, given designs with a table's columns."""
    if isinstance(prior, Source):  # it remembers its runs, so several models may share them
        return prior
    if isinstance(prior, Surrogate):
        return SavedModel(prior)
    if callable(prior):
        return Function(getattr(prior, "__name__", type(prior).__name__), prior)
    if isinstance(prior, Mapping):
        return _formulas({str(name): str(text) for name, text in prior.items()}, designs)
    if not isinstance(prior, str | PathLike):
        raise InputError(
            f"`prior=` takes a column, a formula, a model, a function, theory, simulator or "
            f"{NO_PRIOR}, not a {type(prior).__name__}; put estimates into a column, and name that"
        )

    text = str(prior).strip()
    if column_named(text, designs) is None:
        word = text.lower()
        if word == NO_PRIOR:
            return None
        if word == Theory.kind:
            return Theory(attachments)
        if word == Simulation.kind:
            return Simulation(attachments, seed)
        if word == "pretrained" or word.endswith(".model") or _is_file(prior):
            return SavedModel(as_surrogate(text))
    return _formulas({UNNAMED: text}, designs)


def pairs_of(mapping: ColumnMapping) -> dict[str, Any]:
    """Return the argument `mapping=` as a dict. A text is like `nodes=side^2,hop_delay=4`."""
    if mapping is None or isinstance(mapping, Mapping):
        return dict(mapping or {})
    if not isinstance(mapping, str):
        raise InputError(f"`mapping=` takes a dict or a text, not a {type(mapping).__name__}")
    pairs = {}
    for term in split_terms([mapping]):
        name, _, value = (part.strip() for part in term.partition("="))
        if not name or not value:
            raise InputError(f"in `mapping=`, write {term!r} as NAME=VALUE")
        if name in pairs:
            raise InputError(f"`mapping=` names {name} twice")
        pairs[name] = value
    return pairs


def read_mapping(
    source: Source,
    mapping: ColumnMapping,
    designs: pd.DataFrame,
    targets: Collection[str],
    units: Mapping[str, str],
) -> Prior:
    """Pair a source's inputs with the designs' columns: as the user says, or else by their names.

    An entry whose value is one of the `targets` pairs a result of the source with that target.
    """
    formulas = {}
    for name in source.inputs or ():
        column = column_named(name, designs.columns)
        if column is not None:
            formulas[name] = column

    constants = {}
    results = {}
    for given_name, value in pairs_of(mapping).items():
        target = column_named(value, targets) if isinstance(value, str) else None
        name = str(given_name)
        if source.inputs is not None:
            name = column_named(name, source.inputs) or name
        if target is not None:
            _refuse_targets([target] if name in (source.inputs or ()) else [], targets)
            results[target] = name
            continue
        if source.inputs is not None and name not in source.inputs:
            raise InputError(
                f"the prior, {source.description}, has no input {name!r}, and {value!r} is no "
                f"target; its inputs are {', '.join(source.inputs)}"
            )
        formula = _formula_of(value, designs)
        formulas.pop(name, None)
        if formula is None:
            constants[name] = _constant(value)
        else:
            formulas[name] = formula
    reads_units = source.inputs is not None
    return Prior(source, formulas, constants, dict(units) if reads_units else {}, results)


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


def _is_file(prior: PriorSource) -> bool:
    try:
        return isinstance(prior, str | PathLike) and Path(prior).is_file()
    except OSError:  # a formula may be too long for a file's name
        return False


def _formulas(texts: Mapping[str, str], designs: pd.DataFrame) -> Formulas:
    formulas = {}
    columns: list[str] = []
    for target, text in texts.items():
        column = column_named(text, designs)
        if column is None:
            formulas[target] = text
            try:
                columns += parse_expression(text, vocabulary_of(designs), is_condition=False).names
            except InputError as error:
                raise InputError(
                    f"`prior=` is no model file, nor theory, simulator or {NO_PRIOR}, and as a "
                    f"formula: {error}"
                ) from None
        elif designs[column].dtype.kind not in "fiub":
            raise InputError(f"{column} holds text, so it is no estimate")
        else:
            formulas[target] = column
            columns.append(column)
    return Formulas(formulas, name_list(columns), extra_columns={})


def _refuse_targets(columns: Collection[str], targets: Collection[str]) -> None:
    for name in columns:
        if column_named(name, targets):
            raise InputError(f"{name!r} is a target, so a prior cannot know it before the run")


def column_named(name: str, columns: Collection[str]) -> str | None:
    """Return the column that a name spells, exactly or loosely. A formula spells none."""
    if name in columns:
        return name
    if _ARITHMETIC.search(name) or "/" in name:
        return None
    wanted = simplified(standard_name(name))
    matches = [each for each in columns if simplified(standard_name(each)) == wanted]
    return matches[0] if len(matches) == 1 else None


def _formula_of(value: Any, designs: pd.DataFrame) -> str | None:
    """Return the column or the formula that a value of the mapping is, or `None` for a constant."""
    if not isinstance(value, str):
        return None
    column = column_named(value, designs)
    if column is not None:
        return column
    try:
        return parse_expression(value, vocabulary_of(designs), is_condition=False).text
    except InputError:
        if _ARITHMETIC.search(value):
            raise
        return None


def _constant(value: Any) -> Any:
    """Return a value as a model file can hold it, with a typed number as a number."""
    if not isinstance(value, str | int | float | np.generic | PathLike):
        raise InputError(f"`mapping=` takes columns, formulas, numbers and words, not {value!r}")
    if isinstance(value, str | PathLike):
        try:
            return as_typed(float(str(value)))
        except ValueError:
            return str(value)
    return value
