"""The options that describe a design, and the designs that they stand for."""

from pathlib import Path
from typing import Any

import somebus_sim
from somebus_sim.cli.options import Shared, Values, option, stated
from somebus_sim.support.errors import CommaList, InputError, simplified, warn

_TOPOLOGIES = (
    "2d or 1d for the SOME-Bus; mesh, torus, hypercube, flattened-butterfly, fat-tree, crossbar; "
    "or a file of links."
)
_PATTERNS = (
    "uniform, hot-region, bit-reverse, perfect-shuffle, bit-complement, transpose, tornado or "
    "neighbor."
)
# Each option's type, its default in words, and its help.
_OPTIONS: dict[str, tuple[type, str, str]] = {
    "topology": (str, "2d", _TOPOLOGIES),
    "nodes": (int, "64", "Processors."),
    "mode": (str, "asynchronous", "open, or a closed mode: asynchronous or client-server."),
    "pattern": (str, "uniform", _PATTERNS),
    "hot_size": (float, "0.125", "The hot region's share of the nodes."),
    "hot_share": (float, "0.25", "The share of the messages that aim at it."),
    "hop_delay": (int, "1", "The cycles that a message's head takes to pass a router."),
    "clock": (str, "", "The clock rate, as in 2GHz, for times in nanoseconds."),
    "load": (float, "", "Open mode: the flits that a node sends in a cycle."),
    "message_size": (str, "4", "Open mode: flits, or bytes as in 64B."),
    "broadcast_share": (float, "0", "Open mode: the share of the messages that go to all nodes."),
    "bandwidth": (str, "16 bytes a cycle", "Open mode: a link's speed, as in 100Gb/s."),
    "threads": (int, "6", "Closed modes: the messages that each node starts with."),
    "t_over_r": (float, "0.5", "Closed modes: the transfer time T over R."),
    "service_time": (float, "100", "Closed modes: R, the mean cycles of work on one message."),
    "preset": (str, "architecture", "Closed modes: architecture, or opnet as in the paper."),
    "transfer": (str, "by preset", "Closed modes: uniform, exponential or constant times."),
}
_FILES = {
    "traffic": option(Path, None, "A matrix of bytes or weights, in place of a pattern."),
    "placement": option(Path, None, "A file with the node of each rank."),
    "encoding": option(str, None, "The encoding of these files.", shown="UTF-8"),
}
_BYPASS = {"bypass": option(bool, True, "Closed modes: let messages cut through the corner node.")}
_CLOSED_ONLY = ("threads", "t_over_r", "service_time", "transfer")
EVERY = " ".join([*_OPTIONS, *_BYPASS, *_FILES])
NETWORK = "topology nodes hop_delay clock bandwidth"
TRAFFIC = f"pattern hot_size hot_share broadcast_share {' '.join(_FILES)}"


def design_options(names: str, lists: bool = False, **shown: str) -> dict[str, Shared]:
    """Return these options. With `lists` each takes a comma list. `shown` replaces defaults."""
    options = {
        name: option(str if lists else kind, None, text, shown=shown.get(name, usual))
        for name, (kind, usual, text) in _OPTIONS.items()
    }
    return {name: (options | _BYPASS | _FILES)[name] for name in names.split()}


def one_design(options: Values) -> "somebus_sim.Design":
    """Return the design that single values describe."""
    usual: Values = {"threads": 6, "t_over_r": 0.5}
    given = _with_files(options, [options["topology"]] if options["topology"] else [])
    _warn_of_closed_options(given, [given.get("mode", "")])
    if "nodes" not in given:
        given["nodes"] = _usual_nodes(given)
    return somebus_sim.Design(**usual | given | {"topology": given.get("topology", ["2d"])[0]})


def many_designs(
    options: Values, skip_invalid: bool = False, **usual: Any
) -> "list[somebus_sim.Design]":
    """Return a design for each combination in the comma lists."""
    lists = {name: CommaList.of(text) for name, text in stated(options).items() if name in _OPTIONS}
    levels = _with_files(
        options | {n: _values(n, own) for n, own in lists.items()}, lists.get("topology")
    )
    _warn_of_closed_options(levels, lists.get("mode", [""]))
    return somebus_sim.design_grid(**usual | levels, skip_invalid=skip_invalid)


def _with_files(options: Values, topologies: list[str] | None) -> Values:
    from somebus_sim.design.placement import read_placement
    from somebus_sim.topologies.registry import check_topology

    given, encoding = stated(options), options["encoding"]
    given.pop("encoding", None)
    if topologies:
        given["topology"] = [check_topology(each, encoding) for each in topologies]
    if "traffic" in given:
        given["traffic"] = somebus_sim.read_traffic(given["traffic"], encoding=encoding)
    if "placement" in given:
        given["placement"] = read_placement(given["placement"], encoding)
    return given


def _usual_nodes(given: Values) -> int:
    from somebus_sim.topologies.registry import listed_nodes

    if listed := listed_nodes(given.get("topology", [""])[0]):
        return listed
    if "placement" in given:
        return max(given["placement"].nodes) + 1
    return len(given["traffic"].weights) if "traffic" in given else 64


def _warn_of_closed_options(given: Values, modes: list[str]) -> None:
    if all(simplified(mode) == "open" for mode in modes):
        for name in (name for name in _CLOSED_ONLY if name in given):
            warn(f"open mode does not use {_flag(name)}")


def _flag(name: str) -> str:
    return f"--{name.replace('_', '-')}"


def _values(name: str, texts: CommaList) -> list[Any]:
    if _OPTIONS[name][0] is str:
        return texts
    if name != "hop_delay":
        texts.refuse_decimal_commas(_flag(name))
    try:
        return [int(text) if text.isdecimal() else float(text) for text in texts]
    except ValueError:
        given = ",".join(texts)
        raise InputError(
            f"{_flag(name)} takes numbers separated by commas, not {given!r}"
        ) from None
