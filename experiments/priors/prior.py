"""A prior: a source of estimates, and how a table's columns and targets correspond to its own."""

from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
import pandas as pd

from somebus_sim.experiments.priors.sources import (
    PROCESSOR_UTILIZATION,
    UNNAMED,
    UTILIZATION,
    Formulas,
    Results,
    Source,
    as_typed,
    evaluated,
    vocabulary_of,
)
from somebus_sim.experiments.simulators.registry import standard_name
from somebus_sim.models.correction import Estimate
from somebus_sim.support.errors import InputError, simplified, warn
from somebus_sim.support.expressions import parse_expression
from somebus_sim.support.running.runner import Runner

Estimates = dict[str, Estimate]
"""A prior's estimate of each target that it knows."""


@dataclass(frozen=True)
class Prior:
    """Estimates a table's targets for designs that are written in that table's terms.

    Attributes:
        source: What makes the estimates.
        formulas: For some of the source's inputs, a column of the table or arithmetic on columns.
        constants: For others, a value.
        units: The unit of each column that has one, for a source that reads units.
        results: For each target, the result of the source that estimates it.
        never_negative: The targets for which a negative estimate means that the source has failed,
            as a queue's formula does beyond saturation.
    """

    source: Source
    formulas: Mapping[str, str] = field(default_factory=dict)
    constants: Mapping[str, Any] = field(default_factory=dict)
    units: Mapping[str, str] = field(default_factory=dict)
    results: Mapping[str, str] = field(default_factory=dict)
    never_negative: Collection[str] = ()

    def matched(self, targets: Collection[str], designs: pd.DataFrame, runner: Runner) -> Self:
        """Try the source on some designs, and find its result for each target by their names.

        Raises:
            InputError: If it estimates no target for any of the designs.
        """
        answer = self._ask(designs, runner)
        given = answer.values.dropna(axis=1, how="all")
        names = [name for name in given if name not in (UTILIZATION, PROCESSOR_UTILIZATION)]
        subject = f"the prior, {self.source.description},"
        if not names:
            cause = f": {answer.first_fault}" if answer.first_fault else ""
            raise InputError(f"{subject} has no estimate for any design{cause}")
        if UNNAMED in names:
            if len(targets) > 1:
                raise InputError(
                    f"{subject} gives one number, but there are {len(targets)} targets; name the "
                    "target that each estimate is for"
                )
            return replace(self, results=dict.fromkeys(targets, UNNAMED))

        results = {}
        for target in targets:
            result = _result_named(self.results.get(target, target), names)
            if result is not None:
                results[target] = result
            elif target in self.results:
                raise InputError(
                    f"{subject} has no input or result {self.results[target]!r}; its results are "
                    f"{', '.join(names)}"
                )
        if not results:
            result = names[0] if len(names) == 1 else "ITS_NAME"
            raise InputError(
                f"{subject} estimates {', '.join(names)}, but no target has such a name; pair them "
                f"as in `mapping='{result}={next(iter(targets))}'`"
            )
        if isinstance(self.source, Formulas):  # the user wrote each of these for some target
            unused = [name for name in names if name not in results.values()]
            if unused:
                warn(f"the estimate of {unused[0]} is unused: the targets are {', '.join(targets)}")
        return replace(self, results=results)

    def warn_of_unseen_inputs(self, designs: pd.DataFrame) -> None:
        """Warn of inputs that the source is not given, since it may know them by other names."""
        if self.source.inputs is None:
            return
        seen = set()
        for formula in self.formulas.values():
            if formula in designs:
                seen.add(formula)
            else:
                expression = parse_expression(formula, vocabulary_of(designs), is_condition=False)
                seen.update(expression.names)
        varying = [name for name in designs if designs[name].nunique(dropna=False) > 1]
        unseen = [name for name in varying if name not in seen]
        if unseen:
            warn(
                f"the prior, {self.source.description}, takes no account of {', '.join(unseen)}; "
                f"if it has another name for one, pair them as in `mapping='ITS_NAME={unseen[0]}'`"
            )

    def estimates(self, designs: pd.DataFrame, runner: Runner | None = None) -> Estimates:
        """Return the estimates of the matched targets for some designs."""
        values = self._ask(designs, runner or Runner()).values
        utilization = values[UTILIZATION].to_numpy() if UTILIZATION in values else None
        values = values.reindex(columns=list(set(self.results.values())))
        estimates = {}
        for target, result in self.results.items():
            column = values[result].to_numpy(float)
            is_valid = np.isfinite(column)
            if target in self.never_negative:
                is_valid &= column >= 0
            estimates[target] = Estimate(np.where(is_valid, column, np.nan), utilization)
        return estimates

    def first_fault(self, designs: pd.DataFrame, runner: Runner) -> str:
        """Return why the source failed for one of some designs, or else an empty text."""
        return self._ask(designs, runner).first_fault

    def to_record(self) -> dict[str, Any]:
        """Return the plain values and arrays that a model file holds. The keys are its format."""
        return {
            "kind": self.source.kind,
            "source": self.source.to_record(),
            "formulas": self.formulas,
            "constants": self.constants,
            "units": self.units,
            "results": self.results,
            "never_negative": list(self.never_negative),
        }

    @classmethod
    def from_record(
        cls, record: Mapping[str, Any], sources: Mapping[str, Callable[..., Source]]
    ) -> Self:
        """Undo `to_record`. `sources` has a function for each kind, which takes its record."""
        source = sources[record["kind"]](**record["source"])
        return cls(
            source=source,
            formulas=record["formulas"],
            constants=record["constants"],
            units=record["units"],
            results=record["results"],
            never_negative=record["never_negative"],
        )

    def in_own_terms(self, designs: pd.DataFrame) -> pd.DataFrame:
        """Return the designs as the source is given them."""
        designs = designs.reset_index(drop=True)
        known = self.source.inputs
        own = {name: designs[name] for name in designs} if known is None else {}
        for name, formula in self.formulas.items():
            own[name] = evaluated(formula, designs)
            unit = self.units.get(formula)
            if unit:
                own[name] = [f"{as_typed(number)}{unit}" for number in own[name].tolist()]
        return pd.DataFrame(own | dict(self.constants), designs.index)

    def _ask(self, designs: pd.DataFrame, runner: Runner) -> Results:
        return self.source.ask(self.in_own_terms(designs), runner)


def _result_named(name: str, results: Iterable[str]) -> str | None:
    """Return the one result with this name, or else the one that ends in this word."""
    wanted = simplified(standard_name(name))
    matches = [each for each in results if simplified(standard_name(each)) == wanted]
    if not matches:
        matches = [each for each in results if simplified(each.rsplit("_")[-1]) == wanted]
    return matches[0] if len(matches) == 1 else None
