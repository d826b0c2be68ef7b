"""A trained model of a table, and its file."""

import contextlib
import re
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from importlib import resources
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from somebus_sim.designs.design import Design
from somebus_sim.experiments.simulators.runs import own_name
from somebus_sim.experiments.surrogates.columns import ENDS, Column, column_named, heading_of
from somebus_sim.experiments.surrogates.predictors import Learned
from somebus_sim.experiments.surrogates.residuals import Residuals
from somebus_sim.models.saving.files import model_bytes, read_model
from somebus_sim.names import DESIGN_COLUMNS, MEASURES, UTILIZATIONS
from somebus_sim.support.errors import InputError, warn
from somebus_sim.support.outputs import StrPath, claim, csv_text, write_files
from somebus_sim.support.tables.table import Table, TableSource, open_table

PRETRAINED = "somebus.model"
_ROWS_AT_ONCE = 200_000
_USUAL = {"topology": "2d", "pattern": "uniform", "mode": "asynchronous"}
_LABEL = re.compile(r"^(0\d|\d{13})", re.MULTILINE)
_SIMULATE = "; use `somebus simulate`"


@dataclass(frozen=True)
class Surrogate:
    """Attributes:
    name: The kind of model, such as `auto`.
    inputs: Each input's name, and its categories or training range.
    fixed: Inputs that had one value in all the training rows.
    is_machine: Whether its designs are SOME-Bus machines.
    errors: Each target's scores on rows that the model had not seen.
    settings: The seed, data and options that made it.
    """

    name: str
    inputs: list[Column]
    targets: list[str]
    fixed: dict[str, Any]
    is_machine: bool
    errors: pd.DataFrame
    settings: dict[str, Any]
    _predictor: Learned | Residuals = field(repr=False)

    def predict(
        self,
        designs: TableSource | Design | Mapping[str, Any],
        *,
        out: StrPath | None = None,
        encoding: str | None = None,
    ) -> pd.DataFrame:
        """The designs' own columns, then each target with `_low` and `_high`, its 90% interval.

        `designs` is a table or one design. A column named as an answer is kept as `_actual`, and
        a SOME-Bus input that took its usual value is added.
        """
        with claim(out, inputs=[designs]):
            table = self._table(designs, encoding)
            checked = self._read(table)
            answers = self._answer(checked)
            given = pd.DataFrame({name: _as_given(table, name) for name in table.columns})
            given = given.rename(columns={n: _unused(f"{n}_actual", given) for n in answers})
            assumed = [c.name for c in self.inputs if heading_of(table, c.name) is None]
            if assumed and table.row_word is not None:
                values = ", ".join(f"{name} {_USUAL[name]}" for name in assumed)
                warn(f"{table.source} lacks some inputs, so every row has {values}")
            result = pd.concat([given, checked[assumed], answers], axis=1)
            if out is not None:
                write_files({Path(out): csv_text(result)})
        return result.set_axis(designs.index) if isinstance(designs, pd.DataFrame) else result

    def save(self, path: StrPath) -> None:
        with claim(path):
            write_files({Path(path): self._bytes()})

    def _table(self, designs: Any, encoding: str | None) -> Table:
        if isinstance(designs, Design):
            if not self.is_machine:
                raise InputError(
                    "this is no model of SOME-Bus designs; give its own inputs by name"
                )
            names = [column.name for column in self._columns()]
            asked = designs.to_dict()
            designs = {name: value for name, value in asked.items() if name in names}
            for name, value in Design(**designs).to_dict().items():
                if asked[name] != value:
                    raise InputError(
                        f"the model was not trained on {name} {asked[name]}{_SIMULATE}"
                    )
        if not isinstance(designs, Mapping):
            return open_table(designs, encoding)
        named = {
            column_named(self._columns(), name).name: [value] for name, value in designs.items()
        }
        return Table(pd.DataFrame(named, index=[0]), "the design", None)

    def _columns(self) -> list[Column]:
        return [*self.inputs, *(Column.constant(*pair) for pair in self.fixed.items())]

    def _read(self, table: Table) -> pd.DataFrame:
        checked, missing, advice = {}, [], _SIMULATE * self.is_machine
        for column in self._columns():
            name, heading = column.name, heading_of(table, column.name)
            if heading is not None:
                checked[name] = column.read(table, heading, advice)
            elif name in self.fixed:
                checked[name] = np.full(len(table.cells), self.fixed[name])
            elif self.is_machine and _USUAL.get(name) in (column.categories or ()):
                checked[name] = np.full(len(table.cells), _USUAL[name])
            else:
                missing.append(name)
        if missing:
            raise InputError(f"{table.source} lacks the model's inputs {', '.join(missing)}")
        designs = pd.DataFrame(checked)
        if self.is_machine:
            self._check_machines(designs, table)
        for column in self._columns():
            column.warn_outside(designs[column.name].to_numpy())
        return designs

    def _check_machines(self, designs: pd.DataFrame, table: Table) -> None:
        for name in self.fixed.keys() - DESIGN_COLUMNS:
            for row in np.flatnonzero(designs[name] != self.fixed[name])[:1]:
                problem = f"the model was trained only on {self.fixed[name]}{_SIMULATE}"
                raise table.fault(row, name, problem)
        shapes = designs.drop_duplicates(
            designs.columns.intersection(["nodes", "topology", "pattern"])
        )
        extremes = [designs[name].idxmin() for name in ("threads", "t_over_r")]
        extremes += [designs[name].idxmax() for name in ("threads", "t_over_r")]
        for row in [*shapes.index, *extremes, (designs["threads"] % 1).idxmax()]:
            try:
                Design(**designs.loc[row].to_dict())
            except InputError as error:
                raise table.fault(row, None, str(error)) from None

    def _answer(self, designs: pd.DataFrame) -> pd.DataFrame:
        """For designs that are already checked."""
        starts = range(0, len(designs), _ROWS_AT_ONCE)
        found = np.dstack(
            [self._predictor.predict(designs[at : at + _ROWS_AT_ONCE]) for at in starts]
        )
        for target, values in zip(self.targets, found, strict=True):
            if self.is_machine or target in self.settings.get("bounded", ()):
                values.clip(*bounds_of(target), out=values)
        names = [target + end for target in self.targets for end in ENDS]
        return pd.DataFrame(found.reshape(len(names), -1).T, designs.index, names)

    def _bytes(self) -> bytes:
        content = {key: value for key, value in vars(self).items() if key != "_predictor"}
        content |= {
            "inputs": list(map(asdict, self.inputs)),
            "errors": self.errors.to_dict("records"),
        }
        return model_bytes("table", content | {"predictor": self._predictor.to_record()})


