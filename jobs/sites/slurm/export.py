"""Fetch a Slurm cluster's log, and keep it up to date.

The file is `sacct --parsable2` text with Unix times. Each job's steps are folded into its own
record, and its name comes last, where a bar does no harm. A first line says what period it covers.
"""

import math
import re
import time
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import tzlocal

from somebus_sim.jobs.logs.formats.sacct.text_file import EXPORT_TITLE
from somebus_sim.jobs.logs.log import DAY, MAX_JOBS
from somebus_sim.jobs.logs.writing import compressed
from somebus_sim.jobs.scheduler.settings.slurm_output import CONFIGURATION_FILES
from somebus_sim.jobs.sites.slurm import commands
from somebus_sim.jobs.sites.slurm.accounting import (
    IDS_A_CALL,
    by_id,
    first_moment,
    in_slices,
    job_number,
)
from somebus_sim.jobs.sites.slurm.commands import Record
from somebus_sim.jobs.sites.slurm.queue import queued_jobs, reconciled
from somebus_sim.jobs.sites.slurm.records import ADDED_IN_VERSION_2, COLUMNS, cells_of, has_ended
from somebus_sim.support.errors import InputError, warn
from somebus_sim.support.outputs import StrPath, claim, write_files
from somebus_sim.support.running.runner import Progress
from somebus_sim.support.tables.binary_files import PARQUET, WORKBOOKS
from somebus_sim.support.tables.text_files import open_text

_VERSION = 2
_COLUMNS_BY_VERSION = {
    1: tuple(name for name in COLUMNS if name not in ADDED_IN_VERSION_2),
    _VERSION: COLUMNS,
}
_FIRST_PERIOD = 90 * DAY
_OVERLAP = 3600  # seconds that are fetched again, since the database may have lagged
_AWAITS_SEQUEL = re.compile(r"\|(REQUEUE\w*|RESIZING|PREEMPTED|NODE_FAIL)\|")


@dataclass
class _Export:
    """The Unix times that a file covers, and its lines by job id and submit time.

    A job that has not ended is kept as its record, since it is asked for again.
    """

    since: int
    until: int
    ended: dict[tuple[str, str], str] = field(default_factory=dict)
    living: dict[tuple[str, str], Record] = field(default_factory=dict)

    def add(self, record: Record) -> None:
        key = record["JobID"], record["Submit"]
        if has_ended(record):
            self.living.pop(key, None)
            self.ended[key] = _line(record)
        else:
            self.ended.pop(key, None)
            self.living[key] = record
        if len(self.ended) > MAX_JOBS:
            raise InputError(
                f"the period has over {MAX_JOBS:,} jobs; begin a new file with --since"
            )

    def drop_stand_ins(self) -> None:
        """Drop the plain id under which accounting showed an array before it knew the tasks."""
        for job_id, submit in [*self.ended, *self.living]:
            if "_" in job_id:
                self.ended.pop((job_number(job_id), submit), None)


def export_jobs(
    out: StrPath,
    *,
    since: str | float | None = None,
    config: StrPath | None = None,
    progress: Progress | None = None,
) -> dict[str, Any]:
    """Write the jobs of the Slurm cluster that this machine belongs to, and return their counts.

    Args:
        out: The log. If an earlier export wrote it, only what has changed is fetched.
        since: The first day, as a local date, a Unix time or a span such as `30d`. By default it
            is that of the earlier export, or else 90 days ago.
        config: A folder for the cluster's partitions, nodes, priority settings, QOS and
            associations.
        progress: Is called with a stage's name, the work done and its total.
    """
    out, now, zone = Path(out), math.ceil(time.time()), tzlocal.get_localzone_name() or "UTC"
    if out.suffix.lower() in (*PARQUET, *WORKBOOKS):
        raise InputError("an export is text, such as jobs.log; `jobs inspect --out` converts it")
    begin = None if since is None else first_moment(since, now, zone)
    with claim(out), claim(config, CONFIGURATION_FILES):
        first = now - _FIRST_PERIOD if begin is None else begin
        export = _earlier_export(out) or _Export(since=first, until=first)
        periods = [(max(export.until - _OVERLAP, export.since), now)]
        if begin is not None and begin < export.since:
            periods.append((begin, export.since))
        export.since, export.until = min(export.since, periods[-1][0]), now
        fetched = _update(export, periods, progress or (lambda *_: None))
        files = {out: compressed(_text(export, zone), out.name)}
        if config is not None:
            texts = zip(CONFIGURATION_FILES, commands.configuration(), strict=True)
            files |= {Path(config, name): text.encode() for name, text in texts}
        write_files(files)
    states = [record["State"] for record in export.living.values()]
    return {
        "records": len(export.ended) + len(states),
        "fetched": fetched,
        "pending": states.count("PENDING"),
        "running": len(states) - states.count("PENDING"),
        "out": out,
    }


