"""Numbers with units, as users write them in cells, options and printed results."""

import subprocess
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from somebus_sim import InputError
from somebus_sim.support.numbers.quantities import (
    ColumnUnit,
    Quantity,
    common_unit,
    read_binary_size,
    read_duration,
    read_quantity,
)


@pytest.mark.parametrize(
    ("text", "unit", "number"),
    [
        ("0.75 h", "min", 45),
        ("3 min 5 s", "s", 185),
        ("1h30m", "min", 90),
        ("2 hours, 1 minute and 3 seconds", "s", 7263),
        ("1:02:03", "s", 3723),
        ("2-00:00:30", "s", 172_830),
        ("1 day, 0:00:01.5", "s", 86_401.5),
        ("7 500", "", 7500),
        ("1\u202f234\u202f567,5 ns", "us", 1234.5675),
        ("1,234,567", "", 1_234_567),
        ("0,25 µs", "ns", 250),
        ("−3e-2 s", "ms", -30),
        ("64KiB", "B", 65_536),
        ("64KB", "B", 64_000),
        ("8 kb", "B", 1000),
        ("10 Gbps", "MB/s", 1250),
        ("2.5ghz", "MHz", 2500),
        ("12.5%", "", 0.125),
        ("1.5M", "", 1_500_000),
        ("3 GFLOPS", "MFLOPS", 3000),
        ("4 mm2", "um2", 4e6),
        ("0", "ms", 0),
    ],
)
def test_a_quantity_is_read_whole(text, unit, number):
    assert read_quantity(text).to(unit) == pytest.approx(number, rel=1e-12)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("1,234 ms", "decimal comma or a thousands separator"),
        ("12:30", "minutes and seconds, or hours and minutes"),
        ("3 s 5 min", "not a finite number"),
        ("3 kB 5 s", "not a finite number"),
        ("12 34", "not a finite number"),
        ("1e999", "not a finite number"),
        ("fast", "not a finite number"),
    ],
)
def test_what_needs_a_guess_is_refused(text, cause):
    with pytest.raises(InputError, match=cause):
        read_quantity(text)


@pytest.mark.parametrize(("text", "unit"), [("5 ms", "B"), ("5", "ms"), ("5 cycles", "flits")])
def test_other_things_do_not_convert(text, unit):
    assert read_quantity(text).to(unit) is None


@settings(derandomize=True, deadline=None, max_examples=50)
@given(st.permutations(["2 s", "40 ms", "0", "1 min", "7 kB", "900 ms"]))
def test_the_common_unit_does_not_depend_on_the_order(texts):
    assert common_unit([*map(read_quantity, texts)]) == ColumnUnit("ms", is_mixed=True)


def test_two_spellings_of_one_unit_are_not_mixed():
    assert not common_unit([Quantity(1, "sec"), Quantity(2, "s")]).is_mixed


def test_plain_numbers_do_not_load_the_units_library():
    code = (
        "import sys; from somebus_sim.cli.shared.commands import *; "
        "from somebus_sim import Design; "
        "from somebus_sim.support.numbers.quantities import read_quantity; "
        "Design(nodes=16, mode='open', load=0.1, message_size='64B'); "
        "read_quantity('1 200,5').to(''); sys.exit('pint' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0


@pytest.mark.parametrize(
    ("text", "options", "seconds"),
    [
        ("2:0:0", {}, 7200),
        ("1:30", {}, 90),
        ("1:30", {"hours_first": True}, 5400),
        ("1-02:30", {}, 95_400),
        ("12:05:00 AM", {}, 300),
        ("1:30 PM", {}, 48_600),
        ("90M", {}, 5400),
        ("2 days", {}, 172_800),
        ("3", {"bare": 60}, 180),
    ],
)
def test_durations(text, options, seconds):
    assert read_duration(text, **options) == seconds


def test_sizes_in_powers_of_1024():
    texts = ["1.50K", "2kb", "2 KiB", "1,024", "1.024", "3 bytes"]
    assert [read_binary_size(text) for text in texts] == [1536, 2048, 2048, 1024, 1024, 3]
    assert read_binary_size("1.250", bare=1000) == 1250


@pytest.mark.parametrize("read", [read_duration, read_binary_size])
@pytest.mark.parametrize("text", ["5 GHz", "-5h", "1,500K", "soon"])
def test_what_is_no_duration_or_size(read, text):
    with pytest.raises(InputError):
        read(text)


def test_a_usual_time_limit_is_read_without_loading_pint():
    program = (
        "import sys; from somebus_sim.support.numbers.quantities import read_duration; "
        "print(read_duration('2h'), read_duration('90m'), 'pint' in sys.modules)"
    )
    printed = subprocess.check_output([sys.executable, "-c", program], text=True)
    assert printed.split() == ["7200.0", "5400.0", "False"]
