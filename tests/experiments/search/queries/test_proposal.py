"""`propose`."""

from helpers.tables import cache_table
from somebus_sim.experiments import propose, train


def test_proposals_go_where_there_are_no_runs():
    table = cache_table(150).query("not 0.3 < load < 0.8")
    fitted = train(table, inputs=["size", "load", "policy"], targets="delay", folds=2, workers=1)
    designs = propose(fitted, 8)
    assert len(designs.drop_duplicates()) == 8 and designs["load"].between(0.3, 0.8).mean() > 0.7
