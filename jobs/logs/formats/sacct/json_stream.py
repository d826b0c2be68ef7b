"""Read the `jobs` of a JSON file one at a time, so that a file of any size fits in memory.

Only the outer object and its list are parsed here. The `json` module decodes each job.
"""

import json
import re
from collections.abc import Iterator
from typing import Any, TextIO

from somebus_sim.support.errors import InputError, warn

MAX_VALUE = 50_000_000  # characters in one job, which is room for about 10,000 steps
_BLOCK = 1_000_000  # characters that are read at once, at least
_LONGEST_TOKEN = 20  # an error so near the end of the buffer may be a number or word that goes on
_NOT_SPACE = re.compile(r"\S")
_SACCT_MESSAGE = re.compile(r"sacct: .*")  # as when standard error was saved with the output


class JsonStream:
    """A file of one or more objects, each with a list under the key `jobs`, or of bare lists."""

    def __init__(self, file: TextIO, source: object) -> None:
        self._file = file
        self._source = source
        self._buffer = ""
        self._position = 0  # of the first character in the buffer that has not been parsed
        self._lines_dropped = 0  # from the buffer's start, for messages
        self._decoder = json.JSONDecoder(strict=False)
        self._has_jobs = False

    def jobs(self) -> Iterator[Any]:
        """Yield each element of the lists."""
        while self._peek():
            message = _SACCT_MESSAGE.match(self._buffer, self._position)
            if message:
                self._position = message.end()
            elif self._peek() == "[":  # as `jq .jobs` leaves it
                yield from self._elements()
            else:
                yield from self._jobs_in_object()

    def _jobs_in_object(self) -> Iterator[Any]:
        for _ in self._members("{", "}"):
            key = self._value()
            self._expect(":")
            if key == "jobs" and self._peek() == "[":
                self._has_jobs = True
                yield from self._elements()
                continue
            value = self._value()
            if key == "errors" and value:
                warn(f"{self._source}: sacct reported errors: {str(value)[:200]}")
        if not self._has_jobs:
            raise InputError(f"{self._source} has no list of jobs, so it is not from sacct --json")

    def _elements(self) -> Iterator[Any]:
        for _ in self._members("[", "]"):
            yield self._value()

    def _members(self, opening: str, closing: str) -> Iterator[None]:
        """Step through an object or a list, and pause before each member for the caller to read."""
        self._expect(opening)
        if self._peek() != closing:
            yield
        while self._peek() != closing:
            self._expect(",")
            yield
        self._expect(closing)

    def _expect(self, mark: str) -> None:
        found = self._peek()
        if not found:
            raise self._fault("it is cut short", self._position)
        if found != mark:
            raise self._fault(f"expected {mark!r}", self._position)
        self._position += 1

    def _peek(self) -> str:
        """Skip white space, and return the next character, or nothing at the end of the file."""
        while True:
            match = _NOT_SPACE.search(self._buffer, self._position)
            if match:
                self._position = match.start()
                return match[0]
            self._position = len(self._buffer)
            if not self._read_more():
                return ""

    def _value(self) -> Any:
        """Decode the next value. While the buffer ends inside it, read more and begin again."""
        self._peek()
        while True:
            try:
                value, end = self._decoder.raw_decode(self._buffer, self._position)
            except json.JSONDecodeError as error:
                is_near_end = error.pos > len(self._buffer) - _LONGEST_TOKEN
                if not is_near_end and not error.msg.startswith("Unterminated"):
                    raise self._fault(error.msg, error.pos) from None
                if not self._read_more():
                    raise self._fault("it is damaged or cut short", error.pos) from None
                continue
            except (RecursionError, ValueError):
                problem = "a value is too long or too deeply nested"
                raise self._fault(problem, self._position) from None
            if end < len(self._buffer) or not self._read_more():  # a number may go on
                self._position = end
                return value

    def _read_more(self) -> bool:
        """Drop what has been parsed, and add to the buffer. Say whether the file had any more."""
        unparsed = len(self._buffer) - self._position
        if unparsed >= MAX_VALUE:
            raise InputError(
                f"{self._source} has one value beyond the limit of {MAX_VALUE // 10**6} MB; "
                "export with `somebus jobs export`"
            )
        size = max(_BLOCK, 3 * unparsed)  # so that a large value is decoded only a few times
        more = self._file.read(min(size, MAX_VALUE - unparsed))
        if not more:
            return False
        self._lines_dropped += self._buffer.count("\n", 0, self._position)
        self._buffer = self._buffer[self._position :] + more
        self._position = 0
        return True

    def _fault(self, problem: str, position: int) -> InputError:
        line = self._lines_dropped + self._buffer.count("\n", 0, position) + 1
        return InputError(f"{self._source} is not valid JSON at line {line}: {problem}")
