"""Find the fields of a sacct export, and gather its job records and its steps."""

import contextlib
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from somebus_sim.jobs.logs.columns.layout import Layout, find_layout, known_headings, separator_of
from somebus_sim.jobs.logs.columns.splitting import LINE, column_blocks
from somebus_sim.jobs.logs.formats import slurm
from somebus_sim.jobs.logs.formats.mapping import map_advice
from somebus_sim.jobs.logs.formats.sacct.steps import STEP_COLUMNS, step_figures
from somebus_sim.jobs.logs.reader import Reader
from somebus_sim.jobs.logs.values.cells import Cells
from somebus_sim.jobs.logs.values.quantities import durations
from somebus_sim.jobs.logs.values.zones import check_timezone
from somebus_sim.support.errors import InputError, simplified

TIMES = ("submit", "eligible", "start", "end")
_NEEDED = {
    "JobID": ("jobid", "jobidraw"),
    "Submit": ("submit",),
    "Start": ("start",),
    "End or Elapsed": ("end", "elapsed", "elapsedraw"),
    "End or State": ("end", "state"),
    "ReqCPUS, AllocCPUS or NNodes": (
        *("reqcpus", "ncpus", "alloccpus", "reqtres", "alloctres"),
        *("nnodes", "reqnodes", "allocnodes"),
    ),
}
FIELDS = {
    *(name for names in _NEEDED.values() for name in names),
    *("eligible", "timelimit", "timelimitraw", "reqmem", "reqgres", "allocgres", "state", "reason"),
    *("user", "uid", "jobname", "partition", "qos", "account", "cluster", "executablesize"),
    *("maxrss", "averss", "tresusageintot", "ntasks", "totalcpu"),
    "noderss",  # the peak of a job's fullest node, which `jobs export` adds
    *("dependency", "queuepriority", "expectedstart", "throttle"),  # which `jobs export` adds
}
_MEASURED = {"maxrss", "averss", "tresusageintot", "totalcpu"}
_FREE_TEXT = {"jobname", "comment", "admincomment", "systemcomment", "submitline", "workdir"}
_FREE_TEXT |= {"constraints", "extra", "stdout", "stderr", "stdin", "container", "wckey"}
_EMPTY_IN_STEPS = ("user", "uid", "timelimit", "timelimitraw", "partition", "qos", "reqtres")
# The headerless export that Open XDMoD's documentation asks for.
_XDMOD = (
    "jobid,jobidraw,cluster,partition,qos,account,group,gid,user,uid,submit,eligible,start,end,"
    "elapsed,exitcode,state,nnodes,ncpus,reqcpus,reqmem,reqtres,alloctres,timelimit,nodelist,jobname"
)
EXPORT_TITLE = re.compile(r"# somebus jobs export (\d+), from (\d+) to (\d+), zone ([\w/+-]+)")


def has_header(lines: list[str], delimiter: str | None = None) -> bool:
    """Say whether one of a file's first lines names sacct's fields."""
    found = (known_headings(line, FIELDS, delimiter) for line in lines[:50])
    return any(len(names) >= 3 or names & {"jobid", "jobidraw"} for names in found)


