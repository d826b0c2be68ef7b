"""Read the `#SBATCH` lines of a batch script, by sbatch's own rules."""

import difflib
import re
import shlex
from collections import deque
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from somebus_sim.jobs.sites.sbatch.options import MEMORY_OPTIONS
from somebus_sim.support.errors import InputError, warn

# sbatch's long options that need a value.
_WITH_VALUE = """
    account acctg-freq array batch bb bbf begin chdir cluster-constraint clusters comment
    constraint container container-id core-spec cores-per-socket cpu-freq cpus-per-gpu cpus-per-task
    deadline delay-boot dependency distribution error exclude export export-file extra
    extra-node-info gid gpu-bind gpu-freq gpus gpus-per-node gpus-per-socket gpus-per-task gres
    gres-flags hint input job-name licenses mail-type mail-user mcs-label mem mem-bind mem-per-cpu
    mem-per-gpu mincpus network nodefile nodelist nodes ntasks ntasks-per-core ntasks-per-gpu
    ntasks-per-node ntasks-per-socket open-mode output partition power prefer priority profile qos
    reservation segment signal sockets-per-node switches tasks-per-node thread-spec threads-per-core
    time time-min tmp tres-bind tres-per-task uid wait-all-nodes wckey wrap
"""
# These stand alone, or take a value only after an equals sign.
_WITHOUT_VALUE = """
    contiguous exclusive get-user-env hold ignore-pbs kill-on-invalid-dep nice no-kill no-requeue
    oom-kill-step overcommit oversubscribe parsable propagate quiet reboot requeue spread-job
    stepmgr test-only use-min-nodes verbose wait
"""
_NEEDS_VALUE = dict.fromkeys(_WITH_VALUE.split(), True)
_NEEDS_VALUE |= dict.fromkeys(_WITHOUT_VALUE.split(), False)
_SHORT_OPTIONS = {
    "a": "array",
    "A": "account",
    "b": "begin",
    "B": "extra-node-info",
    "c": "cpus-per-task",
    "C": "constraint",
    "d": "dependency",
    "D": "chdir",
    "e": "error",
    "F": "nodefile",
    "G": "gpus",
    "H": "hold",
    "i": "input",
    "J": "job-name",
    "k": "no-kill",
    "L": "licenses",
    "m": "distribution",
    "M": "clusters",
    "n": "ntasks",
    "N": "nodes",
    "o": "output",
    "O": "overcommit",
    "p": "partition",
    "q": "qos",
    "Q": "quiet",
    "s": "oversubscribe",
    "S": "core-spec",
    "t": "time",
    "v": "verbose",
    "w": "nodelist",
    "W": "wait",
    "x": "exclude",
}
_JOINABLE = "HOQsvW"  # another short option may follow these in the same word, as in -Ht5
# The environment variables that override a script's options.
_VARIABLES = {
    "SBATCH_ACCOUNT": "account",
    "SBATCH_ARRAY_INX": "array",
    "SBATCH_CLUSTERS": "clusters",
    "SBATCH_CONSTRAINT": "constraint",
    "SBATCH_CPUS_PER_GPU": "cpus-per-gpu",
    "SBATCH_EXCLUSIVE": "exclusive",
    "SBATCH_GPUS": "gpus",
    "SBATCH_GPUS_PER_NODE": "gpus-per-node",
    "SBATCH_GPUS_PER_TASK": "gpus-per-task",
    "SBATCH_GRES": "gres",
    "SBATCH_JOB_NAME": "job-name",
    "SBATCH_MEM_PER_CPU": "mem-per-cpu",
    "SBATCH_MEM_PER_GPU": "mem-per-gpu",
    "SBATCH_MEM_PER_NODE": "mem",
    "SBATCH_PARTITION": "partition",
    "SBATCH_QOS": "qos",
    "SBATCH_RESERVATION": "reservation",
    "SBATCH_TIMELIMIT": "time",
}
# These have no bearing on when a job runs, and may be private, so they are left out.
_LEFT_OUT = (
    "chdir",
    "comment",
    "error",
    "export",
    "export-file",
    "input",
    "mail-type",
    "mail-user",
    "open-mode",
    "output",
    "wrap",
)
_MAIL_TYPE = (
    r"none|begin|end|fail|requeue|all|invalid_depend|stage_out|array_tasks|time_limit(_[985]0)?"
)
_LARGEST_SCRIPT = 4 * 2**20  # bytes, which is Slurm's own limit
_TYPO_SIMILARITY = 0.85  # an unknown option that is less like any known one may be a plugin's


