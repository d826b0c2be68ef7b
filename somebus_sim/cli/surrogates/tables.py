"""`somebus compare`, `tune`, `train` and `pretrain`."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from somebus_sim import experiments, models
from somebus_sim.cli.shared import terminal
from somebus_sim.cli.shared.commands import Answer, command
from somebus_sim.cli.shared.options import (
    TRAINING,
    TUNING,
    Folder,
    ModelOut,
    Values,
    comma_lists,
    model_kind,
    option,
)
from somebus_sim.cli.surrogates.terms import PRIOR, prior_arguments
from somebus_sim.support.errors import CommaList, counted

TableFile = Annotated[Path, Argument(metavar="TABLE", help="CSV, TSV, Excel or Parquet.")]
Folds = Annotated[int, Option(help="How many folds the cross-validation has.")]
_COLUMNS = {
    "inputs": option(str, None, "A comma list of columns.", shown="the design, or all others"),
    "targets": option(str, None, "The columns to predict.", shown="the five measures"),
}
_MODELS = "auto, svr-rbf, mfann, mfann-sgd, svr-linear or mlr; a model file stands for its kind."


@command(
    columns=_COLUMNS,
    prior=PRIOR,
    shared=f"failed error search trials tune_networks encoding {TRAINING} scheduler",
)
def compare(
    columns: Values,
    prior: Values,
    shared: Values,
    table: TableFile,
    out: Folder,
    names: Annotated[
        str | None, Option("--models", "--model", help=f"A list of {_MODELS}", show_default="all")
    ] = None,
    folds: Folds = 10,
) -> Answer:
    """Cross-validate models on a table, and write a report."""
    kinds = None if names is None else [model_kind(name, "table") for name in CommaList.of(names)]
    shared |= comma_lists(columns) | prior_arguments(prior)
    found = experiments.compare(table, models=kinds, out=out, folds=folds, **shared)
    text = rmse_text(found.metrics)
    if found.metrics["mape"].notna().any():
        relative = found.metrics.pivot_table("mape", "target", "model", sort=False)
        text += "\n\n" + terminal.frame(relative.reset_index(names="Relative error, %"))
    text += terminal.report(out)
    return Answer({"metrics": found.metrics, "out": out}, text)


def rmse_text(metrics: Any) -> str:
    """Return each model's RMSE on each target as a table."""
    wide = metrics.pivot_table("rmse", "target", "model", sort=False)
    return terminal.frame(wide.reset_index(names="RMSE"))


@command(columns=_COLUMNS, prior=PRIOR, shared=f"failed {TUNING} encoding {TRAINING}")
def tune(
    columns: Values,
    prior: Values,
    shared: Values,
    table: TableFile,
    model: Annotated[str, Option(help=f"feedforward, elman, {_MODELS}")],
    out: Folder = Path("tuning"),
    folds: Folds = 5,
) -> Answer:
    """Search for a model's best settings on a table. For a scheduler's log, see `jobs tune`."""
    kind = model_kind(model, "table")
    shared |= comma_lists(columns) | prior_arguments(prior)
    tuning = experiments.tune(table, kind, out=out, folds=folds, **shared)
    return tuning_answer(tuning, out)


def tuning_answer(tuning: "models.Tuning", out: Path) -> Answer:
    """Show the best trial of each target."""
    from somebus_sim.models.tuning.report import best_trials

    text = terminal.frame(best_trials(tuning)) + terminal.report(out)
    record = {"model": tuning.model, "best": tuning.best, "trials": tuning.trials, "out": out}
    return Answer(record, f"{text}\nTo train with these settings, pass --tuned {out}")


@command(
    columns=_COLUMNS, prior=PRIOR, shared=f"failed error tuned search encoding {TRAINING} scheduler"
)
def train(
    columns: Values,
    prior: Values,
    shared: Values,
    table: TableFile,
    out: ModelOut,
    model: Annotated[str | None, Option(help=_MODELS, show_default="auto")] = None,
    folds: Folds = 5,
) -> Answer:
    """Learn a table, and save the model."""
    shared |= comma_lists(columns) | prior_arguments(prior) | {"model": model_kind(model, "table")}
    return trained_answer(experiments.train(table, out=out, folds=folds, **shared), out)


def trained_answer(model: "experiments.Surrogate", out: Path) -> Answer:
    """Show a new surrogate's errors on rows that it had not seen."""
    inputs = [column.name for column in model.inputs]
    rows = model.settings["rows"]
    record = {
        "model": model.name,
        "rows": rows,
        "inputs": inputs,
        "errors": model.errors,
        "out": out,
    }
    lines = [
        terminal.frame(model.errors.dropna(axis=1, how="all")),
        f"Trained {model.name} on {counted(rows, 'row')} of {', '.join(inputs)}, and wrote {out}",
    ]
    if model.units:
        record["units"] = model.settings["units"]
        lines += [f"{name} is in {unit.name}." for name, unit in model.units.items()]
    if "prior" in model.settings:
        facts = model.settings["prior"]
        record["prior"] = {name: facts[name] for name in ("source", "trust", "mape_alone")}
        lines += _prior_lines(facts)
    if "failed" in model.settings:
        failed = record["failed"] = model.settings["failed"]
        lines.append(
            f"{counted(failed['runs'], 'run')} failed. For held-out runs, `feasible` is on the "
            f"right side of 0.5 for {failed['accuracy']:.0%}."
        )
    return Answer(record, "\n".join(lines))


def _prior_lines(facts: Values) -> list[str]:
    """Say for which targets a model corrects its prior, and how far off the prior is alone."""
    parts = []
    for target, trust in facts["trust"].items():
        if trust == 0:
            continue
        error = facts["mape_alone"].get(target)
        parts.append(target if error is None else f"{target} ({error:.3g}% off by itself)")
    return [f"It corrects {facts['source']} for {', '.join(parts)}."] if parts else []


@command(shared="seed workers scheduler progress")
def pretrain(
    shared: Values,
    out: ModelOut,
    designs: Annotated[int, Option(help="How many designs to simulate.")] = 4800,
    max_nodes: Annotated[int, Option(help="The largest machine.")] = 256,
    length: Annotated[int, Option(help="Run each design this many times as long as usual.")] = 6,
) -> Answer:
    """Build the pretrained surrogate again, from the simulator."""
    model = experiments.pretrain(out, designs=designs, max_nodes=max_nodes, length=length, **shared)
    return trained_answer(model, out)
