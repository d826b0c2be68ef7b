"""Features of the request itself: what a job asks for, who asks, and when."""

import zlib

import numpy as np
import pandas as pd

from somebus_sim.jobs.logs.log import DAY
from somebus_sim.jobs.prediction.features.records import UNKNOWN

_NUMBERS = ("time_limit", "processors", "memory", "gpus", "executable_size")
_LABELS = ("user", "application", "partition", "qos", "account", "cluster")
FEATURES = (*_NUMBERS, "area", "hour", "weekday", "week_hour", "day", *_LABELS)
LARGEST_FEATURE = 1e30  # safely within float32


def describe(jobs: pd.DataFrame, timezone: str) -> np.ndarray:
    """Return a row of `FEATURES` for each job of a table that also has an `application` column.

    `area` is the request in processor-seconds. Hours and weekdays are those of `timezone`, and
    `day` counts days since 1970. Texts are hashed to numbers, and missing values are `UNKNOWN`.
    """
    clock = pd.to_datetime(jobs["submit"], unit="s", utc=True).dt.tz_convert(timezone).dt
    hour = clock.hour + clock.minute / 60
    table = jobs[list(_NUMBERS)].assign(
        area=jobs["time_limit"] * jobs["processors"],
        hour=hour,
        weekday=clock.day_of_week,
        week_hour=24 * clock.day_of_week + hour,
        day=jobs["submit"] / DAY,
    )
    for name in _LABELS:
        table[name] = _hashes(jobs[name])
    return table.fillna(UNKNOWN).clip(UNKNOWN, LARGEST_FEATURE).to_numpy(np.float32)


def _hashes(texts: pd.Series) -> np.ndarray:
    """Hash each text to a 24-bit number, which is the same in every log and exact in float32."""
    places, distinct = texts.factorize()
    hashes = [zlib.crc32(text.encode(errors="replace")) >> 8 for text in distinct.tolist()]
    return np.array(hashes, float)[places]
