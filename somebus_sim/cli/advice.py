"""`somebus jobs advise limit`, `scaling`, `size` and `where`."""

from pathlib import Path
from typing import Annotated, Any

from typer import Option

from somebus_sim import jobs as job_logs
from somebus_sim.cli import terminal
from somebus_sim.cli.logs import (
    Cluster,
    Columns,
    JobName,
    Logs,
    MachineSize,
    Now,
    Partition,
    Processors,
    TimeLimit,
    Timezone,
    read,
)
from somebus_sim.cli.options import Encoding, Json, Seed, comma_list
from somebus_sim.support.errors import InputError

User = Annotated[str, Option(help="Whose job it is.")]
Application = Annotated[str, Option(help="The application: a job name or executable.")]
Model = Annotated[
    Path | None, Option(help="An auto model from `jobs train`.", show_default="train one now")
]
_DURATIONS = (
    "time_limit",
    "wait",
    "run",
    "flow",
    "flow_low",
    "flow_high",
    "expected_flow",
    "observed",
)
_SHARES = ("first", "on_time")


def limit(
    logs: Logs,
    user: User,
    name: JobName = None,
    processors: Processors = None,
    time_limit: TimeLimit = None,
    partition: Partition = None,
    risk: Annotated[str, Option(help="Of being killed at the advised limit.")] = "5%",
    model: Model = None,
    now: Now = None,
    columns: Columns = None,
    timezone: Timezone = None,
    machine_size: MachineSize = None,
    cluster: Cluster = None,
    encoding: Encoding = None,
    seed: Seed = 0,
    as_json: Json = False,
) -> None:
    """The time limit to request, and the wait that it would save."""
    job = job_logs.JobRequest(
        user=user, name=name, processors=processors, time_limit=time_limit, partition=partition
    )
    log = read(logs, columns, timezone, machine_size, cluster, encoding)
    advice = job_logs.advise_limit(log, job, risk=risk, model=model, now=now, seed=seed)
    if as_json:
        terminal.say_json(vars(advice))
        return
    rows = {
        "Requested": (advice.requested, advice.wait_requested),
        "Advised": (advice.advised, advice.wait_advised),
    }
    terminal.say_table(
        ["", "Limit", "Median wait"],
        ([key, *map(terminal.duration, pair)] for key, pair in rows.items()),
    )
    terminal.say(f"{advice.reason.capitalize()}. Median run time {terminal.duration(advice.run)}.")
    if advice.wait_saved is not None and advice.wait_saved > 0:
        terminal.say(f"It would save about {terminal.duration(advice.wait_saved)} of waiting.")


def scaling(
    logs: Logs,
    name: Application,
    user: Annotated[str | None, Option(help="Only this user's runs.")] = None,
    efficiency: Annotated[str, Option(help="The least that is acceptable.")] = "50%",
    out: Annotated[Path | None, Option(help="A folder for the plots and the table.")] = None,
    columns: Columns = None,
    timezone: Timezone = None,
    cluster: Cluster = None,
    encoding: Encoding = None,
    seed: Seed = 0,
    as_json: Json = False,
) -> None:
    """Run time, speedup, efficiency and cost against processors."""
    from somebus_sim.jobs.advice.scaling import verdict

    log = read(logs, columns, timezone, None, cluster, encoding)
    found = job_logs.advise_scaling(log, name, user=user, efficiency=efficiency, out=out, seed=seed)
    if as_json:
        public = {key: value for key, value in vars(found).items() if key != "_fit"}
        terminal.say_json(public | {"table": terminal.records(found.table)})
        return
    _say(found.table.drop(columns=found.table.filter(regex="^(run|cost|speedup)_").columns), False)
    terminal.say(verdict(found) + (f"\nReport: {out / 'report.html'}" if out else ""))


def size(
    logs: Logs,
    user: User,
    name: Application,
    deadline: Annotated[
        str | None, Option(help="Find the least cost that ends within this time, such as 12h.")
    ] = None,
    risk: Annotated[str, Option(help="Of missing the deadline.")] = "10%",
    time_limit: TimeLimit = None,
    partition: Partition = None,
    model: Model = None,
    now: Now = None,
    columns: Columns = None,
    timezone: Timezone = None,
    machine_size: MachineSize = None,
    cluster: Cluster = None,
    encoding: Encoding = None,
    seed: Seed = 0,
    as_json: Json = False,
) -> None:
    """The processor count that finishes first, or costs least within a deadline."""
    job = job_logs.JobRequest(user=user, name=name, time_limit=time_limit, partition=partition)
    log = read(logs, columns, timezone, machine_size, cluster, encoding)
    _say(
        job_logs.advise_size(
            log, job, deadline=deadline, risk=risk, model=model, now=now, seed=seed
        ),
        as_json,
    )


def where(
    logs: Logs,
    user: User,
    name: JobName = None,
    processors: Processors = None,
    time_limit: TimeLimit = None,
    partitions: Annotated[str, Option(help="A comma list.", show_default="all that fit")] = "",
    model: Annotated[
        list[Path] | None, Option(help="Once, or once for each LOG.", show_default="train now")
    ] = None,
    separate: Annotated[
        bool, Option("--separate", help="Each LOG is another cluster; several models imply it.")
    ] = False,
    now: Now = None,
    columns: Columns = None,
    timezone: Timezone = None,
    encoding: Encoding = None,
    seed: Seed = 0,
    as_json: Json = False,
) -> None:
    """The partition or cluster where a job would finish first, and how sure that is."""
    job = job_logs.JobRequest(user=user, name=name, processors=processors, time_limit=time_limit)
    models = model or []
    sites = {str(path): [path] for path in logs} if separate or len(models) > 1 else {"": logs}
    if models and len(models) != len(sites):
        raise InputError(f"give one --model for each of the {len(sites)} logs, in their order")
    table = job_logs.advise_place(
        {
            site: read(files, columns, timezone, None, None, encoding)
            for site, files in sites.items()
        },
        job,
        partitions=comma_list(partitions),
        models=dict(zip(sites, models, strict=False)),
        now=now,
        seed=seed,
    )
    _say(table, as_json)


def _say(table: Any, as_json: bool) -> None:
    rows = terminal.records(table)
    if as_json:
        terminal.say_json(
            {"best": next((row for row in rows if row["best"]), None), "options": rows}
        )
        return

    def text(name: str, value: Any) -> str:
        if name == "best":
            return "*" * value
        if name in _SHARES:
            return f"{value:.0%}"
        if name == "processors" and value is not None:
            return f"{value:,.0f}"
        return terminal.duration(value) if name in _DURATIONS else terminal.cell(value)

    headings = [
        name.replace("_", " ").capitalize().replace("Cost", "Processor-hours") for name in table
    ]
    terminal.say_table(
        headings, ([text(*pair) for pair in row.items()] for row in rows), 2 * ("cluster" in table)
    )
