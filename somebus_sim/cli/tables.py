"""`somebus compare`, `tune`, `train` and `pretrain`."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from somebus_sim import experiments
from somebus_sim.cli import options, terminal
from somebus_sim.cli.options import Device, Dtype, Encoding, Scheduler, Seed, Workers, comma_list
from somebus_sim.support.errors import counted

TableFile = Annotated[Path, Argument(metavar="TABLE", help="CSV, TSV, Excel or Parquet.")]
Inputs = Annotated[
    str | None,
    Option(help="A comma list of columns.", show_default="the design columns, or all others"),
]
Targets = Annotated[
    str | None, Option(help="The columns to predict.", show_default="the five measures")
]
_MODELS = "auto, svr-rbf, mfann, mfann-sgd, svr-linear, mlr"


def _columns(inputs: str | None, targets: str | None) -> dict[str, Any]:
    given = {"inputs": inputs, "targets": targets}
    return {name: comma_list(text) for name, text in given.items() if text is not None}


def compare(
    table: TableFile,
    out: options.Folder,
    inputs: Inputs = None,
    targets: Targets = None,
    models: Annotated[str | None, Option(help="A comma list.", show_default=_MODELS)] = None,
    folds: Annotated[int, Option(help="Of the cross-validation.")] = 10,
    search: Annotated[str, Option(help="Inside each fold: optuna, grid or none.")] = "optuna",
    trials: options.InnerTrials = None,
    tune_networks: options.TuneNetworks = False,
    encoding: Encoding = None,
    seed: Seed = 0,
    device: Device = "cpu",
    dtype: Dtype = "float64",
    workers: Workers = None,
    scheduler: Scheduler = None,
) -> None:
    """Cross-validate models on a table, and write a report."""
    with terminal.progress_bars() as progress:
        found = experiments.compare(
            table,
            **_columns(inputs, targets),
            models=None if models is None else comma_list(models),
            out=out,
            folds=folds,
            search=search,
            trials=trials,
            tune_networks=tune_networks,
            encoding=encoding,
            seed=seed,
            device=device,
            dtype=dtype,
            workers=workers,
            scheduler=scheduler,
            progress=progress,
        )
    terminal.say_rmse(found.metrics)
    terminal.say(f"Report: {out / 'report.html'}")


def tune(
    table: TableFile,
    model: Annotated[str, Option(help=f"{_MODELS}, feedforward or elman.")],
    out: options.Folder = Path("tuning"),
    inputs: Inputs = None,
    targets: Targets = None,
    search: options.Sampler = "tpe",
    trials: options.Trials = None,
    timeout: options.Timeout = None,
    storage: options.Storage = None,
    folds: Annotated[int, Option(help="Of each trial's cross-validation.")] = 5,
    encoding: Encoding = None,
    seed: Seed = 0,
    device: Device = "cpu",
    dtype: Dtype = "float64",
    workers: Workers = None,
    scheduler: Scheduler = None,
) -> None:
    """Search for a model's best settings on a table. For a scheduler's log, see `jobs tune`."""
    with terminal.progress_bars() as progress:
        tuning = experiments.tune(
            table,
            model,
            **_columns(inputs, targets),
            out=out,
            search=search,
            trials=trials,
            timeout=timeout,
            storage=storage,
            folds=folds,
            encoding=encoding,
            seed=seed,
            device=device,
            dtype=dtype,
            workers=workers,
            scheduler=scheduler,
            progress=progress,
        )
    say_tuning(tuning, out)


def say_tuning(tuning: "experiments.Tuning", out: Path) -> None:
    from somebus_sim.models.tuning.report import best_trials

    terminal.say_frame(best_trials(tuning))
    terminal.say(f"Report: {out / 'report.html'}\nTo train with these settings, pass --tuned {out}")


def train(
    table: TableFile,
    out: options.ModelOut,
    inputs: Inputs = None,
    targets: Targets = None,
    model: Annotated[str | None, Option(help=f"{_MODELS}.", show_default="auto")] = None,
    tuned: options.Tuned = None,
    folds: Annotated[int, Option(help="Of the cross-validation that measures its error.")] = 5,
    encoding: Encoding = None,
    seed: Seed = 0,
    device: Device = "cpu",
    dtype: Dtype = "float64",
    workers: Workers = None,
    scheduler: Scheduler = None,
) -> None:
    """Learn a table, and save the model."""
    with terminal.progress_bars() as progress:
        trained = experiments.train(
            table,
            **_columns(inputs, targets),
            model=model,
            tuned=tuned,
            out=out,
            folds=folds,
            encoding=encoding,
            seed=seed,
            device=device,
            dtype=dtype,
            workers=workers,
            scheduler=scheduler,
            progress=progress,
        )
    say_trained(trained, out)


def say_trained(model: "experiments.Surrogate", out: Path) -> None:
    terminal.say_frame(model.errors.dropna(axis=1, how="all"))
    inputs = ", ".join(column.name for column in model.inputs)
    terminal.say(
        f"Trained {model.name} on {counted(model.settings['rows'], 'row')} of {inputs}, and wrote "
        f"{out}"
    )


def pretrain(
    out: options.ModelOut,
    designs: Annotated[int, Option(help="How many to simulate.")] = 4800,
    max_nodes: Annotated[int, Option(help="The largest machine.")] = 256,
    length: Annotated[int, Option(help="Each run's span, in default spans.")] = 6,
    seed: Seed = 0,
    workers: Workers = None,
    scheduler: Scheduler = None,
) -> None:
    """Build the pretrained surrogate again, from the simulator."""
    with terminal.progress_bars() as progress:
        trained = experiments.pretrain(
            out,
            designs=designs,
            max_nodes=max_nodes,
            length=length,
            seed=seed,
            workers=workers,
            scheduler=scheduler,
            progress=progress,
        )
    say_trained(trained, out)
