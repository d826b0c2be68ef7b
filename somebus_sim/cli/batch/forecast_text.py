"""Print the forecasts of `jobs predict` in 100 columns."""

import math
import textwrap
from collections import defaultdict
from typing import Any

from somebus_sim.cli.shared import terminal

_WIDTH = 100
_TEXT_WIDTHS = {"job_id": 17, "user": 8, "name": 10, "partition": 9, "state": 9}
_HEADINGS = ["Job", "User", "Name", "Partition", "State", "Starts in", "Ends in"]
_SUFFIXES = ("", "_low", "_high")  # of the median, and of the ends of its interval
_MOST_JOBS_NAMED = 5  # in front of one remark
# Each unit's letter, its seconds, and the count from which the next unit is used.
_UNITS = (("s", 1, 90), ("m", 60, 90), ("h", 3600, 48), ("d", 86_400, 999))
_YEAR = 365.25 * 86_400

Job = dict[str, Any]


def forecast_text(answers: Any) -> str:
    """Return a table with a row for each job or array, and below it what needs saying.

    `answers` is the data frame that `predict_jobs` returned.
    """
    now = answers["now"].iloc[0]
    if answers["cluster"].nunique() > 1:
        answers = answers.assign(job_id=answers["cluster"] + ":" + answers["job_id"])

    rows = []
    remarks = defaultdict(list)  # the jobs to which each sentence applies
    for tasks in _arrays(answers):
        job = _as_one_job(tasks)
        rows.append(_row(job))
        for why in dict.fromkeys(task["why"] for task in tasks if task["why"]):
            remarks[why].append(job["job_id"])

    shown = "Medians, with 90% ranges" if answers["run_low"].notna().any() else "Medians"
    lines = [f"As of {now:%Y-%m-%d %H:%M %Z}. {shown}."]
    lines.append(terminal.table(_HEADINGS, rows, text_columns=len(_HEADINGS)))
    if len(answers) == 1:
        lines += ["", *_in_full(terminal.plain(answers)[0])]
    for why, job_ids in remarks.items():
        lines += ["", _remark(job_ids, why)]
    return "\n".join(lines)


def _arrays(answers: Any) -> list[list[Job]]:
    """Gather the tasks of each array that are in the same state, with times in seconds from now."""
    table = answers[[*_TEXT_WIDTHS, "why"]].copy()
    for moment in ("start", "finish"):
        for suffix in _SUFFIXES:
            table[moment + suffix] = (answers[moment + suffix] - answers["now"]).dt.total_seconds()
    arrays = defaultdict(list)
    for job in terminal.plain(table):
        has_start = job["start"] is not None
        arrays[_array_number(job), job["state"], has_start].append(job)
    return list(arrays.values())


def _array_number(job: Job) -> str:
    """Slurm writes a task as `12_3`, and PBS as `12[3]`."""
    return job["job_id"].replace("[", "_").partition("_")[0]


def _as_one_job(tasks: list[Job]) -> Job:
    """Sum up an array's tasks by the first start and the last finish."""
    job = dict(tasks[0])
    if len(tasks) == 1:
        return job
    job["job_id"] = f"{_array_number(job)} ({len(tasks):,}×)"
    for moment, pick in (("start", min), ("finish", max)):
        for suffix in _SUFFIXES:
            times = [task[moment + suffix] for task in tasks]
            job[moment + suffix] = pick((t for t in times if t is not None), default=None)
    return job


def _row(job: Job) -> list[str]:
    texts = [terminal.cut(job[name], width) for name, width in _TEXT_WIDTHS.items()]
    has_started = job["start"] is not None and job["start"] < 0
    start = "" if has_started else _with_range(job, "start")
    return [*texts, start, _with_range(job, "finish")]


def _with_range(job: Job, moment: str) -> str:
    median, low, high = (job[moment + suffix] for suffix in _SUFFIXES)
    if median is None:
        return "–"
    if low == high:
        return _brief(median)
    return f"{_brief(median)} ({_brief(low)}–{_brief(high)})"


def _brief(seconds: float) -> str:
    """Write a span in at most four letters, such as `40s`, `12m`, `2.5h` or `3d`."""
    seconds = max(seconds, 0)
    for unit, length, most in _UNITS:
        count = seconds / length
        if count < most:
            return f"{count:.2g}{unit}" if 1 <= count < 10 else f"{count:.0f}{unit}"
    return f"{math.ceil(seconds / _YEAR)}y"


def _remark(job_ids: list[str], why: str) -> str:
    named = ", ".join(job_ids[:_MOST_JOBS_NAMED])
    if len(job_ids) > _MOST_JOBS_NAMED:
        named += f" and {len(job_ids) - _MOST_JOBS_NAMED:,} more"
    return textwrap.fill(f"{named}: {why}", _WIDTH)


def _in_full(job: Job) -> list[str]:
    """Give one job's request, clock times and run time."""
    processors = f"{job['processors']:.0f}" if job["processors"] else "unknown"
    lines = [f"Request:  {processors} processors for {terminal.duration(job['time_limit'])}"]
    for label, name in (("Start:", "start"), ("Finish:", "finish"), ("Run time:", "run")):
        if job[name] is None:
            continue
        spell = terminal.duration if name == "run" else _to_the_minute
        median, low, high = (spell(job[name + suffix]) for suffix in _SUFFIXES)
        line = f"{label:10}{median}"
        if low != high:
            line += f" ({low} to {high})"
        lines.append(line)
    return lines


def _to_the_minute(iso_time: str | None) -> str:
    if iso_time is None:
        return ""
    return iso_time[: len("2025-01-31T09:30")].replace("T", " ")
