"""How a check's script and options are read."""

import pytest

from somebus_sim.jobs.service.web.questions import Mistakes, read_question
from somebus_sim.jobs.service.web.schema import Question


def read(lines, **options):
    return read_question(Question(script=f"#!/bin/sh\n{lines}", options=options))


def test_options_override_the_script_and_what_is_private_is_dropped():
    reading = read("#SBATCH -n4 -t 30 --mem-per-cpu=1G --export=KEY=secret", time="60", mem="2G")
    assert reading.options == {"ntasks": "4", "time": "60", "mem": "2G"}


def test_components_and_ignored_lines():
    reading = read("#SBATCH -J fit -c2\n#SBATCH hetjob\n#SBATCH -c3\nsrun a\n#SBATCH -t 5")
    assert reading.options == {"job-name": "fit", "cpus-per-task": "2"}
    assert reading.components == [{"cpus-per-task": "3"}]
    [warning] = reading.warnings
    assert "line 6 of the script, because it comes after the first command" in warning


@pytest.mark.parametrize(
    ("lines", "cause"),
    [
        ("#SBATCH --time=soon", "--time takes a value such as"),
        ("#SBATCH --partiton=long", "line 2 of the script: there is no --partiton; try --part"),
        ("#SBATCH --tiem=10", "there is no --tiem; try --time"),
        ("#SBATCH -J 'fit", "quotation mark"),
        ("#SBATCH" + " -H" * 600, "over 500 words"),
        ("#SBATCH" + " hetjob" * 17, "over 17 components"),
        ("#SBATCH -C " + "a" * 2000, "over 1,024 characters"),
    ],
    ids=lambda text: text[:20],
)
def test_each_mistake_is_told_under_its_own_field(lines, cause):
    with pytest.raises(Mistakes) as raised:
        read(lines, mem="lots", nodes="2")
    assert raised.value.fields.keys() == {"script", "mem"}
    assert cause in raised.value.fields["script"]
