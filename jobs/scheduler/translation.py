"""Turn jobs and a cluster's settings into a `Problem` for the scheduler model."""

import numpy as np
import pandas as pd

from somebus_sim.jobs.logs.log import LONGEST_STAY, partitions_in
from somebus_sim.jobs.scheduler.problem import (
    BACKFILL_RULES,
    NONE,
    Jobs,
    Machine,
    Policy,
    Problem,
    Shares,
)
from somebus_sim.jobs.scheduler.settings.cluster import ANY, RESOURCES, SCOPES, ClusterSettings
from somebus_sim.jobs.scheduler.traces import eligible_times, held_processors
from somebus_sim.support.errors import InputError

MAX_SINGLE_NODES = 48  # in a larger machine, each group of like nodes is one pool
_PLENTY = 1e15  # stands for a resource that is not counted
_TIER = 1e13  # more than all the weights together


def problem_of(
    jobs: pd.DataFrame, settings: ClusterSettings, estimates: np.ndarray | None = None
) -> Problem:
    """Describe rows of the job table, none of which has an `obstacle`, as waiting from `eligible`.

    `estimates` are the run times that the scheduler expects, by default the time limits.
    """
    place, lists = pd.factorize(jobs["partition"])
    groups, limits = _limit_groups(jobs, settings)
    machine = _machine(settings, list(lists), limits)
    demand, nodes = _demands(jobs, settings)
    if settings.get("usable") < 1:  # the largest jobs take all that is usable
        demand = np.minimum(demand, (machine.places @ machine.capacity)[place])
    association, shares = _shares(jobs, settings)
    limit = jobs["time_limit"].fillna(LONGEST_STAY).to_numpy()
    estimate = np.maximum(limit if estimates is None else np.fmin(estimates, limit), 1.0)
    priority = _fixed_priorities(jobs, settings, demand[:, 0])
    alike = pd.DataFrame(
        np.column_stack([estimate, demand, nodes, place, priority, association, groups])
    )
    arrival = eligible_times(jobs) + settings.get("start_delay")
    arrays = Jobs(
        arrival=arrival,
        run=jobs["run"].to_numpy() + settings.get("turnaround"),
        limit=limit.copy(),
        estimate=estimate,
        demand=np.ascontiguousarray(demand),
        nodes=nodes,
        place=place,
        priority=priority,
        association=association,
        groups=groups,
        parent=np.full(len(jobs), NONE),
        started=np.full(len(jobs), np.nan),
        kind=pd.factorize(pd.util.hash_pandas_object(alike, index=False))[0],
    )
    return Problem(arrays, machine, shares, _policy(settings), float(arrival.min()))


def obstacles(jobs: pd.DataFrame, settings: ClusterSettings) -> pd.DataFrame:
    """Say why each job could never start: for its `size`, or by a `rule`. An empty text is none."""
    demand, nodes = _demands(jobs, settings)
    found = pd.DataFrame("", jobs.index, ["size", "rule"], dtype=object)
    for text, rows in jobs.groupby("partition").indices.items():
        # A job with a list of partitions needs only one that takes it.
        each = [
            _in_partition(jobs.iloc[rows], demand[rows], nodes[rows], name, settings)
            for name in partitions_in(text)
        ]
        is_taken = np.any([(reasons == "").all(axis=1) for reasons in each], axis=0)
        found.iloc[rows] = np.where(is_taken[:, None], "", each[0])
    longest = _by_name(jobs["qos"], settings, "qos", "max_time")
    found.loc[jobs["time_limit"] > longest, "rule"] = "its time limit is longer than its QOS allows"
    groups, limits = _limit_groups(jobs, settings)
    for place, resource in enumerate(RESOURCES[:3]):
        least = np.append(limits[:, place], np.inf)[groups].min(axis=1)
        found.loc[demand[:, place] > least, "rule"] = (
            f"it needs more {resource} than a limit of its user, account or QOS allows"
        )
    return found


def longest_times(jobs: pd.DataFrame, settings: ClusterSettings) -> np.ndarray:
    """Return the longest time limit that each job's partition and QOS allow."""
    by_partition = _by_name(jobs["partition"], settings, "partitions", "max_time")
    return np.minimum(by_partition, _by_name(jobs["qos"], settings, "qos", "max_time"))


