"""Match the columns of a site's own table with those of the job table, and find their units."""

import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from somebus_sim.jobs.logs.log import COLUMNS, MEMORY_USED
from somebus_sim.jobs.logs.values.quantities import MEGABYTE
from somebus_sim.support.errors import InputError, check_choice, simplified
from somebus_sim.support.numbers.quantities import bytes_in, seconds_in
from somebus_sim.support.text import short_list

DURATIONS = ("wait", "run", "time_limit", "cpu_time")
SIZES = ("memory", *MEMORY_USED)
# The words by which a heading may name its own unit, as `wall_minutes` and `Memory (GB)` do.
_TIME_UNIT = re.compile(r"ms|s|secs?|seconds?|mins?|minutes?|h|hrs?|hours?|days?")
_SIZE_UNIT = re.compile(r"bytes|[kmgt]i?b")
# A heading's last word follows punctuation, as in `wall_hours` and `Memory (GB)`. Or else it begins
# with a capital, as in `wallHours` and `memGiB`.
_LAST_WORD = re.compile(r"(?:[\W_]([A-Za-z]+)|(?<=[a-z])([A-Z][a-z]*|[KMGT]i?B))[\W_]*$")
# Slurm measures these for one task. They are not a job's total, even if a mapping says so.
_OF_ONE_TASK = re.compile(r"(max|ave)(rss|vmsize)")
# Parts of the headings that such columns often have. They serve only to draft a mapping.
_HINTS = {
    "submit": "submi|queued|creat|ctime|arriv",
    "start": "start|beg[aiu]n",
    "end": "^end|end(time|at|date)?$|finish|complet",
    "time_limit": "limit|(wall|time).*req|req.*(wall|time)",
    "wait": "wait",
    "run": "elapsed|^run|duration",
    "gpus": "gpu",
    "processors": "cpus|core|proc|slots",
    "nodes": "nodes|nodecount",
    "user": "user|owner|login",
    "job_id": "jobid|jobnum|^id$|^job$",
    "partition": "partition|queue",
    "account": "account|project",
    "state": "state|status",
    "name": "name",
}
_HEADINGS_LISTED = 60
_LONGEST_HEADING = 100  # characters of one in a message


class ColumnMatch(NamedTuple):
    """The column of a site's table that holds a column of the job table.

    Attributes:
        place: Its position among the table's columns.
        heading: Its name there.
        unit: The seconds or megabytes that a plain 1 stands for, if a unit is named.
    """

    place: int
    heading: str
    unit: float | None = None


def check_mapping(mapping: str | Mapping[str, str] | None) -> dict[str, str]:
    """Return the heading for each of the job table's columns, from `key=heading,…` or a dict."""
    if isinstance(mapping, str):
        # A heading may hold a comma, so split only at a comma that `key=` follows.
        items = re.split(r",(?=[^,=]*=)", mapping.strip(" ,"))
        parts = (item.partition("=") for item in items)
        pairs = [(key, heading) for key, _, heading in parts]
    else:
        pairs = list((mapping or {}).items())
    checked: dict[str, str] = {}
    for key, heading in pairs:
        if not str(heading).strip():
            raise InputError(f"`mapping=` takes pairs such as submit=queued_at, not {key!r}")
        name = check_choice("`mapping=` key", key, COLUMNS)
        if name in checked:
            raise InputError(f"`mapping=` names {name} twice")
        checked[name] = str(heading).strip()
    return checked


def expected_names(mapping: Mapping[str, str]) -> set[str]:
    """Return the simplified headings that a table with this mapping may have."""
    headings = [*COLUMNS, *mapping.values(), *map(_without_unit, mapping.values())]
    return {simplified(heading) for heading in headings}


def match_columns(
    headings: Sequence[str], mapping: Mapping[str, str], source: object
) -> dict[str, ColumnMatch]:
    """Find the job table's columns in a table. One that has its usual name needs no mapping."""
    matches = {name: _match(name, entry, headings, source) for name, entry in mapping.items()}
    taken = {match.place for match in matches.values()}
    for name in COLUMNS:
        if name in matches:
            continue
        place = _place(name, headings, source)
        if place is not None and place not in taken:
            matches[name] = ColumnMatch(place, headings[place])
    if "memory_used" in matches and _OF_ONE_TASK.search(simplified(matches["memory_used"].heading)):
        matches.setdefault("task_memory_used", matches.pop("memory_used"))

    missing = _missing_columns(set(matches))
    if missing:
        raise InputError(f"{source} lacks the columns {'; '.join(missing)}. {map_advice(headings)}")
    return matches


