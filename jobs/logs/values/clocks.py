"""From clock times, which mostly name no zone, to Unix times."""

import contextlib
import re
import warnings
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pandas.tseries.api import guess_datetime_format

from somebus_sim.jobs.logs.reader import Reader
from somebus_sim.jobs.logs.values.zones import fixed_zone, offsets_of
from somebus_sim.support.errors import InputError

NUMERIC = ("seconds", "serial")  # the values of --time-format that are not strftime formats
_EPOCH, _SERIAL_EPOCH = pd.Timestamp(0, tz="UTC"), 25_569
_NO_TIME = pa.array(["", "Unknown", "None"])
_OFFSET = r"(:\d\d(?:\.\d+)?) ?(Z|[+-]\d\d(?::?\d\d)?)$"
_ZONE_NAME = r"(:\d\d(?:\.\d+)?(?: [AP]M)?) ?\b([A-Z]{2,4}T|[CEMPW][A-Z]T|UTC|MSK)\b"
# What spreadsheets and SLURM_TIME_FORMAT commonly make of a time. pandas guesses further ones.
_DATES = (
    *("%m/%d/%Y", "%d/%m/%Y", "%m/%d/%y", "%d/%m/%y", "%d.%m.%Y", "%d.%m.%y", "%Y.%m.%d"),
    *("%d-%m-%Y", "%m-%d-%Y", "%d-%m-%y", "%m-%d-%y", "%y-%m-%d", "%d-%b-%Y", "%d-%b-%y"),
)
_TIMES = ("%H:%M:%S", "%H:%M", "%I:%M:%S %p", "%I:%M %p", "%H:%M:%S.%f")


class Readings(NamedTuple):
    """Unix times. `early` and `late` differ in the hour that clocks repeat.

    `is_local` says that the times named no zone, and so were read in the reader's, or else as UTC.
    """

    early: np.ndarray
    late: np.ndarray
    is_local: bool = False


def check_time_format(spelling: str) -> str:
    """Return a valid value of `--time-format`, with strftime's shorthands written out."""
    for short, full in {
        "%F": "%Y-%m-%d",
        "%T": "%H:%M:%S",
        "%R": "%H:%M",
        "%D": "%m/%d/%y",
    }.items():
        spelling = spelling.replace(short, full)
    # Zones are read from the text itself.
    spelling = re.sub(
        " ?%[zZ]", "", "seconds" if spelling == "%s" else spelling.replace("%e", "%d")
    )
    with contextlib.suppress(ValueError, re.error):
        pd.to_datetime(pd.Series(["x"]), format=spelling, errors="coerce")
        if spelling in NUMERIC or "%y" in spelling.lower():
            return spelling
    raise InputError(
        f"--time-format takes seconds, serial, or a strftime format with a year, such as "
        f"'%d/%m/%Y %H:%M:%S', not {spelling!r}"
    )


def from_iso(column: pa.ChunkedArray, reader: Reader) -> Readings | None:
    """Read a column of timestamps or of plain ISO 8601 text quickly, or return `None`."""
    if not pa.types.is_timestamp(column.type):
        if reader.time_format:
            return None
        try:
            texts = column.cast(pa.string())
            column = pc.if_else(pc.is_in(texts, _NO_TIME), None, texts).cast(pa.timestamp("s"))
        except pa.ArrowException:
            return None
    times = column.to_pandas()
    if column.type.tz is None:
        return in_zone(times, reader.timezone)
    seconds = _seconds(times)
    return Readings(seconds, seconds)


def from_numbers(
    numbers: np.ndarray, reader: Reader, source: str, reads_serial_days: bool
) -> Readings:
    """Read seconds or their thousandths since 1970, or a spreadsheet's serial days."""
    known = numbers[numbers > 0]
    usual = np.median(known) if len(known) and not reader.time_format else 0
    is_serial = 30_000 < usual < 60_000
    if is_serial and not reads_serial_days:
        if known.min() > 30_000 and known.max() < 60_000 and (known % 1).any():
            raise InputError(
                f"{source}: {known[0]:.12g} may be a spreadsheet's serial day, or a number of "
                "seconds; say which with --time-format serial or --time-format seconds"
            )
    elif is_serial or reader.time_format == "serial":
        seconds = ((numbers - _SERIAL_EPOCH) * 86_400).round().clip(-1, 9e9)
        return in_zone(pd.Series(pd.to_datetime(seconds, unit="s")), reader.timezone)
    if 1.9e13 < usual < 2.1e13:  # such as 20260302080000
        digits = pd.Series(numbers).map("{:.0f}".format)
        return in_zone(
            pd.to_datetime(digits, format="%Y%m%d%H%M%S", errors="coerce"), reader.timezone
        )
    seconds = numbers / 1000.0 ** np.searchsorted([1e11, 1e14, 1e17], usual)
    return Readings(seconds, seconds)


