"""Choose one unit for times that a reader will compare."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

_MINUTE = 60
_HOUR = 3600
_LEAST_IN_MINUTES = 2 * _MINUTE
_SMALLEST_SHOWN = 0.001  # in the unit; anything less is written as 0


@dataclass(frozen=True)
class TimeUnit:
    """Seconds, minutes or hours: the unit's `symbol` and `name`, and its length in `seconds`."""

    symbol: str
    name: str
    seconds: int

    @classmethod
    def suiting(cls, times: Iterable[float]) -> Self:
        """Return the unit that suits the longest of some times in seconds. NaN is ignored."""
        longest = max((abs(time) for time in times if not math.isnan(time)), default=0)
        if longest >= _HOUR:
            return cls("h", "hours", _HOUR)
        if longest >= _LEAST_IN_MINUTES:
            return cls("min", "minutes", _MINUTE)
        return cls("s", "seconds", 1)

    def text(self, seconds: float) -> str:
        """Write a time with its unit, as in `1.52 h`."""
        return f"{self.number(seconds)} {self.symbol}"

    def number(self, seconds: float) -> str:
        """Write a time in this unit with about three significant digits, and without the unit."""
        value = seconds / self.seconds
        if abs(value) < _SMALLEST_SHOWN:
            return "0"
        if abs(value) >= 100:
            return f"{value:,.0f}"
        if abs(value) >= 10:
            return f"{value:.1f}"
        if abs(value) >= 0.1:
            return f"{value:.2f}"
        return f"{value:.3f}"

    def difference(self, seconds: float) -> str:
        """Write a difference with its sign, and without the unit."""
        number = self.number(abs(seconds))
        if number == "0":
            return number
        return f"+{number}" if seconds > 0 else f"−{number}"
