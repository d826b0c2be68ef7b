"""Small sacct exports, written by the tests."""

import pandas as pd
import pytest

from somebus_sim.jobs import read_log

NOON = 1_715_688_000  # 2024-05-14 12:00 UTC


def clock(second, spelling="%Y-%m-%dT%H:%M:%S"):
    return "Unknown" if second is None else pd.Timestamp(NOON + second, unit="s").strftime(spelling)


def record(job=1, submit=0, start=60, end=660, state="COMPLETED", elapsed=None, **more):
    """Return a record whose times are given in seconds after noon."""
    if elapsed is None:
        elapsed = 0 if None in (start, end) else end - start
    times = {"Submit": clock(submit), "Start": clock(start), "End": clock(end)}
    spans = {"Elapsed": f"{elapsed // 3600:02}:{elapsed // 60 % 60:02}:{elapsed % 60:02}"}
    usual = {"User": "eve", "Timelimit": "05:00:00", "ReqCPUS": 4, "State": state}
    fields = {"JobID": job, **times, **spans, **usual, **more}
    return {name: str(value) for name, value in fields.items() if value is not None}


def export_text(records, separator="|"):
    names = list(dict.fromkeys(name for each in records for name in each))
    rows = [names, *([each.get(name, "") for name in names] for each in records)]
    return "".join(separator.join(row) + "\n" for row in rows)


@pytest.fixture
def log_from(tmp_path):
    """Read a log from its text, or from sacct records."""

    def read(*parts, file="log.txt", **options):
        text = "\n".join(parts) if isinstance(parts[0], str) else export_text(parts)
        (tmp_path / file).write_text(text, encoding="utf-8")
        return read_log(tmp_path / file, **options)

    return read


def rows(log, *columns):
    """Return some columns as lists, with `None` for what is unknown."""
    table = log.jobs[list(columns)].astype(object)
    return table.where(table.notna(), None).to_numpy().tolist()
