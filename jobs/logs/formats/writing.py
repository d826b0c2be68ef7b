"""The synthetic example, as a scheduler would have exported it."""

import bz2
import gzip
import lzma
from collections.abc import Callable
from pathlib import PurePath

import pandas as pd

from somebus_sim.jobs.logs.log import DAY, SYNTHETIC, JobLog

_MARK = "Synthetic log from `somebus jobs example`: no real machine or user"
_SWF_STATUS = {"completed": 1, "failed": 0, "timeout": 0}
_COMPRESSORS: dict[str, Callable[[bytes], bytes]] = {
    ".gz": gzip.compress,
    ".bz2": bz2.compress,
    ".xz": lzma.compress,
}


def log_bytes(log: JobLog, file_name: str) -> bytes:
    """In the format that the name calls for."""
    suffixes = PurePath(file_name.lower()).suffixes or [""]
    text = _swf_text(log) if ".swf" in suffixes else _sacct_text(log)
    return _COMPRESSORS.get(suffixes[-1], bytes)(text.encode())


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
