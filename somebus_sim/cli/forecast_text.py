"""Print the forecasts of `jobs predict` in 100 columns."""

import math
import textwrap
from collections import defaultdict
from typing import Any

from somebus_sim.cli import terminal

_WIDTH = 100
_TEXTS = {"job_id": 17, "user": 8, "name": 10, "partition": 9, "state": 9}
_HEADINGS = ["Job", "User", "Name", "Partition", "State", "Starts in", "Ends in"]
_ENDS = ("", "_low", "_high")
Job = dict[str, Any]


def forecast_text(answers: Any) -> str:
    """Return a table with a row for each job or array, and below it what needs saying."""
    now = answers["now"].iloc[0]
    if answers["cluster"].nunique() > 1:
        answers = answers.assign(job_id=answers["cluster"] + ":" + answers["job_id"])
    ahead = {
        moment + end: (answers[moment + end] - now).dt.total_seconds()
        for moment in ("start", "finish")
        for end in _ENDS
    }
    batches = defaultdict(list)
    for job in terminal.plain(answers[[*_TEXTS, "why"]].assign(**ahead)):
        batches[
            job["job_id"].replace("[", "_").partition("_")[0], job["state"], job["start"] is None
        ].append(job)
    rows, remarks = [], defaultdict(list)
    for (array, _, _), tasks in batches.items():
        job = _as_one(array, tasks)
        texts = [terminal.cut(job[name], width) for name, width in _TEXTS.items()]
        rows.append(
            [
                *texts,
                "" if (job["start"] or 0) < 0 else _ranged(job, "start"),
                _ranged(job, "finish"),
            ]
        )
        for why in dict.fromkeys(task["why"] for task in tasks if task["why"]):
            remarks[why].append(job["job_id"])
    ranges = ", with 90% ranges" if answers["run_low"].notna().any() else ""
    lines = [f"As of {now:%Y-%m-%d %H:%M %Z}. Medians{ranges}."]
    lines.append(terminal.table(_HEADINGS, rows, text_columns=len(_HEADINGS)))
    if len(answers) == 1:
        lines += ["", *_in_full(terminal.plain(answers)[0])]
    for why, job_ids in remarks.items():
        named = ", ".join(job_ids[:5]) + f" and {len(job_ids) - 5:,} more" * (len(job_ids) > 5)
        lines += ["", textwrap.fill(f"{named}: {why}", _WIDTH)]
    return "\n".join(lines)


def _as_one(array: str, tasks: list[Job]) -> Job:
    """Sum up an array's tasks by the first start and the last finish."""
    if len(tasks) == 1:
        return tasks[0]
    job = tasks[0] | {"job_id": f"{array} ({len(tasks):,}×)"}
    for moment, pick in (("start", min), ("finish", max)):
        for name in (moment + end for end in _ENDS):
            job[name] = pick((task[name] for task in tasks if task[name] is not None), default=None)
    return job


def _ranged(job: Job, moment: str) -> str:
    middle, low, high = (job[moment + end] for end in _ENDS)
    if middle is None:
        return "–"
    return _brief(middle) + (f" ({_brief(low)}–{_brief(high)})" if low != high else "")


def _brief(seconds: float) -> str:
    """Write a span in at most four letters, such as `40s`, `12m`, `2.5h` or `3d`."""
    seconds = max(seconds, 0)
    for unit, length, most in (("s", 1, 90), ("m", 60, 90), ("h", 3600, 48), ("d", 86_400, 999)):
        if (count := seconds / length) < most:
            return f"{count:.2g}{unit}" if 1 <= count < 10 else f"{count:.0f}{unit}"
    return f"{math.ceil(seconds / 31_557_600)}y"


def _in_full(job: Job) -> list[str]:
    """Give one job's request, clock times and run time."""
    asked = f"{job['processors']:.0f}" if job["processors"] else "unknown"
    lines = [f"Request:  {asked} processors for {terminal.duration(job['time_limit'])}"]
    for label, name in (("Start", "start"), ("Finish", "finish"), ("Run time", "run")):
        if job[name] is not None:
            middle, low, high = (
                terminal.duration(value) if name == "run" else (value or "")[:16].replace("T", " ")
                for value in (job[name + end] for end in _ENDS)
            )
            lines.append(f"{label + ':':10}{middle}" + f" ({low} to {high})" * (low != high))
    return lines
