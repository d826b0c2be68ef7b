"""Find stored jobs by their owner, state, id or name, a page at a time. This needs no pandas."""

import json
import re
import sqlite3
from dataclasses import dataclass
from typing import Any, NamedTuple

from somebus_sim.jobs.service.store.database import Store
from somebus_sim.jobs.service.store.schema import IN_QUEUE

# A job, an array's task, a component, or the waiting tasks as squeue shows them: `7_[2-9%3]`.
_JOB_ID = re.compile(r"([0-9]{1,10}(?:[_+][0-9]{1,10})?)(?:_\[[-0-9,:%]*\]?)?")
_JOB_IDS = re.compile(rf"{_JOB_ID.pattern}(?:[\s,]+{_JOB_ID.pattern})*,?")
_LONGEST_ID_LIST = 200  # characters; SQLite joins only so many queries
# The job `7` takes in an array's tasks `7_1` and a job's components `7+1`. The backtick and the
# comma are the characters after `_` and `+`. Of a requeued job, only the last row is shown.
_ROWS_OF_AN_ID = """SELECT latest FROM (
    SELECT rowid AS latest, max(submit) FROM jobs
    WHERE (job_id = {id}
        OR job_id BETWEEN {id} || '_' AND {id} || '`'
        OR job_id BETWEEN {id} || '+' AND {id} || ',')
    AND (:user IS NULL OR user = :user)
    GROUP BY job_id)"""
# The stored state for each name that Slurm or the page gives it.
_STATES = {
    name: name
    for name in ("pending", "running", "completed", "failed", "cancelled", "timeout", "preempted")
} | {
    "waiting": "pending",
    "timed out": "timeout",
    "out_of_memory": "out_of_memory",
    "out of memory": "out_of_memory",
    "node_fail": "node_fail",
    "node failed": "node_fail",
}
_STATE_NAME = re.compile(rf"(?<!\S)({'|'.join(_STATES)})(?!\S)", re.IGNORECASE | re.ASCII)
# An answer is used only while its job is in the state for which it was made.
_ROWS = f"""
    SELECT jobs.job_id, jobs.user, jobs.state, account, name, "partition", processors, gpus, memory,
        memory_used, time_limit, submit, start, "end", reason, left_queue, body
    FROM json_each(?) AS wanted JOIN jobs ON jobs.rowid = wanted.value LEFT JOIN answers
    ON answers.job_id = jobs.job_id AND answers.user = jobs.user AND answers.state = jobs.state
        AND {IN_QUEUE}
    ORDER BY wanted.key"""
# The states happen to sort so that running jobs come before pending ones.
_QUEUE_ORDER = "state DESC, submit, CAST(job_id AS INTEGER), rowid"
_LATEST_FIRST = '"end" DESC'


class _Part(NamedTuple):
    """Some of the jobs that are found, as a condition and an order in SQL."""

    condition: str
    order: str
    table: str = "jobs"


_QUEUED = _Part(IN_QUEUE, _QUEUE_ORDER)
_RUNNING = _Part(f"{IN_QUEUE} AND state != 'pending'", _QUEUE_ORDER)
_WAITING = _Part(f"{IN_QUEUE} AND state = 'pending'", _QUEUE_ORDER)
_GONE = _Part('"end" IS NULL AND left_queue NOT NULL', "left_queue DESC")
_ENDED = _Part('"end" NOT NULL', _LATEST_FIRST)
_PARTS_OF_STATES = {
    "queued": [_QUEUED],
    "running": [_RUNNING],
    "waiting": [_WAITING],
    "ended": [_GONE, _ENDED],
    "all": [_QUEUED, _GONE, _ENDED],
}


@dataclass(frozen=True)
class Query:
    """Which jobs to list.

    Attributes:
        user: Only this user's jobs, or everybody's if it is `None`.
        job_id: Only this job, or this array's tasks, in whatever state.
        search: Words, each of which must be a part of a job's id, name or partition, in any case.
            Among everybody's jobs, a word may also be a part of the user's name. A state's name
            keeps only the jobs in that state, and a list of ids finds each of them.
        state: `queued`, `running`, `waiting`, `ended` or `all`.
    """

    user: str | None = None
    job_id: str | None = None
    search: str = ""
    state: str = "queued"
    limit: int = 200
    offset: int = 0

    @property
    def may_be_slow(self) -> bool:
        """Whether the answer may take a pass over all the stored jobs."""
        return self.job_id is None and (self.state in ("ended", "all") or bool(self.search))


def find_jobs(store: Store, query: Query) -> tuple[int, list[sqlite3.Row]]:
    """Return how many jobs match, and a page of their rows, each with the `body` of its answer.

    If the search is a list of ids, those come first. Then come the running jobs, the waiting ones,
    and those that have ended, the latest first. Call this in a transaction.
    """
    parts, values = _parts_for(query)
    total = 0
    row_ids: list[int] = []
    for part in parts:
        room = query.limit - len(row_ids)
        skipped = max(query.offset - total, 0)
        count, found = _read_part(store, part, values | {"limit": room, "offset": skipped})
        total += count
        row_ids += found
    cursor = store.sql.cursor()
    cursor.row_factory = sqlite3.Row
    return total, cursor.execute(_ROWS, [json.dumps(row_ids)]).fetchall()


