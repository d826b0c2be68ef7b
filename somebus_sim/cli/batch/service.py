"""`somebus jobs serve`, `status`, `check` and `usage`."""

import logging
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from somebus_sim import jobs
from somebus_sim.cli.batch.status_text import check_text, status_text
from somebus_sim.cli.shared import terminal
from somebus_sim.cli.shared.commands import Answer, command
from somebus_sim.cli.shared.flags import with_flags
from somebus_sim.cli.shared.options import LOG, Logs, Values
from somebus_sim.support.errors import CommaList

if TYPE_CHECKING:
    from somebus_sim.jobs import Usage

Server = Annotated[
    str | None, Option(help="The service's URL.", show_default="SOMEBUS_SERVER, or the site file")
]
_MOST_JOBS_SHOWN = 1000
_MOST_USAGE_ROWS = 10  # of each table; the report has them all
_NAME_WIDTH = 20  # of a job, in the table of changes


class _WithFlags(logging.Formatter):
    """Writes the service's log messages in the terms of the command line."""

    def format(self, record: logging.LogRecord) -> str:
        return with_flags(super().format(record))


@command(reading=LOG, shared="seed")
def serve(
    reading: Values,
    shared: Values,
    state: Annotated[Path, Option(help="The folder for the database and the model.")],
    host: Annotated[str, Option(help="The address to listen on.")] = "127.0.0.1",
    port: Annotated[int, Option(help="The port to listen on.")] = 8642,
    interval: Annotated[float, Option(help="The seconds between two polls of the cluster.")] = 30,
    timeout: Annotated[float, Option(help="The seconds that one call to Slurm may take.")] = 30,
    since: Annotated[str, Option(help="The history to fetch: 30d, or a date.")] = "90d",
    operators: Annotated[
        list[str] | None,
        Option("--operators", "--operator", help="A comma list of the users who see everything."),
    ] = None,
    proxy: Annotated[str, Option(help="A comma list of the reverse proxies' addresses.")] = "",
    proxy_header: Annotated[str, Option(help="Where they name the user.")] = "X-Forwarded-User",
    rate: Annotated[int, Option(help="The most requests a second from one user.")] = 100,
    demo: Annotated[
        Path | None, Option(metavar="LOG", help="Replay this log, with no login.")
    ] = None,
    now: Annotated[
        str | None,
        Option(help="The log's time at which the demo starts.", show_default="a busy one"),
    ] = None,
    speed: Annotated[float, Option(help="How many times as fast as the clock a demo runs.")] = 1,
    workers: Annotated[int, Option(help="The cores for retraining.")] = 1,
) -> Answer:
    """Follow this Slurm cluster, and answer its users' commands and browsers."""
    handler = logging.StreamHandler()
    handler.setFormatter(_WithFlags())
    logging.basicConfig(handlers=[handler])
    logging.getLogger("somebus").setLevel(logging.INFO)
    jobs.serve(
        state,
        host=host,
        port=port,
        interval=interval,
        timeout=timeout,
        since=since,
        proxy_header=proxy_header,
        rate=rate,
        demo=demo,
        now=now,
        speed=speed,
        workers=workers,
        operators=CommaList.of(",".join(operators or [])),
        proxies=CommaList.of(proxy),
        **shared,
        **reading,
    )
    return Answer({"state": state}, "The service has stopped.")


@command()
def status(
    job: Annotated[str | None, Option(metavar="ID", help="Only this job or array.")] = None,
    user: Annotated[str | None, Option(help="For an operator: only this user's jobs.")] = None,
    link: Annotated[bool, Option("--link", help="Print a link that logs a browser in.")] = False,
    server: Server = None,
) -> Answer:
    """Say when your jobs should start and end, and why they wait."""
    if link:
        url = jobs.page_link(server)
        return Answer({"link": url}, url)
    # JSON lists every job and the text only the first, so each makes its own request.
    return Answer(
        lambda: jobs.job_status(job, user=user, server=server),
        lambda: status_text(jobs.job_status(job, user=user, most=_MOST_JOBS_SHOWN, server=server)),
    )


@command()
def check(
    script: Annotated[Path, Argument(metavar="SCRIPT", help="A script for sbatch.")],
    risk: Annotated[str, Option(help="The risk of running out of time, or of memory.")] = "5%",
    user: Annotated[str | None, Option(help="For an operator: who would submit it.")] = None,
    server: Server = None,
) -> Answer:
    """Say whether a script could run, when, and what would finish it sooner. It submits nothing."""
    found = jobs.check_script(script, risk=risk, user=user, server=server)
    return Answer(found, check_text(found))


@command(reading=LOG)
def usage(
    reading: Values,
    logs: Logs,
    out: Annotated[Path | None, Option(help="A folder for a report and its tables.")] = None,
) -> Answer:
    """Show what jobs held and wasted, who wasted most, and what changes would free most."""
    found = jobs.job_usage(jobs.read_log(logs, **reading), out=out)
    record = vars(found) | {"waste": found.waste}
    return Answer(record, lambda: _usage_text(found) + terminal.report(out))


def _usage_text(found: "Usage") -> str:
    from somebus_sim.jobs.usage import tables

    shown = {}
    if tables.has_names(found.waste):
        ranking = found.waste.head(_MOST_USAGE_ROWS)
        shown[f"Who {found.wasted} most"] = tables.waste_table(ranking)
    for groups in (found.by_partition, found.by_account, found.by_user):
        if tables.has_names(groups):  # not every log has each of the three
            shown[f"By {groups.columns[0]}"] = tables.hours_table(groups.head(_MOST_USAGE_ROWS))
    parts = [terminal.summary(found.summary)]
    for title, table in shown.items():
        parts.append(f"{title}, in {found.unit}:\n{terminal.frame(table, tables.FRACTIONS)}")

    changes = [
        [row.user, terminal.cut(row.name, _NAME_WIDTH), row.change, f"{row.processor_hours:,.0f}"]
        for row in found.changes.itertuples()
    ]
    if changes:
        table = terminal.table(["User", "Job name", "Change", "Frees"], changes, 3)
        parts.append(f"What would free the most, in {found.unit}:\n{table}")
    parts += [terminal.wrapped(note) for note in found.notes if note not in found.summary["trust"]]
    return "\n\n".join(parts)
