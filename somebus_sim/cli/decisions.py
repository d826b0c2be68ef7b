"""`somebus predict`, `explore`, `suggest`, `propose` and `learn`."""

from pathlib import Path
from typing import Annotated, Any

from typer import Option

from somebus_sim import experiments
from somebus_sim.cli import options, terminal
from somebus_sim.cli.options import Encoding, Json, Scheduler, Seed, Workers, comma_list
from somebus_sim.cli.tables import say_trained
from somebus_sim.support.errors import InputError, counted

Model = Annotated[
    Path | None,
    Option(help="A file from `somebus train`.", show_default="the pretrained surrogate"),
]
Settings = Annotated[
    list[str] | None,
    Option(
        "--set",
        metavar="NAME=VALUES",
        help="For any input: a value, a list 1,2,4 or a range 0.1:2. May be repeated.",
    ),
]
Levels = Annotated[str | None, Option(help="Short for --set with this input.")]
Value = Annotated[str | None, Option(help="As in `simulate`.")]
TableOut = Annotated[Path | None, Option(help="A CSV file to write.")]
_USUAL = {"nodes": 64, "threads": 6, "t_over_r": 0.5}


def _assignments(texts: list[str] | None, **shorthands: Any) -> dict[str, Any]:
    found = {name: value for name, value in shorthands.items() if value is not None}
    for text in texts or ():
        name, equals, value = text.partition("=")
        if not equals:
            raise InputError(f"write {text!r} as NAME=VALUE")
        found[name.strip()] = value.strip()
    return found


def _choices(texts: list[str] | None, **shorthands: Any) -> dict[str, Any]:
    found = _assignments(texts, **shorthands)
    for name, text in found.items():
        options.refuse_decimal_commas(name, text)
    return {name: comma_list(text) if "," in text else text for name, text in found.items()}


def predict(
    model: Model = None,
    nodes: Value = None,
    threads: Value = None,
    t_over_r: Value = None,
    pattern: Value = None,
    mode: Value = None,
    topology: Value = None,
    preset: Value = None,
    transfer: Value = None,
    bypass: Annotated[bool | None, Option(help="As in `simulate`.")] = None,
    settings: Annotated[
        list[str] | None, Option("--set", metavar="NAME=VALUE", help="Any input. May be repeated.")
    ] = None,
    table: Annotated[Path | None, Option(help="Predict every row of this table.")] = None,
    out: TableOut = None,
    encoding: Encoding = None,
    as_json: Json = False,
) -> None:
    """Predict one design, or a table of them, with 90% intervals."""
    design = _assignments(
        settings,
        nodes=nodes,
        threads=threads,
        t_over_r=t_over_r,
        pattern=pattern,
        mode=mode,
        topology=topology,
        preset=preset,
        transfer=transfer,
        bypass=bypass,
    )
    if table is not None and (design or not (out or as_json)):
        raise InputError("--table takes no design options, and needs --out FILE.csv or --json")
    if (
        model is not None
        and out is not None
        and out.exists()
        and model.exists()
        and out.samefile(model)
    ):
        raise InputError(f"the output {out} is also an input; change --out")
    surrogate = experiments.load_surrogate(model)
    if surrogate.name == "pretrained":
        design = _USUAL | design
    answers = surrogate.predict(table or design, out=out, encoding=encoding)
    if as_json:
        rows = terminal.records(answers)
        terminal.say_json(rows if table else rows[0])
    elif table is not None:
        terminal.say(f"Wrote {counted(len(answers), 'prediction')} to {out}")
    else:
        row = answers.iloc[0]
        values = {
            c.name: format(row[c.name], "" if c.categories else "g") for c in surrogate.inputs
        }
        terminal.say(", ".join(f"{name} {value}" for name, value in values.items()))
        terminal.say_table(
            ["Target", "Value", "90% interval"],
            (
                [
                    name,
                    terminal.cell(row[name]),
                    f"{terminal.cell(row[f'{name}_low'])} to {terminal.cell(row[f'{name}_high'])}",
                ]
                for name in surrogate.targets
            ),
        )


