"""Read the arguments `prior=` and `mapping=`, and record them for a tuning."""

import re
from collections.abc import Callable, Collection, Mapping
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from somebus_sim.experiments.priors.networks import Simulation, Theory
from somebus_sim.experiments.priors.prior import Prior
from somebus_sim.experiments.priors.sources import (
    UNNAMED,
    Formulas,
    Function,
    Row,
    Source,
    as_typed,
    vocabulary_of,
)
from somebus_sim.experiments.simulators.registry import standard_name
from somebus_sim.experiments.surrogates.model import SavedModel, Surrogate, as_surrogate
from somebus_sim.support.commas import split_terms
from somebus_sim.support.errors import InputError, name_list, simplified
from somebus_sim.support.expressions import parse_expression
from somebus_sim.support.outputs import StrPath

PriorSource = StrPath | Surrogate | Source | Mapping[str, str] | Callable[[Row], Any] | None
"""A column or a formula, one for each target, a model, a function, or one of three words."""
ColumnMapping = Mapping[str, Any] | str | None
"""For a prior's inputs and results, the table's column, a formula or a value."""

NO_PRIOR = "none"
_ARITHMETIC = re.compile(r"[*^+(]")  # a text with one of these is meant as a formula


def estimate_columns(prior: PriorSource) -> list[str]:
    """Return the texts that may name columns of estimates, which are then no inputs."""
    if isinstance(prior, Mapping):
        return [str(text) for text in prior.values()]
    return [prior] if isinstance(prior, str) else []


def prior_files(prior: PriorSource) -> list[Path]:
    """Return the model file that a prior names, if it does, so that no output replaces it."""
    return [Path(str(prior))] if _is_file(prior) else []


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
        if not all(isinstance(text, str) for text in prior.values()):
            raise InputError(
                "a dict in `prior=` takes a column or a formula for each target; one function can "
                "estimate several targets, by returning a dict"
            )
        return _formulas({str(name): text for name, text in prior.items()}, designs)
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
            refuse_targets([target] if name in (source.inputs or ()) else [], targets)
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


def column_named(name: str, columns: Collection[str]) -> str | None:
    """Return the column that a name spells, exactly or loosely. A formula spells none."""
    if name in columns:
        return name
    if _ARITHMETIC.search(name) or "/" in name:
        return None
    wanted = simplified(standard_name(name))
    matches = [each for each in columns if simplified(standard_name(each)) == wanted]
    return matches[0] if len(matches) == 1 else None


def stored_arguments(source: Source, prior: PriorSource, mapping: ColumnMapping) -> dict[str, Any]:
    """Return `prior=` and `mapping=` as a tuning records them, for `tuned_arguments`."""
    stored: dict[str, Any] = {}
    if prior is None:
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


def refuse_targets(columns: Collection[str], targets: Collection[str]) -> None:
    """Raise `InputError` if a prior would read a target."""
    for name in columns:
        if column_named(name, targets):
            raise InputError(f"{name!r} is a target, so a prior cannot know it before the run")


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
