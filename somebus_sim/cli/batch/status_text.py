"""Write the service's answers to `jobs status` and `jobs check` as text for the terminal."""

import textwrap
from collections import defaultdict
from datetime import datetime
from typing import Any

from somebus_sim.cli.shared import terminal
from somebus_sim.support.errors import counted
from somebus_sim.support.text import clock_time, duration, memory_size

Json = dict[str, Any]  # a part of an answer, as `jobs.service.web.schema` describes it

_HEADINGS = {
    "job_id": "Job",
    "user": "User",
    "name": "Name",
    "partition": "Partition",
    "state": "State",
}
_MEDIAN_AND_BOUNDS = ("", "_low", "_high")  # the endings of the three fields of a predicted time
_CELL_WIDTH = 20
_LINE_WIDTH = 100
_LONGEST_AGE_IN_SECONDS = 600  # a greater age is written as hours and minutes


def status_text(answer: Json) -> str:
    """Return a row for each job or array, with why it waits below it."""
    service = answer["service"]
    lines = _opening(service)
    if answer["jobs"]:
        lines += _job_table(_with_arrays_joined(answer["jobs"]), service)
    elif service["as_of"] is not None:
        whose = "" if service["sees_all"] else " of yours"
        lines.append(f"No job{whose} is waiting or running.")
    more = answer["total"] - len(answer["jobs"])
    if more > 0:
        lines.append(f"There are {more:,} more jobs or tasks, not counted above; --json lists all.")
    return "\n".join(lines)


def check_text(answer: Json) -> str:
    """Return the verdict on a script, its times, and the lines to paste."""
    service = answer["service"]
    lines = [*_opening(service), _request_line(answer["request"])]
    lines.append(answer["why"])
    for warning in answer["warnings"]:
        lines += textwrap.wrap(warning, _LINE_WIDTH)
    if answer["start"] is not None:
        lines.append(f"Start:   {_time_with_interval(answer, 'start', service)}")
        lines.append(f"End:     {_time_with_interval(answer, 'finish', service)}")
    lines += answer["notes"]

    for change in answer["changes"]:
        end = _time_with_interval(change, "finish", service)
        gain = f", {duration(change['saves'])} sooner" if change["saves"] else ""
        lines += ["", f"With {change['change']} it would end at {end}{gain}:", *change["lines"]]
        lines += textwrap.wrap(change["caveat"], _LINE_WIDTH)
    if not answer["changes"]:
        lines += ["", answer["why_no_changes"] or "Slurm refuses each change that was found."]

    for advice in (answer["time_advice"], answer["memory_advice"]):
        lines += ["", *textwrap.wrap(advice["text"], _LINE_WIDTH), *advice["lines"]]
    return "\n".join(lines)


def _opening(service: Json) -> list[str]:
    """Return the lines that say how fresh an answer is, and what else its reader should know."""
    if service["as_of"] is None:
        return list(service["notices"])
    moment = f"{datetime.fromisoformat(service['as_of']):%Y-%m-%d %H:%M:%S} {service['timezone']}"
    seconds = service["age"]
    age = f"{seconds:.0f} s" if seconds < _LONGEST_AGE_IN_SECONDS else duration(seconds)
    return [f"As of {moment}, {age} ago. Medians, with 90% ranges.", *service["notices"], ""]


def _job_table(jobs: list[Json], service: Json) -> list[str]:
    fields = [name for name in _HEADINGS if name != "user" or service["sees_all"]]
    headings = [*(_HEADINGS[name] for name in fields), "Start", "End"]
    rows = []
    for job in jobs:
        cells = [terminal.cut(job[name], _CELL_WIDTH) for name in fields]
        cells.append(_time_with_interval(job, "start", service))
        cells.append(_time_with_interval(job, "finish", service))
        rows.append(cells)
    heading_line, *job_lines = terminal.table(headings, rows, len(headings)).split("\n")

    lines = [heading_line]
    indented = textwrap.TextWrapper(_LINE_WIDTH, initial_indent="    ", subsequent_indent="    ")
    for line, job in zip(job_lines, jobs, strict=True):
        lines += [line, *indented.wrap(job["why"])]
    return lines


def _with_arrays_joined(jobs: list[Json]) -> list[Json]:
    """Join an array's tasks that are in one state, and either all have a start or all lack one."""
    groups = defaultdict(list)
    for job in jobs:
        array = job["job_id"].partition("_")[0]
        groups[array, job["state"], job["start"] is None].append(job)
    return [_joined(array, tasks) for (array, _, _), tasks in groups.items()]


def _joined(array: str, tasks: list[Json]) -> Json:
    """Sum up tasks by their first start and their last finish."""
    first = tasks[0]
    if len(tasks) == 1:
        return first
    job = dict(first)
    job["job_id"] = f"{array} ({len(tasks):,}×)"
    job["why"] = first["why"].replace(f"release {first['job_id']}", f"release {array}")
    for event, pick in (("start", min), ("finish", max)):
        for ending in _MEDIAN_AND_BOUNDS:
            times = [task[event + ending] for task in tasks if task[event + ending]]
            job[event + ending] = pick(times, key=datetime.fromisoformat, default=None)
    return job


def _request_line(request: Json) -> str:
    amounts = [counted(int(request["processors"]), "processor")]
    if request["gpus"]:
        amounts.append(counted(int(request["gpus"]), "GPU"))
    if request["memory"]:
        amounts.append(f"{memory_size(request['memory'])} of memory")
    line = f"Request: {', '.join(amounts)} on {counted(int(request['nodes']), 'node')}"
    if request["time_limit"]:
        line += f" for {duration(request['time_limit'])}"
    else:
        line += " with no time limit"
    if request["partition"]:
        line += f", in {request['partition']}"
    return line


def _time_with_interval(job: Json, event: str, service: Json) -> str:
    """Write a job's `start` or `finish` as in `14:25 (13:35 to 16:07)`."""
    if job[event] is None:
        return "–"
    now = datetime.fromisoformat(service["as_of"])
    moments = [datetime.fromisoformat(job[event + ending]) for ending in _MEDIAN_AND_BOUNDS]
    if moments[1] < moments[2]:  # it is still to come, though the prediction may be a poll old
        moments = [max(moment, now) for moment in moments]
    median, low, high = (clock_time(moment, now) for moment in moments)
    if low == high:
        return median
    # Beside a time on another day, a bare one would be read as being on that day.
    if any(moment.date() != now.date() for moment in moments):
        median, low, high = (_with_day(moment, now) for moment in moments)
    return f"{median} ({low} to {high})"


def _with_day(moment: datetime, now: datetime) -> str:
    text = clock_time(moment, now)
    return f"today {text}" if moment.date() == now.date() else text
