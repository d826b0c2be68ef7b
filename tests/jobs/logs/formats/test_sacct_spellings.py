"""The many ways in which sacct, and then a spreadsheet, may write the same jobs."""

import json
import re

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from helpers.sacct import NOON, clock, export_text, record, rows
from somebus_sim import InputError, SomebusWarning
from somebus_sim.jobs import read_log
from somebus_sim.jobs.logs.formats.sacct import json_stream
from somebus_sim.jobs.logs.reader import Reader


@pytest.mark.parametrize(
    ("fields", "gpus"),
    [
        ({"ReqGRES": "gpu:rtx2080"}, 1),
        ({"ReqGRES": "gpu:2080:3"}, 3),
        ({"ReqGRES": "gpu:2080"}, 1),
        ({"ReqGRES": "gpu:2,mps:50,gpumem:9", "NNodes": 4}, 8),
        ({"ReqGRES": "PER_JOB:gpu:2", "NNodes": 4}, 2),
        ({"ReqGRES": "gres/gpu:1g.5gb:2"}, 2),
        ({"ReqGRES": "gres:gpu=2", "ReqTRES": "cpu=4"}, 2),
        ({"AllocGRES": "gpu:k80:2(IDX:0,1)"}, 2),
        ({"AllocGRES": "7696487:4"}, 4),
        ({"ReqTRES": "gres/gpu:a100=2,gres/gpu=2,gres/gpumem=80G"}, 2),
        ({"ReqTRES": "gres/gpu:a100=2,gres/gpu:v100=1"}, 3),
        ({"ReqTRES": "cpu=4", "AllocTRES": "cpu=64,gres/gpu=4"}, 0),
        ({"AllocTRES": "cpu=64,gres/gpu=4"}, 4),
    ],
)
def test_gpus(log_from, fields, gpus):
    assert rows(log_from(record(**fields)), "gpus") == [[gpus]]


@pytest.mark.parametrize("separator", ["|", "^|^", "::", "~", "@@@", "\t", ";", ",", "\x1f", " | "])
def test_the_header_shows_the_delimiter(log_from, separator):
    records = [record(1, JobName="x"), record("2_1", 5, JobName="y z")]
    expected = log_from(*records).jobs
    text = export_text(records, separator)
    pd.testing.assert_frame_equal(log_from(text).jobs, expected)
    body = text.split("\n", 1)[1]
    stated = log_from(body, columns=list(records[0]), delimiter=separator)
    pd.testing.assert_frame_equal(stated.jobs, expected)


def test_fixed_width_never_takes_a_cut_value_for_whole(log_from):
    widths = dict(zip(record(), (8, 19, 19, 19, 10, 6, 10, 7, 10), strict=True))

    def line(cells):
        fitted = (
            c[: w - 1] + "+" if len(c) > w else c
            for c, w in zip(cells, widths.values(), strict=True)
        )
        return "".join(
            " " * (w - len(c.encode())) + c + " "
            for c, w in zip(fitted, widths.values(), strict=True)
        )

    jobs = [
        record(1, User="zoë"),
        record(2, User="barbara", state="OUT_OF_MEMORY"),
        record("3_[1-100]"),
    ]
    jobs += [record("1.extern1"), record(4, state="CANCELLED by 5", Timelimit="Partition_Limit")]
    lines = [
        line(widths),
        line("-" * w for w in widths.values()),
        *(line(j.values()) for j in jobs),
    ]
    with pytest.warns(SomebusWarning) as said:
        log = log_from(*lines)
    assert rows(log, "user", "state") == [
        ["zoë", "completed"],
        ["", "out_of_memory"],
        ["eve", "cancelled"],
    ]
    assert sum("cut short" in str(each.message) for each in said) == 3


@pytest.mark.parametrize(
    "spelling",
    [
        *("%d/%m/%Y %H:%M:%S", "%m/%d/%y %I:%M %p", "%d.%m.%Y %H:%M", "%Y/%m/%d %H:%M:%S"),
        *("%a %b %d %H:%M:%S %Y", "%d %b %Y %H:%M", "%B %d, %Y %H:%M", "%Y%m%dT%H%M%S"),
        *("%Y%m%d%H%M%S", "%Y-%m-%d %H:%M:%S UTC", "%Y-%m-%dT%H:%M:%S+0000", "%Y-%m-%d-%H:%M:%S"),
        "%a %b %d %H:%M:%S GMT %Y",
    ],
)
def test_slurm_time_format(log_from, spelling):
    times = {"Submit": 0, "Start": 60, "End": 660}
    log = log_from(record() | {name: clock(second, spelling) for name, second in times.items()})
    assert rows(log, "submit", "wait", "end") == [[NOON, 60, NOON + 660]]


