"""The quantile forest's online update, against cases worked by hand."""

import numpy as np
import pytest

from somebus_sim.models.forests.forest import PROBABILITIES, Forest, ForestSettings

# Even rows are of one kind and odd rows of another. Rows from 200 on come after the fit.
X = (np.arange(300) % 2).astype(np.float32)[:, None]
FIRST = np.arange(200)


def no_anchors(rows):
    return np.full((len(rows), 1), np.inf)


def grown(decay=0.9):
    settings = ForestSettings(trees=4, decay=decay)
    outcomes = np.where(FIRST % 2, 1000.0, 100.0)
    seed = np.random.SeedSequence(0)
    return Forest.grow(settings, X, np.arange(1), FIRST, no_anchors(FIRST), outcomes, seed, 1)


def walk(forest, rows, learned_before, updates, outcomes):
    rows, updates = np.array(rows, int), np.array(updates, int)
    learned = np.array(learned_before, int), updates, no_anchors(updates), np.array(outcomes, float)
    return forest.walk(X, rows, no_anchors(rows), *learned)


@pytest.mark.parametrize("decay", [0.5, 0.9, 1.0])
def test_new_outcomes_take_their_decayed_share_of_their_own_leaf(decay):
    updates = range(200, 240, 2)
    answers = walk(grown(decay), [298] * 21 + [299], [*range(21), 20], updates, [5000] * 20)
    weights = decay ** np.arange(15)
    for learned, quantiles in enumerate(answers[:21]):
        share = weights[:learned].sum() / weights.sum()
        assert quantiles == pytest.approx(np.where(1 - share < PROBABILITIES, 5000, 100), rel=0.005)
    assert answers[21] == pytest.approx(1000, rel=0.005)


def test_one_walk_equals_many_and_a_saved_forest_goes_on():
    outcomes, updates = np.random.default_rng(0).uniform(10, 9000, 40), np.arange(200, 240)
    at_once = walk(grown(), updates, range(40), updates, outcomes)
    forest = grown()
    for place, row in enumerate(updates):
        assert (walk(forest, [row], [0], [row], [outcomes[place]])[0] == at_once[place]).all()
        forest = Forest.from_record(forest.to_record(), np.arange(1))


@pytest.mark.parametrize("count", [1, 9, 400])
def test_catching_up_equals_learning_in_turn(count):
    random = np.random.default_rng(count)
    x, outcomes = random.random((1000, 3), np.float32), random.uniform(10, 9000, 1000)
    first, updates, rows = np.arange(500), np.arange(500, 500 + count), np.arange(980, 1000)
    grow = (
        x,
        np.arange(3),
        first,
        no_anchors(first),
        outcomes[first],
        np.random.SeedSequence(0),
        1,
    )
    forest = Forest.grow(ForestSettings(trees=5), *grow)
    learned = updates, no_anchors(updates), outcomes[updates]
    nothing = np.zeros(20, int), *(each[:0] for each in learned)
    quick = forest.caught_up(x, rows, *learned).walk(x, rows, no_anchors(rows), *nothing)
    assert (quick == forest.walk(x, rows, no_anchors(rows), np.full(20, count), *learned)).all()
