"""Work out how a column spells its dates and times, such as `14/05/2024 12:00`, and read them."""

import contextlib
import re
import warnings

import pandas as pd
from pandas.tseries.api import guess_datetime_format

from somebus_sim.support.errors import InputError
from somebus_sim.support.tables.files.blocks import SHOWN

NUMERIC_FORMATS = ("seconds", "serial")  # the time formats that are not those of strftime
# strftime's shorthands, which pandas does not know.
_SHORTHANDS = {"%F": "%Y-%m-%d", "%T": "%H:%M:%S", "%R": "%H:%M", "%D": "%m/%d/%y", "%e": "%d"}
# What spreadsheets and SLURM_TIME_FORMAT commonly make of a time. pandas guesses further ones.
_DATE_FORMATS = (
    "%m/%d/%Y",
    "%d/%m/%Y",
    "%m/%d/%y",
    "%d/%m/%y",
    "%d.%m.%Y",
    "%d.%m.%y",
    "%Y.%m.%d",
    "%d-%m-%Y",
    "%m-%d-%Y",
    "%d-%m-%y",
    "%m-%d-%y",
    "%y-%m-%d",
    "%d-%b-%Y",
    "%d-%b-%y",
)
_TIME_FORMATS = ("%H:%M:%S", "%H:%M", "%I:%M:%S %p", "%I:%M %p", "%H:%M:%S.%f")
_ISO_TIME = r"\d{4}[-/]?\d\d?[-/]?\d\d?(?:[T ]\d[\d:.]*)?$"
_TWO_DIGIT_DATE = re.compile(r"\d\d[/.]\d\d[/.]\d\d ")
_TEXTS_TRIED = 200  # each format is tried on so many texts, before it is tried on all
_TEXTS_GUESSED_FROM = 10
# If days are taken for years, a log's period grows by far more than this factor.
_PERIOD_GROWTH = 30


def check_time_format(time_format: str) -> str:
    """Return a user's time format with its shorthands written out, or raise `InputError`."""
    if time_format == "%s":
        return "seconds"
    for short, full in _SHORTHANDS.items():
        time_format = time_format.replace(short, full)
    time_format = re.sub(" ?%[zZ]", "", time_format)  # zones are read from the text itself
    if time_format in NUMERIC_FORMATS or "%y" in time_format.lower():
        with contextlib.suppress(ValueError, re.error):
            parse_dates(pd.Series(["x"]), time_format)  # which fails if the format is not valid
            return time_format
    raise InputError(
        "`time_format=` takes seconds, serial, or a strftime format with a year, such as "
        f"'%d/%m/%Y %H:%M:%S', not {time_format!r}"
    )


def parse_dates(texts: pd.Series, time_format: str) -> pd.Series:
    """Read texts in one strftime format. A text that does not fit gives NaT."""
    return pd.to_datetime(texts, format=time_format, errors="coerce")


def infer_dates(texts: pd.Series, source: object) -> pd.Series:
    """Read texts in the format that fits most of them, or raise `InputError` if that is unclear."""
    is_iso = texts.str.match(_ISO_TIME, na=False)
    iso_times = parse_dates(texts.where(is_iso), "ISO8601")
    others = texts[iso_times.isna()].dropna()
    if len(others) <= iso_times.count():  # a few odd ones are mistakes, not another spelling
        return iso_times

    # From here on, a space stands between the date and the time of day.
    others = others.str.replace(r"(\d)(?:T|, )(\d\d?:)", r"\1 \2", regex=True)
    readings = _possible_readings(others)
    if not readings:
        raise InputError(
            f"{source}: cannot read {others.iloc[0][:SHOWN]!r} as a date with its year and a time "
            "of day; name its spelling with `time_format=`, or export without SLURM_TIME_FORMAT"
        )
    best, *rivals = readings
    if any(rival.count() == best.count() and not rival.equals(best) for rival in rivals):
        raise InputError(
            f"{source}: {others.iloc[0]!r} may have the day or the month first; say which, as "
            'in `time_format="%d/%m/%Y %H:%M:%S"`, or save times as 2024-01-31T09:30:00'
        )
    return best.reindex(texts.index).fillna(iso_times)


def _possible_readings(texts: pd.Series) -> list[pd.Series]:
    """Read the texts in each format that fits most of them. The fullest reading comes first."""
    sample = _evenly_spaced(texts, _TEXTS_TRIED)
    readings = []
    for time_format in _candidate_formats(sample):
        if parse_dates(sample, time_format).count() > len(sample) / 2:
            readings.append(_with_midnights(texts, time_format))
    readings.sort(key=pd.Series.count, reverse=True)

    if readings and _TWO_DIGIT_DATE.match(texts.iloc[0]):  # 26/03/14 may begin with its year
        year_first = pd.to_datetime(texts, format="mixed", yearfirst=True, errors="coerce")
        reads_as_many = year_first.count() >= readings[0].count()
        if reads_as_many and _PERIOD_GROWTH * _period(year_first) < _period(readings[0]):
            return [year_first]
    return readings


def _candidate_formats(sample: pd.Series) -> set[str]:
    """Return the common formats, and those that pandas guesses from the sample."""
    formats = {f"{date} {time}" for date in _DATE_FORMATS for time in _TIME_FORMATS}
    guesses = []
    with warnings.catch_warnings(action="ignore"):  # pandas warns when the day must come first
        for text in _evenly_spaced(sample, _TEXTS_GUESSED_FROM):
            guesses.append(guess_datetime_format(text))
            if not re.match(r"\d{4}", text):  # nobody writes the year, then the day
                guesses.append(guess_datetime_format(text, dayfirst=True))
    for guess in filter(None, guesses):
        if "%Y" in guess and "%M" in guess and "%z" not in guess.lower():
            formats.add(guess)
    return formats


def _with_midnights(texts: pd.Series, time_format: str) -> pd.Series:
    """Read the format, and also its date alone, to which some programs shorten midnight."""
    times = parse_dates(texts, time_format)
    date_format = re.split(" %[HI]", time_format)[0]
    if "%y" not in date_format.lower():  # the year comes after the time of day
        return times
    return times.fillna(parse_dates(texts[times.isna()], date_format))


def _evenly_spaced(texts: pd.Series, most: int) -> pd.Series:
    step = len(texts) // most + 1
    return texts.iloc[::step]


def _period(times: pd.Series) -> pd.Timedelta:
    return times.max() - times.min()
