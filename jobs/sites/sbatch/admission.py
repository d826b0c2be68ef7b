"""Say what job sbatch's options would become on a cluster, and whether it could ever start.

Whether Slurm takes a job is for Slurm to say, in a `Trial`. The rules here are those that its test
skips: a job that breaks one is accepted, and then waits for ever.
"""

import itertools
import math
import os
import re
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

from somebus_sim.jobs.logs.log import partitions_in
from somebus_sim.jobs.logs.values.name_lists import host_names
from somebus_sim.jobs.prediction.forecasting.capacity import Capacity, Demand, partition_phrase
from somebus_sim.jobs.scheduler.settings.slurm.nodes import (
    KNOWN_STATES,
    is_unavailable,
    state_words,
)
from somebus_sim.jobs.scheduler.settings.slurm.output import Configuration, Row
from somebus_sim.jobs.sites.sbatch.limits import Accounting, Amounts, Hold, Limits, seconds_of
from somebus_sim.jobs.sites.sbatch.options import Options
from somebus_sim.jobs.sites.sbatch.sizing import Node, Size, counts_memory, size_on
from somebus_sim.jobs.sites.sbatch.trial import BEFORE_RESERVATION, NO_NODES, Trial
from somebus_sim.support.errors import counted
from somebus_sim.support.text import duration, memory_size

_MOST_CHOICES = 20  # of partition and QOS that are tried for one job, which bounds the work
_LONGEST_NAME = 60  # characters of the user's own text that a refusal quotes
_UNLIMITED_NODES = Counter({Node(): 10**7})
# A partition that has either setting of a pair overrides both of the cluster's.
_MEMORY_SETTINGS = (("defmempercpu", "defmempernode"), ("maxmempercpu", "maxmempernode"))
# Slurm's test also leaves out the nodes in these states.
_NOT_FOR_NEW_JOBS = {"FUTURE", "MAINT", "MAINTENANCE", "REBOOT_ISSUED", "RESERVED"}
_PASSING_REFUSAL = re.compile("Submit|partition not available|queue is full|not usable")
_NESTED_ACCOUNTS_SINCE = "23.02"  # from this release on, `AllowAccounts` takes in sub-accounts
_MEGABYTES_IN = {"k": 1 / 1024, "": 1, "m": 1, "g": 1024, "t": 1024**2, "p": 1024**3}


class Verdict(NamedTuple):
    """Whether a job can run, which is `None` if that is not known, and why in a sentence or two.

    `may_start` says whether a start can be forecast.
    """

    can_run: bool | None
    why: str
    may_start: bool = False


RUNS = Verdict(True, "It can run.", may_start=True)
_UNTESTED = Verdict(
    None,
    "No rule stands in its way. Slurm was not asked whether it takes the job; "
    "`somebus jobs check` on the cluster asks it.",
    may_start=True,
)
_LIMITS_HIDDEN = Verdict(
    None,
    "Slurm takes it, but the service cannot see all the limits that could then hold it.",
    may_start=True,
)
_NODES_UNAVAILABLE = Verdict(
    None,
    "Slurm finds no nodes for it now. Some are down, drained, busy or reserved, so it may be able "
    "to run when they are back.",
)
_HAS_A_DEADLINE = Verdict(
    None,
    "Slurm takes it, but removes it as soon as its time limit no longer fits before its deadline.",
    may_start=True,
)
_RESERVATION_AHEAD = Verdict(
    None, "Its reservation has not begun, and Slurm's test cannot tell whether it will run there."
)


def never(cause: str) -> Verdict:
    """Return the verdict on a job that no waiting helps."""
    return Verdict(False, f"It can never run: {cause}.")


def _not_now(cause: str) -> Verdict:
    return Verdict(False, f"It cannot run for now: {cause}.")


@dataclass(frozen=True)
class Admission:
    """A job with the site's defaults filled in.

    Attributes:
        time_limit: Its limit in seconds, or infinity.
        longest: The longest limit that it may have.
        demand: What it counts for in a limit.
    """

    partition: str
    account: str
    qos: str
    time_limit: float
    longest: float
    size: Size
    demand: Amounts
    verdict: Verdict


