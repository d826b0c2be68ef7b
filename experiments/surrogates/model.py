"""A trained model of a table, and its file."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import asdict, dataclass, field, replace
from importlib import resources
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from somebus_sim.design.design import Design
from somebus_sim.experiments.priors.networks import Simulation, Theory
from somebus_sim.experiments.priors.prior import Estimates, Prior
from somebus_sim.experiments.priors.sources import Formulas, Function, Results, Row, Source
from somebus_sim.experiments.simulators.base import Simulator
from somebus_sim.experiments.simulators.registry import PLAIN_TABLE, SIMULATORS, bounds_of
from somebus_sim.experiments.surrogates import requests
from somebus_sim.experiments.surrogates.data.columns import (
    ENDS,
    EXTRAPOLATED,
    FEASIBLE,
    Column,
    heading_of,
    with_stand_ins,
)
from somebus_sim.experiments.surrogates.data.coverage import are_among, are_remote
from somebus_sim.experiments.surrogates.predictors import Learned, Pretrained, predictor_from
from somebus_sim.models.intervals.conformal import DEFAULT_LEVEL
from somebus_sim.models.saving.files import model_bytes, read_model
from somebus_sim.support.errors import InputError, check_share, counted, held_warnings, warn
from somebus_sim.support.numbers.quantities import ColumnUnit
from somebus_sim.support.outputs import StrPath, claim, write_files, write_table
from somebus_sim.support.running.runner import Runner, core_limit
from somebus_sim.support.tables.table import Table, TableSource

PRETRAINED = "somebus.model"
_ROWS_AT_ONCE = 200_000
_MAX_NOVELTY = 2.0  # in doublings of an input that the table did not vary
_SAME_ESTIMATE = 0.05  # relative; a function may be a short simulation, and so a little noisy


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
        prior: The cheap estimate that it corrects, if it has one.
        held_out: The cross-validation's predictions, as in a `Comparison`. A file does not keep
            them, so a model that was opened has `None`.
    """

    name: str
    inputs: list[Column]
    targets: list[str]
    fixed: dict[str, Any]
    is_machine: bool
    errors: pd.DataFrame
    settings: dict[str, Any]
    _predictor: Learned | Pretrained = field(repr=False)
    attachments: dict[str, Any] = field(default_factory=dict, repr=False)
    prior: Prior | None = field(default=None, repr=False)
    held_out: pd.DataFrame | None = field(default=None, repr=False)

    def _repr_html_(self) -> str:
        # Matplotlib is slow to import, and only a notebook needs it here.
        from somebus_sim.experiments.evaluation.display import surrogate_view

        return surrogate_view(self)

    @property
    def simulator(self) -> Simulator:
        """The description of the simulator that made the training table."""
        return _simulator_of(vars(self))

    @property
    def predictor(self) -> Learned | Pretrained:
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
        level: float | str = DEFAULT_LEVEL,
        out: StrPath | None = None,
        encoding: str | None = None,
        workers: int | None = None,
    ) -> pd.DataFrame:
        """Predict the targets of one design or of a table of designs, with intervals.

        The result has the given columns, then any inputs that took their defaults, then each target
        with the ends of its interval, `<target>_low` and `<target>_high`. A model that was trained
        with `failed` adds `feasible`, the probability that the run succeeds. The last column,
        `extrapolated`, marks the designs that lie outside the training ranges or far from every
        run. A given column that has the name of a prediction is kept, with the suffix `_actual`.

        Args:
            designs: A table file, a data frame, a `Design`, or a dict of one design's inputs.
            level: The share of the true values that the intervals should hold, as `0.8` or `"80%"`.
            out: A CSV file to write the result to. It has the given cells as they were typed.
            encoding: The table file's text encoding; by default UTF-8.
            workers: The most cores to use; by default all.
        """
        share = check_share("`level=`", level)
        others = self.prior.source.extra_columns if self.prior else ()
        with claim(out, inputs=[designs]), core_limit(workers):
            table = requests.table_of(designs, self.columns, self.simulator, encoding, others)
            answers = self._answers(table, share)
            write_table(requests.side_by_side(table.cells, answers), out)
        given = requests.with_numbers(table, self.columns, self.targets)
        result = requests.side_by_side(given, answers)
        return result.set_axis(table.cells.index) if isinstance(designs, pd.DataFrame) else result

    def bands(self, designs: pd.DataFrame, level: float = DEFAULT_LEVEL) -> np.ndarray:
        """Return each target's predictions, lows and highs, shape (targets, 3, designs).

        The designs must be valid and complete. The measures' bounds are not applied.
        """
        designs = with_stand_ins(designs, self.inputs)
        predictor = self._predictor
        if isinstance(predictor, Pretrained):
            return predictor.predict(designs, level)
        estimates = self._estimates(designs) if any(predictor.corrections) else {}
        by_target = [estimates.get(target) for target in self.targets]
        return predictor.predict(designs, level, self._novelty(designs), by_target)

    def _estimates(self, designs: pd.DataFrame) -> Estimates:
        assert self.prior is not None
        lacking = {name: value for name, value in self.fixed.items() if name not in designs}
        return self.prior.estimates(designs.assign(**lacking))

    def _novelty(self, designs: pd.DataFrame) -> np.ndarray:
        """Return by how many doublings each design differs in the inputs that were `fixed`."""
        squares = np.zeros(len(designs))
        for name, value in self.fixed.items():
            if name not in designs or isinstance(value, str):
                continue
            values = designs[name].to_numpy(float)
            doublings = (values != value).astype(float)  # for a value that has no ratio
            has_ratio = values * value > 0
            doublings[has_ratio] = np.log2(values[has_ratio] / value)
            squares += doublings**2
        return np.sqrt(squares).clip(max=_MAX_NOVELTY)

    def predict_unchecked(
        self, designs: pd.DataFrame, level: float = DEFAULT_LEVEL
    ) -> pd.DataFrame:
        """Return only the predicted columns, for designs known to be valid and complete."""
        starts = range(0, len(designs), _ROWS_AT_ONCE)
        blocks = [designs[start : start + _ROWS_AT_ONCE] for start in starts]
        predictions = np.dstack([self.bands(block, level) for block in blocks])
        for target, values in zip(self.targets, predictions, strict=True):
            if target in self.settings.get("bounded", self.targets):
                values.clip(*bounds_of(target), out=values)
            if target in self.settings.get("never_negative", ()):
                values.clip(0, out=values)
        names = [target + end for target in self.targets for end in ENDS]
        answers = pd.DataFrame(predictions.reshape(len(names), -1).T, designs.index, names)
        if "failed" in self.settings:
            answers[FEASIBLE] = self.success_probabilities(designs)
        return answers

    def narrowed_to(self, names: list[str]) -> "Surrogate":
        """Return a surrogate that spends no time on the targets that are not among `names`.

        It is this one if none is, or if the targets come from one theory and so belong together.
        """
        kept = [index for index, target in enumerate(self.targets) if target in names]
        if not kept or not isinstance(self._predictor, Learned):
            return self
        targets = [self.targets[index] for index in kept]
        return replace(self, targets=targets, _predictor=self._predictor.only(kept))

    def success_probabilities(self, designs: pd.DataFrame) -> np.ndarray:
        """Return the probability that the run of each valid and complete design succeeds."""
        learned = self._predictor
        if not isinstance(learned, Learned) or learned.feasibility is None:
            return np.ones(len(designs))
        designs = with_stand_ins(designs, self.inputs)
        x = learned.encoding.encode(designs)
        if learned.clues is not None:
            x = learned.clues.added_to(x, self._estimates(designs))
        return learned.feasibility.predict(x)

    def are_extrapolated(self, designs: pd.DataFrame) -> np.ndarray:
        """Say which valid designs lie outside the training ranges, or far from every run.

        It warns of the latter, since nothing in a single input shows it.
        """
        designs = with_stand_ins(designs, self.inputs)
        is_outside = np.zeros(len(designs), bool)
        for column in self.columns:
            is_outside |= column.are_outside(designs[column.name].to_numpy())
        is_remote = self._are_remote(designs)
        if is_remote.any():
            subject = "the design lies"
            if len(designs) > 1:
                subject = f"{is_remote.sum():,} of the {len(designs):,} designs lie"
            warn(f"{subject} far from every run in the model's table, so this is an extrapolation")
        return is_outside | is_remote | self._lack_an_estimate(designs)

    def _lack_an_estimate(self, designs: pd.DataFrame) -> np.ndarray:
        """Say for which designs the prior fails or saturates, as it did for no run in the table."""
        is_lacking = np.zeros(len(designs), bool)
        facts = self.settings.get("prior")
        if facts is None or not any(facts["trust"].values()) or designs.empty:
            return is_lacking
        estimates = self._estimates(designs)
        for target in facts["never_failed"]:
            is_lacking |= np.isnan(estimates[target].values)
        for target in facts["never_saturated"]:
            is_lacking |= estimates[target].is_saturated
        if is_lacking.any():
            count = counted(is_lacking.sum(), "design")
            warn(f"the prior fails or saturates for {count}, as it did for no run in the table")
        return is_lacking

    def _are_remote(self, designs: pd.DataFrame) -> np.ndarray:
        """Say which designs combine their values as no run in the table did."""
        learned = self._predictor
        if not isinstance(learned, Learned) or designs.empty:
            return np.zeros(len(designs), bool)
        x = learned.encoding.encode(designs)
        is_remote = are_remote(*learned.intervals[0].among_points(x))
        if learned.feasibility is not None:  # the table does say what happens where runs failed
            is_remote &= self.success_probabilities(designs) >= 0.5
        return is_remote

    def save(self, path: StrPath) -> None:
        """Write the model file, which `load_surrogate` opens."""
        with claim(path):
            write_files({Path(path): surrogate_bytes(self)})

    def _answers(self, table: Table, level: float) -> pd.DataFrame:
        """Return the inputs that took their defaults, and the predictions."""
        simulator = self.simulator
        designs = requests.read_designs(table, self.columns, self.fixed, simulator)
        designs = designs.assign(**self._given_estimates(table))
        answers = self.predict_unchecked(designs, level)
        is_saturated = simulator.sure_failures(designs)
        if is_saturated.any():
            count = counted(is_saturated.sum(), "design")
            warn(f"theory finds {count} saturated, so the answer is empty")
            answers[is_saturated] = np.nan
            answers[FEASIBLE] = np.where(is_saturated, 0, answers.get(FEASIBLE, 1))
        answers[requests.unused_name(EXTRAPOLATED, answers)] = self.are_extrapolated(designs)

        lacking = [column for column in self.inputs if heading_of(table, column.name) is None]
        assumed = designs[[column.name for column in lacking if column.switch is None]]
        is_a_table = table.row_word is not None  # one design is expected to leave out defaults
        if is_a_table and len(assumed.columns) and assumed.nunique().max() == 1:
            values = ", ".join(f"{name} {column.iloc[0]}" for name, column in assumed.items())
            warn(f"{table.source} lacks some inputs, so every row has {values}")
        return pd.concat([assumed, answers], axis=1)

    def _given_estimates(self, table: Table) -> dict[str, np.ndarray]:
        """Read the columns that the prior needs besides the inputs, where the table has them."""
        estimates = {}
        for name, unit in (self.prior.source.extra_columns if self.prior else {}).items():
            heading = table.find(name)
            if heading is not None:
                estimates[name] = requests.read_estimates(table, heading, unit)
        return estimates


