"""Run a user's simulator as a command, and read its results from what it prints."""

import math
import os
import re
import shlex
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections import deque
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any, NamedTuple

from somebus_sim.experiments.search.files import FileUse, Watch, digests
from somebus_sim.experiments.search.printed import as_displayed, matched_value, results_in
from somebus_sim.experiments.search.spaces import Design
from somebus_sim.support.errors import InputError, check_number, name_list
from somebus_sim.support.running.pools import is_abandoned

ERRORS_HEADING = "\n--- standard error ---\n"
_PLACEHOLDER = re.compile(r"\{\{|\}\}|\{([\w.-]+)\}")
_SHELL_WORDS = {"|", "||", "&&", ";", ">", ">>", "<", "2>", "2>&1", "&"}
_READ, _KEPT = 32_000_000, 1_000_000  # bytes, from each end of a very long output
_POLL = 0.5  # seconds between checks that a run is still wanted
_GRACE = 2  # seconds between asking a run to end and killing it
# It ends a run's process group once its input closes, as it does even if we are killed.
_WATCHDOG = f"""import os, signal, sys, time
signal.signal(signal.SIGTERM, signal.SIG_IGN)
sys.stdin.read()
os.killpg(0, signal.SIGTERM)
time.sleep({_GRACE})
os.killpg(0, signal.SIGKILL)"""


class Outcome(NamedTuple):
    """A run's results, why it failed if it did, what it printed, its exit status and files."""

    results: dict[str, Any]
    failure: str = ""
    output: str = ""
    status: int | None = None
    files: Mapping[str, FileUse] = {}


@dataclass(frozen=True)
class Command:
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

    def __post_init__(self) -> None:
        pairs = (
            self.read.items()
            if isinstance(self.read, Mapping)
            else (t.partition("=")[::2] for t in name_list(self.read))
        )
        object.__setattr__(self, "read", {name.strip(): pattern for name, pattern in pairs})
        for name, pattern in self._patterns.items():
            if not name or _compiled(pattern).groups != 1:
                raise InputError(
                    f"write --read as NAME=PATTERN with one group, as in "
                    f"'{name or 'time'}=Time: (\\S+)'"
                )
        for text in filter(None, (self.success_text, self.failure_text)):
            _compiled(text)
        if self.timeout is not None:
            check_number("the timeout", self.timeout, 0.01, 10**6)
        if not (words := self._words):
            raise InputError("the command is empty")
        if found := _SHELL_WORDS & {*words}:
            raise InputError(
                f"the command runs without a shell, so {min(found)} cannot work; put it in a script"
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

    def check(self, inputs: Collection[str], is_local: bool) -> None:
        """Raise `InputError` unless the command uses just these inputs, and its program exists."""
        used = {match[1] for match in _PLACEHOLDER.finditer(self.line) if match[1]}
        if unknown := used - {*inputs, "run", "seed"}:
            raise InputError(
                f"the command has {{{min(unknown)}}}, but the inputs are "
                f"{', '.join(inputs)}; for a plain brace write {{{{"
            )
        if unused := {*inputs} - used:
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

    def run(self, design: Design, number: int, seed: int) -> Outcome:
        """Run one design. A run that has failed has no results."""
        outcome = self.execute(design, number, seed)
        if failure := self.status_fault(outcome.status) or outcome.failure:
            return outcome._replace(results={}, failure=failure)
        return outcome

    def execute(self, design: Design, number: int, seed: int) -> Outcome:
        """Run one design, and leave its exit status to be judged by `status_fault`."""
        values = {"run": number, "seed": seed} | design
        words = [_filled(word, values) for word in self._words]
        # A file that is named after the run's number is an output.
        arguments = [_filled(word, values) for word in self._words[1:] if "{run}" not in word]
        watch = Watch(words[0], arguments)
        with tempfile.TemporaryFile() as out, tempfile.TemporaryFile() as errors:
            status, failure = self._status_of(words, out, errors)
            printed = _text(out, _READ)
            complaints = _text(errors, _KEPT)
            output = f"$ {shlex.join(words)}\n{_text(out, _KEPT)}"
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

    def _status_of(
        self, words: list[str], out: IO[bytes], errors: IO[bytes]
    ) -> tuple[int | None, str]:
        """Run a program, and return its exit status or else the reason why it has none."""
        deadline = time.monotonic() + (self.timeout or math.inf)
        try:
            with _process(words, out, errors) as process:
                while (seconds_left := deadline - time.monotonic()) > 0:
                    with suppress(subprocess.TimeoutExpired):
                        return process.wait(min(seconds_left, _POLL)), ""
                    if is_abandoned():
                        return None, "the search was stopped"
        except (OSError, ValueError) as error:
            return None, f"it could not start: {error}"
        return None, f"it passed the timeout of {self.timeout:g} s"

    def _text_fault(self, text: str) -> str:
        if self.failure_text and (found := re.search(self.failure_text, text, re.MULTILINE)):
            return f"it printed {found[0][:80]!r}"
        if self.success_text and not re.search(self.success_text, text, re.MULTILINE):
            return f"it did not print {self.success_text!r}"
        return ""


@contextmanager
def _process(
    words: list[str], out: IO[bytes], errors: IO[bytes]
) -> Iterator[subprocess.Popen[bytes]]:
    """Start a run in a process group of its own, all of which ends with the block."""
    with subprocess.Popen(
        [sys.executable, "-ISc", _WATCHDOG], stdin=subprocess.PIPE, process_group=0
    ) as watchdog:
        process = None
        try:
            process = subprocess.Popen(
                words,
                stdin=subprocess.DEVNULL,
                stdout=out,
                stderr=errors,
                process_group=watchdog.pid,
            )
            yield process
        finally:
            try:
                if process is not None and process.poll() is None:
                    os.killpg(watchdog.pid, signal.SIGTERM)  # so that srun can cancel its job
                    with suppress(subprocess.TimeoutExpired):
                        process.wait(_GRACE)
            finally:
                os.killpg(watchdog.pid, signal.SIGKILL)
            if process is not None:
                process.kill()  # in case it has left the group
                process.wait()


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
        return "" if value is None or value != value else str(value)

    return _PLACEHOLDER.sub(replacement, word)


def _text(file: IO[bytes], most: int) -> str:
    size = file.seek(0, os.SEEK_END)
    file.seek(0)
    head = file.read(size if size <= 2 * most else most)
    if size > 2 * most:
        file.seek(-most, os.SEEK_END)
        head += b"\n[... cut ...]\n" + file.read(most)
    return head.decode(errors="replace").replace("\r\n", "\n")
