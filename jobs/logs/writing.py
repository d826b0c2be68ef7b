"""Write a log: its job table, or the synthetic example as a scheduler would have exported it."""

import bz2
import gzip
import io
import json
import lzma
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path, PurePath

import pandas as pd
import pyarrow as pa
import pyarrow.parquet

from somebus_sim.jobs.logs.log import DAY, SYNTHETIC, JobLog
from somebus_sim.support.errors import InputError
from somebus_sim.support.outputs import csv_text
from somebus_sim.support.tables.binary_files import PARQUET, WORKBOOKS

METADATA = b"somebus"  # the key of our notes in a Parquet file
_VERSION = 2  # in version 1, `memory_used` could be the peak of a job's largest task
_MARK = "Synthetic log from `somebus jobs example`: no real machine or user"
_SWF_STATUS = {"completed": 1, "failed": 0, "timeout": 0}
_COMPRESSORS: dict[str, Callable[[bytes], bytes]] = {
    ".gz": gzip.compress,
    ".bz2": bz2.compress,
    ".xz": lzma.compress,
}


def compressed(text: str, file_name: str) -> bytes:
    """Return text as a file's content, compressed if the name ends in `.gz`, `.bz2` or `.xz`."""
    return _COMPRESSORS.get(PurePath(file_name.lower()).suffix, bytes)(text.encode())


def table_bytes(log: JobLog, file_name: str) -> bytes:
    """Return the job table as CSV, or as Parquet with the log's zone, sizes and findings."""
    if (suffix := PurePath(file_name.lower()).suffix) in WORKBOOKS:
        raise InputError(f"the job table is written as .csv or .parquet, not as {suffix}")
    if suffix not in PARQUET:
        return compressed(csv_text(log.jobs), file_name)
    described = {"version": _VERSION, "timezone": log.timezone, "processors": log.processors}
    described["notes"] = log.notes.to_numpy().tolist()
    described["queue"] = log.queue.to_dict("list")
    described["is_zone_known"] = log.is_zone_known
    table = pa.Table.from_pandas(log.jobs, preserve_index=False)
    table = table.replace_schema_metadata({METADATA: json.dumps(described)})
    pyarrow.parquet.write_table(table, content := io.BytesIO(), compression="zstd")
    return content.getvalue()


@dataclass(frozen=True)
class Metadata:
    """What `table_bytes` stored beside the jobs.

    Attributes:
        memory_by_task: Whether the table's `memory_used` is that of each job's largest task.
    """

    timezone: str
    is_zone_known: bool
    sizes: dict[str, int]
    notes: list[tuple[str, bool, int, str]]
    queue: pd.DataFrame
    memory_by_task: bool


def check_metadata(text: bytes, path: Path) -> Metadata:
    """Read the notes of a Parquet job table, or raise `InputError`."""
    try:
        described = json.loads(text)
        if (version := described["version"]) <= _VERSION:
            pd.Timestamp(0, tz=str(described["timezone"]))
            return Metadata(
                timezone=described["timezone"],
                is_zone_known=bool(described.get("is_zone_known", True)),
                sizes={name: int(size) for name, size in described["processors"].items()},
                notes=[(str(a), bool(b), int(c), str(d)) for a, b, c, d in described["notes"]],
                queue=pd.DataFrame(described["queue"]),
                memory_by_task=bool(described.get("memory_by_task")),
            )
    except (AttributeError, KeyError, OverflowError, TypeError, ValueError):
        raise InputError(f"{path} has damaged notes; write it again with `jobs inspect`") from None
    raise InputError(f"{path} is a job table of version {version}; upgrade somebus to read it")


def log_bytes(log: JobLog, file_name: str) -> bytes:
    """Return the example log in the format that the name calls for."""
    suffixes = PurePath(file_name.lower()).suffixes or [""]
    text = _swf_text(log) if ".swf" in suffixes else _sacct_text(log)
    return compressed(text, file_name)


def _sacct_text(log: JobLog) -> str:
    jobs = log.jobs
    elapsed = jobs["run"].fillna(log.last_event - jobs["start"]).fillna(0)
    fields = {
        "JobID": jobs["job_id"],
        "Cluster": jobs["cluster"],
        "User": jobs["user"],
        "Partition": jobs["partition"],
        **{name.title(): _clock(jobs[name]) for name in ("submit", "eligible", "start", "end")},
        "Elapsed": elapsed.map(_duration),
        "Timelimit": jobs["time_limit"].map(_duration),
        "ReqCPUS": jobs["processors"].astype(int),
        "AllocCPUS": jobs["allocated"].fillna(0).astype(int),
        "State": jobs["state"].str.upper(),
        "JobName": jobs["name"],
    }
    return f"# {_MARK}\n" + pd.DataFrame(fields).to_csv(sep="|", index=False, lineterminator="\n")


def _swf_text(log: JobLog) -> str:
    """SWF has only finished jobs, and numbers for names."""
    jobs = log.jobs[log.scored]
    origin = int(log.jobs["submit"].min())
    numbered = {
        name: pd.factorize(jobs[name], sort=True)[0] + 1 for name in ("user", "name", "partition")
    }
    known = {
        **{1: jobs["job_id"], 2: jobs["submit"] - origin, 3: jobs["wait"], 4: jobs["run"]},
        **{5: jobs["allocated"], 8: jobs["processors"], 9: jobs["time_limit"]},
        **{11: jobs["state"].map(_SWF_STATUS), 12: numbered["user"], 14: numbered["name"]},
        16: numbered["partition"],
    }
    fields = pd.DataFrame(known).reindex(columns=range(1, 19), fill_value=-1).astype(int)
    header = f"; Note: {_MARK}\n; Computer: {SYNTHETIC}\n; UnixStartTime: {origin}\n"
    header += f"; MaxProcs: {log.size(SYNTHETIC)}\n"
    return header + fields.to_csv(sep=" ", index=False, header=False, lineterminator="\n")


def _clock(moments: pd.Series) -> pd.Series:
    return pd.to_datetime(moments, unit="s").dt.strftime("%Y-%m-%dT%H:%M:%S").fillna("Unknown")


def _duration(seconds: float) -> str:
    days, rest = divmod(int(seconds), DAY)
    return f"{f'{days}-' if days else ''}{rest // 3600:02}:{rest // 60 % 60:02}:{rest % 60:02}"
