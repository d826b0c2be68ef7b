"""`propose`."""

import pandas as pd
import pytest

from helpers.tables import cache_table
from somebus_sim import InputError
from somebus_sim.experiments import propose, train


def test_proposals_go_where_there_are_no_runs():
    table = cache_table(150).query("not 0.3 < load < 0.8")
    fitted = train(table, inputs=["size", "load", "policy"], targets="delay", folds=2, workers=1)
    designs = propose(fitted, 8)
    assert len(designs.drop_duplicates()) == 8 and designs["load"].between(0.3, 0.8).mean() > 0.7


def test_proposals_meet_constraints_on_the_inputs():
    rows = [(f"{l1}kB", f"{l2}MB", 100 / l1 + 9 / l2) for l1 in (16, 32, 64) for l2 in (1, 2, 4, 8)]
    table = pd.DataFrame(rows, columns=["l1", "l2", "time"])
    fitted = train(table, targets="time", model="mlr", folds=2, workers=1)
    choices = {"l1": "16kB:64kB"}
    designs = propose(fitted, 5, choices=choices, where="l1+l2<2MB")
    assert designs["l2"].tolist() == ["1MB"] * 5
    with pytest.raises(InputError, match="no design meets"):
        propose(fitted, choices=choices, where="l1>l2")
    with pytest.raises(InputError, match="only inputs, and time is not one"):
        propose(fitted, choices=choices, where="time<3")
