"""Ways to group similar jobs. A grouping names the columns on which its jobs must agree."""

import re
import zlib

import numpy as np
import pandas as pd

# The groupings whose past run times help to predict a new job's, from the broadest to the closest.
RUN_GROUPS = {
    "application": ("application", "processors"),
    "user": ("user",),
    "user_size": ("user", "processors"),
    "user_application": ("user", "application"),
    "user_limit": ("user", "time_limit"),
    "user_request": ("user", "time_limit", "processors"),
    "twin": ("user", "time_limit", "processors", "name", "partition", "qos", "memory", "gpus"),
}
# The groupings whose queues and past waits help to predict a new job's wait.
QUEUE_GROUPS = {
    "machine": (),
    "queue": ("partition", "qos"),
    "size": ("size_class",),
    "shape": ("size_class", "limit_class", "partition", "qos"),
    "own": ("user",),
    "own_shape": ("user", "time_limit", "processors", "partition", "qos"),
}


def application(name: str) -> str:
    """Return a job name with its numbers masked, so that `fit_017` and `fit_018` become equal.

    A name without letters is left as it is, because its number is all that identifies it.
    """
    return re.sub(r"\d+", "#", name) if re.search(r"[^\W\d_]", name) else name


def applications(names: pd.Series) -> pd.Series:
    """Return the `application` of each job name."""
    return names.map({name: application(name) for name in names.unique()})


def runs_named(jobs: pd.DataFrame, name: str) -> pd.DataFrame:
    """Return the jobs called `name` if there are over five, or else all of its application."""
    same = jobs["name"] == name
    return jobs[same if same.sum() > 5 else applications(jobs["name"]) == application(name)]


def group_numbers(jobs: pd.DataFrame, groupings: dict[str, tuple[str, ...]]) -> np.ndarray:
    """Return each job's group number under each grouping, in a matrix of jobs by groupings.

    The numbers are unique across groupings, so that they can all index one array of groups.
    """
    keys = jobs.assign(
        application=applications(jobs["name"]),
        size_class=np.ceil(np.log2(jobs["processors"])),
        limit_class=np.ceil(np.log2(jobs["time_limit"] / 3600)),
    )
    numbers = np.empty((len(jobs), len(groupings)), np.int32)
    taken = 0
    for place, columns in enumerate(groupings.values()):
        groups = keys.groupby([*columns, "cluster"], sort=False, dropna=False)
        numbers[:, place] = taken + groups.ngroup()
        taken += groups.ngroups
    return numbers


def fingerprints(texts: pd.Series) -> np.ndarray:
    """Hash each text to a 24-bit number, which is the same in every log and exact in float32."""
    codes = {text: zlib.crc32(text.encode(errors="replace")) >> 8 for text in texts.unique()}
    return texts.map(codes).to_numpy(float)
