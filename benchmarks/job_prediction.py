"""Accuracy, time and memory of `somebus jobs evaluate` on six archive logs.

Usage: job_prediction.py [MODELS [LOG...]]
"""

import sys
import tempfile
from pathlib import Path

import pandas as pd
from measure import SIX_LOGS, archive_log, somebus
from scipy.stats import gmean

models, *logs = sys.argv[1:] or ["auto"]
tables = []
with tempfile.TemporaryDirectory() as folder:
    out = Path(folder)
    for name in logs or SIX_LOGS:
        cost = somebus("jobs", "evaluate", archive_log(name), "--models", models, "--out", out)
        print("{}: {:.0f} s, {:.2f} GB".format(name, *cost), flush=True)
        tables.append(pd.read_csv(out / "metrics.csv").assign(log=name))
    if models == "auto":
        somebus("jobs", "train", archive_log("KTH"), "--out", out / "model")
        job = ("--user", "1", "--processors", 8, "--time-limit", "2h")
        seconds, _ = somebus("jobs", "predict", archive_log("KTH"), "--model", out / "model", *job)
        print(f"One prediction on KTH: {seconds:.1f} s")
metrics = pd.concat(tables)
for score in ("accuracy", "mae", "coverage", "median_percentage_error", "mean_percentage_error"):
    table = metrics.pivot_table(score, ["target", "model"], "log", sort=False)
    mean = gmean(table, axis=1) if score == "mae" else table.mean(axis=1)
    print(f"\n{score}\n{table.assign(mean=mean).round(3).to_string()}")
