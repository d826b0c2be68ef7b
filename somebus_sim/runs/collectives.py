"""How long collective operations take, on an idle network or over background load."""

import itertools
import math
from collections.abc import Iterable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from somebus_sim.designs.design import Design, Portable
from somebus_sim.designs.units import check_size, in_nanoseconds
from somebus_sim.rules.open_load import Counts, node_loads
from somebus_sim.runs.open_load import new_machine, open_spans
from somebus_sim.runs.replications import half_width
from somebus_sim.runs.simulation import DEFAULT_REPLICATIONS, Plan
from somebus_sim.support.errors import InputError, as_list, check_choice, warn
from somebus_sim.support.outputs import StrPath, claim, write_table
from somebus_sim.support.running.pools import Failure
from somebus_sim.support.running.runner import Progress, Runner
from somebus_sim.theory.open_network import solve_open
from somebus_sim.workloads.algorithms import ALGORITHMS, ON_BUSES, Rounds, tree

_MOST_BACKGROUND = 2e9  # visits to links in one replication


class _Task(NamedTuple):
    packed: Portable
    operation: str
    algorithm: str
    size: int


def collective(
    designs: Design | Iterable[Design],
    operations: str | Iterable[str] = tuple(ALGORITHMS),
    *,
    sizes: Any = 4,
    algorithms: str | Iterable[str] | None = None,
    replications: int | None = None,
    engine: str = "compiled",
    out: StrPath | None = None,
    seed: int = 0,
    workers: int | None = 1,
    progress: Progress | None = None,
) -> pd.DataFrame:
    """Simulate collective operations, which all nodes begin at once, until the last has finished.

    Args:
        designs: One or more designs in open mode. Their traffic is the background, so a `load` of 0
            gives an idle network.
        operations: Any of `broadcast`, `barrier`, `all-reduce`, `all-gather` and `all-to-all`.
        sizes: One size or several, in flits or as in `"4kB"`. It is the whole vector of a broadcast
            or an all-reduce, and one block of the others. A barrier's messages have one flit.
        algorithms: Run only these of `ring`, `recursive-doubling`, `dissemination` and `bus`, where
            an operation has a choice. By default, run all that the network allows.
        replications: The runs to average; by default 8, or 1 where nothing is random.
        engine: `compiled` or `simpy`.
        out: A CSV file to write.
        seed: The random seed.
        workers: The number of processes; with `None`, one for each core.
        progress: A progress callback; see `sweep`.

    Returns:
        A row for each design, operation, algorithm and size, with its `completion_time` in cycles.
    """
    plan, chosen = (
        Plan(replications=replications, engine=engine, seed=seed),
        as_list("designs", designs),
    )
    names = [
        check_choice("operation", each, ALGORITHMS) for each in as_list("operations", operations)
    ]
    known = dict.fromkeys(each for own in ALGORITHMS.values() for each in own)
    wanted = [
        check_choice("algorithm", each, known)
        for each in as_list("algorithms", algorithms or known)
    ]
    tasks = []
    for design, operation, size in itertools.product(chosen, names, as_list("sizes", sizes)):
        _check_background(design)
        flits = 1 if operation == "barrier" else int(check_size(size, design.flit_bytes))
        own = [each for each in ALGORITHMS[operation] if each != ON_BUSES or design.network.is_bus]
        is_bus_tree = operation == "broadcast" and design.network.is_bus and ON_BUSES in wanted
        if not (set(own) & set(wanted) or is_bus_tree) and len(names) == 1:
            raise InputError(f"{operation} on {design.topology} has only {' and '.join(own)}")
        own = [each for each in own if each in wanted] or own
        tasks += [_Task(Portable.of(design), operation, each, flits) for each in own]
    tasks = list(dict.fromkeys(tasks))
    with claim(out, inputs=[path for design in chosen for path in design.files]):
        outcomes = Runner(workers, progress).try_map(partial(_row, plan), tasks, "Simulating")
        failures = [
            f"{task.operation} by {task.algorithm} on {task.packed.design.topology}: {outcome}"
            for task, outcome in zip(tasks, outcomes, strict=True)
            if isinstance(outcome, Failure)
        ]
        if len(failures) == len(tasks):
            raise InputError(failures[0])
        for failure in dict.fromkeys(failures):
            warn(f"left out {failure}")
        table = pd.DataFrame([each for each in outcomes if not isinstance(each, Failure)])
        write_table(table, out)
    return table


def _check_background(design: Design) -> None:
    if not design.is_open:
        raise InputError("a collective needs a design in open mode; a load of 0 leaves it idle")
    if design.load and (solved := solve_open(design)).is_saturated:
        raise InputError(
            f"a background load of {design.load:g} saturates {design.topology}, which carries less "
            f"than {solved.saturation_load:.3g}"
        )


def _row(plan: Plan, task: _Task) -> dict[str, Any]:
    design, algorithm = task.packed.unpack(), ALGORITHMS[task.operation][task.algorithm]
    algorithm(rounds := Rounds(design.nodes), task.size, design.network)
    script, begins = rounds.script(), open_spans(design)[0] if design.load else 0
    script.messages["time"] = begins
    if design.load:
        least = np.bincount(script.messages["source"], script.messages["size"]).max()
        rate = node_loads(design).sum() / design.message_size * solve_open(design).link_visits
        if least * rate > _MOST_BACKGROUND:
            raise InputError("its background has too many messages; raise --background-size")
    is_random = design.load or design.network.routes.choices.any()
    times = []
    for number in range(plan.replications or (DEFAULT_REPLICATIONS if is_random else 1)):
        counts = Counts.empty(design)
        machine = new_machine(design, plan.engine, counts, plan.seed, number, algorithm is tree)
        times.append(
            max(each["arrived"].max(initial=0) for each in machine.play([script])) - begins
        )
    width = float(half_width(np.array(times))) if len(times) > 1 else math.nan if is_random else 0.0
    time = {"completion_time": float(np.mean(times))}
    return {
        **{"topology": str(design.topology), "nodes": design.nodes, "operation": task.operation},
        "algorithm": ON_BUSES if algorithm is tree and design.network.is_bus else task.algorithm,
        **{"message_size": task.size, "load": design.load},
        **time,
        **in_nanoseconds(time, design.clock),
        "completion_time_half_width": width,
        **{"hop_delay": design.hop_delay, "flit_bytes": design.flit_bytes},
        **{"pattern": str(design.pattern), "background_size": int(design.message_size)},
        **{"replications": len(times), "seed": plan.seed},
    }
