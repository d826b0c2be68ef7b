"""Two spellings of a label are one label, and two labels stay two."""

import pytest

from somebus_sim.support.tables.labels import folded


@pytest.mark.parametrize(
    "spelling", ["Round  Robin", "round robin.", "round robin,", "\x1b[31mround robin\x1b[0m"]
)
def test_slips_of_typing_and_copying_do_not_make_a_new_label(spelling):
    assert folded(spelling) == folded("round robin")


def test_marks_with_a_meaning_keep_labels_apart():
    labels = ["c", "c++", "c#", "c*", "c'", ".", "..", "c.1", "c1"]
    assert len({folded(label) for label in labels}) == len(labels)
