"""Options that several commands share."""

import re
from typing import Annotated

from typer import Option

from somebus_sim.errors import InputError

Seed = Annotated[int, Option(help="The same seed gives the same result.")]
Workers = Annotated[int | None, Option(help="Processes to use.", show_default="all cores")]
Json = Annotated[bool, Option("--json", help="Print JSON.")]
Encoding = Annotated[str | None, Option(help="The input's encoding.", show_default="UTF-8")]


def comma_list(text: str) -> list[str]:
    return [item.strip() for item in text.split(",") if item.strip()]


def number_list(option: str, text: str) -> list[float]:
    if re.search(r"(^|,)0,\d", text):
        raise InputError(f"{option} takes decimal points, as in 0.5; commas separate its values")
    try:
        return [int(item) if item.isdecimal() else float(item) for item in comma_list(text)]
    except ValueError:
        raise InputError(f"{option} takes numbers separated by commas, not {text!r}") from None