def _in_partition(
    jobs: pd.DataFrame, demand: np.ndarray, nodes: np.ndarray, name: str, settings: ClusterSettings
) -> np.ndarray:
    reasons = np.full((len(jobs), 2), "", object)
    where = f"partition {name}" if name else "the machine"
    groups = [g for g in settings.groups_in(name) if settings.get("nodes", g, "count")]
    if not groups:
        reasons[:, 0] = f"{where} has no nodes"
        return reasons
    shapes = np.array([[settings.get("nodes", g, r) for r in RESOURCES[:3]] for g in groups], float)
    counts = np.array([settings.get("nodes", g, "count") for g in groups])
    if (shapes[:, 0] > 1).all():
        room = np.max(
            [((shape + 1e-6) / demand.clip(1e-9)).min(axis=1) for shape in shapes], axis=0
        )
        reasons[room * np.minimum(nodes, counts.sum()) < 1 - 1e-9, 0] = (
            f"it is too large for the nodes of {where}"
        )
    for place, resource in reversed(list(enumerate(RESOURCES[:3]))):
        total = counts @ shapes[:, place]
        reasons[demand[:, place] > total, 0] = (
            f"it needs more {resource} than the {total:,.0f} of {where}"
        )
    if (most := settings.get("partitions", name, "max_nodes")) < np.inf:
        needed = np.where(np.isfinite(nodes), nodes, demand[:, 0] / shapes[:, 0].max())
        reasons[needed > most, 1] = f"it needs more nodes than {where} allows"
    is_long = jobs["time_limit"].to_numpy() > settings.get("partitions", name, "max_time")
    reasons[is_long, 1] = f"its time limit is longer than {where} allows"
    return reasons


def _by_name(names: pd.Series, settings: ClusterSettings, section: str, field: str) -> np.ndarray:
    """Return a setting of each job's partition or QOS, and of several partitions the highest."""
    places, texts = pd.factorize(names)
    values = [
        max(settings.get(section, name, field) for name in partitions_in(text)) for text in texts
    ]
    return np.array(values, float)[places]


def _demands(jobs: pd.DataFrame, settings: ClusterSettings) -> tuple[np.ndarray, np.ndarray]:
    """Return the resources that each job holds, and the most nodes over which it may be spread."""
    processors = held_processors(jobs).clip(1)
    nodes = jobs["nodes"].fillna(np.inf).to_numpy(copy=True)
    first_partition = jobs["partition"].str.replace(",.*", "", regex=True)
    for name in settings.names("partitions"):
        if settings.get("partitions", name, "whole_nodes") and (groups := settings.groups_in(name)):
            size = min(settings.get("nodes", group, "processors") for group in groups)
            needed = np.ceil(np.fmax(processors / size, jobs["nodes"]))
            processors = np.where(first_partition == name, needed * size, processors)
    others = jobs[["gpus", "memory"]].fillna(0).to_numpy()
    return np.column_stack([processors, others]), nodes


def is_pooled(settings: ClusterSettings) -> bool:
    """Say whether each group of like nodes is treated as one pool, rather than node by node."""
    is_large = settings.total("nodes") > MAX_SINGLE_NODES
    return settings.get("pooled") or is_large or settings.get("usable") < 1


def _machine(settings: ClusterSettings, lists: list[str], limits: np.ndarray) -> Machine:
    groups = [name for name in settings.names("nodes") if settings.get("nodes", name, "count")]
    if not groups:
        raise InputError("the cluster has no nodes")
    usable = settings.get("usable")
    splits = not is_pooled(settings)
    capacity, is_node, owners = [], [], []
    for group in groups:
        count, *shape = (settings.get("nodes", group, key) for key in ("count", *RESOURCES[:3]))
        units = round(count) if splits and shape[0] > 1 else 1
        amounts = np.minimum(np.array(shape, float) * count / units, _PLENTY)
        capacity += [[max(round(amounts[0] * usable), 1), *amounts[1:]]] * units
        is_node += [splits and shape[0] > 1] * units
        owners += [group] * units
    members = [
        {g for name in partitions_in(text) for g in settings.groups_in(name)} for text in lists
    ]
    places = np.array([[owner in own for owner in owners] for own in members], bool)
    processors = np.array(capacity, float) * [1, 0, 0]
    steps = sorted(
        (settings.get("outages", name, end), sign * settings.get("outages", name, "share"))
        for name in settings.names("outages")
        for end, sign in (("from", -1), ("until", 1))
        if settings.get("outages", name, "from") < settings.get("outages", name, "until")
    )
    times = np.array([time for time, _ in steps], float)
    # Rounding the running sum takes whole processors, and the right number over all the units.
    rounded = [
        np.diff(np.round(share * processors.cumsum(axis=0)), axis=0, prepend=0)
        for _, share in steps
    ]
    changes = np.array(rounded).reshape(-1, *processors.shape)
    return Machine(np.array(capacity, float), np.array(is_node), places, limits, times, changes)


