"""Recover the records whose text holds quotes, separators or line breaks, and report the rest."""

import itertools
import re
from collections.abc import Iterator
from pathlib import Path

from somebus_sim.jobs.logs.columns.layout import Layout, split_quoted
from somebus_sim.jobs.logs.reader import Reader

MAX_LINES_A_RECORD = 200
_MOST_READINGS = 2000
_ID = re.compile(r"\d[\w\[\]+.,:%-]*")
_TIME = re.compile(r"Unknown|None|\d{9,10}|.*\d:\d\d.{0,12}")
_DURATION = re.compile(r"[\d:.-]*|UNLIMITED|Partition_Limit|INVALID")
_COUNT = re.compile(r"[\d.]+[KMGTP]?")
_SIZE = re.compile(r"[\d.]*[KMGTP]?[cn?]?")
# What sacct can print in a field. These tell which separators lie inside free text.
_SHAPES = {
    **dict.fromkeys(("jobid", "jobidraw"), _ID),
    **dict.fromkeys(("submit", "eligible", "start", "end"), _TIME),
    **dict.fromkeys(("elapsed", "timelimit", "totalcpu", "elapsedraw", "timelimitraw"), _DURATION),
    **dict.fromkeys(("reqcpus", "ncpus", "alloccpus", "nnodes", "reqnodes", "allocnodes"), _COUNT),
    **dict.fromkeys(("reqmem", "maxrss", "uid", "priority", "ntasks"), _SIZE),
    **dict.fromkeys(("reqtres", "alloctres"), re.compile(r"(\S+=\S+)?")),
    **dict.fromkeys(("user", "partition", "qos", "cluster"), re.compile(r"\S*")),
    "state": re.compile(r"[A-Z_]+( by \d+)?"),
    "exitcode": re.compile(r"\d+:\d+"),
}

Lines = list[tuple[int, str]]


def repaired(
    lines: Lines, layout: Layout, path: Path, reader: Reader
) -> Iterator[tuple[int, list[str]]]:
    """Yield each record's line number and cells, one for each column."""
    names, width, is_quoted = layout.names, len(layout.headings), layout.free_text is None
    rows = _quoted_rows(lines, layout) if is_quoted else _rejoined(lines, layout, path, reader)
    for number, cells in rows:
        if is_quoted and len(cells) > width / 2 and not any(cells[width:]):
            cells = (cells + [""] * width)[:width]  # programs differ on empty cells at the end
        if len(cells) == width:
            yield number, cells
        elif len(cells) < width:
            problem = f"it has only {len(cells)} of the {width} fields"
            reader.malformed(
                path, number, f"{problem}: {layout.separator.join(cells)[:40]!r}", "few"
            )
        elif fitted := _fitted(cells, names, layout):
            reader.mended.add((path, number))
            yield number, fitted
        else:
            problem = f"it has {len(cells)} fields, not {width}, so a field holds a"
            reader.malformed(path, number, f"{problem} {layout.separator!r}", "many")


def _quoted_rows(lines: Lines, layout: Layout) -> Iterator[tuple[int, list[str]]]:
    """Split CSV, in which a cell in quotes may span lines."""
    place, width = 0, len(layout.headings)
    while place < len(lines):
        number, text = lines[place]
        place += 1
        if text.count('"') % 2:
            following = [line for _, line in lines[place : place + MAX_LINES_A_RECORD]]
            closing = next((n for n, line in enumerate(following, 1) if line.count('"') % 2), 0)
            whole = "\n".join([text, *following[:closing]])
            # A stray quote must not swallow the records after it.
            swallows = any(
                line.count(layout.separator) >= width - 1 for line in following[:closing]
            )
            if closing and not swallows and len(split_quoted(whole, layout.separator)) == width:
                text, place = whole, place + closing
            elif text.count(layout.separator) == width - 1:
                yield number, text.split(layout.separator)
                continue
            else:
                yield number, [text]
                continue
        yield number, split_quoted(text, layout.separator)


def _rejoined(
    lines: Lines, layout: Layout, path: Path, reader: Reader
) -> Iterator[tuple[int, list[str]]]:
    """Split sacct's lines, and join those that a line break in free text has parted."""
    names, first, joined = layout.names, 0, 0
    id_at = names.index("jobid" if "jobid" in names else "jobidraw")
    held: list[str] = []
    for number, line in lines:
        if line.startswith("sacct: "):
            reader.malformed(path, number, f"the export may be incomplete: {line[:80]!r}", "sacct")
            continue
        cells = line.split(layout.separator)
        if "JobID" in cells and len(cells) > 3:  # another export's header, which the caller refuses
            cells = ["JobID"] * len(names)
        if (
            '"' in line
            and len(quoted := split_quoted(line, layout.separator)) == len(names)
            and (line[0] == '"' or len(cells) > len(names))
        ):
            cells = quoted  # Slurm never quotes, but a spreadsheet does
        if held and joined < MAX_LINES_A_RECORD and _continues(held, cells, id_at, layout):
            held = [*held[:-1], f"{held[-1]}\n{cells[0]}", *cells[1:]]
            joined += 1
            finding = "line taken as the rest of a job name"
            reader.note(finding, [f"{path.name}, line {number}"], left_out=False)
            continue
        if held:
            yield first, held
        first, held, joined = number, cells, 0
    if held:
        yield first, held


def _continues(held: list[str], cells: list[str], id_at: int, layout: Layout) -> bool:
    """Say whether `held` breaks off inside free text, and `cells` is no record of its own."""
    free, width = layout.free_text, len(layout.headings)
    if not free or len(held) <= free[0]:
        return False
    if free[0] < id_at:  # the id follows the text, so it cannot mark a record's start
        return len(held) - 1 in free and len(held) < width and (len(cells) < width or not free[0])
    has_id = [len(row) > max(id_at, 1) and _ID.fullmatch(row[id_at]) for row in (held, cells)]
    is_open = len(held) < width or (free[-1] == width - 1 and len(cells) < width)
    return is_open and bool(has_id[0]) and not has_id[1]


def _fitted(cells: list[str], names: list[str], layout: Layout) -> list[str] | None:
    """Give the extra separators to the free text, in each way that leaves the other fields sound.

    A field on which those ways disagree is left empty.
    """
    free = layout.free_text or ()
    # Which of two neighbouring texts takes a separator changes no other field.
    takers = [place for place in free if place + 1 not in free]
    ways = itertools.combinations_with_replacement(takers, len(cells) - len(names))
    readings = []
    for tried, way in enumerate(ways):
        if tried == _MOST_READINGS:
            return None
        rest = iter(cells)
        row = [
            layout.separator.join(itertools.islice(rest, 1 + way.count(place)))
            for place in range(len(names))
        ]
        between = range(takers[0], takers[-1])
        if all(_SHAPES[names[n]].fullmatch(row[n]) for n in between if names[n] in _SHAPES):
            readings.append(row)
    agreed = [each[0] if len(set(each)) == 1 else "" for each in zip(*readings, strict=True)]
    return agreed or None
