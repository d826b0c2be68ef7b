"""Batch scripts are read as sbatch reads them."""

import math

import pytest

from somebus_sim import InputError, SomebusWarning
from somebus_sim.jobs.sites.sbatch.options import Options
from somebus_sim.jobs.sites.sbatch.script import command_options, read_script, script_options


@pytest.fixture
def read(tmp_path):
    def options(text, **environment):
        (path := tmp_path / "job.sh").write_bytes(text.encode())
        return script_options(read_script(path), path, environment)[0]

    return options


def test_the_spellings_of_directives(read):
    script = """#!/bin/bash
# a comment

#SBATCH -N2 --ntasks-per-node 4  # and why
#SBATCH --part=gpu -J "my job" --exclusive
##SBATCH --time=1
#SBATCH -Ht 5 --output=/home/secret/%j.out
#SBATCH --time=1-0 --mem=1G
"""
    stated = {"nodes": "2", "ntasks-per-node": "4", "partition": "gpu", "job-name": "my job"}
    stated |= {"exclusive": "", "hold": "", "time": "1-0"}
    assert read(script) == stated | {"mem": "1G"}
    outranked = read(script, SBATCH_TIMELIMIT="9", SBATCH_MEM_PER_CPU="5")
    assert outranked == stated | {"time": "9", "mem-per-cpu": "5"}


@pytest.mark.parametrize(
    ("lines", "words"),
    [
        ("date\n#SBATCH -t 5", "line 3.*first command"),
        (" #SBATCH -t 5", "indented"),
        ("#SBATCH --container-image=x", "plugin"),
    ],
)
def test_a_line_that_would_not_count_gets_a_warning(read, lines, words):
    with pytest.warns(SomebusWarning, match=words):
        assert read(f"#!/bin/sh\n{lines}\n") == {"job-name": "job.sh"}


@pytest.mark.parametrize(
    ("script", "words"),
    [
        ("#SBATCH -t 5\n", "#!"),
        ("#!/bin/sh\r\n#SBATCH -t 5\r\n", "DOS"),
        ("#!/bin/sh\n#SBATCH --time = 5\n", "line 2 of .*: '5' is not an option"),
        ("#!/bin/sh\n#SBATCH --mem-per=5\n", "could be"),
        ("#!/bin/sh\n#SBATCH --partiton=a\n", "try --partition"),
        ("#!/bin/sh\n#SBATCH -t\n", "needs a value"),
        ("#!/bin/sh\n#SBATCH -J 'a\n", "quotation"),
    ],
)
def test_a_script_that_cannot_be_read_is_refused(read, script, words):
    with pytest.raises(InputError, match=words):
        read(script)


def test_a_time_limit_is_in_minutes_unless_it_says_otherwise():
    minutes = {"90": 90, "1:30": 2, "1:30:00": 90, "1-2": 1560, "1-2:30": 1590, "0-0:0:1": 1}
    for text, count in (minutes | {"0": math.inf, "UNLIMITED": math.inf}).items():
        assert Options({"time": text}).seconds() == 60 * count, text


@pytest.mark.parametrize(
    "options", [{"time": "2h"}, {"mem": "1.5G"}, {"ntasks": "0"}, {"nodes": "4-2"}]
)
def test_a_value_that_cannot_be_read(options):
    with pytest.raises(InputError, match=f"--{next(iter(options))}"):
        Options(options).check()
    assert Options.readable(options | {"qos": "a"}).stated == {"qos": "a"}


def test_spellings_that_only_some_releases_have(read):
    options = read("#!/bin/sh\n#SBATCH --cluster=a --nodes=4,2,8 --kill-on-invalid-dep yes -G a100")
    assert options["clusters"] == "a" and Options(options).nodes() == (2, 8)
    assert Options(options).resources("gpus") == {"gpu:a100": 1}


def test_each_component_of_a_heterogeneous_job_has_its_options(tmp_path):
    script = b"#!/bin/sh\n#SBATCH -n2\n#SBATCH hetjob\n#SBATCH -p gpu\n"
    components = script_options(script, tmp_path / "a.sh", {})
    assert components == [{"job-name": "a.sh", "ntasks": "2"}, {"partition": "gpu"}]


def test_a_command_line_is_read_up_to_the_script():
    line = "sbatch -w n[1-2] --exclusive --wrap ls -L x"
    assert command_options(line) == {"nodelist": "n[1-2]", "exclusive": ""}
    assert command_options("sbatch -x a job.sh -w b") == {"exclude": "a"}
