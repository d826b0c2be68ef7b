"""The `somebus` command. Its modules import the heavy libraries late, to keep `--help` quick."""

import atexit
import gc
import sys
import warnings
from typing import Annotated

import typer

from somebus_sim import __version__
from somebus_sim.cli import (
    advice,
    decisions,
    job_training,
    jobs,
    networks,
    search,
    service,
    simulation,
    study,
    tables,
    terminal,
)
from somebus_sim.cli.flags import with_flags
from somebus_sim.support.errors import InputError, SomebusWarning

app = typer.Typer(
    help="Predict how parallel computers perform, by simulation and machine learning.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
jobs_app = typer.Typer(help="Predict batch jobs from a scheduler's log.", no_args_is_help=True)
advice_app = typer.Typer(help="Say what to request, and where to submit.", no_args_is_help=True)
app.add_typer(jobs_app, name="jobs")
jobs_app.add_typer(advice_app, name="advise")
for group, *functions in (
    (app, simulation.simulate, simulation.analyze, simulation.sweep, networks.curves),
    (app, networks.collective, networks.trace, study.reproduce, study.validate),
    (app, tables.compare, tables.tune, tables.train, decisions.predict, decisions.explore),
    (app, decisions.suggest, search.optimize, decisions.propose, decisions.learn, tables.pretrain),
    (jobs_app, jobs.example, jobs.export, jobs.inspect, job_training.evaluate),
    (jobs_app, job_training.tune, job_training.train, jobs.predict, jobs.replay),
    (jobs_app, service.usage, service.serve, service.status, service.check),
    (advice_app, advice.limit, advice.memory, advice.scaling, advice.size, advice.where),
):
    for function in functions:
        group.command()(function)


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
    """Run a command. Bad input ends in a short message and the exit status 2."""
    atexit.register(gc.freeze)  # or Python spends a second collecting torch's objects as it ends
    with warnings.catch_warnings():
        warnings.simplefilter("always", SomebusWarning)
        warnings.showwarning = lambda message, *_, **__: _tell("warning", message)
        try:
            app(arguments, prog_name="somebus")
        except InputError as error:
            _tell("error", error)
            sys.exit(2)
        except OSError as error:
            _tell("error", error)
            sys.exit(1)


def _tell(kind: str, message: object) -> None:
    terminal.tell(f"{kind}: {with_flags(str(message))}")