class SacctFile:
    """One export.

    Attributes:
        cells: The job records, by the simplified names of sacct's fields.
        id_field: `jobid`, or else `jobidraw`.
    """

    def __init__(self, path: Path, reader: Reader) -> None:
        self._path, self._reader = path, reader
        self._layout = _layout(path, reader)
        names = self._layout.names
        self.id_field = "jobid" if "jobid" in names else "jobidraw"
        self._wanted = {name: names.index(name) for name in sorted(FIELDS) if name in names}
        self._steps: list[pd.DataFrame] = []
        self._last_job = ""
        self._headings = dict(zip(names, self._layout.headings, strict=True))
        self.cells = Cells.of(self._job_blocks(), [self.id_field, *TIMES], path, reader)
        self.cells.headings = self._headings

    def steps(self) -> pd.DataFrame:
        """Return the steps' `STEP_COLUMNS` and `cpu_time`. `job` is a row of `cells`."""
        if not (self._steps and len(self.cells.lines)):
            return pd.DataFrame(columns=[*STEP_COLUMNS, "cpu_time"], dtype=float)
        steps, ids = pd.concat(self._steps, ignore_index=True), self.cells.text(self.id_field)
        # sacct prints steps under their job. Where a user has sorted the rows, the id must tell.
        owner = np.maximum(np.searchsorted(self.cells.lines, steps[LINE]) - 1, 0)
        if (is_stray := ids.array.take(owner) != steps["job_id"].array).any():
            last = ids.drop_duplicates(keep="last")
            by_id = pd.Series(last.index, last.array)
            owner[is_stray] = steps["job_id"][is_stray].map(by_id).fillna(-1)
        return steps.assign(job=owner)[owner >= 0]

    def _job_blocks(self) -> Iterator[pa.Table]:
        for block in column_blocks(self._path, self._layout, self._wanted, self._reader):
            ids = block[self.id_field]
            is_step = np.asarray(pc.match_substring_regex(ids, rf"^{slurm.JOB_ID}[.,][\w+-]+$"))
            is_step = is_step | self._are_steps_without_suffix(block, is_step)
            self._set_aside(block.filter(is_step) if is_step.any() else block[:0])
            is_job = np.asarray(pc.match_substring_regex(ids, f"^{slurm.JOB_ID}$")) & ~is_step
            wrong = block.filter(~is_job & ~is_step)
            for line, text in zip(
                wrong[LINE].to_pylist(), wrong[self.id_field].to_pylist(), strict=True
            ):
                if simplified(text) in FIELDS:
                    raise InputError(
                        f"{self._path}, line {line} is a header with other fields than the first; "
                        "give the two exports as separate files"
                    )
                is_cut = text.endswith("+") or "..." in text
                problem = "is cut short, so export again" if is_cut else "is not a job id"
                self._reader.malformed(self._path, line, f"{text[:40]!r} {problem}", problem)
            jobs = block if is_job.all() else block.filter(is_job)
            yield self._without_cut_values(jobs) if self._layout.spans else jobs

    def _are_steps_without_suffix(self, block: pa.Table, is_step: np.ndarray) -> np.ndarray:
        """Find steps such as `7.0`, which a spreadsheet saves as `7`."""
        if self._layout.spans or not len(block):
            return np.zeros(len(block), bool)
        ids = block[self.id_field]
        owners = _job_of(ids) if is_step.any() else ids
        before = pa.chunked_array([[self._last_job], *owners.chunks])[:-1]
        self._last_job = owners[-1].as_py()
        suspect = np.asarray(pc.equal(ids, before))
        telling = [name for name in _EMPTY_IN_STEPS if name in self._wanted]
        for name in telling:
            suspect = suspect & np.asarray(pc.equal(block[name], ""))
        if not telling:  # a step is submitted as it starts, and sacct itself keeps the suffix
            is_resaved = "|" not in self._layout.separator
            suspect = suspect & is_resaved & np.asarray(pc.equal(block["submit"], block["start"]))
        return suspect

    def _set_aside(self, steps: pa.Table) -> None:
        ids = steps[self.id_field]
        self._reader.note("step of a job", ids)
        if not (len(steps) and _MEASURED & self._wanted.keys()):
            return
        cells = Cells(steps, self._path, self._reader)
        cells.headings = self._headings
        figures = step_figures(cells)
        figures["job_id"] = _job_of(ids).to_pandas()
        figures["name"] = pc.replace_substring_regex(ids, "^[^.,]*[.,]?", "").to_pandas()
        figures["cpu_time"] = cells.parse("totalcpu", durations)
        figures[LINE] = cells.lines
        cells.report_unreadable({})
        self._steps.append(figures)

    def _without_cut_values(self, jobs: pa.Table) -> pa.Table:
        """Blank each value that fixed-width output has cut short and marked with `+`."""
        for name in self._wanted.keys() - {"state", self.id_field, "submit", "start", "end"}:
            begin, end = self._layout.spans[place := self._wanted[name]]
            is_full = pc.equal(pc.binary_length(jobs[name]), end - begin)
            is_cut = pc.and_(is_full, pc.ends_with(jobs[name], "+"))
            heading = self._layout.headings[place]
            finding = f"{heading} cut short and taken as unknown; export with --parsable2"
            self._reader.note(finding, jobs[name].filter(is_cut), left_out=False, warns=True)
            whole = pc.if_else(is_cut, "", jobs[name])
            jobs = jobs.set_column(jobs.column_names.index(name), name, whole)
        return jobs