class SavedModel(Source):
    """Another surrogate as a prior. A model file holds the whole of it."""

    kind = "model"

    def __init__(self, model: Surrogate) -> None:
        if model.prior is not None and model.prior.source.extra_columns:
            raise InputError("a model that needs a column of estimates cannot itself be a prior")
        self.model = model
        self.inputs = tuple(column.name for column in model.columns)

    @property
    def description(self) -> str:
        """The table that the model learned."""
        return f"the model of {self.model.settings.get('data', 'our simulator')}"

    def results(self, designs: pd.DataFrame, runner: Runner) -> Results:
        """Predict the designs. There is no estimate for one that the model refuses or sees fail."""
        values = pd.DataFrame(np.nan, designs.index, self.model.targets)
        first_fault = ""
        for part in self._parts(designs):
            try:
                values.loc[part.index] = self._predicted(part)
            except InputError as error:
                first_fault = first_fault or str(error)
        return Results(values, first_fault)

    def has_learned(self, designs: pd.DataFrame) -> np.ndarray:
        """Say which designs are among those that the model was trained on."""
        is_learned = pd.Series(False, designs.index)
        learned = self.model.predictor
        if not isinstance(learned, Learned):
            return is_learned.to_numpy()
        for part in self._parts(designs):
            with suppress(InputError):
                own = with_stand_ins(self._completed(part), self.model.inputs)
                x = learned.encoding.encode(own)
                is_learned.loc[part.index] = are_among(*learned.intervals[0].among_points(x))
        return is_learned.to_numpy()

    def _parts(self, designs: pd.DataFrame) -> list[pd.DataFrame]:
        """Split by category, since a model refuses a whole table for one that it lacks."""
        categorical = [each.name for each in self.model.columns if each.categories]
        names = [name for name in categorical if name in designs]
        return [part for _, part in designs.groupby(names)] if names else [designs]

    def _completed(self, designs: pd.DataFrame) -> pd.DataFrame:
        model = self.model
        table = Table(designs, "the table", "row")
        with held_warnings():
            return requests.complete_designs(table, model.columns, model.fixed, model.simulator)

    def _predicted(self, designs: pd.DataFrame) -> np.ndarray:
        model = self.model
        simulator = model.simulator
        own = self._completed(designs)
        values = np.full((len(own), len(model.targets)), np.nan)
        rows = np.flatnonzero(simulator.faults(own) == "")
        if len(rows):
            answers = model.predict_unchecked(own.iloc[rows])
            will_fail = simulator.sure_failures(own.iloc[rows]) | (answers.get(FEASIBLE, 1) < 0.5)
            values[rows[~will_fail]] = answers.loc[~will_fail, model.targets]
        return values

    def to_record(self) -> dict[str, Any]:
        """Return what the model's own file would hold."""
        return {"content": _content_of(self.model)}


