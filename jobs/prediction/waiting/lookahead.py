"""Simulate the scheduler from a moment on, with run times drawn from those of similar jobs."""

import numpy as np

from somebus_sim.jobs.prediction.features.tracker import FIRST_GUESS
from somebus_sim.jobs.prediction.waiting.history import History, Moment, ranks_within
from somebus_sim.jobs.scheduler.compiled.simulation import schedule
from somebus_sim.jobs.scheduler.obstacles import obstacles
from somebus_sim.jobs.scheduler.problem import Problem
from somebus_sim.jobs.scheduler.settings.cluster import ClusterSettings, one_pool
from somebus_sim.jobs.scheduler.traces import decayed_usage
from somebus_sim.jobs.scheduler.translation import problem_of

# The simulations of each job's wait. A log does not say how its scheduler works, so they differ.
SIMULATIONS = (
    "simulated",  # the median over several draws of the run times
    "simulated_soonest",  # the least of those
    "simulated_latest",  # the greatest
    "simulated_by_limits",  # if every job runs to its time limit
    "simulated_fairly",  # with fair share
    "simulated_unlimited",  # without quotas
    "simulated_in_order",  # without backfilling
    "simulated_greedily",  # with backfilling that makes no reservation
)
# Jobs further back in the queue are not simulated, to bound the time.
MOST_SIMULATED = 3000
_MOST_SIMULATED_OF_A_USER = 1000

_DRAWS = 5
_RUNS_DRAWN_FROM = 12  # the latest of a job's group
_LEAST_TIME_LEFT = 30  # seconds, for a job that is at or past its limit
_LATE_END_STRETCH = 1.3  # so that about a quarter of the jobs that outrun a draw reach their limit
_FAIR_SHARE_PERIOD = 3600.0  # seconds between updates; rare ones keep the simulation quick
_GROUPINGS_WITH_LIMITS = ("user", "place", "partition")


