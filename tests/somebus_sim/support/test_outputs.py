import pandas as pd
import pytest

from somebus_sim import InputError
from somebus_sim.support.outputs import claim, csv_text, write_files


def test_one_failed_file_leaves_all_earlier_ones_whole(tmp_path):
    (tmp_path / "a").write_text("old")
    with pytest.raises(InputError, match="cannot write"):
        write_files({tmp_path / "a": "new", tmp_path / "absent" / "b": "new"})
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"a": "old"}


@pytest.mark.parametrize("files", [[], ["report.html"]])
def test_two_runs_cannot_share_an_output(tmp_path, files):
    out = tmp_path / "new" / "out"
    with claim(out, files), pytest.raises(InputError, match="another run"), claim(out, files):
        pass
    assert not list(tmp_path.iterdir())


def test_an_input_is_never_overwritten(tmp_path):
    (tmp_path / "runs.csv").touch()
    (tmp_path / "link.csv").symlink_to("runs.csv")
    refusal = pytest.raises(InputError, match="also an input")
    with refusal, claim(tmp_path, ["runs.csv"], [tmp_path / "link.csv"]):
        pass


def test_text_is_not_a_formula():
    frame = pd.DataFrame({"=name": ["=1+1", "@x", "plain", None], "n": [-1, 2, 3, 4]})
    assert csv_text(frame) == "'=name,n\n'=1+1,-1\n'@x,2\nplain,3\n,4\n"
