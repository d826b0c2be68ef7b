"""Which jobs count as alike."""

import re
import zlib

import numpy as np
import pandas as pd

# Jobs whose past run times bear on a new job's, from the loosest likeness to the closest.
RUN_GROUPS = {
    "application": ("application", "processors"),
    "user": ("user",),
    "user_size": ("user", "processors"),
    "user_application": ("user", "application"),
    "user_limit": ("user", "time_limit"),
    "user_request": ("user", "time_limit", "processors"),
    "twin": ("user", "time_limit", "processors", "name", "partition", "qos", "memory", "gpus"),
}
# Jobs whose waits do.
QUEUE_GROUPS = {
    "machine": (),
    "queue": ("partition", "qos"),
    "size": ("size_class",),
    "shape": ("size_class", "limit_class", "partition", "qos"),
    "own": ("user",),
    "own_shape": ("user", "time_limit", "processors", "partition", "qos"),
}


def application(name: str) -> str:
    """`fit_017` and `fit_018` are one application. Names that are only numbers stay apart."""
    return re.sub(r"\d+", "#", name) if re.search(r"[^\W\d_]", name) else name


def applications(names: pd.Series) -> pd.Series:
    return names.map({name: application(name) for name in names.unique()})


def runs_named(jobs: pd.DataFrame, name: str) -> pd.DataFrame:
    """The jobs of that very name if it recurs, or else those of the same application."""
    same = jobs["name"] == name
    return jobs[same if same.sum() > 5 else applications(jobs["name"]) == application(name)]


def group_numbers(jobs: pd.DataFrame, groupings: dict[str, tuple[str, ...]]) -> np.ndarray:
    """A row a job and a column a grouping. No two groupings share a number."""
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
    """A number for each text that is the same in every log, and exact in float32."""
    codes = {text: zlib.crc32(text.encode(errors="replace")) >> 8 for text in texts.unique()}
    return texts.map(codes).to_numpy(float)
