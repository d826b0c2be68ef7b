"""A BookSim2 file's traffic: its pattern, its packets, and how often they are made."""

from typing import Any

from somebus_sim.booksim.keys import (
    LARGEST_NUMBER,
    PACKET_TYPES,
    Configuration,
    read_number,
    read_whole,
)
from somebus_sim.booksim.syntax import items_of
from somebus_sim.design.design import MAX_NODES
from somebus_sim.design.messages import MessageKinds, weighted_numbers_text
from somebus_sim.design.permutations import knuth_numbers
from somebus_sim.support.errors import warn
from somebus_sim.topologies.topology import Topology

# The patterns without arguments, and our names for them.
PLAIN_PATTERNS = {
    "uniform": "uniform",
    "bitcomp": "bit-complement",
    "bitrev": "bit-reverse",
    "shuffle": "perfect-shuffle",
    "transpose": "transpose",
    "diagonal": "diagonal",
    "asymmetric": "asymmetric",
    "taper64": "taper64",
}
_DIGIT_PATTERNS = ("tornado", "neighbor", "bad_dragon", "badperm_yarc")
_PATTERNS = (*PLAIN_PATTERNS, *_DIGIT_PATTERNS, "randperm", "hotspot", "background")
_UNSEEDED = 314159  # BookSim2 draws a random hot spot before it seeds its generator, which has this
_BURST_KEYS = ("burst_alpha", "burst_beta", "burst_r1")


def pattern_of(configuration: Configuration, network: Topology) -> str:
    """Return our name for the file's pattern on this network."""
    name, arguments = configuration.call("traffic")
    if name not in _PATTERNS:
        raise configuration.not_modelled("traffic", _PATTERNS)
    if name in PLAIN_PATTERNS:
        return PLAIN_PATTERNS[name]
    if name in _DIGIT_PATTERNS:
        return _digit_pattern(configuration, name, arguments, network)
    if name == "randperm" and not arguments:
        if configuration.text("perm_seed").lower() == "time":
            raise configuration.fault("perm_seed", "give a number, so that the run can be repeated")
        return f"permutation({configuration.whole('perm_seed', 0)})"
    with configuration.reading("traffic"):
        if name == "randperm":
            return f"permutation({read_whole(arguments[0], 0)})"
        if name == "hotspot":
            return _hot_spots(arguments, network.nodes)
        return _background(arguments, network.nodes)


def _digit_pattern(
    configuration: Configuration, name: str, arguments: list[str], network: Topology
) -> str:
    """Return a pattern that depends on k, n and xr, which its arguments may replace."""
    sizes = [configuration.whole(key, 1, MAX_NODES) for key in ("k", "n", "xr")]
    with configuration.reading("traffic"):
        sizes[: len(arguments)] = [read_whole(text, 1, MAX_NODES) for text in arguments[:3]]
    k, dimensions, tile_width = sizes[:3]
    side = k * tile_width
    if name == "bad_dragon":
        return f"next-group({2 * k * k})"
    if name == "badperm_yarc":
        return f"row-to-column({side})"
    if network.dimensions == [(side**power, side) for power in range(dimensions)]:
        return name
    return f"{name}({side}+{dimensions})"


def _hot_spots(arguments: list[str], nodes: int) -> str:
    """Return the pattern for a list of nodes and a list of their weights. Node -1 is drawn."""
    listed = items_of(arguments[0]) if arguments else ["-1"]
    spots = [read_whole(item, -1, nodes - 1) for item in listed]
    random_numbers = knuth_numbers(_UNSEEDED)
    spots = [next(random_numbers) % nodes if spot < 0 else spot for spot in spots]
    weights = [1.0]
    if len(arguments) > 1:
        weights = [read_whole(item, 1) for item in items_of(arguments[1])]
        _warn_if_unlisted("hotspot", arguments)
    return f"hot-spots({weighted_numbers_text(spots, _resized(weights, len(spots)))})"


def _background(arguments: list[str], nodes: int) -> str:
    if not arguments:
        return "uniform"
    if len(arguments) > 1:
        _warn_if_unlisted("background", arguments)
    left_out = [read_whole(item, 0, nodes - 1) for item in items_of(arguments[0])]
    return f"background({'+'.join(map(str, left_out))})"


def _warn_if_unlisted(name: str, arguments: list[str]) -> None:
    if not arguments[0].startswith("{"):
        warn(
            f"as in BookSim2, only {arguments[0]} is a node of {name}; for several nodes, write "
            f"{name}({{{{{','.join(arguments)}}}}})"
        )


def _resized(values: list[float], length: int) -> list[float]:
    """Cut a list to a length, or repeat its last value up to there."""
    return values[:length] + values[-1:] * (length - len(values))


def packet_fields(configuration: Configuration) -> dict[str, Any]:
    """Return the fields of a design for the sizes of the packets and of their replies."""
    if configuration.is_on("use_read_write"):
        return _read_and_write_fields(configuration)
    sizes = [int(size) for size in _first_list(configuration, "packet_size", low=1)]
    weights = _resized(_first_list(configuration, "packet_size_rate", low=0), len(sizes))
    if not any(weights):
        raise configuration.fault("packet_size_rate", "some size needs a rate above 0")
    return _size_fields(sizes, weights)


