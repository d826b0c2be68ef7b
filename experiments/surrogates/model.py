"""A trained model of a table, and its file."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from importlib import resources
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from somebus_sim.designs.design import Design
from somebus_sim.experiments.simulators.base import Simulator
from somebus_sim.experiments.simulators.registry import PLAIN_TABLE, SIMULATORS, bounds_of
from somebus_sim.experiments.surrogates.columns import (
    ENDS,
    EXTRAPOLATED,
    FEASIBLE,
    Column,
    column_named,
    heading_of,
    with_stand_ins,
)
from somebus_sim.experiments.surrogates.coverage import are_remote
from somebus_sim.experiments.surrogates.predictors import Learned, Residuals, predictor_from
from somebus_sim.models.saving.files import model_bytes, read_model
from somebus_sim.support.errors import InputError, counted, warn
from somebus_sim.support.outputs import StrPath, claim, write_files, write_table
from somebus_sim.support.quantities import ColumnUnit
from somebus_sim.support.running.runner import core_limit
from somebus_sim.support.tables.table import Table, TableSource, open_table

PRETRAINED = "somebus.model"
_ROWS_AT_ONCE = 200_000


@dataclass(frozen=True)
class Surrogate:
    """A model trained on a table of runs, which predicts new designs in the simulator's place.

    Get one from `train` or `load_surrogate`.

    Attributes:
        name: The kind of model, such as `auto`.
        inputs: Each input's name, and its categories or training range.
        targets: The names of the columns that it predicts.
        fixed: The inputs that had one value in all the training rows, and those values.
        is_machine: Whether its designs are SOME-Bus machines.
        errors: Each target's scores on held-out rows.
        settings: The seed, data and options that made it.
        attachments: What its simulator needs besides a design's inputs, such as a traffic matrix.
    """

    name: str
    inputs: list[Column]
    targets: list[str]
    fixed: dict[str, Any]
    is_machine: bool
    errors: pd.DataFrame
    settings: dict[str, Any]
    _predictor: Learned | Residuals = field(repr=False)
    attachments: dict[str, Any] = field(default_factory=dict, repr=False)

    @property
    def simulator(self) -> Simulator:
        """The description of the simulator that made the training table."""
        return _simulator_of(vars(self))

    @property
    def predictor(self) -> Learned | Residuals:
        """The fitted models themselves, which do not check their input."""
        return self._predictor

    @property
    def columns(self) -> list[Column]:
        """The `inputs`, followed by the `fixed` ones."""
        units = self.units
        fixed = [
            Column.constant(name, value).in_unit(units.get(name))
            for name, value in self.fixed.items()
        ]
        return [*self.inputs, *fixed]

    @property
    def units(self) -> dict[str, ColumnUnit]:
        """The unit of each input and target whose cells had units."""
        mixed = self.settings.get("mixed_units", ())
        names = self.settings.get("units", {})
        return {column: ColumnUnit(name, column in mixed) for column, name in names.items()}

    def predict(
        self,
        designs: TableSource | Design | Mapping[str, Any],
        *,
        out: StrPath | None = None,
        encoding: str | None = None,
        workers: int | None = None,
    ) -> pd.DataFrame:
        """Predict the targets of one design or of a table of designs, with 90% intervals.

        The result has the given columns, then any inputs that took their defaults, then each target
        with the ends of its interval, `<target>_low` and `<target>_high`. A model that was trained
        with `failed` adds `feasible`, the chance that the run succeeds. The last column,
        `extrapolated`, marks the designs that lie outside the training ranges or far from every
        run. A given column that has the name of a prediction is kept, with the suffix `_actual`.

        Args:
            designs: A table file, a data frame, a `Design`, or a dict of one design's inputs.
            out: A CSV file to write the result to. It has the given cells as they were typed.
            encoding: The table file's text encoding; by default UTF-8.
            workers: The most cores to use; by default all.
        """
        with claim(out, inputs=[designs]), core_limit(workers):
            table = self._table(designs, encoding)
            answers = self._answers(table)
            write_table(_side_by_side(table.cells, answers), out)
        result = _side_by_side(self._with_numbers(table), answers)
        return result.set_axis(table.cells.index) if isinstance(designs, pd.DataFrame) else result

    def predict_unchecked(self, designs: pd.DataFrame) -> pd.DataFrame:
        """Return only the predicted columns, for designs known to be valid and complete."""
        designs = with_stand_ins(designs, self.inputs)
        blocks = (designs[at : at + _ROWS_AT_ONCE] for at in range(0, len(designs), _ROWS_AT_ONCE))
        found = np.dstack([self._predictor.predict(block) for block in blocks])
        for target, values in zip(self.targets, found, strict=True):
            if target in self.settings.get("bounded", self.targets):
                values.clip(*bounds_of(target), out=values)
            if target in self.settings.get("never_negative", ()):
                values.clip(0, out=values)
        names = [target + end for target in self.targets for end in ENDS]
        answers = pd.DataFrame(found.reshape(len(names), -1).T, designs.index, names)
        return (
            answers.assign(**{FEASIBLE: self.chances(designs)})
            if "failed" in self.settings
            else answers
        )

    def chances(self, designs: pd.DataFrame) -> np.ndarray:
        """Return the chance that the run of each valid and complete design succeeds."""
        if not isinstance(learned := self._predictor, Learned) or learned.chance is None:
            return np.ones(len(designs))
        return learned.chance.predict(learned.encoding.encode(with_stand_ins(designs, self.inputs)))

    def are_extrapolated(self, designs: pd.DataFrame) -> np.ndarray:
        """Say which valid designs lie outside the training ranges, or far from every run.

        It warns of the latter, since nothing in a single input shows it.
        """
        designs = with_stand_ins(designs, self.inputs)
        is_outside = np.zeros(len(designs), bool)
        for column in self.columns:
            is_outside |= column.are_outside(designs[column.name].to_numpy())
        is_remote = self._are_remote(designs)
        if count := is_remote.sum():
            which = f"{count:,} of the {len(designs):,} designs lie"
            warn(
                f"{which if len(designs) > 1 else 'the design lies'} far from every run in the "
                "model's table, so the answer is an extrapolation"
            )
        return is_outside | is_remote

    def _are_remote(self, designs: pd.DataFrame) -> np.ndarray:
        """Say which designs combine their values as no run in the table did."""
        learned = self._predictor
        if not isinstance(learned, Learned) or designs.empty:
            return np.zeros(len(designs), bool)
        spread = learned.spreads[0]
        x = learned.encoding.encode(designs)
        is_remote = are_remote(spread.points, spread.cube.apply(x))
        if learned.chance is not None:  # the table does say what happens where runs failed
            is_remote &= learned.chance.predict(x) >= 0.5
        return is_remote

    def save(self, path: StrPath) -> None:
        """Write the model file, which `load_surrogate` opens."""
        with claim(path):
            write_files({Path(path): surrogate_bytes(self)})

    def _answers(self, table: Table) -> pd.DataFrame:
        """Return the inputs that took their defaults, and the predictions."""
        checked = self._read(table)
        answers = self.predict_unchecked(checked)
        if (fails := self.simulator.sure_failures(checked)).any():
            warn(f"theory finds {counted(fails.sum(), 'design')} saturated, so the answer is empty")
            answers[fails] = np.nan
            answers[FEASIBLE] = np.where(fails, 0, answers.get(FEASIBLE, 1))
        answers[_unused(EXTRAPOLATED, answers)] = self.are_extrapolated(checked)
        assumed = [
            c.name for c in self.inputs if heading_of(table, c.name) is None and not c.switch
        ]
        if assumed and table.row_word is not None and checked[assumed].nunique().max() == 1:
            values = ", ".join(f"{name} {checked[name].iloc[0]}" for name in assumed)
            warn(f"{table.source} lacks some inputs, so every row has {values}")
        return pd.concat([checked[assumed], answers], axis=1)

    def _with_numbers(self, table: Table) -> pd.DataFrame:
        """Return the given cells, as numbers where the model knows that they are numbers.

        Any other column stays text, unless no spelling is lost, as it would be in 2.10 or 007.
        """
        numeric = [each.name for each in self.columns if each.categories is None] + self.targets
        known = {heading_of(table, name) for name in numeric}
        labels = {heading_of(table, each.name) for each in self.columns if each.categories}
        cells = table.cells.copy()
        for name in cells.columns.difference([*labels - {None}]):
            numbers = _numbers_in(table, name)
            if numbers is not None and (name in known or _spell(numbers, table, name)):
                cells[name] = numbers
        return cells

    def _table(self, designs: Any, encoding: str | None) -> Table:
        if isinstance(designs, Design):
            designs = self.simulator.inputs_of(designs, [column.name for column in self.columns])
        if not isinstance(designs, Mapping):
            return open_table(designs, encoding, has_results=False)
        named = {column_named(self.columns, name).name: [value] for name, value in designs.items()}
        return Table(pd.DataFrame(named, index=[0]), "the design", None)

    def _read(self, table: Table) -> pd.DataFrame:
        checked: dict[str, np.ndarray] = {}
        missing, simulator = [], self.simulator
        table = simulator.in_own_terms(table, self.fixed)
        for column in sorted(self.columns, key=lambda each: each.switch is not None):
            name, heading = column.name, heading_of(table, column.name)
            default = self.fixed.get(name, simulator.defaults.get(name))
            applies = ~column.is_absent(checked) if column.switch in checked else None
            if applies is not None and (heading is not None or not applies.any()):
                checked[name] = np.full(
                    len(applies), column.stand_in, object if column.categories else float
                )
                if applies.any():
                    checked[name][applies] = column.read(table.rows(applies), str(heading))
            elif heading is not None:
                checked[name] = column.read(table, heading, simulator.advice)
            elif default is not None and default in (column.categories or [default]):
                checked[name] = np.full(len(table.cells), default)
            else:
                missing.append(name)
        if missing:
            raise InputError(f"{table.source} lacks the model's inputs {', '.join(missing)}")
        designs = pd.DataFrame(checked)
        for name in self.fixed.keys() & simulator.settings:
            if len(rows := np.flatnonzero(designs[name] != self.fixed[name])):
                problem = f"the model was trained only on {self.fixed[name]}{simulator.advice}"
                raise table.fault(rows[0], name, problem)
        faults = simulator.faults(designs)
        if len(rows := np.flatnonzero(faults != "")):
            raise table.fault(rows[0], None, faults[rows[0]])
        for column in self.columns:
            column.warn_outside(designs[column.name].to_numpy())
        return designs


def _simulator_of(content: Mapping[str, Any]) -> Simulator:
    name = "somebus" if content["is_machine"] else content["settings"].get("simulator")
    return SIMULATORS.get(name, PLAIN_TABLE).with_attachments(content.get("attachments", {}))


def surrogate_bytes(model: Surrogate) -> bytes:
    """Return the content of the model's file."""
    content = {key: value for key, value in vars(model).items() if key != "_predictor"}
    content |= {"inputs": [*map(asdict, model.inputs)], "errors": model.errors.to_dict("records")}
    return model_bytes("table", content | {"predictor": model.predictor.to_record()})


