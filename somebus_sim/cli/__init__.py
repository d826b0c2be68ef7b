"""The `somebus` command. Its modules import the heavy libraries late, to keep `--help` quick."""

import sys
import warnings
from collections.abc import Callable
from typing import Annotated

import typer

from somebus_sim import __version__
from somebus_sim.cli import (
    advice,
    decisions,
    job_training,
    jobs,
    replay,
    simulation,
    study,
    tables,
    terminal,
)
from somebus_sim.support.errors import InputError, SomebusWarning

app = typer.Typer(
    help="Predict how parallel computers perform, by simulation and machine learning.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
_COMMANDS: list[Callable[..., None]] = [
    *(simulation.simulate, simulation.sweep, study.reproduce, study.validate),
    *(tables.compare, tables.tune, tables.train, decisions.predict),
    *(decisions.explore, decisions.suggest, decisions.propose, decisions.learn, tables.pretrain),
]
_JOB_COMMANDS: list[Callable[..., None]] = [
    *(jobs.example, jobs.inspect, job_training.evaluate, job_training.tune, job_training.train),
    *(jobs.predict, replay.replay),
]
for command in _COMMANDS:
    app.command()(command)

jobs_app = typer.Typer(help="Predict batch jobs from a scheduler's log.", no_args_is_help=True)
app.add_typer(jobs_app, name="jobs")
for command in _JOB_COMMANDS:
    jobs_app.command()(command)

advice_app = typer.Typer(help="What to request, and where to submit.", no_args_is_help=True)
jobs_app.add_typer(advice_app, name="advise")
for command in (advice.limit, advice.scaling, advice.size, advice.where):
    advice_app.command()(command)


def _show_version(wanted: bool) -> None:
    if wanted:
        typer.echo(f"somebus {__version__}")
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version and exit.")
    ] = False,
) -> None:
    pass


def main(arguments: list[str] | None = None) -> None:
    with warnings.catch_warnings():
        warnings.simplefilter("always", SomebusWarning)
        warnings.showwarning = terminal.show_warning
        try:
            app(arguments, prog_name="somebus")
        except InputError as error:
            terminal.tell(f"error: {error}")
            sys.exit(2)
        except OSError as error:
            terminal.tell(f"error: {error}")
            sys.exit(1)
