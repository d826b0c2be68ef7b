"""`somebus predict`, `explore`, `suggest`, `propose` and `learn`."""

import re
from pathlib import Path
from typing import Annotated

from typer import Option

from somebus_sim import experiments
from somebus_sim.cli import terminal
from somebus_sim.cli.commands import Answer, command
from somebus_sim.cli.options import Folder, TableOut, Values, option, stated
from somebus_sim.cli.tables import trained_answer
from somebus_sim.names import DESIGN_COLUMNS, OPEN_COLUMNS
from somebus_sim.support.errors import CommaList, InputError, counted

Model = Annotated[Path, Option(help="A file from `somebus train`, or the name pretrained.")]
_PRETRAINED = Path("pretrained")
_USUAL = {"nodes": 64, "threads": 6, "t_over_r": 0.5}
_COLUMNS = (*DESIGN_COLUMNS, *OPEN_COLUMNS)
_ONE_DESIGN = {
    **dict.fromkeys((*_COLUMNS, "preset", "transfer"), option(str, None, "As in simulate.")),
    "bypass": option(bool, None, "As in simulate."),
    "settings": option(list[str], None, "NAME=VALUE for any input. May be repeated.", "--set"),
}
_SET = "NAME=VALUES for any input: a value, a list 1,2,4 or a range 0.1:2. May be repeated."
_CHOICES = {
    **dict.fromkeys(_COLUMNS, option(str, None, "Short for --set with this input.")),
    "settings": option(list[str], None, _SET, "--set"),
}


def _assignments(settings: list[str] | None, **shorthands: object) -> Values:
    found = stated(shorthands)
    for text in settings or ():
        name, equals, value = text.partition("=")
        if not equals:
            raise InputError(f"write {text!r} as NAME=VALUE")
        found[name.strip()] = value.strip()
    return found


def split_aims(aims: list[str] | None) -> list[str]:
    """Split the aims at their commas, but not within parentheses or backticks."""
    return [
        aim.strip()
        for aim in re.findall(r"(?:`[^`]*`|\((?:[^()]|\([^()]*\))*\)|[^,])+", ",".join(aims or ()))
        if aim.strip()
    ]


def choices_of(options: Values) -> Values:
    """Return the values that `--set` and its shorthands give each input."""
    found = _assignments(**options)
    return {name: CommaList.of(text) if "," in text else text for name, text in found.items()}


@command(options=_ONE_DESIGN, shared="encoding workers")
def predict(
    options: Values,
    shared: Values,
    model: Model = _PRETRAINED,
    table: Annotated[Path | None, Option(help="Predict every row of this table.")] = None,
    out: TableOut = None,
) -> Answer:
    """Predict one design, or a table of them, with 90% intervals."""
    design = _assignments(**options)
    if table is not None and design:
        raise InputError("--table takes no design options; put them in the table")
    if out is not None and out.exists() and model.exists() and out.samefile(model):
        raise InputError(f"the output {out} is also an input; change --out")
    surrogate = experiments.load_surrogate(model)
    if surrogate.name == "pretrained":
        design = _USUAL | design
    answers = surrogate.predict(table or design, out=out, **shared)
    if table is not None:
        wrote = f"Wrote {counted(len(answers), 'prediction')} to {out}"
        return Answer(answers, wrote if out else lambda: terminal.frame(answers))
    [row] = terminal.plain(answers)
    shown = {name: terminal.cell(value) for name, value in row.items()}
    given = {
        column.name: row[column.name]
        for column in surrogate.inputs
        if row.get(column.name) not in (None, "")
    }
    inputs = (f"{k} {v:g}" if isinstance(v, float) else f"{k} {v}" for k, v in given.items())
    units = surrogate.settings.get("units", {})
    rows = (
        [
            f"{t}, {units[t]}" if t in units else t,
            shown[t],
            f"{shown[t + '_low']} to {shown[t + '_high']}",
        ]
        for t in surrogate.targets
    )
    text = terminal.table(["Target", "Value", "90% interval"], rows)
    if "failed" in surrogate.settings:
        text += f"\nThe chance that the run succeeds is {row['feasible']:.0%}."
    if row["extrapolated"]:
        text += "\nThis is an extrapolation: the model's table has no such design."
    return Answer(row, f"{', '.join(inputs)}\n{text}")


@command(options=_CHOICES, shared="seed workers")
def explore(
    options: Values,
    shared: Values,
    out: Folder = Path("exploration"),
    model: Model = _PRETRAINED,
    at: Annotated[
        list[str] | None, Option(metavar="NAME=VALUE", help="The curves pass through this value.")
    ] = None,
) -> Answer:
    """Draw response curves and maps, and each input's influence."""
    shared |= {"choices": choices_of(options), "at": _assignments(at)}
    influence = experiments.explore(model, out=out, **shared).influence
    text = terminal.frame((100 * influence).round().astype(int).reset_index(names="Influence, %"))
    return Answer({"influence": influence.to_dict(), "out": out}, text + terminal.report(out))


@command(options=_CHOICES, shared="seed workers progress")
def suggest(
    options: Values,
    shared: Values,
    model: Model = _PRETRAINED,
    maximize: Annotated[
        list[str] | None, Option(help="Targets, inputs, or arithmetic on them.")
    ] = None,
    minimize: Annotated[list[str] | None, Option(help="The same, or hardware_cost.")] = None,
    where: Annotated[
        list[str] | None, Option(help="A constraint, as in 'network_latency<800'. May be repeated.")
    ] = None,
    top: Annotated[int, Option(help="How many designs to give.")] = 10,
    cautious: Annotated[
        bool, Option("--cautious", help="Constraints must hold over the whole interval.")
    ] = False,
    simulate: Annotated[bool, Option(help="Check the designs by simulation.")] = True,
    out: TableOut = None,
) -> Answer:
    """Find the best designs under constraints, or the Pareto front of several aims."""
    for name, aims in (("maximize", maximize), ("minimize", minimize)):
        shared[name] = split_aims(aims)
    shared |= {"where": where or (), "choices": choices_of(options)}
    found = experiments.suggest(
        model, top=top, cautious=cautious, simulate=simulate, out=out, **shared
    )
    text = "No design qualifies." if found.empty else terminal.frame(found[found.attrs["brief"]])
    return Answer(found, text)


@command(options=_CHOICES, shared="seed workers")
def propose(
    options: Values,
    shared: Values,
    model: Model,
    count: Annotated[int, Option(help="How many designs to give.")] = 10,
    out: TableOut = None,
) -> Answer:
    """Say which designs to run next, to improve a model most."""
    found = experiments.propose(model, count, choices=choices_of(options), out=out, **shared)
    return Answer(found, terminal.frame(found))


@command(options=_CHOICES, shared="seed workers scheduler progress")
def learn(
    options: Values,
    shared: Values,
    out: Folder,
    budget: Annotated[int, Option(help="How many simulations to run in all.")] = 200,
    batch: Annotated[int, Option(help="How many to run between two trainings.")] = 20,
) -> Answer:
    """Build a SOME-Bus surrogate by turns of simulating, training and proposing."""
    model, _ = experiments.learn(choices_of(options), budget=budget, batch=batch, out=out, **shared)
    return trained_answer(model, out / "surrogate.model")
