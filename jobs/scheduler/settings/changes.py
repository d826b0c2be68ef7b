"""Apply what-ifs such as `partitions.gpu.nodes=+2` to a cluster's settings."""

import math
import re
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

import pandas as pd

from somebus_sim.jobs.logs.log import partitions_in
from somebus_sim.jobs.logs.values.name_lists import counts_text, host_list, host_names, named_counts
from somebus_sim.jobs.scheduler.settings.cluster import (
    ROOT,
    SCOPES,
    ClusterSettings,
    field_of,
    is_known,
    known_keys,
)
from somebus_sim.jobs.scheduler.settings.entries import ANY, NodeGroup
from somebus_sim.jobs.scheduler.settings.fields import amount, labels
from somebus_sim.jobs.scheduler.settings.toml_files import Key
from somebus_sim.support.errors import InputError, name_list, warn

Changes = str | Iterable[str] | Mapping[str, Any]

# The totals that a what-if can set for the machine or a partition, although they are no settings.
_TOTALS = ("nodes", "processors", "gpus")
_RELATIVE = re.compile(r"(?P<sign>[+-])(?P<step>\d[\w.:-]*)(?P<percent>%?)")
# The column of the job table that holds the names of each section's entries.
_NAMED_BY = {
    "partitions": "partition",
    "qos": "qos",
    "accounts": "account",
    "users": "user",
    "licenses": "licenses",
}
_NAMES_LISTED = 20
_ROUNDING_MARGIN = 1e-7  # keeps a pool's GPUs from adding up to just under a whole number


def parse_changes(changes: Changes) -> dict[Key, str]:
    """Return the text of the new value for each key, after checking that the key exists."""
    if isinstance(changes, str):
        changes = [changes]
    elif isinstance(changes, Mapping):
        changes = [f"{key}={value}" for key, value in changes.items()]

    parsed = {}
    for text in changes:
        name, _, value = text.partition("=")
        name = name.strip()
        key = _key_of(name)
        if not (is_known(key) or _is_total(key)):
            raise InputError(
                f"unknown key {name!r} in `changes=`; the keys are:\n"
                f"  {', '.join(_TOTALS)}, gpus.TYPE\n"
                f"  partitions.NAME.{{{','.join(_TOTALS)}}}{known_keys()}"
            )
        if not value.strip():
            raise InputError(f"`changes=` takes KEY=VALUE, such as {name}=2")
        if key in parsed:
            raise InputError(f"`changes=` names {name} twice")
        parsed[key] = value.strip()
    return parsed


def _key_of(dotted: str) -> Key:
    """Split a key into its words. An entry's name, in the middle, keeps its case and its dots."""
    words = dotted.split(".")
    fixed = [word.lower().replace("-", "_") for word in words]
    if fixed[0] == "gpus" and len(words) > 1:
        return ("gpus", ".".join(words[1:]))
    before_name = 2 if fixed[0] == "limits" else 1
    if len(words) <= before_name + 1:
        return tuple(fixed)
    name = ".".join(words[before_name:-1]).strip('"')
    return (*fixed[:before_name], name, fixed[-1])


def _is_total(key: Key) -> bool:
    match key:
        case (resource,) | ("partitions", _, resource):
            return resource in _TOTALS
        case ("gpus", _):  # of one type
            return True
    return False


def changed(
    settings: ClusterSettings, changes: Mapping[Key, str], jobs: pd.DataFrame
) -> ClusterSettings:
    """Return the settings after the changes. A value such as `+2` or `-10%` is relative."""
    _check_node_groups(settings, changes)
    for key, text in changes.items():
        _check_name(settings, key, jobs)
        if key[0] == "gpus" and len(key) > 1:
            settings = _with_gpus_of_type(settings, key, text)
        elif _is_total(key):
            settings = _resized(settings, key, text)
        else:
            settings = settings.with_values({key: _absolute(key, text, settings.get(*key))})
    for section in ("outages", "reservations"):
        for name, period in getattr(settings, section).items():
            is_changed = any(key[:2] == (section, name) for key in changes)
            if is_changed and not 0 < period.begin < period.end:
                raise InputError(f"{section}.{name} needs a time `from`, and a later time `until`")
    _check_reserved_nodes(settings, changes)
    return settings


