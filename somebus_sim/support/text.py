"""Show text from users' files without letting it steer a terminal, or break a page or a figure."""

import re

# Control codes, marks that reverse the direction of what follows, and what XML cannot hold.
_UNSAFE = re.compile(
    r"[\x00-\x09\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]"
)


def visible(text: str) -> str:
    """Return the text with each unsafe character spelled out, as in `\\x1b`. Lines stay lines."""
    return _UNSAFE.sub(lambda match: ascii(match[0])[1:-1], text)
