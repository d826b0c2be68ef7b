"""Name what a cluster's configuration uses and the scheduler model lacks."""

import re

from somebus_sim.jobs.scheduler.settings.slurm import nodes
from somebus_sim.jobs.scheduler.settings.slurm.output import Configuration
from somebus_sim.support.errors import name_list

# How Slurm shows that a field is not in use.
_UNSET = {"", "(null)", "n/a", "none", "no", "off", "0", "unlimited", "00:00:00"}
_UNSET |= {"topology/none", "topology/default", "topology/flat", "mcs/none"}
# What bears on scheduling and the model lacks, by the fields that show it if they are in use.
_SHOWN_BY_FIELDS = {
    "a site's priority plugin": ("prioritysitefactorplugin",),
    "periodic resets of usage": ("priorityusageresetperiod",),
    "the network's topology": ("topologyplugin",),
    "limits on the size of one job": ("maxtres", "maxtrespernode", "mintres"),
    "budgets of time": ("grptresmins", "grptresrunmins", "grpwall", "maxtresmins"),
    "limits on a partition's share of a node": ("maxcpuspernode", "maxcpuspersocket"),
    "nodes that one user or group has at a time": ("exclusiveuser", "mcsplugin"),
    "times before which no job is preempted": ("preemptexempttime",),
    "factors on limits": ("limitfactor",),
    "jobs that may delay a reservation": ("maxstartdelay",),
}
# A limit on a resource other than processors, memory, nodes and GPUs.
_OTHER_RESOURCE = r"(^|,)(?!cpu=|mem=|node=|gres/gpu[:=])[^,]+="
# More of the same, by a field and a regular expression that its value matches.
_SHOWN_BY_VALUES = (
    ("oversubscription", "oversubscribe", "FORCE|YES"),
    ("nodes that one user or group has at a time", "exclusive", "USER|TOPO"),
    ("shares inherited from a parent", "share", "parent"),
    ("limits on billing or other resources", "grptres", _OTHER_RESOURCE),
    ("limits on billing or other resources", "maxtrespu", _OTHER_RESOURCE),
    ("limits on billing or other resources", "maxtrespa", _OTHER_RESOURCE),
    ("preemption within a QOS or by priority", "preemptmode", "WITHIN|PRIORITY"),
    ("a QOS whose jobs reserve no nodes", "flags", "NoReserve"),
    ("age that accrues before a job is eligible", "priorityflags", "ACCRUE_ALWAYS"),
    ("the depth-oblivious fair share", "priorityflags", "DEPTH_OBLIVIOUS"),
    ("backfilling of licences", "schedulerparameters", "bf_licenses"),
    ("a queue that stops at a limit", "schedulerparameters", "assoc_limit_stop"),
    ("a limit on reservations", "schedulerparameters", "bf_job_part_count_reserve"),
    ("a limit on the starts in a round", "schedulerparameters", "max_job_start"),
    ("placement on the least loaded nodes", "selecttypeparameters", "CR_LLN"),
    ("placement on the least loaded nodes", "lln", "YES"),
)
_ODD_RESERVATION_FLAGS = re.compile("FLEX|MAGNETIC|TIME_FLOAT|WEEKDAY|WEEKEND|REPLACE(?!_DOWN)")
_RESERVED = {"RESERVED", "MAINT", "MAINTENANCE"}
_KNOWN_PREEMPTION = ("preempt/none", "preempt/partition_prio", "preempt/qos", *_UNSET)


def left_out(stated: Configuration) -> list[str]:
    """Return a few words for each thing that is left out."""
    rows = [stated.general, *stated.partitions, *stated.qos, *stated.associations]
    rows += stated.reservations
    found = []
    for name, fields in _SHOWN_BY_FIELDS.items():
        values = {row.get(field, "").lower() for row in rows for field in fields}
        if values - _UNSET:
            found.append(name)
    for name, field, pattern in _SHOWN_BY_VALUES:
        values = {row.get(field, "") for row in rows}
        if any(re.search(pattern, value, re.IGNORECASE) for value in values):
            found.append(name)
    if any(row.get("maxwall") for row in stated.associations):
        found.append("time limits of associations")
    if stated.general.get("preempttype", "") not in _KNOWN_PREEMPTION:
        found.append("kind of preemption")
    return name_list([*found, *_of_nodes(stated), *_of_reservations(stated)])


def _of_nodes(stated: Configuration) -> list[str]:
    found = []
    for node in stated.nodes:
        for word in sorted(nodes.state_words(node) - nodes.KNOWN_STATES):
            found.append(f"node state {word}")
    return found


def _of_reservations(stated: Configuration) -> list[str]:
    """Describe them without their names, which may be private."""
    found = []
    # An older export has no reservations, and `PrivateData` may hide them.
    has_reserved_node = any(nodes.state_words(node) & _RESERVED for node in stated.nodes)
    if has_reserved_node and not stated.reservations:
        found.append("reservations, which its configuration does not list")
    for row in stated.reservations:
        has_licenses = row.get("licenses", "").lower() not in _UNSET
        if has_licenses or not nodes.holds_whole_nodes(row, stated):
            found.append("reservations of cores or licences")
        if _ODD_RESERVATION_FLAGS.search(row.get("flags", "")):
            found.append("reservations that move, draw jobs in or skip days")
    return found