def _check_reserved_nodes(settings: ClusterSettings, changes: Mapping[Key, str]) -> None:
    """Refuse a reservation of nodes that the cluster lacks, which would do nothing."""
    known = {name for group in settings.nodes.values() for name in group.named_nodes()}
    known.add(ANY)
    for key in changes:
        if key[0] != "reservations" or key[-1] != "nodes":
            continue
        unknown = [name for name in host_names(settings.get(*key)) if name not in known]
        if unknown:
            raise InputError(
                f"{'.'.join(key)} names {unknown[0]}, but the cluster has no such node"
            )


def _check_node_groups(settings: ClusterSettings, changes: Mapping[Key, str]) -> None:
    """Refuse a misspelt group of nodes. A group that is meant to be new names its partitions."""
    named = [key[1] for key in changes if key[0] == "nodes" and not _is_total(key)]
    for group in named:
        if group not in settings.nodes and ("nodes", group, "partitions") not in changes:
            raise InputError(
                f"the groups of nodes are {', '.join(settings.nodes)}; for a new one, give "
                f"nodes.{group}.partitions too"
            )


def _check_name(settings: ClusterSettings, key: Key, jobs: pd.DataFrame) -> None:
    """Refuse a misspelt user, account, QOS, partition or licence, which would change nothing."""
    match key:
        case ("limits", scope, name, _) if name != ANY:
            column = SCOPES[scope][0]
            known = {limited for own_scope, limited in settings.limits if own_scope == scope}
        case (section, name, _) if section in _NAMED_BY:
            column = _NAMED_BY[section]
            known = set(getattr(settings, section))
        case _:
            return
    if column == "account":
        known.update(settings.accounts, [ROOT])
    for text in jobs[column].unique():
        known.update(named_counts(text) if column == "licenses" else partitions_in(text))
    known.discard("")

    without_partition = name.partition("@")[0]
    _, _, without_account = without_partition.partition("/")
    if not known.isdisjoint([name, without_partition, without_account]):
        return
    listed = sorted(known)
    if len(listed) > _NAMES_LISTED:
        listed[_NAMES_LISTED:] = ["…"]
    raise InputError(
        f"`changes=` names the {column} {name!r}, but the log has {', '.join(listed) or 'none'}"
    )


def _absolute(key: Key, text: str, present: Any) -> Any:
    """Return the value that a relative change leads to. Any other text is returned as it is."""
    if isinstance(present, tuple) and text[0] in "+-":
        return _changed_names(text, present)
    relative = _RELATIVE.fullmatch(text)
    if relative is None:
        return text
    name = ".".join(key)
    if present is None or isinstance(present, str | bool) or not math.isfinite(present):
        raise InputError(f"{name} is now {present}, so it cannot change by {text}")

    is_plain_number = re.fullmatch(r"[\d.]+", relative["step"])
    if relative["percent"]:
        step = amount(name, relative["step"]) * (present / 100)
    elif is_plain_number or _is_total(key):
        step = amount(name, relative["step"])
    else:  # it has a unit, as in 12h
        step = field_of(key).check(name, relative["step"])
    return present + step if relative["sign"] == "+" else present - step


def _changed_names(text: str, present: tuple[str, ...]) -> tuple[str, ...]:
    """Add the names in a text such as `+a,b` to a list, or with `-` take them out."""
    named = labels("", text[1:])
    if text[0] == "+":
        return tuple(dict.fromkeys([*present, *named]))
    return tuple(name for name in present if name not in named)


def _with_gpus_of_type(settings: ClusterSettings, key: Key, text: str) -> ClusterSettings:
    """Give the machine a new total of one type of GPU, on the largest group that has the type."""
    name = ".".join(key)
    gpu_type = key[1]
    gpus = {}
    for group_name, group in settings.nodes.items():
        if group.has_gpu_type(gpu_type):
            gpus[group_name] = group.gpus_of_type(gpu_type)
    if not gpus:
        groups = settings.nodes.values()
        types = name_list(each for group in groups for each in group.typed_gpus())
        listed = ", ".join(types) or "none"
        raise InputError(f"{name} names no type of GPU; the cluster has {listed}")

    largest = max(gpus, key=gpus.__getitem__)
    present = settings.gpus_of_type(gpu_type)
    more = amount(name, _absolute(key, text, present)) - present
    return _with_gpus(settings, largest, amount(name, gpus[largest] + more), gpu_type.lower())


