"""Any table with a row for each job: our own job table, or a site's with `--map`."""

import contextlib
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
from pyarrow.parquet import ParquetFile

from somebus_sim.jobs.logs.cleaning.pieces import IS_SLURM, REQUEUED, SIBLING
from somebus_sim.jobs.logs.columns.layout import find_layout, known_headings
from somebus_sim.jobs.logs.columns.lives import job_times
from somebus_sim.jobs.logs.columns.spans import short_spelling
from somebus_sim.jobs.logs.columns.splitting import LINE, column_blocks
from somebus_sim.jobs.logs.columns.totals import FIRST_COLUMN, summary_rows
from somebus_sim.jobs.logs.formats import slurm
from somebus_sim.jobs.logs.formats.mapping import (
    DURATIONS,
    SIZES,
    match_columns,
    unit_in_heading,
    without_unit,
)
from somebus_sim.jobs.logs.history import check_history
from somebus_sim.jobs.logs.log import (
    COLUMNS,
    NODES_AS_PROCESSORS,
    NUMBER_COLUMNS,
    TEXT_COLUMNS,
    without_unmeasured_nodes,
)
from somebus_sim.jobs.logs.reader import Reader
from somebus_sim.jobs.logs.values.cells import Cells
from somebus_sim.jobs.logs.values.quantities import MEGABYTE, seconds_in
from somebus_sim.jobs.logs.writing import METADATA, check_metadata
from somebus_sim.support.errors import InputError, simplified
from somebus_sim.support.tables.binary_files import PARQUET, open_binary
from somebus_sim.support.tables.formulas import unprotected

_OWN_NAMES = {simplified(name) for name in COLUMNS}
_MOMENTS = ("submit", "start", "end", "eligible")
_SIZE_WITH_UNIT = re.compile(r"\d ?([kmgtp](i?b)?[cn]?|[cn])$", re.IGNORECASE)
_SWF_LABELS = ("user", "name", "partition", "qos", "account")
_YEAR_9000 = 2.2e11
_STATES = {
    **dict.fromkeys(("complete", "finished", "done", "success", "succeeded"), "completed"),
    **dict.fromkeys(("queued", "waiting"), "pending"),
    "canceled": "cancelled",
}
# A file's cells, the factor for each column's unit, and whether its notes say that `memory_used` is
# that of the largest task. That is `None` for a file without notes.
_Opened = tuple[Cells, dict[str, float], bool | None]


def recognizes(lines: list[str]) -> bool:
    """Say whether one of a file's first lines has the job table's own headings."""
    found = (known_headings(line, _OWN_NAMES) for line in lines[:50])
    return any("submit" in names and names & {"run", "processors"} for names in found)


def read(paths: list[Path], reader: Reader) -> pd.DataFrame:
    """Return a row for each job in the files."""
    tables = [_read_file(path, reader) for path in paths]
    return tables[0] if len(tables) == 1 else pd.concat(tables)


def _read_file(path: Path, reader: Reader) -> pd.DataFrame:
    opened = _parquet_cells if path.suffix.lower() in PARQUET else _text_cells
    cells, factors, is_by_task = opened(path, reader)
    numbers, needed = _numbers(cells, factors)
    jobs = pd.DataFrame(_texts(cells) | numbers, copy=False)
    if "history" in cells and "hold" in cells and "task_memory_used" not in cells:
        jobs = _from_version_1(jobs, is_by_task)
    is_kept = cells.report_unreadable(needed)
    jobs = jobs if is_kept.all() else jobs[is_kept]
    _complete(jobs, cells, factors)
    jobs = _with_requeues_in_order(jobs)
    # Tasks of an array may share an id and a submit time, and each is a job all the same.
    shared = jobs[jobs["job_id"].duplicated(keep=False)].sort_values(
        ["start", "end"], kind="stable"
    )
    siblings = shared.groupby(["cluster", "job_id", "submit"], dropna=False).cumcount()
    alike = shared["job_id"][shared.duplicated()]
    reader.note("row equal to another, kept as a job of its own", alike, False, warns=True)
    return jobs.assign(**{SIBLING: siblings.reindex(jobs.index, fill_value=0)})


def _from_version_1(jobs: pd.DataFrame, is_by_task: bool | None) -> pd.DataFrame:
    """Bring one of our tables up to date, whose `memory_used` may be only a part of the total.

    From Slurm it is the peak of the largest task. Without notes, the cells must show the source.
    """
    has_swf_labels = all(jobs[name].str.fullmatch(r"\d*").all() for name in _SWF_LABELS)
    has_swf_gaps = jobs[["eligible", "gpus"]].isna().all(axis=None)
    is_from_swf = has_swf_labels and has_swf_gaps and (jobs["user"] != "").any()
    if is_by_task is None:
        is_by_task = not is_from_swf and jobs["job_id"].str.fullmatch(slurm.JOB_ID).any()
    if is_by_task:
        return jobs.assign(task_memory_used=jobs["memory_used"], memory_used=np.nan)
    return jobs if is_from_swf else without_unmeasured_nodes(jobs)


