import os

# The test processes already fill the cores.
os.environ.setdefault("OMP_NUM_THREADS", "1")

import gc
import warnings

import pytest
from hypothesis import settings

from helpers.browser import open_page  # noqa: F401
from helpers.commands import Outcome
from helpers.sacct import log_from  # noqa: F401
from somebus_sim import design_grid, sweep
from somebus_sim.cli import main

# With torch and Numba loaded, a garbage collection is slow, and by default they are frequent.
gc.set_threshold(20_000)

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=40)
settings.load_profile("seeded")


@pytest.fixture
def somebus(capsys, tmp_path, monkeypatch):
    """Run a command in this process, in an empty folder."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments):
        capsys.readouterr()
        with pytest.raises(SystemExit) as stop:
            main([str(argument) for argument in arguments])
        return Outcome(stop.value.code, *capsys.readouterr())

    return run


@pytest.fixture(scope="session")
def small_sweep():
    designs = design_grid(nodes=(4, 16), threads=(2, 4), t_over_r=(0.2, 0.6, 1.0, 1.4))
    with warnings.catch_warnings(action="ignore"):
        return sweep(designs, cycles=4000, warmup=1000, replications=1, workers=1)
