"""Apply what-ifs such as `partitions.gpu.nodes=+2` to a cluster's settings."""

import math
import re
from collections.abc import Iterable, Mapping
from typing import Any

import pandas as pd

from somebus_sim.jobs.logs.log import partitions_in
from somebus_sim.jobs.scheduler.settings.cluster import (
    ANY,
    KEYS,
    SCOPES,
    ClusterSettings,
    Key,
    any_amount,
    known_keys,
    pattern_of,
)
from somebus_sim.support.errors import InputError, warn

Changes = str | Iterable[str] | Mapping[str, Any]
_SIZES = ("nodes", "processors", "gpus")
_RELATIVE = re.compile(r"([+-])(\d[\w.:-]*)(%?)")
_NAMED_BY = {"partitions": "partition", "qos": "qos", "accounts": "account", "users": "user"}


def parse_changes(changes: Changes) -> dict[Key, str]:
    """Return the value for each key, after checking that the key exists."""
    if isinstance(changes, Mapping):
        changes = [f"{key}={value}" for key, value in changes.items()]
    parsed = {}
    for text in [changes] if isinstance(changes, str) else changes:
        name, equals, value = (part.strip() for part in text.partition("="))
        words = name.split(".")
        depth = 2 if words[0].lower() == "limits" else 1
        fixed = [word.lower().replace("-", "_") for word in words]
        middle = [".".join(words[depth:-1]).strip('"')] if len(words) > depth + 1 else []
        key = (*fixed[:depth], *middle, *fixed[depth:][-1:])  # a name in the middle may hold dots
        if pattern_of(key) not in KEYS and not _is_size(key):
            raise InputError(
                f"unknown --change key {name!r}; the keys are:\n  {', '.join(_SIZES)}\n"
                f"  partitions.NAME.{{{','.join(_SIZES)}}}{known_keys()}"
            )
        if not (equals and value):
            raise InputError(f"--change takes KEY=VALUE, such as {name}=2")
        if key in parsed:
            raise InputError(f"--change names {name} twice")
        parsed[key] = value
    return parsed


def _is_size(key: Key) -> bool:
    return key[-1] in _SIZES and (len(key) == 1 or (len(key) == 3 and key[0] == "partitions"))


def changed(
    settings: ClusterSettings, changes: Mapping[Key, str], jobs: pd.DataFrame
) -> ClusterSettings:
    """Return the settings after the changes. A value such as `+2` or `-10%` is relative."""
    groups = settings.names("nodes")
    for key, text in changes.items():
        _check_name(settings, key, jobs)
        if (
            key[0] == "nodes"
            and len(key) == 3
            and key[1] not in groups
            and ("nodes", key[1], "partitions") not in changes
        ):
            raise InputError(
                f"the groups of nodes are {', '.join(groups)}; for a new one, give "
                f"nodes.{key[1]}.partitions too"
            )
        if _is_size(key):
            settings = _resized(settings, key, text)
        else:
            usual = (*key[:2], ANY, key[3]) if key[0] == "limits" else key
            present = settings.values.get(key, settings.get(*usual))
            settings = settings.with_values({key: _absolute(key, text, present)})
    for name in settings.names("outages"):
        if not 0 < settings.get("outages", name, "from") < settings.get("outages", name, "until"):
            raise InputError(f"outages.{name} needs a time `from`, and a later time `until`")
    return settings


def _check_name(settings: ClusterSettings, key: Key, jobs: pd.DataFrame) -> None:
    """Refuse a misspelt name, with which a change would do nothing."""
    column = SCOPES[key[1]][0] if key[0] == "limits" else _NAMED_BY.get(key[0])
    if column is None or (key[0] == "limits" and key[2] == ANY):
        return
    names = {name for text in jobs[column].unique() for name in partitions_in(text)} - {""}
    names |= {
        *settings.names(*key[:-2]),
        *(settings.names("accounts") if column == "account" else ()),
    }
    if key[-2] not in names and key[-2].partition("/")[2] not in names:
        listed = ", ".join(sorted(names)[:20]) + ", …" * (len(names) > 20)
        raise InputError(
            f"--change names the {column} {key[-2]!r}, but the log has {listed or 'none'}"
        )


def _absolute(key: Key, text: str, present: Any) -> Any:
    if not (match := _RELATIVE.fullmatch(text)):
        return text
    if isinstance(present, str | list | bool) or not math.isfinite(present):
        raise InputError(f"{'.'.join(key)} is now {present}, so it cannot change by {text}")
    is_plain = match[3] or _is_size(key) or re.fullmatch(r"[\d.]+", match[2])
    step = (any_amount if is_plain else KEYS[pattern_of(key)][0])(".".join(key), match[2])
    return present + float(f"{match[1]}1") * step * (present / 100 if match[3] else 1)


def _resized(settings: ClusterSettings, key: Key, text: str) -> ClusterSettings:
    """Give a partition or the machine a new total, by changing one group of its nodes.

    That is the largest group which serves no other partition, or else the largest.
    """
    name, partition, resource = ".".join(key), key[1] if len(key) == 3 else None, key[-1]
    groups = settings.names("nodes") if partition is None else settings.groups_in(partition)
    if not groups:
        raise InputError(f"the partition {partition!r} has no nodes to add to")
    present = settings.total(resource, partition)
    total = any_amount(name, _absolute(key, text, present))

    def of(group: str, field: str) -> Any:
        return 1 if field == "nodes" else settings.get("nodes", group, field)

    def merit(group: str) -> tuple[bool, bool, float]:
        amount = of(group, "count") and of(group, "count") * of(group, resource)
        return amount > 0, {*of(group, "partitions")} - {ANY} == {partition}, amount

    group = max(groups, key=merit)
    count, more = of(group, "count"), total - present
    if partition is not None and not merit(group)[1]:
        warn(f"{name} changes nodes that other partitions can use too")
    if resource == "nodes" and of(group, "processors") == 1:
        warn(f"the size of a node is not known, so {name} counts processors")
    cap = ("limits", "partition", partition or "", resource)
    if cap in settings.values and math.isfinite(more):  # which would hold it to its old size
        settings = settings.with_values({cap: max(settings.values[cap] + more, 1)})
    if resource == "gpus":
        own = count * of(group, "gpus") + more if math.isfinite(present) else total
        return _with_gpus(settings, group, any_amount(name, own))
    if (count := count + round(more / of(group, resource))) < 0 or not total:
        raise InputError(f"{name} cannot fall to {total:g}; change nodes.NAME.count instead")
    return settings.with_values({("nodes", group, "count"): count})


def _with_gpus(settings: ClusterSettings, group: str, total: float) -> ClusterSettings:
    """Spread whole GPUs over a group's nodes. Those that get one more become a new group."""
    own = {key[2]: value for key, value in settings.values.items() if key[:2] == ("nodes", group)}
    count = max(settings.get("nodes", group, "count"), 1)
    if settings.get("nodes", group, "processors") == 1:  # a pool, in which only the total matters
        return settings.with_values({("nodes", group, "gpus"): (total + 1e-7) / count})
    each, rest = divmod(round(total), count)
    values = {("nodes", group, "gpus"): each, ("nodes", group, "count"): count - rest}
    larger = own | {"gpus": each + 1, "count": rest} if rest else {}
    return settings.with_values(values | {("nodes", f"{group}+", k): v for k, v in larger.items()})
