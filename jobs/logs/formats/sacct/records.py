"""Turn sacct's records, from its text or its JSON, into rows of the job table."""

import numpy as np
import pandas as pd

from somebus_sim.jobs.logs.cleaning.findings import Findings
from somebus_sim.jobs.logs.cleaning.pieces import IS_SLURM, REQUEUED, RESIZING
from somebus_sim.jobs.logs.formats.slurm import placeholder_of, task_count, task_spans
from somebus_sim.jobs.logs.log import QUEUE_COLUMNS
from somebus_sim.jobs.logs.reader import Reader


def job_rows(records: pd.DataFrame, reader: Reader) -> pd.DataFrame:
    """Return the rows for one export's records, and give the reader their `QUEUE_COLUMNS`.

    The records have the job table's columns, but `elapsed` in place of `run`.
    """
    jobs = _with_settled_times(records, reader)
    is_revoked = jobs["state"] == "revoked"  # by another cluster of a federation
    if is_revoked.any():
        finding = "copy of a job that ran on another cluster"
        reader.findings.left_out(finding, jobs["job_id"][is_revoked])
        jobs = jobs[~is_revoked]

    waiting = jobs[jobs["state"] == "pending"]
    queue = waiting.reindex(columns=["cluster", "job_id", *QUEUE_COLUMNS])
    throttles = queue["job_id"].astype(str).str.extract(r"%(\d+)]$")[0]  # as in 12_[1-99%5]
    queue["throttle"] = queue["throttle"].fillna(throttles.astype(float))

    jobs = jobs.drop(columns=list(QUEUE_COLUMNS), errors="ignore")
    arrays = jobs["job_id"][jobs["job_id"].str.endswith("]")]
    tasks = sum(task_count(task_spans(job_id)[1]) for job_id in arrays)
    reader.count_records(tasks - len(arrays))
    reader.queues.append(_with_a_row_a_task(queue))
    return _with_a_row_a_task(jobs)


def _with_settled_times(records: pd.DataFrame, reader: Reader) -> pd.DataFrame:
    """Make each record's times agree with its state, which outranks them."""
    start = records["start"]
    end = records["end"]
    elapsed = records["elapsed"]
    states = records["state"].mask(records["state"] == "", "unknown")
    # These words are flags, which a record that has not ended may carry too.
    is_open = end.isna() & states.isin(["unknown", REQUEUED, RESIZING])
    states = states.mask(is_open, "pending").mask(is_open & start.notna(), "running")
    is_pending = states == "pending"
    is_running = states.isin(["running", "suspended"])

    # Before Slurm 22.05, a job that was cancelled in the queue got its end as its start.
    was_withdrawn = (states == "cancelled") & (start == end) & ~(elapsed > 0)
    start = start.mask(is_pending | was_withdrawn)
    reader.exported = np.nanmax([reader.exported, (start + elapsed)[is_running].max()])
    run = elapsed.fillna(end - start).where(start.notna() & ~is_running)
    end = end.fillna(start + run).fillna(records["submit"]).mask(is_pending | is_running)
    return records.drop(columns="elapsed").assign(
        state=states,
        start=start,
        end=end,
        run=run,
        allocated=records["allocated"].where(start.notna()),
        hold=records["hold"].where(is_pending & records["eligible"].isna(), ""),
        **{IS_SLURM: True},
    )


def _with_a_row_a_task(jobs: pd.DataFrame) -> pd.DataFrame:
    """Replace each record such as `123_[9-100%5]` by a row for each of its tasks."""
    is_array = jobs["job_id"].str.endswith("]").to_numpy(bool)
    if not is_array.any():
        return jobs
    copies = np.ones(len(jobs), int)
    task_ids = []
    for row, job_id in zip(np.flatnonzero(is_array), jobs["job_id"][is_array], strict=True):
        array, spans = task_spans(job_id)
        copies[row] = task_count(spans)
        task_ids += [f"{array}_{task}" for span in spans for task in span]
    jobs = jobs.take(np.repeat(np.arange(len(jobs)), copies)).reset_index(drop=True)
    jobs.loc[np.repeat(is_array, copies), "job_id"] = task_ids
    return jobs


def joined_exports(exports: list[pd.DataFrame], findings: Findings) -> pd.DataFrame:
    """Join the rows of several exports. The newest comes last, so that its records win a tie."""
    if len(exports) > 1:
        exports = sorted(exports, key=_last_event)
    return _without_placeholders(pd.concat(exports, ignore_index=True), findings)


def _last_event(jobs: pd.DataFrame) -> float:
    return jobs[["submit", "start", "end"]].max().fillna(0).max()


def _without_placeholders(jobs: pd.DataFrame, findings: Findings) -> pd.DataFrame:
    """Drop each plain `27` beside which `27_1` or `27+0` stands; see `placeholder_of`."""
    was_withdrawn = (jobs["state"] == "cancelled") & jobs["start"].isna()
    withdrawn = jobs.loc[was_withdrawn, ["cluster", "job_id", "submit"]]
    placeholders = withdrawn.assign(job_id=withdrawn["job_id"].map(placeholder_of))
    replaced = placeholders[placeholders["job_id"] != withdrawn["job_id"]]
    if replaced.empty:
        return jobs
    is_early = pd.MultiIndex.from_frame(withdrawn).isin(pd.MultiIndex.from_frame(replaced))
    findings.left_out("early record of a job array", withdrawn["job_id"][is_early])
    return jobs.drop(withdrawn.index[is_early])
