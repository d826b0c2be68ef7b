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

from somebus_sim.cli import terminal
from somebus_sim.cli.options import SHARED, Shared

_GROUPED = re.compile(r"[1-9]\d{0,2}([, '])\d{3}(\1\d{3})*")
_AMBIGUOUS = re.compile(r"[1-9]\d{0,2}\.\d{3}")  # 1.000 is one, or in German a thousand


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
    tables = {
        name: {key: SHARED.get(key) for key in group.split()} if isinstance(group, str) else group
        for name, group in groups.items()
    }

    def decorate(function: Callable[..., Answer]) -> Callable[..., None]:
        def run(as_json: bool, **given: Any) -> None:
            has_bars = any("progress" in table for table in tables.values())
            with terminal.progress_bars() if has_bars else nullcontext() as progress:
                values = {"progress": progress} | given
                grouped = {name: {key: values[key] for key in tables[name]} for name in tables}
                answer = function(**{key: given[key] for key in own}, **grouped)
            if as_json:
                record = answer.record() if callable(answer.record) else answer.record
                typer.echo(json.dumps(terminal.plain(record), indent=2, allow_nan=False))
            else:
                terminal.say(answer.text() if callable(answer.text) else answer.text)

        parameters = inspect.signature(function).parameters.values()
        own = {p.name: Shared(p.annotation, p.default) for p in parameters if p.name not in groups}
        shared = {key: each for table in tables.values() for key, each in table.items() if each}
        every = own | shared | {"as_json": SHARED["as_json"]}
        signature = inspect.Signature([_parameter(name, *each) for name, each in every.items()])
        run.__dict__["__signature__"], run.__annotations__ = signature, {}
        run.__name__, run.__doc__ = function.__name__, function.__doc__
        return run

    return decorate


def _parameter(name: str, annotation: Any, default: Any) -> inspect.Parameter:
    kind, described = get_args(annotation)
    if int in (kind, *get_args(kind)):
        described = copy(described)
        described.parser, described.metavar = whole_number, "INTEGER"
    return inspect.Parameter(
        name, inspect.Parameter.KEYWORD_ONLY, default=default, annotation=Annotated[kind, described]
    )


def whole_number(value: object) -> int:
    """Read a whole number however it is written: 1000000, 1e6, 1000.0, 1_000 or 1,000,000."""
    text = str(value).strip()
    try:
        number = Decimal(re.sub(r"\D", "", text) if _GROUPED.fullmatch(text) else text)
        if abs(number) < 10**30 and number == int(number) and not _AMBIGUOUS.fullmatch(text):
            return int(number)
    except ArithmeticError:
        pass
    raise typer.BadParameter(f"write a whole number such as 1000 or 1e6, not {text!r}")
