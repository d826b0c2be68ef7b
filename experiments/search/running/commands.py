"""Run a user's simulator as a command, and read its results from what it prints."""

import os
import re
import shlex
import shutil
import signal
import tempfile
from collections import deque
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

import pandas as pd

from somebus_sim.experiments.search.running.evaluators import Evaluator, Outcome
from somebus_sim.experiments.search.running.files import Watch, digests, possible_files
from somebus_sim.experiments.search.running.printed import as_displayed, matched_value, results_in
from somebus_sim.experiments.search.running.processes import run_program
from somebus_sim.experiments.search.spaces.spellings import Design
from somebus_sim.support.errors import InputError, check_number, name_list

ERRORS_HEADING = "\n--- standard error ---\n"
_PLACEHOLDER = re.compile(r"\{\{|\}\}|\{([\w.-]+)\}")  # a doubled brace, or a name in braces
_SHELL_WORDS = {"|", "||", "&&", ";", ">", ">>", "<", "2>", "2>&1", "&"}
# Of a very long output, so many bytes from each end are searched for results, and stored.
_BYTES_READ = 32_000_000
_BYTES_KEPT = 1_000_000


@dataclass(frozen=True)
class Command(Evaluator):
    """A simulator that `optimize` runs once for each design, without a shell.

    Attributes:
        line: The program and its arguments, in which `{name}` stands for an input's value, `{run}`
            for the run's number and `{seed}` for a seed of its own. `{{` stands for a brace.
        read: For each result, a regular expression whose group holds the number, as a dict or as
            texts such as `"latency=Latency = (\\S+)"`. The last match counts. Without any, the
            output is read as JSON, or as `name=value` pairs.
        success_status: The exit statuses of a good run. By default only 0 is.
        success_text, failure_text: Regular expressions that a good run's output must match, and
            must not.
        timeout: The seconds after which a run is ended, and has failed.
    """

    line: str
    read: Mapping[str, str] | str | Iterable[str] = ()
    success_status: Collection[int] | None = None
    success_text: str | None = None
    failure_text: str | None = None
    timeout: float | None = None

    takes_text = True

    def __post_init__(self) -> None:
        object.__setattr__(self, "read", _patterns_by_name(self.read))
        for pattern in (self.success_text, self.failure_text):
            if pattern:
                _compiled(pattern)
        if self.timeout is not None:
            check_number("the timeout", self.timeout, 0.01, 10**6)
        if not self._words:
            raise InputError("the command is empty")
        shell_words = _SHELL_WORDS.intersection(self._words)
        if shell_words:
            raise InputError(
                f"the command runs without a shell, so {min(shell_words)} cannot work; put it in a "
                f"script"
            )

    @property
    def _patterns(self) -> dict[str, str]:
        return dict(self.read)  # type: ignore[arg-type]

    @property
    def _words(self) -> list[str]:
        try:
            return shlex.split(self.line)
        except ValueError:
            raise InputError("the command has a quotation mark that is not closed") from None

    def check(self, inputs: Collection[str], is_local: bool, needs_all: bool = True) -> None:
        """Raise `InputError` unless the command uses just these inputs, and its program exists.

        Without `needs_all` it may leave some out, as a rough model may.
        """
        used = {match[1] for match in _PLACEHOLDER.finditer(self.line) if match[1]}
        unknown = used - {*inputs, "run", "seed"}
        if unknown:
            raise InputError(
                f"the command has {{{min(unknown)}}}, but the inputs are "
                f"{', '.join(inputs)}; for a plain brace write {{{{"
            )
        unused = set(inputs) - used
        if unused and needs_all:
            raise InputError(
                f"the command lacks {{{min(unused)}}}, so that input would have no effect"
            )
        program = self._words[0]
        if is_local and "{" not in program and shutil.which(program) is None:
            advice = f"; try ./{program}, and chmod +x" if Path(program).exists() else ""
            raise InputError(f"there is no program {program}{advice}")

    @property
    def description(self) -> str:
        """The line, and the options that decide what is read from a run's output."""
        options = {
            "read": self.read,
            "success_text": self.success_text,
            "failure_text": self.failure_text,
        }
        stated = [f"{name} {value}" for name, value in options.items() if value]
        return ", ".join([self.line, *stated])

    def identity(self) -> dict[str, Any]:
        """Return the `description`."""
        return {"simulator": self.description}

    def run(self, design: Design, number: int, seed: int) -> Outcome:
        """Run one design. A run that has failed has no results."""
        outcome = self.execute(design, number, seed)
        failure = self.status_fault(outcome.status) or outcome.failure
        if failure:
            return outcome._replace(results={}, failure=failure)
        return outcome

    def execute(self, design: Design, number: int, seed: int) -> Outcome:
        """Run one design, and leave its exit status to be judged by `status_fault`."""
        values = {"run": number, "seed": seed} | design
        words = [_filled(word, values) for word in self._words]
        # A file that is named after the run's number is an output.
        arguments = [_filled(word, values) for word in self._words[1:] if "{run}" not in word]
        watch = Watch(possible_files(arguments), program=words[0])
        with tempfile.TemporaryFile() as out, tempfile.TemporaryFile() as errors:
            status, failure = run_program(words, out, errors, self.timeout)
            printed = _text(out, _BYTES_READ)
            complaints = _text(errors, _BYTES_KEPT)
            output = f"$ {shlex.join(words)}\n{_text(out, _BYTES_KEPT)}"
        if complaints:
            output += ERRORS_HEADING + complaints
        failure = failure or self._text_fault(as_displayed(f"{printed}\n{complaints}"))
        results = {} if failure else self.results_in(printed, complaints)
        return Outcome(results, failure, output, status, watch.uses())

    def status_fault(self, status: int | None) -> str:
        """Return why a run with this exit status has failed, or an empty text if it has not."""
        if status is None or status in (self.success_status or [0]):
            return ""
        if status < 0:
            return f"it was killed by signal {-status} ({signal.strsignal(-status)})"
        return f"its exit status was {status}"

    def results_in(self, printed: str, complaints: str) -> dict[str, Any]:
        """Return the results in a run's standard output and standard error."""
        printed = as_displayed(printed)
        complaints = as_displayed(complaints)
        if not self._patterns:
            return results_in(printed)
        results = {}
        for name, pattern in self._patterns.items():
            match = _last_match(pattern, printed) or _last_match(pattern, complaints)
            results[name] = matched_value(match) if match else None
        return results

    def digests(self, files: Iterable[str]) -> dict[str, str | None]:
        """Return the present digests of some of the files that the command names."""
        return digests(files, self._words[0])

    def _text_fault(self, text: str) -> str:
        """Return why a run that printed this has failed, or an empty text if it has not."""
        if self.failure_text:
            match = re.search(self.failure_text, text, re.MULTILINE)
            if match:
                return f"it printed {match[0][:80]!r}"
        if self.success_text and not re.search(self.success_text, text, re.MULTILINE):
            return f"it did not print {self.success_text!r}"
        return ""


