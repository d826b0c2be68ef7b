"""Run Slurm's own commands, in a way that no environment variable or job name can upset."""

import os
import re
import secrets
import subprocess
from collections.abc import Sequence
from contextvars import ContextVar

from somebus_sim.support.errors import InputError

Record = dict[str, str]
PATIENCE = ContextVar("patience", default=900.0)  # the seconds that this thread waits for a command
_SETTINGS = {"SLURM_TIME_FORMAT": "%s", "SLURM_BITSTR_LEN": "0", "TZ": "UTC", "LC_ALL": "C"}
CONFIGURATION = {
    "config.txt": "scontrol show config",
    "partitions.txt": "scontrol --all --oneliner show partitions",
    "nodes.txt": "scontrol --all --oneliner show nodes",
    "qos.psv": "sacctmgr -P show qos",
    "associations.psv": "sacctmgr -P show associations format=Cluster,Account,User,Partition,Share,"
    "Priority,GrpJobs,GrpTRES,GrpSubmit,GrpWall,GrpTRESMins,MaxJobs,MaxTRES,MaxTRESPerNode,"
    # These are the default fields, and then the one that shows how accounts are nested.
    "MaxSubmit,MaxWall,MaxTRESMins,QOS,DefaultQOS,GrpTRESRunMins,ParentName",
}


def run(*command: str, settings: dict[str, str] | None = None) -> str:
    """Return a command's output, or raise `InputError` with its complaint."""
    # Such variables act as options, and could filter or reformat the output.
    own = ("SACCT_", "SQUEUE_", "SCONTROL_", "SLURM_TIME_FORMAT", "SLURM_JSON", "SLURM_CLUSTERS")
    environment = {key: value for key, value in os.environ.items() if not key.startswith(own)}
    try:
        done = subprocess.run(
            command,
            env=environment | (settings or {}),
            stdin=subprocess.DEVNULL,
            capture_output=True,
            encoding="utf-8",
            errors="replace",
            timeout=PATIENCE.get(),
        )
    except FileNotFoundError:
        raise InputError(f"{command[0]} is not installed; run this on a Slurm cluster") from None
    except subprocess.TimeoutExpired:
        raise InputError(f"{command[0]} gave no answer in {PATIENCE.get():g} seconds") from None
    # sacct reports a failed query, and may still exit with 0.
    if done.returncode or re.search("error: .*(database|slurmdbd|Too wide)", done.stderr, re.I):
        complaint = (done.stderr or done.stdout).strip()[-400:]
        raise InputError(f"{command[0]} failed: {complaint or f'exit status {done.returncode}'}")
    return done.stdout


def sacct(fields: Sequence[str], *options: str) -> list[Record]:
    """Return the accounting records of jobs and their steps. Times are Unix times."""
    mark = _mark()
    fixed = ("--allusers", "--duplicates", "--noheader", "--noconvert", "--parsable")
    stated = f"--delimiter={mark}", f"--format={','.join(fields)}"
    return _records(run("sacct", *fixed, *stated, *options, settings=_SETTINGS), fields, mark)


def squeue(fields: Sequence[str], *options: str) -> list[Record]:
    """Return a record for each job and array task that waits or runs."""
    mark = _mark()
    stated = "--Format=" + ",".join(f"{field}:{mark}" for field in fields)
    output = run("squeue", "--all", "--array", "--noheader", stated, *options, settings=_SETTINGS)
    return _records(output, fields, mark)


def _mark() -> str:
    """Return a separator that no job's name holds, since nobody could know it beforehand."""
    return f"^{secrets.token_hex(6)}^"


def _records(output: str, fields: Sequence[str], mark: str) -> list[Record]:
    *cells, rest = output.split(mark)
    if len(cells) % len(fields) or rest.strip():
        raise InputError(f"Slurm's answer lacks the fields that were asked for: {output[:80]!r}")
    values = map(str.strip, cells)
    return [dict(zip(fields, values, strict=False)) for _ in range(len(cells) // len(fields))]


def configuration() -> list[str]:
    """Return the text of each file in `CONFIGURATION`."""
    return [run(*command.split()) for command in CONFIGURATION.values()]


def hides_other_users() -> bool:
    """Say whether the site's `PrivateData` keeps other users' jobs from this user."""
    if os.geteuid() == 0:
        return False
    settings = run("scontrol", "show", "config") + run("sacctmgr", "show", "config")
    if not re.search(r"^PrivateData\s*=.*jobs", settings, re.MULTILINE):
        return False
    level = run("sacctmgr", "-nP", "show", "user", user_name(), "format=AdminLevel")
    return level.strip() not in ("Operator", "Administrator")


def user_name() -> str:
    """Return the name under which Slurm knows this process."""
    import pwd  # which Windows lacks

    return pwd.getpwuid(os.geteuid()).pw_name
