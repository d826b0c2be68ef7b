"""`somebus jobs evaluate`, `tune` and `train`."""

from pathlib import Path
from typing import Annotated

from typer import Option

from somebus_sim import jobs
from somebus_sim.cli.shared import terminal
from somebus_sim.cli.shared.commands import Answer, command
from somebus_sim.cli.shared.options import (
    LOG,
    TRAINING,
    TUNING,
    Folder,
    Logs,
    ModelOut,
    Values,
    model_kind,
)
from somebus_sim.cli.surrogates.tables import tuning_answer
from somebus_sim.support.errors import CommaList, counted

_MODELS = "auto, feedforward, elman, request or last2; a model file stands for its kind."
_HEADINGS = {
    "target": "Time",
    "model": "Model",
    "accuracy": "Accuracy",
    "mae": "MAE, s",
    "median_percentage_error": "Median error, %",
    "coverage": "Coverage",
}


@command(reading=LOG, shared=f"loss optimizer {TRAINING}")
def evaluate(
    reading: Values,
    shared: Values,
    logs: Logs,
    out: Folder,
    models: Annotated[
        str, Option("--models", "--model", help=f"A list of {_MODELS} Baselines are always added.")
    ] = "auto,feedforward,elman",
) -> Answer:
    """Train on the first 70% of the jobs, predict the rest, and write a report."""
    kinds = [model_kind(name, "jobs") for name in CommaList.of(models)]
    log = jobs.read_log(logs, **reading)
    metrics = jobs.evaluate_jobs(log, kinds, out=out, **shared).metrics
    # Keep each target's rows together, in the order in which the targets first appear.
    shown = metrics.sort_values("target", key=lambda names: names.factorize()[0], kind="stable")
    text = terminal.frame(shown[list(_HEADINGS)].rename(columns=_HEADINGS))
    return Answer({"metrics": metrics, "out": out}, text + terminal.report(out))


@command(reading=LOG, shared=f"tuned loss optimizer {TRAINING}")
def train(
    reading: Values,
    shared: Values,
    logs: Logs,
    out: ModelOut,
    model: Annotated[str | None, Option(help=_MODELS, show_default="auto")] = None,
) -> Answer:
    """Learn from a whole log, and save the model."""
    log = jobs.read_log(logs, **reading)
    trained = jobs.train_job_model(log, model_kind(model, "jobs"), out=out, **shared)
    text = f"Trained {trained.name} on {counted(trained.jobs, 'job')} and wrote {out}"
    return Answer({"model": trained.name, "jobs": trained.jobs, "out": out}, text)


@command(reading=LOG, shared=f"{TUNING} loss optimizer {TRAINING}")
def tune(
    reading: Values,
    shared: Values,
    logs: Logs,
    model: Annotated[str, Option(help="feedforward or elman, or a model file of either kind.")],
    out: Folder = Path("tuning"),
) -> Answer:
    """Search for a network's best settings, on the first 70% of the jobs."""
    log = jobs.read_log(logs, **reading)
    tuning = jobs.tune_jobs(log, model_kind(model, "jobs"), out=out, **shared)
    return tuning_answer(tuning, out)
