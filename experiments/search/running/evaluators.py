"""What a search needs of whatever makes its runs, and a Python function in that role."""

import os
import sys
import time
import traceback
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from somebus_sim.experiments.search.running.files import FileUse, digests
from somebus_sim.experiments.search.spaces.spellings import Design
from somebus_sim.support.errors import InputError
from somebus_sim.support.running.code import code_digest
from somebus_sim.support.running.pools import Failure

_FAILURE_LENGTH = 300  # characters of an exception's message are kept

Function = Callable[[Design], Mapping[str, Any]]
"""Takes a design, and returns its results by name."""


class Outcome(NamedTuple):
    """How one run ended.

    Attributes:
        results: Its results by name, as numbers or as texts with units.
        failure: Why it failed, or an empty text.
        output: What it printed.
        status: Its exit status, if it was a program that ended by itself.
        files: What it did with each file that it was given.
    """

    results: dict[str, Any]
    failure: str = ""
    output: str = ""
    status: int | None = None
    files: Mapping[str, FileUse] = {}


class Evaluator(ABC):
    """Something that runs designs. It is sent to the workers, so it must be picklable.

    Attributes:
        takes_text: Whether it gets every value as the user typed it. Otherwise it gets numbers,
            except for the values that have units.
    """

    takes_text = False

    @abstractmethod
    def identity(self) -> dict[str, Any]:
        """Return what must stay the same for a search to resume. It has a key `simulator`.

        The keys are stored in a search's folder, and a message names the one that has changed.
        """

    @abstractmethod
    def execute(self, design: Design, number: int, seed: int) -> Outcome:
        """Run one design, and leave any exit status to be judged by `status_fault`."""

    def status_fault(self, status: int | None) -> str:
        """Return why a run with this exit status has failed, or an empty text if it has not."""
        return ""

    def digests(self, files: Iterable[str]) -> dict[str, str | None]:
        """Return the present digests of some of the files that its runs were given."""
        return digests(files)


@dataclass(frozen=True)
class PythonFunction(Evaluator):
    """A user's function. An exception that it raises is a failed run."""

    function: Function

    def identity(self) -> dict[str, Any]:
        """Return the function's name, and a digest of its code."""
        name = getattr(self.function, "__name__", type(self.function).__name__)
        # Only the same version of Python compiles the same code alike.
        python = f"{sys.version_info.major}.{sys.version_info.minor}"
        return {
            "simulator": name,
            f"version of the function, in Python {python}": code_digest(self.function),
        }

    def execute(self, design: Design, number: int, seed: int) -> Outcome:
        """Call the function on a copy of the design."""
        results = self.function(dict(design))
        if not hasattr(results, "items"):
            return Outcome({}, f"it returned {str(results)[:40]}, not a dict of results")
        return Outcome(dict(results.items()))


def timed_run(
    evaluator: Evaluator, design: Design, number: int, seed: int, folder: Path | None
) -> tuple[Outcome, float]:
    """Make one run on a worker. Return its outcome, and the seconds that it took."""
    began = time.monotonic()
    try:
        if folder is not None:
            os.chdir(folder)  # a worker may be left from a search in another folder
        outcome = evaluator.execute(design, number, seed)
    except InputError as error:  # its message says all, as for a design that saturates
        outcome = Outcome({}, str(Failure(error))[:_FAILURE_LENGTH])
    except Exception as error:
        outcome = Outcome({}, str(Failure(error))[:_FAILURE_LENGTH], traceback.format_exc())
    return outcome, time.monotonic() - began
