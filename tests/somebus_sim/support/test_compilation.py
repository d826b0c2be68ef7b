import os
import subprocess
import sys

from somebus_sim.support.compilation import compiled


def test_code_compiles_where_no_cache_can_be_written():
    code = "from somebus_sim.support.compilation import *; print(compiled()(lambda x: x + 1)(1))"
    environment = os.environ | {"NUMBA_CACHE_LOCATOR_CLASSES": "UserProvidedCacheLocator"}
    assert subprocess.check_output([sys.executable, "-c", code], env=environment) == b"2\n"


def test_a_change_in_a_watched_folder_gives_a_new_cache(tmp_path):
    def cache_name():
        return compiled(tmp_path)(lambda x: x).py_func.__qualname__

    (tmp_path / "inner").mkdir()
    (tmp_path / "inner/helper.py").write_text("STEP = 1")
    before = cache_name()
    assert cache_name() == before
    (tmp_path / "inner/helper.py").write_text("STEP = 2")
    assert cache_name() != before