@pytest.mark.parametrize(
    ("submit", "start", "options", "unix"),
    [
        ("2024-11-03 01:50:00 EDT", "2024-11-03 01:10:00 EST", {}, 1_730_613_000),
        ("2024-03-31 00:50:00 GMT", "2024-03-31 02:10:00 BST", {}, 1_711_846_200),
        (
            "2024-01-01 08:00 CST",
            "2024-01-01 08:20 CST",
            {"timezone": "Asia/Shanghai"},
            1_704_067_200,
        ),
        ("2024-01-01T05:30+05:30", "2024-01-01T05:50+05:30", {}, 1_704_067_200),
        ("02/01/2024 00:00", "02/01/2024 00:20", {"time_format": "%d/%m/%Y %R"}, 1_704_153_600),
        ("24/01/14 23:50:00", "24/01/15 00:10:00", {}, 1_705_276_200),
        ("45292.25", "45292.2638888889", {}, 1_704_088_800),
    ],
)
def test_zones_and_stated_spellings(log_from, submit, start, options, unix):
    log = log_from(
        record(end=None, state="RUNNING") | {"Submit": submit, "Start": start}, **options
    )
    assert rows(log, "submit", "wait") == [[unix, 1200]]


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        (dict.fromkeys(("Submit", "Start", "End"), "02/01/2024 10:00"), "day or the month"),
        (dict.fromkeys(("Submit", "Start", "End"), "Ystday 10:00"), "SLURM_TIME_FORMAT"),
        (dict.fromkeys(("Submit", "Start", "End"), "25 Apr 10:00"), "with its year"),
        (dict.fromkeys(("Submit", "Start", "End"), "2024-01-02"), "time of day"),
        (dict.fromkeys(("Submit", "Start", "End"), "1.71569E+09"), "rounded"),
        (dict.fromkeys(("Submit", "Start", "End"), "202401021000"), "may be a date"),
        ({"End": "Unknown", "Elapsed": "1:30"}, "hours and minutes"),
    ],
)
def test_what_has_several_readings_is_refused_by_name(log_from, fields, words):
    with pytest.raises(InputError, match=words):
        log_from(record() | fields)


@pytest.mark.parametrize(("end", "limit"), [(60 + 165, 240), (60 + 9900, 14_400)])
def test_the_clock_times_settle_a_short_duration(log_from, end, limit):
    log = log_from(record(end=end, Elapsed="2:45", Timelimit="4:00"))
    assert rows(log, "run", "time_limit") == [[end - 60, limit]]


def test_steps_give_what_a_job_used_also_after_a_spreadsheet(log_from):
    step = {"User": "", "Timelimit": "", "submit": 60}
    records = [
        record(7, MaxRSS="", TotalCPU=""),
        record("7.batch", MaxRSS="2048K", TotalCPU="00:02.500", **step),
        record(7, end=100, MaxRSS="1.5G", TotalCPU="01:00:00", **step),
        record(8, MaxRSS="", TotalCPU="00:00:00"),
    ]
    log = log_from(export_text(records, ","))
    assert rows(log, "run", "task_memory_used", "cpu_time") == [
        [600, 1536, 3602.5],
        [600, None, None],
    ]


def test_nodes_serve_as_processors_and_it_says_so(log_from):
    with pytest.warns(SomebusWarning, match="nodes serve as processors"):
        assert rows(log_from(record(ReqCPUS=None, NNodes=3)), "processors") == [[3]]


@given(
    st.lists(
        st.tuples(*[st.text("ab |\n", max_size=6).map("x{}y".format)] * 3), min_size=1, max_size=6
    )
)
def test_bars_and_line_breaks_in_free_text_shift_no_number(tmp_path_factory, texts):
    records = [
        {"JobID": str(n), "JobName": name}
        | record(n, n)
        | {"WorkDir": folder, "NNodes": "2", "SubmitLine": line}
        for n, (name, folder, line) in enumerate(texts, 1)
    ]
    (path := tmp_path_factory.mktemp("log") / "log").write_text(export_text(records))
    expected = [[60 - n, 600, 4, 2] for n in range(1, len(texts) + 1)]
    assert rows(read_log(path), "wait", "run", "processors", "nodes") == expected


