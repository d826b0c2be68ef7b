"""Run a log's finished jobs through the scheduler model, and return what became of them."""

from dataclasses import replace

import numpy as np
import pandas as pd

from somebus_sim.jobs.logs.log import DAY, YEAR_2100
from somebus_sim.jobs.replay.estimates import ForestEstimates
from somebus_sim.jobs.scheduler.compiled.simulation import Simulation
from somebus_sim.jobs.scheduler.problem import (
    END,
    IS_CANCELLED,
    NONE,
    PREEMPTION,
    RESTARTS,
    RESUMES,
    Problem,
)
from somebus_sim.jobs.scheduler.settings.cluster import ClusterSettings
from somebus_sim.jobs.scheduler.traces import parents
from somebus_sim.jobs.scheduler.translation.problems import problem_of

# Stand-ins for a job's length, when a delay is to be in proportion to it.
_LENGTH_WITHOUT_LIMIT = 3600
_LONGEST_LENGTH = 7 * DAY

_ROUNDING = 0.5  # seconds by which a logged time may be off
_MOST_REPLAYS = 50
_FEWEST_REPLAYS = 5  # of fewer, none can be called typical
_JOBS_IN_ALL_REPLAYS = 25_000  # which keeps them under a second; a longer log averages by itself


def simulated_waits(
    jobs: pd.DataFrame, settings: ClusterSettings, forest: ForestEstimates | None = None
) -> np.ndarray:
    """Return each job's wait in seconds. The `forest` serves if the estimates are `auto`."""
    submit = _under_load(jobs["submit"].to_numpy(), jobs, settings)
    return simulate(jobs, settings, forest).starts - submit


