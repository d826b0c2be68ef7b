"""Rewrite the arguments that the library's messages name as the command line's flags.

The library knows no flag. Its messages name an argument in backticks, as Python would write it:
`warmup=` for the argument itself, and `failed="missing"` for the argument with a value.
"""

import ast
import re
import shlex

# A quoted value may itself have backticks, as an expression may.
_ARGUMENT = re.compile(r"""`([a-z][a-z_]*)=("[^"]*"|'[^']*'|[^`=]*)`""")
# The arguments whose flags have other names.
_FLAGS = {"changes": "change", "choices": "set", "ranges": "set", "mapping": "map"}


def with_flags(message: str) -> str:
    """Return a message of the library in the terms of the command line."""
    return _ARGUMENT.sub(lambda match: _flag(match[1], match[2]), message)


def _flag(argument: str, spelled_value: str) -> str:
    name = _FLAGS.get(argument, argument.replace("_", "-"))
    if spelled_value in ("", "True"):
        return f"--{name}"
    if spelled_value == "False":
        return f"--no-{name}"
    try:
        value = ast.literal_eval(spelled_value)
    except (ValueError, SyntaxError):  # a placeholder, such as FILE
        return f"--{name} {spelled_value}"
    if isinstance(value, list):
        value = ",".join(map(str, value))
    return f"--{name} {shlex.quote(str(value))}"