def queue_counts(store: Store, user: str | None) -> dict[str, int]:
    """Return how many of a user's jobs, or of everybody's, are `running` and `waiting`."""
    owned = "" if user is None else "AND user = :user"

    def count(part: _Part) -> int:
        query = f"SELECT count(*) FROM jobs WHERE {part.condition} {owned}"
        return store.sql.execute(query, {"user": user}).fetchone()[0]

    waiting = count(_WAITING)
    # An index counts the whole queue more quickly than it counts all but one state.
    return {"running": count(_QUEUED) - waiting, "waiting": waiting}


def stored_spelling(store: Store, user: str) -> str:
    """Return the stored user whose name differs from `user` at most in case, or else `user`."""
    if store.sql.execute("SELECT 1 FROM jobs WHERE user = ?", [user]).fetchone():
        return user
    # Each step jumps to the next user in the index, so the number of jobs does not matter.
    name = ""
    while name is not None:
        if name.casefold() == user.casefold():
            return name
        (name,) = store.sql.execute("SELECT min(user) FROM jobs WHERE user > ?", [name]).fetchone()
    return user


def _read_part(store: Store, part: _Part, values: dict[str, Any]) -> tuple[int, list[int]]:
    """Return how many jobs a part has, and the row ids of those that fall on the page."""
    source = f"FROM {part.table} WHERE {part.condition}"
    page = f"SELECT rowid {source} ORDER BY {part.order} LIMIT :limit OFFSET :offset"
    row_ids = [row_id for (row_id,) in store.sql.execute(page, values)]
    is_whole = values["offset"] == 0 and len(row_ids) < values["limit"]
    if is_whole:  # which spares a rare word a second pass over the jobs
        return len(row_ids), row_ids
    (count,) = store.sql.execute(f"SELECT count(*) {source}", values).fetchone()
    return count, row_ids


def _parts_for(query: Query) -> tuple[list[_Part], dict[str, Any]]:
    """Return the parts of the list in their order, and the values that their SQL names."""
    ids = _ids_in((query.job_id or query.search).strip()[:_LONGEST_ID_LIST])
    values: dict[str, Any] = {"user": query.user} | ids
    selects = [_ROWS_OF_AN_ID.format(id=f":{name}") for name in ids]
    has_id = f"rowid IN ({' UNION ALL '.join(selects)})"
    if query.job_id is not None:
        return [_Part(has_id, _QUEUE_ORDER)], values

    filters = [] if query.user is None else ["user = :user"]
    words, states = _words_and_states(query.search)
    for number, word in enumerate(words):
        values[f"word{number}"] = _pattern(word)
        filters.append(_contains(word, f":word{number}", with_user=query.user is None))
    if states:
        values["states"] = json.dumps(states)
        filters.append("state IN (SELECT value FROM json_each(:states))")

    parts = []
    by_state = _PARTS_OF_STATES[query.state]
    if ids:
        in_state = " OR ".join(f"({part.condition})" for part in by_state)
        # Without this hint, SQLite would rather go through an index of all the jobs in the state.
        parts.append(_Part(f"{has_id} AND ({in_state})", _QUEUE_ORDER, "jobs NOT INDEXED"))
        filters.append(f"NOT {has_id}")
    for part in by_state:
        condition = " AND ".join([part.condition, *filters])
        is_search_of_history = part is _ENDED and words and not states
        # That index holds all that a search for words reads, in a fraction of the table's size.
        table = "jobs INDEXED BY jobs_by_user" if is_search_of_history else "jobs"
        parts.append(_Part(condition, part.order, table))
    return parts, values


def _ids_in(search: str) -> dict[str, str]:
    """Return the ids of a search that lists nothing else, each by a name for it in SQL."""
    ids = _JOB_ID.findall(search) if _JOB_IDS.fullmatch(search) else []
    return {f"id{number}": job_id for number, job_id in enumerate(ids)}


def _words_and_states(search: str) -> tuple[list[str], list[str]]:
    """Split a search into the stored states that it names, and its other words."""
    search = " ".join(search.split())
    states = [_STATES[name.lower()] for name in _STATE_NAME.findall(search)]
    return _STATE_NAME.sub("", search).split(), states


def _contains(word: str, parameter: str, *, with_user: bool) -> str:
    """Return the condition that one of a job's texts holds a word, given as its `_pattern`."""
    columns = ["name", '"partition"']
    if word[0].isdecimal():
        columns.append("job_id")
    if with_user:
        columns.append("user")
    test = f"LIKE {parameter} ESCAPE '\\'" if word.isascii() else f"GLOB {parameter}"
    return "(" + " OR ".join(f"{column} {test}" for column in columns) + ")"


def _pattern(word: str) -> str:
    """Return the pattern for the texts that hold a word in any case.

    SQLite's LIKE is quicker than GLOB, but ignores the case only of ASCII letters.
    """
    if word.isascii():
        return "%" + re.sub(r"[%_\\]", r"\\\g<0>", word) + "%"
    return "*" + "".join(_either_case(character) for character in word) + "*"


def _either_case(character: str) -> str:
    """Return GLOB's pattern for one character in either case."""
    if not character.isalpha() and character not in "*?[":
        return character
    spellings = {character, character.lower(), character.upper()}
    # The capital of ß, for one, is two letters.
    return "[" + "".join(sorted(each for each in spellings if len(each) == 1)) + "]"
