"""Calibration recovers machines whose times come from textbook formulas, and knows its limits."""

import dataclasses
import json
import math
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from somebus_sim import InputError, Machine, SomebusWarning, collective, read_machine
from somebus_sim.experiments import calibrate, validate_machine
from somebus_sim.machines.files import changed_machine
from somebus_sim.machines.timing.costs import collective_times

SIZES = 8.0 ** np.arange(2, 10)
# An MPI cluster, in microseconds: a message, a byte that is sent, and a byte that is added.
ALPHA = 3.0
BETA = 1 / 5000
GAMMA = 1 / 20000


def mpi_time(algorithm, nodes):
    """The costs of all-reduce in Thakur, Rabenseifner and Gropp (2005)."""
    if algorithm == "ring":
        return (nodes - 1) * (2 * ALPHA + SIZES / nodes * (2 * BETA + GAMMA))
    return math.log2(nodes) * (ALPHA + SIZES * (BETA + GAMMA))


def rows(times, nodes, ranks_per_node=1, algorithm="", operation="all-reduce", sizes=SIZES):
    job = {"operation": operation, "algorithm": algorithm, "nodes": nodes}
    return pd.DataFrame(job | {"ranks_per_node": ranks_per_node, "bytes": sizes, "time_us": times})


def mpi_runs(*node_counts, noise=0.0):
    tables = []
    for nodes in node_counts:
        for algorithm in ("ring", "recursive-doubling"):
            tables.append(rows(mpi_time(algorithm, nodes), nodes, algorithm=algorithm))
    runs = pd.concat(tables, ignore_index=True)
    runs["time_us"] *= np.random.default_rng(0).lognormal(0, noise, len(runs))
    return runs


def gpu_runs(nodes, ranks_per_node, ports):
    """Large all-reduces at the bus bandwidth of NVLink, 300 GB/s, or of ports of 25 GB/s."""
    sizes = 2.0 ** np.arange(28, 33)
    bytes_a_microsecond = 300e3 if nodes == 1 else 25e3 * min(ports, ranks_per_node)
    ranks = nodes * ranks_per_node
    times = 20 + 2 * (ranks - 1) / ranks * sizes / bytes_a_microsecond
    return rows(times, nodes, ranks_per_node, algorithm="ring", sizes=sizes)


@pytest.fixture(scope="module")
def cluster():
    return calibrate(mpi_runs(2, 4, 8, noise=0.02))


def widths(machine, operation="all-reduce", sizes="1MiB", algorithms="ring", **job):
    table = collective(machine, operation, sizes=sizes, algorithms=algorithms, **job)
    assert (table["completion_time_ns_low"] < table["completion_time_ns"]).all()
    assert (table["completion_time_ns"] < table["completion_time_ns_high"]).all()
    return (table["completion_time_ns_high"] / table["completion_time_ns_low"]).tolist()


def test_different_jobs_that_are_labelled_as_one_get_a_warning():
    runs = mpi_runs(2, 8).query("algorithm == 'recursive-doubling'").assign(nodes=2)
    with pytest.warns(SomebusWarning, match="all-reduce on 2 × 1 ranks differ by a factor of 3.0"):
        calibrate(runs)


def test_full_nodes_alone_do_not_show_which_network_is_the_slower():
    full_nodes = [gpu_runs(nodes, 4, ports=4) for nodes in (2, 4)]
    bandwidths = {"inner_bandwidth", "port_bandwidth"}
    machine = calibrate(full_nodes, known={"ports": 4})
    assert bandwidths <= set(machine.calibration.undetermined)
    machine = calibrate([*full_nodes, gpu_runs(1, 4, ports=4)], known={"ports": 4})
    assert not bandwidths & set(machine.calibration.undetermined)


def test_small_jobs_predict_a_large_one(cluster):
    assert cluster.library == "mpi"
    overall = validate_machine(cluster, mpi_runs(32)).overall
    assert overall["median_error"] < 0.03
    assert overall["coverage"] == 1


def test_stray_measurements_do_not_move_the_fit():
    runs = mpi_runs(2, 4, 8)
    runs.loc[[3, 22, 45], "time_us"] *= 20
    assert validate_machine(calibrate(runs), mpi_runs(32)).overall["median_error"] < 0.04


