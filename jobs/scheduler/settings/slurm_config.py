"""Turn Slurm's configuration into a cluster's settings, and warn of what the model leaves out."""

import math
import re
from collections import Counter, defaultdict
from dataclasses import replace

from somebus_sim.jobs.logs.formats.slurm import gres_gpus, resources
from somebus_sim.jobs.logs.values.quantities import duration
from somebus_sim.jobs.scheduler.settings.cluster import (
    MOST_DEPTH,
    USUAL_DEPTH,
    Account,
    ClusterSettings,
    Limit,
    NodeGroup,
    Partition,
    Priority,
    Qos,
    User,
)
from somebus_sim.jobs.scheduler.settings.fields import LONGEST_TIME
from somebus_sim.jobs.scheduler.settings.slurm_output import Configuration, Row
from somebus_sim.support.errors import InputError, check_truth, name_list, warn

_USUAL_INTERVAL = 30  # seconds; the default of bf_interval
_USUAL_WINDOW = 1440  # minutes; the default of bf_window

# How Slurm shows that a field is not in use.
_UNSET = {"", "(null)", "n/a", "none", "no", "off", "0", "unlimited", "cluster"}
_UNSET |= {"preempt/none", "topology/none", "topology/default", "topology/flat"}
# What bears on scheduling and the model lacks, by the fields that show it if they are in use.
_SHOWN_BY_FIELDS = {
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
# More of the same, by a field and a regular expression that its value matches.
_SHOWN_BY_VALUES = {
    "reservations": ("state", "RESERVED|MAINT"),
    "nodes that are down or drained": ("state", "DOWN|DRAIN"),
    "limits of zero (MaxJobs)": ("maxjobs", "^0$"),
    "limits of zero (GrpJobs)": ("grpjobs", "^0$"),
    "limits of zero (MaxJobsPU)": ("maxjobspu", "^0$"),
    "oversubscription": ("oversubscribe", "FORCE|YES"),
    "shares inherited from a parent": ("share", "parent"),
    "limits on nodes (GrpTRES)": ("grptres", "node="),
    "limits on nodes (MaxTRESPU)": ("maxtrespu", "node="),
    "limits on nodes (MaxTRESPA)": ("maxtrespa", "node="),
}


def settings_of(stated: Configuration, label: str) -> ClusterSettings:
    """Return the settings that Slurm's configuration amounts to. `label` names it in an error."""
    general = stated.general
    try:
        settings = ClusterSettings(
            nodes=_node_groups(stated.nodes, general),
            partitions={
                row["partitionname"]: _partition(row, general) for row in stated.partitions
            },
            qos={row["name"]: _qos(row) for row in stated.qos},
            accounts=_accounts(stated.associations),
            users=_users(stated.associations),
            limits=_limits(stated) if stated.enforces("limits") else {},
            priority=_priority(general),
            is_from_slurm=True,
        )
        settings = _with_backfill(settings, general)
    except KeyError as error:
        raise InputError(f"{label} lacks the field {error}") from None
    except ValueError as error:
        raise InputError(f"{label} has a wrong value: {error}") from None

    left_out = _not_modelled(stated)
    if left_out:
        warn(f"the scheduler model leaves out this cluster's {', '.join(left_out)}")
    return settings


def _seconds(text: str) -> float:
    """Read one of Slurm's durations. One that is not set, or unlimited, is infinite."""
    seconds = duration(text)
    return math.inf if math.isnan(seconds) else seconds


def _with_backfill(settings: ClusterSettings, general: Row) -> ClusterSettings:
    options = dict(re.findall(r"(\w+)=(-?\d+)", general.get("schedulerparameters", "")))
    interval = float(options.get("bf_interval", _USUAL_INTERVAL))
    if "backfill" not in general["schedulertype"] or interval < 0:
        return replace(settings, backfill="none")
    return replace(
        settings,
        backfill="slurm",
        backfill_interval=interval,
        backfill_depth=min(float(options.get("bf_max_job_test", USUAL_DEPTH)), MOST_DEPTH),
        backfill_window=60 * float(options.get("bf_window", _USUAL_WINDOW)),
    )


def _priority(general: Row) -> Priority:
    usual = Priority()
    if "multifactor" not in general.get("prioritytype", ""):
        return usual

    def weight(factor: str) -> float:
        return float(general.get(f"priorityweight{factor}", 0))

    def period(field: str, default: float) -> float:
        if field not in general:
            return default
        seconds = min(_seconds(general[field]), LONGEST_TIME)
        return seconds or LONGEST_TIME  # a half-life of 0 means no decay

    is_classic = re.search("NO_FAIR_TREE|DEPTH_OBLIVIOUS", general.get("priorityflags", ""))
    return Priority(
        age=weight("age"),
        size=weight("jobsize"),
        partition=weight("partition"),
        qos=weight("qos"),
        fair_share=weight("fairshare"),
        favor_small=check_truth("PriorityFavorSmall", general.get("priorityfavorsmall", "no")),
        algorithm="classic" if is_classic else "fair-tree",
        max_age=period("prioritymaxage", usual.max_age),
        half_life=period("prioritydecayhalflife", usual.half_life),
        period=period("prioritycalcperiod", usual.period),
    )


def _node_groups(nodes: list[Row], general: Row) -> dict[str, NodeGroup]:
    """Group the nodes that are alike, and name each group after its first node."""
    counts_memory = "memory" in general.get("selecttypeparameters", "").lower()
    alike: dict[NodeGroup, list[Row]] = defaultdict(list)
    for node in nodes:
        if not node.get("partitions") or "FUTURE" in node.get("state", ""):
            continue
        one_node = NodeGroup(
            processors=int(node.get("cpuefctv") or node["cputot"]),
            gpus=gres_gpus(node.get("gres") or "(null)"),
            memory=float(node["realmemory"]) if counts_memory else math.inf,
            partitions=tuple(node["partitions"].split(",")),
        )
        alike[one_node].append(node)
    if not alike:
        raise ValueError("no node belongs to a partition")

    groups = {}
    for one_node, rows in alike.items():
        down = [row for row in rows if re.search("DOWN|IDLE.*DRAIN", row.get("state", ""))]
        groups[rows[0]["nodename"]] = replace(one_node, count=len(rows), down=len(down))
    return groups


def _partition(row: Row, general: Row) -> Partition:
    max_nodes = row.get("maxnodes", "unlimited")
    is_exclusive = row.get("oversubscribe") == "EXCLUSIVE"
    return Partition(
        priority=float(row.get("priorityjobfactor", 1)),
        tier=float(row.get("prioritytier", 1)),
        max_time=_seconds(row.get("maxtime", "")),
        max_nodes=math.inf if max_nodes.lower() == "unlimited" else float(max_nodes),
        whole_nodes=is_exclusive or "linear" in general.get("selecttype", ""),
    )


def _qos(row: Row) -> Qos:
    return Qos(priority=float(row.get("priority") or 0), max_time=_seconds(row.get("maxwall", "")))


def _accounts(associations: list[Row]) -> dict[str, Account]:
    accounts = {}
    for row in associations:
        if row["user"] or row["account"] == "root":
            continue
        parent = row.get("parentname") or row.get("par name", "")
        accounts[row["account"]] = Account(_shares(row), "" if parent == "root" else parent)
    return accounts


def _users(associations: list[Row]) -> dict[str, User]:
    users = {name: User(_shares(row)) for name, row in _user_rows(associations)}
    return {name: user for name, user in users.items() if user != User()}


def _shares(row: Row) -> float:
    return float(row["share"]) if row.get("share", "").isdecimal() else 1.0


def _user_rows(associations: list[Row]) -> list[tuple[str, Row]]:
    """Name each association of a user `user`, or `account/user` if the user has several."""
    rows = [row for row in associations if row["user"]]
    memberships = {(row["user"], row["account"]) for row in rows}
    accounts = Counter(user for user, _ in memberships)
    named = []
    for row in rows:
        has_several = accounts[row["user"]] > 1
        named.append((f"{row['account']}/{row['user']}" if has_several else row["user"], row))
    return named


def _limits(stated: Configuration) -> dict[tuple[str, str], Limit]:
    limits: dict[tuple[str, str], Limit] = {}

    def add(scope: str, name: str, row: Row, tres_field: str, *jobs_fields: str) -> None:
        """Add the limits in a row's fields. A user may have a row for each partition."""
        tres = resources(row.get(tres_field, ""))
        most_jobs = [float(row[field]) for field in jobs_fields if row.get(field)]
        amounts = {
            "processors": tres.get("cpu"),
            "gpus": tres.get("gpu"),
            "memory": tres.get("mem"),
            "jobs": min(most_jobs, default=None),
        }
        given = {resource: most for resource, most in amounts.items() if most}
        if given:
            limits[scope, name] = replace(limits.get((scope, name), Limit()), **given)

    for name, row in _user_rows(stated.associations):
        add("user", name, row, "grptres", "maxjobs", "grpjobs")
    for row in stated.associations:
        if not row["user"]:  # its MaxJobs is a default for its users, whose rows repeat it
            add("account", row["account"], row, "grptres", "grpjobs")

    qos_rows = {row["name"]: row for row in stated.qos}
    for name, row in qos_rows.items():
        add("qos", name, row, "grptres", "grpjobs")
        add("user_in_qos", name, row, "maxtrespu", "maxjobspu")
        add("account_in_qos", name, row, "maxtrespa", "maxjobspa")
    for partition in stated.partitions:
        row = qos_rows.get(partition.get("qos", ""), {})
        add("partition", partition["partitionname"], row, "grptres", "grpjobs")
        add("user_in_partition", partition["partitionname"], row, "maxtrespu", "maxjobspu")
    return limits


def _not_modelled(stated: Configuration) -> list[str]:
    """Name what the configuration uses and the scheduler model lacks."""
    rows = [stated.general, *stated.partitions, *stated.nodes, *stated.qos, *stated.associations]
    found = []
    for name, fields in _SHOWN_BY_FIELDS.items():
        values = {row.get(field, "").lower() for row in rows for field in fields}
        if values - _UNSET:
            found.append(name)
    for name, (field, pattern) in _SHOWN_BY_VALUES.items():
        if any(re.search(pattern, row.get(field, "")) for row in rows):
            found.append(name)
    for row in stated.associations:
        if row.get("maxwall"):
            found.append("time limits of associations")
        is_root = row["account"] == "root" and not row["user"]
        if is_root and (row.get("grpjobs") or row.get("grptres")):
            found.append("limits on the root account")
    return name_list(found)
