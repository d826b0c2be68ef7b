"""Read what a check asks about, which is a script or options or both, and find its mistakes."""

import warnings
from pathlib import Path
from typing import NamedTuple

from somebus_sim.jobs.service.web import schema
from somebus_sim.jobs.sites.sbatch.options import Options
from somebus_sim.jobs.sites.sbatch.script import MEMORY_OPTIONS, check_text, script_options
from somebus_sim.support.errors import InputError, SomebusWarning

_SCRIPT = Path("the script")  # stands for the file's name in messages
_MOST_WORDS = 500  # in a script's directives, so that reading them holds up no other request
_MOST_WARNINGS = 10


class Mistakes(InputError):
    """Raised when a question cannot be read. `fields` has a message for each part that is wrong."""

    def __init__(self, fields: dict[str, str]) -> None:
        super().__init__(next(iter(fields.values())))
        self.fields = fields


class Reading(NamedTuple):
    """A job's options, those of its further components, and warnings about its script."""

    options: dict[str, str]
    components: list[dict[str, str]]
    warnings: list[str]


def read_question(question: schema.Question) -> Reading:
    """Read a question, or raise `Mistakes`. Its options override those of its script."""
    mistakes = {}
    reading = Reading({}, question.components, [])
    if question.script is not None:
        try:
            reading = _read_script(question.script)
        except InputError as error:
            mistakes["script"] = str(error)
    if question.trial is None:  # once Slurm has judged a value, a spelling that we lack is no error
        mistakes |= _unreadable(question.options)
    if mistakes:
        raise Mistakes(mistakes)

    options = dict(reading.options)
    if any(name in question.options for name in MEMORY_OPTIONS):  # one form overrides all three
        for name in MEMORY_OPTIONS:
            options.pop(name, None)
    return reading._replace(options=options | question.options)


def _read_script(script: str) -> Reading:
    """Read a script as `jobs check` reads a file on a host without Slurm."""
    text = script.encode(errors="replace")
    check_text(text, _SCRIPT)
    directives = [line for line in script.split("\n") if line.startswith(("#SBATCH", "#SLURM"))]
    if sum(len(line.split()) for line in directives) > _MOST_WORDS:
        raise InputError(f"the script's #SBATCH lines have over {_MOST_WORDS} words")

    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", SomebusWarning)
        components = script_options(text, _SCRIPT, environment={})
    if components[0]["job-name"] == _SCRIPT.name:  # sbatch would take the file's name
        del components[0]["job-name"]
    if len(components) - 1 > schema.MOST_COMPONENTS:
        raise InputError(f"the script has over {schema.MOST_COMPONENTS + 1} components")
    for options in components:
        if any(len(value) > schema.LONGEST_TEXT for value in options.values()):
            raise InputError(f"an option has a value of over {schema.LONGEST_TEXT:,} characters")
        Options(options).check()
    messages = [f"{warning.message}." for warning in caught[:_MOST_WARNINGS]]
    return Reading(components[0], components[1:], messages)


def _unreadable(options: dict[str, str]) -> dict[str, str]:
    """Return a message for each option whose value cannot be read."""
    messages = {}
    for name, value in options.items():
        try:
            Options({name: value}).check()
        except InputError as error:
            messages[name] = str(error)
    return messages
