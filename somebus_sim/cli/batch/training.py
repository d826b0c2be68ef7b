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
_ONLY_IN_THE_REPORT = ["Mean error", "WAPE", "Too short"]  # so that a table fits the screen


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
    from somebus_sim.jobs.prediction.evaluation.findings import FRACTIONS, TARGETS, score_table

    kinds = [model_kind(name, "jobs") for name in CommaList.of(models)]
    log = jobs.read_log(logs, **reading)
    found = jobs.evaluate_jobs(log, kinds, out=out, **shared)
    parts = [terminal.summary(found.summary)]
    for target, rows in found.metrics.groupby("target", sort=False):
        table = score_table(rows).drop(columns=_ONLY_IN_THE_REPORT, errors="ignore")
        parts.append(f"{TARGETS[target].capitalize()}:\n{terminal.frame(table, FRACTIONS)}")
    record = {"summary": found.summary, "metrics": found.metrics, "out": out}
    return Answer(record, "\n\n".join(parts) + terminal.report(out))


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
