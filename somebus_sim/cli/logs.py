"""The arguments of every command that reads a scheduler's log."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from somebus_sim import jobs as job_logs

Logs = Annotated[
    list[Path], Argument(metavar="LOG...", help="SWF, sacct or PBS files, or folders.")
]
Columns = Annotated[
    str | None, Option(help="The fields of a sacct export without a header, or xdmod.")
]
Timezone = Annotated[str | None, Option(help="The zone of the log's clock, such as Europe/Oslo.")]
MachineSize = Annotated[
    int | None, Option(help="The machine's processors.", show_default="the header, or peak use")
]
Cluster = Annotated[str | None, Option(help="Keep only this cluster's jobs.")]
Loss = Annotated[
    str, Option(help="For the networks: log-absolute, log-squared or squared-seconds.")
]
Optimizer = Annotated[str, Option(help="For the networks: adam, sgd or lm.")]

Now = Annotated[
    str | None,
    Option(help="A time such as 2025-01-31T09:30, or now.", show_default="the log's last event"),
]
Processors = Annotated[int | None, Option(help="The processors that the new job asks for.")]
TimeLimit = Annotated[
    str | None,
    Option("--time-limit", "--limit", help="Its time limit: 2:00:00, 1-00:00:00, 90m, or seconds."),
]
Partition = Annotated[str | None, Option(help="Its partition or queue.")]
JobName = Annotated[str | None, Option(help="Its job name or executable.")]


def read(
    logs: list[Path],
    columns: str | None,
    timezone: str | None,
    machine_size: int | None,
    cluster: str | None,
    encoding: str | None,
) -> "job_logs.JobLog":
    return job_logs.read_log(
        logs,
        columns=columns,
        timezone=timezone,
        machine_size=machine_size,
        cluster=cluster,
        encoding=encoding,
    )
