"""Work that is killed, resumed, spread over machines or shared."""

import contextlib
import errno
import os
import signal
import subprocess
import sys
import types
from pathlib import Path

import pandas as pd
import psutil
import pytest

from helpers.commands import SOMEBUS
from helpers.servers import PASSWORD, dask_cluster, free_port, postgresql, wait_until
from helpers.tables import cache_table
from somebus_sim import Design, InputError, SomebusWarning, design_grid, sweep
from somebus_sim.experiments import compare, optimize, tune
from somebus_sim.support.running.journal import Journal, fingerprint
from somebus_sim.support.running.pools import Failure
from somebus_sim.support.running.runner import Runner

SWEEP = (
    "sweep",
    "--nodes",
    "4",
    "--threads",
    "2",
    "--pattern",
    "uniform,tornado",
    "--replications",
    "2",
)
DESIGNS = design_grid(nodes=4, threads=2, pattern=("uniform", "tornado"))
COLUMNS = {"inputs": ["size", "load", "policy"], "targets": "delay"}
GRID = (
    "tune",
    "t.csv",
    "--model",
    "svr-rbf",
    "--search",
    "grid",
    "--inputs",
    "size,load,policy",
    "--targets",
    "delay",
)


def start(*arguments):
    command = [SOMEBUS, *map(str, arguments)]
    return subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, start_new_session=True
    )


def lines(path):
    return Path(path).read_bytes().count(b"\n") if Path(path).exists() else 0


def outcomes(trials):
    return trials.drop(columns=["seconds", "failure"]).round(10).to_dict("records")


@pytest.fixture(scope="module")
def undisturbed_grid():
    return outcomes(tune(cache_table(), "svr-rbf", search="grid", **COLUMNS, workers=1).trials)


@pytest.mark.parametrize("kill", [signal.SIGKILL, signal.SIGINT])
def test_a_killed_sweep_goes_on_from_what_was_finished(somebus, kill):
    with start(*SWEEP, "--out", "a.csv", "--workers", 2) as run:
        wait_until(lambda: lines(".a.csv.resume") >= 5)
        os.killpg(run.pid, kill)
        assert "Traceback" not in run.communicate()[0]
    finished = len(Journal(Path(".a.csv.resume")).outcomes)
    assert 4 <= finished < 40 and not Path("a.csv").exists()
    with Path(".a.csv.resume").open("a") as journal:
        journal.write('\n["cut sh')
    assert f"{finished} of 40 already done" in somebus(*SWEEP, "--out", "a.csv", "--workers", 1).err
    somebus(*SWEEP, "--out", "b.csv", "--workers", 1)
    assert Path("a.csv").read_text() == Path("b.csv").read_text()
    assert sorted(map(str, Path().iterdir())) == ["a.csv", "b.csv"]


def test_a_comparison_is_resumed_only_for_the_same_data_and_settings(tmp_path, recwarn):
    def interrupt(stage, done, total):
        if done == 3:
            raise KeyboardInterrupt

    options = {**COLUMNS, "models": "mlr", "out": tmp_path, "workers": 1}
    for table, seed in ((cache_table(), 0), (cache_table(), 1), (cache_table(noise=0.02), 0)):
        with pytest.raises(KeyboardInterrupt):
            compare(table, seed=seed, progress=interrupt, **options)
    assert not recwarn
    with pytest.warns(SomebusWarning, match="3 of 10 already done"):
        resumed = compare(cache_table(), **options).predictions
    pd.testing.assert_frame_equal(
        resumed, compare(cache_table(), **options).predictions, check_exact=True
    )


def test_a_killed_grid_has_no_gap_and_no_duplicate(somebus, undisturbed_grid):
    cache_table().to_csv("t.csv", index=False)
    with start(*GRID, "--workers", 2) as run:
        wait_until(lambda: lines("tuning/study.log") >= 100)
        os.killpg(run.pid, signal.SIGKILL)
    assert "resuming with" in somebus(*GRID, "--workers", 1).err
    assert outcomes(pd.read_csv("tuning/trials.csv")) == undisturbed_grid


def test_a_failed_design_is_reported_and_the_rest_go_on():
    designs = [Design(nodes=4, threads=2, t_over_r=ratio) for ratio in (1, 900)]
    with pytest.warns(SomebusWarning, match="1 of 2 designs failed"):
        table = sweep(designs, cycles=9000, workers=1)
    assert (
        table["network_latency"].notna().tolist() == [True, False]
        and "too short" in table["error"][1]
    )


def test_a_lost_local_worker_costs_only_its_task(tmp_path):
    def work(number):
        if number == 7 or (number == 2 and not (tmp_path / "died").exists()):
            (tmp_path / "died").touch()
            os._exit(1)
        return number

    found = Runner(2).try_map(work, range(12), "")
    assert isinstance(found.pop(7), Failure) and found == [*range(7), *range(8, 12)]


def test_a_task_that_kills_its_dask_worker_is_tried_three_times(tmp_path):
    def work(number):
        if number == 0:
            with (tmp_path / "tries").open("a") as tries:
                tries.write("x")
            os._exit(1)
        return number

    with dask_cluster(tmp_path, workers=4) as (address, _):
        found = Runner(scheduler=address).try_map(work, range(4), "")
    assert "worker died" in str(found[0]) and found[1:] == [1, 2, 3]
    assert (tmp_path / "tries").read_text() == "xxx"


