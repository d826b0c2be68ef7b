"""A cluster's settings: dotted keys with values, which a short TOML file holds one to a line."""

import contextlib
import json
import math
import re
import tomllib
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from datetime import UTC, date, datetime
from pathlib import Path
from typing import Any, Self

from somebus_sim.jobs.logs.log import DAY
from somebus_sim.jobs.logs.values.clocks import parse_moment
from somebus_sim.jobs.logs.values.quantities import NO_LIMIT, typed_duration, typed_megabytes
from somebus_sim.jobs.scheduler.problem import BACKFILL_RULES
from somebus_sim.support.errors import (
    InputError,
    check_choice,
    check_integer,
    check_number,
    check_truth,
)
from somebus_sim.support.tables.text_files import open_text

Key = tuple[str, ...]
Values = dict[Key, Any]
ANY = "*"
RESOURCES = ("processors", "gpus", "memory", "jobs")
# What each kind of limit is counted by. The limit's name is a value of the first column.
SCOPES = {
    **{name: (name,) for name in ("user", "account", "qos", "partition")},
    "user_in_qos": ("qos", "user"),
    "account_in_qos": ("qos", "account"),
    "user_in_partition": ("partition", "user"),
}
_VERSION, _LARGEST_FILE = 1, 20_000_000


def _number(low: float = 0, high: float = 10**12) -> Callable[[str, Any], float]:
    def check(name: str, value: Any) -> float:
        with contextlib.suppress(ValueError):
            value = float(value) if isinstance(value, str) else value
        return check_number(name, value, low, high)

    return check


def _or_unlimited(check: Callable[[str, Any], float]) -> Callable[[str, Any], float]:
    return lambda name, v: math.inf if str(v).lower() in {*NO_LIMIT, "none"} else check(name, v)


def _seconds(name: str, value: Any) -> float:
    is_plain = re.fullmatch(r"[\d.]+", str(value))
    return _number(0, 10**9)(name, value) if is_plain else typed_duration(name, value)


def _one_of(*choices: str) -> Callable[[str, Any], str]:
    return lambda name, value: check_choice(name, value, choices)


def _moment(name: str, value: Any) -> float:
    return parse_moment(
        value.isoformat()
        if isinstance(value, date)
        else value
        if isinstance(value, int | float)
        else str(value),
        "UTC",
        name,
    )


def _names(name: str, value: Any) -> list[str]:
    return [
        str(each).strip() for each in (value if isinstance(value, list) else str(value).split(","))
    ]


def _whole(low: int) -> Callable[[str, Any], float]:
    return lambda name, value: float(check_integer(name, any_amount(name, value), low, 10**9))


any_amount = _number()
_SPAN, _LIMIT = _or_unlimited(typed_duration), _or_unlimited(_number(1))
# For each key, how its value is checked, and its default. NAME stands for any name.
KEYS: dict[str, tuple[Callable[[str, Any], Any], Any]] = {
    "backfill": (_one_of(*BACKFILL_RULES), "fcfs"),
    "backfill_depth": (_number(1, 100_000), 500),
    "backfill_interval": (_seconds, 0),
    "backfill_window": (_SPAN, math.inf),
    "estimates": (_one_of("request", "exact", "last2", "auto"), "request"),
    "load": (_number(0.01, 100), 1),
    "start_delay": (_seconds, 0),
    "turnaround": (_seconds, 0),
    "unexplained_delay": (_number(), 0),
    "pooled": (check_truth, False),
    "usable": (_number(0.01, 1), 1),
    **{
        f"priority.{name}": (_number(), 0)
        for name in ("age", "size", "partition", "qos", "fair_share")
    },
    "priority.favor_small": (check_truth, False),
    "priority.algorithm": (_one_of("fair-tree", "classic"), "fair-tree"),
    "priority.max_age": (typed_duration, 7 * DAY),
    "priority.half_life": (typed_duration, 7 * DAY),
    "priority.period": (typed_duration, 300),
    "nodes.NAME.count": (_whole(0), 1),
    "nodes.NAME.down": (_whole(0), 0),  # now; only forecasts leave these out
    "nodes.NAME.processors": (_whole(1), 1),
    "nodes.NAME.gpus": (_or_unlimited(_number()), math.inf),
    "nodes.NAME.memory": (_or_unlimited(typed_megabytes), math.inf),
    "nodes.NAME.partitions": (_names, [ANY]),
    "partitions.NAME.priority": (_number(), 1),
    "partitions.NAME.tier": (_number(0, 65_535), 1),
    "partitions.NAME.max_time": (_SPAN, math.inf),
    "partitions.NAME.max_nodes": (_LIMIT, math.inf),
    "partitions.NAME.whole_nodes": (check_truth, False),
    "qos.NAME.priority": (_number(), 0),
    "qos.NAME.max_time": (_SPAN, math.inf),
    "accounts.NAME.parent": (lambda _, value: str(value), ""),
    "accounts.NAME.shares": (_number(), 1),
    "users.NAME.shares": (_number(), 1),
    **{
        f"limits.{scope}.NAME.{resource}": (
            _or_unlimited(typed_megabytes) if resource == "memory" else _LIMIT,
            math.inf,
        )
        for scope in SCOPES
        for resource in RESOURCES
    },
    "outages.NAME.from": (_moment, 0),
    "outages.NAME.until": (_moment, 0),
    "outages.NAME.share": (_number(0, 1), 1),
}


def pattern_of(key: Key) -> str:
    """Return the entry of `KEYS` that a key would belong to."""
    return ".".join((*key[:-2], "NAME", key[-1]) if len(key) > 2 else key)


