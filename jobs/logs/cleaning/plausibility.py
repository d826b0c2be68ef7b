"""Set aside what cannot be true.

A few rows with wild times would otherwise decide when the log ends, and where it is split into
training and test jobs.
"""

import time

import numpy as np
import pandas as pd

from somebus_sim.jobs.logs.cleaning.findings import Findings
from somebus_sim.jobs.logs.log import (
    DAY,
    LONGEST_STAY,
    MEMORY_USED,
    OUTCOMES,
    YEAR_2100,
    latest_time,
    stuck_after,
)
from somebus_sim.support.errors import InputError

_YEAR = 365 * DAY
_LONGEST_RUN = 10 * _YEAR
# A change of clocks, or a slow epilogue, parts a run time from the clock times by far less.
_LARGEST_DISAGREEMENT = 7 * DAY
# Larger values are a scheduler's marks for "no value", and far beyond any machine.
_LARGEST = {
    **dict.fromkeys(("processors", "allocated", "nodes", "gpus"), 10**9),
    **dict.fromkeys(("memory", *MEMORY_USED), 10**12),
    "time_limit": 100 * _YEAR,
    "cpu_time": 10**15,
}
_MAY_BE_ZERO = ("gpus", "memory", "cpu_time")  # elsewhere 0 means that the value is unknown

# The gaps without events that part stray times from the rest of a log.
_GAP_AT_THE_START = 10 * _YEAR  # a job may truly wait for years
_GAP_AT_THE_END = _YEAR
_GAP_TO_THE_FUTURE = 30 * DAY
_NEARLY_ALL = 0.99  # of the events must lie before a gap at the end
_CLOCK_SLACK = 2 * DAY  # a log's clock may be ahead of this machine's


def possible_records(records: pd.DataFrame, findings: Findings) -> pd.DataFrame:
    """Leave out the records whose times are impossible, and forget single impossible values."""
    ids = records["job_id"]
    submit = records["submit"]
    run = records["run"]
    end = records["end"]
    start = records["start"].fillna(submit + records["wait"])
    end_of_run = start.fillna(submit) + run
    first, last = _true_period(np.concatenate([submit, start, end.fillna(end_of_run)]))

    has_bad_start = ~submit.between(first, last) | (start > last) | (start < first - _YEAR)
    has_bad_end = (end > last) | (end < first) | (end > end_of_run + LONGEST_STAY)
    has_bad_run = (run > _LONGEST_RUN) | (end_of_run > last + DAY)
    has_bad_run |= (end_of_run > end + _LARGEST_DISAGREEMENT) & (end >= start)
    has_bad_run |= has_bad_end & start.notna() & ~(run >= 0)  # nothing else tells how long it ran
    findings.left_out("impossible submit or start time", ids[has_bad_start], warns=True)
    findings.left_out("impossible run time", ids[has_bad_run & ~has_bad_start], warns=True)
    is_kept = ~has_bad_start & ~has_bad_run
    if not is_kept.any():
        raise InputError(f"no job in the log has possible times; {'; '.join(findings.losses())}")

    finding = "impossible end, taken from the start and the run time"
    findings.kept(finding, ids[has_bad_end & is_kept], warns=True)
    records = records.assign(
        start=start,
        end=end.mask(has_bad_end, end_of_run.fillna(submit)),
        eligible=records["eligible"].where(records["eligible"] < YEAR_2100),
    )
    if not is_kept.all():
        records = records[is_kept]
    return _with_possible_amounts(records, findings)


def _with_possible_amounts(records: pd.DataFrame, findings: Findings) -> pd.DataFrame:
    amounts = {}
    for name, largest in _LARGEST.items():
        values = records[name]
        is_too_large = values > largest
        findings.kept(f"impossible {name}, taken as unknown", records["job_id"][is_too_large])
        is_known = values >= 0 if name in _MAY_BE_ZERO else values > 0
        amounts[name] = values.where(is_known & ~is_too_large)
    amounts["processors"] = amounts["processors"].fillna(amounts["allocated"])
    return records.assign(**amounts)


def _true_period(times: np.ndarray) -> tuple[float, float]:
    """Return the Unix times between which the log's events lie, without the few that stray."""
    times = times[(times >= 0) & (times < YEAR_2100)]
    if not len(times):
        return 0, YEAR_2100
    days, counts = np.unique(times // DAY, return_counts=True)
    days *= DAY
    day_before_gap = days[:-1]
    day_after_gap = days[1:]
    gaps = day_after_gap - day_before_gap
    share_before_gap = np.cumsum(counts)[:-1] / counts.sum()
    is_in_first_half = share_before_gap < 0.5

    opens_the_log = (gaps > _GAP_AT_THE_START) & is_in_first_half
    closes_the_log = (gaps > _GAP_AT_THE_END) & (share_before_gap >= _NEARLY_ALL)
    leads_to_future = day_after_gap > time.time() + _CLOCK_SLACK
    closes_the_log |= (gaps > _GAP_TO_THE_FUTURE) & leads_to_future & ~is_in_first_half
    first_day = day_after_gap[opens_the_log].max(initial=days[0])
    last_day = day_before_gap[closes_the_log].min(initial=days[-1])
    return first_day, last_day + DAY


def settle_times(jobs: pd.DataFrame, findings: Findings, exported: float) -> None:
    """Work out each wait and end, and forget the outcomes of the jobs that have not ended.

    `exported` is a Unix time at which the log is known to have been up to date.
    """
    ids = jobs["job_id"]
    has_negative_run = jobs["run"] < 0
    findings.kept("negative run time, taken as unknown", ids[has_negative_run])
    has_ended = jobs["end"].notna() | jobs["run"].notna()
    jobs["run"] = jobs["run"].mask(has_negative_run)

    has_negative_wait = jobs["start"] < jobs["submit"]
    findings.kept("negative wait, taken as unknown", ids[has_negative_wait])
    jobs["wait"] = (jobs["start"] - jobs["submit"]).mask(has_negative_wait)

    # Clocks change and jobs are suspended; an outcome is known no earlier than either time says.
    end_of_run = np.fmax(jobs["start"], jobs["submit"]) + jobs["run"].fillna(0)
    jobs["end"] = np.fmax(jobs["end"], end_of_run).where(has_ended)
    for name in OUTCOMES:
        jobs[name] = jobs[name].where(jobs["run"].notna())

    last_known = max(latest_time(jobs), exported)
    is_stuck = jobs["end"].isna() & (stuck_after(jobs) < last_known)
    findings.kept("still running far beyond its limit, so left out of the load", ids[is_stuck])
