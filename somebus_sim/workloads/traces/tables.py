"""Read a trace from a table with a row for each message.

Rows may come in any order, and may depend on later ones. So the text is read in parts into compact
arrays, which are then put in order as a whole.
"""

import re
from collections.abc import Iterator

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from somebus_sim.design.design import MAX_NODES
from somebus_sim.design.units import MAX_FLITS, flits_of
from somebus_sim.support.compilation import compiled
from somebus_sim.support.errors import InputError, warn
from somebus_sim.support.tables.table import Table, TableSource, table_parts
from somebus_sim.workloads.scripts import EVERY_NODE, MAX_TIME, Batch, scripted

MAX_MESSAGES = 10_000_000
_HEADINGS = {
    "source": ("source", "src", "from", "sender"),
    "target": ("destination", "dst", "dest", "to", "target", "receiver"),
    "size": ("bytes", "size_bytes", "flits", "size", "message_size"),
    "time": ("time", "cycle", "cycles", "timestamp"),
    "id": ("id", "message", "message_id"),
    "after": ("after", "depends_on", "depends", "dependencies", "deps"),
    "delay": ("delay",),
}
_TIMED_HEADING = re.compile(r"(time|timestamp|delay)[\W_]+([pnuµm]?s|cycles?)\W*", re.IGNORECASE)


class TraceTable:
    """A checked table of messages.

    Attributes:
        ranks: The number of ranks, which is one more than the highest that it names.
        has_broadcasts: Whether any message goes to `all`.
    """

    def __init__(
        self, source: TableSource, encoding: str | None, clock: float | None, flit_bytes: float
    ) -> None:
        parts: list[np.ndarray] = []
        lines, ids, needs, count = [], [], [], 0
        for table in table_parts(source, encoding):
            columns = _columns(table, is_first=not parts)
            if (count := count + len(table.cells)) > MAX_MESSAGES:
                raise InputError(
                    f"{table.source} has more than the limit of {MAX_MESSAGES:,} messages"
                )
            parts.append(_messages(table, columns, clock, flit_bytes))
            lines.append(table.cells.index.to_numpy())
            if "id" in columns:
                ids.append(_plain_ids(pa.array(table.texts(columns["id"]), pa.large_string())))
            if "after" in columns:
                texts = pa.array(table.texts(columns["after"], optional=True), pa.large_string())
                needs.append(pc.split_pattern_regex(texts, r"[\s,;|\[\]'\"]+"))
        self._where = Table(pd.DataFrame(index=np.concatenate(lines)), table.source, table.row_word)
        self._ids = pa.concat_arrays(ids) if ids else None
        messages = np.concatenate(parts)
        messages["id"] = np.arange(len(messages))
        del parts
        self._script = self._in_order(messages, *self._dependencies(needs))
        self.ranks = int(max(messages["source"].max(), messages["target"].max())) + 1
        self.has_broadcasts = bool((messages["target"] == EVERY_NODE).any())

    def check_fits(self, ranks: int, owner: str) -> None:
        """Raise `InputError` at the first message that needs more than so many ranks."""
        messages = self._script.messages
        ends = np.maximum(messages["source"], messages["target"])
        if len(beyond := np.flatnonzero(ends >= ranks)):
            first = beyond[messages["id"][beyond].argmin()]
            problem = f"there is no node {ends[first]}; {owner} has 0 to {ranks - 1}"
            raise self._where.fault(messages["id"][first], None, problem)

    def ids(self, messages: np.ndarray) -> np.ndarray:
        """Return what the table calls these messages, or else their places in it from 0."""
        rows = messages["id"]
        return rows if self._ids is None else self._ids.take(rows).to_numpy(zero_copy_only=False)

    def batches(self) -> Iterator[Batch]:
        """Yield the script."""
        yield self._script

    def _dependencies(self, needs: list[pa.Array]) -> tuple[np.ndarray, np.ndarray]:
        """Return, for each dependency, the row that is needed and the row that waits."""
        if self._ids is not None and pc.count_distinct(self._ids).as_py() < len(self._ids):
            firsts = pc.index_in(self._ids, self._ids).to_numpy()
            row = int((firsts != np.arange(len(firsts))).argmax())
            raise self._where.fault(row, None, f"the id {self._ids[row].as_py()!r} is used twice")
        if not needs:
            return np.zeros(0, int), np.zeros(0, int)
        lists = pa.concat_arrays(needs)
        names = _plain_ids(lists.flatten())
        rows = pc.index_in(names, self._ids).fill_null(-1).to_numpy()
        waiting, is_named = (
            pc.list_parent_indices(lists).to_numpy(),
            pc.not_equal(names, "").to_numpy(False),
        )
        for each in np.flatnonzero(is_named & (rows < 0))[:1]:
            raise self._where.fault(
                waiting[each], None, f"no message has the id {names[each].as_py()!r}"
            )
        return rows[is_named].astype(int), waiting[is_named]

    def _in_order(self, messages: np.ndarray, before: np.ndarray, after: np.ndarray) -> Batch:
        first = np.searchsorted(after, np.arange(len(messages) + 1))
        # A message that waits for none computes from the start.
        messages["time"] = np.maximum(messages["time"], messages["delay"] * (np.diff(first) == 0))
        ranks, loop = _rank(messages, first, before)
        if len(loop):
            names = [*self.ids(messages[loop[:10]]), *["…"] * (len(loop) > 10)]
            chain = " waits for ".join([*names, names[0]])
            raise self._where.fault(loop[0], None, f"the dependencies form a cycle: {chain}")
        order = np.lexsort((ranks, messages["time"]))
        number = np.argsort(order)
        by_waiter = np.argsort(number[after], kind="stable")
        return Batch(messages[order], number[before[by_waiter]], number[after[by_waiter]])


