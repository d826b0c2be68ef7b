"""`somebus optimize`."""

import signal
from pathlib import Path
from typing import Annotated

from typer import Option

from somebus_sim import experiments
from somebus_sim.cli.shared import terminal
from somebus_sim.cli.shared.commands import Answer, command, whole_number
from somebus_sim.cli.shared.options import Folder, Values, option, stated
from somebus_sim.cli.surrogates.decisions import SET_HELP, choices_of
from somebus_sim.cli.surrogates.terms import PRIOR, prior_arguments
from somebus_sim.support.commas import split_terms
from somebus_sim.support.errors import CommaList, InputError, counted

# So much of the best designs is printed. The file best.csv has it all.
_ROWS_SHOWN = 20
_COLUMNS_SHOWN = 12
_RUNNING = {
    "read": option(list[str], None, "NAME=PATTERN, whose group holds a result. May be repeated."),
    "success_status": option(str, None, "The exit statuses of a good run.", shown="0"),
    "success_text": option(str, None, "A pattern that a good run prints."),
    "failure_text": option(str, None, "A pattern that only a failed run prints."),
    "timeout": option(float, None, "Seconds after which a run is ended, and has failed."),
}
_PRIOR = PRIOR | {
    "prior": option(
        list[str],
        None,
        "A cheap estimate to start from: theory, simulator, a model file, a formula, or a column "
        "of --candidates. Or RESULT=FORMULA, which may be repeated.",
    ),
    "prior_run": option(
        str, None, "In place of --prior, a cheap simulator's command, as for --run."
    ),
    "screen": option(int, 60, "How many designs a slow prior is asked about before the first run."),
}


@command(running=_RUNNING, prior=_PRIOR, shared="encoding seed scheduler progress")
def optimize(
    running: Values,
    prior: Values,
    shared: Values,
    out: Folder,
    run: Annotated[
        str | None,
        Option(
            help="Your simulator's command, with {name} for each input.",
            show_default="our simulator",
        ),
    ] = None,
    booksim: Annotated[
        Path | None,
        Option(help="A BookSim2 file for our simulator, or for --prior. --set may name its keys."),
    ] = None,
    machine: Annotated[
        str | None,
        Option(help="In place of --run, a machine whose keys and collective --set changes."),
    ] = None,
    trace: Annotated[
        Path | None, Option(help="With --machine, a trace to time in place of a collective.")
    ] = None,
    settings: Annotated[list[str] | None, Option("--set", help=SET_HELP)] = None,
    candidates: Annotated[
        Path | None, Option(help="In place of --set, a table of designs.")
    ] = None,
    minimize: Annotated[list[str] | None, Option(help="Results, inputs, or arithmetic.")] = None,
    maximize: Annotated[
        list[str] | None, Option(help="The same. Without objectives, it learns all.")
    ] = None,
    where: Annotated[list[str] | None, Option(help="A constraint, as in 'latency<60'.")] = None,
    budget: Annotated[int, Option(help="How many runs to make in all.")] = 40,
    start: Annotated[Path | None, Option(help="A table of earlier runs to learn from.")] = None,
    noisy: Annotated[
        bool, Option("--noisy", help="A design's results vary from run to run.")
    ] = False,
    workers: Annotated[int, Option(help="How many runs go at once.")] = 1,
) -> Answer:
    """Search for the best designs by running a simulator. The same command resumes."""
    simulator = _command(run, stated(running))
    shared |= prior_arguments(prior) | {"screen": prior["screen"]}
    if prior["prior_run"] is not None:
        if shared["prior"] is not None:
            raise InputError("give --prior or --prior-run, not both")
        shared["prior"] = _command(prior["prior_run"], stated(running))
    # A batch system stops a job with SIGTERM, which should act as Ctrl-C does.
    earlier_handler = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        found = experiments.optimize(
            simulator,
            booksim=booksim,
            ranges=choices_of({"settings": settings}),
            candidates=candidates,
            minimize=split_terms(minimize),
            maximize=split_terms(maximize),
            where=where or [],
            budget=budget,
            machine=machine,
            trace=trace,
            start=start,
            noisy=noisy,
            out=out,
            workers=workers,
            **shared,
        )
    except KeyboardInterrupt:
        terminal.tell("Stopped. The finished runs are kept, and the same command resumes.")
        raise
    finally:
        signal.signal(signal.SIGTERM, earlier_handler)

    failed = int((found.runs["status"] != "ok").sum())
    lines = []
    if len(found.best):
        lines.append(terminal.frame(found.best_as_typed.iloc[:_ROWS_SHOWN, :_COLUMNS_SHOWN]))
    lines.append(f"{counted(len(found.runs), 'run')}, of which {failed:,} failed")
    record = {"best": found.best, "runs": len(found.runs), "failed": failed, "out": out}
    return Answer(record, "\n".join(lines) + terminal.report(out))


def _command(line: str | None, options: Values) -> "experiments.Command | None":
    """Return the user's simulator, or `None` for ours."""
    if line is None:
        if options:
            flag = next(iter(options)).replace("_", "-")
            raise InputError(f"--{flag} needs --run")
        return None
    if "success_status" in options:
        statuses = CommaList.of(options["success_status"])
        options["success_status"] = [whole_number(status) for status in statuses]
    return experiments.Command(line, **options)
