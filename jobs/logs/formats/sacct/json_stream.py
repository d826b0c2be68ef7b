"""Read the `jobs` of a JSON file one at a time, so that a file of any size fits in memory."""

import json
import re
from collections.abc import Iterator
from typing import Any, TextIO

from somebus_sim.support.errors import InputError, warn

MAX_VALUE = 50_000_000  # letters in one job, which is room for about 10,000 steps
_BLOCK = 1_000_000
_NOT_SPACE = re.compile(r"\S")


class JsonStream:
    """A file of one or more objects, each with a list under the key `jobs`."""

    def __init__(self, file: TextIO, source: object) -> None:
        self._file, self._source = file, source
        self._text, self._at, self._lines_passed = "", 0, 0
        self._decode = json.JSONDecoder(strict=False).raw_decode

    def jobs(self) -> Iterator[Any]:
        """Yield each element of the lists."""
        has_jobs = False
        while self._peek():
            if warning := re.compile(r"sacct: .*").match(self._text, self._at):
                self._at = warning.end()
                continue
            if self._peek() == "[":  # as `jq .jobs` leaves it
                yield from (self._value() for _ in self._members("[", "]"))
                continue
            for _ in self._members("{", "}"):
                key = self._value()
                self._expect(":")
                if key == "jobs" and self._peek() == "[":
                    has_jobs = True
                    yield from (self._value() for _ in self._members("[", "]"))
                elif (value := self._value()) and key == "errors":
                    warn(f"{self._source}: sacct reported errors: {str(value)[:200]}")
            if not has_jobs:
                raise InputError(
                    f"{self._source} has no list of jobs, so it is not from sacct --json"
                )

    def _members(self, opening: str, closing: str) -> Iterator[None]:
        self._expect(opening)
        if self._peek() != closing:
            yield
        while self._peek() != closing:
            self._expect(",")
            yield
        self._at += 1

    def _expect(self, mark: str) -> None:
        if (found := self._peek()) != mark:
            raise self._fault(f"expected {mark!r}" if found else "it is cut short", self._at)
        self._at += 1

    def _peek(self) -> str:
        while not (match := _NOT_SPACE.search(self._text, self._at)):
            self._at = len(self._text)
            if not self._read_more():
                return ""
        self._at = match.start()
        return match[0]

    def _value(self) -> Any:
        self._peek()
        while True:
            try:
                value, end = self._decode(self._text, self._at)
                if end < len(self._text) or not self._read_more():  # a number may go on
                    self._at = min(end, len(self._text))
                    return value
            except json.JSONDecodeError as error:
                may_go_on = error.msg.startswith("Unterminated") or error.pos > len(self._text) - 20
                fault = self._fault(
                    "it is damaged or cut short" if may_go_on else error.msg, error.pos
                )
                if not (may_go_on and self._read_more()):
                    raise fault from None
            except (RecursionError, ValueError):
                raise self._fault("a value is too long or too deeply nested", self._at) from None

    def _read_more(self) -> bool:
        if (unread := len(self._text) - self._at) >= MAX_VALUE:
            raise InputError(
                f"{self._source} has one value beyond the limit of {MAX_VALUE // 10**6} MB; "
                "export with `somebus jobs export`"
            )
        if more := self._file.read(min(max(_BLOCK, 3 * unread), MAX_VALUE - unread)):
            self._lines_passed += self._text.count("\n", 0, self._at)
            self._text, self._at = self._text[self._at :] + more, 0
        return bool(more)

    def _fault(self, problem: str, at: int) -> InputError:
        line = self._lines_passed + self._text.count("\n", 0, at) + 1
        return InputError(f"{self._source} is not valid JSON at line {line}: {problem}")