class Lookahead:
    """Simulations of the queue of one cluster.

    With `settings`, the main simulations use them. Without, the machine is one pool of processors,
    and each user, queue and partition is held to the most that it has lately run at once.
    """

    def __init__(self, history: History, settings: ClusterSettings | None) -> None:
        self._history = history
        # A job's allocation and nodes are outcomes, so only its request is used.
        jobs = history.jobs.assign(allocated=np.nan, nodes=np.nan, run=1.0)
        self._on_one_pool = problem_of(jobs, one_pool(1))
        self._with_settings = None
        self._can_run = np.ones(len(jobs), bool)
        if settings is not None:
            settings = settings.working()
            self._with_settings = problem_of(jobs, settings.without("outages"))
            self._can_run = (obstacles(jobs, settings)["size"] == "").to_numpy()

    def simulate(
        self, moment: Moment, priorities: np.ndarray | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Simulate the queue of a moment. `priorities` are the scheduler's for the waiting jobs.

        Returns:
            The seconds ahead of each waiting job, with a column for each of `SIMULATIONS`, or NaN
                for a job that is not simulated. Then the mean drawn run time of each running and
                each waiting job.
        """
        active = np.concatenate([moment.running, moment.waiting])
        runs = _drawn_runs(self._history, moment, active)
        waits = np.full((len(moment.waiting), len(SIMULATIONS)), np.nan)
        is_simulated = self._is_simulated(moment.waiting)
        if not is_simulated.any():
            return waits, runs.mean(axis=0)

        running = len(moment.running)
        is_included = np.concatenate([np.ones(running, bool), is_simulated])
        rows = active[is_included]
        inferred = self._with_inferred_limits(moment, rows)
        main = inferred
        if self._with_settings is not None:
            main = self._at(self._with_settings, moment, rows)
        if priorities is not None:
            known = np.nan_to_num(priorities[is_simulated])
            main = _with_priorities(main, np.concatenate([np.zeros(running), known]))

        starts = _simulations(main, inferred, runs[:, is_included], self._history.limit[rows])
        waits[is_simulated] = starts[running:] - moment.now
        return waits, runs.mean(axis=0)

    def _is_simulated(self, waiting: np.ndarray) -> np.ndarray:
        rank_of_user = ranks_within(self._history.group["user"][waiting])
        is_near_front = rank_of_user < _MOST_SIMULATED_OF_A_USER
        is_near_front &= np.cumsum(is_near_front) <= MOST_SIMULATED
        return is_near_front & self._can_run[waiting]

    def _at(self, problem: Problem, moment: Moment, rows: np.ndarray) -> Problem:
        """Cut a problem down to the jobs `rows` of a moment, with the running ones first."""
        history = self._history
        is_running = np.arange(len(rows)) < len(moment.running)
        jobs = problem.jobs.take(rows)
        jobs.demand[is_running, 0] = history.held[moment.running]
        jobs = jobs._replace(
            arrival=history.joined[rows], started=np.where(is_running, history.start[rows], np.nan)
        )
        shares = problem.shares._replace(usage=self._past_usage(problem, moment))
        return problem._replace(jobs=jobs, shares=shares, begin=moment.now)

    def _past_usage(self, problem: Problem, moment: Moment) -> np.ndarray:
        """Return each association's usage so far, from which fair share starts."""
        history = self._history
        started = moment.started
        usage = np.zeros(len(problem.shares.usage))
        if len(started):
            used = decayed_usage(
                history.start[started],
                np.minimum(history.end[started], moment.now),
                history.held[started],
                problem.jobs.association[started],
                moment.now,
                problem.policy.half_life,
            )
            usage[: len(used)] = used
        return usage

    def _with_inferred_limits(self, moment: Moment, rows: np.ndarray) -> Problem:
        """Return one pool of the size lately in use, with each group's peak as its limit."""
        history = self._history
        problem = self._at(self._on_one_pool, moment, rows)
        capacity = problem.machine.capacity.copy()
        peak = history.peaks(moment, "machine").processors[0]
        capacity[0, 0] = max(peak, history.requested[rows].max(initial=1))

        groups = []
        limits = np.zeros((0, 4))  # for each group: processors, GPUs, memory and jobs
        for grouping in _GROUPINGS_WITH_LIMITS:
            present, group = np.unique(history.group[grouping][rows], return_inverse=True)
            peaks = history.peaks(moment, grouping)
            own = np.zeros((len(present), 4))
            own[:, 0] = peaks.processors[present]
            own[:, 3] = peaks.jobs[present]
            groups.append(len(limits) + group)
            limits = np.vstack([limits, np.where(own > 0, own, np.inf)])

        return problem._replace(
            jobs=problem.jobs._replace(groups=np.column_stack(groups)),
            machine=problem.machine._replace(capacity=capacity, limits=limits),
        )


def _with_priorities(problem: Problem, priorities: np.ndarray) -> Problem:
    """Order the queue by fixed priorities, which already include age and fair share."""
    return problem._replace(
        jobs=problem.jobs._replace(priority=priorities),
        policy=problem.policy._replace(age_weight=0.0, share_weight=0.0),
    )


def _simulations(
    main: Problem, inferred: Problem, drawn_runs: np.ndarray, time_limits: np.ndarray
) -> np.ndarray:
    """Return each job's start as a Unix time, with a column for each of `SIMULATIONS`."""
    policy = inferred.policy
    fair = inferred._replace(policy=policy._replace(share_weight=1.0, period=_FAIR_SHARE_PERIOD))
    in_order = inferred._replace(backfill="none")
    greedy = inferred._replace(backfill="greedy")
    no_limits = np.full_like(inferred.machine.limits, np.inf)
    unlimited = inferred._replace(machine=inferred.machine._replace(limits=no_limits))

    by_draw = np.sort([_starts(main, runs) for runs in drawn_runs], axis=0)
    usual_runs = np.median(drawn_runs, axis=0)
    starts = {
        "simulated": by_draw[_DRAWS // 2],
        "simulated_soonest": by_draw[0],
        "simulated_latest": by_draw[-1],
        "simulated_by_limits": _starts(main, np.fmax(time_limits, usual_runs)),
        "simulated_fairly": _starts(fair, usual_runs),
        "simulated_unlimited": _starts(unlimited, usual_runs),
        "simulated_in_order": _starts(in_order, usual_runs),
        "simulated_greedily": _starts(greedy, usual_runs),
    }
    return np.column_stack([starts[name] for name in SIMULATIONS])


def _starts(problem: Problem, runs: np.ndarray) -> np.ndarray:
    jobs = problem.jobs._replace(run=np.ascontiguousarray(runs))
    return schedule(problem._replace(jobs=jobs))


def _drawn_runs(history: History, moment: Moment, rows: np.ndarray) -> np.ndarray:
    """Return several possible run times for each of `rows`, in a matrix of draws by rows."""
    generator = np.random.default_rng(0)
    limit = history.limit[rows]
    runs = np.tile(np.where(np.isnan(limit), FIRST_GUESS, limit), (_DRAWS, 1))
    # From broad to close, so that the closest group with a finished job decides.
    for grouping in ("machine", "user", "batch", "application"):
        earlier = history.latest_runs(moment, grouping, rows, _RUNS_DRAWN_FROM)
        counts = earlier.count
        found = np.flatnonzero(counts)
        choices = (generator.random((_DRAWS, len(found))) * counts[found]).astype(int)
        drawn = earlier.rows[found, choices]
        # The job is taken to use the same share of its limit as the drawn one did.
        scale = np.nan_to_num(limit[found] / history.limit[drawn], nan=1.0)
        runs[:, found] = (history.end[drawn] - history.start[drawn]) * scale

    # A job that has outrun its draw ends at some time before its limit. Without a limit, it may run
    # for twice as long again.
    elapsed = np.maximum(moment.now - history.start[rows], 0)
    most_left = np.where(
        np.isnan(limit), 2 * elapsed, np.maximum(limit - elapsed, _LEAST_TIME_LEFT)
    )
    share_used = np.minimum(_LATE_END_STRETCH * generator.random(runs.shape), 1)
    return np.where(runs > elapsed, runs, elapsed + 1 + most_left * share_used)
