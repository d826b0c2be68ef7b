"""Turn the times in a log into Unix times, whether they are timestamps, numbers or text."""

import re

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from somebus_sim.jobs.logs.log import DAY
from somebus_sim.jobs.logs.reader import Reader
from somebus_sim.jobs.logs.values.dates import NUMERIC_FORMATS, infer_dates, parse_dates
from somebus_sim.jobs.logs.values.zones import Readings, fixed_zone, in_zone, offsets_of, unix_times
from somebus_sim.support.errors import InputError

_NO_TIME = pa.array(["", "Unknown", "None"])  # as sacct writes it
_LATEST_READ = 9e9  # seconds since 1970; pandas holds no time after the year 2262
_LATEST_TYPED = 7.3e9  # the year 2201

# A spreadsheet counts days from the end of 1899, and calls that a serial day.
_SERIAL_DAY_OF_1970 = 25_569
_FIRST_SERIAL_DAY = 30_000  # 1982
_LAST_SERIAL_DAY = 60_000  # 2064
# Between these lie the times that are written as digits, such as 20260302080000.
_FIRST_DIGIT_TIME = 1.9e13
_LAST_DIGIT_TIME = 2.1e13
# Unix times beyond these are in milliseconds, microseconds and nanoseconds.
_FINER_UNITS_FROM = (1e11, 1e14, 1e17)

_UNIX_TIME = r"\d{9,10}(?:\.\d+)?"
_ROUNDED_UNIX_TIME = re.compile(r"\d[.,]\d{2,7}E\+09")
_MONTH_AND_DAY = r"(0[1-9]|1[0-2])[0-3]\d"
# 20240131, 202401310930 or 240131093000.
_DATE_AS_DIGITS = re.compile(rf"20\d\d{_MONTH_AND_DAY}(\d{{4}})?|[012]\d{_MONTH_AND_DAY}\d{{6}}")
_BARE_DATE = re.compile(r"\d{4}[-/]\d\d?[-/]\d\d?")
# In both, the first group is the end of the time of day, and the second is the zone.
_ZONE_AS_OFFSET = r"(:\d\d(?:\.\d+)?) ?(Z|[+-]\d\d(?::?\d\d)?)$"
_ZONE_AS_NAME = r"(:\d\d(?:\.\d+)?(?: [AP]M)?) ?\b([A-Z]{2,4}T|[CEMPW][A-Z]T|UTC|MSK)\b"
_OFFSET = re.compile(r"(?P<sign>[+-])(?P<hours>\d\d):?(?P<minutes>\d\d)?")


def from_iso(column: pa.ChunkedArray, reader: Reader) -> Readings | None:
    """Read a column of timestamps or of plain ISO 8601 text quickly, or else return `None`."""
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
    seconds = unix_times(times)
    return Readings(seconds, seconds)


def from_numbers(
    numbers: np.ndarray, reader: Reader, source: str, may_be_relative: bool
) -> Readings:
    """Read Unix times, a spreadsheet's serial days, or dates that are written as digits.

    The size of the numbers tells which they are. With `may_be_relative`, they may also be seconds
    from the start of the log, which can have the size of serial days.
    """
    if reader.time_format == "serial":
        return _from_serial_days(numbers, reader.timezone)
    known = numbers[numbers > 0]
    if reader.time_format or not len(known):
        return Readings(numbers, numbers)

    usual = np.median(known)
    if _FIRST_SERIAL_DAY < usual < _LAST_SERIAL_DAY:
        if not may_be_relative:
            return _from_serial_days(numbers, reader.timezone)
        are_all_days = known.min() > _FIRST_SERIAL_DAY and known.max() < _LAST_SERIAL_DAY
        if are_all_days and (known % 1).any():
            raise InputError(
                f"{source}: {known[0]:.12g} may be a spreadsheet's serial day, or a number of "
                'seconds; say which with `time_format="serial"` or `time_format="seconds"`'
            )
    if _FIRST_DIGIT_TIME < usual < _LAST_DIGIT_TIME:
        digits = pd.Series(numbers).map("{:.0f}".format)
        return in_zone(parse_dates(digits, "%Y%m%d%H%M%S"), reader.timezone)
    ticks_a_second = 1000.0 ** np.searchsorted(_FINER_UNITS_FROM, usual)
    seconds = numbers / ticks_a_second
    return Readings(seconds, seconds)


def _from_serial_days(days: np.ndarray, timezone: str | None) -> Readings:
    seconds = ((days - _SERIAL_DAY_OF_1970) * DAY).round().clip(-1, _LATEST_READ)
    return in_zone(pd.Series(pd.to_datetime(seconds, unit="s")), timezone)