def test_a_record_may_span_two_blocks(log_from, monkeypatch):
    records = [record(n, n, JobName=f"one\ntwo {n}") for n in range(1, 40)]
    expected = log_from(*records).jobs
    monkeypatch.setattr(Reader.blocks, "__defaults__", (70,))
    pd.testing.assert_frame_equal(log_from(*records).jobs, expected)
    assert expected["name"][38] == "one\ntwo 39"


def test_each_cause_of_a_bad_line_is_counted_with_an_example(log_from):
    text = export_text([record(1), *(record(n, ReqCPUS="many") for n in range(2, 22))])
    with pytest.warns(SomebusWarning) as caught:
        assert len(log_from(text + "22|2024\ntotal||||||||5").jobs) == 21
    left_out, kept = (str(each.message) for each in caught)
    assert re.search(r"2 × .*23: it has only 2 of.*24: 'total' is not", left_out)
    assert re.search(r"20 × unreadable ReqCPUS.*line 3: 'many'", kept)
    with pytest.raises(InputError, match="9 fields a line, but `columns=` names 8"):
        log_from(text.split("\n", 1)[1], columns=list(record())[:-1])


def test_json_is_read_in_pieces_and_within_limits(log_from, monkeypatch):
    job = {"time": {"submission": NOON}, "state": {"current": "PENDING"}, "name": 'a"},{'}
    text = json.dumps({"n": 123456789, "jobs": [job | {"job_id": n} for n in range(50)]}, indent=1)
    monkeypatch.setattr(json_stream, "_BLOCK", 11)
    monkeypatch.setattr(json_stream, "MAX_VALUE", 100_000)
    assert rows(log_from(text), "name") == [['a"},{']] * 50
    faults = {text[:-40]: "cut short", '{"jobs": [' + "[" * 9000: "nested", '{"a": 1}': "no list"}
    for text, words in (faults | {'{"jobs": ["' + "x" * 200_000: "limit"}).items():
        with pytest.raises(InputError, match=words):
            log_from(text)


def test_very_wide_and_very_empty_files(log_from):
    with pytest.raises(InputError, match="10,000 columns"):
        log_from(",".join(f"c{n}" for n in range(100_000)))
    with pytest.warns(SomebusWarning, match="line 3000003"):
        assert len(log_from(export_text([record()]) + "\n" * 3_000_000 + "?").jobs) == 1


def test_any_name_leaves_the_terminal_intact(somebus, log_from):
    names = ["模拟", "a\x1b[2Jb", "\u202eabc", "two\nlines"]
    done = [record(n, n, n + 5, n + 50 + n % 7, JobName="x") for n in range(1, 61)]
    log_from(
        *done,
        *(record(70 + n, 200, None, None, "PENDING", JobName=name) for n, name in enumerate(names)),
    )
    printed = somebus("jobs", "predict", "log.txt", "--model", "last2").out
    table, _, explanation = printed.partition("\n\n")
    lines = table.splitlines()
    assert len(lines) == 6 and not {"\x1b", "\u202e"} & set(printed)
    assert explanation.count("\n") == 1 and "no waits" in explanation
    assert {line.replace("模拟", "1234").index("pending") for line in lines[2:]} == {
        lines[1].index("State")
    }
    new = ("jobs", "predict", "log.txt", "--model", "last2", "--user", "eve", "--memory")
    assert somebus(*new, "4G").status == 0 and somebus(*new, "lots").refused("512M or 4G")


def test_exports_that_cannot_be_read_rightly_are_refused(log_from):
    with pytest.raises(InputError, match="End or State"):
        log_from(record(End=None, State=None))
    swapped = dict(reversed(record(2).items()))
    with pytest.raises(InputError, match="line 3 is a header"):
        log_from(export_text([record()]) + export_text([swapped]))


def test_a_limit_that_lost_its_seconds(log_from):
    assert rows(log_from(record(Timelimit="02:00")), "time_limit") == [[7200]]


def test_early_records_of_arrays_and_heterogeneous_jobs_are_left_out(log_from):
    early = ["40", "41", "50"]
    final = ["40+0", "40+1", "42", "50_1", "50_2"]
    exports = [record(job_id, 100, None, 105, "CANCELLED") for job_id in early + final]
    assert sorted(log_from(*exports).jobs["job_id"]) == final
