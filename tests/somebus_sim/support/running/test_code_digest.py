"""The digest of a user's function changes when the user edits it, and not when it runs."""

import pytest

from somebus_sim.support.running.code import code_digest, own_code_in

PROGRAM = """
import types
from math import sin as wave
import numpy as np
import pandas as pd

WEIGHTS = np.array([1.0, 2.0])
COSTS = pd.DataFrame({"kind": ["a", "b"], "cost": [7, 8]})
scale = 3
calls = np.zeros(1)
pending = {1, 2}

def run(x):
    machine = types.SimpleNamespace()
    machine.scale = scale
    calls[0] += 1
    pending.discard(x)
    return wave(x) * WEIGHTS.sum() * machine.scale + COSTS.set_index("kind")["cost"]["a"]
"""


def function_of(program):
    names = {"__name__": "__main__"}
    exec(program, names)
    return names["run"]


@pytest.mark.parametrize(
    ("old", "new"),
    [("2.0]", "2.5]"), ("[7, 8]", "[7, 9]"), ("scale = 3", "scale = 4"), ("sin as", "cos as")],
)
def test_an_edit_of_anything_that_the_function_reads_changes_its_digest(old, new):
    edited = function_of(PROGRAM.replace(old, new))
    assert code_digest(edited) != code_digest(function_of(PROGRAM))


def test_running_a_function_leaves_its_digest():
    run = function_of(PROGRAM)
    run(1)
    assert code_digest(run) == code_digest(function_of(PROGRAM))


def test_a_library_in_another_folder_is_not_the_users_code(tmp_path, monkeypatch):
    for name in ("installed_here", "written_here"):
        (tmp_path / f"{name}.py").write_text("def run(): pass\n")
    (tmp_path / "installed_here-1.dist-info").mkdir()
    (tmp_path / "installed_here-1.dist-info/RECORD").write_text("installed_here.py,,\n")
    monkeypatch.syspath_prepend(tmp_path)
    installed = __import__("installed_here").run
    written = __import__("written_here").run
    assert own_code_in([installed, written]) == [written]
