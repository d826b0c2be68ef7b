"""The fast engine for open load and scripts. Its results equal those of `open_reference`.

A message has one event at each link. Once it has joined the queue of its last link, its arrival is
known, so whatever waits for it is scheduled at once, and the arrival needs no event.
"""

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

from somebus_sim.engines import timing_wheel
from somebus_sim.engines.script_window import ScriptWindow
from somebus_sim.engines.timing_wheel import NO_EVENT, SPAN, Wheel, add, take
from somebus_sim.rules import chance, open_load, scripts, traffic
from somebus_sim.rules.chance import derived_key, next_link
from somebus_sim.rules.open_load import EVERY_NODE, NEVER, Counts, Load
from somebus_sim.rules.scripts import STAYS, Batch
from somebus_sim.support import compilation
from somebus_sim.support.compilation import compiled, inlined
from somebus_sim.support.errors import InputError
from somebus_sim.topologies.routes import ARRIVED, Routes

MAX_IN_FLIGHT = 2**24
# What a message does at its next event. One that `_READS` is no message, but the script's reader.
_HOPS, _IS_MADE, _IS_SENT, _READS = range(4)
# Why the loop returned to Python. It pauses after a burst of events, to allow Ctrl-C.
_IS_DONE, _PAUSES, _NEEDS_ROOM, _NEEDS_SCRIPT = range(4)
_BURST, _NONE = 2**22, -1
_MESSAGE = np.dtype(
    [
        *(("made", "i8"), ("key", "u8")),
        ("number", "i8"),  # in the script
        ("last_arrival", "i8"),  # of a broadcast's steps
        ("place", "i4"),  # the next link, or before that the node, or before that the source
        *((name, "i4") for name in ("phase", "target", "size", "tree")),
        ("broadcast", "i4"),  # the message that this one is a step of
        *(("step", "i4"), ("steps_left", "i4")),
    ]
)
_PROGRESS = np.dtype([(name, "i8") for name in ("spare", "read", "unfinished", "events")])


class _State(NamedTuple):
    messages: np.ndarray
    spare: np.ndarray  # a stack of the unused messages
    progress: np.ndarray
    wheel: Wheel
    script: ScriptWindow


class Machine:
    """One replication of a network, simulated by the compiled event loop."""

    def __init__(self, routes: Routes, load: Load, counts: Counts) -> None:
        self._routes, self._load, self._counts = routes, load, counts
        messages, spare = np.zeros(SPAN, _MESSAGE), np.zeros(0, np.uint32)
        self._state = _State(messages, spare, np.zeros(1, _PROGRESS), Wheel.empty(), ScriptWindow())
        self._progress = self._state.progress[0]
        self._grow(len(load.keys))
        _start_sources(self._state, load)

    @property
    def events(self) -> int:
        """The number of events processed so far."""
        return int(self._progress["events"])

    def run(self, until: int) -> None:
        """Simulate up to the clock cycle `until`."""
        while self._now < until:
            self._advance(until)

    def play(self, batches: Iterable[Batch]) -> Iterator[np.ndarray]:
        """Run until a script's messages have all arrived, and yield them, in order, as they do."""
        batches = iter(batches)
        while True:
            script, finished = self._state.script.moved_on(batches, self._now)
            self._state = self._state._replace(script=script)
            yield finished
            if not (unread := script.start + len(script.messages) - self._progress["read"]):
                break
            self._progress["unfinished"] += unread
            self._grow(1)
            _start_reader(self._state)
            while self._advance(NEVER) != _NEEDS_SCRIPT:
                pass
        while self._progress["unfinished"]:
            self._advance(NEVER)
        yield script.messages

    @property
    def _now(self) -> int:
        return int(self._state.wheel.clock["now"][0])

    def _advance(self, until: int) -> int:
        steps, dependents = self._load.trees.first, self._state.script.first
        room = 2 + int(np.diff(steps).max() + np.diff(dependents).max(initial=0))  # for one event
        self._grow(room)
        return _run_events(self._state, self._routes, self._load, self._counts, until, room)

    def _grow(self, needed: int) -> None:
        state, spare = self._state, self._progress["spare"]
        if spare >= needed:
            return
        if (old := len(state.messages)) > MAX_IN_FLIGHT:
            raise InputError(
                f"more than the limit of {MAX_IN_FLIGHT:,} messages are under way at once"
            )
        size = min(2 * old, MAX_IN_FLIGHT) + needed
        messages, stack = np.zeros(size, _MESSAGE), np.zeros(size, np.uint32)
        messages[:old] = state.messages
        stack[: spare + size - old] = np.append(np.arange(old, size)[::-1], state.spare[:spare])
        self._progress["spare"] += size - old
        self._state = state._replace(messages=messages, spare=stack, wheel=state.wheel.grown(size))


_USES = (timing_wheel, chance, open_load, scripts, traffic, compilation)


@compiled(*_USES, allocates=False)
def _start_sources(state: _State, load: Load) -> None:
    for source, key in enumerate(load.keys):
        _make_later(state, load, source, key, -1)


@compiled(*_USES, allocates=False)
def _start_reader(state: _State) -> None:
    due = state.script.messages[state.progress[0].read - state.script.start].time
    _new(state, _READS, 0, np.uint64(0), due)