def _first_list(configuration: Configuration, key: str, low: int) -> list[float]:
    """Return the whole numbers that a key gives to the first class of traffic."""
    written = configuration.written(key)
    first = configuration.text(key)
    if first.isdecimal() and "," in written:
        warn(
            f"as in BookSim2, {key} = {written} gives one value to each class, so only {first} "
            f"counts; for a mix of sizes, write {{{written}}}"
        )
    with configuration.reading(key):
        return [read_whole(item, low) for item in items_of(first)]


def access_shares(configuration: Configuration) -> dict[str, float]:
    """Return the share of the requests that `read` and that `write`, without a share of 0."""
    write_share = configuration.number("write_fraction", 0, 1)
    shares = {"read": 1 - write_share, "write": write_share}
    return {access: share for access, share in shares.items() if share > 0}


def _read_and_write_fields(configuration: Configuration) -> dict[str, Any]:
    shares = access_shares(configuration)
    sizes = [configuration.whole(f"{access}_request_size", 1) for access in shares]
    reply_sizes = [configuration.whole(f"{access}_reply_size", 1) for access in shares]
    fields = _size_fields(sizes, list(shares.values()))
    return fields | {"reply_size": "+".join(map(str, reply_sizes))}


def _size_fields(sizes: list[int], weights: list[float]) -> dict[str, Any]:
    used_sizes = [size for size, weight in zip(sizes, weights, strict=True) if weight > 0]
    if len(used_sizes) == 1:
        return {"message_size": used_sizes[0]}
    used_weights = [weight for weight in weights if weight > 0]
    return {"size_mix": weighted_numbers_text(used_sizes, used_weights)}


def rate_fields(configuration: Configuration, messages: MessageKinds) -> dict[str, Any]:
    """Return the fields of a design for its load and its bursts, if it sends these messages."""
    packets_a_cycle = configuration.number("injection_rate", 0, LARGEST_NUMBER)
    if configuration.is_on("injection_rate_uses_flits"):
        packets_a_cycle /= _nominal_size(configuration, messages)
    if packets_a_cycle > 1:
        raise configuration.fault("injection_rate", "a node makes at most one packet a cycle")

    name, arguments = configuration.call("injection_process")
    fields = {}
    if name == "on_off":
        turns_on, turns_off = _burst_probabilities(configuration, arguments, packets_a_cycle)
        # A source that is on can make no more than a packet a cycle.
        packets_a_cycle = min(packets_a_cycle, turns_on / (turns_on + turns_off))
        if turns_off > 0:
            fields = {"burst_length": 1 / turns_off, "burst_gap": 1 / turns_on}
    elif name != "bernoulli":
        raise configuration.not_modelled("injection_process", ("bernoulli", "on_off"))
    load = packets_a_cycle * messages.exchange_size
    return fields | {"load": float(f"{load:.12g}")}  # so that 0.1 × 3 is shown as 0.3


def _nominal_size(configuration: Configuration, messages: MessageKinds) -> float:
    """Return the flits by which BookSim2 divides a rate in flits.

    With replies it takes reads and writes to be equally common, and rounds down.
    """
    if not configuration.is_on("use_read_write"):
        return messages.exchange_size
    return sum(configuration.whole(f"{kind}_size", 1) for kind in PACKET_TYPES) // 2


def _burst_probabilities(
    configuration: Configuration, arguments: list[str], packets_a_cycle: float
) -> tuple[float, float]:
    """Return the probabilities with which a source turns on and off in a cycle.

    Of these two and the rate while on, one is negative, and follows from the mean rate.
    """
    values = [configuration.number(key, -LARGEST_NUMBER, 1) for key in _BURST_KEYS]
    with configuration.reading("injection_process"):
        values[: len(arguments)] = [read_number(text, -LARGEST_NUMBER, 1) for text in arguments[:3]]
    turns_on, turns_off, rate_while_on = values
    if sum(value < 0 for value in values) != 1:
        problem = f"exactly one of {', '.join(_BURST_KEYS)} must be negative"
        raise configuration.fault("injection_process", problem)
    if rate_while_on >= 0 and not 0 < packets_a_cycle < rate_while_on:
        problem = f"burst_r1 must exceed the mean of {packets_a_cycle:g} packets a cycle"
        raise configuration.fault("injection_process", problem)

    if turns_on < 0:
        turns_on = turns_off * packets_a_cycle / (rate_while_on - packets_a_cycle)
    elif turns_off < 0:
        turns_off = turns_on * (rate_while_on - packets_a_cycle) / packets_a_cycle
    if not (0 < turns_on <= 1 and turns_off <= 1):
        problem = f"a source would turn on and off with {turns_on:g} and {turns_off:g} a cycle"
        raise configuration.fault("injection_process", f"{problem}, which are no probabilities")
    return turns_on, turns_off