def typical_replay(
    jobs: pd.DataFrame, settings: ClusterSettings, forest: ForestEstimates
) -> pd.DataFrame:
    """Return each job's `wait` and `run`, and what preemption did to it (see `_fates`).

    A log has whole seconds, and in a small queue a fraction of one can change the order of many
    starts. So where the settings follow a scheduler to within its latencies, the log is replayed
    several times, with each time moved by up to half a second. The replay is returned whose
    mean waits, for the jobs that may use each set of nodes, are closest to those of all replays.
    """
    replays = min(_JOBS_IN_ALL_REPLAYS // len(jobs), _MOST_REPLAYS)
    has_latencies = settings.start_delay > 0 or settings.turnaround > 0
    submit = _under_load(jobs["submit"].to_numpy(), jobs, settings)
    problem = _problem(jobs, submit, settings)
    if replays < _FEWEST_REPLAYS or not has_latencies or settings.estimates == "auto":
        simulation = Simulation(problem)
        events = _run_to_the_end(simulation, jobs, settings, forest)
        return _fates(jobs, problem, simulation.starts - submit, events)

    second, seconds = pd.factorize(submit)  # the jobs of one second keep their order
    generator = np.random.default_rng(forest.seed)
    waits = np.empty((replays, len(jobs)))
    events_by_replay = []
    for number in range(replays):
        shift = generator.uniform(-_ROUNDING, _ROUNDING, len(seconds))[second] / settings.load
        run = problem.jobs.run + generator.uniform(-_ROUNDING, _ROUNDING, len(jobs))
        moved = problem.jobs._replace(arrival=problem.jobs.arrival + shift, run=run.clip(0))
        begin = float(moved.arrival.min())
        simulation = Simulation(problem._replace(jobs=moved, begin=begin))
        events_by_replay.append(simulation.advance())
        waits[number] = simulation.starts - (submit + shift)
    typical = _most_typical(waits, problem.jobs.node_set)
    return _fates(jobs, problem, waits[typical], events_by_replay[typical])


def _fates(
    jobs: pd.DataFrame, problem: Problem, waits: np.ndarray, events: np.ndarray
) -> pd.DataFrame:
    """Read from a simulation's events what became of each job.

    The `wait` of a job that never ends is NaN. One that `is_cancelled` by preemption has a shorter
    `run`. Any other may be `suspended` for some seconds, or have earlier runs that are `discarded`.
    """
    has_ended = np.zeros(len(jobs), bool)
    has_ended[events["job"][events["kind"] == END]] = True

    # Among one job's events, a preemption follows its start, and comes before its next start.
    events = events[np.argsort(events["job"], kind="stable")]
    preemptions = np.flatnonzero(events["kind"] == PREEMPTION)
    victims = events["job"][preemptions]
    times = np.append(events["time"], np.nan)
    had_run = np.bincount(victims, times[preemptions] - times[preemptions - 1], len(jobs))
    paused = np.bincount(victims, times[preemptions + 1] - times[preemptions], len(jobs))

    on_preemption = problem.preemption.fates["outcome"][problem.jobs.rank]
    was_preempted = np.bincount(victims, minlength=len(jobs)) > 0
    is_cancelled = was_preempted & (on_preemption == IS_CANCELLED)
    columns = {
        "wait": np.where(has_ended, waits, np.nan),
        "run": np.where(is_cancelled, had_run, jobs["run"]),
        "is_cancelled": is_cancelled,
        "suspended": np.where(on_preemption == RESUMES, paused, 0.0),
        "discarded": np.where(on_preemption == RESTARTS, had_run, 0.0),
    }
    return pd.DataFrame(columns, jobs.index)


def _most_typical(waits: np.ndarray, groups: np.ndarray) -> int:
    """Return the row whose mean waits by group are closest, as ratios, to those of all rows."""
    sizes = np.bincount(groups)
    means = np.array([np.bincount(groups, np.nan_to_num(row)) / sizes for row in waits])
    log_ratios = np.log1p(means) - np.log1p(means.mean(axis=0))
    return int((log_ratios**2 @ sizes).argmin())


def simulate(
    jobs: pd.DataFrame, settings: ClusterSettings, forest: ForestEstimates | None = None
) -> Simulation:
    """Simulate the jobs to the end, with the estimates that the settings name."""
    submit = _under_load(jobs["submit"].to_numpy(), jobs, settings)
    simulation = Simulation(_problem(jobs, submit, settings))
    _run_to_the_end(simulation, jobs, settings, forest or ForestEstimates())
    return simulation


def _run_to_the_end(
    simulation: Simulation, jobs: pd.DataFrame, settings: ClusterSettings, forest: ForestEstimates
) -> np.ndarray:
    """Advance a new simulation of these jobs until nothing more happens, and return its events."""
    events = []
    if settings.estimates == "auto" and settings.backfill != "none":  # or they would not matter
        submit = _under_load(jobs["submit"].to_numpy(), jobs, settings)
        moved = jobs.assign(submit=submit, eligible=jobs["eligible"] + submit - jobs["submit"])
        events = forest.supply(simulation, moved, int(settings.total("processors")))
    return np.concatenate([*events, simulation.advance()])


def _problem(jobs: pd.DataFrame, submit: np.ndarray, settings: ClusterSettings) -> Problem:
    """Describe the jobs as submitted at these times. Of their logged waits, only holds are kept."""
    if settings.published:  # those replays know no holds or dependencies
        parent = np.full(len(jobs), NONE)
        on_hold = np.zeros(len(jobs))
    else:
        parent = parents(jobs)
        deferral = (jobs["eligible"] - jobs["submit"]).fillna(0).clip(lower=0)
        on_hold = np.where(parent == NONE, deferral, 0)
    on_hold += settings.unexplained_delay * expected_lengths(jobs)
    moved = jobs.assign(submit=submit, eligible=submit + on_hold)
    problem = problem_of(moved, _with_reservations_moved(settings, jobs))

    arrays = problem.jobs._replace(parent=parent)
    if settings.estimates == "exact":
        exact = np.minimum(jobs["run"].to_numpy(), arrays.limit)
        arrays = arrays._replace(estimate=np.maximum(exact, 1.0))
    change_times = _under_load(problem.machine.change_times, jobs, settings)
    return problem._replace(
        jobs=arrays,
        machine=problem.machine._replace(change_times=change_times),
        policy=problem.policy._replace(estimates_by_last_two=settings.estimates == "last2"),
    )


def _with_reservations_moved(settings: ClusterSettings, jobs: pd.DataFrame) -> ClusterSettings:
    """Move the reservations with the submissions, so that they keep their share of the time."""
    if settings.load == 1:
        return settings
    moved = {}
    for name, reservation in settings.reservations.items():
        begin, end = _under_load(np.array([reservation.begin, reservation.end]), jobs, settings)
        moved[name] = replace(
            reservation,
            begin=np.clip(begin, 0, YEAR_2100),
            end=np.clip(end, 0, YEAR_2100),
            repeat=max(reservation.repeat / settings.load, 1),
        )
    return replace(settings, reservations=moved)


def _under_load(times: np.ndarray, jobs: pd.DataFrame, settings: ClusterSettings) -> np.ndarray:
    """Move times closer to the first submission, if the `load` is above 1."""
    first = jobs["submit"].min()
    return first + (times - first) / settings.load


def expected_lengths(jobs: pd.DataFrame) -> np.ndarray:
    """Return each job's logged time limit up to a week, or an hour if it has none."""
    limit = jobs.get("logged_limit", jobs["time_limit"])
    return limit.fillna(_LENGTH_WITHOUT_LIMIT).clip(upper=_LONGEST_LENGTH).to_numpy()
