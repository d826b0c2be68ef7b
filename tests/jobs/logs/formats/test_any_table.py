"""A site's own table of jobs, and our job table, in each way that they are saved."""

import shlex

import pandas as pd
import pytest

from helpers.sacct import NOON, record, rows
from somebus_sim import InputError, SomebusWarning
from somebus_sim.jobs import inspect_log, read_log

MAP = "job_id=Job,user=Login,submit=Submitted,start=Started,end=Finished,processors=Cores"
MAP += ",time_limit=Wall limit:minutes,name=Title"
SITE = pd.DataFrame(
    {
        "Job": [5, 5, 6, 7],
        "Login": ["kim", "kim", "лев", "kim"],
        "Submitted": pd.to_datetime([NOON, NOON, NOON + 600, NOON + 43_200], unit="s"),
        "Started": pd.to_datetime([NOON + 60, NOON + 120, NOON + 43_200, None], unit="s"),
        "Finished": pd.to_datetime([NOON + 660, NOON + 3720, None, None], unit="s"),
        "Cores": [8, 8, 2048, 1],
        "Wall limit": [90.5, 90.5, 1440, 10],
        "Title": ['say "a, b"', "two\nlines", "x;y", "=z"],
    }
)
EXPECTED = [
    ["5", "kim", NOON, 60, 600, 8, 5430, 'say "a, b"'],
    ["5", "kim", NOON, 120, 3600, 8, 5430, "two\nlines"],
    ["6", "лев", NOON + 600, 42_600, None, 2048, 86_400, "x;y"],
    ["7", "kim", NOON + 43_200, None, None, 1, 600, "=z"],
]
SHOWN = ("job_id", "user", "submit", "wait", "run", "processors", "time_limit", "name")
TIMES = ["Submitted", "Started", "Finished"]


def in_units(unit):
    return SITE.assign(**{n: (SITE[n] - pd.Timestamp(0)) / pd.Timedelta(1, unit) for n in TIMES})


SPELLINGS = {
    "clean": SITE.to_csv(index=False),
    "German": SITE.to_csv(index=False, sep=";", decimal=",", date_format="%d.%m.%Y %H:%M"),
    "American": SITE.to_csv(sep="\t", date_format="%m/%d/%Y %I:%M %p", lineterminator="\r\n"),
    "title": "Jobs of May, by user\n\n" + SITE.rename(columns=str.upper).to_csv(index=False),
    "quotes": "\ufeff" + SITE.to_csv(index=False, quoting=1, na_rep="NULL"),
    "bars": SITE.to_csv(index=False, sep="|", date_format="%Y-%m-%dT%H:%M:%SZ"),
    "seconds": in_units("s").to_csv(index=False),
    "milliseconds": in_units("ms").to_csv(index=False),
}


@pytest.mark.parametrize("name", SPELLINGS)
def test_each_spelling_gives_the_same_jobs(log_from, name):
    assert rows(log_from(SPELLINGS[name], mapping=MAP), *SHOWN) == EXPECTED


def test_parquet_and_excel(tmp_path):
    SITE.to_parquet(tmp_path / "a.parquet")
    zoned = {n: SITE[n].dt.tz_localize("UTC").dt.tz_convert("Asia/Tokyo") for n in TIMES}
    SITE.assign(**zoned).astype({"Login": "category"}).to_parquet(tmp_path / "b.parquet")
    SITE.replace("=z", "'=z").to_excel(tmp_path / "c.xlsx", startrow=2, index=False)
    for name in ("a.parquet", "b.parquet", "c.xlsx"):
        assert rows(read_log(tmp_path / name, mapping=MAP), *SHOWN) == EXPECTED


def test_the_message_drafts_a_map_that_works(somebus, tmp_path):
    SITE.drop(columns="Wall limit").to_csv("site.csv", index=False)
    outcome = somebus("jobs", "inspect", "site.csv")
    assert outcome.refused("'Job', 'Login', 'Submitted'")
    draft = shlex.split(outcome.err.splitlines()[-1])
    assert somebus("jobs", "inspect", "site.csv", *draft, "--json").json["scored"] == 2


@pytest.mark.parametrize(
    ("text", "mapping", "words"),
    [
        ("a,b,c\n1,2,3", "submit=a,run=b,processors=d", "no column 'd'. Its columns are 'a'"),
        ("a,b,c\n1,2,3", "submit=a,processors=c", "lacks the columns run"),
        ("a,b,c\n1,2,3", "sumbit=a", "unknown `mapping=` key"),
        ("a,b,c\n1,2,3", "submit", "takes pairs"),
        ("a,b,c\n1,2,3", "submit=a,run=b:bytes,processors=c", "unit of time"),
        ("submit,run,processors\n1,1:30,3", None, "hours and minutes"),
        ("submit,run,processors\n45292.25,60,3", None, "serial day"),
        ("submit,start,end,run,processors\n1,1,601,10,3", None, "run=run:minutes"),
    ],
)
def test_refusals(log_from, text, mapping, words):
    with pytest.raises(InputError, match=words):
        log_from(text, mapping=mapping)


def test_a_bad_row_is_counted_and_limits_in_another_unit_are_noticed(log_from):
    with pytest.warns(SomebusWarning, match="line 3: cannot read 'soon' as run"):
        assert len(log_from("submit,run,processors\n1,2,3\n1,soon,3\n2,2,3\n3,4,5").jobs) == 3
    with pytest.raises(InputError, match="time_limit=time_limit:minutes"):
        log_from("submit,run,processors,time_limit\n1,3000,3,60")
    stated = log_from("submit,run,processors,wall\n1,3000,3,60", mapping="time_limit=wall:seconds")
    assert rows(stated, "time_limit") == [[60]]