def _match(name: str, entry: str, headings: Sequence[str], source: object) -> ColumnMatch:
    """Find the column for a mapping's entry, which is a heading, or one with a unit: `wall:min`."""
    place = _place(entry, headings, source)
    if place is not None:
        unit_name = _unit_in_heading(name, entry)
    else:
        place = _place(_without_unit(entry), headings, source)
        unit_name = entry.rpartition(":")[2].strip()
    if place is None:
        raise InputError(f"{source} has no column {entry!r}. {map_advice(headings)}")
    unit = _unit_factor(name, unit_name) if unit_name else None
    return ColumnMatch(place, headings[place], unit)


def _without_unit(entry: str) -> str:
    return entry.rpartition(":")[0] or entry


def _place(wanted: str, headings: Sequence[str], source: object) -> int | None:
    """Return the position of a heading. Its exact spelling goes before a simplified one."""
    places = [place for place, heading in enumerate(headings) if heading == wanted]
    if not places:
        name = simplified(wanted)
        places = [place for place, heading in enumerate(headings) if simplified(heading) == name]
    if len(places) > 1:
        raise InputError(f"{source} has {len(places)} columns named {wanted!r}")
    return places[0] if places else None


def _unit_in_heading(name: str, heading: str) -> str:
    """Return the unit with which the heading for a column of the job table ends, or nothing."""
    if name == "time_limit" and simplified(heading) == "timelimitraw":
        return "minutes"  # as sacct writes it
    match = _LAST_WORD.search(heading)
    word = (match[1] or match[2]).lower() if match else ""
    is_time_unit = name in DURATIONS and _TIME_UNIT.fullmatch(word)
    is_size_unit = name in SIZES and _SIZE_UNIT.fullmatch(word)
    return word if is_time_unit or is_size_unit else ""


def _unit_factor(name: str, unit: str) -> float:
    """Return the megabytes or the seconds in the unit of a column."""
    if name in SIZES:
        size = bytes_in(unit)
        if size is None:
            raise InputError(f"in `mapping=`, {name} takes bytes, KB, MB, GB or TB, not {unit!r}")
        return size / MEGABYTE
    if name in DURATIONS:
        seconds = seconds_in(unit)
        if seconds is None:
            raise InputError(
                f"in `mapping=`, {name} takes a unit of time, such as minutes, not {unit!r}"
            )
        return seconds
    raise InputError(f"in `mapping=`, {name} takes no unit; `time_format=` describes times")


def _missing_columns(present: set[str]) -> list[str]:
    """Name what a table lacks to place each job in time and to give it a size."""
    missing = []
    if "submit" not in present and not {"start", "wait"} <= present:
        missing.append("submit")
    has_start = "start" in present or "wait" in present
    if "run" not in present and not (has_start and "end" in present):
        missing.append("run, or start and end")
    if present.isdisjoint({"processors", "allocated", "nodes"}):
        missing.append("processors or nodes")
    return missing


def map_advice(headings: Sequence[str]) -> str:
    """List a table's columns, and draft a mapping for them."""
    named = [heading[:_LONGEST_HEADING] for heading in headings if heading]
    guessed = _guessed_mapping(named)
    needed = ["submit", "run"] if "run" in guessed else ["submit", "start", "end"]
    if "nodes" not in guessed:
        needed.append("processors")
    mapping = dict.fromkeys(needed, "COLUMN") | guessed
    draft = ",".join(f"{name}={heading}" for name, heading in mapping.items())
    listed = short_list(map(repr, named), _HEADINGS_LISTED)
    return f"Its columns are {listed}. Say which is which, starting from:\n`mapping={draft!r}`"


def _guessed_mapping(headings: Sequence[str]) -> dict[str, str]:
    """Give each column of the job table the shortest free heading that fits its hint."""
    free = list(headings)
    guessed = {}
    for name, hint in _HINTS.items():
        fitting = [heading for heading in free if re.search(hint, simplified(heading))]
        if fitting:
            guessed[name] = min(fitting, key=len)
            free.remove(guessed[name])
    return guessed
