"""`somebus optimize`."""

import signal
from pathlib import Path
from typing import Annotated

from typer import Option

from somebus_sim import experiments
from somebus_sim.cli import terminal
from somebus_sim.cli.commands import Answer, command, whole_number
from somebus_sim.cli.decisions import choices_of, split_aims
from somebus_sim.cli.options import Folder, Values, option, stated
from somebus_sim.support.errors import CommaList, InputError, counted

_SET = "NAME=VALUES: a value, a list 1,2,4, or a range 0.1:2.0, 1:8 or 1:1000:log. May be repeated."
_RUNNING = {
    "read": option(list[str], None, "NAME=PATTERN, whose group holds a result. May be repeated."),
    "success_status": option(str, None, "The exit statuses of a good run.", shown="0"),
    "success_text": option(str, None, "A pattern that a good run prints."),
    "failure_text": option(str, None, "A pattern that only a failed run prints."),
    "timeout": option(float, None, "Seconds after which a run is ended, and has failed."),
}


@command(running=_RUNNING, shared="encoding seed scheduler progress")
def optimize(
    running: Values,
    shared: Values,
    out: Folder,
    run: Annotated[
        str | None,
        Option(
            help="Your simulator's command, with {name} for each input.",
            show_default="our simulator",
        ),
    ] = None,
    settings: Annotated[list[str] | None, Option("--set", help=_SET)] = None,
    candidates: Annotated[
        Path | None, Option(help="In place of --set, a table of designs.")
    ] = None,
    minimize: Annotated[list[str] | None, Option(help="Results, inputs, or arithmetic.")] = None,
    maximize: Annotated[
        list[str] | None, Option(help="The same. With no aim, it learns all.")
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
    if (running := stated(running)) and run is None:
        raise InputError(f"--{next(iter(running)).replace('_', '-')} needs --run")
    if "success_status" in running:
        running["success_status"] = [*map(whole_number, CommaList.of(running["success_status"]))]
    before = signal.signal(signal.SIGTERM, signal.default_int_handler)  # as a scheduler sends
    try:
        found = experiments.optimize(
            None if run is None else experiments.Command(run, **running),
            ranges=choices_of({"settings": settings}),
            candidates=candidates,
            minimize=split_aims(minimize),
            maximize=split_aims(maximize),
            where=where or [],
            budget=budget,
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
        signal.signal(signal.SIGTERM, before)
    failed = int((found.runs["status"] != "ok").sum())
    lines = [terminal.frame(found.best_as_typed.iloc[:20, :12])] if len(found.best) else []
    lines.append(f"{counted(len(found.runs), 'run')}, of which {failed:,} failed")
    record = {"best": found.best, "runs": len(found.runs), "failed": failed, "out": out}
    return Answer(record, "\n".join(lines) + terminal.report(out))
