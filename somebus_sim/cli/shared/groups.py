"""List the commands in `--help` under headings that say what the user wants to do."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import typer
from typer.core import TyperGroup

Sections = Mapping[str, Sequence[Callable[..., None] | typer.Typer]]
"""For each heading, its commands and its groups of further commands."""


def command_group(name: str, summary: str, sections: Sections, **options: Any) -> typer.Typer:
    """Return a group of commands. `options` are further arguments of `Typer`."""
    names: dict[str, list[str]] = {heading: [] for heading in sections}

    class SectionedGroup(TyperGroup):
        def format_commands(self, ctx: Any, formatter: Any) -> None:
            longest = max(map(len, self.commands))
            for heading, listed in names.items():
                rows = [(each.ljust(longest), _summary(self.commands[each])) for each in listed]
                with formatter.section(heading):
                    formatter.write_dl(rows)

    group = typer.Typer(
        name=name, help=summary, cls=SectionedGroup, no_args_is_help=True, **options
    )
    for heading, entries in sections.items():
        for entry in entries:
            if isinstance(entry, typer.Typer):
                group.add_typer(entry)
                names[heading].append(str(entry.info.name))
            else:
                group.command()(entry)
                names[heading].append(entry.__name__)
    return group


def _summary(command: Any) -> str:
    """Return the first sentence of a command's help, in full."""
    return command.get_short_help_str(limit=200)
