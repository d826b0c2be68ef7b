"""Write the service's predictions and answers, and read the predictions back to score them."""

import json
from collections.abc import Iterable

import pandas as pd

from somebus_sim.jobs.service.store.database import Store
from somebus_sim.jobs.service.store.schema import PREDICTION


def add_predictions(store: Store, predictions: pd.DataFrame) -> None:
    """Store the columns `PREDICTION` of each row. No prediction is ever replaced."""
    places = ", ".join("?" for _ in PREDICTION)
    rows = zip(*(predictions[name].tolist() for name in PREDICTION), strict=True)
    store.sql.executemany(f"INSERT OR IGNORE INTO predictions VALUES ({places})", rows)


def replace_answers(store: Store, answers: Iterable[tuple[str, str, str, str]]) -> None:
    """Replace all of the present answers. Each is a job's id, user and state, and some JSON."""
    store.sql.execute("DELETE FROM answers")
    store.sql.executemany("INSERT INTO answers VALUES (?, ?, ?, ?)", answers)


def first_predictions(store: Store, job_ids: list[str], condition: str) -> pd.DataFrame:
    """Return for each of the jobs its first prediction that meets a condition in SQL."""
    # With min(), SQLite takes the other columns from the row that has the minimum.
    query = f"""
        SELECT predictions.*, min(made) FROM json_each(?) JOIN predictions ON job_id = value
        WHERE {condition} GROUP BY job_id, submit"""
    found = pd.read_sql_query(query, store.sql, params=[json.dumps(job_ids)])
    texts = ("job_id", "state", "model")
    types = {name: str if name in texts else float for name in PREDICTION}
    return found[list(PREDICTION)].astype(types)