def _simulator_of(content: Mapping[str, Any]) -> Simulator:
    name = "somebus" if content["is_machine"] else content["settings"].get("simulator")
    return SIMULATORS.get(name, PLAIN_TABLE).with_attachments(content.get("attachments", {}))


def surrogate_bytes(model: Surrogate) -> bytes:
    """Return the content of the model's file."""
    return model_bytes("table", _content_of(model))


def _content_of(model: Surrogate) -> dict[str, Any]:
    content = dict(vars(model))
    del content["_predictor"], content["held_out"]
    content["inputs"] = [asdict(column) for column in model.inputs]
    content["errors"] = model.errors.to_dict("records")
    content["predictor"] = model.predictor.to_record()
    content["prior"] = None if model.prior is None else model.prior.to_record()
    return content


def load_surrogate(
    path: StrPath | None = None, *, prior: Callable[[Row], Any] | None = None
) -> Surrogate:
    """Open a model file. With no path, or the name `pretrained`, open the bundled surrogate.

    Args:
        path: The model file.
        prior: For a model that corrects a function of yours, that function. A file holds no code.
    """
    if path is None or (str(path).lower() == "pretrained" and not Path(path).is_file()):
        path = str(resources.files("somebus_sim.checkpoints") / PRETRAINED)
    model = read_model(path, "table", lambda content: _surrogate_of(content, str(path), prior))
    if prior is not None:
        _check_function(model)
    return model


