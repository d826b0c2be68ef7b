import pytest

from somebus_sim.cli.shared.flags import with_flags


@pytest.mark.parametrize(
    ("in_python", "on_the_command_line"),
    [
        ("raise `max_replications=`", "raise --max-replications"),
        ('`load=` needs `mode="open"`', "--load needs --mode open"),
        ("give `failed='`Delay, ns`<=-1'`", "give --failed '`Delay, ns`<=-1'"),
        ("pass `skip_invalid=True` or `bypass=False`", "pass --skip-invalid or --no-bypass"),
        ("give `success_status=[0, 255]`", "give --success-status 0,255"),
        ("give `traffic=FILE`, or widen `choices=`", "give --traffic FILE, or widen --set"),
        ("`feasible` and `somebus sweep` and `a==b`", "`feasible` and `somebus sweep` and `a==b`"),
    ],
)
def test_arguments_become_flags(in_python, on_the_command_line):
    assert with_flags(in_python) == on_the_command_line