class Rules:
    """A cluster's rules for new jobs.

    Args:
        default_accounts: By user.
        usage: As `Accounting` takes it.
        capacities: For a demo, what its log shows of each partition.
    """

    def __init__(
        self,
        configuration: Configuration,
        default_accounts: Mapping[str, str],
        usage: str = "",
        capacities: Mapping[str, Capacity] | None = None,
    ) -> None:
        self.general = configuration.general
        self.accounting = Accounting(configuration, usage)
        self.partitions = {row["partitionname"]: row for row in configuration.partitions}
        self.capacities = capacities or {}
        self._default_accounts = {user.lower(): name for user, name in default_accounts.items()}
        self._nodes = {row["nodename"]: Node.of(row) for row in configuration.nodes}
        self._members: dict[str, set[str]] = {name: set() for name in self.partitions}
        self.unavailable: set[str] = set()
        for row in configuration.nodes:
            for partition in self._members.keys() & row.get("partitions", "").split(","):
                self._members[partition].add(row["nodename"])
            words = state_words(row)
            if is_unavailable(row) or words & _NOT_FOR_NEW_JOBS or words - KNOWN_STATES:
                self.unavailable.add(row["nodename"])

    @classmethod
    def of_demo(cls, capacities: Mapping[str, Capacity]) -> Self:
        """Return rules that admit any job which fits its partition. The first is the default."""
        rows = []
        for name, capacity in capacities.items():
            longest = "UNLIMITED" if capacity.time_limit is None else duration(capacity.time_limit)
            rows.append({"partitionname": name, "maxtime": longest})
        rows[0]["default"] = "YES"
        configuration = Configuration(
            general={}, partitions=rows, nodes=[], qos=[], associations=[]
        )
        return cls(configuration, {}, capacities=capacities)

    @property
    def is_demo(self) -> bool:
        """Whether there is no Slurm, so that these rules are all there is."""
        return bool(self.capacities)

    @property
    def has_plugin(self) -> bool:
        """Whether the site's own code may change a job as it is submitted."""
        return self.general.get("jobsubmitplugins", "") not in ("", "(null)")

    def admit(self, user: str, options: Options, trial: Trial | None = None) -> Admission:
        """Judge a job by its options, and by Slurm's `trial` of it if there was one.

        If it lists several partitions or QOS, one choice must take it.
        """
        defaults = [name for name, row in self.partitions.items() if row.get("default") == "YES"]
        names = partitions_in(options.stated.get("partition", defaults[0] if defaults else ""))
        if trial is not None and trial.partition:
            # Slurm's choice comes first. If it is not listed, a plugin has moved the job.
            others = names if trial.partition in names else []
            names = list(dict.fromkeys([trial.partition, *others]))
        choices = itertools.product(names, options.stated.get("qos", "").lower().split(","))
        admissions = [
            _Submission(self, user, options, partition, qos, trial).admission()
            for partition, qos in itertools.islice(choices, _MOST_CHOICES)
        ]
        for admission in admissions:
            if admission.partition not in self.partitions:
                return admission
        accepted = [each for each in admissions if each.verdict.may_start]
        if accepted:
            listed = ",".join(dict.fromkeys(each.partition for each in accepted))
            return replace(accepted[0], partition=listed)
        undecided = [each for each in admissions if each.verdict.can_run is None]
        return (undecided or admissions)[0]

    def verdict_on_all(self, user: str, components: list[Admission]) -> Verdict:
        """Judge the components of a job, which must all run at once."""
        verdicts = [each.verdict for each in components]
        refusing = [each for each in verdicts if each.can_run is False]
        unsure = [each for each in verdicts if each.can_run is None]
        if refusing or unsure or len(components) == 1:
            return (refusing or unsure or verdicts)[0]
        total: Counter[str] = Counter()
        for each in components:
            total.update(each.demand)
        for each in components:
            limits = self.limits(user, each.account, each.qos, partitions_in(each.partition)[0])
            hold = next(limits.holds(total, seconds=0), None)
            if hold is not None:
                return Verdict(None, f"Its components may be held together: {hold.cause}.")
        return verdicts[0]

    def limits(self, user: str, account: str, qos: str, partition: str) -> Limits:
        """Return the limits on a job."""
        return Limits(self.accounting, user, account, qos, self.partitions.get(partition, {}))

    def default_account(self, user: str) -> str:
        """Return the account of a user's jobs that name none."""
        return self._default_accounts.get(user.lower(), "")

    def members(self, partition: str) -> set[str]:
        """Return the names of a partition's nodes."""
        return self._members.get(partition, set())

    def kinds_of(self, names: set[str]) -> Counter[Node]:
        """Count the nodes of each kind among some names."""
        if self.is_demo:
            return _UNLIMITED_NODES
        return Counter(self._nodes[name] for name in sorted(names & self._nodes.keys()))


