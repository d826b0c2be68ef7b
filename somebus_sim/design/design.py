"""The design: one machine and its workload.

The readers of traffic matrices and placements load pandas, which is slow. They are therefore
imported only by a design that has such a file.
"""

import functools
import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, Self, TypeVar, cast

import numpy as np

from somebus_sim.design import units
from somebus_sim.design.messages import MessageKinds, check_bursts, message_kinds
from somebus_sim.design.modes import MODES, OPEN, SHARED_MEMORY, Mode
from somebus_sim.design.networks import check_network, check_parameters, checked_routing, is_shaped
from somebus_sim.design.patterns import (
    PATTERNS,
    check_pattern_name,
    destinations,
    node_count_rule,
    registered_name,
    rule_of,
)
from somebus_sim.design.pipeline import credit_round_trip, stages_of
from somebus_sim.design.presets import PRESETS, Preset
from somebus_sim.design.router import (
    DEFAULT_BUFFER,
    UNBOUNDED,
    Router,
    check_buffer,
    check_router,
)
from somebus_sim.names import (
    CLOSED_FIELDS,
    COHERENCE_FIELDS,
    LAYOUT_FIELDS,
    MESSAGE_FIELDS,
    NETWORK_FIELDS,
    OPEN_FIELDS,
    ROUTER_FIELDS,
    TRANSFERS,
)
from somebus_sim.routing.registry import ROUTINGS, RoutedNetwork, routed
from somebus_sim.routing.tables import channel_masks
from somebus_sim.support.errors import (
    InputError,
    check_choice,
    check_integer,
    check_number,
    check_truth,
    simplified,
    warn,
)
from somebus_sim.topologies.buses import Bus
from somebus_sim.topologies.layout import Layout, check_parameter
from somebus_sim.topologies.registry import TOPOLOGIES, LinkFile, built, check_topology, kind_of
from somebus_sim.topologies.routes import Routes
from somebus_sim.topologies.topology import Topology

MAX_NODES = 4096  # the routing table grows as the square of this
MAX_THREADS = 1024
MAX_MESSAGES = 262_144  # in a closed mode: nodes times threads
MAX_T_OVER_R = 1000
MAX_SERVICE_TIME = 100_000
MAX_LOAD = 4  # for each port of a node; well beyond what its one or two links carry
MAX_HOP_DELAY = 1_000_000
MAX_VIRTUAL_CHANNELS = 64  # a set of them is one machine word
MAX_PACKET_SIZE = 1_000_000
DEFAULT_MESSAGE_SIZE = 4
DEFAULT_BLOCK_SIZE = "72B"  # a cache line of 64 bytes, and a header
_COHERENCE_DEFAULTS = {
    "write_share": 0.3,
    "dirty_share": 0.2,
    "sharers": 2,
    "request_size": "8B",  # a header alone
    "lookup_time": 10,
}
_SHORTEST_TRANSFER = 1e-3  # cycles; times are rounded to about a millionth of a cycle
_SMALLEST_HOT_SIZE = 1e-4  # less than one node of the largest machine
_DELAYS = ("hop_delay", "link_delay", "global_delay")  # in cycles, or as times
_ABSENT: Any = None  # the value of a field that only the other kind of mode has
# A table has a column for one of these only if some design sets it.
_OPTIONAL_FIELDS = (
    "clock",
    "bandwidth",
    "placement",
    "message_size",
    *NETWORK_FIELDS,
    *MESSAGE_FIELDS,
    *COHERENCE_FIELDS,
)

Value = TypeVar("Value")


class _Implied(str):
    """A value that was derived from other fields rather than given by the user.

    The type marks it, so that it is derived again when `dataclasses.replace` changes those fields.
    """


class _ImpliedFlits(int):
    """The same as `_Implied`, for a number of flits."""


class _ImpliedRatio(float):
    """A value of T/R that was derived from the message size."""