def known_keys() -> str:
    """List the keys briefly, for a message."""
    last_words: dict[str, list[str]] = {}
    for pattern in KEYS:
        front, _, last = re.sub(r"^limits\.\w+", "limits.SCOPE", pattern).rpartition(".")
        last_words[front] = list(dict.fromkeys([*last_words.get(front, []), last]))
    lines = [
        f"{front}.{{{','.join(words)}}}" if front else ", ".join(words)
        for front, words in last_words.items()
    ]
    return "\n  ".join(["", *lines, f"where SCOPE is one of {', '.join(SCOPES)}"])


@dataclass(frozen=True)
class ClusterSettings:
    """The nodes, partitions, limits, priorities and backfill rule of a cluster.

    Attributes:
        values: The settings that differ from their defaults, by key. A key is the tuple of its
            words, such as `("limits", "user", "ann", "jobs")`.
        is_from_slurm: Whether they were read from Slurm's configuration, which tells nothing of
            outages and latencies.
    """

    values: Mapping[Key, Any]
    is_from_slurm: bool = False

    def get(self, *key: str) -> Any:
        """Return a setting, or its default."""
        if key in self.values:
            return self.values[key]
        if (
            key[0] == "nodes" and key[-1] == "gpus"
        ):  # once any group counts GPUs, the others have none
            stated = (
                self.values.get(("nodes", name, "gpus"), math.inf) for name in self.names("nodes")
            )
            return 0.0 if min(stated, default=math.inf) < math.inf else math.inf
        return KEYS[pattern_of(key)][1]

    def names(self, *front: str) -> list[str]:
        """Return the names that follow these words in some key, such as those of the partitions."""
        found = (key[len(front)] for key in self.values if key[: len(front)] == front)
        return list(dict.fromkeys(found))

    def with_values(self, values: Mapping[Key, Any]) -> Self:
        """Return a copy with these values, each of which is checked."""
        checked = {}
        for key, value in values.items():
            if pattern_of(key) not in KEYS:
                raise InputError(f"unknown setting {'.'.join(key)!r}; the keys are:{known_keys()}")
            checked[key] = KEYS[pattern_of(key)][0](".".join(key), value)
        return type(self)({**self.values, **checked})

    def without(self, *front: str) -> Self:
        """Return a copy without the keys that begin with these words."""
        return type(self)({k: v for k, v in self.values.items() if k[: len(front)] != front})

    def working(self) -> Self:
        """Return a copy without the nodes that are down, unless all are."""
        counts: Values = {
            ("nodes", name, "count"): max(self.get("nodes", name, "count") - down, 0.0)
            for name in self.names("nodes")
            if (down := self.get("nodes", name, "down"))
        }
        left = type(self)({**self.values, **counts})
        return left if left.total("processors") else self

    def groups_in(self, partition: str) -> list[str]:
        """Return the groups of nodes on which a partition's jobs run."""
        members = {name: self.get("nodes", name, "partitions") for name in self.names("nodes")}
        named = [name for name, partitions in members.items() if partition in partitions]
        others = [name for name, partitions in members.items() if ANY in partitions]
        return named or others or ([] if partition else list(members))

    def total(self, resource: str, partition: str | None = None) -> float:
        """Return the `processors`, `gpus`, `memory` or `nodes` of a partition or the machine."""
        groups = self.names("nodes") if partition is None else self.groups_in(partition)
        return sum(
            count * (1 if resource == "nodes" else self.get("nodes", group, resource))
            for group in groups
            if (count := self.get("nodes", group, "count"))
        )

    def to_toml(self) -> str:
        """Return the text of a settings file."""
        lines, section = (
            ["# A cluster's settings. Times are in seconds.", f"version = {_VERSION}"],
            "",
        )
        order = list(dict.fromkeys(pattern.split(".")[0] for pattern in KEYS))
        for key in sorted(self.values, key=lambda key: order.index(key[0])):
            if len(key) > 1 and key[0] != section:
                lines.append("")
                section = key[0]
            words = (w if re.fullmatch(r"[\w-]+", w, re.ASCII) else _spelled(w) for w in key)
            value = self.values[key]
            if key[-1] in ("from", "until"):
                value = datetime.fromtimestamp(value, UTC).isoformat()
            lines.append(f"{'.'.join(words)} = {_spelled(value)}")
        return "\n".join(lines) + "\n"


def _spelled(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:.12g}"
    return json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")


def read_settings_file(path: Path) -> ClusterSettings:
    """Read what `ClusterSettings.to_toml` wrote, or a person's edit of it."""
    with open_text(path, None) as file:
        text = file.read(_LARGEST_FILE)
    try:
        document = tomllib.loads(text)
        if document.pop("version", _VERSION) != _VERSION:
            raise InputError("it is of a newer version; upgrade somebus")
        settings = ClusterSettings({}).with_values(dict(_flattened(document)))
    except (InputError, RecursionError, tomllib.TOMLDecodeError) as error:
        raise InputError(f"{path} is not a valid settings file: {error}") from None
    if not settings.total("processors"):
        raise InputError(f"{path} has no nodes; add a line such as nodes.all.count = 64")
    return settings


def _flattened(table: dict[str, Any], front: Key = ()) -> Iterator[tuple[Key, Any]]:
    for word, value in table.items():
        yield from (
            _flattened(value, (*front, word))
            if isinstance(value, dict)
            else [((*front, word), value)]
        )


def one_pool(processors: int) -> ClusterSettings:
    """Return a machine with no partitions, limits or priorities, and with EASY backfilling."""
    return ClusterSettings({("nodes", "all", "count"): float(processors)})
