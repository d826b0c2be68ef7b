"""Third-party data, which is not part of the project."""

import os
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
DATA = Path(os.environ.get("SOMEBUS_TEST_DATA", ROOT.parent / "shared" / "data"))


def real_data(name):
    path = DATA / name
    if not path.exists():
        pytest.skip(f"{name} is absent: set SOMEBUS_TEST_DATA to the folder that holds it")
    return path