@dataclass(frozen=True, kw_only=True)
class Design:
    """A multiprocessor, its network and its workload.

    In the closed modes a fixed number of messages circulate. A processor serves a message and then
    sends it to the processor that serves it next. In `open` mode the nodes make messages at a given
    rate, and only the network is simulated. An impossible design raises `InputError` at
    construction.

    Attributes:
        nodes: The number of processors. A `shape` or a file of links implies it.
        threads: In a closed mode, the number of messages that each node starts with.
        t_over_r: In a closed mode, the mean transfer time T divided by the mean service time R.
            A `message_size` replaces it.
        pattern: The name in `PATTERNS` of the rule by which a node picks destinations.
        mode: `open`, or a closed mode: `asynchronous`; `client-server`, in which every request
            gets a reply; or `shared-memory`, in which threads miss in their caches, and a directory
            keeps the caches coherent.
        topology: A name in `TOPOLOGIES`, or a file of links. The SOME-Bus is `2d`, a grid with a
            bus for each row and each column, or `1d`, a single bus.
        transfer: The distribution of transfer times: `uniform`, `exponential` or `constant`. By
            default it is `constant` with a `message_size`, and otherwise the preset chooses.
        bypass: Whether a message may cut through the corner node, where it changes buses in `2d`.
            It then passes straight on if the next channel is idle, instead of being stored first.
        service_time: R, the mean clock cycles that a processor spends on one message. In shared
            memory, the mean cycles for which a thread computes between two misses.
        hot_size: The fraction of the nodes that form the hot region of the `hot-region` pattern.
        hot_share: The fraction of the messages that are aimed at the hot region.
        traffic: A matrix of weights by source and destination, as an array or a file. It replaces
            the pattern, which becomes `matrix`.
        preset: `architecture` for the machine as Akay, Aci and Abut (2015) describe it, or `opnet`
            for a calibration to their published runs.
        load: In open mode, the flits that a node sends in a cycle, on average. A flit is what a
            link carries in one cycle.
        message_size: The flits of a message; in open mode by default 4. A size such as `"64B"` is
            rounded up to whole flits. In shared memory it is the size of a message that carries a
            block; by default 72 bytes.
        size_mix: In open mode, several sizes in place of one, each with its weight. In `"1*3+5"`,
            messages of 1 flit are three times as common as those of 5. `message_size` is then the
            longest.
        reply_size: In open mode, the flits of a reply that each message gets from its destination;
            for a mix there may be one for each size, as in `"4+1"`. Replies count in the `load`,
            and as messages in the results.
        burst_length: In open mode, the mean cycles of a burst, if nodes send only in bursts.
        burst_gap: The mean cycles between two bursts. Both times are geometric.
        hop_delay: The cycles that the head of a message takes to pass a router, or a time such as
            `"100ns"`. In open mode and in shared memory it also applies to the corner node of `2d`.
        broadcast_share: The fraction of the messages, or in client-server mode of the requests,
            that go to all nodes.
        clock: The clock rate, such as `"2GHz"`. With it, results also give times in nanoseconds.
            Where a bandwidth or a time needs one, it is by default such that a flit has 16 bytes.
        bandwidth: The speed of a link, such as `"100Gb/s"`; by default 16 bytes a cycle.
        placement: The node of each row of `traffic`, as a sequence or a file.
        write_share: In shared memory, the fraction of the misses that are writes; by default 0.3.
        dirty_share: In shared memory, the fraction of the misses whose block another cache has
            changed, and must supply; by default 0.2.
        sharers: In shared memory, the other caches that hold a clean block, and that a write must
            invalidate; by default 2.
        request_size: In shared memory, the size of a message without a block; by default 8 bytes.
        lookup_time: In shared memory, the cycles that a directory or a cache takes to answer a
            message; by default 10.
        receive_limit: The channels that a node of a SOME-Bus can take in at once, and so the flits
            that it can receive in a cycle; by default `unbounded`.
        virtual_channels: The virtual channels of each link of a switched network.
        buffer: The flits that a virtual channel holds, or `unbounded` for an ideal network. On a
            switched network the default is 8, or more if a credit takes longer than 8 cycles to
            come back. On a bus, and with a hop delay of 0, it is `unbounded`.
        packet_size: The most flits of a packet. A longer message is cut into several.
        router: Further settings of the routers, as a `Router` or as text such as
            `"input_speedup=2 holds_switch=yes"`.
        routing: The name in `ROUTINGS` of the rule by which packets find their way. By default it
            is the topology's minimal routing, whose name this field then holds. A bus has none.
        shape: The routers along each dimension of a mesh, a torus or a flattened butterfly, as in
            `"8x4"` or `(4, 4, 4)`. For a fat tree it is the children of a switch at each level,
            from the nodes upwards. For a dragonfly it is the routers in a group, by the groups.
        concentration: The nodes on each router that has any.
        radix: The ports of each switch of a fat tree; by default 8.
        oversubscription: The nodes on a fat tree's lowest switches, divided by their links upwards.
        failed_links: Links between routers that do not work. Name them as in `"3-4+10-18"` or
            `[(3, 4), (10, 18)]`, or have them drawn: `3`, `"5%"`, or with a seed `"3@7"`.
        link_delay: The cycles that a flit spends on a link between routers, or a time such as
            `"50ns"`; by default 0.
        global_delay: The same for the links between the groups of a dragonfly.
        node_ports: `all` if a node with a router of its own can use all its links at once,
            or `one` if it has a single link to it. The default is `all` for a file of links that is
            no mesh, torus or other grid, and otherwise `one`.
        floor_width: The routers in a row of a `tiled-butterfly`'s floor plan; by default those of
            the first dimension.
    """

    nodes: int = _ABSENT
    threads: int = _ABSENT
    t_over_r: float = _ABSENT
    pattern: str = "uniform"
    mode: str = "asynchronous"
    topology: str = "2d"
    transfer: str | None = None
    bypass: bool = True
    service_time: float = 100.0
    hot_size: float = 0.125
    hot_share: float = 0.25
    traffic: Any = None
    preset: str = "architecture"
    load: float = _ABSENT
    message_size: Any = None
    size_mix: str | None = None
    reply_size: Any = None
    burst_length: float | None = None
    burst_gap: float | None = None
    hop_delay: Any = 1
    broadcast_share: float = 0.0
    clock: Any = None
    bandwidth: Any = None
    placement: Any = None
    write_share: float = _ABSENT
    dirty_share: float = _ABSENT
    sharers: int = _ABSENT
    request_size: Any = None
    lookup_time: int = _ABSENT
    receive_limit: Any = UNBOUNDED
    virtual_channels: int = 4
    buffer: Any = None
    packet_size: int = 64
    router: Any = None
    routing: str | None = None
    shape: Any = None
    concentration: int | None = None
    radix: int | None = None
    oversubscription: Any = None
    failed_links: Any = None
    link_delay: Any = None
    global_delay: Any = None
    node_ports: str | None = None
    floor_width: int | None = None

    def __post_init__(self) -> None:
        preset = check_choice("preset", self.preset, PRESETS)
        transfer: str
        if self.transfer is None or isinstance(self.transfer, _Implied):
            has_size = self.message_size is not None and simplified(self.mode) != OPEN
            transfer = _Implied("constant" if has_size else PRESETS[preset].transfer)
        else:
            transfer = check_choice("transfer distribution", self.transfer, TRANSFERS)
        pattern = "uniform" if isinstance(self.pattern, _Implied) else self.pattern
        self._set(
            pattern=check_pattern_name(pattern),
            mode=check_choice("mode", self.mode, [*MODES, SHARED_MEMORY, OPEN]),
            topology=check_topology(self.topology),
            transfer=transfer,
            bypass=check_truth("bypass", self.bypass),
            service_time=check_number("the service time", self.service_time, 1, MAX_SERVICE_TIME),
            hot_size=check_number("the hot region's size", self.hot_size, _SMALLEST_HOT_SIZE, 1),
            hot_share=check_number("the hot region's share", self.hot_share, 0, 1),
            preset=preset,
            broadcast_share=check_number("the broadcast share", self.broadcast_share, 0, 1),
            receive_limit=_check_receive_limit(self.receive_limit),
            virtual_channels=check_integer(
                "the virtual channels", self.virtual_channels, 1, MAX_VIRTUAL_CHANNELS
            ),
        )
        self._check_units()
        self._check_parameters()
        if self.is_shared_memory:
            self._check_shared_memory()
        else:
            self._refuse_coherence_fields()
        if self.is_open:
            self._check_open()
        else:
            self._check_closed()
        self._read_traffic()
        self._check_shape()
        self._check_buffers()
        if not self.network.is_bus:
            self._check_routing()
        self._check_preset()

    @property
    def is_open(self) -> bool:
        """Whether the nodes make messages at a given rate."""
        return self.mode == OPEN

    @property
    def is_ideal(self) -> bool:
        """Whether only its links limit what the network carries, as queueing theory assumes."""
        return self.buffer == UNBOUNDED

    @property
    def has_default_buffer(self) -> bool:
        """Whether the buffer was derived from the other fields, rather than given."""
        return isinstance(self.buffer, _Implied | _ImpliedFlits)

    @property
    def has_real_routers(self) -> bool:
        """Whether the network is a switched one with finite buffers, which flits pass through."""
        return self.buffer != UNBOUNDED and not self.network.is_bus

    @property
    def is_shared_memory(self) -> bool:
        """Whether the messages are those of a coherence protocol."""
        return self.mode == SHARED_MEMORY

    @property
    def is_paper_bus(self) -> bool:
        """Whether this is a SOME-Bus whose corners follow Akay, Aci and Abut (2015).

        In open mode and in shared memory, which they did not model, a corner is a router instead.
        """
        return self.network.is_bus and not (self.is_open or self.is_shared_memory)

    @property
    def receive_ports(self) -> int:
        """The channels that a node of a bus takes in at once, or 0 where nothing limits them."""
        if self.receive_limit == UNBOUNDED or not self.network.is_bus:
            return 0
        return self.receive_limit

    @property
    def network(self) -> Topology:
        """The routers and links that the design's `topology` stands for."""
        return built(self.topology, self.nodes, self.layout)

    @property
    def layout(self) -> Layout:
        """The parameters of the topology."""
        parameters = {name: getattr(self, name) for name in LAYOUT_FIELDS}
        return Layout(**parameters, clock=self.link_clock)

    @property
    def link_clock(self) -> float | None:
        """The clock, if the links' delays or speeds may depend on it."""
        has_units = isinstance(self.topology, LinkFile) or self.link_delay or self.global_delay
        return float(self.clock) if self.clock and has_units else None

    @property
    def link_bandwidth(self) -> float | None:
        """The bits a second of the fastest link, if a file of links or `bandwidth` gives them."""
        return getattr(kind_of(self.topology), "bandwidth", None) or self.bandwidth

    @property
    def is_adaptive(self) -> bool:
        """Whether a packet's route depends on the traffic that it meets."""
        return self.routing is not None and self._routed.routing.is_adaptive

    @property
    def routes(self) -> Routes:
        """The routing table for the design's routing and buffers."""
        if self.network.is_bus:
            return cast(Bus, self.network).routes
        return self._routed.routes

    @property
    def channel_masks(self) -> np.ndarray:
        """For each class of messages and of the routes, its virtual channels as bits."""
        routing = self._routed.routing
        rows = []
        for channels in self.router.ranges_among(self.virtual_channels):
            masks = channel_masks(routing, len(channels), self.router.shares_middle_channel)
            rows.append(masks << np.uint64(channels.start))
        return np.array(rows)

    @property
    def reuses_only_empty(self) -> bool:
        """Whether a virtual channel must be empty before another packet gets it."""
        return self._routed.routing.reuses_only_empty

    @property
    def rules(self) -> Preset:
        """The modelling assumptions that the design's `preset` stands for."""
        return PRESETS[self.preset]

    @property
    def protocol(self) -> Mode:
        """The trips that a message makes in the design's `mode`."""
        if self.is_open:
            return MODES["asynchronous"]
        if self.is_shared_memory:  # the nearest, since a thread stays at its home
            return MODES["client-server"]
        return MODES[self.mode]

    @property
    def messages(self) -> MessageKinds:
        """In open mode, the sizes of the messages and of their replies."""
        sizes = int(self.message_size) if self.size_mix is None else self.size_mix
        reply_size = None if self.reply_size is None else str(self.reply_size)
        return message_kinds(str(sizes), reply_size)

    @property
    def transfer_time(self) -> float:
        """The mean time for which a message holds a channel, in clock cycles."""
        if self.is_open:
            return self.messages.mean_size
        if self.message_size is not None:
            return self.rules.hold * int(self.message_size)
        return self.rules.hold * self.t_over_r * self.service_time

    @property
    def flit_bytes(self) -> float:
        """The bytes that a link carries in one cycle."""
        return units.flit_bytes(self.clock, self.link_bandwidth)

    @property
    def placed_traffic(self) -> Any:
        """The traffic matrix between the nodes, once its ranks are placed on them."""
        if self.placement is None:
            return self.traffic
        from somebus_sim.design.traffic_matrix import placed

        return placed(self.traffic, self.placement, self.nodes)

    @property
    def files(self) -> list[Path]:
        """The files that the design was read from."""
        sources = (self.traffic, self.placement, kind_of(self.topology))
        return [source.path for source in sources if getattr(source, "path", None)]

    @property
    def hardware_cost(self) -> int:
        """The number of transmitters plus the number of receivers in the machine."""
        return hardware_cost(self.topology, self.nodes, self.layout)

    def to_dict(self) -> dict[str, Any]:
        """Return the fields that apply to the design's mode as plain values, and files by name."""
        fields = dict(vars(self))
        # These may be of a subclass of `str` or `int`.
        fields["pattern"] = str(self.pattern)
        fields["transfer"] = str(self.transfer)
        fields["topology"] = str(self.topology)
        for name in _DELAYS:
            if fields[name] is not None:
                fields[name] = int(fields[name])
        if isinstance(self.clock, units.ImpliedClock):
            fields["clock"] = float(self.clock) if self.bandwidth is None else None
        fields["routing"] = self.routing and str(self.routing)
        for name, kind in (("message_size", int), ("request_size", int), ("t_over_r", float)):
            if fields[name] is not None:
                fields[name] = kind(fields[name])
        for name in ("traffic", "placement"):
            if fields[name] is not None:
                fields[name] = fields[name].name

        unused = [name for name in _OPTIONAL_FIELDS if fields[name] is None]
        fields["buffer"] = UNBOUNDED if self.buffer == UNBOUNDED else int(self.buffer)
        fields["router"] = str(self.router)
        if not self.has_real_routers:
            unused += ROUTER_FIELDS
        elif self.router == Router():
            unused.append("router")
        if self.network.is_bus and self.buffer == UNBOUNDED:
            unused.append("buffer")
        if self.receive_limit == UNBOUNDED:
            unused.append("receive_limit")
        unused += CLOSED_FIELDS if self.is_open else OPEN_FIELDS
        return {name: value for name, value in fields.items() if name not in unused}

    def _set(self, **values: Any) -> None:
        for name, value in values.items():
            object.__setattr__(self, name, value)

    @property
    def _routed(self) -> RoutedNetwork:
        return routed(self.network, str(self.routing), self._channels_for_routing)

    @property
    def _channels_for_routing(self) -> int | None:
        """The virtual channels, or `None` with unbounded buffers, which need none."""
        return None if self.buffer == UNBOUNDED else self.virtual_channels

    @property
    def _has_bus_options(self) -> bool:
        """Whether an option is set that only the SOME-Bus in a closed mode has."""
        return self.preset != Design.preset or not self.bypass

    def _check_units(self) -> None:
        bandwidth = units.check_rate("the bandwidth", self.bandwidth, "b/s", "100Gb/s")
        self._set(bandwidth=bandwidth)
        has_times = any(units.is_time(getattr(self, name)) for name in _DELAYS)
        has_times |= getattr(kind_of(self.topology), "has_delays_in_seconds", False)
        self._set(clock=units.choose_clock(self.clock, self.link_bandwidth, has_times))
        for name in _DELAYS:
            delay = getattr(self, name)
            if delay is not None or name == "hop_delay":
                words = f"the {name.replace('_', ' ')}"
                self._set(**{name: units.check_cycles(words, delay, self.clock, MAX_HOP_DELAY)})

    def _check_parameters(self) -> None:
        """Check the topology's parameters one by one, and find the nodes if they imply them."""
        routing = None
        if self.routing is not None and not isinstance(self.routing, _Implied):
            routing = check_choice("routing", self.routing, ROUTINGS)
        self._set(routing=routing)
        self._set(**{name: check_parameter(name, getattr(self, name)) for name in LAYOUT_FIELDS})
        check_parameters(self.topology, self.layout, routing)
        nodes = self.nodes
        if nodes is None:
            nodes = kind_of(self.topology).implied_nodes(self.layout)
        if nodes is None:
            raise InputError("a design needs its number of nodes, as in `nodes=64`")
        self._set(nodes=check_integer("nodes", nodes, 2, MAX_NODES))

    def _check_routing(self) -> None:
        """Check that the switched network can be routed, and name its routing."""
        given: Any = None if self.routing is None else (self.routing, ROUTINGS[self.routing])
        kind = kind_of(self.topology)
        name = checked_routing(
            self.topology, kind, self.nodes, self.layout, given, self._channels_for_routing
        )
        if given is None:
            self._set(routing=_Implied(name))
        if self.has_real_routers and self.router.channel_ranges:
            self._check_channel_ranges()

    def _check_channel_ranges(self) -> None:
        if not self.is_open:
            raise InputError("a router's channel_ranges belong to open mode")
        routing = self._routed.routing
        narrowest = min(map(len, self.router.ranges_among(self.virtual_channels)))
        if narrowest < max(routing.fewest_channels, routing.classes):
            raise InputError(
                f"{self.routing} routing needs more than {narrowest} of the virtual channels for "
                "requests, and likewise for replies"
            )

    def _highest_load(self) -> int:
        if not isinstance(self.topology, LinkFile) and self.node_ports is None:
            return MAX_LOAD
        check_network(self.topology, kind_of(self.topology), self.nodes, self.layout)
        return MAX_LOAD * int(self.network.port_counts.max())

    def _check_open(self) -> None:
        if self.load is None:
            raise InputError(
                "open mode needs a load, in flits per node per cycle, as in `load=0.2`"
            )
        if self._has_bus_options:
            raise InputError("`preset=` and `bypass=False` belong to the closed modes, not to open")
        size = DEFAULT_MESSAGE_SIZE if self.message_size is None else self.message_size
        self._set(
            threads=None,
            t_over_r=None,
            load=check_number("the load", self.load, 0, self._highest_load()),
            message_size=units.check_size(size, self.flit_bytes),
        )
        self._check_messages()

    def _check_messages(self) -> None:
        burst_length, burst_gap = check_bursts(self.burst_length, self.burst_gap)
        self._set(burst_length=burst_length, burst_gap=burst_gap)
        messages = self.messages
        if self.size_mix is not None:
            self._set(size_mix=str(self.size_mix), message_size=int(messages.sizes.max()))
        if messages.has_replies and self.broadcast_share > 0:
            raise InputError("a broadcast gets no reply; give `reply_size=` or `broadcast_share=`")

    def _refuse_coherence_fields(self) -> None:
        for name in COHERENCE_FIELDS:
            if getattr(self, name) is not None:
                raise InputError(f'`{name}=` needs `mode="shared-memory"`, not {self.mode}')

    def _check_shared_memory(self) -> None:
        if self._has_bus_options:
            raise InputError("`preset=` and `bypass=False` do not apply to shared memory")
        if self.broadcast_share > 0:
            raise InputError("shared memory has no `broadcast_share=`; it has `sharers=`")
        if not isinstance(self.transfer, _Implied) and self.transfer != "constant":
            raise InputError("the messages of shared memory have constant sizes; drop `transfer=`")
        others = self.nodes - 1
        defaults = _COHERENCE_DEFAULTS | {"message_size": DEFAULT_BLOCK_SIZE}
        if others == 1:
            defaults["sharers"] = 1
        self._set(**{name: defaults[name] for name in defaults if getattr(self, name) is None})
        self._set(
            transfer=_Implied("constant"),
            write_share=check_number("the share of writes", self.write_share, 0, 1),
            dirty_share=check_number("the share of dirty blocks", self.dirty_share, 0, 1),
            sharers=check_integer("the number of sharers", self.sharers, 0, others),
            request_size=units.check_size(self.request_size, self.flit_bytes),
            lookup_time=check_integer("the lookup time", self.lookup_time, 0, MAX_SERVICE_TIME),
        )

    def _derive_t_over_r(self) -> None:
        """Let the message size set the transfer time T."""
        size = units.check_size(self.message_size, self.flit_bytes)
        ratio = size / self.service_time
        if ratio > MAX_T_OVER_R:
            raise InputError(
                f"a message of {size:,} flits takes more than {MAX_T_OVER_R:,} times the service "
                "time; raise `service_time=`"
            )
        is_given = self.t_over_r is not None and not isinstance(self.t_over_r, _ImpliedRatio)
        if is_given and not math.isclose(check_number("T/R", self.t_over_r, 0, math.inf), ratio):
            warn("the message size sets the transfer time, so `t_over_r=` is not used")
        self._set(message_size=size, t_over_r=_ImpliedRatio(ratio))

    def _check_closed(self) -> None:
        for name in OPEN_FIELDS:
            default = getattr(Design, name)
            if getattr(self, name) != default:
                raise InputError(f'`{name}=` needs `mode="open"`, not {self.mode}')
        if self.message_size is not None:
            self._derive_t_over_r()
        elif self.t_over_r is not None:
            self._set(t_over_r=check_number("T/R", self.t_over_r, 0, MAX_T_OVER_R))
        if self.threads is None or self.t_over_r is None:
            raise InputError(f"the mode {self.mode} needs threads and t_over_r, or a message size")
        self._set(threads=check_integer("threads", self.threads, 1, MAX_THREADS))
        if self._has_bus_options and not self.network.is_bus:
            raise InputError(
                f"`preset=` and `bypass=False` belong to 1d and 2d, not to {self.topology}"
            )
        messages = self.nodes * self.threads
        if messages > MAX_MESSAGES:
            raise InputError(
                f"nodes times threads may be at most {MAX_MESSAGES:,}, not {messages:,}"
            )
        if 0 < self.t_over_r * self.service_time < _SHORTEST_TRANSFER:
            raise InputError(
                f"T must be 0 or at least {_SHORTEST_TRANSFER} cycles; "
                "raise T/R or the service time"
            )

    def _check_buffers(self) -> None:
        self._set(
            packet_size=check_integer("the packet size", self.packet_size, 1, MAX_PACKET_SIZE),
            router=check_router(self.router),
        )
        if self.buffer is None or self.has_default_buffer:
            self._set(buffer=self._default_buffer())
        else:
            self._set(buffer=check_buffer(self.buffer))
        if self.has_real_routers:
            stages_of(self.router, self.hop_delay)

    def _check_preset(self) -> None:
        has_limits = self.receive_limit != UNBOUNDED or self.buffer != UNBOUNDED
        if self.rules.one_transmitter and (has_limits or self.broadcast_share > 0):
            raise InputError(
                f"the preset {self.preset} is fitted to runs without broadcasts, finite buffers or "
                "a receive limit, so it takes none of them"
            )

    def _default_buffer(self) -> Any:
        if self.network.is_bus or self.hop_delay == 0:  # no real router takes no time
            return _Implied(UNBOUNDED)
        # Designers size a buffer so that one packet can keep the longest link busy.
        longest_delay = int(self.network.link_delays.max())
        round_trip = credit_round_trip(self.router, self.hop_delay, longest_delay)
        return _ImpliedFlits(max(DEFAULT_BUFFER, round_trip))

    def _read_traffic(self) -> None:
        if self.traffic is None:
            if self.placement is not None:
                raise InputError("a placement needs a traffic matrix; give `traffic=FILE`")
            return
        from somebus_sim.design.placement import read_placement
        from somebus_sim.design.traffic_matrix import read_traffic

        if self.pattern not in ("uniform", "matrix"):
            raise InputError(f"give a traffic matrix or the pattern {self.pattern}, not both")
        self._set(traffic=read_traffic(self.traffic), pattern=_Implied("matrix"))
        if self.placement is not None:
            self._set(placement=read_placement(self.placement))
            self.placement.check_fits(self.nodes)

    def _check_shape(self) -> None:
        """Raise `InputError` unless the topology and the pattern suit the number of nodes."""
        kind = kind_of(self.topology)
        pattern_rule = node_count_rule(self.pattern)
        rules = {f"the {self.pattern} pattern": pattern_rule}
        if not is_shaped(kind, self.layout):
            rules = {f"the {self.topology} topology": kind} | rules
        for subject, rule in rules.items():
            if not rule.fits(self.nodes):
                advice = _nearest_sizes_advice(self.nodes, [each.fits for each in rules.values()])
                raise InputError(f"{subject} needs {rule.needs}, not {self.nodes}{advice}")
        check_network(self.topology, kind, self.nodes, self.layout)
        # A pattern may also refuse the machine when it is used. A matrix may refuse a silent node.
        quietest_node = self.placed_traffic.volumes.argmin() if self.traffic else 0
        destinations(self, quietest_node)


