"""Read the `#SBATCH` lines of a batch script.

Where `sbatch` can be asked, its own reading counts, and this one only warns of ignored lines.
"""

import difflib
import re
import shlex
from collections import deque
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from somebus_sim.support.errors import InputError, warn

MEMORY_OPTIONS = ("mem", "mem-per-cpu", "mem-per-gpu")  # a job may give only one of them

# sbatch's long options that need a value.
_WITH_VALUE = """
    account acctg-freq array batch bb bbf begin chdir cluster cluster-constraint clusters comment
    constraint container container-id core-spec cores-per-socket cpu-freq cpus-per-gpu cpus-per-task
    deadline delay-boot dependency distribution error exclude export export-file extra
    extra-node-info gid gpu-bind gpu-freq gpus gpus-per-node gpus-per-socket gpus-per-task gres
    gres-flags hint input job-name kill-on-invalid-dep licenses mail-type mail-user mcs-label mem
    mem-bind mem-per-cpu mem-per-gpu mincpus network nodefile nodelist nodes ntasks ntasks-per-core
    ntasks-per-gpu ntasks-per-node ntasks-per-socket open-mode output partition power prefer
    priority profile qos reservation resources segment signal sockets-per-node switches
    tasks-per-node thread-spec threads-per-core time time-min tmp tres-bind tres-per-task uid
    wait-all-nodes wckey wrap
"""
# These stand alone, or take a value only after an equals sign.
_WITHOUT_VALUE = """
    consolidate-segments contiguous exclusive get-user-env hold ignore-pbs nice no-kill no-requeue
    oom-kill-step overcommit oversubscribe parsable propagate quiet reboot requeue resv-ports
    spread-job spread-segments stepmgr test-only use-min-nodes verbose wait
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
    "SBATCH_HINT": "hint",
    "SBATCH_JOB_NAME": "job-name",
    "SBATCH_MEM_PER_CPU": "mem-per-cpu",
    "SBATCH_MEM_PER_GPU": "mem-per-gpu",
    "SBATCH_MEM_PER_NODE": "mem",
    "SBATCH_PARTITION": "partition",
    "SBATCH_QOS": "qos",
    "SBATCH_RESERVATION": "reservation",
    "SBATCH_THREADS_PER_CORE": "threads-per-core",
    "SBATCH_TIMELIMIT": "time",
    "SBATCH_TRES_PER_TASK": "tres-per-task",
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
    "test-only",
    "verbose",
    "wrap",
)
_OTHER_SPELLINGS = {"tasks-per-node": "ntasks-per-node", "cluster": "clusters"}
_UNKNOWN = "?"  # stands for the name of an option that sbatch lacks, whose value is a message
_NEXT_COMPONENT = ("hetjob", "packjob")
_LARGEST_SCRIPT = 4 * 2**20  # bytes, which is Slurm's own limit
_TYPO_SIMILARITY = 0.85  # an unknown option that is less like any known one may be a plugin's


class _Word(NamedTuple):
    """A word of a directive, and its file and line for messages."""

    text: str
    place: str


def read_script(path: Path) -> bytes:
    """Return a script's text, or raise `InputError` if it is no script that sbatch could take."""
    try:
        with path.open("rb") as file:
            text = file.read(_LARGEST_SCRIPT + 1)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    check_text(text, path)
    return text


def check_text(text: bytes, path: Path) -> None:
    """Raise `InputError` if a text is no script that sbatch could take."""
    if not text.startswith(b"#!"):
        raise InputError(
            f"sbatch refuses {path}: its first line must start with #!, as in #!/bin/sh"
        )
    if b"\r\n" in text:
        raise InputError(f"sbatch refuses {path}: it has DOS line breaks; run dos2unix on it")
    if len(text) > _LARGEST_SCRIPT:
        raise InputError(f"{path} is over 4 MB, which is Slurm's usual limit for a script")


def script_options(
    script: bytes, path: Path, environment: Mapping[str, str]
) -> list[dict[str, str]]:
    """Return the options that `sbatch` would use, by their long names. A flag's value is empty.

    There is one dictionary for each component of a heterogeneous job, and one for any other job.
    """
    components = [{"job-name": path.name}]
    for name, value in _options(deque(_directive_words(script.decode(errors="replace"), path))):
        if name in _NEXT_COMPONENT:
            components.append({})
        elif name == _UNKNOWN:
            warn(f"{value}, unless a plugin of this site adds it")
        else:
            components[-1][name] = value

    overrides = {name: environment[key] for key, name in _VARIABLES.items() if key in environment}
    if any(name in overrides for name in MEMORY_OPTIONS):  # one form overrides all three
        for options in components:
            for name in MEMORY_OPTIONS:
                options.pop(name, None)
    return [without_private(options) | overrides for options in components]


def command_options(line: str) -> dict[str, str]:
    """Return the options of a command line that accounting has kept, as far as they can be read.

    Accounting drops the quotation marks, so the reading ends at a value that has a space.
    """
    words = deque(_Word(text, "") for text in line.split()[1:])
    options = {}
    with suppress(InputError):
        for name, value in _options(words):
            if name in ("wrap", _UNKNOWN):
                break
            options[name] = value
    return options


def without_private(options: Mapping[str, str]) -> dict[str, str]:
    """Return only the options that the service needs to know."""
    return {name: value for name, value in options.items() if name not in _LEFT_OUT}


def _directive_words(text: str, path: Path) -> Iterator[_Word]:
    """Yield the words of the directives, and warn of the lines that sbatch treats otherwise."""
    is_header = True  # directives count only before the first command
    for number, line in enumerate(text.split("\n"), start=1):
        place = f"line {number} of {path}"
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
            warn(f"sbatch may also read {place}, which is for another scheduler")
        elif line.strip() and not line.lstrip().startswith("#"):
            is_header = False


def _options(words: deque[_Word]) -> Iterator[tuple[str, str]]:
    """Use up the words, and yield each option's long name and value."""
    while words:
        text, place = words.popleft()
        if text.lower() in _NEXT_COMPONENT:
            yield text.lower(), ""
            continue
        if not text.startswith("-") or text == "-":
            raise InputError(f"sbatch refuses {place}: {text[:40]!r} is not an option")

        if text.startswith("--"):
            prefix, equals_sign, value = text[2:].partition("=")
            has_value = bool(equals_sign)
            name = _long_name(prefix, place)
            if name is None:
                yield _UNKNOWN, f"sbatch refuses --{prefix[:40]} in {place}"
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
        yield _OTHER_SPELLINGS.get(name, name), value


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
    # In a short name, two swapped letters make a large difference.
    similar += [name for name in _NEEDS_VALUE if sorted(name) == sorted(shown)]
    if similar:
        raise InputError(f"sbatch refuses {place}: there is no --{shown}; try --{similar[0]}")
    return None