def explore(
    out: options.Folder = Path("exploration"),
    model: Model = None,
    nodes: Levels = None,
    threads: Levels = None,
    t_over_r: Levels = None,
    pattern: Levels = None,
    mode: Levels = None,
    topology: Levels = None,
    settings: Settings = None,
    at: Annotated[
        list[str] | None,
        Option(metavar="NAME=VALUE", help="A value of the design that the curves pass through."),
    ] = None,
    seed: Seed = 0,
) -> None:
    """Draw response curves and maps, and each input's influence."""
    choices = _choices(
        settings,
        nodes=nodes,
        threads=threads,
        t_over_r=t_over_r,
        pattern=pattern,
        mode=mode,
        topology=topology,
    )
    found = experiments.explore(model, choices=choices, at=_assignments(at), out=out, seed=seed)
    terminal.say_frame(
        (100 * found.influence).round().astype(int).reset_index(names="Influence, %")
    )
    terminal.say(f"Report: {out / 'report.html'}")


def suggest(
    model: Model = None,
    maximize: Annotated[
        list[str] | None, Option(metavar="NAMES", help="Targets or inputs.")
    ] = None,
    minimize: Annotated[
        list[str] | None, Option(metavar="NAMES", help="The same, or hardware_cost.")
    ] = None,
    where: Annotated[
        list[str] | None,
        Option(metavar="CONSTRAINT", help="Such as 'network_latency<800'. May be repeated."),
    ] = None,
    nodes: Levels = None,
    threads: Levels = None,
    t_over_r: Levels = None,
    pattern: Levels = None,
    mode: Levels = None,
    topology: Levels = None,
    settings: Settings = None,
    top: Annotated[int, Option(help="How many designs to give.")] = 10,
    cautious: Annotated[
        bool, Option("--cautious", help="Constraints must hold over the whole interval.")
    ] = False,
    simulate: Annotated[bool, Option(help="Check SOME-Bus designs by simulation.")] = True,
    out: TableOut = None,
    seed: Seed = 0,
    workers: Workers = None,
    as_json: Json = False,
) -> None:
    """Find the best designs under constraints, or the Pareto front of several aims."""
    choices = _choices(
        settings,
        nodes=nodes,
        threads=threads,
        t_over_r=t_over_r,
        pattern=pattern,
        mode=mode,
        topology=topology,
    )
    most, least = (comma_list(",".join(each or ())) for each in (maximize, minimize))
    with terminal.progress_bars() as progress:
        found = experiments.suggest(
            model,
            maximize=most,
            minimize=least,
            where=where or (),
            choices=choices,
            top=top,
            cautious=cautious,
            simulate=simulate,
            out=out,
            seed=seed,
            workers=workers,
            progress=progress,
        )
    if as_json:
        terminal.say_json(terminal.records(found))
    elif found.empty:
        terminal.say("No design qualifies.")
    else:
        terminal.say_frame(found[found.attrs["brief"]])


def propose(
    model: Annotated[Path, Option(help="A file from `somebus train`.")],
    count: Annotated[int, Option(help="How many designs.")] = 10,
    settings: Settings = None,
    out: TableOut = None,
    seed: Seed = 0,
) -> None:
    """Say which designs to run next, to improve a model most."""
    terminal.say_frame(
        experiments.propose(model, count, choices=_choices(settings), out=out, seed=seed)
    )


def learn(
    out: options.Folder,
    budget: Annotated[int, Option(help="Simulations in all.")] = 200,
    batch: Annotated[int, Option(help="Simulations between two trainings.")] = 20,
    nodes: Levels = None,
    threads: Levels = None,
    t_over_r: Levels = None,
    pattern: Levels = None,
    mode: Levels = None,
    topology: Levels = None,
    settings: Settings = None,
    seed: Seed = 0,
    workers: Workers = None,
    scheduler: Scheduler = None,
) -> None:
    """Build a SOME-Bus surrogate by turns of simulating, training and proposing."""
    choices = _choices(
        settings,
        nodes=nodes,
        threads=threads,
        t_over_r=t_over_r,
        pattern=pattern,
        mode=mode,
        topology=topology,
    )
    with terminal.progress_bars() as progress:
        model, _ = experiments.learn(
            choices,
            budget=budget,
            batch=batch,
            out=out,
            seed=seed,
            workers=workers,
            scheduler=scheduler,
            progress=progress,
        )
    say_trained(model, out / "surrogate.model")
