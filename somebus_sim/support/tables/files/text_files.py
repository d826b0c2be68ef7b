"""Open a user's text file, and say plainly why one cannot be read."""

import bz2
import gzip
import lzma
import zlib
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import Any, BinaryIO, TextIO

from somebus_sim.support.errors import InputError

BYTE_ORDER_MARK = "\ufeff"  # files that were joined end to end keep theirs
_DECOMPRESSORS: dict[str, Callable[..., Any]] = {
    ".gz": gzip.open,
    ".bz2": bz2.open,
    ".xz": lzma.open,
}


@contextmanager
def open_text(path: Path, encoding: str | None) -> Iterator[TextIO]:
    """Open a text file, which may be compressed, and turn any failure into an `InputError`.

    The default encoding is UTF-8, with or without a byte-order mark.
    """
    try:
        "".encode(encoding or "utf-8")
    except LookupError:
        raise InputError(f"unknown encoding {encoding!r}; try cp1252, latin-1 or utf-16") from None
    try:
        with _opened(path, "rt", encoding=encoding or "utf-8-sig") as file:
            yield file
    except UnicodeError:
        raise InputError(
            f"{path} is not {encoding or 'UTF-8'} text; "
            "if it is text, name its encoding with `encoding=`, such as cp1252 or utf-16; "
            "if it is compressed, its name must end in .gz, .bz2 or .xz"
        ) from None


def open_bytes(path: Path) -> AbstractContextManager[BinaryIO]:
    """Open a binary file in the same way."""
    return _opened(path, "rb")


@contextmanager
def _opened(path: Path, mode: str, **options: str) -> Iterator[Any]:
    try:
        with _DECOMPRESSORS.get(path.suffix.lower(), open)(path, mode, **options) as file:
            yield file
    except EOFError:
        size = path.stat().st_size
        raise InputError(
            f"{path} is cut short: it ends at byte {size:,}, within its data"
        ) from None
    except (lzma.LZMAError, zlib.error) as error:
        raise InputError(f"{path} is damaged: {error}") from None
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror or error}") from None
