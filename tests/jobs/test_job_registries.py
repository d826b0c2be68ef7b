"""An extension of the wrong kind gets a message that says what is expected."""

import pytest

from somebus_sim import InputError
from somebus_sim.jobs import BACKFILLS, FORMATS
from somebus_sim.jobs.prediction.predictors import PREDICTORS


class Lines:
    def __init__(self, records=None):
        self.records = records

    def recognizes(self, lines):
        return True

    def read(self, paths, reader):
        return self.records


def test_a_backfill_rule_or_a_model():
    with pytest.raises(InputError, match=r"BACKFILLS\['mine'\] must be a function"):
        BACKFILLS["mine"] = "shortest"
    with pytest.raises(InputError, match="must be a subclass of Predictor"):
        PREDICTORS["mine"] = Lines


@pytest.mark.parametrize(
    ("kind", "words"),
    [
        (Lines, r"FORMATS\[0\] must be an object .*not the class Lines"),
        ("jsonl", "recognizes.*not 'jsonl'"),
        (Lines(), "must be a data frame"),
        (Lines({"submit": ["noon"]}), "submit must hold numbers or times"),
    ],
)
def test_a_log_format(log_from, kind, words):
    FORMATS.insert(0, kind)
    try:
        with pytest.raises(InputError, match=words):
            log_from("one line")
    finally:
        FORMATS.pop(0)
