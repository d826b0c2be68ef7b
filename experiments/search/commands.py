"""Run a user's simulator as a command, and read its results from what it prints."""

import os
import re
import shlex
import shutil
import signal
import subprocess
import sys
import tempfile
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any, NamedTuple

from somebus_sim.experiments.search.printed import number_in, results_in
from somebus_sim.experiments.search.spaces import Design
from somebus_sim.support.errors import InputError, check_number, name_list

_PLACEHOLDER = re.compile(r"\{\{|\}\}|\{([\w.-]+)\}")
_SHELL_WORDS = {"|", "||", "&&", ";", ">", ">>", "<", "2>", "2>&1", "&"}
_READ, _KEPT = 32_000_000, 1_000_000  # bytes, from each end of a very long output
_GRACE = 2  # seconds between asking a run to end and killing it
# It ends a run's process group once its input closes, as it does even if we are killed.
_WATCHDOG = f"""import os, signal, sys, time
signal.signal(signal.SIGTERM, signal.SIG_IGN)
sys.stdin.read()
os.killpg(0, signal.SIGTERM)
time.sleep({_GRACE})
os.killpg(0, signal.SIGKILL)"""


class Outcome(NamedTuple):
    """A run's results, why it failed if it did, what it printed, and its exit status."""

    results: dict[str, Any]
    failure: str = ""
    output: str = ""
    status: int | None = None


@dataclass(frozen=True)
class Command:
    """A simulator that `optimize` runs once for each design, without a shell.

    Attributes:
        line: The program and its arguments, in which `{name}` stands for an input's value, `{run}`
            for the run's number and `{seed}` for a seed of its own. `{{` stands for a brace.
        read: For each result, a regular expression whose group holds the number, as a dict or as
            texts such as `"latency=Latency = (\\S+)"`. The last match counts. Without any, the
            output is read as JSON, or as `name=value` pairs.
        success_status: The exit statuses of a good run. By default they are 0 and, with a warning,
            255, which several simulators give.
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
            raise InputError(
                f"there is no program {program}"
                + f"; try ./{program}, and chmod +x" * Path(program).exists()
            )

    def run(self, design: Design, number: int, seed: int) -> Outcome:
        """Run one design."""
        values = {"run": number, "seed": seed} | design
        words = [
            _PLACEHOLDER.sub(lambda m: _spelled(values[m[1]]) if m[1] else m[0][0], word)
            for word in self._words
        ]
        with tempfile.TemporaryFile() as out, tempfile.TemporaryFile() as errors:
            try:
                with _process(words, out, errors) as process:
                    status = process.wait(self.timeout)
                failure = self._fault_of(status)
            except subprocess.TimeoutExpired:
                status, failure = None, f"it passed the timeout of {self.timeout:g} s"
            except (OSError, ValueError) as error:
                status, failure = None, f"it could not start: {error}"
            text, complaints, kept = _text(out, _READ), _text(errors, _KEPT), _text(out, _KEPT)
        both = f"{text}\n{complaints}"
        if (
            not failure
            and self.failure_text
            and (found := re.search(self.failure_text, both, re.M))
        ):
            failure = f"it printed {found[0][:80]!r}"
        if not failure and self.success_text and not re.search(self.success_text, both, re.M):
            failure = f"it did not print {self.success_text!r}"
        output = (
            f"$ {shlex.join(words)}\n{kept}"
            + f"\n--- standard error ---\n{complaints}" * bool(complaints)
        )
        return Outcome({} if failure else self._results(text, complaints), failure, output, status)

    def _fault_of(self, status: int) -> str:
        if status in (self.success_status or (0, 255)):
            return ""
        if status < 0:
            return f"it was killed by signal {-status} ({signal.strsignal(-status)})"
        return f"its exit status was {status}"

    def _results(self, text: str, complaints: str) -> dict[str, Any]:
        if self._patterns:
            found = {
                n: re.findall(p, text, re.M) or re.findall(p, complaints, re.M)
                for n, p in self._patterns.items()
            }
            return {
                name: number_in(matches[-1]) if matches else None for name, matches in found.items()
            }
        return results_in(text)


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


def _spelled(value: Any) -> str:
    return "" if value is None or value != value else str(value)


def _text(file: IO[bytes], most: int) -> str:
    size = file.seek(0, os.SEEK_END)
    file.seek(0)
    head = file.read(size if size <= 2 * most else most)
    if size > 2 * most:
        file.seek(-most, os.SEEK_END)
        head += b"\n[... cut ...]\n" + file.read(most)
    return head.decode(errors="replace").replace("\r\n", "\n")
