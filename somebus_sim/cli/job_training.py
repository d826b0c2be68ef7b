"""`somebus jobs evaluate`, `tune` and `train`."""

from pathlib import Path
from typing import Annotated

from typer import Option

from somebus_sim import jobs as job_logs
from somebus_sim.cli import options, terminal
from somebus_sim.cli.logs import (
    Cluster,
    Columns,
    Logs,
    Loss,
    MachineSize,
    Optimizer,
    Timezone,
    read,
)
from somebus_sim.cli.options import Encoding, Seed, Workers, comma_list
from somebus_sim.cli.tables import say_tuning
from somebus_sim.support.errors import counted


def evaluate(
    logs: Logs,
    out: options.Folder,
    models: Annotated[
        str,
        Option(help="A comma list. The baselines request, last2 and no-wait are always scored."),
    ] = "auto,feedforward,elman",
    loss: Loss = "log-absolute",
    optimizer: Optimizer = "adam",
    columns: Columns = None,
    timezone: Timezone = None,
    machine_size: MachineSize = None,
    cluster: Cluster = None,
    encoding: Encoding = None,
    seed: Seed = 0,
    device: options.Device = "cpu",
    dtype: options.Dtype = "float64",
    workers: Workers = None,
) -> None:
    """Train on the first 70% of the jobs, predict the rest, and write a report."""
    log = read(logs, columns, timezone, machine_size, cluster, encoding)
    with terminal.progress_bars() as progress:
        metrics = job_logs.evaluate_jobs(
            log,
            comma_list(models),
            out=out,
            loss=loss,
            optimizer=optimizer,
            seed=seed,
            device=device,
            dtype=dtype,
            workers=workers,
            progress=progress,
        ).metrics
    shown = metrics[["target", "model", "accuracy", "mae", "median_percentage_error", "coverage"]]
    shown = shown.sort_values("target", key=lambda names: names.factorize()[0], kind="stable")
    headings = ["Time", "Model", "Accuracy", "MAE, s", "Median error, %", "Coverage"]
    terminal.say_frame(shown.set_axis(headings, axis=1))
    terminal.say(f"Report: {out / 'report.html'}")


def train(
    logs: Logs,
    out: options.ModelOut,
    model: Annotated[
        str | None, Option(help="auto, feedforward, elman, request or last2.", show_default="auto")
    ] = None,
    tuned: options.Tuned = None,
    loss: Loss = "log-absolute",
    optimizer: Optimizer = "adam",
    columns: Columns = None,
    timezone: Timezone = None,
    machine_size: MachineSize = None,
    cluster: Cluster = None,
    encoding: Encoding = None,
    seed: Seed = 0,
    device: options.Device = "cpu",
    dtype: options.Dtype = "float64",
    workers: Workers = None,
) -> None:
    """Learn from a whole log, and save the model."""
    log = read(logs, columns, timezone, machine_size, cluster, encoding)
    with terminal.progress_bars() as progress:
        trained = job_logs.train_job_model(
            log,
            model,
            tuned=tuned,
            out=out,
            loss=loss,
            optimizer=optimizer,
            seed=seed,
            device=device,
            dtype=dtype,
            workers=workers,
            progress=progress,
        )
    terminal.say(f"Trained {trained.name} on {counted(trained.jobs, 'job')} and wrote {out}")


def tune(
    logs: Logs,
    model: Annotated[str, Option(help="feedforward or elman.")],
    out: options.Folder = Path("tuning"),
    search: options.Sampler = "tpe",
    trials: options.Trials = None,
    timeout: options.Timeout = None,
    storage: options.Storage = None,
    loss: Loss = "log-absolute",
    optimizer: Optimizer = "adam",
    columns: Columns = None,
    timezone: Timezone = None,
    machine_size: MachineSize = None,
    cluster: Cluster = None,
    encoding: Encoding = None,
    seed: Seed = 0,
    device: options.Device = "cpu",
    dtype: options.Dtype = "float64",
    workers: Workers = None,
    scheduler: options.Scheduler = None,
) -> None:
    """Search for a network's best settings, on the first 70% of the jobs."""
    log = read(logs, columns, timezone, machine_size, cluster, encoding)
    with terminal.progress_bars() as progress:
        tuning = job_logs.tune_jobs(
            log,
            model,
            out=out,
            search=search,
            trials=trials,
            timeout=timeout,
            storage=storage,
            loss=loss,
            optimizer=optimizer,
            seed=seed,
            device=device,
            dtype=dtype,
            workers=workers,
            scheduler=scheduler,
            progress=progress,
        )
    say_tuning(tuning, out)
