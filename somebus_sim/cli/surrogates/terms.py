"""Read the options that describe a prior."""

from pathlib import Path

from somebus_sim.cli.shared.options import Values, assignments, option
from somebus_sim.support.commas import split_terms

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


def prior_arguments(options: Values) -> Values:
    """Return the arguments `prior=` and `mapping=` for the options of `PRIOR`."""
    texts = options["prior"] or []
    arguments: Values = {"mapping": ",".join(options["mapping"] or ()) or None}
    if len(texts) == 1 and ("=" not in texts[0] or Path(texts[0]).is_file()):
        arguments["prior"] = texts[0]
    else:
        arguments["prior"] = assignments(split_terms(texts)) or None
    return arguments