def _plain_ids(texts: pa.Array) -> pa.Array:
    """Drop the `.0` that a spreadsheet or a data frame adds to whole numbers."""
    return pc.replace_substring_regex(texts, r"^(\d+)\.0+$", r"\1")


def _columns(table: Table, is_first: bool) -> dict[str, str]:
    columns = {name: found for name, own in _HEADINGS.items() if (found := table.find(*own))}
    for heading in table.columns:
        if timed := _TIMED_HEADING.fullmatch(heading):
            columns.setdefault("delay" if timed[1].lower() == "delay" else "time", heading)
    needed = ["source", "target", "size", *["id"] * ("after" in columns)]
    if missing := [_HEADINGS[name][0] for name in needed if name not in columns]:
        raise InputError(
            f"{table.source} is no trace: it lacks the column {' and '.join(missing)}. Its columns "
            f"are {', '.join(repr(name[:40]) for name in table.columns[:20])}"
        )
    if is_first and (unused := [name for name in table.columns if name not in columns.values()]):
        warn(
            f"{table.source}: ignored the columns {', '.join(map(repr, unused))}; a trace has "
            f"{', '.join(own[0] for own in _HEADINGS.values())}"
        )
    size = columns["size"]
    if is_first and size == table.find("size", "message_size") and not table.unit(size):
        warn(f"{table.source}: {size!r} is taken to be in flits; if not, name that column bytes")
    return columns


def _messages(
    table: Table, columns: dict[str, str], clock: float | None, flit_bytes: float
) -> np.ndarray:
    def checked(name: str, values: np.ndarray, most: float, own: Table = table) -> np.ndarray:
        for row in np.flatnonzero((values < 0) | (values > most))[:1]:
            raise own.fault(row, columns[name], f"expected 0 to {most:,.0f}, not {values[row]:g}")
        return values

    messages = scripted(len(table.cells), target=EVERY_NODE)
    messages["source"] = checked("source", table.counts(columns["source"]), MAX_NODES - 1)
    is_single = pd.Series(table.texts(columns["target"])).str.casefold().to_numpy() != "all"
    singles = table.rows(is_single)
    targets = singles.counts(columns["target"])
    messages["target"][is_single] = checked("target", targets, MAX_NODES - 1, singles)
    size = columns["size"]
    in_bytes = size == table.find("bytes", "size_bytes")
    if not table.holds_numbers(size):
        sizes, bytes_each = table.quantities(size, "B", "B" * in_bytes), 1.0
    else:
        sizes, bytes_each = table.numbers(size), 1.0 if in_bytes else flit_bytes
        for row in np.flatnonzero(sizes % 1)[:1]:
            problem = f"{sizes[row]:g} is not a whole number; leave out any thousands separator"
            raise table.fault(row, size, problem)
    sizes = checked("size", sizes, MAX_FLITS * flit_bytes / bytes_each)
    messages["size"] = flits_of(sizes * bytes_each, flit_bytes)
    for name, most in (("time", MAX_TIME), ("delay", MAX_FLITS)):
        if name in columns:
            messages[name] = checked(name, _cycles(table, columns[name], clock), most)
    return messages


def _cycles(table: Table, column: str, clock: float | None) -> np.ndarray:
    """Read times in cycles, or with units. They are rounded up, and an empty cell is 0."""
    is_filled = ~table.blanks(column)
    cycles = np.zeros(len(table.cells))
    if not is_filled.any():
        return cycles
    own = table.rows(is_filled)
    says_cycles = "cycle" in column.lower()
    timed = _TIMED_HEADING.fullmatch(column)
    unit = timed[2].lower() if timed and not says_cycles else ""
    if not unit and (own.holds_numbers(column) or not own.unit(column, is_result=True)):
        cycles[is_filled] = own.numbers(column)
        # Fractions are far more often seconds than parts of a cycle.
        if not says_cycles and len(fractional := np.flatnonzero(cycles % 1)):
            problem = (
                f"{cycles[fractional[0]]:g} is no whole number of cycles; put the unit in the "
                f"heading, as in {column}_s, {column}_ns or {column}_cycles"
            )
            raise table.fault(fractional[0], column, problem)
    elif clock is None:
        raise own.fault(0, column, "a time with a unit needs a --clock")
    else:
        cycles[is_filled] = (own.quantities(column, "s", unit) * clock).round(6)
    return np.where(cycles < 0, cycles, np.ceil(cycles))


@compiled()
def _rank(
    messages: np.ndarray, first: np.ndarray, needed: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Rank each row after those that it needs, and raise its time to theirs. Return any cycle.

    The search goes depth first, so rows that are in order already stay in order.
    """
    unseen, on_path, count = -1, -2, 0
    ranks, path, entry = (
        np.full(len(messages), unseen),
        np.empty(len(messages), np.int64),
        first.copy(),
    )
    for start in range(len(messages)):
        path[0], depth = start, int(ranks[start] == unseen)
        while depth:
            row = path[depth - 1]
            ranks[row] = on_path
            if entry[row] == first[row + 1]:
                ranks[row], count, depth = count, count + 1, depth - 1
                continue
            other = needed[entry[row]]
            if ranks[other] == on_path:
                return ranks, path[np.argmax(path[:depth] == other) : depth]
            if ranks[other] == unseen:
                path[depth], depth = other, depth + 1
            else:
                messages[row].time = max(messages[row].time, messages[other].time)
                entry[row] += 1
    return ranks, path[:0]
