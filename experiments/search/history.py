"""The runs of one search, kept on disk as they finish so that the search can resume."""

import math
from collections.abc import Iterable, Mapping
from numbers import Real
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from somebus_sim.experiments.search.commands import Outcome
from somebus_sim.experiments.search.spaces import Design
from somebus_sim.experiments.search.strategy import Strategy
from somebus_sim.experiments.surrogates.inputs import read_numbers
from somebus_sim.support.errors import InputError, simplified, warn
from somebus_sim.support.outputs import write_files, write_table
from somebus_sim.support.quantities import read_quantity
from somebus_sim.support.running.journal import Journal
from somebus_sim.support.tables.table import Table

OWN_COLUMNS = ("run", "status", "failure", "run_seconds")
_MOST_RESULTS, _LARGEST = 200, 1e100


class History:
    """The finished runs. With a folder `out`, those of an earlier start of the search come back.

    `identity` is what must be the same for that.
    """

    def __init__(self, strategy: Strategy, out: Path | None, identity: dict[str, Any]) -> None:
        self._strategy, self._out, self._identity = strategy, out, identity
        self._journal = Journal(out / ".runs.csv.resume") if out else None
        stored = dict(self._journal.outcomes) if self._journal else {}
        before, was_fruitless = stored.pop("search", identity), stored.pop("fruitless", False)
        changed = [name for name in identity if before.get(name) != identity[name]]
        self.first_output = ""
        self._units: dict[str, str] = {}
        self._given = [*map(self._checked, stored.pop("start", []))]
        self.made = [*map(self._checked, stored.values())]
        if was_fruitless and (changed or self.all_failed):
            self._forget()
        elif changed and self.made:
            raise InputError(
                f"{out} holds a search with another {changed[0]}; change --out, and if its runs "
                f"still hold, give --start {out}/runs.csv"
            )
        if out and not self.made and (out / "runs.csv").exists():
            raise InputError(
                f"{out}/runs.csv is not from a search that can resume; change --out, and "
                f"give it as --start"
            )
        if self.all_failed and (lacking := [e for e in self.made if not e["has_crashed"]]):
            raise InputError(
                f"no run in {out} answers this question: of the first, {lacking[0]['failure']}"
            )
        if self.made:
            warn(f"resuming after {len(self.made):,} runs")
            if was_fruitless and self._journal:
                self._journal.add("fruitless", False)

    @property
    def all_failed(self) -> bool:
        """Whether runs were made, and none succeeded."""
        return bool(self.made) and all(each["failure"] for each in self.made)

    def start_from(self, table: Table) -> None:
        """Take a table of earlier runs. Those with a `status` other than ok have failed."""
        space, columns = self._strategy.space, {}
        for name in (*space.names, *self._strategy.results):
            if (heading := table.find(name)) is None:
                raise InputError(f"{table.source} has no column {name!r}, which the search needs")
            columns[heading] = name
        others = [
            n for n in table.columns if n not in (*columns, *OWN_COLUMNS) and table.holds_numbers(n)
        ]
        values: dict[str, Any] = {}
        for heading, name in (columns | {name: name for name in others}).items():
            if name in space.categories:
                values[name] = table.texts(heading, optional=True)
                continue
            texts = pd.Series(table.texts(heading, optional=True))
            is_known = ~(
                table.blanks(heading) | texts.str.fullmatch("(?i)[-+]?inf(inity)?").to_numpy(bool)
            )
            values[name] = np.full(len(is_known), np.nan)
            if is_known.any():
                values[name][is_known] = read_numbers(table.rows(is_known), heading)[0]
        status = table.find("status")
        states = table.texts(status, optional=True) if status else ["ok"] * len(table.cells)
        records = []
        for row, state in zip(pd.DataFrame(values).to_dict("records"), states, strict=True):
            design = {name: space.own_value(name, row.pop(name)) for name in space.names}
            failure = (
                ""
                if state.lower() in ("ok", "success", "completed", "done", "")
                else f"its status was {state}"
            )
            records.append({"run": None, "design": design, "results": row, "failure": failure})
        self._given = [*map(self._checked, records)]
        if all(each["failure"] for each in self._given):
            cause = self._given[0]["failure"]
            warn(f"{table.source}: every run counts as failed; of the first, {cause}")
        if self._journal:
            self._journal.add("start", records)

    def add(self, number: int, design: Design, outcome: Outcome, seconds: float) -> dict[str, Any]:
        """Store a run, and return its record."""
        results = {str(k): _plain(v) for k, v in outcome.results.items() if _is_single(v)}
        record = {
            "run": number,
            "design": design,
            "results": results,
            "failure": outcome.failure,
            "seconds": seconds,
        }
        self.first_output = self.first_output if self.made else outcome.output
        if self._out and self._journal:
            if outcome.output:
                self.output_of(number).parent.mkdir(exist_ok=True)
                write_files({self.output_of(number): outcome.output})
            if not self.made:
                self._journal.add("search", self._identity)
            self._journal.add(str(number), record)
        self.made.append(self._checked(record))
        if self._out:
            write_table(self.table(), self._out / "runs.csv")
        return self.made[-1]

    def output_of(self, number: int) -> Path:
        """Return the file for a run's output."""
        return Path(self._out or "", "runs", f"{number:04}.txt")

    def give_up(self) -> None:
        """Let the next start begin afresh, unless these runs answer the question that it asks."""
        if self._journal:
            self._journal.add("fruitless", True)

    def _forget(self) -> None:
        self.made, self._given, self._units = [], [], {}
        if self._out and self._journal:
            (self._out / "runs.csv").unlink(missing_ok=True)
            self._journal.path.unlink(missing_ok=True)

    def _checked(self, record: Mapping[str, Any]) -> dict[str, Any]:
        """Name a run's results as the question does, and fail it if one that counts is missing."""
        needed = {simplified(name): name for name in self._strategy.results}
        taken = {*map(simplified, self._strategy.space.names)}
        results: dict[str, Any] = {}
        for name, value in record["results"].items():
            key = simplified(name)
            if key in needed or (key not in taken and len(results) < _MOST_RESULTS):
                own = needed.get(key, f"{name}_result" if name in OWN_COLUMNS else name)
                results[own] = self._in_one_unit(own, value)
        usable = [n for n, v in results.items() if isinstance(v, float) and abs(v) < _LARGEST]
        failure = record["failure"]
        for name in (name for name in needed.values() if name not in usable):
            given = f"; it gave {', '.join(usable[:20])}" * bool(usable)
            failure = failure or (
                f"it gave no {name}{given}"
                if results.get(name) is None
                else f"its {name} was {results[name]!r}"
            )
        return {
            **record,
            "results": results,
            "failure": failure or ("" if usable else "it gave no result"),
            "has_crashed": bool(record["failure"]) or not usable,
        }

    def _in_one_unit(self, name: str, value: Any) -> Any:
        """Return a result such as `1.2 ms` as a number, in the unit that it had first."""
        if not isinstance(value, str):
            return value
        try:
            quantity = read_quantity(value)
        except InputError:
            return value
        unit = quantity.unit
        first = self._units.setdefault(name, unit)
        converted = quantity.to(first)
        if converted is not None and unit != first and name in self._strategy.results:
            warn(f"{name} is printed in several units, and is kept in {first}")
        return value if converted is None else converted

    def table(self) -> pd.DataFrame:
        """Return a row for each run, the given ones first."""
        records = [*self._given, *sorted(self.made, key=lambda each: each["run"])]
        parts = [
            pd.DataFrame({"run": pd.array([each["run"] for each in records], "Int64")}),
            self._strategy.space.frame([each["design"] for each in records]),
            pd.DataFrame([{} if each["failure"] else each["results"] for each in records]),
        ]
        table = pd.concat(parts, axis=1)
        return table.assign(
            **{name: math.nan for name in self._strategy.results if name not in table},
            status=["failed" if each["failure"] else "ok" for each in records],
            failure=[each["failure"] for each in records],
            run_seconds=[round(each.get("seconds", math.nan), 3) for each in records],
        )


def _is_single(value: Any) -> bool:
    return isinstance(value, str) or getattr(value, "ndim", isinstance(value, Iterable)) == 0


def _plain(value: Any) -> Any:
    value = value.item() if hasattr(value, "item") else value
    if isinstance(value, Real):
        return float(value) if abs(value) < 1e308 or value != value else math.inf  # type: ignore[operator]
    return None if value is None else str(value)[:200]
