"""Write and read settings as TOML, with one dotted key to a line."""

import json
import re
import tomllib
from collections.abc import Iterable, Iterator
from datetime import UTC, datetime
from typing import Any

from somebus_sim.support.errors import InputError

Key = tuple[str, ...]  # the words of a dotted key

_VERSION = 1
_MOMENTS = ("from", "until")  # the settings that hold a Unix time


def toml_text(values: Iterable[tuple[Key, Any]]) -> str:
    """Return the text of a settings file, with a blank line before each section."""
    lines = ["# A cluster's settings. Times are in seconds.", f"version = {_VERSION}"]
    section = ""
    for key, value in values:
        if len(key) > 1 and key[0] != section:
            section = key[0]
            lines.append("")
        if key[-1] in _MOMENTS:
            value = datetime.fromtimestamp(value, UTC).isoformat()
        dotted = ".".join(map(_spelled_word, key))
        lines.append(f"{dotted} = {_spelled_value(value)}")
    return "\n".join(lines) + "\n"


def _spelled_word(word: str) -> str:
    is_bare = re.fullmatch(r"[\w-]+", word, re.ASCII)
    return word if is_bare else _spelled_value(word)


def _spelled_value(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:.12g}"
    # TOML spells the other values as JSON does, except that it forbids a raw DEL character.
    return json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")


def toml_values(text: str) -> dict[Key, Any]:
    """Return the values in the text of a settings file, as yet unchecked."""
    try:
        document = tomllib.loads(text)
        version = document.pop("version", _VERSION)
        values = dict(_flattened(document))
    except (RecursionError, tomllib.TOMLDecodeError) as error:
        raise InputError(str(error)) from None
    if version != _VERSION:
        raise InputError("it is of a newer version; upgrade somebus")
    return values


def _flattened(table: dict[str, Any], front: Key = ()) -> Iterator[tuple[Key, Any]]:
    for word, value in table.items():
        if isinstance(value, dict):
            yield from _flattened(value, (*front, word))
        else:
            yield (*front, word), value