def test_tasks_that_share_an_id_survive_overlapping_files(log_from, tmp_path):
    log_from("job_id,submit,wait,run,processors\n5,10,1,30,1\n5,10,,,1", file="old.csv")
    log_from("job_id,submit,wait,run,processors\n5,10,9,70,1\n5,10,1,30,1", file="new.csv")
    assert rows(read_log([tmp_path / "old.csv", tmp_path / "new.csv"]), "run") == [[30], [70]]


@pytest.mark.parametrize("name", ["t.csv", "t.csv.gz", "t.parquet"])
def test_the_job_table_reads_back_equal(log_from, tmp_path, name):
    records = [record(1, 0, 10, 500, "REQUEUED"), record(1, 500, 700, 900, JobName='=a,"b"|c')]
    records += [
        record("2_[1-2]", 9, None, None, "PENDING", Partition="x,y"),
        record(3, TotalCPU="00:01.250"),
    ]
    log = log_from(*records, timezone="Europe/Oslo", machine_size=64)
    inspect_log(log, out=tmp_path / name)
    again = read_log(tmp_path / name)
    pd.testing.assert_frame_equal(again.jobs, log.jobs)
    if name.endswith("parquet"):
        assert (again.timezone, again.processors) == ("Europe/Oslo", {"": 64})
        assert again.notes.equals(log.notes)


def test_files_without_ids_lose_no_job(log_from, tmp_path):
    for run in (5, 9):
        log_from(f"submit,run,processors\n10,{run},1", file=f"{run}.csv")
    assert rows(read_log(tmp_path), "run") == [[5], [9]]


def test_requeues_and_marks_for_not_yet_in_a_sites_table(log_from):
    day = "2024-05-14 12"
    log = log_from(
        "job_id,submit,start,end,run,processors,state",
        f"1,{day}:00,{day}:01,{day}:05,,1,PREEMPTED",
        f"1,{day}:00,{day}:10,{day}:30,,1,COMPLETED",
        f"2,{day}:00,{day}:02,9999-12-31 00:00,,1,",
        f"3,{day}:00,0000-00-00 00:00:00,,,1,",
    )
    expected = [["completed", 600, 1200], ["running", 120, None], ["pending", None, None]]
    assert rows(log, "state", "wait", "run") == expected


def test_durations_are_read_with_their_units(log_from):
    limits = ["90m", "1.5 hours", "1h30m", "90 min", "1:30:00", "5400"]
    text = "submit,run,processors,time_limit\n" + "".join(
        f"{n},60,1,{limit}\n" for n, limit in enumerate(limits)
    )
    assert log_from(text).jobs["time_limit"].tolist() == [5400] * 6


@pytest.mark.parametrize(
    ("name", "heading", "value"),
    [
        ("time_limit", "wall_minutes", 180),
        ("time_limit", "Limit (h)", 10_800),
        ("time_limit", "TimelimitRaw", 180),
        ("time_limit", "wallHours", 10_800),
        ("time_limit", "limits", 3),
        ("memory", "Memory [GiB]", 3072),
        ("memory", "reqMemGB", 3072),
    ],
)
def test_a_heading_may_name_its_unit(log_from, name, heading, value):
    log = log_from(f"submit,run,processors,{heading}\n1,2,1,3", mapping={name: heading})
    assert rows(log, name) == [[value]]


@pytest.mark.parametrize(
    "summary", ["Total,,1000,700,20", "Average,,250,175,5", ",,1000,700,20", ",Sum,1000,700,20"]
)
def test_a_row_of_totals_is_no_job(log_from, summary):
    jobs = ["a,max,100,100,2", "b,max,200,300,8", "c,eve,300,150,4", "d,all,400,150,6"]
    with pytest.warns(SomebusWarning, match="1 row of totals or averages .line 6"):
        log = log_from("note,user,submit,run,processors", *jobs, summary)
    assert log.jobs["user"].tolist() == ["max", "max", "eve", "all"]


def test_a_state_may_be_typed_in_any_way(log_from):
    states = ["Completed.", "DONE", "\uff44\uff4f\uff4e\uff45", "CD"]
    lines = [f"{n},60,1,{state}" for n, state in enumerate(states)]
    assert set(log_from("submit,run,processors,state", *lines).jobs["state"]) == {"completed"}


def test_an_ambiguous_number_is_refused_with_its_place(log_from):
    with pytest.raises(InputError, match="line 4, column 'run': '1,200' may have a decimal comma"):
        log_from("submit;run;processors", "1;60;1", "2;60;1", "3;1,200;1")
    log = log_from("submit;run;processors;memory", "1;60;1;0,5", "3;1,200;1.024;2")
    assert rows(log, "run", "processors") == [[60, 1], [1.2, 1024]]


def test_a_count_with_a_point_is_refused_unless_the_point_is_plainly_decimal(log_from):
    with pytest.raises(InputError, match=r"line 3, column 'processors': 1\.280 is not a whole"):
        log_from("submit;run;processors", "1;60;8", "2;60;1.280")
    log = log_from("submit;run;processors", "1;60;0.5", "2;60;1.125")
    assert rows(log, "processors") == [[0.5], [1.125]]


def test_a_decimal_comma_in_a_duration_shows_that_a_point_groups_thousands(log_from):
    log = log_from("submit;run;processors;time_limit", "1;7.200;8;2,5 h", "2;60;8;1 h")
    assert rows(log, "run", "time_limit") == [[7200, 9000], [60, 3600]]