def _patterns_by_name(read: Mapping[str, str] | str | Iterable[str]) -> dict[str, str]:
    """Return the checked patterns of a dict, or of texts such as `NAME=PATTERN`."""
    if not isinstance(read, Mapping):
        parts = [text.partition("=") for text in name_list(read)]
        read = {name: pattern for name, _, pattern in parts}
    patterns = {name.strip(): pattern for name, pattern in read.items()}
    for name, pattern in patterns.items():
        if not name or _compiled(pattern).groups != 1:
            example = f"{name or 'time'}=Time: (\\S+)"
            raise InputError(f"write `read=` as NAME=PATTERN with one group, as in '{example}'")
    return patterns


def _compiled(pattern: str) -> re.Pattern[str]:
    try:
        return re.compile(pattern)
    except re.error as error:
        raise InputError(f"{pattern!r} is not a regular expression: {error}") from None


def _last_match(pattern: str, text: str) -> re.Match[str] | None:
    last = deque(re.finditer(pattern, text, re.MULTILINE), maxlen=1)
    return last[0] if last else None


def _filled(word: str, values: Design) -> str:
    """Return a word of the command with the values in its placeholders. A blank leaves nothing."""

    def replacement(placeholder: re.Match[str]) -> str:
        if placeholder[1] is None:  # a doubled brace
            return placeholder[0][0]
        value = values[placeholder[1]]
        return "" if pd.isna(value) is True else str(value)

    return _PLACEHOLDER.sub(replacement, word)


def _text(file: IO[bytes], most: int) -> str:
    """Return a file's text, or only the `most` bytes at each end of a long one."""
    size = file.seek(0, os.SEEK_END)
    file.seek(0)
    if size <= 2 * most:
        content = file.read()
    else:
        head = file.read(most)
        file.seek(-most, os.SEEK_END)
        content = head + b"\n[... cut ...]\n" + file.read(most)
    return content.decode(errors="replace").replace("\r\n", "\n")
