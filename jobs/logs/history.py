"""What was true of a job before it was requeued or altered.

The job table describes a job as it last stood. Its `history` column holds, as JSON, a list of the
earlier stages in order. Each has the Unix time `until` which it lasted. A run that was lost has its
`start` and the processors `allocated`; an earlier request has the values that were later changed.
"""

import json
import math
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd

REQUEST = ("processors", "time_limit", "memory", "gpus", "partition")
Stage = dict[str, Any]


def history_text(stages: list[Stage]) -> str:
    """Return the cell for these stages. An unknown number is written as null."""
    plain = [{key: _plain(value) for key, value in stage.items()} for stage in stages]
    return json.dumps(plain, separators=(",", ":")) if stages else ""


def _plain(value: Any) -> Any:
    if isinstance(value, str):
        return value
    return None if not math.isfinite(value) else int(value) if value % 1 == 0 else float(value)


def stages_of(text: str) -> list[Stage]:
    """Undo `history_text`."""
    stages = json.loads(text or "[]")
    return [{key: math.nan if v is None else v for key, v in stage.items()} for stage in stages]


def check_history(text: str) -> str:
    """Return the cell if it is a history. A site's own column of that name gives nothing."""
    kinds = dict.fromkeys(("until", "start", "allocated", *REQUEST), int | float)
    kinds |= {"partition": str}  # type: ignore[dict-item]
    try:
        stages = stages_of(text)
        is_sound = all(isinstance(v, kinds[key]) for stage in stages for key, v in stage.items())
        return text if is_sound and all(0 <= stage["until"] < 1e10 for stage in stages) else ""
    except (AttributeError, KeyError, RecursionError, TypeError, ValueError):
        return ""


def request_stage(before: Mapping[str, Any], after: Mapping[str, Any], until: float) -> list[Stage]:
    """Return a stage with the parts of a request that `after` changes, or no stage."""
    changed = {
        name: before[name]
        for name in REQUEST
        if name in after and pd.notna(before.get(name)) and before[name] != after[name]
    }
    return [{"until": until, **changed}] if changed else []


def _histories(jobs: pd.DataFrame) -> Iterator[tuple[int, list[Stage]]]:
    rows = np.flatnonzero(jobs["history"] != "")
    return zip(rows.tolist(), map(stages_of, jobs["history"].iloc[rows]), strict=True)


def _with_values(jobs: pd.DataFrame, changes: dict[int, Stage]) -> pd.DataFrame:
    """Return the table with some cells changed, given by the place of their row."""
    columns = {}
    for name in {name for values in changes.values() for name in values}:
        cells = {row: values[name] for row, values in changes.items() if name in values}
        columns[name] = jobs[name].copy()
        columns[name].iloc[list(cells)] = list(cells.values())
    return jobs.assign(**columns)


def _first_request(stages: list[Stage]) -> Stage:
    return {name: stage[name] for stage in stages[::-1] for name in REQUEST if name in stage}


def last_change(jobs: pd.DataFrame) -> float:
    """Return the Unix time at which a job that has not ended was last requeued or altered."""
    living = jobs.loc[jobs["end"].isna(), ["history"]]
    return max((stage["until"] for _, stages in _histories(living) for stage in stages), default=0)


def rolled_back(jobs: pd.DataFrame, moment: float) -> pd.DataFrame:
    """Undo the requeues and alterations that happened from `moment` on."""
    changes = {}
    for row, stages in _histories(jobs):
        if later := [stage for stage in stages if stage["until"] >= moment]:
            past = history_text([stage for stage in stages if stage["until"] < moment])
            changes[row] = _first_request(later) | {"history": past}
            if lost := next((stage for stage in later if "start" in stage), None):
                changes[row] |= {
                    **{"start": lost["start"], "allocated": lost.get("allocated", np.nan)},
                    **{"wait": lost["start"] - jobs["submit"].iloc[row], "eligible": np.nan},
                    **{"end": np.inf, "hold": ""},  # `as_of` then shows it as not ended
                }
    return _with_values(jobs, changes)


def attempts(jobs: pd.DataFrame) -> tuple[pd.DataFrame, np.ndarray]:
    """Return a row for each time that a job entered the queue, and the row of each job's first.

    An attempt has the request with which it entered. One that was lost ends without a run time.
    """
    firsts: dict[int, Stage] = {}
    further: list[tuple[int, Stage]] = []
    submits = jobs["submit"].to_numpy()
    for row, stages in _histories(jobs):
        entries = [submits[row], *(stage["until"] for stage in stages if "start" in stage)]
        lost = [stage for stage in stages if "start" in stage]
        for number, submit in enumerate(entries):
            later = [stage for stage in stages if stage["until"] > submit or number == 0]
            values = _first_request(later) | {"submit": submit}
            if number < len(lost):
                run = lost[number]
                values |= {"start": run["start"], "end": run["until"], "run": np.nan}
                values |= {"allocated": run.get("allocated", np.nan), "wait": run["start"] - submit}
            if number:
                further.append((row, values))
            else:
                firsts[row] = values
    if not further:
        return _with_values(jobs, firsts), np.arange(len(jobs))
    again = jobs.iloc[[row for row, _ in further]]
    again = _with_values(again, dict(enumerate(values for _, values in further)))
    every = pd.concat([_with_values(jobs, firsts), again], ignore_index=True)
    order = np.argsort(every["submit"].to_numpy(), kind="stable")
    return every.take(order), np.argsort(order)[: len(jobs)]
