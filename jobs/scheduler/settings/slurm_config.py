"""Read the folder that `jobs export --config` saved."""

import math
import re
from collections import Counter
from pathlib import Path
from typing import Any

from somebus_sim.jobs.logs.formats.slurm import gres_gpus, resources
from somebus_sim.jobs.logs.values.quantities import duration
from somebus_sim.jobs.scheduler.settings.cluster import ClusterSettings, Values, read_settings_file
from somebus_sim.jobs.scheduler.settings.slurm_output import CONFIGURATION_FILES, Configuration, Row
from somebus_sim.support.errors import InputError, warn
from somebus_sim.support.outputs import StrPath
from somebus_sim.support.tables.text_files import open_text

_UNSET = ("", "(null)", "n/a", "none", "no", "off", "0", "unlimited", "cluster", "preempt/none")
_WEIGHTS = {
    "age": "age",
    "size": "jobsize",
    "partition": "partition",
    "qos": "qos",
    "fair_share": "fairshare",
}
_SPANS = {"max_age": "maxage", "half_life": "decayhalflife", "period": "calcperiod"}
# Settings that bear on scheduling and that the model lacks, by the fields that show them.
_NOT_MODELLED = {
    "preemption": ("preemptmode", "preempt"),
    "licences": ("licenses",),
    "reservations": ("reqresv", "reservationname"),
    "priority by association or TRES": ("priorityweightassoc", "priorityweighttres"),
    "a site's priority plugin": ("prioritysitefactorplugin",),
    "periodic resets of usage": ("priorityusageresetperiod",),
    "billing weights": ("tresbillingweights",),
    "the network's topology": ("topologyplugin",),
    "limits on the size of one job": ("maxtres", "maxtrespernode", "mintres"),
    "budgets of time": ("grptresmins", "grptresrunmins", "grpwall", "maxtresmins"),
}


def read_settings(source: ClusterSettings | StrPath) -> ClusterSettings:
    """Read a cluster's settings from a folder that `export_jobs` saved, or from a settings file."""
    if isinstance(source, ClusterSettings):
        return source
    folder = Path(source)
    if not folder.is_dir():
        return read_settings_file(folder)
    if (folder / "settings.toml").exists() and not (folder / "config.txt").exists():
        return read_settings_file(folder / "settings.toml")
    texts = {name: _text(folder / name) for name in CONFIGURATION_FILES[:3]}
    for name in CONFIGURATION_FILES[3:]:
        if (folder / name).exists():
            texts[name] = _text(folder / name)
        else:
            warn(f"{folder / name} is missing, so its limits and priorities are left out")
    return settings_of(Configuration.of(texts, folder), f"the configuration in {folder}")


def settings_of(stated: Configuration, label: str) -> ClusterSettings:
    """Return the settings that Slurm's configuration amounts to. `label` names it in an error."""
    general, partitions, nodes, qos, associations = stated
    try:
        values = _scheduling(general) | _nodes(nodes, general) | _partitions(partitions, general)
        values |= _shares(associations) | _qos(qos)
        if stated.enforces("limits"):
            values |= _association_limits(associations) | _qos_limits(qos, partitions)
        settings = ClusterSettings(
            ClusterSettings({}).with_values(values).values, is_from_slurm=True
        )
    except (KeyError, ValueError) as error:
        problem = (
            f"lacks the field {error}"
            if isinstance(error, KeyError)
            else f"has a wrong value: {error}"
        )
        raise InputError(f"{label} {problem}") from None
    _warn_of_the_rest([general, *partitions, *nodes, *qos, *associations])
    return settings


def _text(path: Path) -> str:
    with open_text(path, None) as file:
        return file.read()


def _span(text: str) -> float:
    return math.inf if math.isnan(seconds := duration(text)) else seconds


def _scheduling(general: Row) -> Values:
    options = dict(re.findall(r"(\w+)=(-?\d+)", general.get("schedulerparameters", "")))
    interval = float(options.get("bf_interval", 30))
    backfills = "backfill" in general["schedulertype"] and interval >= 0
    values: Values = {("backfill",): "slurm" if backfills else "none"}
    if backfills:
        values[("backfill_interval",)] = interval
        values[("backfill_depth",)] = min(float(options.get("bf_max_job_test", 500)), 100_000)
        values[("backfill_window",)] = 60 * float(options.get("bf_window", 1440))
    if "multifactor" not in general.get("prioritytype", ""):
        return values
    for name, field in _WEIGHTS.items():
        values["priority", name] = general.get(f"priorityweight{field}", 0)
    for name, field in _SPANS.items():
        if f"priority{field}" in general:  # a half-life of 0 means no decay
            values["priority", name] = min(_span(general[f"priority{field}"]), 1e9) or 1e9
    values["priority", "favor_small"] = general.get("priorityfavorsmall", "no")
    if re.search("NO_FAIR_TREE|DEPTH_OBLIVIOUS", general.get("priorityflags", "")):
        values["priority", "algorithm"] = "classic"
    return values