def _resized(settings: ClusterSettings, key: Key, text: str) -> ClusterSettings:
    """Give a partition or the machine a new total, by changing one group of its nodes."""
    name = ".".join(key)
    resource = key[-1]
    partition = key[1] if key[0] == "partitions" else None
    group = _group_to_resize(settings, resource, partition)
    present = settings.total(resource, partition)
    total = amount(name, _absolute(key, text, present))
    more = total - present

    if partition is not None and not _serves_only(settings, group, partition):
        warn(f"{name} changes nodes that other partitions can use too")
    if resource == "nodes" and settings.nodes[group].processors == 1:
        warn(f"the size of a node is not known, so {name} counts processors")
    if partition is not None and math.isfinite(more):
        # A limit on the whole partition would hold it to its old size.
        limit = settings.limit("partition", resource, partition)
        if limit < math.inf:
            limit_key = ("limits", "partition", partition, resource)
            settings = settings.with_values({limit_key: max(limit + more, 1)})

    count = settings.nodes[group].count
    per_node = settings.per_node(group, resource)
    if resource == "gpus":
        typed_gpus = named_counts(settings.nodes[group].gpus_by_type)
        if typed_gpus:
            raise InputError(
                f"{name} does not say which type of GPU changes on nodes that have several; "
                f"change gpus.TYPE instead, such as gpus.{next(iter(typed_gpus))}"
            )
        of_group = count * per_node + more if math.isfinite(present) else total
        return _with_gpus(settings, group, amount(name, of_group))
    count += round(more / per_node)
    if count < 0 or not total:
        raise InputError(f"{name} cannot fall to {total:g}; change nodes.NAME.count instead")
    return settings.with_values({("nodes", group, "count"): count})


def _group_to_resize(settings: ClusterSettings, resource: str, partition: str | None) -> str:
    """Return the largest group of nodes that serves no other partition, or else the largest."""
    groups = list(settings.nodes) if partition is None else settings.groups_in(partition)
    if not groups:
        raise InputError(f"the partition {partition!r} has no nodes to add to")

    def merit(group: str) -> tuple[bool, bool, float]:
        count = settings.nodes[group].count
        size = count * settings.per_node(group, resource) if count else 0
        return size > 0, _serves_only(settings, group, partition), size

    return max(groups, key=merit)


def _serves_only(settings: ClusterSettings, group: str, partition: str | None) -> bool:
    return set(settings.nodes[group].partitions) - {ANY} == {partition}


def _with_gpus(
    settings: ClusterSettings, name: str, total: float, gpu_type: str = ""
) -> ClusterSettings:
    """Spread whole GPUs over a group's nodes. Those that get one more become a new group."""
    nodes = dict(settings.nodes)
    group = nodes[name]
    count = max(group.count, 1)
    if group.processors == 1 and not group.gpus_by_type:  # a pool, in which only the total matters
        nodes[name] = replace(group, gpus=(total + _ROUNDING_MARGIN) / count)
    else:
        each, rest = divmod(round(total), count)
        kept = count - rest
        names = group.named_nodes()
        nodes[name] = replace(
            _with_gpus_on_each(group, each, gpu_type), count=kept, names=host_list(names[:kept])
        )
        if rest:
            larger = f"{name}+"
            while larger in nodes:  # an earlier change has split the group too
                larger += "+"
            nodes[larger] = replace(
                _with_gpus_on_each(group, each + 1, gpu_type),
                count=rest,
                down=0,
                names=host_list(names[kept:]),
            )
    return replace(settings, nodes=nodes)


def _with_gpus_on_each(group: NodeGroup, gpus: int, gpu_type: str) -> NodeGroup:
    """Give each node this many GPUs. On nodes with several types, they are those of one type."""
    if not group.gpus_by_type:
        return replace(group, gpus=gpus)
    counts = named_counts(group.gpus_by_type)
    counts[gpu_type] = gpus
    return replace(group, gpus_by_type=counts_text(counts))
