"""The terms that reports explain, under the first text, table or chart that uses them."""

import re
from collections.abc import Iterable, Mapping

_TRANSFER_RATIO = "the time to transfer a message, over a thread's run time between messages."
TERMS = {
    "90% interval": "a range that should hold the true value nine times out of ten.",
    "held-out": "not seen by the model while it learned, and so a fair test.",
    "cross-validation": "the data are split into folds, and each in turn is kept back as a test.",
    "mean error": "how far a prediction is off on average, as a share of the true value.",
    "RMSE": "root mean squared error, in the unit of what is predicted. Lower is better.",
    "MAE": "mean absolute error, in the unit of what is predicted. Lower is better.",
    "RAE": "relative absolute error. Always predicting the mean scores 100%, and lower is better.",
    "RRSE": "root relative squared error. Always predicting the mean scores 100%.",
    "WAPE": "weighted absolute percentage error: all errors together over all true values.",
    "Pareto front": "the designs that no other design beats in every objective at once.",
    "T/R": _TRANSFER_RATIO,
    "t_over_r": _TRANSFER_RATIO,
    "flit": "the piece of a packet that a link carries in one cycle.",
}
"""The terms that any report may use. A report adds its own with `Page(terms=...)`."""


class Glossary:
    """Finds terms in texts, and gives each one's meaning once."""

    def __init__(self, meanings: Mapping[str, str]) -> None:
        self._unexplained = dict(meanings)

    def explain(self, texts: Iterable[str]) -> dict[str, str]:
        """Return the meanings of the terms that these texts are the first to use."""
        whole = "\n".join(texts)
        used = [term for term in self._unexplained if _is_used(term, whole)]
        return {term: self._unexplained.pop(term) for term in used}


def _is_used(term: str, text: str) -> bool:
    """Say whether the term, or its plural, stands in the text as a word of its own."""
    return re.search(rf"(?<![\w-]){re.escape(term)}s?(?![\w-])", text, re.IGNORECASE) is not None
