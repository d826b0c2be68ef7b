"""Split a list of expressions at its commas.

This is apart from `expressions`, which loads pandas, since every command's start imports it.
"""

import re

_TERM = re.compile(
    r"""(?:
        `[^`]*`                         # a name in backticks
        | \( (?:[^()] | \([^()]*\))* \) # parentheses, which may hold one further level
        | [^,]                          # or anything but a comma
    )+""",
    re.VERBOSE,
)


def split_terms(texts: list[str] | None) -> list[str]:
    """Split some texts at their commas, but not within parentheses or backticks."""
    terms = [each.strip() for each in _TERM.findall(",".join(texts or ()))]
    return [each for each in terms if each]