def _check_receive_limit(value: Any) -> int | str:
    """Return a number of channels, or `UNBOUNDED`. A table or a comma list may give it as text."""
    if value is None or simplified(value) == UNBOUNDED:
        return UNBOUNDED
    if isinstance(value, str) and value.strip().isdecimal():
        value = int(value)
    return check_integer("the receive limit, unless it is unbounded,", value, 1, MAX_NODES)


def _nearest_sizes_advice(nodes: int, tests: list[Callable[[int], bool]]) -> str:
    """Return a text such as `; try 16 or 25`, with the nearest node counts that pass all tests."""
    sizes = [size for size in range(2, MAX_NODES + 1) if all(fits(size) for fits in tests)]
    smaller = [size for size in sizes if size < nodes]
    larger = [size for size in sizes if size > nodes]
    nearest = smaller[-1:] + larger[:1]
    if not nearest:
        return ""
    return "; try " + " or ".join(map(str, nearest))


class Portable(NamedTuple):
    """A design together with its pattern, mode, topology and routing, to send to a worker process.

    A design holds only their names, and the worker lacks any that the user has registered.
    """

    design: Design
    pattern: Callable[..., Any]
    mode: Mode
    topology: Any
    routing: Any

    @classmethod
    def of(cls, design: Design) -> Self:
        """Pack the design with what its names stand for in this process."""
        topology = kind_of(design.topology)
        routing = None if design.routing is None else ROUTINGS[design.routing]
        return cls(design, rule_of(design.pattern), design.protocol, topology, routing)

    def unpack(self) -> Design:
        """Register what the names stand for in this process, and return the design."""
        PATTERNS[registered_name(self.design.pattern)] = self.pattern
        if self.design.mode not in (OPEN, SHARED_MEMORY):
            MODES[self.design.mode] = self.mode
        if not isinstance(self.design.topology, LinkFile):
            TOPOLOGIES[self.design.topology] = self.topology
        if self.design.routing is not None:
            ROUTINGS[str(self.design.routing)] = self.routing
        return self.design