def _unused(name: str, frame: pd.DataFrame) -> str:
    return _unused(f"{name}_", frame) if name in frame else name


def _side_by_side(given: pd.DataFrame, answers: pd.DataFrame) -> pd.DataFrame:
    renamed = given.rename(columns={name: _unused(f"{name}_actual", given) for name in answers})
    return pd.concat([renamed.reset_index(drop=True), answers], axis=1)


def _numbers_in(table: Table, name: str) -> np.ndarray | None:
    """Return a column of text as numbers, or `None` if it is no such column."""
    if table.cells[name].dtype.kind != "O":
        return None
    try:
        if not table.holds_numbers(name):
            return None
        numbers = table.numbers(name, optional=True)
    except InputError:
        return None
    is_whole = ((numbers % 1 == 0) & (abs(numbers) < 2**53)).all()
    return numbers.astype(int) if is_whole else numbers


def _spell(numbers: np.ndarray, table: Table, name: str) -> bool:
    """Say whether the numbers, written in the usual way, give a column's cells again."""
    texts = table.texts(name, optional=True)
    return all(
        text in ("", repr(number), repr(number).removesuffix(".0"))
        for text, number in dict(zip(texts, numbers.tolist(), strict=True)).items()
    )


def load_surrogate(path: StrPath | None = None) -> Surrogate:
    """Open a model file. With no path, or the name `pretrained`, open the bundled surrogate."""

    def build(content: dict[str, Any]) -> Surrogate:
        predictor = predictor_from(content.pop("predictor"), _simulator_of(content))
        if (name := content["settings"].get("simulator")) and name not in SIMULATORS:
            warn(f"the simulator {name!r} is not in SIMULATORS, so no design is checked or run")
        content["inputs"] = [Column(**each) for each in content["inputs"]]
        content["errors"] = pd.DataFrame(content["errors"])
        return Surrogate(**content, _predictor=predictor)

    if path is None or (str(path).lower() == "pretrained" and not Path(path).is_file()):
        path = str(resources.files("somebus_sim.checkpoints") / PRETRAINED)
    return read_model(path, "table", build)


def as_surrogate(model: Surrogate | StrPath | None) -> Surrogate:
    """Return the model itself, or the one that `load_surrogate` opens."""
    return model if isinstance(model, Surrogate) else load_surrogate(model)
