"""Read the `#SBATCH` lines of a batch script, by sbatch's own rules."""

import difflib
import re
import shlex
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

from somebus_sim.support.errors import InputError, warn

_WITH_VALUE = """
    account acctg-freq array batch bb bbf begin chdir cluster-constraint clusters comment
    constraint container container-id core-spec cores-per-socket cpu-freq cpus-per-gpu cpus-per-task
    deadline delay-boot dependency distribution error exclude export export-file extra
    extra-node-info gid gpu-bind gpu-freq gpus gpus-per-node gpus-per-socket gpus-per-task gres
    gres-flags hint input job-name licenses mail-type mail-user mcs-label mem mem-bind mem-per-cpu
    mem-per-gpu mincpus network nodefile nodelist nodes ntasks ntasks-per-core ntasks-per-gpu
    ntasks-per-node ntasks-per-socket open-mode output partition power prefer priority profile qos
    reservation segment signal sockets-per-node switches tasks-per-node thread-spec threads-per-core
    time time-min tmp tres-bind tres-per-task uid wait-all-nodes wckey wrap"""
# These stand alone, or take a value only after an equals sign.
_FLAGS = """contiguous exclusive get-user-env hold ignore-pbs kill-on-invalid-dep nice no-kill
    no-requeue oom-kill-step overcommit oversubscribe parsable propagate quiet reboot requeue
    spread-job stepmgr test-only use-min-nodes verbose wait"""
_TAKES_VALUE = dict.fromkeys(_WITH_VALUE.split(), True) | dict.fromkeys(_FLAGS.split(), False)
_LETTERS = """a=array A=account b=begin B=extra-node-info c=cpus-per-task C=constraint d=dependency
    D=chdir e=error F=nodefile G=gpus H=hold i=input J=job-name k=no-kill L=licenses m=distribution
    M=clusters n=ntasks N=nodes o=output O=overcommit p=partition q=qos Q=quiet s=oversubscribe
    S=core-spec t=time v=verbose w=nodelist W=wait x=exclude"""
_SHORT = dict(pair.split("=") for pair in _LETTERS.split())
_VARIABLES = {
    **{"SBATCH_TIMELIMIT": "time", "SBATCH_MEM_PER_NODE": "mem", "SBATCH_ARRAY_INX": "array"},
    **{
        "SBATCH_" + name.upper().replace("-", "_"): name
        for name in (
            *("account", "clusters", "constraint", "cpus-per-gpu", "exclusive", "gpus", "gres"),
            *("gpus-per-node", "gpus-per-task", "job-name", "mem-per-cpu", "mem-per-gpu"),
            *("partition", "qos", "reservation"),
        )
    },
}
MEMORY_OPTIONS = ("mem", "mem-per-cpu", "mem-per-gpu")
# These say where output goes and the like. They are not sent to the service.
_IDLE = {"chdir", "comment", "error", "export", "export-file", "input", "mail-type", "mail-user"}
_IDLE |= {"open-mode", "output", "wrap"}
_MAIL_TYPES = (
    r"none|begin|end|fail|requeue|all|invalid_depend|stage_out|array_tasks|time_limit(_[985]0)?"
)
_LARGEST = 4 * 2**20  # Slurm's own limit on a script


def script_options(path: Path, environment: Mapping[str, str]) -> dict[str, str]:
    """Return the options that `sbatch` would use, by their long names. A flag's value is empty."""
    try:
        with path.open("rb") as file:
            text = file.read(_LARGEST).decode(errors="replace")
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    if not text.startswith("#!"):
        raise InputError(
            f"sbatch refuses {path}: its first line must start with #!, as in #!/bin/sh"
        )
    if "\r\n" in text:
        raise InputError(f"sbatch refuses {path}: it has DOS line breaks; run dos2unix on it")
    options = {"job-name": path.name} | dict(_options(_words(text, path)))
    for kind in options.get("mail-type", "none").split(","):
        if not re.fullmatch(_MAIL_TYPES, kind, re.IGNORECASE):
            raise InputError(
                f"sbatch refuses {path}: --mail-type has no {kind[:40]!r}; try END or FAIL"
            )
    stated = {name: environment[key] for key, name in _VARIABLES.items() if key in environment}
    outranked = MEMORY_OPTIONS if {*stated} & {*MEMORY_OPTIONS} else ()
    return {
        key: value for key, value in options.items() if key not in (*outranked, *_IDLE)
    } | stated


def _words(text: str, path: Path) -> Iterator[tuple[str, str]]:
    """Yield each word of the directives, after the place where it stands."""
    is_header = True
    for number, line in enumerate(text.split("\n"), 1):
        where = f"{path}, line {number}"
        if line.startswith(("#SBATCH", "#SLURM")) and is_header:
            try:
                words = shlex.split(re.sub("^#(SBATCH|SLURM)", "", line), comments=True)
            except ValueError:
                raise InputError(f"{where} has a quotation mark that is not closed") from None
            yield from ((where, word) for word in words)
        elif line.lstrip().startswith("#SBATCH"):
            cause = "it is indented" if is_header else "it comes after the first command"
            warn(f"sbatch ignores {where}, because {cause}")
        elif line.startswith(("#PBS", "#BSUB")) and is_header:
            warn(
                f"sbatch may also read {where}, which is for another scheduler; this check does not"
            )
        elif line.strip() and not line.lstrip().startswith("#"):
            is_header = False


def _options(placed: Iterable[tuple[str, str]]) -> Iterator[tuple[str, str]]:
    words = iter(placed)
    for where, word in words:
        if word.lower() in ("hetjob", "packjob"):
            raise InputError(f"{where}: a heterogeneous job cannot be checked")
        if not word.startswith("-") or len(word) == 1:
            raise InputError(f"sbatch refuses {where}: {word[:40]!r} is not an option")
        value: str | None
        if word.startswith("--"):
            start, equals, value = word[2:].partition("=")
            if (name := _long_name(start, where)) is None:
                continue
            value = value if equals else None
        else:
            while word[1:2] in ("H", "O", "Q", "s", "v", "W") and word[2:]:  # as in -Ht5
                yield _SHORT[word[1]], ""
                word = "-" + word[2:]
            if (name := _SHORT.get(word[1])) is None:
                raise InputError(f"sbatch refuses {where}: it has no option {word[:2]}")
            value = word[2:] or None
        if value is None and _TAKES_VALUE[name] and (value := next(words, ("", None))[1]) is None:
            raise InputError(f"sbatch refuses {where}: {word} needs a value")
        yield "ntasks-per-node" if name == "tasks-per-node" else name, value or ""


def _long_name(start: str, where: str) -> str | None:
    """Return the option that begins so. A site's plugins may add options, so one may be unknown."""
    names = [start] if start in _TAKES_VALUE else [n for n in _TAKES_VALUE if n.startswith(start)]
    if len(names) > 1:
        raise InputError(f"sbatch refuses {where}: --{start} could be --{' or --'.join(names[:4])}")
    if not names and (near := difflib.get_close_matches(start[:40], _TAKES_VALUE, 1, 0.85)):
        raise InputError(f"sbatch refuses {where}: there is no --{start[:40]}; try --{near[0]}")
    if not names:
        warn(f"{where}: sbatch refuses --{start[:40]}, unless a plugin of this site adds it")
    return names[0] if names else None
