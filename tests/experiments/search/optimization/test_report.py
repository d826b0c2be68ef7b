"""What the page of a search says."""

import pandas as pd

from helpers.browser import Report
from somebus_sim.experiments import optimize


def queue(design):
    return {"delay": f"{1 / (1 - design['load'])} ms", "work": 2 * design["load"]}


def test_the_page_says_what_was_asked_and_shows_the_inputs_as_they_were_run(tmp_path, recwarn):
    loads = [0.25, 0.74996, 0.75]  # rounded, the best would be the one that breaks the constraint
    optimize(queue, ranges={"load": loads}, maximize="work", where="delay<4ms", out=tmp_path)
    report = Report(tmp_path / "report.html")
    assert "the highest work, with delay<4ms?" in report.texts("question")[0]
    assert report.texts("finding") == [
        "The best design has work 1.50 and delay 4.00 ms, at load 0.74996. "
        "It meets delay<4ms by less than 1%."
    ]
    assert "1 broke a constraint. No design is left to try." in report.texts("caveat")[0]
    assert "0.74996" in report.texts("text")
    assert "load 0.25, 0.74996, 0.75" in report.text


def test_the_page_names_its_candidates_and_knows_that_some_were_not_run(tmp_path, recwarn):
    pd.DataFrame({"load": [0.1, 0.2, 0.3]}).to_csv(tmp_path / "loads.csv", index=False)
    optimize(queue, candidates=tmp_path / "loads.csv", maximize="work", budget=2, out=tmp_path)
    report = Report(tmp_path / "report.html")
    assert "A design that was not run may be better" in report.texts("caveat")[0]
    assert "loads.csv" in report.text


def test_a_front_that_grew_in_the_last_run_is_said_to_be_unfinished(tmp_path, recwarn):
    goals = {"maximize": "work", "minimize": "delay"}
    optimize(queue, ranges={"load": [0.1, 0.2, 0.3]}, budget=2, out=tmp_path, **goals)
    report = Report(tmp_path / "report.html")
    assert "still improving after 2 runs" in report.texts("caveat")[0]
    assert ", at load 0." in report.texts("finding")[0]
