"""Turn a function into a command: add its shared options and `--json`, and print its answer."""

import inspect
import json
import re
from collections.abc import Callable, Mapping
from contextlib import nullcontext
from copy import copy
from decimal import Decimal
from typing import Annotated, Any, NamedTuple, get_args

import typer

from somebus_sim.cli.shared import terminal
from somebus_sim.cli.shared.options import SHARED, Shared

_GROUPED = re.compile(r"[1-9]\d{0,2}([, '])\d{3}(\1\d{3})*")
_AMBIGUOUS = re.compile(r"[1-9]\d{0,2}\.\d{3}")  # 1.000 is one, or in German a thousand
_LARGEST = 10**30  # writing out a number such as 1e999999999 would take minutes


class Answer(NamedTuple):
    """What a command returns, for `command` to print.

    Attributes:
        record: The data that `--json` prints.
        text: What is printed otherwise. Either may be a function that builds it, if that is slow.
    """

    record: Any
    text: str | Callable[[], str]


def command(
    **groups: str | Mapping[str, Shared],
) -> Callable[[Callable[..., Answer]], Callable[..., None]]:
    """Return a decorator that makes a function a command, with shared options and `--json`.

    Each keyword names a parameter of the function and gives a group of options. The options become
    flags of the command, and the parameter receives their values as one dict. A group is either a
    mapping of options or a string of names from `SHARED`. The special name `progress` adds no flag,
    and passes a callback that draws progress bars.
    """
    options_by_group = {name: _options_of(group) for name, group in groups.items()}
    draws_progress = any("progress" in options for options in options_by_group.values())

    def decorate(function: Callable[..., Answer]) -> Callable[..., None]:
        own_options = {
            name: Shared(parameter.annotation, parameter.default)
            for name, parameter in inspect.signature(function).parameters.items()
            if name not in groups
        }

        def run(as_json: bool, **values: Any) -> None:
            with terminal.progress_bars() if draws_progress else nullcontext() as progress:
                values["progress"] = progress
                arguments = {name: values[name] for name in own_options}
                for group, options in options_by_group.items():
                    arguments[group] = {name: values[name] for name in options}
                answer = function(**arguments)
            _print(answer, as_json)

        flags = dict(own_options)
        for options in options_by_group.values():
            flags |= {name: option for name, option in options.items() if option}
        flags["as_json"] = SHARED["as_json"]
        # Typer reads a command's flags from its signature.
        parameters = [_parameter(name, option) for name, option in flags.items()]
        run.__dict__["__signature__"] = inspect.Signature(parameters)
        run.__annotations__ = {}
        run.__name__ = function.__name__
        run.__doc__ = function.__doc__
        return run

    return decorate


def _options_of(group: str | Mapping[str, Shared]) -> Mapping[str, Shared | None]:
    if not isinstance(group, str):
        return group
    return {name: None if name == "progress" else SHARED[name] for name in group.split()}


def _print(answer: Answer, as_json: bool) -> None:
    if as_json:
        record = answer.record() if callable(answer.record) else answer.record
        typer.echo(json.dumps(terminal.plain(record), indent=2, allow_nan=False))
    else:
        terminal.say(answer.text() if callable(answer.text) else answer.text)


def _parameter(name: str, option: Shared) -> inspect.Parameter:
    kind, description = get_args(option.annotation)
    if int in (kind, *get_args(kind)):  # let users write 1e6
        description = copy(description)
        description.parser = whole_number
        description.metavar = "INTEGER"
    return inspect.Parameter(
        name,
        inspect.Parameter.KEYWORD_ONLY,
        default=option.default,
        annotation=Annotated[kind, description],
    )


def whole_number(value: object) -> int:
    """Read a whole number however it is written: 1000000, 1e6, 1000.0, 1_000 or 1,000,000."""
    text = str(value).strip()
    digits = re.sub(r"\D", "", text) if _GROUPED.fullmatch(text) else text
    try:
        number = Decimal(digits)
        if abs(number) < _LARGEST and number == int(number) and not _AMBIGUOUS.fullmatch(text):
            return int(number)
    except ArithmeticError:
        pass
    raise typer.BadParameter(f"write a whole number such as 1000 or 1e6, not {text!r}")
