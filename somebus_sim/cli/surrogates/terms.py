"""Read the options that hold formulas: objectives and priors."""

import re
from pathlib import Path

from somebus_sim.cli.shared.options import Values, assignments, option

PRIOR = {
    "prior": option(
        list[str],
        None,
        "A cheap estimate to correct: theory, simulator, a model file, a column or a formula. "
        "Or TARGET=FORMULA, which may be repeated.",
        shown="theory for our own sweeps; none turns it off",
    ),
    "mapping": option(
        list[str],
        None,
        "The prior's names in the table's terms: 'nodes=side^2,hop_delay=4'. May be repeated.",
        "--map",
    ),
}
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


def prior_arguments(options: Values) -> Values:
    """Return the arguments `prior=` and `mapping=` for the options of `PRIOR`."""
    texts = options["prior"] or []
    arguments: Values = {"mapping": assignments(split_terms(options["mapping"])) or None}
    if len(texts) == 1 and ("=" not in texts[0] or Path(texts[0]).is_file()):
        arguments["prior"] = texts[0]
    else:
        arguments["prior"] = assignments(split_terms(texts)) or None
    return arguments
