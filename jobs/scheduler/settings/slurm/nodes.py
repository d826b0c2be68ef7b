"""Read Slurm's nodes, with their states, and its reservations of them."""

import math
import re
from collections import defaultdict
from dataclasses import replace

from somebus_sim.jobs.logs.formats.slurm import gres_gpus, gres_gpus_by_type, stated
from somebus_sim.jobs.logs.log import DAY, HOUR, YEAR_2100
from somebus_sim.jobs.logs.values.name_lists import counts_text, host_list, host_names
from somebus_sim.jobs.scheduler.settings import fields
from somebus_sim.jobs.scheduler.settings.entries import NodeGroup, Reservation
from somebus_sim.jobs.scheduler.settings.slurm.output import Configuration, Row

# A node's state is a base state and some flags. With any of these it takes no new job.
_UNAVAILABLE = {
    "DOWN",
    "DRAIN",
    "DRAINED",
    "DRAINING",
    "ERROR",
    "FAIL",
    "FAILING",
    "INVALID_REG",
    "UNKNOWN",
}
_SILENT = "NOT_RESPONDING"
# Slurm gives a job to a node that saves power, and then wakes it.
_SAVING_POWER = {"POWER", "POWER_DOWN", "POWERED_DOWN", "POWERING_DOWN", "POWER_UP", "POWERING_UP"}
_AVAILABLE = {
    "ALLOCATED",
    "BLOCKED",
    "CLOUD",
    "COMPLETING",
    "DYNAMIC",
    "DYNAMIC_FUTURE",
    "DYNAMIC_NORM",
    "IDLE",
    "MAINT",
    "MAINTENANCE",
    "MIXED",
    "PLANNED",
    "REBOOT_ISSUED",
    "REBOOT_REQUESTED",
    "RESERVED",
}
_NOT_YET_INSTALLED = "FUTURE"
KNOWN_STATES = {*_UNAVAILABLE, *_SAVING_POWER, *_AVAILABLE, _SILENT, _NOT_YET_INSTALLED}

_REPEATS = {"HOURLY": HOUR, "DAILY": DAY, "WEEKLY": 7 * DAY}


def state_words(node: Row) -> set[str]:
    """Return the words of a state such as `MIXED+DRAIN`. Older versions mark silence with `*`."""
    text = node.get("state", "").upper().replace("*", f"+{_SILENT}")
    return set(re.findall(r"[A-Z_]+", text))


def is_unavailable(node: Row) -> bool:
    """Say whether a node takes no new job now."""
    words = state_words(node)
    if not words.isdisjoint(_UNAVAILABLE):
        return True
    return _SILENT in words and words.isdisjoint(_SAVING_POWER)


def node_groups(configuration: Configuration) -> dict[str, NodeGroup]:
    """Group the nodes that are alike, and name each group after its first node."""
    parameters = configuration.general.get("selecttypeparameters", "").upper()
    alike: dict[NodeGroup, list[Row]] = defaultdict(list)
    for node in configuration.nodes:
        if node.get("partitions") and _NOT_YET_INSTALLED not in state_words(node):
            alike[_one_node(node, parameters)].append(node)
    if not alike:
        raise ValueError("no node belongs to a partition")

    groups = {}
    for one_node, rows in alike.items():
        names = [row["nodename"] for row in rows]
        down = [row["nodename"] for row in rows if is_unavailable(row)]
        groups[names[0]] = replace(
            one_node,
            count=len(names),
            names=host_list(names),
            down=len(down),
            down_names=host_list(down),
        )
    return groups


def _one_node(node: Row, select_parameters: str) -> NodeGroup:
    memory = math.inf
    if "MEMORY" in select_parameters:
        memory = float(node["realmemory"]) - float(node.get("memspeclimit") or 0)
    gres = node.get("gres") or "(null)"
    features = stated(node.get("availablefeatures") or node.get("features", ""))
    without_gpus = NodeGroup(
        processors=_processors(node),
        memory=memory,
        partitions=tuple(node["partitions"].split(",")),
        features=tuple(features.split(",")),
        threads=_smallest_allocation(node, select_parameters),
        weight=float(node.get("weight") or 1),
    )
    counts = gres_gpus_by_type(gres)
    if len(counts) > 1:
        return replace(without_gpus, gpus_by_type=counts_text(counts))
    return replace(without_gpus, gpus=gres_gpus(gres), gpu_types=tuple(counts))


def _processors(node: Row) -> int:
    """Return the processors that jobs may use, which leaves out those kept for the system."""
    return int(node.get("cpuefctv") or node["cputot"])


def _smallest_allocation(node: Row, select_parameters: str) -> int:
    """Return the processors of a core or of a socket, whichever Slurm hands out whole."""
    sockets = int(node.get("sockets") or 0)
    if "CR_SOCKET" in select_parameters and sockets:
        return max(_processors(node) // sockets, 1)
    return processors_per_core(node) if "CR_CORE" in select_parameters else 1


def processors_per_core(node: Row) -> int:
    """Return the threads of a node's core, or 1 at a site that counts only cores as processors."""
    cores = int(node.get("sockets") or 0) * int(node.get("corespersocket") or 0)
    return max(int(node["cputot"]) // cores, 1) if cores else 1


def reservations(configuration: Configuration) -> dict[str, Reservation]:
    """Return the reservations of whole nodes: those that Slurm has now, and those of the past."""
    periods: dict[str, list[Reservation]] = defaultdict(list)
    for row in configuration.reservations:
        if holds_whole_nodes(row, configuration):
            periods[row["reservationname"]].append(_present_reservation(row))

    # Accounting has the present reservations too, but without what makes them repeat.
    present_from = {name: found[0].begin for name, found in periods.items()}
    for row in configuration.past_reservations:
        if not holds_whole_nodes(row, configuration):
            continue
        past = Reservation(_moment(row["timestart"]), _moment(row["timeend"]), _hosts(row))
        if past.begin < past.end <= present_from.get(row["name"], math.inf):
            periods[row["name"]].append(past)

    named = {}
    for name, found in periods.items():
        for number, reservation in enumerate(found, 1):
            named[name if number == 1 else f"{name}#{number}"] = reservation
    return named


def _present_reservation(row: Row) -> Reservation:
    flags = row.get("flags", "").split(",")
    repeats = [seconds for flag, seconds in _REPEATS.items() if flag in flags]
    return Reservation(
        begin=_moment(row["starttime"]),
        end=_moment(row["endtime"]),
        nodes=_hosts(row),
        repeat=min(repeats, default=math.inf),
    )


def holds_whole_nodes(reservation: Row, configuration: Configuration) -> bool:
    """Say whether a reservation has nodes, and all of their processors."""
    names = set(host_names(_hosts(reservation)))
    reserved = re.search(r"\bcpu=(\d+)", reservation.get("tres", ""))
    if not names or reserved is None:
        return bool(names)
    nodes = [node for node in configuration.nodes if node["nodename"] in names]
    return int(reserved[1]) >= sum(_processors(node) for node in nodes)


def _hosts(reservation: Row) -> str:
    """Return a reservation's host list, which `scontrol` and `sacctmgr` name differently."""
    return stated(reservation.get("nodes", reservation.get("nodename", "")))


def _moment(text: str) -> float:
    """Read a Unix time, or a date and time in UTC. A word such as `Unknown` means never."""
    if not text[:1].isdecimal():
        return YEAR_2100
    if text.isdecimal():
        return min(float(text), YEAR_2100)
    return fields.moment("a reservation's time", text)
