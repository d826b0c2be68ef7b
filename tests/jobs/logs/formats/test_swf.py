"""The Standard Workload Format."""

import pytest

from helpers.sacct import rows
from somebus_sim.jobs import read_log


def test_swf_parts_cancellations_and_order(tmp_path):
    lines = [
        "3 20 5 -1 -1 -1 -1 4 60 -1 5 1 1 1 1 1 -1 -1",
        "1 0 10 100.5 8 -1 -1 -1 600 -1 1 1 1 1 1 1 -1 -1",
        "2 10 0 30 2 -1 -1 2 600 -1 2 1 1 1 1 1 -1 -1",
        "2 10 7 40 2 -1 -1 2 600 -1 3 1 1 1 1 1 -1 -1",
    ]
    (tmp_path / "a.swf").write_text("; MaxProcs: 16\n; MaxRecords: 1\n" + "\n".join(lines))
    log = read_log(tmp_path / "a.swf")
    assert log.jobs["job_id"].tolist() == ["1", "2", "3"]
    assert log.jobs["run"].tolist()[:2] == [100.5, 70]
    assert log.jobs["processors"].tolist() == [8, 2, 4]
    assert log.scored.tolist() == [True, True, False]
    assert log.size("") == 16


def test_swf_gives_what_a_job_used(log_from):
    log = log_from(
        "; MaxNodes: 4\n; MaxProcs: 32", "1 0 5 100 12 90 2048 12 600 -1 1 1 1 1 1 1 -1 -1"
    )
    assert rows(log, "nodes", "cpu_time", "memory_used") == [[2, 1080, 24]]


def test_a_spreadsheets_numbers_are_read_or_reported_and_never_guessed(log_from):
    line = "1;0;5;{};4;-1;-1;4;{};-1;1;1;1;1;1;1;-1;-1"
    assert rows(log_from(line.format("60,5", '"7 200"')), "run", "time_limit") == [[60.5, 7200]]
    with pytest.warns(match="unreadable limit"):
        assert rows(log_from(line.format(60, "7,200")), "run", "time_limit") == [[60, None]]
