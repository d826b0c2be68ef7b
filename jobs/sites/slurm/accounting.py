"""Fetch jobs from Slurm's accounting, and write them as the lines of an export."""

import re
import time
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa

from somebus_sim.jobs.logs.formats.sacct.steps import memory_of_jobs, step_figures
from somebus_sim.jobs.logs.log import DAY
from somebus_sim.jobs.logs.reader import Reader
from somebus_sim.jobs.logs.values.cells import LINE, Cells
from somebus_sim.jobs.logs.values.clocks import parse_moment
from somebus_sim.jobs.logs.values.quantities import MEGABYTE, counts, duration_with_units
from somebus_sim.jobs.sites.slurm import commands
from somebus_sim.jobs.sites.slurm.commands import Record
from somebus_sim.jobs.sites.slurm.records import FIELDS
from somebus_sim.support.errors import InputError
from somebus_sim.support.running.runner import Progress

IDS_A_CALL = 500
_SHORTEST_SLICE, _LONGEST_SLICE, _RECORDS_A_SLICE = 3600, 32 * DAY, 20_000
_STEP_FIELDS = ("Start", "End", "NTasks", "AllocCPUS", "NNodes", "MaxRSS", "TRESUsageInTot")
_STAGE = "Fetching, percent"


def first_moment(since: str | float, now: int, zone: str) -> int:
    """Return the Unix time that `--since` stands for."""
    text = str(since).lower().removeprefix("now-")
    if re.fullmatch(r"\d+ ?m", text):
        raise InputError(f"--since {since} may be minutes or months; write the unit in full")
    span = duration_with_units(text) if text[-1:].isalpha() else np.nan
    if span >= 0:
        return int(max(now - span, 1))
    if str(since).isdecimal() and int(since) < 10**9:
        raise InputError(f"--since takes a date such as 2025-01-31, or a span such as {since}d")
    if (moment := parse_moment(since, zone, "--since")) > now + 1:
        raise InputError(f"--since {since} lies in the future")
    return max(int(moment), 1)


def in_slices(periods: list[tuple[int, int]], progress: Progress) -> Iterator[Record]:
    """Ask for one slice of time after another, each sized so that the database sends little."""
    length, longest, done = DAY, _LONGEST_SLICE, 0
    total = max(sum(end - begin for begin, end in periods), 1)
    progress(_STAGE, 0, 100)
    for begin, end in periods:
        while end > begin:  # backwards, since the first slices of a long period are often empty
            start = max(begin, end - length)
            bounds = (time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(t)) for t in (start, end))
            try:
                found = commands.sacct(
                    FIELDS, "--starttime", next(bounds), "--endtime", next(bounds)
                )
            except InputError as error:
                if "too wide" not in str(error).lower() or length == _SHORTEST_SLICE:
                    raise
                length = longest = max(length // 2, _SHORTEST_SLICE)  # the site's MaxQueryTimeRange
                continue
            yield from _with_steps_folded(found)
            for percent in range(100 * done // total, 100 * (done + end - start) // total):
                progress(_STAGE, percent + 1, 100)
            done, end = done + end - start, start
            growth = min(2, _RECORDS_A_SLICE / max(len(found), 1))
            length = min(max(int(length * growth), _SHORTEST_SLICE), longest)


def by_id(job_ids: Iterable[str]) -> list[Record]:
    """Ask in one call for these jobs. That finds those which a query by time leaves out."""
    return _with_steps_folded(commands.sacct(FIELDS, "--jobs=" + ",".join(job_ids)))


def job_number(job_id: str) -> str:
    """Return the number by which to ask for a job, an array's task or a job's component."""
    return re.split(r"\D", job_id)[0]


def memory_fields(used: pd.DataFrame) -> dict[str, pd.Series]:
    """Spell the job table's columns of memory used as the fields of a job's record."""
    sizes = np.ceil(used * MEGABYTE).astype("Int64").astype("string")
    return {
        "MaxRSS": sizes["task_memory_used"].fillna(""),
        "TRESUsageInTot": ("mem=" + sizes["memory_used"]).fillna(""),
        "NodeRSS": sizes["node_memory_used"].fillna(""),
    }


def _with_steps_folded(records: list[Record]) -> list[Record]:
    """Return the jobs, each with the memory that was used by the steps that follow it."""
    jobs: list[Record] = []
    steps = []
    owners = []
    for record in records:
        if "." not in record["JobID"]:
            jobs.append(record)
        elif jobs:
            steps.append(record)
            owners.append(len(jobs) - 1)
    if not steps:
        return jobs
    columns = {name.lower(): [step[name] for step in steps] for name in _STEP_FIELDS}
    table = pa.table(columns | {LINE: np.arange(len(steps))})
    figures = step_figures(Cells(table, Path("sacct"), Reader(time_format="seconds")))
    figures["job"] = owners
    figures["name"] = [step["JobID"].partition(".")[2] for step in steps]
    nodes = counts(pa.array([job["NNodes"] for job in jobs]))
    for name, texts in memory_fields(memory_of_jobs(figures, nodes)).items():
        for job, text in zip(jobs, texts.tolist(), strict=True):
            job[name] = text
    return jobs
