"""`somebus jobs replay`."""

from pathlib import Path
from typing import Annotated

from typer import Option

from somebus_sim import jobs as job_logs
from somebus_sim.cli import terminal
from somebus_sim.cli.logs import Cluster, Columns, Logs, MachineSize, Timezone, read
from somebus_sim.cli.options import Encoding, Json, Seed, Workers, comma_list


def replay(
    logs: Logs,
    estimates: Annotated[
        str, Option(help="request, exact, last2 or auto; or a comma list.")
    ] = "request",
    backfill: Annotated[str, Option(help="none, fcfs or shortest; or a comma list.")] = "fcfs",
    out: Annotated[Path | None, Option(help="A folder for a report and its tables.")] = None,
    columns: Columns = None,
    timezone: Timezone = None,
    machine_size: MachineSize = None,
    cluster: Cluster = None,
    encoding: Encoding = None,
    seed: Seed = 0,
    workers: Workers = None,
    as_json: Json = False,
) -> None:
    """Schedule a log's jobs again, under other policies or on another size of machine."""
    log = read(logs, columns, timezone, None, cluster, encoding)
    with terminal.progress_bars() as progress:
        found = job_logs.replay_jobs(
            log,
            comma_list(estimates),
            comma_list(backfill),
            machine_size=machine_size,
            out=out,
            seed=seed,
            workers=workers,
            progress=progress,
        )
    if as_json:
        tables = {"policies": found.metrics, "by_size": found.by_size, "by_user": found.by_user}
        rows = {name: terminal.records(table) for name, table in tables.items()}
        about = {"machine_size": found.machine_size, "adjusted": found.adjusted, "seed": seed}
        terminal.say_json(rows["policies"][0] | about | rows)
        return
    from somebus_sim.jobs.replay.page import readable

    terminal.say_frame(readable(found.metrics))
    lines = [f"\n{len(found.waits):,} jobs on {found.machine_size:,} processors"]
    lines += [f"{count:,} × {rule}" for rule, count in found.adjusted.items() if count]
    terminal.say("\n".join(lines + ([f"Report: {out / 'report.html'}"] if out else [])))