def refuse_unclear_numbers(sample: list[str], reader: Reader, source: str) -> None:
    """Refuse Unix times that a spreadsheet has rounded, and numbers that may be dates."""
    for text in sample:
        if re.fullmatch(r"\d[.,]\d{2,7}E\+09", text):
            raise InputError(
                f"{source}: a spreadsheet has rounded the time {text}; export it again"
            )
    day = r"\d\d(0[1-9]|1[0-2])[0-3]\d"
    dated = rf"20{day}(\d{{4}})?|[012]\d(0[1-9]|1[0-2])[0-3]\d\d{{6}}"
    if not reader.time_format and all(re.fullmatch(dated, text) for text in sample):
        raise InputError(
            f"{source}: {sample[0]} may be a date or a number of seconds; say which, as in "
            "--time-format %Y%m%d%H%M or --time-format seconds"
        )


def refuse_bare_dates(sample: list[str], source: object) -> None:
    """Refuse submit times that have no time of day, and so give no waits."""
    if sample and all(re.fullmatch(r"\d{4}[-/]\d\d?[-/]\d\d?", text) for text in sample):
        raise InputError(f"{source}: the submit times, such as {sample[0]}, lack the time of day")


def from_texts(texts: pd.Series, reader: Reader, source: object) -> Readings:
    """Read times in any one spelling. A text that is no time gives NaN."""
    texts = texts.astype(str).str.replace("[\\s\u202f\xa0]+", " ", regex=True)
    unix = pd.to_numeric(texts.where(texts.str.fullmatch(r"\d{9,10}(?:\.\d+)?"))).to_numpy(float)
    zones = pd.Series(np.nan, texts.index, object)
    for pattern in (_OFFSET, _ZONE_NAME):
        stated = texts.str.contains(pattern.replace("(?:", "(").replace("(", "(?:"))
        zones[stated] = texts[stated].str.extract(pattern)[1]
        texts = texts.mask(stated, texts[stated].str.replace(pattern, r"\1", regex=True))
    texts = texts.where(np.isnan(unix) & texts.str.contains(r"\d"))
    if reader.time_format not in (None, *NUMERIC):
        local = pd.to_datetime(texts, format=reader.time_format, errors="coerce")
    else:
        local = _wall_clock(texts, source)
    offsets = zones.map(_offsets(zones, local, reader, source)).to_numpy(float)
    fixed = np.fmax(unix, in_zone(local, None).early - offsets)
    placed = in_zone(local, reader.timezone)
    lacks_zone = np.isnan(fixed)
    return Readings(
        early=np.where(lacks_zone, placed.early, fixed),
        late=np.where(lacks_zone, placed.late, fixed),
        is_local=bool(np.isfinite(placed.early[lacks_zone]).any()),
    )


def _offsets(
    zones: pd.Series, local: pd.Series, reader: Reader, source: object
) -> dict[str, float]:
    """Return the seconds by which each zone that the texts state is ahead of UTC."""
    offsets, named = {"Z": 0.0}, {}
    for zone, clock in local.groupby(zones).max().dropna().items():
        if match := re.fullmatch(r"([+-])(\d\d):?(\d\d)?", zone):
            offsets[zone] = int(f"{match[1]}60") * (60 * int(match[2]) + int(match[3] or 0))
        elif zone != "Z":
            named[zone] = clock.to_pydatetime(warn=False)
    if named:
        found, is_certain = offsets_of(named, reader.timezone, source)
        latest = max(named, key=named.__getitem__)
        if found[latest]:
            reader.logged_timezone = fixed_zone(found[latest])
        if not is_certain:
            finding = (
                f"{latest} taken as {fixed_zone(found[latest])}; if it is not, give --timezone"
            )
            reader.note(finding, [source], left_out=False, warns=True)
        offsets |= found
    return offsets


