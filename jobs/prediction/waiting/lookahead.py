"""Play the scheduler forward from a moment, with run times drawn from those of similar jobs."""

from typing import Any

import numpy as np

from somebus_sim.jobs.prediction.waiting.history import History, Moment
from somebus_sim.jobs.scheduler.compiled.simulation import schedule
from somebus_sim.jobs.scheduler.problem import GREEDY, NO_BACKFILL, Problem
from somebus_sim.jobs.scheduler.settings.cluster import ClusterSettings, one_pool
from somebus_sim.jobs.scheduler.traces import decayed_usage
from somebus_sim.jobs.scheduler.translation import obstacles, problem_of

FORECASTS = (
    *("played", "played_soonest", "played_latest", "played_by_limits"),
    *("played_fairly", "played_unlimited", "played_in_order", "played_greedily"),
)
_DRAWS, _RUNS_DRAWN_FROM = 5, 12
MOST_PLAYED, _MOST_OF_A_USER = 3000, 1000
_FIRST_GUESS = 3600.0  # seconds, for a job with neither a limit nor a history
_CAPPED = ("user", "place", "partition")


def ranks_within(groups: np.ndarray, amounts: np.ndarray | float = 1.0) -> np.ndarray:
    """Return for each entry the sum of `amounts` over the earlier entries of its group."""
    order = np.argsort(groups, kind="stable")
    own = np.broadcast_to(amounts, groups.shape)[order]
    before = np.cumsum(own) - own
    found = np.empty(len(groups))
    found[order] = before - before[np.searchsorted(groups[order], groups[order])]
    return found


def drawn_runs(history: History, moment: Moment, rows: np.ndarray) -> np.ndarray:
    """Return several possible run times for each of `rows`, in a matrix of draws by rows."""
    random = np.random.default_rng(0)
    limit, ended = history.limit[rows], moment.ended
    runs = np.tile(np.where(np.isnan(limit), _FIRST_GUESS, limit), (_DRAWS, 1))
    for grouping in ("machine", "user", "batch", "application"):  # the closest that has any decides
        group = history.group[grouping]
        order = ended[np.argsort(group[ended], kind="stable")]
        first, last = (
            np.searchsorted(group[order], group[rows], side) for side in ("left", "right")
        )
        if (found := np.flatnonzero(last > first)).size:
            reach = np.minimum(last - first, _RUNS_DRAWN_FROM)[found]
            like = order[
                last[found] - 1 - (random.random((_DRAWS, len(found))) * reach).astype(int)
            ]
            scale = np.nan_to_num(limit[found] / history.limit[like], nan=1.0)
            runs[:, found] = (history.end[like] - history.start[like]) * scale
    # A job that has outrun its draw ends at some time before its limit.
    elapsed = np.maximum(moment.now - history.start[rows], 0)
    ahead = np.where(np.isnan(limit), 2 * elapsed, np.maximum(limit - elapsed, 30))
    longer = elapsed + 1 + ahead * np.minimum(1.3 * random.random(runs.shape), 1)
    return np.where(runs > elapsed, runs, longer)