class _Submission:
    """A job that a user would submit with one partition and QOS, and the settings that apply."""

    def __init__(
        self,
        rules: Rules,
        user: str,
        options: Options,
        partition: str,
        qos: str,
        trial: Trial | None,
    ) -> None:
        self._rules = rules
        self._site = rules.accounting.configuration
        self._user = user
        self._options = options
        self._trial = trial
        self._name = partition
        self._where = partition_phrase(partition[:_LONGEST_NAME])
        self._partition = rules.partitions.get(partition, {})
        self._settings = _settings_in(self._partition, rules.general)
        self._account = options.stated.get("account", rules.default_account(user)).lower()
        self._association = rules.accounting.association(user, self._account, partition)
        self._qos = qos or self._default_qos()
        self._limits = rules.limits(user, self._account, self._qos, partition)
        if self._limits.has_flag("PartitionMinNodes"):
            self._settings.pop("minnodes", None)

    def admission(self) -> Admission:
        """Fill in the defaults, and judge the job."""
        size = self._size()
        demand = self._demand(size)
        longest = min(self._limits.longest(), self._partition_time())
        time_limit = self._time_limit(demand)
        holds = [
            *self._partition_holds(size, time_limit),
            *self._limits.holds(demand, time_limit),
            *self._limits.shortfalls(demand),
        ]
        verdict = self._verdict(size, sorted(holds, key=lambda hold: not hold.lasting))
        if self._name in self._rules.capacities and not size.refusal:
            verdict = self._by_the_log(size, time_limit)
        return Admission(
            partition=self._name,
            account=self._account,
            qos=self._qos,
            time_limit=time_limit,
            longest=longest,
            size=size,
            demand=demand,
            verdict=verdict,
        )

    # The verdict

    def _verdict(self, size: Size, holds: list[Hold]) -> Verdict:
        trial = self._trial
        if trial is not None and trial.refusal and not self._is_misjudged(trial.refusal, size):
            return self._refused(trial.refusal, size, holds)
        # The partition, or its nodes, may be newer than the service's last poll.
        if trial is not None and trial.partition and not self._rules.members(self._name):
            return _LIMITS_HIDDEN._replace(may_start=False)
        if not self._partition:
            cause = f"there is no {self._where}" if self._name else "it names no partition"
            return self._by_our_rules(Hold(cause))
        # Slurm's test of a heterogeneous job does not say which nodes each component gets.
        is_placed_unseen = trial is not None and not (trial.partition and trial.nodes)
        if size.refusal and not is_placed_unseen:
            return self._by_our_rules(Hold(size.refusal))
        if holds:
            return self._by_our_rules(holds[0])
        if self._partition.get("state") == "DOWN":
            return _not_now(f"{self._where} is down")
        if trial is None:
            return self._untested()
        if "deadline" in self._options.stated:  # which Slurm's test ignores
            return _HAS_A_DEADLINE
        lacks_association = self._site.enforces("limits") and not self._association
        return _LIMITS_HIDDEN if lacks_association or self._limits.hides_a_budget() else RUNS

    def _by_the_log(self, size: Size, time_limit: float) -> Verdict:
        """Judge a job in a demo, which knows only what has run in its log."""
        capacity = self._rules.capacities[self._name]
        memory = size.memory or 0
        demand = Demand(size.processors, size.nodes, size.gpus, memory, time_limit)
        excess = capacity.excess(demand, self._where)
        if excess:
            return never(excess)
        unknown = " and ".join(capacity.unknown(demand))
        if unknown:
            why = f"It can run if the nodes have the {unknown}, of which the log says nothing."
            return Verdict(None, why, may_start=True)
        return RUNS

    def _is_misjudged(self, refusal: str, size: Size) -> bool:
        """Say whether Slurm's test has refused a job that Slurm runs.

        Once a job has passed all other checks, the test seeks nodes for it. But it looks only at
        the nodes that `--nodelist` names, and forgets that a QOS may lift the partition's limits.
        """
        if size.refusal or not NO_NODES.search(refusal):
            return False
        is_partly_named = 0 < len(self._options.hosts("nodelist")) < size.nodes
        most_nodes = self._partition.get("maxnodes", "")
        is_over = most_nodes.isdecimal() and size.nodes > int(most_nodes)
        is_under = size.nodes < int(self._partition.get("minnodes", 0))
        return (
            is_partly_named
            or (is_over and self._limits.has_flag("PartitionMaxNodes"))
            or (is_under and self._limits.has_flag("PartitionMinNodes"))
        )

    def _untested(self) -> Verdict:
        """Judge a job that no limit holds, and about which Slurm was not asked."""
        allowed_qos = self._association.get("qos", self._qos).split(",")
        if self._site.enforces("associations") and not self._association:
            account = self._account[:_LONGEST_NAME]
            named = f"account {account}" if account else "account"
            return Verdict(None, f"The service sees no {named} of yours there.")
        if self._site.enforces("qos") and self._qos not in allowed_qos:
            return self._by_our_rules(Hold(f"you may not use the QOS {self._qos[:_LONGEST_NAME]}"))
        return _UNTESTED

    def _refused(self, refusal: str, size: Size, holds: list[Hold]) -> Verdict:
        words = f'Slurm says "{refusal}"'
        if _PASSING_REFUSAL.search(refusal) and not self._limits.takes_no_jobs():
            return _not_now(words)
        if BEFORE_RESERVATION in refusal and "reservation" in self._options.stated:
            return _RESERVATION_AHEAD
        if not NO_NODES.search(refusal):
            return never(words)
        # These words name no cause, and the cause may pass.
        if size.refusal:
            return never(size.refusal)
        if holds and holds[0].lasting:
            return never(holds[0].cause)
        if "busy" in refusal or self._allowed_nodes() & self._rules.unavailable:
            return _NODES_UNAVAILABLE
        return never(words)

    def _by_our_rules(self, hold: Hold) -> Verdict:
        if self._rules.has_plugin:
            return Verdict(
                None,
                f"As it is written, it would not start: {hold.cause}. This site's plugin may "
                "change it when it is submitted, which Slurm's test does not show.",
            )
        return never(hold.cause) if hold.lasting else _not_now(hold.cause)

    # What the job comes to

    def _default_qos(self) -> str:
        if self._association.get("def qos"):
            return self._association["def qos"]
        allowed = self._association.get("qos", "").split(",")
        return allowed[0] if len(allowed) == 1 else "normal"

    def _allowed_nodes(self) -> set[str]:
        return self._rules.members(self._name) - self._options.hosts("exclude")

    def _size(self) -> Size:
        trial = self._trial
        if trial is not None and trial.partition == self._name:
            nodes = self._rules.kinds_of(set(host_names(trial.nodes)))
            if nodes:
                options = self._with_nodes_chosen(nodes.total())
                size = size_on(nodes, options, self._settings, self._where, trial.processors)
                if not size.refusal:
                    return size

        allowed = self._allowed_nodes()
        required = self._options.hosts("nodelist")
        if not required:
            return self._size_on(allowed, self._options)
        options = Options(
            {"nodes": f"{len(required)}-{len(allowed | required)}", **self._options.stated}
        )
        size = self._size_on(required & allowed, options)
        # If the job is larger than the nodes that it names, Slurm adds others.
        if size.refusal and required <= allowed and options.nodes()[1] > len(required):
            return self._size_on(allowed, options)
        return size

    def _with_nodes_chosen(self, tested: int) -> Options:
        """Settle a range such as `--nodes=2-8`. Slurm gives as many as its limits allow."""
        fewest, most = self._options.nodes()
        if fewest in (0, most):
            return self._options
        chosen = max(fewest, min(tested, self._limits.most_nodes()))
        return Options({**self._options.stated, "nodes": f"{chosen:.0f}"})

    def _size_on(self, names: set[str], options: Options) -> Size:
        return size_on(self._rules.kinds_of(names), options, self._settings, self._where)

    def _demand(self, size: Size) -> Amounts:
        """Return what the job counts for in a limit."""
        demand: Counter[str] = Counter(cpu=size.processors, node=size.nodes)
        if counts_memory(self._settings):
            demand["mem"] = int(size.memory or 0)
        for name, amount in size.resources.items():
            for counted_as in {name, name.partition(":")[0]}:
                demand[f"gres/{counted_as.lower()}"] += amount
        for name, amount in self._options.licences().items():
            demand[f"license/{name.lower()}"] = amount
        demand["billing"] = _billing(demand, self._settings)
        return demand

    def _partition_time(self) -> float:
        if self._limits.has_flag("PartitionTimeLimit"):
            return math.inf
        return seconds_of(self._partition.get("maxtime", ""))

    def _time_limit(self, demand: Amounts) -> float:
        limit = self._options.seconds()
        if limit is None and self._partition.get("defaulttime", "NONE") != "NONE":
            limit = seconds_of(self._partition["defaulttime"])
        if limit is None:
            limit = self._limits.default_time(demand)
        if limit is None:
            limit = seconds_of(self._partition.get("maxtime", ""))
        if (self._options.seconds("time-min") or math.inf) <= self._partition_time():
            return min(limit, self._partition_time())  # Slurm lowers the limit
        return limit

    # The partition's rules that Slurm's test skips, unless the site has `EnforcePartLimits`

    def _partition_holds(self, size: Size, time_limit: float) -> Iterator[Hold]:
        where = self._where
        is_known = self._association or not self._site.enforces("associations")
        if is_known and not self._is_open_to("accounts", self._accounts()):
            yield Hold(f"{where} is closed to your account")
        if not self._is_open_to("qos", {self._qos}):
            yield Hold(f"{where} is closed to the QOS {self._qos[:_LONGEST_NAME]}")
        if self._partition.get("allowgroups", "ALL") != "ALL" and self._user != "root":
            groups = _groups_of(self._user)
            if groups and not self._is_open_to("groups", groups):
                yield Hold(f"{where} is closed to your groups")

        if time_limit > self._partition_time():
            allowed = duration(self._partition_time())
            yield Hold(f"its time limit is over the {allowed} that it may have in {where}")
        fewest, most = self._options.nodes()
        most_nodes = self._settings.get("maxnodes", "")
        is_bound = most_nodes.isdecimal() and not self._limits.has_flag("PartitionMaxNodes")
        if is_bound and max(size.nodes, most if fewest else 0) > int(most_nodes):
            yield Hold(f"{where} allows {counted(int(most_nodes), 'node')} a job")
        if most < int(self._settings.get("minnodes", 0)):
            yield Hold(f"{where} takes only jobs of {self._settings['minnodes']} nodes or more")
        most_memory = self._settings.get("maxmempernode", "")
        if most_memory.isdecimal() and 0 < int(most_memory) < size.memory_per_node:
            yield Hold(f"{where} allows {memory_size(int(most_memory))} of memory on a node")

    def _is_open_to(self, kind: str, names: set[str]) -> bool:
        """Say whether the partition takes one of some `accounts`, `qos` or `groups`."""
        allowed = set(self._partition.get(f"allow{kind}", "").split(",")) - {"", "ALL"}
        denied = set(self._partition.get(f"deny{kind}", "").split(",")) - {""}
        return bool(allowed & names) if allowed else not denied & names

    def _accounts(self) -> set[str]:
        """Return the accounts by which a partition may allow or deny the job."""
        is_flat = self._rules.general.get("slurm_version", "99") < _NESTED_ACCOUNTS_SINCE
        if is_flat or not self._association:
            return {self._account}
        above = self._rules.accounting.accounts_above(self._account)
        return {self._account, *(row["account"] for row in above)}


