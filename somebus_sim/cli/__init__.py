"""The `somebus` command. Its modules import the heavy libraries late, to keep `--help` quick."""

import atexit
import gc
import sys
import warnings
from typing import Annotated

import typer

from somebus_sim import __version__
from somebus_sim.cli.batch import advice, jobs, service, training
from somebus_sim.cli.shared import terminal
from somebus_sim.cli.shared.flags import with_flags
from somebus_sim.cli.shared.groups import command_group
from somebus_sim.cli.simulator import calibration, collectives, networks, simulation, study
from somebus_sim.cli.surrogates import decisions, search, tables
from somebus_sim.support.errors import (
    InputError,
    SomebusWarning,
    record_warning,
    recording_warnings,
)

advice_app = command_group(
    "advise",
    "Say what to request, and where to submit.",
    {
        "Choose what to request": (advice.limit, advice.memory, advice.size, advice.scaling),
        "Choose where to submit": (advice.where,),
    },
)
jobs_app = command_group(
    "jobs",
    "Predict batch jobs from a scheduler's log.",
    {
        "Get and check a log": (jobs.export, jobs.inspect, jobs.example),
        "Predict start and finish times": (
            training.train,
            jobs.predict,
            training.evaluate,
            training.tune,
        ),
        "Get more out of the cluster": (advice_app, service.usage, jobs.replay),
        "Follow a live Slurm cluster": (service.serve, service.status, service.check),
    },
)
app = command_group(
    "somebus",
    "Predict how parallel computers perform, by simulation and machine learning.",
    {
        "Simulate an interconnect": (
            simulation.simulate,
            simulation.analyze,
            simulation.sweep,
            networks.curves,
            collectives.collective,
            networks.trace,
        ),
        "Predict a real machine": (calibration.calibrate, study.validate),
        "Learn from a table of runs": (
            tables.train,
            decisions.predict,
            tables.compare,
            tables.tune,
        ),
        "Choose a design": (
            decisions.explore,
            decisions.suggest,
            search.optimize,
            decisions.propose,
            decisions.learn,
        ),
        "Predict batch jobs": (jobs_app,),
        "Repeat and check the research": (study.reproduce, tables.pretrain),
    },
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)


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
    with warnings.catch_warnings(), recording_warnings(with_flags):
        warnings.simplefilter("always", SomebusWarning)
        warnings.showwarning = _show_warning
        try:
            app(arguments, prog_name="somebus")
        except InputError as error:
            _tell("error", error)
            sys.exit(2)
        except OSError as error:
            _tell("error", error)
            sys.exit(1)


def _show_warning(message: Warning | str, *_: object, **__: object) -> None:
    record_warning(str(message))  # it may be another library's, which the report lacks so far
    _tell("warning", message)


def _tell(kind: str, message: object) -> None:
    terminal.tell(f"{kind}: {with_flags(str(message))}")