def _surrogate_of(
    content: dict[str, Any], source: str, function: Callable[[Row], Any] | None
) -> Surrogate:
    """Undo `_content_of` for the file `source`. `function` is the prior, if that is one."""
    predictor = predictor_from(content.pop("predictor"))
    name = content["settings"].get("simulator")
    if name and name not in SIMULATORS:
        warn(f"the simulator {name!r} is not in SIMULATORS, so no design is checked or run")
    content["inputs"] = [Column(**each) for each in content["inputs"]]
    values = {column.name: column.categories or () for column in content["inputs"]}
    values |= {name: (value,) for name, value in content["fixed"].items()}
    content["fixed"] |= _simulator_of(content).unrecorded(values, source)
    content["errors"] = pd.DataFrame(content["errors"])
    if content.get("prior") is not None:
        sources: dict[str, Callable[..., Source]] = {
            Formulas.kind: Formulas,
            Theory.kind: Theory,
            Simulation.kind: Simulation,
            Function.kind: lambda name: Function(name, function),
            SavedModel.kind: lambda content: SavedModel(_surrogate_of(content, source, function)),
        }
        content["prior"] = Prior.from_record(content["prior"], sources)
    return Surrogate(**content, _predictor=predictor)


def _check_function(model: Surrogate) -> None:
    """Refuse a function that does not give the estimates with which the model was trained."""
    prior = model.prior
    if prior is not None and isinstance(prior.source, SavedModel):
        _check_function(prior.source.model)
        return
    if prior is None or not isinstance(prior.source, Function):
        raise InputError("the model corrects no function, so it needs no `prior=`")
    examples = model.settings["prior"]["examples"]
    estimates = prior.estimates(pd.DataFrame(examples["designs"]))
    for target, then in examples["estimates"].items():
        now = estimates[target].values
        if not np.allclose(now, then, rtol=_SAME_ESTIMATE, atol=0, equal_nan=True):
            raise InputError(
                f"`prior=` is not {prior.source.description} with which the model was trained: "
                f"for three of its runs it estimates {target} as {now}, and not as {then}"
            )


def as_surrogate(model: Surrogate | StrPath | None) -> Surrogate:
    """Return the model itself, or the one that `load_surrogate` opens."""
    return model if isinstance(model, Surrogate) else load_surrogate(model)