def cached(size: int) -> Callable[[Callable[[Design], Value]], Callable[[Design], Value]]:
    """Return a decorator that caches the last `size` results of a function of a design.

    The key includes the pattern, mode and topology themselves, so registering new ones under an old
    name never gives a stale result.
    """

    def decorate(function: Callable[[Design], Value]) -> Callable[[Design], Value]:
        @functools.lru_cache(size)
        def of_packed(packed: Portable) -> Value:
            return function(packed.design)

        @functools.wraps(function)
        def of_design(design: Design) -> Value:
            return of_packed(Portable.of(design))

        return of_design

    return decorate


def warn_of_unused(designs: Iterable[Design]) -> None:
    """Warn of settings that cannot have their usual effect in these designs."""
    designs = list(designs)
    if any(design.pattern == "tornado" and _has_only_short_sides(design) for design in designs):
        warn("with a side of 2, as in a hypercube, tornado sends every message to its own sender")
    if any(design.bandwidth and design.bandwidth != design.link_bandwidth for design in designs):
        warn("a file of links that has bandwidths keeps them, so `bandwidth=` does not change it")
    if any(design.hop_delay != Design.hop_delay and design.is_paper_bus for design in designs):
        warn("in a closed mode 1d and 2d have no hop delay, so `hop_delay=` does not change them")
    if any(design.bandwidth and design.message_size is None for design in designs):
        warn("`t_over_r=` gives the transfer time in cycles; for bytes, give `message_size=`")
    limited = [design for design in designs if design.receive_limit != UNBOUNDED]
    if limited and not any(design.network.is_bus for design in limited):
        warn("`receive_limit=` changes only 1d and 2d; elsewhere a node's own link is the limit")


def _has_only_short_sides(design: Design) -> bool:
    return all(side <= 2 for _, side in design.network.dimensions)


def hardware_cost(topology: str, nodes: int, layout: Layout = Topology.layout) -> int:
    """Return the number of transmitters plus the number of receivers in such a machine."""
    return _hardware_cost(kind_of(check_topology(topology)), nodes, layout)


@functools.lru_cache(maxsize=100_000)
def _hardware_cost(kind: Any, nodes: int, layout: Layout) -> int:
    parts = kind.build(nodes, layout).parts
    return parts.links + parts.receivers


@functools.lru_cache(maxsize=100_000)
def shape_fault(nodes: Any, topology: str, pattern: str, **others: Any) -> str:
    """Say why no such machine can be built, or return an empty string if one can.

    `others` are further fields of `Design`, such as a traffic matrix.
    """
    fields: dict[str, Any] = {"threads": 1, "t_over_r": _ImpliedRatio(1)} | others
    try:
        Design(nodes=nodes, topology=topology, pattern=pattern, **fields)
    except InputError as error:
        return str(error)
    return ""
