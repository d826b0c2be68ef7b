"""Ways to group similar jobs. A grouping names the columns on which its jobs must agree."""

import zlib

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from somebus_sim.jobs.logs.log import partitions_in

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


def applications(names: pd.Series) -> pd.Series:
    """Return job names with their numbers masked, so that `fit_017` and `fit_018` become equal.

    A name without letters is left as it is, because its number is all that identifies it.
    """
    places, distinct = names.factorize()
    texts = pa.array(distinct, pa.large_string())
    has_letters = pc.match_substring_regex(texts, r"[\p{L}\p{Nl}\p{No}]")
    masked = pc.if_else(has_letters, pc.replace_substring_regex(texts, r"\p{Nd}+", "#"), texts)
    return masked.take(places).to_pandas().set_axis(names.index)


def application(name: str) -> str:
    """Do as `applications` does for one name."""
    return applications(pd.Series([name])).iloc[0]


def runs_named(jobs: pd.DataFrame, name: str) -> pd.DataFrame:
    """Return the jobs called `name` if there are over five, or else all of its application."""
    same = jobs["name"] == name
    return jobs[same if same.sum() > 5 else applications(jobs["name"]) == application(name)]


def grouping_keys(jobs: pd.DataFrame) -> tuple[pd.DataFrame, np.ndarray]:
    """Return the jobs with every column that a grouping names, and one partition in each row.

    A job that lists several partitions has the first. For each of its others a further row follows
    all the jobs, and the second result holds the place of that row's job.
    """
    keys = jobs.reset_index(drop=True).assign(
        application=applications(jobs["name"]).array,
        size_class=np.ceil(np.log2(jobs["processors"].to_numpy())),
        limit_class=np.ceil(np.log2(jobs["time_limit"].to_numpy() / 3600)),
    )
    listed = keys["partition"][keys["partition"].str.contains(",", regex=False)]
    if listed.empty:
        return keys, np.zeros(0, int)
    each = listed.map(partitions_in).explode().astype(str)
    is_other = each.index.duplicated()
    keys.loc[listed.index, "partition"] = each[~is_other]
    others = keys.loc[each.index[is_other]].assign(partition=each[is_other].array)
    return pd.concat([keys, others], ignore_index=True), others.index.to_numpy()


def group_numbers(keys: pd.DataFrame, groupings: dict[str, tuple[str, ...]]) -> np.ndarray:
    """Return the group number of each row of `grouping_keys`, in a matrix of rows by groupings.

    The numbers are unique across groupings, so that they can all index one array of groups.
    """
    used = {name for columns in groupings.values() for name in columns}
    codes = {name: pd.factorize(keys[name], use_na_sentinel=False)[0] for name in used}
    numbers = np.empty((len(keys), len(groupings)), np.int32)
    taken = 0
    for place, columns in enumerate(groupings.values()):
        groups = np.zeros(len(keys), int)
        for name in columns:
            if (
                groups.max(initial=0) > 2**32
            ):  # numbered afresh, so that the product cannot overflow
                groups = pd.factorize(groups)[0]
            groups = groups * (codes[name].max(initial=0) + 1) + codes[name]
        groups, distinct = pd.factorize(groups)
        numbers[:, place] = taken + groups
        taken += len(distinct)
    return numbers


def fingerprints(texts: pd.Series) -> np.ndarray:
    """Hash each text to a 24-bit number, which is the same in every log and exact in float32."""
    places, distinct = texts.factorize()
    codes = [zlib.crc32(text.encode(errors="replace")) >> 8 for text in distinct.tolist()]
    return np.array(codes, float)[places]