def refuse_unclear_numbers(sample: list[str], reader: Reader, source: str) -> None:
    """Refuse Unix times that a spreadsheet has rounded, and numbers that may be dates."""
    for text in sample:
        if _ROUNDED_UNIX_TIME.fullmatch(text):
            raise InputError(
                f"{source}: a spreadsheet has rounded the time {text}; export it again"
            )
    if not reader.time_format and all(_DATE_AS_DIGITS.fullmatch(text) for text in sample):
        raise InputError(
            f"{source}: {sample[0]} may be a date or a number of seconds; say which, as in "
            '`time_format="%Y%m%d%H%M"` or `time_format="seconds"`'
        )


def refuse_bare_dates(sample: list[str], source: object) -> None:
    """Refuse submit times that have no time of day, and so give no waits."""
    if sample and all(_BARE_DATE.fullmatch(text) for text in sample):
        raise InputError(f"{source}: the submit times, such as {sample[0]}, lack the time of day")


def from_texts(texts: pd.Series, reader: Reader, source: object) -> Readings:
    """Read times in any one spelling, each with or without a zone. Other text gives NaN."""
    texts = texts.astype(str).str.replace("[\\s\u202f\xa0]+", " ", regex=True)
    unix = pd.to_numeric(texts.where(texts.str.fullmatch(_UNIX_TIME))).to_numpy(float)
    texts, zones = _split_off_zones(texts)
    texts = texts.where(np.isnan(unix) & texts.str.contains(r"\d"))
    if reader.time_format is None or reader.time_format in NUMERIC_FORMATS:
        local = infer_dates(texts, source)
    else:
        local = parse_dates(texts, reader.time_format)

    offsets = zones.map(_offsets(zones, local, reader, source)).to_numpy(float)
    with_own_zone = np.fmax(unix, in_zone(local, None).early - offsets)
    in_users_zone = in_zone(local, reader.timezone)
    lacks_zone = np.isnan(with_own_zone)
    return Readings(
        early=np.where(lacks_zone, in_users_zone.early, with_own_zone),
        late=np.where(lacks_zone, in_users_zone.late, with_own_zone),
        is_local=bool(np.isfinite(in_users_zone.early[lacks_zone]).any()),
    )


def _split_off_zones(texts: pd.Series) -> tuple[pd.Series, pd.Series]:
    """Return the texts without their zones, and the zones, such as `+01:00` or `CET`."""
    zones = pd.Series(np.nan, texts.index, object)
    for pattern in (_ZONE_AS_OFFSET, _ZONE_AS_NAME):
        has_zone = texts.str.count(pattern) > 0
        zones[has_zone] = texts[has_zone].str.extract(pattern)[1]
        texts = texts.mask(has_zone, texts[has_zone].str.replace(pattern, r"\1", regex=True))
    return texts, zones


def _offsets(
    zones: pd.Series, local: pd.Series, reader: Reader, source: object
) -> dict[str, float]:
    """Return the seconds by which each of the `zones` is ahead of UTC."""
    offsets = {"Z": 0.0}
    last_seen = {}  # for each abbreviation, the latest clock time that has it
    for zone, clock in local.groupby(zones).max().dropna().items():
        offset = _OFFSET.fullmatch(zone)
        if offset:
            seconds = 3600 * int(offset["hours"]) + 60 * int(offset["minutes"] or 0)
            offsets[zone] = -seconds if offset["sign"] == "-" else seconds
        elif zone != "Z":
            last_seen[zone] = clock.to_pydatetime(warn=False)
    if not last_seen:
        return offsets

    named_offsets, is_certain = offsets_of(last_seen, reader.timezone, source)
    latest = max(last_seen, key=lambda zone: last_seen[zone])
    latest_zone = fixed_zone(named_offsets[latest])
    if named_offsets[latest]:
        reader.logged_timezone = latest_zone
    if not is_certain:
        reader.is_zone_known = False
        finding = f"{latest} taken as {latest_zone}; if it is not, give `timezone=`"
        reader.findings.kept(finding, [source], warns=True)
    return offsets | named_offsets


def parse_moment(text: str | float, timezone: str, option: str = "`now=`") -> float:
    """Return the Unix time that a user gave for an `option`, on the clock of `timezone`."""
    seconds = _typed_moment(text.strip(), timezone) if isinstance(text, str) else float(text)
    if not 0 <= seconds < _LATEST_TYPED:
        raise InputError(
            f"{option} {text!r} is not a time with one reading; write it as 2024-01-31T09:30"
        )
    return seconds


def _typed_moment(text: str, timezone: str) -> float:
    """Return the Unix time that a text stands for, or NaN if it has no meaning or several."""
    if text == "now":
        return pd.Timestamp.now("UTC").timestamp()
    if re.fullmatch(r"20\d{6}", text):  # a date, or seconds
        return np.nan
    if re.fullmatch(r"\d+(\.\d*)?", text):
        return float(text)
    if ":" not in text:
        text += " 00:00"
    try:
        return from_texts(pd.Series([text]), Reader(timezone=timezone), text).early[0]
    except InputError:  # its advice is meant for files
        return np.nan
