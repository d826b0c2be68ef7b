"""`somebus jobs inspect`, `predict` and `example`."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from somebus_sim import jobs as job_logs
from somebus_sim.cli import logs as log_options
from somebus_sim.cli import terminal
from somebus_sim.cli.logs import Cluster, Columns, Logs, MachineSize, Timezone, read
from somebus_sim.cli.options import Encoding, Json, Seed
from somebus_sim.support.errors import InputError, counted


def inspect(
    logs: Logs,
    out: Annotated[Path | None, Option(help="Write the job table to this CSV file.")] = None,
    columns: Columns = None,
    timezone: Timezone = None,
    machine_size: MachineSize = None,
    cluster: Cluster = None,
    encoding: Encoding = None,
    as_json: Json = False,
) -> None:
    """Say what a log holds, and what was left out and why."""
    from somebus_sim.support.outputs import claim, csv_text, write_files

    log = read(logs, columns, timezone, machine_size, cluster, encoding)
    if out is not None:
        with claim(out, inputs=log.files):
            write_files({out: csv_text(log.jobs)})
    found = job_logs.inspect_log(log)
    if as_json:
        terminal.say_json(found)
        return
    known = {name: f"{share:.0%}" for name, share in found["known_share"].items()}
    lines = [
        f"{counted(found['jobs'], 'job')} of {counted(found['users'], 'user')} in "
        f"{counted(found['files'], 'file')}",
        f"From {found['first_submit']} to {found['last_event']}, {found['timezone']}",
        *(
            f"Cluster {each['name'] or '(no name)'}: {counted(each['jobs'], 'job')}, "
            f"{counted(each['processors'], 'processor')} (from the {each['processors_from']})"
            for each in found["clusters"]
        ),
        f"States: {_tally(found['states'])}",
        f"Scored: {found['scored']:,}. Not scored: {_tally(found['not_scored']) or 'none'}",
        f"Known: {_tally(known)}",
        *(
            f"{'Left out' if each['left_out'] else 'Kept'}: {each['count']:,} × {each['finding']} "
            f"({each['where']})"
            for each in found["findings"]
        ),
        *(f"Note: {text}" for text in found["limits"]),
    ]
    terminal.say("\n".join(lines))


def _tally(counts: dict[str, Any]) -> str:
    return ", ".join(f"{name or 'unknown'} {terminal.cell(n)}" for name, n in counts.items())


def predict(
    logs: Annotated[list[Path], Argument(metavar="LOG...", help="A current export.")],
    model: Annotated[Path, Option(help="A file from `somebus jobs train`.")],
    user: Annotated[str | None, Option(help="Whose new job it is, or whose jobs to list.")] = None,
    processors: log_options.Processors = None,
    time_limit: log_options.TimeLimit = None,
    partition: log_options.Partition = None,
    name: log_options.JobName = None,
    qos: Annotated[str | None, Option(help="Its quality of service.")] = None,
    account: Annotated[str | None, Option(help="Its account.")] = None,
    memory: Annotated[float | None, Option(help="Its memory in all, in megabytes.")] = None,
    gpus: Annotated[int | None, Option(help="Its GPUs.")] = None,
    now: log_options.Now = None,
    columns: Columns = None,
    timezone: Timezone = None,
    machine_size: MachineSize = None,
    cluster: Cluster = None,
    encoding: Encoding = None,
    as_json: Json = False,
) -> None:
    """Say when jobs will start and finish.

    With --processors or another part of a request it answers for that new job, and otherwise for
    each job that is pending or running.
    """
    stated: dict[str, Any] = {"processors": processors, "time_limit": time_limit, "name": name}
    stated |= {
        "partition": partition,
        "qos": qos,
        "account": account,
        "memory": memory,
        "gpus": gpus,
    }
    is_new = any(value is not None for value in stated.values())
    trained = job_logs.load_job_model(model)
    log = read(logs, columns, timezone, machine_size, cluster, encoding)
    if is_new and user is None and (log.jobs["user"] != "").any():
        raise InputError("a new job needs --user")
    request = job_logs.JobRequest(user=user or "", **stated) if is_new else None
    answers = job_logs.predict_jobs(trained, log, request, now=now)
    if user is not None:
        answers = answers[answers["user"] == user]
    if as_json:
        terminal.say_json(
            {"model": trained.name, "point": "median", "jobs": terminal.records(answers)}
        )
    elif answers.empty:
        terminal.say(f"No job{f' of {user}' if user else ''} is pending or running.")
    else:
        _say_answers(answers)


def _say_answers(answers: Any) -> None:
    def timed(job: dict[str, Any], name: str, spell: Any) -> str:
        middle, low, high = (job[name + suffix] for suffix in ("", "_low", "_high"))
        if middle is None:
            return "–"
        return spell(middle) + (f" ({spell(low)} to {spell(high)})" if low != high else "")

    def clock(text: str) -> str:
        return text[5 if text[:4] == str(answers["now"].iloc[0].year) else 0 : 16].replace("T", " ")

    if answers["cluster"].nunique() > 1:
        answers = answers.assign(job_id=answers["cluster"] + ":" + answers["job_id"])

    ranges = ", with 90% ranges" if answers["run_low"].notna().any() else ""
    terminal.say(f"As of {answers['now'].iloc[0]:%Y-%m-%d %H:%M %Z}. Medians{ranges}.")
    terminal.say_table(
        [
            "Job",
            "User",
            "Name",
            "Partition",
            "CPUs",
            "Limit",
            "State",
            "Start",
            "Finish",
            "Run time",
        ],
        (
            [
                *(job[key][:32] for key in ("job_id", "user", "name", "partition")),
                "–" if job["processors"] is None else f"{job['processors']:.0f}",
                terminal.duration(job["time_limit"]),
                job["state"] + (f", {job['note']}" if job["note"] else ""),
                *(timed(job, moment, clock) for moment in ("start", "finish")),
                timed(job, "run", terminal.duration),
            ]
            for job in terminal.records(answers)
        ),
        text_columns=10,
    )


def example(
    out: Annotated[
        Path, Option(help="The file: SWF if it ends in .swf, else a sacct export.")
    ] = Path("example.log"),
    jobs: Annotated[int, Option(help="How many jobs.")] = 5000,
    seed: Seed = 0,
) -> None:
    """Write a synthetic log to try the other commands on."""
    from somebus_sim.jobs.logs.formats.writing import log_bytes
    from somebus_sim.support.outputs import claim, write_files

    with claim(out):
        write_files({out: log_bytes(job_logs.example_log(jobs, seed=seed), out.name)})
    terminal.say(f"Wrote a synthetic log to {out}")
