"""Find the rows of totals and averages that a spreadsheet keeps among its jobs."""

from collections.abc import Iterable

import numpy as np
import pandas as pd

from somebus_sim.jobs.logs.values.cells import Cells
from somebus_sim.support.tables.summaries import is_summary_label, without_summaries
from somebus_sim.support.tables.table import Table

FIRST_COLUMN = " first"  # a row's label may stand there, even if the column is not mapped


def summary_rows(cells: Cells, amounts: Iterable[str]) -> np.ndarray:
    """Say which rows only sum up the others in the columns `amounts`."""
    columns = {"label": _labels(cells)}
    columns |= {name: cells.text(name) for name in amounts}
    table = Table(pd.DataFrame(columns).set_axis(cells.lines), str(cells.path), "line")
    return ~np.isin(cells.lines, without_summaries(table).cells.index)


def _labels(cells: Cells) -> np.ndarray:
    """Return for each row the text by which it may call itself a summary."""
    labels = np.full(len(cells.lines), "", object)
    for name in ("user", FIRST_COLUMN, "job_id"):
        distinct, places = cells.distinct(name)
        texts = np.array(distinct.to_pylist(), object)
        if not is_summary_label("\n".join(texts)):
            continue
        is_label = np.array([is_summary_label(text) for text in texts])
        if name != "job_id":  # a word that recurs is a name, as of the user `max`
            is_label &= np.bincount(places) == 1
        labels = np.where(is_label[places], texts[places], labels)
    return labels
