import os
import shutil
import subprocess
import sys
import tomllib
import zipfile

import pytest

from helpers.real_data import ROOT

FOLDERS = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["setuptools"]["package-dir"]


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    source = tmp_path_factory.mktemp("source")
    for folder in FOLDERS.values():
        ignored = shutil.ignore_patterns("__pycache__")
        shutil.copytree(ROOT / folder, source / folder, symlinks=True, ignore=ignored)
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, source)
    build = "from setuptools.build_meta import build_wheel; build_wheel('dist')"
    subprocess.run([sys.executable, "-c", build], cwd=source, check=True, capture_output=True)
    return zipfile.ZipFile(next(source.glob("dist/*.whl")))


def test_the_wheel_holds_the_whole_tree_under_one_name(wheel):
    tree = {
        f"{package.replace('.', '/')}/{os.path.relpath(f'{place}/{name}', ROOT / folder)}"
        for package, folder in FOLDERS.items()
        for place, _, names in os.walk(ROOT / folder)
        for name in names
        if "__pycache__" not in place and not name.startswith(".")
    }
    assert {name for name in wheel.namelist() if ".dist-info/" not in name} == tree


def test_the_wheel_runs_beside_a_users_own_packages(wheel, tmp_path):
    wheel.extractall(tmp_path / "site")
    for name in ("models", "experiments"):
        (tmp_path / name).mkdir()
        (tmp_path / name / "__init__.py").write_text("raise SystemExit('the wrong package')")
    code = "from somebus_sim.experiments.paper import reproduction; print(reproduction.__file__)"
    environment = os.environ | {"PYTHONPATH": str(tmp_path / "site")}
    found = subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path, env=environment)
    assert found.decode().startswith(str(tmp_path / "site"))