def _limit_groups(jobs: pd.DataFrame, settings: ClusterSettings) -> tuple[np.ndarray, np.ndarray]:
    """Return each job's groups, and their limits. The name `*` stands for each of the others."""
    columns = []
    limits: list[list[float]] = []
    numbers: dict[
        tuple[str, ...], int
    ] = {}  # an account may stand at several depths, and is one group
    for scope, counted_by in SCOPES.items():
        if not (named := {*settings.names("limits", scope)}):
            continue
        for depth, names in enumerate(_limited_names(jobs, settings, scope, named)):
            keys = jobs[list(counted_by)].assign(**{counted_by[0]: names})
            group, distinct = pd.MultiIndex.from_frame(keys).factorize()
            for key in distinct:
                own = [("limits", scope, key[0], resource) for resource in RESOURCES]
                usual = [
                    settings.get("limits", scope, ANY, r) if depth == 0 else np.inf
                    for r in RESOURCES
                ]
                stated = list(map(settings.values.get, own, usual))
                if key[-1] and min(stated) < np.inf and (scope, *key) not in numbers:
                    numbers[scope, *key] = len(limits)
                    limits.append(stated)
            columns.append(np.array([numbers.get((scope, *key), NONE) for key in distinct])[group])
    groups = np.column_stack(columns or [np.full(len(jobs), NONE)])
    return groups, np.array(limits, float).reshape(-1, 4)


def _limited_names(
    jobs: pd.DataFrame, settings: ClusterSettings, scope: str, named: set[str]
) -> list[pd.Series]:
    names = jobs[SCOPES[scope][0]]
    if scope == "user" and any("/" in name for name in named):
        both = jobs["account"] + "/" + names
        return [both.where(both.isin(named), names)]
    levels = [names]
    while scope == "account" and len(levels) < 20:  # a limit also counts the accounts below
        above = {name: settings.get("accounts", name, "parent") for name in levels[-1].unique()}
        if not any(above.values()):
            break
        levels.append(levels[-1].map(above))
    return levels


def _shares(jobs: pd.DataFrame, settings: ClusterSettings) -> tuple[np.ndarray, Shares]:
    """Build the tree of accounts and users. Without accounts in the settings, users stand alone."""
    accounts = jobs["account"] if settings.names("accounts") else jobs["account"].str[:0]
    leaf, users = pd.MultiIndex.from_arrays([accounts, jobs["user"]]).factorize()
    places: dict[str, int] = {"": NONE}
    tree: list[tuple[int, float]] = []

    def place_of(account: str, depth: int = 0) -> int:
        if depth > 20:
            raise InputError(f"the account {account!r} is its own ancestor")
        if account not in places:
            parent = place_of(settings.get("accounts", account, "parent"), depth + 1)
            places[account] = len(tree)
            tree.append((parent, settings.get("accounts", account, "shares")))
        return places[account]

    for account in [*settings.names("accounts"), *(account for account, _ in users)]:
        place_of(account)
    first_user = len(tree)
    for account, user in users:
        own = settings.values.get(
            ("users", f"{account}/{user}", "shares"), settings.get("users", user, "shares")
        )
        tree.append((places[account], own))
    parent, share = np.array([p for p, _ in tree]), np.array([s for _, s in tree], float).clip(1e-6)
    share /= np.bincount(parent + 1, share)[parent + 1]
    is_user = np.arange(len(tree)) >= first_user
    return first_user + leaf, Shares(parent, share, is_user, np.zeros(len(tree)))


def _fixed_priorities(
    jobs: pd.DataFrame, settings: ClusterSettings, processors: np.ndarray
) -> np.ndarray:
    """Weigh size, partition and QOS. As in Slurm, each factor is scaled to at most 1."""
    size = processors / settings.total("processors")
    priority = settings.get("priority", "size") * (
        1 - size if settings.get("priority", "favor_small") else size
    )
    for column, section in (("partition", "partitions"), ("qos", "qos")):
        factors = _by_name(jobs[column], settings, section, "priority")
        stated = [settings.get(section, name, "priority") for name in settings.names(section)]
        priority += (
            settings.get("priority", column) * factors / (max([*stated, factors.max()]) or 1)
        )
    tiers = np.unique(
        _by_name(jobs["partition"], settings, "partitions", "tier"), return_inverse=True
    )[1]
    return priority + _TIER * tiers


def _policy(settings: ClusterSettings) -> Policy:
    return Policy(
        backfill=BACKFILL_RULES.index(settings.get("backfill")),
        depth=int(settings.get("backfill_depth")),
        interval=settings.get("backfill_interval"),
        window=settings.get("backfill_window"),
        age_weight=settings.get("priority", "age"),
        max_age=settings.get("priority", "max_age"),
        share_weight=settings.get("priority", "fair_share"),
        half_life=settings.get("priority", "half_life"),
        period=settings.get("priority", "period"),
        is_fair_tree=settings.get("priority", "algorithm") == "fair-tree",
    )
