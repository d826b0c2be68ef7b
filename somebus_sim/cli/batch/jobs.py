"""`somebus jobs example`, `export`, `inspect`, `predict` and `replay`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from somebus_sim import jobs
from somebus_sim.cli.batch.forecast_text import forecast_text
from somebus_sim.cli.shared import terminal
from somebus_sim.cli.shared.commands import Answer, command
from somebus_sim.cli.shared.flags import with_flags
from somebus_sim.cli.shared.options import FORMAT, LOG, Logs, Values, stated
from somebus_sim.support.errors import CommaList, InputError, counted

if TYPE_CHECKING:
    from somebus_sim.jobs import Replay

_REQUEST = "processors time_limit partition name qos account memory gpus gpu_type constraints"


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
        log = jobs.example_log(count, **shared)
        write_files({out: log_bytes(log, out.name)})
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
    if config:
        text += f"\nWrote the cluster's settings to {config}"
    return Answer(found, text)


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
    for note in found["findings"]:
        note["finding"] = with_flags(note["finding"])
        note["where"] = with_flags(note["where"])
    return Answer(found, _inspection_text(found))


def _inspection_text(found: Values) -> str:
    lines = [
        f"{counted(found['jobs'], 'job')} of {counted(found['users'], 'user')} in "
        f"{counted(found['files'], 'file')}",
        f"From {found['first_submit']} to {found['last_event']}, {found['timezone']}",
    ]
    for cluster in found["clusters"]:
        lines.append(
            f"Cluster {cluster['name'] or '(no name)'}: {counted(cluster['jobs'], 'job')}, "
            f"{counted(cluster['processors'], 'processor')} (from the {cluster['processors_from']})"
        )
    lines.append(f"States: {_tally(found['states'])}")
    if found["waiting_by_partition"]:
        lines.append(f"Waiting: {_tally(found['waiting_by_partition'])}")
    not_scored = _tally(found["not_scored"]) or "none"
    lines.append(f"Scored: {found['scored']:,}. Not scored: {not_scored}")
    percentages = {name: f"{share:.0%}" for name, share in found["known_share"].items()}
    lines.append(f"Known: {_tally(percentages)}")
    for note in found["findings"]:
        fate = "Left out" if note["left_out"] else "Kept"
        lines.append(f"{fate}: {note['count']:,} × {note['finding']} ({note['where']})")
    lines += [f"Note: {text}" for text in found["limits"]]
    return "\n".join(lines)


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
    request = None
    if stated(new_job):
        names_users = (log.jobs["user"] != "").any()
        if user is None and names_users:
            raise InputError("a new job needs --user")
        request = jobs.JobRequest(user=user or "", **new_job)
    answers = jobs.predict_jobs(model, log, request, **shared)
    if user is not None:
        answers = answers[answers["user"] == user]
    record = {"model": answers.attrs["model"], "point": "median", "jobs": answers}
    if answers.empty:
        whose = f" of {user}" if user else ""
        return Answer(record, f"No job{whose} is pending or running.")
    return Answer(record, lambda: forecast_text(answers))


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
    from somebus_sim.jobs.replay.report.findings import summary_of

    found = jobs.replay_jobs(
        jobs.read_log(logs, **reading),
        estimates=None if estimates is None else CommaList.of(estimates),
        backfill=None if backfill is None else CommaList.of(backfill),
        calibrate=calibrate,
        changes=change or (),
        out=out,
        **shared,
    )
    summary = summary_of(found)
    text = _replay_text(found, summary)
    if calibrate and out:
        text += f"\nSettings: {out / 'settings.toml'}"
    elif calibrate:
        text += "\nGive --out to save the settings."
    record = _replay_record(found, shared["seed"]) | {"summary": summary}
    return Answer(record, text + terminal.report(out))


def _replay_record(found: "Replay", seed: int) -> Values:
    # The first policy's losses are left out, where they would be taken for those of a what-if.
    first_policy = terminal.plain(found.metrics.drop(columns=["lost_jobs", "lost_hours"]))[0]
    optional = {
        "held_out": found.held_out,
        "what_if": found.what_if,
        "settings": None if found.settings is None else found.settings.to_toml(),
    }
    return {
        **first_policy,
        "seed": seed,
        "logged_mean_wait": found.logged_mean_wait,
        "machine_size": found.machine_size,
        "adjusted": found.adjusted,
        "lost_work": found.lost_work,
        "present_policy": found.present_policy,
        "best_policy": found.best_policy,
        "changes": found.changes,
        "policies": found.metrics,
        "comparison": found.comparison,
        "by_size": found.by_size,
        "by_user": found.by_user,
        "by_partition": found.by_partition,
        "by_account": found.by_account,
        **stated(optional),
    }


def _replay_text(found: "Replay", summary: dict[str, str]) -> str:
    from somebus_sim.jobs.replay.report.findings import who_gains_and_loses
    from somebus_sim.jobs.replay.report.tables import FRACTIONS, policy_table

    parts = [terminal.summary(summary), terminal.frame(policy_table(found), FRACTIONS)]
    if found.what_if is not None:
        parts.append("\n".join(map(terminal.wrapped, who_gains_and_loses(found))))
    counts = [f"{len(found.waits):,} jobs on {found.machine_size:,} processors"]
    counts += [f"{count:,} × {rule}" for rule, count in found.adjusted.items() if count]
    parts.append("\n".join(counts))
    return "\n\n".join(parts)