def in_zone(local: pd.Series, timezone: str | None) -> Readings:
    """Read clock times in a zone, or as UTC if there is none."""
    is_local = bool(local.notna().any())
    if timezone is None:
        seconds = _seconds(local.dt.tz_localize("UTC"))
        return Readings(seconds, seconds, is_local)
    local = local.clip(pd.Timestamp("1900"), pd.Timestamp("2250"))  # where zones have rules
    early, late = (
        local.dt.tz_localize(timezone, np.full(len(local), is_summer), "shift_forward")
        for is_summer in (True, False)
    )
    return Readings(_seconds(early), _seconds(late), is_local)


def _seconds(times: pd.Series) -> np.ndarray:
    return (times - _EPOCH.as_unit("s")).dt.total_seconds().to_numpy()


def _wall_clock(texts: pd.Series, source: object) -> pd.Series:
    is_iso = texts.str.match(r"\d{4}[-/]?\d\d?[-/]?\d\d?(?:[T ]\d[\d:.]*)?$", na=False)
    standard = pd.to_datetime(texts.where(is_iso), format="ISO8601", errors="coerce")
    others = (
        texts[standard.isna()].dropna().str.replace(r"(\d)(?:T|, )(\d\d?:)", r"\1 \2", regex=True)
    )
    if len(others) <= standard.count():  # a few odd ones are mistakes, not another spelling
        return standard
    sample = others.iloc[:: len(others) // 200 + 1]
    readings = [
        _with_midnights(others, spelling)
        for spelling in _spellings(sample)
        if pd.to_datetime(sample, format=spelling, errors="coerce").count() > len(sample) / 2
    ]
    readings.sort(key=pd.Series.count, reverse=True)
    if readings and re.match(r"\d\d[/.]\d\d[/.]\d\d ", others.iloc[0]):
        # 26/03/14 may begin with its year. Read wrongly, each day would become a year.
        year_first = pd.to_datetime(others, format="mixed", yearfirst=True, errors="coerce")
        if year_first.count() >= readings[0].count() and 30 * _span(year_first) < _span(
            readings[0]
        ):
            readings = [year_first]
    if not readings:
        raise InputError(
            f"{source}: cannot read {others.iloc[0][:40]!r} as a date with its year and a time of "
            "day; name its spelling with --time-format, or export without SLURM_TIME_FORMAT"
        )
    for rival in readings[1:]:
        if rival.count() == readings[0].count() and not rival.equals(readings[0]):
            raise InputError(
                f"{source}: {others.iloc[0]!r} may have the day or the month first; say which, as "
                "in --time-format '%d/%m/%Y %H:%M:%S', or save times as 2024-01-31T09:30:00"
            )
    return readings[0].reindex(texts.index).fillna(standard)


def _span(times: pd.Series) -> pd.Timedelta:
    return times.max() - times.min()


def _spellings(sample: pd.Series) -> set[str]:
    with warnings.catch_warnings(action="ignore"):  # pandas warns when the day must come first
        guesses = {
            guess_datetime_format(text, dayfirst=dayfirst and not re.match(r"\d{4}", text)) or ""
            for text in sample.iloc[:: len(sample) // 10 + 1]
            for dayfirst in (False, True)
        }
    complete = {
        each for each in guesses if "%Y" in each and "%M" in each and "%z" not in each.lower()
    }
    return complete | {f"{date} {time}" for date in _DATES for time in _TIMES}


def _with_midnights(texts: pd.Series, spelling: str) -> pd.Series:
    """Read the spelling, and its date alone, to which some programs shorten midnight."""
    times = pd.to_datetime(texts, format=spelling, errors="coerce")
    date = re.split(" %[HI]", spelling)[0]
    bare = texts[times.isna()] if "%y" in date.lower() else texts[:0]
    return times.fillna(pd.to_datetime(bare, format=date, errors="coerce"))


def parse_moment(text: str | float, timezone: str, option: str = "--now") -> float:
    """Return the Unix time that a user typed, on the clock of `timezone`."""
    if text == "now":
        return pd.Timestamp.now("UTC").timestamp()
    if isinstance(text, str) and not re.fullmatch(r"\d+(\.\d*)?", text.strip()):
        clock = pd.Series([text.strip() if ":" in text else f"{text.strip()} 00:00"])
        try:
            seconds = from_texts(clock, Reader(timezone=timezone), option).early[0]
        except InputError:  # its advice is for files
            seconds = -1
    else:
        seconds = -1 if isinstance(text, str) and re.fullmatch(r"20\d{6}", text) else float(text)
    if not 0 <= seconds < 7.3e9:
        raise InputError(
            f"{option} {text!r} is not a time with one reading; write it as 2024-01-31T09:30"
        )
    return seconds
