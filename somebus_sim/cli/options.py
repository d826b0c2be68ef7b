"""Options that several commands share."""

import re
from pathlib import Path
from typing import Annotated

from typer import Option

from somebus_sim.support.errors import InputError

Seed = Annotated[int, Option(help="The same seed gives the same result.")]
Workers = Annotated[int | None, Option(help="Processes to use.", show_default="all cores")]
Scheduler = Annotated[
    str | None, Option(metavar="ADDRESS", help="Run on this Dask scheduler's workers instead.")
]
Device = Annotated[str, Option(help="Where the networks run: cpu, cuda, cuda:1 or mps.")]
Dtype = Annotated[str, Option(help="The networks' numbers: float64 or float32.")]
Json = Annotated[bool, Option("--json", help="Print JSON.")]
Encoding = Annotated[str | None, Option(help="The input's encoding.", show_default="UTF-8")]
Folder = Annotated[Path, Option(help="The folder to write.")]
ModelOut = Annotated[Path, Option(help="The model file to write.")]

InnerTrials = Annotated[
    int | None, Option(help="Optuna's budget for one search.", show_default="by model")
]
TuneNetworks = Annotated[
    bool, Option("--tune-networks", help="Search the networks' layers and units too.")
]
Sampler = Annotated[str, Option(help="tpe, or grid for every point of the model's grid.")]
Trials = Annotated[int | None, Option(help="For each target, in all.", show_default="by model")]
Timeout = Annotated[float | None, Option(help="Seconds after which no new trial starts.")]
Storage = Annotated[
    str | None,
    Option(help="A journal file or database URL to share.", show_default="study.log in --out"),
]
Tuned = Annotated[Path | None, Option(help="The folder of a `tune` run, whose settings to use.")]


def comma_list(text: str) -> list[str]:
    return [item.strip() for item in text.split(",") if item.strip()]


def refuse_decimal_commas(option: str, text: str) -> None:
    if re.search(r"(^|,)0,\d+(,|$)", text):
        raise InputError(f"{option} takes decimal points, as in 0.5; commas separate its values")


def number_list(option: str, text: str) -> list[float]:
    refuse_decimal_commas(option, text)
    try:
        return [int(item) if item.isdecimal() else float(item) for item in comma_list(text)]
    except ValueError:
        raise InputError(f"{option} takes numbers separated by commas, not {text!r}") from None