def _job_of(ids: pa.ChunkedArray) -> pa.ChunkedArray:
    """Return `7` for the step `7.0`, which a spreadsheet may have saved as `7,0`."""
    return pc.list_element(
        pc.split_pattern(pc.replace_substring(ids, ",", "."), ".", max_splits=1), 0
    )


def _layout(path: Path, reader: Reader) -> Layout:
    lines = reader.first_lines(path)
    if title := EXPORT_TITLE.match(lines[0][1]):
        with contextlib.suppress(InputError):
            reader.logged_timezone = check_timezone(title[4])
    if has_header([line for _, line in lines], reader.delimiter):
        layout = find_layout(path, lines, FIELDS, reader.delimiter)
    else:
        layout = _stated_layout(path, [line for _, line in lines], reader)
    names = layout.names
    if missing := [label for label, choices in _NEEDED.items() if not {*choices} & {*names}]:
        advice = f"\nIf it is not from sacct: {map_advice(layout.headings)}" * (not layout.spans)
        raise InputError(
            f"{path} lacks the columns {'; '.join(missing)}. {slurm.EXPORT_ADVICE}{advice}"
        )
    if layout.separator == " " and not layout.spans:
        raise InputError(
            f"{path} has spaces between its fields, but no rule of dashes to give their widths. "
            + slurm.EXPORT_ADVICE
        )
    # A spreadsheet quotes text, and sacct does not.
    is_resaved = not reader.delimiter and any(
        f'{layout.separator}"' in layout.separator + line for _, line in lines
    )
    if layout.separator in (",", ";", "\t") and (is_resaved or not _FREE_TEXT & {*names}):
        return layout
    free_text = tuple(place for place, name in enumerate(names) if name in _FREE_TEXT)
    return replace(layout, free_text=free_text)


def _stated_layout(path: Path, lines: list[str], reader: Reader) -> Layout:
    """Take the fields from `--columns`, for an export without a header."""
    # sacct's --delimiter may be any text. It stands between the job id and the next field.
    shown = re.match(r"[\d_]+(\W*\|\W*?)(?=[\w-])", lines[-1])
    separator = reader.delimiter or separator_of(re.sub(r"[^\w|;,\t]", "", lines[-1]))
    if not reader.delimiter and "|" in lines[-1]:
        separator = shown[1] if shown and shown[1].count("|") == 1 else "|"
    widths = Counter(line.count(separator) + 1 for line in lines)
    usual = widths.most_common(1)[0][0]
    if not reader.columns:
        raise InputError(
            f"{path} has no header. Name its {usual} fields with --columns (--columns xdmod for "
            f"Open XDMoD's layout). {slurm.EXPORT_ADVICE}"
        )
    names = _XDMOD.split(",") if reader.columns == ["xdmod"] else reader.columns
    names = [name.partition("%")[0] for name in names]  # sacct's own widths, as in JobName%30
    if usual > len(names) and all(line.endswith(separator) for line in lines[:5]):
        names.append("")  # --parsable ends every line with a separator
    if len(names) not in widths and (usual < len(names) or len(lines) > 2):
        raise InputError(f"{path} has {usual} fields a line, but --columns names {len(names)}")
    return Layout(names, separator)