def test_a_change_of_protocol_is_learned_by_the_size_of_the_message():
    def ring_with_handshake(nodes):
        handshakes = 2 * (nodes - 1) * 2 * ALPHA * (SIZES / nodes >= 256)
        return rows(mpi_time("ring", nodes) + handshakes, nodes, algorithm="ring")

    machine = calibrate(pd.concat([ring_with_handshake(nodes) for nodes in (2, 4, 8)]))
    # On 64 nodes the third size is cut into short blocks, which it was in no measured job.
    errors = validate_machine(machine, ring_with_handshake(64)).times["error"]
    assert errors.abs().median() < 0.05
    assert abs(errors[2]) < 0.2


def test_intervals_widen_with_the_distance_from_the_measurements(cluster):
    by_nodes = widths(cluster, nodes=[8, 32, 128])
    assert by_nodes == sorted(set(by_nodes))
    assert by_nodes[0] < 1.2
    measured_size, larger_size = widths(cluster, sizes=["128MiB", "64GiB"], nodes=8)
    assert larger_size > 1.5 * measured_size
    assert widths(cluster, algorithms="halving-doubling", nodes=8)[0] > 1.5 * by_nodes[0]
    assert widths(cluster, "all-gather", nodes=8)[0] > 1.5 * by_nodes[0]


def test_what_was_never_measured_is_named_and_widens_only_what_needs_it(cluster):
    undetermined = cluster.calibration.undetermined
    assert {"inner_bandwidth", "inner_overhead", "ports"} <= set(undetermined)
    assert "port_bandwidth" not in undetermined
    job = {"sizes": "64MiB", "algorithms": "ring", "nodes": 1, "ranks_per_node": 8}
    assert "inner_bandwidth" in collective(cluster, "all-reduce", **job)["undetermined"][0]
    assert (
        collective(cluster, "all-reduce", sizes="1MiB", algorithms="ring")["undetermined"][0] == ""
    )
    stated = changed_machine(cluster, {"inner_bandwidth": "10GB/s"})
    assert widths(stated, **job)[0] < widths(cluster, **job)[0] / 2


@pytest.mark.parametrize("ports", [2, 4])
def test_the_ports_are_found_where_the_ranks_per_node_vary(ports):
    runs = [gpu_runs(1, 4, ports), *(gpu_runs(2, width, ports) for width in (1, 2, 4))]
    machine = calibrate(pd.concat(runs))
    assert machine.library == "nccl"
    assert machine.ports_in_use(4) == ports
    assert "ports" not in machine.calibration.undetermined


def test_guessed_ports_widen_the_interval_and_stated_ones_are_kept():
    runs = pd.concat([gpu_runs(1, 4, 8), gpu_runs(4, 1, 8)])
    guessed = calibrate(runs)
    assert validate_machine(guessed, gpu_runs(4, 8, 8)).overall["median_error"] < 0.1
    assert validate_machine(guessed, gpu_runs(4, 8, 4)).overall["coverage"] == 1
    stated = validate_machine(calibrate(runs, known={"ports": 8}), gpu_runs(4, 8, 8)).overall
    assert stated["median_error"] < 0.1
    assert stated["median_width"] < 3


def test_a_torus_takes_each_jobs_shape():
    runs = rows(mpi_time("recursive-doubling", 16), 16, algorithm="recursive-doubling")
    machine = calibrate(runs.assign(shape="4x4"))
    assert machine.topology == "torus"
    asked = pd.concat([runs.assign(shape="4x4"), runs.assign(shape="16x1")])
    square, line = validate_machine(machine, asked).agreement["median_ratio"]
    assert square == pytest.approx(1, abs=0.03)
    assert line > 1.1


def test_unknown_algorithms_are_left_out(cluster):
    runs = mpi_runs(4).replace("ring", "swing")
    with pytest.warns(SomebusWarning, match="8 measurements of algorithms .* swing"):
        assert validate_machine(cluster, runs).overall["measurements"] == 8
    with pytest.raises(InputError, match="no algorithm swing"):
        calibrate(runs.query("algorithm == 'swing'"))


