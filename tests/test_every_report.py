"""Every kind of report, in a real browser."""

import ast
import inspect
import shlex
from contextlib import nullcontext
from pathlib import Path

import numpy as np
import pandas as pd

from helpers.browser import Report, faults_of_report, open_browser
from somebus_sim import cli
from somebus_sim.cli.shared.flags import with_flags
from somebus_sim.experiments import compare, load_surrogate, tune
from somebus_sim.models.tuning.results import as_tuning
from somebus_sim.support import outputs
from somebus_sim.support.reports.page import Page

ROOT = Path(__file__).parents[1]
SOURCES = ("somebus_sim", "models", "experiments", "jobs")
TIME = "遅延 of the slowest $x^$ <b>request</b> in the whole measured period"
TABLE = f"caches.csv --targets '{TIME}' --folds 2 --workers 1"
COMMANDS = [
    "simulate --nodes 4 --cycles 2000 --warmup 0 --replications 2",
    "trace halo.csv --topology mesh --nodes 4",
    "trace halo.csv --machine gpu-cluster",
    "curves --topology 1d,2d --nodes 4,16 --points 2 --replications 1 --workers 1",
    "validate sweep.csv --cycles 4000 --warmup 1000 --replications 1 --workers 1",
    "validate times.csv --machine gpu-cluster",
    "reproduce --data sweep.csv --quick --search none --workers 1",
    f"compare {TABLE} --models mlr,svr-rbf --search none",
    f"tune {TABLE} --model svr-rbf --trials 4",
    "explore --model caches.model --workers 1",
    "optimize --run 'echo delay={a} cost=-{a}' --set a=1:9 --minimize delay,cost --budget 3",
    "jobs usage example.log",
    "jobs evaluate example.log --workers 1",
    "jobs replay example.log --backfill none,fcfs",
    "jobs replay example.log --change partitions.batch.max_time=1h",
    "jobs advise scaling example.log --name lattice",
]


def functions_that_begin_a_page():
    """Find them in the source, so that a new kind of report is missed until it is listed above."""
    found = set()
    for path in (path for folder in SOURCES for path in (ROOT / folder).rglob("*.py")):
        source = path.read_text("utf-8")
        if "Page(" not in source:
            continue
        for node in ast.walk(ast.parse(source)):
            if isinstance(node, ast.FunctionDef) and any(map(is_a_new_page, ast.walk(node))):
                found.add((path.resolve(), node.name))
    return found


def is_a_new_page(node):
    return isinstance(node, ast.Call) and ast.unparse(node.func) == "Page"


def write_inputs(somebus, small_sweep):
    small_sweep.sample(60, random_state=0).to_csv("sweep.csv", index=False)
    Path("halo.csv").write_text("source,destination,bytes\n0,3,4096\n1,2,64\n")
    Path("times.csv").write_text(
        "operation,nodes,ranks_per_node,bytes,time_us\n"
        "all-reduce,2,8,1024,30\nall-reduce,2,8,1048576,90\nall-reduce,2,8,1073741824,9000\n"
    )
    sizes = np.arange(24)
    policies = [f"{name} recently used, with a victim buffer" for name in ("least", "最も")]
    caches = {"size": 1 + sizes, "ways": 2 ** (sizes % 3), "policy": np.resize(policies, 24)}
    caches[TIME] = 1e5 / caches["size"] + 100 * caches["ways"]
    pd.DataFrame(caches).to_csv("caches.csv", index=False)
    assert somebus(*shlex.split(f"train {TABLE} --model mlr --out caches.model")).status == 0
    assert somebus("jobs", "example", "--jobs", 400, "--out", "example.log").status == 0


def notebook_views():
    options = {"targets": TIME, "folds": 2, "workers": 1}
    tune("caches.csv", "mlr", out="stored", **options)
    yield as_tuning("stored", None, "table")._repr_html_()
    yield load_surrogate("caches.model")._repr_html_()
    yield compare("caches.csv", models="mlr", **options)._repr_html_()


def test_every_report_can_be_read_and_has_its_warnings(somebus, small_sweep, monkeypatch, recwarn):
    write_inputs(somebus, small_sweep)
    begun = set()
    begin = Page.__init__

    def note_caller(*arguments, **options):
        caller = inspect.currentframe().f_back.f_code
        begun.add((Path(caller.co_filename).resolve(), caller.co_name))
        begin(*arguments, **options)

    monkeypatch.setattr(Page, "__init__", note_caller)
    # Without locks every run gives a warning, long before it begins its page.
    monkeypatch.setattr(outputs, "try_lock", lambda path: None)
    # The library has to keep the warnings by itself, as it must for a user of Python.
    monkeypatch.setattr(cli, "recording_warnings", lambda wording: nullcontext())

    faults = {}
    with open_browser() as browser:
        for number, command in enumerate(COMMANDS):
            outcome = somebus(*shlex.split(command), "--out", number)
            assert outcome.status == 0, outcome.err
            path = Path(f"{number}/report.html")
            report = Report(path)
            on_page = with_flags(" ".join(report.texts("warning")))
            told = [line for line in outcome.err.splitlines() if line.startswith("warning: ")]
            assert told
            lost = [line for line in told if line.removeprefix("warning: ") not in on_page]
            faults[command] = lost + faults_of_report(browser, path)
            assert report.pictures
            assert not {"script", "b"} & set(report.tags)
            assert "{}" not in " ".join(text[0] for tag, _, text in report.elements if tag == "dd")
    assert {command: found for command, found in faults.items() if found} == {}

    for html in notebook_views():
        assert 'class="finding"' in html
        assert "<b>" not in html
    assert begun == functions_that_begin_a_page()
