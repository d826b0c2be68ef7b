"""The suite's error and warning types, and the checks of a user's input."""

import inspect
import math
import re
import unicodedata
import warnings
from collections.abc import Collection, Iterable
from numbers import Real
from typing import Any

_TRUTHS = dict.fromkeys(("true", "yes", "on", "1"), True)
_TRUTHS |= dict.fromkeys(("false", "no", "off", "0"), False)
_NOT_CALLERS = ("somebus_sim", "torch.")  # torch wraps an optimizer's step


class InputError(ValueError):
    """Raised when an input cannot be used. The message names the cause and what is valid."""


class SomebusWarning(UserWarning):
    """Issued when the work can continue, but its input or result deserves a check."""


def warn(message: str) -> None:
    """Issue a `SomebusWarning` that points at the caller's own line, outside this suite."""
    frame = inspect.currentframe()
    level = 1
    while frame is not None and frame.f_globals.get("__name__", "").startswith(_NOT_CALLERS):
        frame = frame.f_back
        level += 1
    warnings.warn(message, SomebusWarning, stacklevel=level)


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