def test_the_factors_of_a_machine_by_hand():
    plain = Machine(nodes=2, port_bandwidth="1GB/s", port_delay="1us", overhead="3us")

    def microseconds(size, **keys):
        machine = dataclasses.replace(plain, **keys)
        return 1e6 * collective_times(machine, "broadcast", size, algorithm="tree")[0]

    assert microseconds(10_000) == pytest.approx(2 + 3 + 10)
    # 10 kB lies midway between the two sizes, and the delay of the wires is not slowed.
    slowdown = {"1kB": 3, "100kB": 1}
    assert microseconds(10_000, slowdown=slowdown) == pytest.approx(2 + 2 * (3 + 10), rel=1e-3)
    assert microseconds(10_000, copy_bandwidth="10GB/s") == pytest.approx(15 + 1)
    adjustments = {"broadcast": {"outer": 9}, "broadcast tree": {"overhead": 2, "outer": 1.5}}
    assert microseconds(10_000, adjustments=adjustments) == pytest.approx(2 + 6 + 15)


def test_ranks_that_share_a_port_hide_each_others_slowdown():
    links = {"port_bandwidth": "1GB/s", "inner_bandwidth": "1000TB/s"}
    machine = Machine(nodes=2, ports=1, slowdown={1: 3}, **links)

    def microseconds(ranks_per_node):
        job = {"algorithm": "recursive-doubling", "ranks_per_node": ranks_per_node}
        return 1e6 * collective_times(machine, "all-reduce", 10_000, **job)[0]

    assert [microseconds(ranks) for ranks in (1, 2, 4)] == pytest.approx([30, 30, 40])


def test_nccl_lists_its_own_algorithms_unless_another_is_asked_for():
    machine = Machine(nodes=4, port_bandwidth="1GB/s", library="nccl")
    assert collective(machine, "all-reduce")["algorithm"].tolist() == ["ring", "pipelined-tree"]
    assert len(collective(machine, "all-reduce", algorithms="halving-doubling")) == 1


@pytest.mark.parametrize(
    ("section", "cause"),
    [
        ("[slowdown]\n64 = -1", "a factor of slowdown"),
        ("[slowdown]\nlarge = 2", "not a finite number"),
        ('[adjustments]\n"all-reduce swing" = { outer = 2 }', "no algorithm 'swing'"),
        ("[adjustments]\nbarrier = 2", "adjustments need lines"),
        ("[calibration]\nscatter = 1.1", "section calibration needs"),
    ],
)
def test_a_damaged_section_is_refused(tmp_path, section, cause):
    path = tmp_path / "machine.toml"
    path.write_text(f'port_bandwidth = "1GB/s"\n{section}\n')
    with pytest.raises(InputError, match=cause):
        read_machine(path)


def test_the_commands_from_osu_output_to_a_report(somebus):
    sizes = [0, *(4**power for power in range(12))]
    lines = [f"{size} {1.5 + size / 10_000:.2f}" for size in sizes]
    Path("osu.txt").write_text("\n".join(["# OSU MPI Latency Test v7.4", *lines]))

    calibrated = somebus("calibrate", "osu.txt", "--set", "port_delay=0.5us")
    assert "do not determine ports, inner_bandwidth" in calibrated.out
    machine = read_machine("machine.toml")
    assert machine.port_delay == pytest.approx(0.5e-6)
    assert machine.overhead == pytest.approx(0.5e-6, rel=0.1)
    assert machine.port_bandwidth == pytest.approx(80e9, rel=0.03)

    timed = somebus(
        "collective", "all-reduce", "--machine", "machine.toml", "--nodes", 16, "--json"
    )
    assert all(row["completion_time_ns_high"] > 0 for row in json.loads(timed.out))

    validated = somebus("validate", "osu.txt", "--machine", "machine.toml", "--out", "report")
    assert "sizes of 13 of these times, so they do not test" in validated.out
    assert pd.read_csv("report/times.csv")["error"].abs().max() < 0.03
    page = Path("report/report.html").read_text("utf-8")
    assert "machine against measurements" in page
    sides = pd.read_csv("report/times.csv")["error"].lt(0).value_counts()
    assert f"too {'quick' if sides.idxmax() else 'slow'} for {sides.max()} of them" in page


def test_a_refused_calibration_keeps_the_earlier_machine(somebus):
    Path("machine.toml").write_text("earlier")
    Path("job.out").write_text("mpirun: error: not enough slots\n")
    refused = somebus("calibrate", "job.out")
    assert refused.status == 2
    assert "no measurement" in refused.err and "not enough slots" in refused.err
    assert Path("machine.toml").read_text() == "earlier"
    assert "also an input" in somebus("calibrate", "job.out", "--out", "job.out").err
    assert "need --machine" in somebus("validate", "job.out", "--nodes", 2).err
