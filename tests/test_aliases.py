import importlib

import pytest

import somebus_sim
from somebus_sim import aliases, experiments, jobs


@pytest.mark.parametrize(("old", "new"), aliases.MOVED.items())
def test_an_old_path_gives_the_module_at_the_new_one(old, new):
    moved = importlib.import_module(f"somebus_sim.{new}")
    alias = importlib.import_module(f"somebus_sim.{old}")
    assert alias is moved or (alias.__name__, dir(alias)) == (f"somebus_sim.{old}", dir(moved))
    assert moved.__name__ == moved.__spec__.name == f"somebus_sim.{new}"


def test_job_names_stay_where_they_were_released():
    from somebus_sim.job_logs import read_log

    assert somebus_sim.job_logs.__all__ == jobs.__all__
    assert read_log is jobs.read_log is somebus_sim.job_logs.read_log
    assert all(getattr(experiments, name) is getattr(jobs, name) for name in aliases.JOB_NAMES)
    with pytest.raises(ModuleNotFoundError):
        importlib.import_module("somebus_sim.job_logs.absent")