class Lookahead:
    """Forecasts for the queue of one cluster.

    With `settings`, the main forecast is the scheduler model's for that cluster. Without them, each
    user, queue and partition is held to the most that it has lately run at once.
    """

    def __init__(self, history: History, settings: ClusterSettings | None) -> None:
        self._history = history
        # A job's allocation and nodes are outcomes, so only its request is used.
        jobs = history.jobs.assign(allocated=np.nan, nodes=np.nan, run=1.0)
        self._pool = problem_of(jobs, one_pool(1))
        self._stated = self._can_run = None
        if settings is not None:
            settings = settings.working()
            self._stated = problem_of(jobs, settings.without("outages"))
            self._can_run = (obstacles(jobs, settings)["size"] == "").to_numpy()

    def forecasts(
        self, moment: Moment, priorities: np.ndarray | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the waiting jobs' `FORECASTS` of the wait ahead, and every active job's mean run.

        `priorities` are the scheduler's own for the waiting jobs, if it gave them.
        """
        history, waiting, running = self._history, moment.waiting, moment.running
        active = np.concatenate([running, waiting])
        runs = drawn_runs(history, moment, active)
        is_played = ranks_within(history.group["user"][waiting]) < _MOST_OF_A_USER
        is_played &= np.cumsum(is_played) <= MOST_PLAYED
        if self._can_run is not None:
            is_played &= self._can_run[waiting]
        chosen = np.concatenate([np.ones(len(running), bool), is_played])
        if not is_played.any():
            return np.full((len(waiting), len(FORECASTS)), np.nan), runs.mean(axis=0)
        rows, drawn = active[chosen], runs[:, chosen]
        capped = self._capped(moment, rows)
        main = capped if self._stated is None else self._at(self._stated, moment, rows)
        if priorities is not None:
            stated = np.concatenate([np.zeros(len(running)), np.nan_to_num(priorities)])[chosen]
            kinds = main.jobs.kind * len(rows) + np.unique(stated, return_inverse=True)[1]
            policy = main.policy._replace(age_weight=0.0, share_weight=0.0)
            main = main._replace(
                jobs=main.jobs._replace(priority=stated, kind=kinds), policy=policy
            )

        def ahead(problem: Problem, run: np.ndarray, **policy: Any) -> np.ndarray:
            jobs, rules = (
                problem.jobs._replace(run=np.ascontiguousarray(run)),
                problem.policy._replace(**policy),
            )
            return schedule(problem._replace(jobs=jobs, policy=rules))[len(running) :] - moment.now

        samples = np.sort([ahead(main, run) for run in drawn], axis=0)
        usual = np.median(drawn, axis=0)
        unlimited = capped._replace(
            machine=capped.machine._replace(limits=capped.machine.limits + np.inf)
        )
        found = np.full((len(waiting), len(FORECASTS)), np.nan)
        found[is_played] = np.column_stack(
            [
                *(samples[_DRAWS // 2], samples[0], samples[-1]),
                ahead(main, np.fmax(history.limit[rows], usual)),
                ahead(capped, usual, share_weight=1.0, period=3600.0),
                ahead(unlimited, usual),
                ahead(capped, usual, backfill=NO_BACKFILL),
                ahead(capped, usual, backfill=GREEDY),
            ]
        )
        return found, runs.mean(axis=0)

    def _at(self, problem: Problem, moment: Moment, rows: np.ndarray) -> Problem:
        """Return the problem for the jobs `rows`, of which the running ones come first."""
        history, now, started = self._history, moment.now, moment.started
        jobs = problem.jobs.take(rows)
        is_running = np.arange(len(rows)) < len(moment.running)
        jobs.demand[is_running, 0] = history.held[moment.running]
        jobs = jobs._replace(
            arrival=history.joined[rows], started=np.where(is_running, history.start[rows], np.nan)
        )
        usage = np.zeros(len(problem.shares.usage))
        if len(started):
            ends, owners = np.minimum(history.end[started], now), problem.jobs.association[started]
            used = decayed_usage(
                history.start[started],
                ends,
                history.held[started],
                owners,
                now,
                problem.policy.half_life,
            )
            usage[: len(used)] = used
        return problem._replace(jobs=jobs, shares=problem.shares._replace(usage=usage), begin=now)

    def _capped(self, moment: Moment, rows: np.ndarray) -> Problem:
        """Return one pool of the size lately in use, with each group's peak as its limit."""
        history, problem = self._history, self._at(self._pool, moment, rows)
        size = max(history.peaks(moment, "machine")[0, 0], history.asked[rows].max(initial=1))
        groups, limits = [], np.zeros((0, 4))
        for grouping in _CAPPED:
            present, group = np.unique(history.group[grouping][rows], return_inverse=True)
            peaks = history.peaks(moment, grouping)[present]
            own = np.full((len(present), 4), np.inf)
            own[:, [0, 3]] = np.where(peaks > 0, peaks, np.inf)
            groups.append(len(limits) + group)
            limits = np.vstack([limits, own])
        capacity = np.array([[size, *problem.machine.capacity[0, 1:]]])
        kinds = (
            problem.jobs.kind * (history.group["place"].max() + 1) + history.group["place"][rows]
        )
        return problem._replace(
            jobs=problem.jobs._replace(groups=np.column_stack(groups), kind=kinds),
            machine=problem.machine._replace(capacity=capacity, limits=limits),
        )
