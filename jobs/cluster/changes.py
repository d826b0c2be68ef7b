"""Apply what-ifs such as `partitions.gpu.nodes=+2` to a cluster's settings."""

import math
import re
from collections.abc import Iterable, Mapping
from typing import Any

import pandas as pd

from somebus_sim.jobs.cluster.settings import (
    ANY,
    KEYS,
    SCOPES,
    ClusterSettings,
    Key,
    known_keys,
    pattern_of,
)
from somebus_sim.jobs.logs.log import partitions_in
from somebus_sim.support.errors import InputError

Changes = str | Iterable[str] | Mapping[str, Any]
_SIZES = ("nodes", "processors", "gpus")
_RELATIVE = re.compile(r"([+-]\d+(?:\.\d+)?)(%?)")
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
        middle = [".".join(words[depth:-1]).strip('"')] * (
            len(words) > depth + 1
        )  # a name may hold dots
        key = (*fixed[:depth], *middle, *fixed[depth:][-1:])
        if pattern_of(key) not in KEYS and not _is_size(key):
            raise InputError(
                f"unknown --change key {name!r}; the keys are:\n  {', '.join(_SIZES)}\n"
                f"  partitions.NAME.{{{','.join(_SIZES)}}}{known_keys()}"
            )
        if not (equals and value):
            raise InputError(f"--change takes KEY=VALUE, such as {name}=2")
        parsed[key] = value
    return parsed


def _is_size(key: Key) -> bool:
    return key[-1] in _SIZES and (len(key) == 1 or (len(key) == 3 and key[0] == "partitions"))


def changed(
    settings: ClusterSettings, changes: Mapping[Key, str], jobs: pd.DataFrame
) -> ClusterSettings:
    """Return the settings after the changes. A value such as `+2` or `-10%` is relative."""
    for key, text in changes.items():
        _check_name(settings, key, jobs)
        if _is_size(key):
            settings = _resized(settings, key, text)
        else:
            settings = settings.with_values({key: _absolute(key, text, settings.get(*key))})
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
    if key[-2] not in names:
        listed = ", ".join(sorted(names)[:20]) + ", …" * (len(names) > 20)
        raise InputError(
            f"--change names the {column} {key[-2]!r}, but the log has {listed or 'none'}"
        )


def _absolute(key: Key, text: str, present: Any) -> Any:
    if not (match := _RELATIVE.fullmatch(text)):
        return text
    if isinstance(present, str | list | bool) or not math.isfinite(present):
        raise InputError(f"{'.'.join(key)} is now {present}, so it cannot change by {text}")
    return present + float(match[1]) * (present / 100 if match[2] else 1)


def _resized(settings: ClusterSettings, key: Key, text: str) -> ClusterSettings:
    """Give a partition or the machine a new total, by changing its largest group of nodes."""
    partition, resource = key[1] if len(key) == 3 else None, key[-1]
    groups = settings.names("nodes") if partition is None else settings.groups_in(partition)
    present = settings.total(resource, partition)
    total = KEYS["nodes.NAME.count"][0](".".join(key), _absolute(key, text, present))
    if not groups:
        raise InputError(f"the partition {partition!r} has no nodes to add to")

    def size(group: str, of: str = resource) -> float:
        return settings.get("nodes", group, "count") * (
            1 if of == "nodes" else settings.get("nodes", group, of)
        )

    if resource == "gpus":  # they go into the nodes that have some, or else into all
        fitted = [group for group in groups if 0 < size(group) < math.inf] or groups
        each = total / max(sum(size(group, "nodes") for group in fitted), 1)
        return settings.with_values({("nodes", group, "gpus"): each for group in fitted})
    group = max(groups, key=size)
    a_node = 1 if resource == "nodes" else settings.get("nodes", group, "processors")
    if (count := size(group, "nodes") + round((total - present) / a_node)) < 0 or not total:
        raise InputError(
            f"{'.'.join(key)} cannot fall to {total:g}; change nodes.NAME.count instead"
        )
    return settings.with_values({("nodes", group, "count"): count})