def bounds_of(target: str) -> tuple[float, float]:
    name = own_name(target)
    return (0, 1 if name in UTILIZATIONS else np.inf) if name in MEASURES else (-np.inf, np.inf)


def _unused(name: str, frame: pd.DataFrame) -> str:
    return _unused(f"{name}_", frame) if name in frame else name


def _as_given(table: Table, name: str) -> np.ndarray:
    """A file's numbers become numbers. Anything else, such as the label 007, stays as it is."""
    cells = table.cells[name]
    if cells.dtype.kind == "O" and table.holds_numbers(name):
        with contextlib.suppress(InputError):
            if not _LABEL.search("\n".join(table.texts(name, optional=True))):
                numbers = table.numbers(name, optional=True)
                is_whole = ((numbers % 1 == 0) & (abs(numbers) < 2**53)).all()
                return numbers.astype(int) if is_whole else numbers
    return cells.to_numpy()


def load_surrogate(path: StrPath | None = None) -> Surrogate:
    """A file from `train`, or by default the pretrained surrogate of the SOME-Bus simulator."""

    def build(content: dict[str, Any]) -> Surrogate:
        record = content.pop("predictor")
        predictor = (Residuals if "families" in record else Learned).from_record(record)
        content["inputs"] = [Column(**each) for each in content["inputs"]]
        return Surrogate(
            **content | {"errors": pd.DataFrame(content["errors"])}, _predictor=predictor
        )

    shipped = resources.files("somebus_sim.checkpoints") / PRETRAINED
    return read_model(str(shipped) if path is None else path, "table", build)


def as_surrogate(model: Surrogate | StrPath | None) -> Surrogate:
    return model if isinstance(model, Surrogate) else load_surrogate(model)