def _earlier_export(out: Path) -> _Export | None:
    if not (out.exists() and out.stat().st_size):
        return None
    with open_text(out, None) as file:
        title = EXPORT_TITLE.match(file.readline(200))
        columns = _COLUMNS_BY_VERSION.get(int(title[1])) if title else None
        if not title or not columns or file.readline() != "|".join(columns) + "\n":
            raise InputError(f"{out} is not an earlier export, so it is kept; change --out")
        export = _Export(int(title[2]), int(title[3]))
        for number, line in enumerate(file, 3):
            cells = line.rstrip("\n").split("|", len(columns) - 1)
            if len(cells) < len(columns):
                raise InputError(f"{out}, line {number} is damaged; export to a new file")
            export.add(dict(zip(columns, cells, strict=True)))
    return export


def _update(export: _Export, periods: list[tuple[int, int]], progress: Progress) -> int:
    """Fetch the periods and every job that has not ended, and return the count of records."""
    unsettled, export.living = export.living, {}
    fetched = set()
    for record in in_slices(periods, progress):
        export.add(record)
        fetched.add((record["JobID"], record["Submit"]))
    # A query by time misses the jobs that are not yet eligible. A query by id finds them.
    queue, user = queued_jobs(), commands.user_name()
    job_ids = [*queue, *(job_id for job_id, _ in (*unsettled, *export.living))]
    job_ids += [
        key[0]
        for key, line in export.ended.items()
        if _AWAITS_SEQUEL.search(line) and key in fetched
    ]
    # A job that was cancelled at once may have been an array whose tasks were not yet known.
    recent = periods[0][0]
    job_ids += [key[0] for key in export.ended if int(key[1]) >= recent and key not in fetched]
    numbers = sorted({job_number(job_id) for job_id in job_ids})
    oldest = min([export.since, *(int(submit) for _, submit in unsettled)])
    clusters = {job["Cluster"] for job in queue.values()}
    export.living = {}
    for first in range(0, len(numbers), IDS_A_CALL):
        for record in by_id(numbers[first : first + IDS_A_CALL]):
            # Slurm reuses its ids, so the answer may hold jobs of long ago.
            if not record["End"].isdecimal() or int(record["End"]) >= oldest:
                export.add(record)
                fetched.add((record["JobID"], record["Submit"]))
    _check_one_cluster(export, clusters)
    if is_hidden := commands.hides_other_users():
        warn(
            "this site hides other users' jobs (PrivateData=jobs), so waits cannot be predicted "
            "well from your export; ask an operator for one"
        )
    living, export.living = export.living, {}
    for record in reconciled(living.values(), export.ended, queue, user if is_hidden else None):
        export.add(record)
    export.drop_stand_ins()
    return len(fetched & export.ended.keys()) + len(export.living)


def _check_one_cluster(export: _Export, clusters: set[str]) -> None:
    lines = export.ended.values()
    clusters |= {
        line.split("|")[1] for line in (next(iter(lines), ""), next(reversed(lines), "")) if line
    }
    if len(clusters) > 1:
        raise InputError(
            f"one file cannot hold the clusters {' and '.join(sorted(clusters))}; change --out"
        )


def _line(record: Record) -> str:
    return "|".join(cells_of(record))


def _text(export: _Export, zone: str) -> str:
    title = f"# somebus jobs export {_VERSION}, from {export.since} to {export.until}, zone {zone}"
    lines = export.ended | {key: _line(record) for key, record in export.living.items()}
    in_order = (lines[key] for key in sorted(lines, key=lambda key: (key[1], len(key[0]), key[0])))
    return "\n".join([title, "|".join(COLUMNS), *in_order, ""])
