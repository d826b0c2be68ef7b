"""Print the service's answers to `jobs status` and `jobs check`."""

import textwrap
from collections import defaultdict
from datetime import datetime
from typing import Any

from somebus_sim.cli import terminal
from somebus_sim.support.errors import counted
from somebus_sim.support.text import clock_time, duration, memory_size

Record = dict[str, Any]
_ENDS = ("", "_low", "_high")


def status_text(answer: Record) -> str:
    """Return a row for each job or array, with why it waits below it."""
    service, batches = answer["service"], defaultdict(list)
    for job in answer["jobs"]:
        batches[job["job_id"].partition("_")[0], job["state"], job["start"] is None].append(job)
    jobs = [_as_one(array, tasks) for (array, _, _), tasks in batches.items()]
    texts = {
        "job_id": "Job",
        "user": "User",
        "name": "Name",
        "partition": "Partition",
        "state": "State",
    }
    if not service["sees_all"]:
        del texts["user"]
    rows = [
        [
            *(terminal.cut(job[name], 20) for name in texts),
            *(_ranged(job, moment, service) for moment in ("start", "finish")),
        ]
        for job in jobs
    ]
    heading, *table = terminal.table([*texts.values(), "Start", "End"], rows, len(texts) + 2).split(
        "\n"
    )
    whose = "" if service["sees_all"] else " of yours"
    lines = (
        [heading] if jobs else [f"No job{whose} is waiting or running."] * bool(service["as_of"])
    )
    for line, job in zip(table, jobs, strict=True):
        lines += [
            line,
            *textwrap.wrap(job["why"], 100, initial_indent="    ", subsequent_indent="    "),
        ]
    if (more := answer["total"] - len(answer["jobs"])) > 0:
        lines.append(f"There are {more:,} more jobs or tasks, not counted above; --json lists all.")
    return "\n".join([*_opening(service), *lines])


def check_text(answer: Record) -> str:
    """Return the verdict on a script, its times, and the lines to paste."""
    service, request = answer["service"], answer["request"]
    asked = [
        counted(int(request[name]), noun)
        for name, noun in (("processors", "processor"), ("gpus", "GPU"))
        if request[name]
    ]
    asked += [f"{memory_size(request['memory'])} of memory"] * bool(request["memory"])
    limit = (
        f"for {duration(request['time_limit'])}" if request["time_limit"] else "with no time limit"
    )
    where = f", in {request['partition']}" * bool(request["partition"])
    lines = [
        *_opening(service),
        f"Request: {', '.join(asked)} on {counted(int(request['nodes']), 'node')} {limit}{where}",
        answer["why"],
    ]
    if answer["can_run"]:
        lines += [
            f"Start:   {_ranged(answer, 'start', service)}",
            f"End:     {_ranged(answer, 'finish', service)}",
        ]
    lines += answer["notes"]
    for change in answer["changes"]:
        gain = f", {duration(change['saves'])} sooner" if change["saves"] else ""
        lines += [
            "",
            f"With {change['change']} it would end at {_ranged(change, 'finish', service)}{gain}:",
            *change["lines"],
        ]
    if not answer["changes"]:
        lines += [
            "",
            (
                f"No change was found that would "
                f"{'finish it sooner' if answer['can_run'] else 'let it run'}."
            ),
        ]
    for name, spelled in (("time", duration), ("memory", memory_size)):
        if (advice := answer[f"{name}_advice"])["advised"] is not None:
            lines += [
                "",
                *textwrap.wrap(
                    f"Advised {name}: {spelled(advice['advised'])}; {advice['reason']}.", 100
                ),
                *advice["lines"],
            ]
    return "\n".join(lines)


def _opening(service: Record) -> list[str]:
    if service["as_of"] is None:
        return service["notices"]
    moment = f"{datetime.fromisoformat(service['as_of']):%Y-%m-%d %H:%M:%S}"
    age = f"{service['age']:.0f} s" if service["age"] < 600 else duration(service["age"])
    return [
        f"As of {moment} {service['timezone']}, {age} ago. Medians, with 90% ranges.",
        *service["notices"],
        "",
    ]


def _as_one(array: str, tasks: list[Record]) -> Record:
    """Sum up an array's tasks by the first start and the last finish."""
    if len(tasks) == 1:
        return tasks[0]
    job = tasks[0] | {"job_id": f"{array} ({len(tasks):,}×)"}
    job["why"] = job["why"].replace(f"release {tasks[0]['job_id']}", f"release {array}")
    for moment, pick in (("start", min), ("finish", max)):
        for name in (moment + end for end in _ENDS):
            job[name] = pick(
                filter(None, (task[name] for task in tasks)),
                key=datetime.fromisoformat,
                default=None,
            )
    return job


def _ranged(job: Record, moment: str, service: Record) -> str:
    if job[moment] is None:
        return "–"
    middle, low, high = (datetime.fromisoformat(job[moment + end]) for end in _ENDS)
    now = datetime.fromisoformat(service["as_of"])
    first, last = (clock_time(end, now) for end in (low, high))
    return clock_time(middle, now) + f" ({first} to {last})" * (first != last)