@compiled(*_USES, allocates=False)
def _run_events(
    state: _State, routes: Routes, load: Load, counts: Counts, until: int, room: int
) -> int:
    """Process events before the cycle `until`, and return the reason for stopping."""
    wheel, progress, script = state.wheel, state.progress[0], state.script
    for _ in range(_BURST):
        event = take(wheel, until)
        if event == NO_EVENT:
            return _IS_DONE
        message, now = state.messages[event], wheel.clock[0].now
        progress.events += 1
        if message.phase == _READS:
            _satisfy(state, load, progress.read - script.start, now)
            progress.read += 1
            if progress.read - script.start == len(script.messages):
                _release(state, event)
                return _NEEDS_SCRIPT
            add(wheel, event, script.messages[progress.read - script.start].time)
        elif message.phase == _HOPS or _sets_out(state, routes, load, event, now):
            link = np.uint32(message.place)
            start = open_load.join(counts.links[link], now, message.size)
            message.place = next_link(routes, routes.leads_to[link], message.target, message.key)
            if message.place != ARRIVED:
                add(wheel, event, start + load.hop_delay)
            else:
                _arrive(state, load, counts, event, start)
        elif message.target == STAYS:
            _arrive(state, load, counts, event, now - message.size)
        if progress.spare < room:
            return _NEEDS_ROOM
        if until == NEVER and not progress.unfinished:
            return _IS_DONE
    return _PAUSES


@inlined
def _new(state: _State, phase: int, place: int, key: Any, time: int) -> np.void:
    """Schedule the first event of a message, and return it for its other fields to be set."""
    state.progress[0].spare -= 1
    event = state.spare[state.progress[0].spare]
    message = state.messages[event]
    message.phase, message.place, message.key, message.made = phase, place, key, time
    message.number = message.broadcast = _NONE
    add(state.wheel, event, time)
    return message


@inlined
def _release(state: _State, event: int) -> None:
    state.spare[state.progress[0].spare] = event
    state.progress[0].spare += 1


@inlined
def _make_later(state: _State, load: Load, source: int, key: int, now: int) -> None:
    _new(state, _IS_MADE, source, key, now + open_load.gap_before(load, source, key))


@inlined
def _sets_out(state: _State, routes: Routes, load: Load, event: int, now: int) -> bool:
    """Start a message, and say whether it takes a link itself, which a broadcast does not."""
    message = state.messages[event]
    if message.phase == _IS_MADE:
        _make_later(state, load, message.place, open_load.successor_key(message.key), now)
        message.place, message.size = load.nodes[message.place], load.size
        message.target = open_load.target_of(load, message.place, message.key)
    if message.target == EVERY_NODE:
        message.tree = open_load.tree_of(load, message.place, message.key)
        message.steps_left, message.last_arrival = load.trees.sources.shape[1], now
        _send_steps(state, load, event, _NONE, now)
    if message.target < 0:
        return False
    message.phase = _HOPS
    message.place = next_link(routes, message.place, message.target, message.key)
    return True


@inlined
def _send_steps(state: _State, load: Load, broadcast: int, after: int, time: int) -> None:
    trees, whole = load.trees, state.messages[broadcast]
    for step in range(trees.first[after + 1], trees.first[after + 2]):
        key = open_load.step_key(whole.key, step)
        part = _new(state, _IS_SENT, trees.sources[whole.tree, step], key, time)
        part["target"], part["size"] = trees.targets[whole.tree, step], whole.size
        part["broadcast"], part["step"] = broadcast, step


@inlined
def _arrive(state: _State, load: Load, counts: Counts, event: int, start: int) -> None:
    """Finish a message that starts on its last link at the cycle `start`."""
    message, script = state.messages[event], state.script
    arrives, broadcast = start + message.size, message.broadcast
    if broadcast != _NONE:
        onward = start + load.hop_delay if load.trees.cuts_through else arrives
        _send_steps(state, load, broadcast, message.step, onward)
        _release(state, event)
        event, message = np.uint32(broadcast), state.messages[broadcast]  # type: ignore[assignment]
        message.last_arrival = arrives = max(arrives, message.last_arrival)
        message.steps_left -= 1
        if message.steps_left:
            return
    if message.number == _NONE:
        open_load.count_arrival(counts, message.made, arrives, broadcast != _NONE)
    else:
        place = message.number - script.start
        script.messages[place].arrived = arrives
        state.progress[0].unfinished -= 1
        for entry in range(script.first[place], script.first[place + 1]):
            dependent = script.dependents[entry]
            _satisfy(state, load, dependent, arrives + script.messages[dependent].delay)
    _release(state, event)


@inlined
def _satisfy(state: _State, load: Load, place: int, time: int) -> None:
    """Let a scripted message go no earlier than `time`, and send it if it waits for no more."""
    row = state.script.messages[place]
    row.sent, row.waits_for = max(row.sent, time), row.waits_for - 1
    if not row.waits_for:
        number = state.script.start + place
        message = _new(state, _IS_SENT, row.source, derived_key(load.script_key, number), row.sent)
        message["target"], message["size"], message["number"] = row.target, row.size, number
