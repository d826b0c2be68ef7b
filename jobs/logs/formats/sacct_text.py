"""Slurm's `sacct --parsable` and `--parsable2`."""

import itertools
import math
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from somebus_sim.jobs.logs.formats import slurm
from somebus_sim.jobs.logs.formats.clocks import unix_times
from somebus_sim.jobs.logs.formats.quantities import NOTHING, count, duration, megabytes
from somebus_sim.jobs.logs.formats.reader import Reader
from somebus_sim.jobs.logs.formats.sacct_records import JOB_ID, Layout, records
from somebus_sim.support.errors import InputError, simplified

_NEEDED = {
    "JobID": ("jobid", "jobidraw"),
    "Submit": ("submit",),
    "Start": ("start",),
    "End or Elapsed": ("end", "elapsed", "elapsedraw"),
    "ReqCPUS or AllocCPUS": ("reqcpus", "ncpus", "alloccpus", "reqtres", "alloctres"),
}
_TIMES = ("submit", "eligible", "start", "end")
_USED = {
    *itertools.chain(*_NEEDED.values()),
    *("eligible", "timelimit", "timelimitraw", "reqmem", "reqnodes", "nnodes", "reqgres", "state"),
    *("user", "uid", "jobname", "partition", "qos", "account", "cluster", "reason"),
    "executablesize",
}
# The headerless export that Open XDMoD's documentation asks for.
_XDMOD = (
    "jobid,jobidraw,cluster,partition,qos,account,group,gid,user,uid,submit,eligible,start,end,"
    "elapsed,exitcode,state,nnodes,ncpus,reqcpus,reqmem,reqtres,alloctres,timelimit,nodelist,jobname"
)
_SEPARATORS = "|\t;,"
_PER_CORE_FLAG = 2**31  # some versions print memory a core as this plus the size, "a node"


def recognizes(lines: list[str]) -> bool:
    """Say whether a file that starts with these lines is a sacct export."""
    return any(_is_header(line) or line.count("|") >= 3 for line in lines)


def read(paths: list[Path], reader: Reader) -> pd.DataFrame:
    """Return a row for each job in the files."""
    return slurm.oldest_first(
        [slurm.settle(_Export(path, reader).records(), reader) for path in paths]
    )


def _is_header(line: str) -> bool:
    words = {simplified(word) for word in re.split(r"[|\t;, ]", line[:5000].replace(" I", "I"))}
    return len(words & _USED) >= 3 or (bool(words & {"jobid", "jobidraw"}) and "|" in line)


def _find_layout(path: Path, reader: Reader) -> tuple[Layout, Iterator[tuple[int, str]]]:
    lines = reader.lines(path)
    first = list(itertools.islice(lines, 20))
    above = itertools.takewhile(lambda entry: not re.search(r"\d:\d\d:\d\d.*[|]", entry[1]), first)
    header = next((entry for entry in above if _is_header(entry[1])), None)
    sample = header[1] if header else first[-1][1]
    separator = "|" if sample.count("|") >= 3 else max(_SEPARATORS, key=sample.count)
    if header:
        names = sample.split(separator if separator in sample else None)
    elif reader.columns:
        names = _XDMOD.split(",") if reader.columns == ["xdmod"] else reader.columns
        names = [name.partition("%")[0] for name in names]  # sacct's own widths, as in JobName%30
        if all(line.endswith("|") and line.count("|") >= len(names) for _, line in first[:5]):
            names = [*names, ""]  # --parsable ends every line with a bar
    else:
        raise InputError(
            f"{path} has no header. Name its {sample.count(separator) + 1} fields with --columns "
            f"(--columns xdmod for Open XDMoD's layout), or export it with:\n{slurm.EXPORT_COMMAND}"
        )
    names = [simplified(name) for name in names]
    missing = [label for label, choices in _NEEDED.items() if not set(choices) & set(names)]
    if missing or separator not in sample:
        problem = f"lacks the columns {'; '.join(missing)}" if missing else "is not parsable output"
        raise InputError(f"{path} {problem}. Export the log with:\n{slurm.EXPORT_COMMAND}")
    body = itertools.chain(first[first.index(header) + 1 :] if header else first, lines)
    return Layout(names, separator), (entry for entry in body if not header or entry[1] != sample)


