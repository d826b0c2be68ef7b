"""`somebus jobs example`, `export`, `inspect`, `predict` and `replay`."""

import textwrap
from pathlib import Path
from typing import Annotated

from typer import Option

from somebus_sim import jobs
from somebus_sim.cli import terminal
from somebus_sim.cli.commands import Answer, command
from somebus_sim.cli.forecast_text import forecast_text
from somebus_sim.cli.options import FORMAT, LOG, Logs, Values, stated
from somebus_sim.support.errors import CommaList, InputError, counted

_REQUEST = "processors time_limit partition name qos account memory gpus"


@command(shared="seed")
def example(
    shared: Values,
    out: Annotated[Path, Option(help="A sacct export, or SWF for .swf.")] = Path("example.log"),
    count: Annotated[int, Option("--jobs", help="How many jobs it holds.")] = 5000,
) -> Answer:
    """Write a synthetic log to try the other commands on."""
    from somebus_sim.jobs.logs.writing import log_bytes
    from somebus_sim.support.outputs import claim, write_files

    with claim(out):
        write_files({out: log_bytes(jobs.example_log(count, **shared), out.name)})
    return Answer({"jobs": count, "out": out}, f"Wrote a synthetic log to {out}")


@command(shared="progress")
def export(
    shared: Values,
    out: Annotated[Path, Option(help="The log to write, or to bring up to date.")],
    since: Annotated[
        str | None, Option(help="A date such as 2025-01-31, or 30d.", show_default="90 days ago")
    ] = None,
    config: Annotated[Path | None, Option(help="A folder for the cluster's settings.")] = None,
) -> Answer:
    """Fetch this Slurm cluster's jobs with sacct. Run again, it fetches only what changed."""
    found = jobs.export_jobs(out, since=since, config=config, **shared)
    text = (
        f"Wrote {counted(found['records'], 'job record')} to {out}, of which {found['fetched']:,} "
        f"were fetched now; {found['pending']:,} waiting and {found['running']:,} running"
    )
    return Answer(found, text + (f"\nWrote the cluster's settings to {config}" if config else ""))


@command(reading=LOG)
def inspect(
    reading: Values,
    logs: Logs,
    out: Annotated[
        Path | None, Option(help="Write the job table to this .csv or .parquet file.")
    ] = None,
) -> Answer:
    """Say what a log holds, and what was left out and why."""
    found = jobs.inspect_log(jobs.read_log(logs, **reading), out=out)
    waiting = found["waiting_by_partition"]
    known = {name: f"{share:.0%}" for name, share in found["known_share"].items()}
    lines = [
        f"{counted(found['jobs'], 'job')} of {counted(found['users'], 'user')} in "
        f"{counted(found['files'], 'file')}",
        f"From {found['first_submit']} to {found['last_event']}, {found['timezone']}",
        *(
            f"Cluster {each['name'] or '(no name)'}: {counted(each['jobs'], 'job')}, "
            f"{counted(each['processors'], 'processor')} (from the {each['processors_from']})"
            for each in found["clusters"]
        ),
        f"States: {_tally(found['states'])}",
        *([f"Waiting: {_tally(waiting)}"] if waiting else []),
        f"Scored: {found['scored']:,}. Not scored: {_tally(found['not_scored']) or 'none'}",
        f"Known: {_tally(known)}",
        *(
            f"{'Left out' if each['left_out'] else 'Kept'}: {each['count']:,} × {each['finding']} "
            f"({each['where']})"
            for each in found["findings"]
        ),
        *(f"Note: {text}" for text in found["limits"]),
    ]
    return Answer(found, "\n".join(lines))


def _tally(counts: Values) -> str:
    return ", ".join(f"{name or 'unknown'} {terminal.cell(n)}" for name, n in counts.items())


@command(new_job=_REQUEST, reading=LOG, shared="now config seed workers")
def predict(
    new_job: Values,
    reading: Values,
    shared: Values,
    logs: Logs,
    model: Annotated[
        str, Option(help="A file from `somebus jobs train`, or the name of a model to train now.")
    ] = "auto",
    user: Annotated[str | None, Option(help="Whose new job it is, or whose jobs to list.")] = None,
) -> Answer:
    """Say when jobs will start and finish.

    With --processors or another part of a request it answers for that new job, and otherwise for
    each job that is pending or running.
    """
    log = jobs.read_log(logs, **reading)
    if stated(new_job) and user is None and (log.jobs["user"] != "").any():
        raise InputError("a new job needs --user")
    request = jobs.JobRequest(user=user or "", **new_job) if stated(new_job) else None
    answers = jobs.predict_jobs(model, log, request, **shared)
    record = {"model": answers.attrs["model"], "point": "median"}
    if user is not None:
        answers = answers[answers["user"] == user]
    nothing = f"No job{f' of {user}' if user else ''} is pending or running."
    return Answer(
        record | {"jobs": answers}, lambda: nothing if answers.empty else forecast_text(answers)
    )


@command(reading=FORMAT, shared="config machine_size seed workers progress")
def replay(
    reading: Values,
    shared: Values,
    logs: Logs,
    estimates: Annotated[
        str | None, Option(help="A list of request, exact, last2 or auto.", show_default="request")
    ] = None,
    backfill: Annotated[
        str | None,
        Option(
            help="A list of none, fcfs, shortest, slurm or greedy.",
            show_default="the cluster's, or fcfs",
        ),
    ] = None,
    calibrate: Annotated[
        bool, Option("--calibrate", help="Infer the cluster's settings from the log.")
    ] = False,
    change: Annotated[
        list[str] | None,
        Option(metavar="KEY=VALUE", help="A what-if, such as partitions.gpu.nodes=+2. Repeatable."),
    ] = None,
    out: Annotated[Path | None, Option(help="A folder for a report and its tables.")] = None,
) -> Answer:
    """Schedule a log's jobs again: as the cluster is, under other policies, or with changes."""
    from somebus_sim.jobs.replay.page import findings, readable

    policies = (None if text is None else CommaList.of(text) for text in (estimates, backfill))
    log = jobs.read_log(logs, **reading)
    found = jobs.replay_jobs(
        log, *policies, calibrate=calibrate, changes=change or (), out=out, **shared
    )
    record = terminal.plain(found.metrics)[0] | {"seed": shared["seed"]}
    record |= {"logged_mean_wait": found.logged_mean_wait}
    record |= {"machine_size": found.machine_size, "adjusted": found.adjusted}
    record |= {"policies": found.metrics, "by_size": found.by_size, "by_user": found.by_user}
    record |= {"by_partition": found.by_partition, "by_account": found.by_account}
    settings = found.settings and found.settings.to_toml()
    record |= stated({"held_out": found.held_out, "what_if": found.what_if, "settings": settings})
    lines = [terminal.frame(readable(found.metrics)), ""]
    lines += [f"{len(found.waits):,} jobs on {found.machine_size:,} processors"]
    lines += [f"{count:,} × {rule}" for rule, count in found.adjusted.items() if count]
    lines += ["", *(textwrap.fill(text, 100) for text in findings(found))] * (
        found.settings is not None
    )
    if calibrate:
        lines.append(
            f"Settings: {out / 'settings.toml'}" if out else "Give --out to save the settings."
        )
    return Answer(record, "\n".join(lines) + terminal.report(out))
