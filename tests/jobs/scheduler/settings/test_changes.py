"""What-ifs, and the settings that they lead to."""

import re

import pytest

from helpers.scheduler import TWO_NODES, jobs_of, settings_of
from somebus_sim import InputError
from somebus_sim.jobs import example_log, replay_jobs
from somebus_sim.jobs.scheduler.settings.changes import changed, parse_changes


@pytest.mark.parametrize(
    ("settings", "change", "expected"),
    [
        ("partitions.p.max_time=1h", "partitions.p.max_time=+10m", "partitions.p.max_time=4200"),
        ("nodes.n.memory=4G", "nodes.n.memory=-1G", "nodes.n.memory=3072"),
        ("limits.user.*.jobs=2", "limits.user.u.jobs=+1", "limits.user.u.jobs=3"),
        ("nodes.n.gpus=2", "gpus=+1", "nodes.n.count=1 nodes.n+.processors=4 nodes.n+.gpus=3"),
        (
            "nodes.n.partitions=p,q nodes.m.partitions=p",
            "partitions.p.processors=+2",
            "nodes.m.count=3",
        ),
        (
            "nodes.n.partitions=p limits.partition.p.processors=8",
            "partitions.p.processors=+4",
            "nodes.n.count=3 limits.partition.p.processors=12",
        ),
    ],
)
def test_what_a_change_sets(settings, change, expected):
    jobs = jobs_of(1, user="u", partition="p")
    after = changed(settings_of(f"{TWO_NODES} {settings}"), parse_changes(change), jobs)
    assert after == settings_of(f"{TWO_NODES} {settings} {expected}")


def test_two_changes_that_split_one_group_lose_no_node():
    settings = settings_of(
        "nodes.n.count=8 nodes.n.processors=4 nodes.n.gpus=2 nodes.n.partitions=p"
    )
    changes = parse_changes(["gpus=+1", "partitions.p.gpus=+2"])
    after = changed(settings, changes, jobs_of(1, partition="p"))
    assert (after.total("nodes"), after.total("gpus")) == (8, 19)


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ("speed=2", "partitions.NAME.{nodes,processors,gpus}"),
        ("limits.user.nobody.jobs=2", "the log has user01"),
        ("load=fast", "load must be a number"),
        ("limits.user.user01.jobs=+1", "cannot change by +1"),
        ("nodes.typo.count=4", "the groups of nodes are all"),
        ("outages.x.from=2025-01-07", "a later time"),
        ("nodes.all.count=1.5", "whole number"),
        ("backfill=widest", "choose from none, fcfs"),
        ("published=false", "cannot change published"),
        ("load", "KEY=VALUE"),
    ],
)
def test_a_wrong_change_is_refused(change, words):
    with pytest.raises(InputError, match=re.escape(words)):
        replay_jobs(example_log(60), changes=change)
