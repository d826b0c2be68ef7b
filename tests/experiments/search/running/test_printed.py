"""How results are found in what a simulator prints."""

import pytest

from somebus_sim import InputError
from somebus_sim.experiments import Command, optimize
from somebus_sim.experiments.search.history.results import ResultColumn
from somebus_sim.experiments.search.running.printed import results_in

pytestmark = pytest.mark.filterwarnings("ignore::somebus_sim.SomebusWarning")


def read(text, *patterns):
    return Command("sim", patterns).results_in(text, "")


def quantity(value):
    column = ResultColumn([value])
    return column.number(value), column.unit.name


@pytest.mark.parametrize(
    ("printed", "expected"),
    [
        ("3 min 4 s", (184, "s")),
        ("1m2.5s", (62.5, "s")),
        ("1:02:03", (3723, "s")),
        ("2.5   h", (2.5, "h")),
        ("7 [ms]", (7, "ms")),
        ("7 ± 0.2 ms", (7, "ms")),
        ("7 us +/- 20 ns", (7, "us")),
        ("3 GFLOPS", (3, "GFLOPS")),
        ("1\u202f234\u202f567", (1234567, "")),
        ("7 at load 0.3", (7, "")),
        ("7 in total", (7, "")),
        ("7 saturated", (7, "")),
        ("7 s=3", (7, "")),
        ("85%", (0.85, "")),
        ("\x1b[1;32m7\x1b[0m ms", (7, "ms")),
        ("1 ms\rt = 7 ms", (7, "ms")),
    ],
)
@pytest.mark.parametrize("patterns", [(), (r"t=t = (\S+)",)])
def test_a_value_is_read_whole(printed, expected, patterns):
    assert quantity(read(f"t = {printed}\n", *patterns)["t"]) == expected


@pytest.mark.parametrize("printed", ["1 h 30", "3 / 4", "2.5 x 10^3", "12 34", "2:36", "1,234"])
def test_a_part_of_a_value_never_passes_for_it(printed):
    with pytest.raises(InputError):
        quantity(read(f"t = {printed}")["t"])


def test_a_pattern_says_whether_digits_are_thousands_or_another_column():
    assert quantity(read("n = 31 250")["n"]) == (31250, "")
    assert read("n 31 250", r"n=n (\S+)") == {"n": "31 or 31 250"}
    assert read("n 31 250", r"n=n (\S+) \d+") == {"n": 31}
    assert quantity(read("n 31 250", r"n=n (.+)")["n"]) == (31250, "")
    assert read("n 31 torus", r"n=n (\S+)") == {"n": 31}


@pytest.mark.parametrize(
    "last",
    [
        '\t{"t": 2}',
        '12:00:01 [info] {"t": 2}',
        '{"t": \n{"t": 2}',
        '{"t": 2}\n{"event": "done"}',
        '{\n  "t": 2,\n  "early": {"t": 9}\n}',
        '[\n  {"t": 2}\n]',
        '{"log": "' + "x" * 50_000 + '", "t": 2}',
        "t = 2",
    ],
    ids=range(8),
)
def test_the_later_value_wins(last):
    assert read('t=8\n{"t": 9}\n' + last)["t"] == 2


@pytest.mark.parametrize("last", ['{"t": 2', '{"t": nan}', '{"a": inf,\n "t": 2}'])
def test_an_earlier_value_does_not_stand_in_for_broken_json(last):
    assert read('{"t": 9}\n' + last)["t"] == "in broken JSON"


@pytest.mark.parametrize(
    "printed",
    [
        'log\n{"time": 2, "cache": {"misses": 5}}\nbye',
        '{\n "time": 2,\n "cache_misses": 5\n}',
        "time=1\ntime=2 cache_misses=5",
        "time = 2\ncache misses = 5 (3 samples)",
    ],
)
def test_results_as_json_or_as_pairs(printed):
    assert Command("echo {text}").run({"text": printed}, 1, 0).results == {
        "time": 2,
        "cache_misses": 5,
    }


def test_printed_numbers_keep_their_commas_and_units():
    text = 'a=1,234.5 b=12,5 c=1,234 d=7,e=8 s=3\nMean wait = 900 us (3 samples)\n{"j": 1}\n'
    expected = {"a": "1,234.5", "b": "12,5", "c": "1,234", "d": 7, "e": 8, "s": 3, "j": 1}
    assert results_in(text) == expected | {"Mean_wait": "900 us"}
    times = {1: "1.2 ms", 2: "900us", None: "0.002 s"}
    found = optimize(lambda d: {"t": times[d["x"]]}, ranges={"x": [*times]}, minimize="t", budget=3)
    assert (found.best["t"] / found.best["t"][0]).tolist() == pytest.approx([1, 12 / 9, 20 / 9])
