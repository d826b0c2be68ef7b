"""Notice when a file that a simulator's command names has changed, so that runs are never mixed.

Each run records the files that its command names. A file that the runs themselves write is an
output. Any other is an input, which must be the same in all the runs.
"""

import functools
import hashlib
import re
import shutil
from collections import defaultdict
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import NamedTuple

_SEPARATORS = re.compile(r"[\s=,:;@<>|&'\"]+")
_NO_REAL_FILES = ("/dev/", "/proc/", "/sys/")
_LARGE = 10_000_000  # bytes; a larger file is read again only if its stamp has changed


class FileUse(NamedTuple):
    """What one run did with a file.

    Attributes:
        digest: The digest of its contents before the run, or `None` if the run created it.
        written: Its stamp after the run if it was written meanwhile, and otherwise empty.
    """

    digest: str | None
    written: str


class Watch:
    """Some files as they are before a run.

    Args:
        names: Texts that may name files. Those that name none are ignored.
        program: The program that runs, which may be on the PATH.
    """

    def __init__(self, names: Iterable[str], program: str = "") -> None:
        names = [name for name in (program, *names) if not name.startswith(_NO_REAL_FILES)]
        self._stamps = {name: _stamp(name) for name in names}
        self._digests = digests(names, program)

    def uses(self) -> dict[str, FileUse]:
        """Return, after the run, what became of each file that exists or did."""
        uses = {}
        for name, before in self._stamps.items():
            after = _stamp(name)
            if not (self._digests[name] or after):
                continue
            written = ""
            if after != before:
                written = after or "gone"
            uses[name] = FileUse(self._digests[name], written)
        return uses


def possible_files(arguments: Iterable[str]) -> list[str]:
    """Return what may name a file in `a.cfg`, `--config=a.cfg`, `-ca.cfg` or `'cat a.cfg'`."""
    names = []
    for argument in arguments:
        parts = _SEPARATORS.split(argument)
        after_the_equals_sign = argument.partition("=")[2]
        after_a_short_option = [part[2:] for part in parts if re.match(r"-\w", part)]
        names += [argument, after_the_equals_sign, *parts, *after_a_short_option]
    return names


def digests(names: Iterable[str], program: str = "") -> dict[str, str | None]:
    """Return each file's digest, or `None` if it cannot be read. `program` may be on the PATH."""
    program_file = shutil.which(program) or program
    return {name: _digest(program_file if name == program else name) for name in names}


def input_digests(runs: Iterable[Mapping[str, FileUse]]) -> dict[str, set[str | None]]:
    """Return the digests that each input file has had in these runs."""
    uses_of: dict[str, list[FileUse]] = defaultdict(list)
    for run in runs:
        for name, use in run.items():
            uses_of[name].append(FileUse(*use))  # a journal holds it as a list
    inputs = [name for name, uses in uses_of.items() if _is_input(uses)]
    return {name: {use.digest for use in uses_of[name]} for name in inputs}


def _is_input(uses: list[FileUse]) -> bool:
    is_created = any(use.digest is None for use in uses)
    is_always_written = all(use.written for use in uses)
    # One change may be the user's edit, made while some runs were under way.
    is_written_often = len({use.written for use in uses if use.written}) > 1
    return not (is_created or is_always_written or is_written_often)


def _stamp(name: str) -> str:
    """Return a text that changes whenever a file is written. It is empty if there is no file."""
    try:
        if not Path(name).is_file():
            return ""
        status = Path(name).stat()
    except (OSError, ValueError):
        return ""
    return f"{status.st_mtime_ns} {status.st_size} {status.st_ino}"


def _digest(name: str) -> str | None:
    stamp = _stamp(name)
    if not stamp:
        return None
    try:
        path = Path(name).resolve()
        if path.stat().st_size > _LARGE:
            return _remembered_digest(path, stamp)
        return _sha256(path)
    except OSError:
        return None


@functools.lru_cache(1000)
def _remembered_digest(path: Path, stamp: str) -> str:
    """Return a file's digest. The `stamp` only serves as a part of the cache's key."""
    return _sha256(path)


def _sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
