"""Write a log: its job table, or the synthetic example as a scheduler would have exported it."""

import bz2
import gzip
import io
import lzma
from collections.abc import Callable
from pathlib import PurePath

import pandas as pd
import pyarrow as pa
import pyarrow.parquet

from somebus_sim.jobs.logs.formats import swf
from somebus_sim.jobs.logs.formats.metadata import METADATA, metadata_text
from somebus_sim.jobs.logs.log import SYNTHETIC, JobLog
from somebus_sim.support.errors import InputError
from somebus_sim.support.outputs import csv_text
from somebus_sim.support.tables.files.binary_files import PARQUET, WORKBOOKS
from somebus_sim.support.text import duration

_EXAMPLE_TITLE = "Synthetic log from `somebus jobs example`: no real machine or user"
_SWF_STATUS = {"completed": 1, "failed": 0, "timeout": 0}
_COMPRESSORS: dict[str, Callable[[bytes], bytes]] = {
    ".gz": gzip.compress,
    ".bz2": bz2.compress,
    ".xz": lzma.compress,
}


def compressed(text: str, file_name: str) -> bytes:
    """Return text as a file's content, compressed if the name ends in `.gz`, `.bz2` or `.xz`."""
    compress = _COMPRESSORS.get(PurePath(file_name).suffix.lower())
    return compress(text.encode()) if compress else text.encode()


def table_bytes(log: JobLog, file_name: str) -> bytes:
    """Return the job table as CSV, or as Parquet with the log's zone, sizes and findings."""
    suffix = PurePath(file_name).suffix.lower()
    if suffix in WORKBOOKS:
        raise InputError(f"the job table is written as .csv or .parquet, not as {suffix}")
    if suffix not in PARQUET:
        return compressed(csv_text(log.jobs), file_name)
    table = pa.Table.from_pandas(log.jobs, preserve_index=False)
    table = table.replace_schema_metadata({METADATA: metadata_text(log)})
    content = io.BytesIO()
    pyarrow.parquet.write_table(table, content, compression="zstd")
    return content.getvalue()


def log_bytes(log: JobLog, file_name: str) -> bytes:
    """Return the example log as SWF if the name has `.swf`, and otherwise as a sacct export."""
    is_swf = ".swf" in PurePath(file_name.lower()).suffixes
    text = _swf_text(log) if is_swf else _sacct_text(log)
    return compressed(text, file_name)


def _sacct_text(log: JobLog) -> str:
    jobs = log.jobs
    elapsed = jobs["run"].fillna(log.last_event - jobs["start"]).fillna(0)
    fields = {
        "JobID": jobs["job_id"],
        "Cluster": jobs["cluster"],
        "User": jobs["user"],
        "Partition": jobs["partition"],
        "Submit": _sacct_times(jobs["submit"]),
        "Eligible": _sacct_times(jobs["eligible"]),
        "Start": _sacct_times(jobs["start"]),
        "End": _sacct_times(jobs["end"]),
        "Elapsed": _sacct_durations(elapsed),
        "Timelimit": _sacct_durations(jobs["time_limit"]),
        "ReqCPUS": jobs["processors"].astype(int),
        "AllocCPUS": jobs["allocated"].fillna(0).astype(int),
        "State": jobs["state"].str.upper(),
        "JobName": jobs["name"],
    }
    rows = pd.DataFrame(fields).to_csv(sep="|", index=False, lineterminator="\n")
    return f"# {_EXAMPLE_TITLE}\n{rows}"


def _sacct_times(moments: pd.Series) -> pd.Series:
    return pd.to_datetime(moments, unit="s").dt.strftime("%Y-%m-%dT%H:%M:%S").fillna("Unknown")


def _sacct_durations(seconds: pd.Series) -> pd.Series:
    return seconds.astype(int).map(duration).str.zfill(len("HH:MM:SS"))


def _swf_text(log: JobLog) -> str:
    """Write the finished jobs, which are all that SWF holds."""
    jobs = log.jobs[log.scored]
    origin = int(log.jobs["submit"].min())
    known = {
        "job": jobs["job_id"],
        "submit": jobs["submit"] - origin,
        "wait": jobs["wait"],
        "run": jobs["run"],
        "allocated": jobs["allocated"],
        "processors": jobs["processors"],
        "limit": jobs["time_limit"],
        "status": jobs["state"].map(_SWF_STATUS),
        "user": _numbered(jobs["user"]),
        "executable": _numbered(jobs["name"]),
        "partition": _numbered(jobs["partition"]),
    }
    fields = pd.DataFrame(known).reindex(columns=list(swf.FIELDS), fill_value=swf.UNKNOWN)
    header = (
        f"; Note: {_EXAMPLE_TITLE}\n"
        f"; Computer: {SYNTHETIC}\n"
        f"; UnixStartTime: {origin}\n"
        f"; MaxProcs: {log.size(SYNTHETIC)}\n"
    )
    rows = fields.astype(int).to_csv(sep=" ", index=False, header=False, lineterminator="\n")
    return header + rows


def _numbered(names: pd.Series) -> pd.Series:
    """Replace each name by its place in the alphabet, from 1, since SWF has only numbers."""
    return names.rank(method="dense")
