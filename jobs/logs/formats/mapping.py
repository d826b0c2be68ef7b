"""Which column of a site's own table holds which column of the job table."""

import re
import shlex
from collections.abc import Mapping, Sequence

from somebus_sim.jobs.logs.log import COLUMNS, MEMORY_USED
from somebus_sim.jobs.logs.values.quantities import seconds_in
from somebus_sim.support.errors import InputError, check_choice, simplified

DURATIONS = ("wait", "run", "time_limit", "cpu_time")
SIZES = ("memory", *MEMORY_USED)
# Schedulers count memory in powers of 1,024, however they spell the unit.
_MEGABYTES = {"bytes": 2**-20, "KB": 2**-10, "MB": 1, "GB": 2**10, "TB": 2**20}
_MEGABYTES |= {"KiB": 2**-10, "MiB": 1, "GiB": 2**10, "TiB": 2**20}
# The words by which a heading may name its own unit, as `wall_minutes` and `Memory (GB)` do.
_TIME_UNIT = re.compile(r"ms|s|secs?|seconds?|mins?|minutes?|h|hrs?|hours?|days?")
_SIZE_UNIT = re.compile(r"bytes|[kmgt]i?b")
_LAST_WORD = re.compile(r"(?:[\W_]([A-Za-z]+)|(?<=[a-z])([A-Z][a-z]*|[KMGT]i?B))[\W_]*$")
# Slurm measures these for one task, whatever a mapping takes them for.
_OF_ONE_TASK = re.compile(r"(max|ave)(rss|vmsize)")
# Parts of the headings that such columns often have. They serve only to draft a --map.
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


def check_mapping(mapping: str | Mapping[str, str] | None) -> dict[str, str]:
    """Return the heading for each of the job table's columns, from `key=heading,…` or a dict."""
    if isinstance(mapping, str):
        # A heading may hold a comma, so only one before the next key ends it.
        items = re.split(r",(?=[^,=]*=)", mapping.strip(" ,"))
        pairs = [(key, heading) for key, _, heading in (item.partition("=") for item in items)]
    else:
        pairs = list((mapping or {}).items())
    checked: dict[str, str] = {}
    for key, heading in pairs:
        if not str(heading).strip():
            raise InputError(f"--map takes pairs such as submit=queued_at, not {key!r}")
        if (name := check_choice("--map key", key, COLUMNS)) in checked:
            raise InputError(f"--map names {name} twice")
        checked[name] = str(heading).strip()
    return checked


def without_unit(heading: str) -> str:
    """Return `wall` for `wall:minutes`."""
    return heading.rpartition(":")[0] or heading


def match_columns(
    headings: Sequence[str], mapping: Mapping[str, str], source: object
) -> dict[str, tuple[int, float]]:
    """Return the place of each job column that the table has, and the factor for its unit.

    A column that has the job table's own name needs no mapping.
    """
    found = {}
    for name, heading in mapping.items():
        place = _place(heading, headings, source)
        if place is not None:
            found[name] = place, _factor(name, unit_in_heading(name, heading))
            continue
        place = _place(without_unit(heading), headings, source)
        if place is None:
            raise InputError(f"{source} has no column {heading!r}. {map_advice(headings)}")
        found[name] = place, _factor(name, heading.rpartition(":")[2])
    taken = {place for place, _ in found.values()}
    for name in COLUMNS:
        if name in found:
            continue
        place = _place(name, headings, source)
        if place is not None and place not in taken:
            found[name] = place, 1.0
    if "memory_used" in found:
        heading = headings[found["memory_used"][0]]
        if _OF_ONE_TASK.search(simplified(heading)):
            found.setdefault("task_memory_used", found.pop("memory_used"))
    has = found.keys()
    needs = {
        "submit": "submit" in has or {"start", "wait"} <= has,
        "run, or start and end": "run" in has or ("end" in has and has & {"start", "wait"}),
        "processors or nodes": has & {"processors", "allocated", "nodes"},
    }
    if missing := [need for need, is_met in needs.items() if not is_met]:
        raise InputError(f"{source} lacks the columns {'; '.join(missing)}. {map_advice(headings)}")
    return found


def unit_in_heading(name: str, heading: str) -> str:
    """Return the unit with which the heading for a column of the job table ends, or nothing."""
    if name == "time_limit" and simplified(heading) == "timelimitraw":
        return "minutes"  # as sacct writes it
    match = _LAST_WORD.search(heading)
    word = (match[1] or match[2]).lower() if match else ""
    is_time_unit = name in DURATIONS and _TIME_UNIT.fullmatch(word)
    is_size_unit = name in SIZES and _SIZE_UNIT.fullmatch(word)
    return word if is_time_unit or is_size_unit else ""


def _factor(name: str, unit: str) -> float:
    """Return the seconds or megabytes in the unit of a column."""
    if not unit:
        return 1.0
    if name in SIZES:
        return _MEGABYTES[check_choice("unit", unit, _MEGABYTES)]
    if name not in DURATIONS:
        raise InputError(f"--map {name} takes no unit; --time-format describes times")
    seconds = seconds_in(unit.strip())
    if seconds is None:
        raise InputError(f"--map {name} takes a unit of time, such as minutes, not {unit!r}")
    return seconds


def _place(wanted: str, headings: Sequence[str], source: object) -> int | None:
    places = [n for n, heading in enumerate(headings) if heading == wanted]
    places = places or [
        n for n, each in enumerate(headings) if simplified(each) == simplified(wanted)
    ]
    if len(places) > 1:
        raise InputError(f"{source} has {len(places)} columns named {wanted!r}")
    return places[0] if places else None


def map_advice(headings: Sequence[str]) -> str:
    """List a table's columns, and draft a `--map` for them."""
    left, pairs = [heading for heading in headings if heading], {}
    listed = ", ".join(repr(heading[:40]) for heading in left[:60]) + ", …" * (len(left) > 60)
    for name, hint in _HINTS.items():
        fitting = [heading for heading in left if re.search(hint, simplified(heading))]
        if fitting:
            left.remove(heading := min(fitting, key=len))
            pairs[name] = heading[:100]
    needed = ["submit", *(["run"] if "run" in pairs else ["start", "end"])]
    needed += [] if "nodes" in pairs else ["processors"]
    draft = ",".join(
        f"{name}={heading}" for name, heading in (dict.fromkeys(needed, "COLUMN") | pairs).items()
    )
    return (
        f"Its columns are {listed}. Say which is which, starting from:\n--map {shlex.quote(draft)}"
    )