def _settings_in(partition: Row, general: Row) -> Row:
    """Return the cluster's settings, overridden by a partition's."""
    settings = general | partition
    for pair in _MEMORY_SETTINGS:
        has_own = any(partition.get(name, "").isdecimal() for name in pair)
        for name in pair:
            settings[name] = (partition if has_own else general).get(name, "")
    if partition.get("selecttypeparameters", "NONE") == "NONE":
        settings["selecttypeparameters"] = general.get("selecttypeparameters", "")
    for row in (general, partition):
        settings |= dict(re.findall(r"(\w+)=(\d+)", row.get("jobdefaults", "").lower()))
    return settings


def _billing(demand: Amounts, settings: Row) -> int:
    """Return a job's billing units, which are its processors unless the partition has weights."""
    text = settings.get("tresbillingweights", "").lower()
    weights = re.findall(r"([^,=]+)=(\d*\.?\d+)([kmgtp]?)", text)
    if not weights:
        return int(demand["cpu"])
    flags = settings.get("priorityflags", "")
    on_nodes = [0.0]
    others = 0.0
    for resource, weight, unit in weights:
        cost = demand.get(resource, 0) * float(weight) / _MEGABYTES_IN[unit]
        is_gres = resource.startswith("gres/")
        if resource in ("cpu", "mem", "node") or (is_gres and "MAX_TRES_GRES" not in flags):
            on_nodes.append(cost)
        else:
            others += cost
    return int(others + (max(on_nodes) if "MAX_TRES" in flags else sum(on_nodes)))


def _groups_of(user: str) -> set[str]:
    """Return the names of a user's Unix groups, or nothing if this host does not know the user."""
    import grp  # Windows lacks these two
    import pwd

    try:
        group_ids = os.getgrouplist(user, pwd.getpwnam(user).pw_gid)
    except (KeyError, ValueError):
        return set()
    names = set()
    for group_id in group_ids:
        with suppress(KeyError):
            names.add(grp.getgrgid(group_id).gr_name)
    return names
