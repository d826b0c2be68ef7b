"""`somebus predict`, `explore`, `suggest`, `propose` and `learn`."""

from pathlib import Path
from typing import Annotated

from typer import Option

from somebus_sim import experiments
from somebus_sim.cli.shared import terminal
from somebus_sim.cli.shared.commands import Answer, command
from somebus_sim.cli.shared.options import Folder, TableOut, Values, assignments, option, stated
from somebus_sim.cli.surrogates.tables import trained_answer
from somebus_sim.cli.surrogates.terms import PRIOR, prior_arguments
from somebus_sim.names import DESIGN_COLUMNS, OPEN_COLUMNS
from somebus_sim.support.commas import split_terms
from somebus_sim.support.errors import CommaList, InputError, check_share, counted

Model = Annotated[Path, Option(help="A file from `somebus train`, or the name pretrained.")]
InputConstraints = Annotated[
    list[str] | None, Option(help="A constraint on inputs, as in 'threads<8'. May be repeated.")
]
SET_HELP = "NAME=VALUES: a value, a list 1,2,4, or a range 0.1:2.0 or 1:1000:log. May be repeated."

_PRETRAINED = Path("pretrained")
_TYPICAL_DESIGN = {"nodes": 64, "threads": 6, "t_over_r": 0.5}  # for the pretrained surrogate
_COLUMNS = (*DESIGN_COLUMNS, *OPEN_COLUMNS)
_ONE_DESIGN = {
    **dict.fromkeys((*_COLUMNS, "preset", "transfer"), option(str, None, "As in simulate.")),
    "bypass": option(bool, None, "As in simulate."),
    "settings": option(list[str], None, "NAME=VALUE for any input. May be repeated.", "--set"),
}
_CHOICES = {
    **dict.fromkeys(_COLUMNS, option(str, None, "Short for --set with this input.")),
    "settings": option(list[str], None, SET_HELP, "--set"),
}


def _assignments(settings: list[str] | None, **shorthands: object) -> Values:
    """Return the text that each `NAME=VALUE` and each shorthand option gives an input."""
    return stated(shorthands) | assignments(settings)


def choices_of(options: Values) -> Values:
    """Return the values that `--set` and its shorthands give each input."""
    texts = _assignments(**options)
    return {name: CommaList.of(text) if "," in text else text for name, text in texts.items()}


@command(options=_ONE_DESIGN, shared="encoding workers")
def predict(
    options: Values,
    shared: Values,
    model: Model = _PRETRAINED,
    table: Annotated[Path | None, Option(help="Predict every row of this table.")] = None,
    level: Annotated[str, Option(help="The share of true values that an interval holds.")] = "90%",
    out: TableOut = None,
) -> Answer:
    """Predict one design, or a table of them, with intervals."""
    design = _assignments(**options)
    if table is not None and design:
        raise InputError("--table takes no design options; put them in the table")
    if out is not None and out.exists() and model.exists() and out.samefile(model):
        raise InputError(f"the output {out} is also an input; change --out")
    surrogate = experiments.load_surrogate(model)
    if surrogate.name == "pretrained":
        design = _TYPICAL_DESIGN | design
    answers = surrogate.predict(table or design, level=level, out=out, **shared)
    if table is None:
        [row] = terminal.plain(answers)
        return Answer(row, _prediction_text(surrogate, row, check_share("level", level)))
    if out is None:
        return Answer(answers, lambda: terminal.frame(answers))
    return Answer(answers, f"Wrote {counted(len(answers), 'prediction')} to {out}")


def _prediction_text(surrogate: "experiments.Surrogate", row: Values, level: float) -> str:
    """Show one design, each target with its interval, and any cause for doubt."""
    inputs = []
    for column in surrogate.inputs:
        value = row.get(column.name)
        if isinstance(value, float):
            inputs.append(f"{column.name} {value:g}")
        elif value not in (None, ""):
            inputs.append(f"{column.name} {value}")

    rows = []
    for target in surrogate.targets:
        unit = surrogate.units.get(target)
        label = f"{target}, {unit.name}" if unit else target
        low = terminal.cell(row[f"{target}_low"])
        high = terminal.cell(row[f"{target}_high"])
        rows.append([label, terminal.cell(row[target]), f"{low} to {high}"])

    headings = ["Target", "Value", f"{100 * level:g}% interval"]
    lines = [", ".join(inputs), terminal.table(headings, rows)]
    if "failed" in surrogate.settings:
        lines.append(f"The probability that the run succeeds is {row['feasible']:.0%}.")
    if row["extrapolated"]:
        lines.append("This is an extrapolation: the model's table has no such design.")
    return "\n".join(lines)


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
    choices = choices_of(options)
    found = experiments.explore(model, choices=choices, at=_assignments(at), out=out, **shared)
    influence = found.influence
    percentages = (100 * influence).round().astype(int)
    text = terminal.frame(percentages.reset_index(names="Influence, %"))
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
    """Find the best designs under constraints, or the Pareto front of several objectives."""
    found = experiments.suggest(
        model,
        maximize=split_terms(maximize),
        minimize=split_terms(minimize),
        where=where or (),
        choices=choices_of(options),
        top=top,
        cautious=cautious,
        simulate=simulate,
        out=out,
        **shared,
    )
    if found.empty:
        return Answer(found, "No design qualifies.")
    return Answer(found, terminal.frame(found[found.attrs["brief"]], exact=found.attrs["inputs"]))


@command(options=_CHOICES, shared="seed workers")
def propose(
    options: Values,
    shared: Values,
    model: Model,
    where: InputConstraints = None,
    count: Annotated[int, Option(help="How many designs to give.")] = 10,
    out: TableOut = None,
) -> Answer:
    """Say which designs to run next, to improve a model most."""
    choices = choices_of(options)
    found = experiments.propose(model, count, choices=choices, where=where or (), out=out, **shared)
    return Answer(found, terminal.frame(found, exact=found.columns))


@command(options=_CHOICES, prior=PRIOR, shared="seed workers scheduler progress")
def learn(
    options: Values,
    prior: Values,
    shared: Values,
    out: Folder,
    where: InputConstraints = None,
    budget: Annotated[int, Option(help="How many simulations to run in all.")] = 200,
    batch: Annotated[int, Option(help="How many to run between two trainings.")] = 20,
) -> Answer:
    """Build a surrogate of our simulator by turns of simulating, training and proposing."""
    shared |= prior_arguments(prior)
    model, _ = experiments.learn(
        choices_of(options), where=where or (), budget=budget, batch=batch, out=out, **shared
    )
    return trained_answer(model, out / "surrogate.model")
