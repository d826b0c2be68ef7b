"""Open a user's text file, and say plainly why one cannot be read."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TextIO

from somebus_sim.errors import InputError


@contextmanager
def open_text(path: Path, encoding: str | None) -> Iterator[TextIO]:
    """UTF-8, with or without a byte-order mark, unless `encoding` names another."""
    try:
        "".encode(encoding or "utf-8")
    except LookupError:
        raise InputError(f"unknown encoding {encoding!r}; try cp1252, latin-1 or utf-16") from None
    try:
        with path.open(encoding=encoding or "utf-8-sig") as file:
            yield file
    except UnicodeError:
        raise InputError(
            f"{path} is not {encoding or 'UTF-8'} text; "
            "if it is text, name its encoding with --encoding, such as cp1252 or utf-16"
        ) from None
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror or error}") from None
