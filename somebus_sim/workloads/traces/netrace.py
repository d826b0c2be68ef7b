"""Read the packets of a Netrace file (Hestness and Keckler, 2011), a block at a time."""

import struct
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

import numpy as np

from somebus_sim.design.units import flits_of
from somebus_sim.support.compilation import compiled
from somebus_sim.support.errors import InputError
from somebus_sim.support.tables.text_files import open_bytes
from somebus_sim.workloads.scripts import MAX_TIME, Batch, scripted

_MAGIC = struct.pack("<I", 0x484A5455)
# The magic number, version, name, nodes, cycles, packets, length of the notes, and regions.
_HEADER = struct.Struct("<4sf30sBxQQII8x")
_REGION_BYTES, _BLOCK_BYTES = 24, 2**20
_PACKET = np.dtype(
    [
        *(("cycle", "<u8"), ("id", "<u4"), ("address", "<u4")),
        *((name, "u1") for name in ("type", "source", "target", "node_types", "dependents")),
    ]
)
_FIXED_BYTES = _PACKET.itemsize  # the ids of a packet's dependents follow these
_BYTES_BY_TYPE = np.zeros(256, int)
_BYTES_BY_TYPE[[1, 5, 13, 14, 15, 25, 27, 28, 29]] = 8  # requests and acknowledgements
_BYTES_BY_TYPE[[2, 3, 4, 6, 16, 30]] = 72  # with a cache line


def is_netrace(path: Path) -> bool:
    """Say whether a file is named, or begins, as a Netrace file."""
    if ".tra" in (each.lower() for each in path.suffixes[-2:]):
        return True
    with open_bytes(path) as file:
        return file.read(len(_MAGIC)) == _MAGIC


class Netrace:
    """A Netrace file.

    Attributes:
        ranks: The number of nodes that its header gives.
    """

    has_broadcasts = False

    def __init__(self, path: Path, flit_bytes: float) -> None:
        self._path, self._flit_bytes = path, flit_bytes
        with open_bytes(path) as file:
            self.ranks, self._packets = self._header(file)

    def check_fits(self, ranks: int, owner: str) -> None:
        """Raise `InputError` if the trace needs more than so many ranks."""
        if self.ranks > ranks:
            raise InputError(f"{self._path} has {self.ranks} nodes, but {owner} has {ranks}")

    def ids(self, messages: np.ndarray) -> np.ndarray:
        """Return what the file calls these messages."""
        return messages["id"]

    def batches(self) -> Iterator[Batch]:
        """Yield the script. A dependent that the file does not hold is ignored, as Netrace does."""
        count, before, waiting = 0, np.zeros(0, int), np.zeros(0, int)
        last = np.array([0, -1])
        for packets, dependents in self._blocks():
            ids, owners = (
                packets["id"].astype(int),
                np.repeat(np.arange(len(packets)), packets["dependents"]),
            )
            self._check(
                packets, count, last, np.bincount(owners, dependents <= ids[owners], len(ids)) > 0
            )
            before, waiting = np.append(before, count + owners), np.append(waiting, dependents)
            places = np.searchsorted(ids, waiting).clip(max=len(ids) - 1)
            found = np.flatnonzero(ids[places] == waiting)
            found = found[np.argsort(places[found], kind="stable")]
            sizes = flits_of(_BYTES_BY_TYPE[packets["type"]], self._flit_bytes)
            ends = {name: packets[name] for name in ("source", "target")}
            messages = scripted(len(ids), id=ids, time=packets["cycle"], size=sizes, **ends)
            yield Batch(messages, before[found], count + places[found])
            before, waiting = before[waiting > ids[-1]], waiting[waiting > ids[-1]]
            count, last = count + len(ids), np.array([int(packets["cycle"][-1]), ids[-1]])

    def _header(self, file: BinaryIO) -> tuple[int, int]:
        head = file.read(_HEADER.size)
        if head[: len(_MAGIC)] != _MAGIC:
            raise InputError(
                f"{self._path} is not a Netrace file: it lacks the first four bytes of one"
            )
        if len(head) < _HEADER.size:
            raise InputError(f"{self._path} is cut short within its header")
        _, version, _, nodes, _, packets, notes, regions = _HEADER.unpack(head)
        if version != 1:
            raise InputError(f"{self._path} has Netrace version {version:g}; only 1 is known")
        file.seek(notes + regions * _REGION_BYTES, 1)
        return nodes, packets

    def _blocks(self) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Yield packets and the ids of their dependents."""
        count, rest = 0, b""
        with open_bytes(self._path) as file:
            self._header(file)
            try:
                while block := file.read(_BLOCK_BYTES):
                    fixed, dependents, used = _split(np.frombuffer(rest := rest + block, np.uint8))
                    count, rest = count + len(fixed), rest[used:]
                    if len(fixed):
                        yield fixed.view(_PACKET).ravel(), dependents.view("<u4").astype(int)
            except EOFError:
                rest = b"?"
        if count < self._packets or rest:
            raise InputError(
                f"{self._path} is cut short after packet {count:,} of the {self._packets:,} that "
                "its header counts"
            )
        if count > self._packets or not count:
            raise InputError(
                f"{self._path} has {count:,} packets, and its header counts {self._packets:,}"
            )

    def _check(
        self, packets: np.ndarray, count: int, last: np.ndarray, looks_back: np.ndarray
    ) -> None:
        cycles = packets["cycle"].clip(max=MAX_TIME).astype(int)
        faults = {
            "has an unknown type": _BYTES_BY_TYPE[packets["type"]] == 0,
            f"names a node beyond the header's {self.ranks}": np.maximum(
                packets["source"], packets["target"]
            )
            >= self.ranks,
            f"lies beyond the limit of {MAX_TIME:.0e} cycles": cycles == MAX_TIME,
            "is out of order": (np.diff(cycles, prepend=last[0]) < 0)
            | (np.diff(packets["id"].astype(int), prepend=last[1]) <= 0),
            "is needed by an earlier packet, or by itself, as in a cycle": looks_back,
        }
        for place, fault in sorted(
            (int(own.argmax()), text) for text, own in faults.items() if own.any()
        ):
            raise InputError(
                f"{self._path}: packet {count + place + 1:,} (id {packets['id'][place]}) {fault}"
            )


@compiled()
def _split(block: np.ndarray) -> tuple[np.ndarray, np.ndarray, int]:
    """Return the whole packets' fixed parts, the bytes of their lists, and the bytes used."""
    fixed = np.empty((len(block) // _FIXED_BYTES, _FIXED_BYTES), np.uint8)
    lists, count, listed, used = np.empty(len(block), np.uint8), 0, 0, 0
    while used + _FIXED_BYTES <= len(block):
        middle = used + _FIXED_BYTES
        end = middle + 4 * int(block[middle - 1])
        if end > len(block):
            break
        fixed[count] = block[used:middle]
        lists[listed : listed + end - middle] = block[middle:end]
        count, listed, used = count + 1, listed + end - middle, end
    return fixed[:count], lists[:listed], used