def _with_requeues_in_order(jobs: pd.DataFrame) -> pd.DataFrame:
    """Give the row after a lost run a new submit time, as Slurm does, so that they are joined."""
    if not (is_lost := jobs["state"].isin([REQUEUED, "resizing", "preempted", "node_fail"])).any():
        return jobs
    own = jobs[jobs["job_id"].isin(jobs["job_id"][is_lost])].sort_values("start", kind="stable")
    before = own.assign(is_lost=is_lost).groupby(["cluster", "job_id", "user"]).shift()
    follows = before["is_lost"].eq(True) & ~(own["start"] < before["end"]) & before["end"].notna()
    jobs = jobs.assign(**{IS_SLURM: False})
    jobs.loc[own.index[follows], "submit"] = np.fmax(own["submit"], before["end"])[follows]
    jobs.loc[own.index[follows], IS_SLURM] = True
    return jobs


def _text_cells(path: Path, reader: Reader) -> _Opened:
    mapped = {simplified(each(h)) for h in reader.mapping.values() for each in (str, without_unit)}
    layout = find_layout(path, reader.first_lines(path), mapped | _OWN_NAMES, reader.delimiter)
    found = match_columns(layout.headings, reader.mapping, path)
    places = {name: place for name, (place, _) in found.items()}
    blocks = column_blocks(path, layout, places | {FIRST_COLUMN: 0}, reader)
    cells = Cells.of(blocks, ["job_id", *_MOMENTS], path, reader)
    cells.headings = {name: layout.headings[place] for name, place in places.items()}
    if "history" not in cells:  # a table that we wrote has no totals
        _drop_summaries(cells)
    return cells, {name: factor for name, (_, factor) in found.items()}, None


def _drop_summaries(cells: Cells) -> None:
    amounts = [name for name in NUMBER_COLUMNS if name in cells]
    amounts = [name for name in amounts if name not in _MOMENTS or cells.holds_numbers(name)]
    is_summary = summary_rows(cells, amounts)
    places = [f"{cells.path.name}, line {line}" for line in cells.lines[is_summary]]
    cells.reader.note("row of totals or averages", places)
    cells.keep(~is_summary)


def _parquet_cells(path: Path, reader: Reader) -> _Opened:
    with open_binary(path, "a Parquet file", pa.ArrowException) as file:
        stored = ParquetFile(file)
        reader.count_records(stored.metadata.num_rows)
        headings = stored.schema_arrow.names
        found = match_columns(headings, reader.mapping, path)
        table = stored.read({headings[place] for place, _ in found.values()})
    is_by_task = None
    if described := (table.schema.metadata or {}).get(METADATA):
        metadata = check_metadata(described, path)
        is_by_task = metadata.memory_by_task
        reader.queues.append(metadata.queue)
        reader.logged_timezone = metadata.timezone
        reader.is_zone_known &= metadata.is_zone_known or reader.timezone is not None
        reader.sizes |= metadata.sizes
        for finding, left_out, count, where in metadata.notes:
            reader.tally(finding, count, where.removesuffix("; …").split("; "), left_out)
    columns = {name: table[headings[place]] for name, (place, _) in found.items()}
    for name, column in columns.items():
        if pa.types.is_dictionary(column.type):
            columns[name] = column.cast(column.type.value_type)
    cells = Cells(pa.table(columns | {LINE: np.arange(1, len(table) + 1)}), path, reader)
    cells.headings = {name: headings[place] for name, (place, _) in found.items()}
    return cells, {name: factor for name, (_, factor) in found.items()}, is_by_task


def _texts(cells: Cells) -> dict[str, pd.Series]:
    texts = {name: cells.text(name) for name in TEXT_COLUMNS}
    if cells.path.suffix.lower() not in PARQUET:
        for name, column in texts.items():
            if (is_protected := column.str.startswith("'")).any():
                texts[name] = column.mask(is_protected, column[is_protected].map(unprotected))
    if texts["job_id"].str.endswith(".0").all():  # as pandas writes whole numbers beside a gap
        texts["job_id"] = texts["job_id"].str.removesuffix(".0")
    if "job_id" not in cells:
        earlier = cells.reader.records - len(cells.lines)  # so that two files share no number
        texts["job_id"] = pd.Series(earlier + np.arange(1, len(cells.lines) + 1)).astype(str)
    return texts | {
        "state": cells.labels("state", _state),
        "history": cells.labels("history", check_history),
    }


def _state(text: str) -> str:
    with contextlib.suppress(ValueError):
        text = slurm.state(text)
    return _STATES.get(text, text.lower())