def _nodes(nodes: list[Row], general: Row) -> Values:
    """Group the nodes that are alike, and name each group after its first node."""
    counts_memory = "memory" in general.get("selecttypeparameters", "").lower()
    names: dict[tuple[Any, ...], str] = {}
    counts: Counter[tuple[Any, ...]] = Counter()
    down: Counter[tuple[Any, ...]] = Counter()
    for node in nodes:
        if node.get("partitions") and "FUTURE" not in node.get("state", ""):
            memory = float(node["realmemory"]) if counts_memory else math.inf
            gpus = gres_gpus(node.get("gres") or "(null)")
            shape = node.get("cpuefctv") or node["cputot"], gpus, memory, node["partitions"]
            names.setdefault(shape, node["nodename"])
            counts[shape] += 1
            down[shape] += bool(re.search(r"DOWN|IDLE.*DRAIN", node.get("state", "")))
    if not counts:
        raise ValueError("no node belongs to a partition")
    fields = ("count", "processors", "gpus", "memory", "partitions")
    return {
        ("nodes", names[shape], field): value
        for shape, count in counts.items()
        for field, value in zip(fields, (count, *shape), strict=True)
    } | {("nodes", names[shape], "down"): count for shape, count in down.items() if count}


def _partitions(partitions: list[Row], general: Row) -> Values:
    values: Values = {}
    for row in partitions:
        is_whole = row.get("oversubscribe") == "EXCLUSIVE" or "linear" in general.get(
            "selecttype", ""
        )
        own = {
            "priority": row.get("priorityjobfactor", 1),
            "tier": row.get("prioritytier", 1),
            "max_time": _span(row.get("maxtime", "")),
            "max_nodes": row.get("maxnodes", "unlimited"),
            "whole_nodes": is_whole,
        }
        values |= {("partitions", row["partitionname"], key): value for key, value in own.items()}
    return values


def _qos(rows: list[Row]) -> Values:
    values: Values = {("qos", row["name"], "priority"): row.get("priority") or 0 for row in rows}
    return values | {
        ("qos", r["name"], "max_time"): _span(r["maxwall"]) for r in rows if r.get("maxwall")
    }


def _user_names(associations: list[Row]) -> list[tuple[str, Row]]:
    """Name each association of a user `user`, or `account/user` if the user has several."""
    rows = [row for row in associations if row["user"]]
    accounts = Counter(user for user, _ in {(row["user"], row["account"]) for row in rows})
    return [(f"{row['account']}/" * (accounts[row["user"]] > 1) + row["user"], row) for row in rows]


def _shares(associations: list[Row]) -> Values:
    values: Values = {}
    for row in associations:
        if not row["user"] and row["account"] != "root":
            values["accounts", row["account"], "shares"] = _share(row)
            if (parent := row.get("parentname") or row.get("par name", "")) not in ("", "root"):
                values["accounts", row["account"], "parent"] = parent
    users = {name: _share(row) for name, row in _user_names(associations)}
    return values | {
        ("users", name, "shares"): share for name, share in users.items() if share != "1"
    }


def _share(row: Row) -> str:
    return row["share"] if row.get("share", "").isdecimal() else "1"


def _limit(
    scope: str, name: str, row: Row, jobs_fields: tuple[str, ...], tres_field: str
) -> Values:
    stated = resources(row.get(tres_field, ""))
    amounts = {
        "processors": stated.get("cpu"),
        "gpus": stated.get("gpu"),
        "memory": stated.get("mem"),
    }
    amounts["jobs"] = min(
        (float(row[field]) for field in jobs_fields if row.get(field)), default=None
    )
    return {("limits", scope, name, key): amount for key, amount in amounts.items() if amount}


def _association_limits(associations: list[Row]) -> Values:
    values: Values = {}
    for name, row in _user_names(associations):
        values |= _limit("user", name, row, ("maxjobs", "grpjobs"), "grptres")
    for row in associations:
        if not row["user"]:  # its MaxJobs is a default for its users, whose rows repeat it
            values |= _limit("account", row["account"], row, ("grpjobs",), "grptres")
    return values


def _qos_limits(qos: list[Row], partitions: list[Row]) -> Values:
    values: Values = {}
    for row in qos:
        values |= _limit("qos", row["name"], row, ("grpjobs",), "grptres")
        values |= _limit("user_in_qos", row["name"], row, ("maxjobspu",), "maxtrespu")
        values |= _limit("account_in_qos", row["name"], row, ("maxjobspa",), "maxtrespa")
        for name in (
            each["partitionname"] for each in partitions if each.get("qos") == row["name"]
        ):
            values |= _limit("partition", name, row, ("grpjobs",), "grptres")
            values |= _limit("user_in_partition", name, row, ("maxjobspu",), "maxtrespu")
    return values


def _warn_of_the_rest(rows: list[Row]) -> None:
    unset = (*_UNSET, "topology/none", "topology/default", "topology/flat")
    found = [
        name
        for name, fields in _NOT_MODELLED.items()
        if any(row.get(field, "").lower() not in unset for row in rows for field in fields)
    ]
    shown = {
        "reservations": ("state", "RESERVED|MAINT"),
        "nodes that are down or drained": ("state", "DOWN|DRAIN"),
        **{
            f"limits of zero ({n})": (n.lower(), "^0$") for n in ("MaxJobs", "GrpJobs", "MaxJobsPU")
        },
        "oversubscription": ("oversubscribe", "FORCE|YES"),
        "shares inherited from a parent": ("share", "parent"),
        **{
            f"limits on nodes ({n})": (n.lower(), "node=")
            for n in ("GrpTRES", "MaxTRESPU", "MaxTRESPA")
        },
    }
    found += [
        name
        for name, (field, mark) in shown.items()
        if any(re.search(mark, row.get(field, "")) for row in rows)
    ]
    if any(row.get("maxwall") for row in rows if "account" in row):
        found.append("time limits of associations")
    if any(
        row.get("grpjobs") or row.get("grptres")
        for row in rows
        if (row.get("account"), row.get("user")) == ("root", "")
    ):
        found.append("limits on the root account")
    if found:
        warn(f"the scheduler model leaves out this cluster's {', '.join(dict.fromkeys(found))}")