class _Export:
    """One file's job records as text, indexed by line, and their conversion."""

    def __init__(self, path: Path, reader: Reader) -> None:
        self.path, self.reader = path, reader
        layout, lines = _find_layout(path, reader)
        used = {name: at for at, name in enumerate(layout.names) if name in _USED}
        rows: dict[int, list[str]] = {}
        shared: dict[str, str] = {}  # most cells repeat, and a long log would store each anew
        for number, cells in records(lines, layout, path, reader):
            job_id = cells[layout.id_at].strip()
            if not (match := JOB_ID.fullmatch(job_id)):
                reader.malformed(path, number, f"{job_id[:40]!r} is not a job id")
            elif match["step"]:
                reader.note("step of a job", [job_id])
            else:
                reader.count_records()
                kept = (cells[at].strip() for at in used.values())
                rows[number] = [shared.setdefault(cell, cell) for cell in kept]
        self.cells = pd.DataFrame(list(rows.values()), list(rows), list(used), dtype=object)
        self.faults: dict[int, str] = {}

    def records(self) -> pd.DataFrame:
        times = self._times()
        allocated = self._first("alloccpus", "ncpus").fillna(self._resource("alloctres", "cpu"))
        asked = self._first("reqcpus").fillna(self._resource("reqtres", "cpu"))
        processors = asked.where(asked > 0).fillna(allocated)
        limit = self._parse("timelimit", duration).fillna(60 * self._first("timelimitraw"))
        gpus = self._resource("reqtres", "gres/gpu").fillna(self._parse("reqgres", _gres_gpus))
        table = times.assign(
            job_id=self._text("jobid", "jobidraw"),
            elapsed=self._first("elapsedraw").fillna(self._parse("elapsed", duration)),
            processors=processors,
            allocated=allocated,
            time_limit=limit,
            memory=self._memory(processors),
            gpus=gpus,
            executable_size=self._first("executablesize"),
            state=self._parse("state", slurm.state, ""),
            hold=self._holds(times["eligible"].notna()),
            user=self._text("user", "uid"),
            name=self._text("jobname"),
            **{name: self._text(name) for name in ("partition", "qos", "account", "cluster")},
        )
        for line in sorted(self.faults):
            self.reader.malformed(self.path, line, self.faults[line])
        return table.drop(index=list(self.faults))

    def _text(self, *names: str) -> pd.Series:
        present = [name for name in names if name in self.cells]
        return self.cells[present[0]] if present else pd.Series("", self.cells.index, object)

    def _parse(self, name: str, parse: Callable[[str], Any], missing: Any = math.nan) -> pd.Series:
        cells, meanings, wrong = self._text(name), {"": missing}, []
        for cell in set(cells) - {""}:
            try:
                meanings[cell] = parse(cell)
            except ValueError:
                wrong.append(cell)
        self._reject(name, cells[cells.isin(wrong)])
        return cells.map(meanings).astype(object if missing == "" else float)

    def _reject(self, name: str, cells: pd.Series) -> None:
        for line, cell in cells.items():
            self.faults.setdefault(line, f"cannot read {cell[:40]!r} as {name}")

    def _first(self, *names: str) -> pd.Series:
        return self._parse(next((name for name in names if name in self.cells), names[0]), count)

    def _resource(self, name: str, kind: str) -> pd.Series:
        return self._parse(name, lambda text: _resource(text, kind))

    def _times(self) -> pd.DataFrame:
        texts = pd.concat({name: self._text(name) for name in _TIMES})
        readings = unix_times(texts, self.reader.timezone, self.path)
        wrong = readings["early"].isna() & ~texts.astype(str).str.lower().isin(NOTHING)
        for (name, line), cell in texts[wrong].items():
            self.faults.setdefault(line, f"cannot read {cell[:40]!r} as the {name} time")
        early, late = (
            pd.DataFrame(np.reshape(readings[name], (len(_TIMES), -1)).T, self.cells.index, _TIMES)
            for name in ("early", "late")
        )
        # In the hour that repeats, take the reading that keeps a job's events in order.
        early["start"] = early["start"].mask(early["start"] < early["submit"], late["start"])
        early["end"] = early["end"].mask(early["end"] < early["start"], late["end"])
        return early

    def _holds(self, has_eligible_time: pd.Series) -> pd.Series:
        holds = pd.Series(
            map(slurm.hold, self._text("reason"), has_eligible_time), self.cells.index, object
        )
        if "eligible" in self.cells:
            holds[(holds == "") & ~has_eligible_time] = "not eligible"
        return holds

    def _memory(self, processors: pd.Series) -> pd.Series:
        size = self._parse("reqmem", lambda text: megabytes(text.lower().rstrip("cn?")))
        unit = self._text("reqmem").astype(str).str[-1:].str.lower()
        flagged = (size >= _PER_CORE_FLAG) & (size < 2 * _PER_CORE_FLAG)
        nodes = self._first("reqnodes", "nnodes").fillna(1).clip(lower=1)
        copies = np.select([flagged | (unit == "c"), unit == "n"], [processors, nodes], 1)
        return self._resource("reqtres", "mem").fillna((size - flagged * _PER_CORE_FLAG) * copies)


def _resource(text: str, kind: str) -> float:
    """The amount of `kind` in a list such as `cpu=8,mem=24G,gres/gpu:a100=2`."""
    amounts = dict(item.split("=") for item in text.lower().split(",") if item not in NOTHING)
    if kind in amounts:
        return megabytes(amounts[kind]) if kind == "mem" else count(amounts[kind])
    typed = [count(amount) for name, amount in amounts.items() if name.startswith(f"{kind}:")]
    return sum(typed) if typed or (amounts and kind == "gres/gpu") else math.nan


def _gres_gpus(text: str) -> float:
    return sum(map(int, re.findall(r"gpu(?::[^:,]+)?:(\d+)", text.lower())))
