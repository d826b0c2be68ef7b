"""Rows of totals and averages, which spreadsheets add to a table, are no data."""

import itertools

import numpy as np
import openpyxl
import pandas as pd
import pytest

from somebus_sim import InputError, SomebusWarning, read_traffic, replay_trace
from somebus_sim.support.tables.table import open_table

pytestmark = pytest.mark.filterwarnings("error::somebus_sim.SomebusWarning")

HEADER = "kernel,lanes,time\n"
RUNS = ["fft,1,9.5\n", "fft,2,5.25\n", "fft,4,3\n", "lu,1,20\n", "lu,2,11.5\n", "lu,4,7.75\n"]
WEIGHTS = np.array([[0, 3, 1, 2], [5, 0, 2, 2], [1, 1, 0, 7], [4, 6, 1, 0]])


@pytest.fixture
def saved(tmp_path):
    def saved(*lines):
        path = tmp_path / "t.csv"
        path.write_text("".join(lines))
        return path

    return saved


@pytest.mark.parametrize(
    "rows",
    [
        [*RUNS, "Total,14,57\n"],
        [*RUNS, "TOTAL:,,57.0\n"],
        [*RUNS, ",14,57\n"],
        [*RUNS, "Yhteensä,14,57\n"],
        ["Gesamt,14,57\n", *RUNS],
        [*RUNS, "Average,2.33,9.5\n", "Max,4,20\n", "Std dev,,5.96\n"],
        [*RUNS, "geomean,,8\n"],
        [*RUNS[:3], "fft Total,7,17.75\n", *RUNS[3:], "lu Total,7,39.25\n", "Grand Total,14,57\n"],
    ],
)
def test_summaries_are_left_out(saved, rows):
    with pytest.warns(SomebusWarning, match="totals or averages"):
        table = open_table(saved(HEADER, *rows))
    assert table.numbers("time").tolist() == [9.5, 5.25, 3, 20, 11.5, 7.75]


def test_a_total_that_does_not_add_up_is_refused(saved):
    with pytest.raises(InputError, match="line 8: the row is labelled 'Total'"):
        open_table(saved(HEADER, *RUNS, "Total,14,61\n"))


@pytest.mark.parametrize("seed", range(40))
def test_operations_named_like_statistics_are_data(seed):
    random = np.random.default_rng(seed)
    rows = itertools.product(["bcast", "sum", "max", "min", "all"], [1, 2, 3])
    runs = pd.DataFrame(rows, columns=["operation", "ranks"])
    runs["time"] = random.integers(1, 12, len(runs))
    assert len(open_table(runs.sample(frac=1, random_state=seed)).cells) == 15


def test_the_total_of_a_trace_is_no_message(saved):
    lines = ["source,destination,bytes\n", "0,1,64\n", "1,2,320\n", "2,3,16\n", "3,1,48\n"]
    clean = replay_trace(saved(*lines), topology="crossbar")
    with pytest.warns(SomebusWarning, match="line 6"):
        assert replay_trace(saved(*lines, "6,7,448\n"), topology="crossbar") == clean


@pytest.mark.parametrize(
    ("has_row", "has_column", "corner"),
    [(True, True, "35"), (True, True, ""), (True, False, ""), (False, True, "")],
)
def test_a_matrix_loses_totals_that_have_no_label(saved, has_row, has_column, corner):
    rows = [[*row, sum(row)] if has_column else [*row] for row in WEIGHTS]
    if has_row:
        rows.append([*WEIGHTS.sum(axis=0), corner] if has_column else [*WEIGHTS.sum(axis=0)])
    with pytest.warns(SomebusWarning, match="there are 4 nodes"):
        matrix = read_traffic(saved(*(",".join(map(str, row)) + "\n" for row in rows)))
    assert matrix == read_traffic(WEIGHTS)


@pytest.mark.parametrize("label", ["Row total", "Summe", "Σ"])
def test_a_matrix_loses_totals_that_have_a_label(saved, label):
    frame = pd.DataFrame(WEIGHTS, list("abcd"), list("abcd"))
    frame[label] = frame.sum(axis=1)
    assert read_traffic(saved(frame.to_csv())) == read_traffic(WEIGHTS)


def test_a_master_that_hears_as_much_as_all_workers_is_a_node():
    ring_and_master = [[0, 1, 0, 1], [0, 0, 1, 1], [1, 0, 0, 1], [1, 1, 1, 0]]
    assert len(read_traffic(ring_and_master).weights) == 4


def test_sheets_with_the_same_columns_are_refused(tmp_path):
    book = openpyxl.Workbook()
    for name, runs in (("May", RUNS[:2]), ("June", RUNS[2:])):
        sheet = book.create_sheet(name)
        for line in (HEADER, *runs):
            sheet.append(line.strip().split(","))
    book.save(tmp_path / "runs.xlsx")
    with pytest.raises(InputError, match="'June' and 'May' are alike"):
        open_table(tmp_path / "runs.xlsx")


def test_a_stale_total_with_a_remark_is_refused(saved):
    with pytest.raises(InputError, match="line 8: the row is labelled 'Total "):
        open_table(saved(HEADER, *RUNS, "Total (5 runs),10,49.25\n"))


def test_a_total_above_an_average_is_refused_if_their_labels_are_unknown(saved):
    with pytest.raises(InputError, match="line 8: the row sums up those above it"):
        open_table(saved(HEADER, *RUNS, "Yhteensä,14,57\n", "Keskiarvo,2.33,9.5\n"))


def test_a_series_that_doubles_has_no_total():
    sizes = 2 ** np.arange(23)
    runs = pd.DataFrame({"bytes": sizes, "time": sizes / 12.5})
    assert len(open_table(runs).cells) == len(runs)
