"""The tables through which users extend the suite. They refuse an entry of the wrong kind."""

import reprlib
from collections import UserDict
from collections.abc import Callable, Mapping
from typing import Any, Self, TypeVar

from somebus_sim.support.errors import InputError

Entry = TypeVar("Entry")


class Registry(UserDict[str, Entry]):
    """A dict of named extensions, which checks each one as it is added.

    Args:
        title: The registry's public name, for messages.
        expected: What an entry must be, in words.
        accepts: Says whether a value is such an entry.
        entries: The built-in ones.
    """

    def __init__(
        self,
        title: str,
        expected: str,
        accepts: Callable[[Any], bool],
        entries: Mapping[str, Entry],
    ) -> None:
        self._title = title
        self._expected = expected
        self._accepts = accepts
        super().__init__(entries)

    def __setitem__(self, name: str, entry: Entry) -> None:
        if not isinstance(name, str) or not name:
            raise InputError(f"a name in {self._title} must be text, not {name!r}")
        if not self._accepts(entry):
            raise wrong_entry(f"{self._title}[{name!r}]", self._expected, entry)
        super().__setitem__(name, entry)

    def __ior__(self, entries: Any) -> Self:  # type: ignore[override]
        self.update(entries)  # UserDict's own would go past the check
        return self

    def __or__(self, entries: Any) -> dict[str, Entry]:  # type: ignore[override]
        return self.data | dict(entries)


def wrong_entry(place: str, expected: str, entry: object) -> InputError:
    """Return the error for an extension of the wrong kind."""
    found = f"the class {entry.__name__}" if isinstance(entry, type) else reprlib.repr(entry)
    return InputError(f"{place} must be {expected}, not {found}")
