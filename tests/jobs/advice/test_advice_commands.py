"""`somebus jobs advise`."""

import pytest

pytestmark = pytest.mark.filterwarnings("ignore::somebus_sim.SomebusWarning")


def test_the_commands(somebus, open_page, tmp_path):
    somebus("jobs", "example", "--jobs", 900)
    somebus("jobs", "train", "example.log", "--out", "m")
    job = ("example.log", "--user", "user01", "--name", "climate")
    for kind, options, word, key in (
        ("limit", ("--model", "m"), "Advised", "wait_saved"),
        ("scaling", ("--out", "s"), "Amdahl", "efficient_up_to"),
        ("size", ("--model", "m", "--deadline", "2-00:00:00"), "On time", "best"),
        ("where", ("--model", "m", "--processors", 8), "small", "best"),
    ):
        assert word in somebus("jobs", "advise", kind, *job, *options).out
        assert somebus("jobs", "advise", kind, *job, *options, "--json").json[key] is not None
    assert len(open_page(tmp_path / "s/report.html").pictures) == 1
    assert somebus("jobs", "advise", "limit", *job[:4], "new", "--model", "m").refused(
        "no finished run"
    )
