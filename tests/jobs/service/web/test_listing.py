"""Finding stored jobs."""

import pytest

from helpers.store import HOUR, job, polled
from somebus_sim.jobs.service.store.database import Store
from somebus_sim.jobs.service.store.listing import Query, find_jobs, queue_counts, stored_spelling


def ended(job_id, user, name, minutes_ago):
    return job(job_id, user, 1, HOUR, start=-60 * minutes_ago - 10, run=10, name=name)


@pytest.fixture(scope="module")
def filled(tmp_path_factory):
    store = Store(tmp_path_factory.mktemp("store"))
    jobs = [
        ended("7_1", "ann", "Sweep", 50),
        ended("7_2", "ann", "Sweep", 40),
        ended(70, "ann", "Größe [a*]", 30),
        ended(71, "ann", "50%_done", 20),
        ended(8, "Bob", "sweep of bob", 10),
        job(9, "ann", 1, HOUR, name="case 8"),
        job("7_3", "ann", 1, HOUR, start=-5, name="Sweep", partition="spare"),
    ]
    polled(store, [*jobs, job(6, "ann", 1, HOUR, name="vanishes")])
    polled(store, jobs, seconds=1)
    return store


def found(store, **fields):
    total, rows = find_jobs(store, Query(**{"state": "all"} | fields))
    assert total == len(rows)
    return " ".join(row["job_id"] for row in rows)


@pytest.mark.parametrize(
    ("search", "ids"),
    [
        ("", "7_3 9 6 71 70 7_2 7_1"),
        ("  sWEEP ", "7_3 7_2 7_1"),
        ("sweep SPARE", "7_3"),
        ("7", "7_3 7_1 7_2 71 70"),  # the array comes before the ids that merely hold a 7
        ("7_[2-3%1]", "7_3 7_1 7_2"),
        ("7_2", "7_2"),
        ("70 9", "9 70"),
        ("7_[2,3],71, 8,", "7_3 7_1 7_2 71"),
        ("GRÖßE", "70"),
        ("ö*", ""),
        ("[a*]", "70"),
        ("%", "71"),
        ("s_eep", ""),
        ("\\", ""),
        ("' OR 1=1 --", ""),
        ("8", "9"),  # and not Bob's job 8
        ("bob", ""),
    ],
)
def test_a_user_finds_their_own_jobs(filled, search, ids):
    assert found(filled, user="ann", search=search) == ids


def test_an_operator_finds_everybodys(filled):
    assert found(filled, search="8") == "8 9"
    assert found(filled, search="ann sweep") == "7_3 7_2 7_1"
    assert [stored_spelling(filled, name) for name in ("ANN", "bob", "x")] == ["ann", "Bob", "x"]


def test_a_search_may_name_states(tmp_path):
    store = Store(tmp_path)
    states = ["failed", "timeout", "node_fail", "failed", "completed"]
    names = ["fit", "fit", "fit", "plot", "unfailed"]
    ends = enumerate(zip(states, names, strict=True), 1)
    polled(store, [ended(n, "ann", name, n) | {"state": state} for n, (state, name) in ends])
    searches = ["FAILED", "failed fit", "timed  out failed", "node failed", "unfailed", "running"]
    ids = [found(store, user="ann", search=search) for search in searches]
    assert ids == ["1 4", "1", "1 2 4", "3", "5", ""]
    assert found(store, user="bob", search="failed") == found(store, job_id="failed") == ""


def test_states(filled):
    ids = [found(filled, state=state) for state in ("queued", "running", "waiting", "ended")]
    assert ids == ["7_3 9", "7_3", "9", "6 8 71 70 7_2 7_1"]
    assert found(filled, search="7", state="running") == "7_3"
    assert queue_counts(filled, "ann") == {"running": 1, "waiting": 1}
    assert queue_counts(filled, "Bob") == {"running": 0, "waiting": 0}


@pytest.mark.parametrize("search", ["", "7"])
@pytest.mark.parametrize("limit", [1, 2, 3])
def test_the_pages_make_up_the_whole_list(filled, search, limit):
    whole = found(filled, search=search).split()
    for offset in range(len(whole) + 1):
        query = Query(search=search, state="all", limit=limit, offset=offset)
        total, rows = find_jobs(filled, query)
        assert total == len(whole)
        assert [row["job_id"] for row in rows] == whole[offset : offset + limit]