def _numbers(
    cells: Cells, factors: dict[str, float]
) -> tuple[dict[str, np.ndarray], dict[str, np.ndarray]]:
    """Return the columns of numbers, and what `Cells.report_unreadable` takes."""
    readings = cells.times(_MOMENTS, reads_serial_days=False)
    spans = readings["end"].early - readings["start"].early
    short = short_spelling(cells, "run", "time_limit", spans, False)
    values: dict[str, np.ndarray] = {}
    # Sizes come last, since one may be for each processor or each node.
    for name in sorted(NUMBER_COLUMNS, key=SIZES.__contains__):
        factor = factors.get(name, 1)
        if name in _MOMENTS:
            continue
        if name in DURATIONS and not cells.holds_numbers(name):
            values[name] = cells.seconds(name, short, bare=factor)
        elif name in SIZES and any(map(_SIZE_WITH_UNIT.search, cells.sample(name))):
            processors = np.where(
                values["processors"] > 0, values["processors"], values["allocated"]
            )
            values[name] = slurm.requested_memory(
                cells, name, processors, values["nodes"], MEGABYTE * factor
            )
        elif name == "gpus" and any("gpu" in text for text in cells.sample(name)):
            values[name] = cells.amounts(
                name, lambda text: float(text) if text.isdecimal() else slurm.gres_gpus(text)
            )
        else:
            values[name] = cells.numbers(name) * factor
    times, needed = job_times(cells, readings, values["run"], values["wait"])
    return times | values, needed


def _unit_near(seconds: float) -> str:
    units = ("ms", "seconds", "minutes", "hours", "days")
    sizes = np.array([seconds_in(unit) for unit in units])
    return units[np.abs(np.log(max(seconds, 1e-9) / sizes)).argmin()]


def _complete(jobs: pd.DataFrame, cells: Cells, factors: dict[str, float]) -> None:
    """Fill in the times and states that follow from the others, and check their units."""
    reader, source = cells.reader, cells.path
    for name in ("start", "end", "eligible"):  # databases write 0, −1 or 9999 for "not yet"
        jobs[name] = jobs[name].mask((jobs[name] <= 0) & (jobs["submit"] > jobs[name] + 86_400))
        jobs[name] = jobs[name].mask(jobs[name] > _YEAR_9000)
    spans = {"run": jobs["end"] - jobs["start"], "wait": jobs["start"] - jobs["submit"]}
    for name, span in spans.items():
        ratio = (span / jobs[name])[(span > 120) & (jobs[name] > 0)]
        if len(ratio) and not 0.1 < ratio.median() < 10:
            unit = _unit_near(ratio.median() * factors[name])
            raise InputError(
                f"{source}: {cells.headings[name]} disagrees with the clock times, which give "
                f"{ratio.median():.3g} times as much; name its unit, as in "
                f"--map {name}={cells.headings[name]}:{unit}"
            )
    if "submit" not in cells:
        jobs["submit"] = jobs["start"] - jobs["wait"]
    start = jobs["start"].fillna(jobs["submit"] + jobs["wait"])
    is_open = jobs["state"].isin(["pending", "running", "suspended"])
    jobs["start"] = start.mask(jobs["state"] == "pending")
    jobs["end"] = jobs["end"].mask(is_open)
    # Our own table leaves the run time of a job empty if it is not known.
    span = (jobs["end"] - start).where(jobs["end"] > start) if "history" not in cells else np.nan
    jobs["run"] = jobs["run"].fillna(span).mask(is_open)
    unfinished = jobs["end"].isna() & jobs["run"].isna()
    jobs.loc[unfinished & (jobs["state"] == ""), "state"] = "pending"
    jobs.loc[unfinished & ~is_open & (jobs["state"] == "pending") & start.notna(), "state"] = (
        "running"
    )
    # A job that the table calls over, with no end time, has left the queue at an unknown moment.
    is_over = unfinished & jobs["state"].isin(["completed", "cancelled", "failed", "timeout"])
    jobs["end"] = jobs["end"].mask(is_over, np.fmax(start, jobs["submit"]))
    if "processors" not in cells and "allocated" not in cells:
        reader.note(NODES_AS_PROCESSORS, [source.name], left_out=False, warns=True)
        jobs["processors"] = jobs["nodes"]
    excess = (jobs["run"] / jobs["time_limit"].where(jobs["time_limit"] > 0)).quantile(0.75)
    has_unit = unit_in_heading("time_limit", reader.mapping.get("time_limit", ""))
    is_bare = not has_unit and cells.holds_numbers("time_limit")
    if excess > 3 and is_bare and "history" not in cells:
        unit = "minutes" if excess < 90 else "hours" if excess < 5400 else "days"
        heading = f"{cells.headings['time_limit']}:{unit}"
        raise InputError(
            f"{source}: the jobs run {excess:.3g} times as long as their limits if those are "
            f"seconds; name the unit, as in --map time_limit={heading}"
        )
