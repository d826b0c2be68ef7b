"""The suite's error and warning types, and the checks of a user's input."""

import inspect
import math
import re
import unicodedata
import warnings
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from numbers import Real
from typing import Any

_TRUTHS = dict.fromkeys(("true", "yes", "on", "1"), True)
_TRUTHS |= dict.fromkeys(("false", "no", "off", "0"), False)
# torch wraps an optimizer's step, and contextlib a function that records its warnings.
_NOT_CALLERS = ("somebus_sim", "torch.", "contextlib")


class InputError(ValueError):
    """Raised when an input cannot be used. The message names the cause and what is valid."""


class SomebusWarning(UserWarning):
    """Issued when the work can continue, but its input or result deserves a check."""


@dataclass(frozen=True)
class _Record:
    """The warnings of a run. Those that are held are not issued."""

    wording: Callable[[str], str] = str
    is_held: bool = False
    messages: list[str] = field(default_factory=list)


_RECORD: ContextVar[_Record | None] = ContextVar("warnings", default=None)


def warn(message: str) -> None:
    """Issue a `SomebusWarning` that points at the caller's own line, outside this suite.

    The warning is also recorded for the run's report, whatever Python's filters do with it.
    """
    record_warning(message)
    record = _RECORD.get()
    if record is not None and record.is_held:
        return
    frame = inspect.currentframe()
    level = 1
    while frame is not None and frame.f_globals.get("__name__", "").startswith(_NOT_CALLERS):
        frame = frame.f_back
        level += 1
    warnings.warn(message, SomebusWarning, stacklevel=level)


def record_warning(message: str) -> None:
    """Keep a warning for the run's report, without issuing it."""
    record = _RECORD.get()
    if record is not None:
        record.messages.append(message)


@contextmanager
def recording_warnings(wording: Callable[[str], str] = str) -> Iterator[None]:
    """Mark a block or, as a decorator, a function as one run, whose report lists its warnings.

    Inside another run, it is a part of that one. `wording` rewrites each message for the report.
    """
    token = _RECORD.set(_RECORD.get() or _Record(wording))
    try:
        yield
    finally:
        _RECORD.reset(token)


@contextmanager
def held_warnings() -> Iterator[list[str]]:
    """Keep the block's warnings from the user and from the report, and yield a list of them."""
    record = _Record(is_held=True)
    token = _RECORD.set(record)
    try:
        yield record.messages
    finally:
        _RECORD.reset(token)


def warnings_of_run() -> list[str]:
    """Return the distinct warnings of the present run so far."""
    record = _RECORD.get()
    if record is None:
        raise RuntimeError("decorate a function that writes a report with @recording_warnings()")
    return [record.wording(message) for message in dict.fromkeys(record.messages)]


def missing_extra(purpose: str, extra: str) -> InputError:
    """Return the error that tells the user to install an optional dependency."""
    return InputError(
        f"{purpose} needs the {extra} extra; in a clone of somebus, run pip install '.[{extra}]'"
    )


def simplified(name: object) -> str:
    """Return a name in lower case without spaces or punctuation, for loose comparison."""
    composed = unicodedata.normalize("NFKC", str(name))
    return re.sub(r"[\W_]+", "", composed).casefold()


def check_choice(kind: str, value: object, choices: Collection[str]) -> str:
    """Return the choice that matches `value`, ignoring case and punctuation, or raise an error."""
    for choice in choices:
        if simplified(choice) == simplified(value):
            return choice
    raise InputError(f"unknown {kind} {value!r}; choose from {', '.join(choices)}")


def truth_of(value: object) -> bool | None:
    """Return what a spelling such as `1`, `yes` or `False` means, or `None` for other text."""
    return _TRUTHS.get(str(value).strip().casefold().removesuffix(".0"))


def check_truth(name: str, value: object) -> bool:
    """Return the truth value that `value` spells, or raise `InputError`."""
    truth = truth_of(value)
    if truth is None:
        raise InputError(f"unknown {name} {value!r}; choose from True, False")
    return truth


def check_number(name: str, value: object, low: float, high: float) -> float:
    """Return `value` as a float, or raise `InputError` unless it is from `low` to `high`."""
    if not _is_within(value, low, high):
        raise InputError(f"{name} must be a number from {low:,} to {high:,}, not {_shown(value)}")
    return float(value)  # type: ignore[arg-type]


def check_integer(name: str, value: object, low: int, high: int) -> int:
    """Return `value` as an int, or raise `InputError` unless it is whole and within the bounds."""
    if not _is_within(value, low, high) or value != math.floor(value):  # type: ignore[call-overload]
        raise InputError(
            f"{name} must be a whole number from {low:,} to {high:,}, not {_shown(value)}"
        )
    return int(value)  # type: ignore[call-overload]


def check_share(name: str, value: object) -> float:
    """Return a fraction strictly between 0 and 1, which may be written as `0.05` or `5%`."""
    text = str(value).strip()
    whole = 100 if text.endswith("%") else 1
    try:
        share = float(text.removesuffix("%")) / whole
    except ValueError:
        share = math.nan
    if not 0 < share < 1:
        raise InputError(f"{name} must be a share such as 5% or 0.05, not {value}")
    return share


def check_seed(seed: object) -> int:
    """Return the seed as an int. It must fit 32 bits, as scikit-learn and Optuna require."""
    return check_integer("seed", seed, 0, 2**32 - 1)


def name_list(names: str | Iterable[str]) -> list[str]:
    """Return one name or several as a list without repeats."""
    return [names] if isinstance(names, str) else list(dict.fromkeys(names))


def as_list(name: str, values: Any) -> list[Any]:
    """Return one value or several as a list, which must not be empty."""
    if isinstance(values, str) or not isinstance(values, Iterable):
        return [values]
    listed = list(values)
    if not listed:
        raise InputError(f"{name} needs at least one value")
    return listed


class CommaList(list[str]):
    """The values that a user typed with commas between them."""

    @classmethod
    def of(cls, text: str) -> "CommaList":
        """Split `text` at its commas, and leave out empty values."""
        return cls(item.strip() for item in text.split(",") if item.strip())

    def refuse_decimal_commas(self, name: str) -> None:
        """Raise `InputError` if, where fractions are allowed, `0,5` could stand for 0.5."""
        text = ",".join(self)
        fraction = re.search(r"(?:^|,)0,(\d+)(?:,|$)", text)
        if fraction and "." not in text:
            raise InputError(
                f"{name} takes decimal points, as in 0.{fraction[1]}; commas separate its values, "
                f"so write 0.0,{fraction[1]} if you mean two"
            )


def counted(count: int, noun: str) -> str:
    """Return a count with its noun, as in `1 job` or `1,200 jobs`."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def _shown(value: object) -> str:
    return f"the text {value!r}" if isinstance(value, str) else str(value)


def _is_within(value: object, low: float, high: float) -> bool:
    if isinstance(value, bool) or not isinstance(value, Real):
        return False
    return not (value < low) and value <= high  # NaN fails the second test