class _Word(NamedTuple):
    """A word of a directive, and its file and line for messages."""

    text: str
    place: str


def script_options(path: Path, environment: Mapping[str, str]) -> dict[str, str]:
    """Return the options that `sbatch` would use, by their long names. A flag's value is empty."""
    options = {"job-name": path.name}
    options.update(_options(deque(_directive_words(_read(path), path))))
    for mail_type in options.get("mail-type", "none").split(","):
        if not re.fullmatch(_MAIL_TYPE, mail_type, re.IGNORECASE):
            raise InputError(
                f"sbatch refuses {path}: --mail-type has no {mail_type[:40]!r}; try END or FAIL"
            )

    overrides = {name: environment[key] for key, name in _VARIABLES.items() if key in environment}
    dropped = set(_LEFT_OUT)
    if any(name in overrides for name in MEMORY_OPTIONS):  # one form overrides all three
        dropped.update(MEMORY_OPTIONS)
    return {name: value for name, value in options.items() if name not in dropped} | overrides


def _read(path: Path) -> str:
    try:
        with path.open("rb") as file:
            text = file.read(_LARGEST_SCRIPT).decode(errors="replace")
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    if not text.startswith("#!"):
        raise InputError(
            f"sbatch refuses {path}: its first line must start with #!, as in #!/bin/sh"
        )
    if "\r\n" in text:
        raise InputError(f"sbatch refuses {path}: it has DOS line breaks; run dos2unix on it")
    return text


def _directive_words(text: str, path: Path) -> Iterator[_Word]:
    """Yield the words of the directives, and warn of the lines that sbatch treats otherwise."""
    is_header = True  # directives count only before the first command
    for number, line in enumerate(text.split("\n"), start=1):
        place = f"{path}, line {number}"
        if is_header and line.startswith(("#SBATCH", "#SLURM")):
            try:
                words = shlex.split(re.sub("^#(SBATCH|SLURM)", "", line), comments=True)
            except ValueError:
                raise InputError(f"{place} has a quotation mark that is not closed") from None
            for word in words:
                yield _Word(word, place)
        elif line.lstrip().startswith("#SBATCH"):
            cause = "it is indented" if is_header else "it comes after the first command"
            warn(f"sbatch ignores {place}, because {cause}")
        elif is_header and line.startswith(("#PBS", "#BSUB")):
            warn(
                f"sbatch may also read {place}, which is for another scheduler; this check does not"
            )
        elif line.strip() and not line.lstrip().startswith("#"):
            is_header = False


def _options(words: deque[_Word]) -> Iterator[tuple[str, str]]:
    """Use up the words, and yield each option's long name and value."""
    while words:
        text, place = words.popleft()
        if text.lower() in ("hetjob", "packjob"):
            raise InputError(f"{place}: a heterogeneous job cannot be checked")
        if not text.startswith("-") or text == "-":
            raise InputError(f"sbatch refuses {place}: {text[:40]!r} is not an option")

        if text.startswith("--"):
            prefix, equals_sign, value = text[2:].partition("=")
            has_value = bool(equals_sign)
            name = _long_name(prefix, place)
            if name is None:
                continue
        else:
            letter = text[1]
            value = text[2:]
            if letter not in _SHORT_OPTIONS:
                raise InputError(f"sbatch refuses {place}: it has no option -{letter}")
            if letter in _JOINABLE and value:
                words.appendleft(_Word(f"-{value}", place))
                value = ""
            has_value = bool(value)
            name = _SHORT_OPTIONS[letter]

        if _NEEDS_VALUE[name] and not has_value:
            if not words:
                raise InputError(f"sbatch refuses {place}: {text} needs a value")
            value = words.popleft().text
        if name == "tasks-per-node":  # an old spelling
            name = "ntasks-per-node"
        yield name, value


def _long_name(prefix: str, place: str) -> str | None:
    """Return the option that begins so, or `None` for one that a site's plugin may have added."""
    if prefix in _NEEDS_VALUE:
        return prefix
    names = [name for name in _NEEDS_VALUE if name.startswith(prefix)]
    if len(names) == 1:
        return names[0]
    if names:
        raise InputError(
            f"sbatch refuses {place}: --{prefix} could be --{' or --'.join(names[:4])}"
        )
    shown = prefix[:40]
    similar = difflib.get_close_matches(shown, _NEEDS_VALUE, n=1, cutoff=_TYPO_SIMILARITY)
    if similar:
        raise InputError(f"sbatch refuses {place}: there is no --{shown}; try --{similar[0]}")
    warn(f"{place}: sbatch refuses --{shown}, unless a plugin of this site adds it")
    return None
