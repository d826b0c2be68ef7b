"""Set aside what cannot be true, so that a few bad rows decide neither "now" nor the split."""

import time

import numpy as np
import pandas as pd

from somebus_sim.jobs.logs.log import DAY, LONGEST_STAY, MEMORY_USED, OUTCOMES, stuck_after
from somebus_sim.jobs.logs.reader import Reader
from somebus_sim.support.errors import InputError

_YEAR = 365 * DAY
_YEAR_2100 = 4.1e9  # Slurm's marks for "no value" read as times in 2106
_LARGEST = {
    **dict.fromkeys(("processors", "allocated", "nodes", "gpus"), 10**9),
    **dict.fromkeys(("memory", *MEMORY_USED), 10**12),
    "time_limit": 100 * _YEAR,
    "cpu_time": 10**15,
}


def possible_records(jobs: pd.DataFrame, reader: Reader) -> pd.DataFrame:
    """Leave out the jobs whose times are impossible, and forget single impossible values."""
    ids, submit, end, run = (jobs[name] for name in ("job_id", "submit", "end", "run"))
    start = jobs["start"].fillna(submit + jobs["wait"])
    stop = start.fillna(submit) + run
    first, last = _true_span(np.concatenate([submit, start, end.fillna(stop)]))
    is_untimed = ~submit.between(first, last) | (start > last) | (start < first - _YEAR)
    # A change of clocks, or a slow epilogue, parts the run time from the clock by far less.
    is_endless = (
        (run > 10 * _YEAR) | (stop > last + DAY) | ((stop > end + 7 * DAY) & (end >= start))
    )
    is_end_wrong = (end > last) | (end < first) | (end > stop + LONGEST_STAY)
    is_endless |= is_end_wrong & start.notna() & ~(run >= 0)
    reader.note("impossible submit or start time", ids[is_untimed], warns=True)
    reader.note("impossible run time", ids[is_endless & ~is_untimed], warns=True)
    if not (is_kept := ~is_untimed & ~is_endless).any():
        raise InputError(f"no job in the log has possible times; {'; '.join(reader.summary())}")
    finding = "impossible end, taken from the start and the run time"
    reader.note(finding, ids[is_end_wrong & is_kept], left_out=False, warns=True)
    values = {
        "start": start,
        "end": end.mask(is_end_wrong, stop.fillna(submit)),
        "eligible": jobs["eligible"].where(jobs["eligible"] < _YEAR_2100),
    }
    for name, largest in _LARGEST.items():
        is_wrong = (jobs[name] > largest) & is_kept
        reader.note(f"impossible {name}, taken as unknown", ids[is_wrong], left_out=False)
        is_set = jobs[name] >= 0 if name in ("gpus", "memory", "cpu_time") else jobs[name] > 0
        values[name] = jobs[name].where(is_set & ~is_wrong)
    values["processors"] = values["processors"].fillna(values["allocated"])
    has_one_task = np.fmax(values["processors"], values["allocated"]) == 1
    only_task = values["task_memory_used"].where(has_one_task)
    values["memory_used"] = values["memory_used"].fillna(only_task)
    jobs = jobs.assign(**values)
    return jobs if is_kept.all() else jobs[is_kept]


def _true_span(times: np.ndarray) -> tuple[float, float]:
    """Return the Unix times between which the log's events lie, without the few that stray."""
    days, counts = np.unique(times[(times >= 0) & (times < _YEAR_2100)] // DAY, return_counts=True)
    if not len(days):
        return 0, _YEAR_2100
    days, gaps = days * DAY, np.diff(days) * DAY
    before = np.cumsum(counts)[:-1] / counts.sum()  # the share of the events before each gap
    # A job may truly wait for years, so only a far larger gap marks a wrong time at the front.
    opens = (gaps > 10 * _YEAR) & (before < 0.5)
    closes = (gaps > _YEAR) & (before >= 0.99)
    closes |= (gaps > 30 * DAY) & (days[1:] > time.time() + 2 * DAY) & (before >= 0.5)
    return days[1:][opens].max(initial=days[0]), days[:-1][closes].min(initial=days[-1]) + DAY


def settle_times(jobs: pd.DataFrame, reader: Reader) -> None:
    """Derive each wait and end, and forget the outcomes of jobs that have not ended."""
    ids = jobs["job_id"]
    backwards = jobs["run"] < 0
    reader.note("negative run time, taken as unknown", ids[backwards], left_out=False)
    jobs["run"] = jobs["run"].mask(backwards)
    early = jobs["start"] < jobs["submit"]
    reader.note("negative wait, taken as unknown", ids[early], left_out=False)
    jobs["wait"] = (jobs["start"] - jobs["submit"]).mask(early)
    # Clocks change and jobs are suspended; an outcome is known no earlier than either time says.
    earliest = np.fmax(jobs["start"], jobs["submit"]) + jobs["run"].fillna(0)
    jobs["end"] = np.fmax(jobs["end"], earliest).where(
        jobs["end"].notna() | backwards | jobs["run"].notna()
    )
    for name in OUTCOMES:
        jobs[name] = jobs[name].where(jobs["run"].notna())
    last = max(jobs[["submit", "start", "end"]].max().max(), reader.exported)
    stuck = jobs["end"].isna() & (stuck_after(jobs) < last)
    reader.note("still running far beyond its limit, so left out of the load", ids[stuck], False)
