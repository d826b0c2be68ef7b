"""`somebus jobs advise limit`, `memory`, `scaling`, `size` and `where`."""

from pathlib import Path
from typing import Annotated, Any

from typer import Option

from somebus_sim import jobs
from somebus_sim.cli.shared import terminal
from somebus_sim.cli.shared.commands import Answer, command
from somebus_sim.cli.shared.options import LOG, Logs, Values
from somebus_sim.support.errors import CommaList, InputError
from somebus_sim.support.text import memory_size

User = Annotated[str, Option(help="Whose job it is.")]
Application = Annotated[str, Option(help="The application: a job name or executable.")]
Model = Annotated[str, Option(help="An auto model's file, or the name auto to train one now.")]
_ASKING = "now seed workers"  # the shared options of a question to a model
_DURATIONS = ("time_limit", "wait", "run", "flow", "expected_flow", "observed")


@command(job="name processors time_limit partition", reading=LOG, shared=_ASKING)
def limit(
    job: Values,
    reading: Values,
    shared: Values,
    logs: Logs,
    user: User,
    risk: Annotated[str, Option(help="The probability of being killed that you accept.")] = "5%",
    model: Model = "auto",
) -> Answer:
    """Advise a time limit, and say how much waiting it would save."""
    log = jobs.read_log(logs, **reading)
    request = jobs.JobRequest(user=user, **job)
    advice = jobs.advise_limit(log, request, risk=risk, model=model, **shared)
    duration = terminal.duration
    rows = [
        ["Requested", duration(advice.requested), duration(advice.wait_requested)],
        ["Advised", duration(advice.advised), duration(advice.wait_advised)],
    ]
    text = terminal.table(["", "Limit", "Median wait"], rows)
    text += f"\n{_sentence(advice.reason)} Median run time {duration(advice.run)}."
    if advice.warning:
        text += f"\n{advice.warning}"
    if advice.wait_saved is not None and advice.wait_saved > 0:
        text += f"\nIt would save about {duration(advice.wait_saved)} of waiting."
    return Answer(vars(advice), text)


@command(job="name processors memory", reading=LOG, shared="now")
def memory(
    job: Values,
    reading: Values,
    shared: Values,
    logs: Logs,
    user: User,
    risk: Annotated[str, Option(help="The probability of running out that you accept.")] = "5%",
) -> Answer:
    """Advise the least memory to request."""
    log = jobs.read_log(logs, **reading)
    request = jobs.JobRequest(user=user, **job)
    advice = jobs.advise_memory(log, request, risk=risk, **shared)
    sizes = {"Requested": advice.requested, "Highest peak": advice.peak, "Advised": advice.advised}
    rows = [[label, memory_size(megabytes)] for label, megabytes in sizes.items()]
    text = terminal.table(["", "Memory in all"], rows)
    text += f"\n{_sentence(advice.reason)}"
    if advice.advised_per_processor != advice.advised:
        text += f"\nThat is {memory_size(advice.advised_per_processor)} for each processor."
    return Answer(vars(advice), text)


@command(reading=LOG, shared="seed workers")
def scaling(
    reading: Values,
    shared: Values,
    logs: Logs,
    name: Application,
    user: Annotated[str | None, Option(help="Use only this user's runs.")] = None,
    efficiency: Annotated[str, Option(help="The least efficiency that you accept.")] = "50%",
    out: Annotated[Path | None, Option(help="A folder for the plots and the table.")] = None,
) -> Answer:
    """Show how run time, speedup, efficiency and cost change with the processors."""
    log = jobs.read_log(logs, **reading)
    found = jobs.advise_scaling(log, name, user=user, efficiency=efficiency, out=out, **shared)
    # Of the intervals, only that of the efficiency fits on the screen.
    brief = found.table.drop(columns=found.table.filter(regex="^(run|cost|speedup)_").columns)
    record = {key: value for key, value in vars(found).items() if not key.startswith("_")}
    return Answer(record, f"{_options_text(brief)}\n{found.verdict}{terminal.report(out)}")


@command(job="time_limit partition", reading=LOG, shared=_ASKING)
def size(
    job: Values,
    reading: Values,
    shared: Values,
    logs: Logs,
    user: User,
    name: Application,
    deadline: Annotated[str | None, Option(help="Find the least cost within, say, 12h.")] = None,
    risk: Annotated[str, Option(help="The probability of missing it that you accept.")] = "10%",
    model: Model = "auto",
) -> Answer:
    """Find the processor count that finishes first, or costs least within a deadline."""
    log = jobs.read_log(logs, **reading)
    request = jobs.JobRequest(user=user, name=name, **job)
    options = jobs.advise_size(log, request, deadline=deadline, risk=risk, model=model, **shared)
    return _options_answer(options)


@command(job="name processors time_limit", reading=LOG, shared=_ASKING)
def where(
    job: Values,
    reading: Values,
    shared: Values,
    logs: Logs,
    user: User,
    partitions: Annotated[str, Option(help="A comma list.", show_default="all that fit")] = "",
    model: Annotated[
        list[str] | None, Option(help="A file or auto; once for each cluster.", show_default="auto")
    ] = None,
    separate: Annotated[
        bool, Option("--separate", help="Each LOG is another cluster; several models imply it.")
    ] = False,
) -> Answer:
    """Find the partition or cluster where a job would finish first, and say how sure that is."""
    models = model or []
    are_separate = separate or len(models) > 1
    sites = {str(path): [path] for path in logs} if are_separate else {"": logs}
    if models and len(models) != len(sites):
        raise InputError(f"give one --model for each of the {len(sites)} logs, in their order")
    if len(sites) > 1 and reading.get("machine_size") is not None:
        raise InputError("--machine-size is one cluster's, so it cannot go with several")
    options = jobs.advise_place(
        {site: jobs.read_log(files, **reading) for site, files in sites.items()},
        jobs.JobRequest(user=user, **job),
        partitions=CommaList.of(partitions),
        models=dict(zip(sites, models, strict=False)),
        **shared,
    )
    return _options_answer(options)


def _sentence(reason: str) -> str:
    return f"{reason[0].upper()}{reason[1:]}."


def _options_answer(options: Any) -> Answer:
    """Answer with a data frame of options, of which one may be marked `best`."""
    best = next((row for row in terminal.plain(options) if row["best"]), None)
    return Answer({"best": best, "options": options}, _options_text(options))


def _options_text(options: Any) -> str:
    headings = [_heading(column) for column in options]
    rows = []
    for option in terminal.plain(options):
        rows.append([_cell(column, value) for column, value in option.items()])
    text_columns = 2 if "cluster" in options else 0  # the cluster and the partition
    return terminal.table(headings, rows, text_columns=text_columns)


def _heading(column: str) -> str:
    return column.replace("cost", "processor-hours").replace("_", " ").capitalize()


def _cell(column: str, value: Any) -> str:
    if column == "best":
        return "*" if value else ""
    is_share = column in ("first", "on_time", "killed") or column.startswith("efficiency")
    if is_share and value is not None:
        return f"{value:.0%}"
    if column == "processors" and value is not None:
        return f"{value:,.0f}"
    if column.removesuffix("_low").removesuffix("_high") in _DURATIONS:
        return terminal.duration(value)
    return terminal.cell(value)