@pytest.mark.parametrize("code", [errno.ENOSYS, errno.ENOLCK])
def test_a_file_system_without_locks_gives_a_warning(code, tmp_path, monkeypatch):
    def refuse(*_):
        raise OSError(code, os.strerror(code))

    monkeypatch.setattr("fcntl.flock", refuse)
    with pytest.warns(SomebusWarning, match="has no locks"):
        compare(cache_table(), **COLUMNS, models="mlr", out=tmp_path / "out", workers=1)
    assert [each.name for each in (tmp_path / "out").iterdir() if each.name[0] == "."] == []
    assert (tmp_path / "out/metrics.csv").exists()


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="no device that is always full")
def test_a_full_disk_is_named(tmp_path):
    journal = Journal(tmp_path / "state")
    journal.path = Path("/dev/full")
    with pytest.raises(InputError, match=r"No space left.*finished work is kept"):
        Runner(1, journal=journal).map(abs, [1], "")


ESTIMATOR = """
from sklearn.linear_model import Ridge

def shrunk(y):
    return 0.5 * y

class Mine(Ridge):
    def predict(self, x):
        return shrunk(super().predict(x))
"""


def test_work_is_not_reused_after_an_edit_of_the_users_estimator(monkeypatch):
    def identity(source):
        monkeypatch.setitem(sys.modules, "mine", module := types.ModuleType("mine"))
        exec(source, vars(module))
        return fingerprint({"models": [module.Mine()]})

    assert identity(ESTIMATOR) == identity("# A comment\n" + ESTIMATOR)
    assert identity(ESTIMATOR) != identity(ESTIMATOR.replace("0.5", "0.6"))


def test_a_stopped_search_ends_its_simulators_on_a_dask_cluster(tmp_path):
    def stop(stage, done, total):
        if done:
            wait_until(lambda: lines(tmp_path / "pid"))
            raise KeyboardInterrupt

    line = (
        f"sh -c '[ {{run}} = 1 ] || {{{{ echo $$ > {tmp_path}/pid; sleep 600; }}}}; echo t={{x}}'"
    )
    with dask_cluster(tmp_path) as (address, _):
        with pytest.raises(KeyboardInterrupt):
            optimize(line, ranges={"x": (1, 9)}, minimize="t", scheduler=address, progress=stop)
        wait_until(lambda: not psutil.pid_exists(int((tmp_path / "pid").read_text())))


def test_a_dask_cluster_gives_the_local_results_though_a_worker_dies(tmp_path, undisturbed_grid):
    with dask_cluster(tmp_path) as (address, (scheduler, worker, _)):

        def killing(process):
            return lambda stage, done, total: done == 10 and process.kill()

        spread = sweep(DESIGNS, replications=2, scheduler=address, progress=killing(worker))
        assert worker.poll() is not None and spread.equals(
            sweep(DESIGNS, replications=2, workers=1)
        )
        assert (
            outcomes(
                tune(cache_table(), "svr-rbf", search="grid", **COLUMNS, scheduler=address).trials
            )
            == undisturbed_grid
        )
        options = {**COLUMNS, "models": "svr-linear", "folds": 2}
        there, here = (
            compare(cache_table(), **options, **where)
            for where in ({"scheduler": address}, {"workers": 1})
        )
        assert there.predictions.equals(here.predictions)
        with pytest.raises(InputError, match="lost the Dask scheduler"):
            sweep(DESIGNS, scheduler=address, progress=killing(scheduler))


def test_an_unreachable_scheduler_or_database_is_named(somebus):
    pytest.importorskip("distributed")
    pytest.importorskip("psycopg")
    nowhere = f"127.0.0.1:{free_port()}"
    assert somebus(*SWEEP, "--out", "a.csv", "--scheduler", nowhere).refused("dask scheduler")
    cache_table().to_csv("t.csv", index=False)
    outcome = somebus(
        *GRID, "--storage", f"postgresql://me:{PASSWORD}@{nowhere}/x?password={PASSWORD}"
    )
    assert outcome.refused("me:***@") and "s3cret" not in outcome.err


@pytest.mark.parametrize("kind", ["journal", "postgresql"])
def test_two_processes_share_one_grid(somebus, undisturbed_grid, kind):
    cache_table().to_csv("t.csv", index=False)
    with postgresql() if kind == "postgresql" else contextlib.nullcontext("shared.log") as storage:
        runs = [start(*GRID, "--workers", 1, "--storage", storage, "--out", out) for out in "ab"]
        printed = "".join(run.communicate()[0] for run in runs)
        assert [run.returncode for run in runs] == [0, 0], printed
        assert (
            "with 36 trials done"
            in somebus(*GRID, "--workers", 1, "--storage", storage, "--out", "c").err
        )
    assert outcomes(pd.read_csv("c/trials.csv")) == undisturbed_grid
    assert PASSWORD not in printed + "".join(path.read_text() for path in Path("a").iterdir())


def test_finished_work_is_kept_while_any_task_has_failed(tmp_path):
    with Runner(1).resumable(tmp_path / "out") as runner:
        assert isinstance(runner.try_map(int, ["1", "x"], "")[1], Failure)
    with pytest.warns(SomebusWarning, match="1 of 2"), Runner(1).resumable(tmp_path / "out") as r:
        assert r.map(int, ["1", "2"], "") == [1, 2]
    assert not list(tmp_path.iterdir())
