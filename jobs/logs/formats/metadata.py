"""What a job table in Parquet holds beside its jobs: the log's zone, sizes, findings and queue."""

import json
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from somebus_sim.jobs.logs.log import JobLog
from somebus_sim.support.errors import InputError

METADATA = b"somebus"  # the key of our metadata in a Parquet file
_VERSION = 2  # in version 1, `memory_used` could be the peak of a job's largest task


@dataclass(frozen=True)
class Metadata:
    """The metadata of one file. `JobLog` describes most of it.

    Attributes:
        memory_by_task: Whether the table's `memory_used` is that of each job's largest task.
    """

    timezone: str
    is_zone_known: bool
    processors: dict[str, int]
    notes: list[tuple[str, bool, int, str]]
    queue: pd.DataFrame
    memory_by_task: bool


def metadata_text(log: JobLog) -> str:
    """Return the JSON that is stored under the key `METADATA`."""
    metadata = {
        "version": _VERSION,
        "timezone": log.timezone,
        "processors": log.processors,
        "notes": log.notes.to_numpy().tolist(),
        "queue": log.queue.to_dict("list"),
        "is_zone_known": log.is_zone_known,
    }
    return json.dumps(metadata)


def read_metadata(text: bytes, path: Path) -> Metadata:
    """Read what `metadata_text` wrote, or raise `InputError`."""
    try:
        stored = json.loads(text)
        version = stored["version"]
        if version <= _VERSION:
            pd.Timestamp(0, tz=str(stored["timezone"]))  # which fails if there is no such zone
            notes = [
                (str(finding), bool(left_out), int(count), str(where))
                for finding, left_out, count, where in stored["notes"]
            ]
            return Metadata(
                timezone=stored["timezone"],
                is_zone_known=bool(stored.get("is_zone_known", True)),
                processors={name: int(size) for name, size in stored["processors"].items()},
                notes=notes,
                queue=pd.DataFrame(stored["queue"]),
                memory_by_task=bool(stored.get("memory_by_task")),
            )
    except (AttributeError, KeyError, OverflowError, TypeError, ValueError):
        raise InputError(f"{path} has damaged notes; write it again from its log") from None
    raise InputError(f"{path} is a job table of version {version}; upgrade somebus to read it")
