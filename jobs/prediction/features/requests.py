"""Features of the request itself: what a job asks for, who asks, and when."""

import numpy as np
import pandas as pd

from somebus_sim.jobs.prediction.features.records import UNKNOWN
from somebus_sim.jobs.prediction.similar import fingerprints

_NUMBERS = ("time_limit", "processors", "memory", "gpus", "executable_size")
_LABELS = ("user", "application", "partition", "qos", "account", "cluster")
REQUEST_FEATURES = (*_NUMBERS, "area", "hour", "weekday", "week_hour", "day", *_LABELS)


def request_features(jobs: pd.DataFrame, timezone: str) -> np.ndarray:
    """Return a row of `REQUEST_FEATURES` for each job.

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
        day=jobs["submit"] / 86_400,
        **{name: fingerprints(jobs[name]) for name in _LABELS},
    )
    return table.fillna(UNKNOWN).clip(UNKNOWN, 1e30).to_numpy(np.float32)
