"""The compiled simulation's event loop, and its interface to Python."""

import math

import numpy as np

from somebus_sim.jobs.scheduler import problem as shared_rules
from somebus_sim.jobs.scheduler.backfill import BACKFILLS, Candidates, ask
from somebus_sim.jobs.scheduler.compiled import (
    decisions,
    fair_share,
    ordering,
    plan,
    queue,
    running,
)
from somebus_sim.jobs.scheduler.compiled import state as states
from somebus_sim.jobs.scheduler.compiled.state import IN_PYTHON, NEVER, State
from somebus_sim.jobs.scheduler.problem import NONE, PROCESSORS, Problem, extended_end, next_round
from somebus_sim.support.compilation import compiled, inlined


def schedule(problem: Problem) -> np.ndarray:
    """Return each job's start, or NaN for one that never starts."""
    simulation = Simulation(problem)
    simulation.advance()
    return simulation.starts.copy()


class Simulation:
    """A simulation of one problem, which can be advanced bit by bit.

    Attributes:
        starts: Each job's start, or NaN if it has not started.
        estimates: The run time that is expected of each job. An entry can be changed until its job
            arrives. That does not change which jobs are of one kind.
        cautious_estimates: A second estimate for each job, by default zero. Once the job is
            running, reservations assume the longer of the two.
    """

    def __init__(self, problem: Problem) -> None:
        self._backfill = problem.backfill
        self._state = states.new_state(problem)
        self.starts = self._state.records["start"]
        self.estimates = self._state.records["estimate"]
        self.cautious_estimates = self._state.records["cautious_estimate"]

    def advance(self, until: float = math.inf) -> np.ndarray:
        """Simulate up to, but not including, the time `until`, and return the new events.

        The events are records of the type `problem.EVENT`.
        """
        status = self._state.status[0]
        first_event = status["events"]
        chosen = NONE
        while _run(self._state, float(until), chosen):
            chosen = self._ask_the_rule()
        return self._state.events[first_event : status["events"]]

    def _ask_the_rule(self) -> int:
        """Return the candidate that a rule in Python chooses, or `NONE`."""
        state = self._state
        status = state.status[0]
        jobs = state.candidates[: status["candidates"]]
        tickets = state.queue.tickets[jobs]
        order = np.lexsort((tickets["turn"], -tickets["priority"]))
        jobs = jobs[order]
        candidates = Candidates(
            waited=status["now"] - tickets["eligible"][order],
            estimate=self.estimates[jobs],
            processors=state.jobs.demand[jobs, PROCESSORS],
        )
        position = ask(BACKFILLS[self._backfill], candidates)
        return NONE if position is None else int(jobs[position])


@compiled(
    decisions, fair_share, ordering, plan, queue, running, shared_rules, states, allocates=False
)
def _run(state: State, until: float, chosen: int) -> bool:
    """Simulate up to `until`, or return `True` as soon as a rule in Python must be asked.

    The next call then backfills the job that the rule has `chosen`, if any, and goes on.
    """
    status = state.status[0]
    if not status["has_begun"]:
        status["has_begun"] = True
        _resume_running_jobs(state)

    while True:
        if chosen != NONE:
            decisions.fits_now(state, chosen, state.records[chosen]["estimate"])
            decisions.start_placed(state, chosen)
        elif _reach_next_decision(state, until):
            _decide(state)
        else:
            return False

        chosen = NONE
        if not status["contenders"]:
            continue
        decisions.reserve_for_heads(state)
        if state.rule != IN_PYTHON:
            chosen = decisions.choose(state)
            continue
        decisions.list_candidates(state)
        if status["candidates"]:
            return True


@inlined
def _resume_running_jobs(state: State) -> None:
    """Place the jobs that are already running. One that does not fit overfills its first unit."""
    for job in range(len(state.records)):
        if math.isnan(state.jobs.started[job]):
            continue
        if not running.place(state.placer, job, state.running.free):
            running.overfill(state.placer, job)
        states.start(state, job, state.jobs.started[job])


@inlined
def _reach_next_decision(state: State, until: float) -> bool:
    """Handle events until the scheduler is to decide. Return `False` if `until` comes first."""
    status = state.status[0]
    now = max(status["now"], min(_next_event(state), status["next_round"]))
    if now >= until:
        return False
    status["now"] = now
    while _handle_one_event(state):
        if state.policy.decides_at_each_event:
            break
    return True


@inlined
def _next_event(state: State) -> float:
    time = min(ordering.soonest(state.running.ends), _next_change(state), _next_arrival(state))
    if state.policy.extends_in_steps:
        time = min(time, ordering.soonest(state.running.expected_ends))
    return time


@inlined
def _next_change(state: State) -> float:
    done = state.status[0]["changes"]
    times = state.machine.change_times
    return times[done] if done < len(times) else np.inf


@inlined
def _next_arrival(state: State) -> float:
    done = state.status[0]["arrivals"]
    return state.jobs.arrival[state.arrivals[done]] if done < len(state.arrivals) else np.inf


@inlined
def _handle_one_event(state: State) -> bool:
    """Handle the first event that is due, and say whether there was one."""
    status = state.status[0]
    now = status["now"]
    if ordering.soonest(state.running.ends) <= now:
        child = state.records[states.finish(state)]["first_child"]
        while child != NONE:
            _meet_condition(state, child, now)
            child = state.records[child]["next_sibling"]
    elif _next_change(state) <= now:
        running.add_resources(state.running.free, state.machine.changes[status["changes"]], 1)
        status["changes"] += 1
    elif state.policy.extends_in_steps and ordering.soonest(state.running.expected_ends) <= now:
        _extend_estimate(state)
    elif _next_arrival(state) <= now:
        job = state.arrivals[status["arrivals"]]
        _meet_condition(state, job, state.jobs.arrival[job])
        status["arrivals"] += 1
    else:
        return False
    return True


@inlined
def _meet_condition(state: State, job: int, time: float) -> None:
    """Note that a job has arrived, or that its parent has ended. After both, it joins the queue."""
    record = state.records[job]
    record["conditions"] -= 1
    if record["conditions"]:
        return
    if state.policy.estimates_by_last_two:
        _learn_ended_jobs(state)
        pair = state.last_two[state.jobs.association[job]]
        if pair[1] != NONE:
            mean = (state.jobs.run[pair[0]] + state.jobs.run[pair[1]]) / 2
            record["estimate"] = min(mean, state.jobs.limit[job])
    queue.join(state.queue, state.policy, job, time, record["estimate"])


@inlined
def _learn_ended_jobs(state: State) -> None:
    """Update `last_two` with the jobs that ended before this moment."""
    status = state.status[0]
    while status["events_learned"] < status["events"]:
        event = state.events[status["events_learned"]]
        if event["time"] >= status["now"]:
            return
        status["events_learned"] += 1
        job = event["job"]
        pair = state.last_two[state.jobs.association[job]]
        if not event["is_start"] and job > pair[1]:
            pair[1] = min(job, pair[0])
            pair[0] = max(job, pair[0])


@inlined
def _extend_estimate(state: State) -> None:
    """Give more time to the running job that is the first to have outlived its estimate."""
    number = states.pop_expected_end(state)
    slot = state.running.slots[number]
    end_of_limit = state.records[slot["job"]]["start"] + state.jobs.limit[slot["job"]]
    end = extended_end(state.policy, state.status[0]["now"], end_of_limit, slot["overruns"])
    slot["overruns"] += 1
    states.expect_end(state, number, end)


@inlined
def _decide(state: State) -> None:
    """Start the jobs whose turn it is. If an EASY rule is to go on, there are then contenders."""
    status = state.status[0]
    policy = state.policy
    now = status["now"]
    waiting = state.queue.status[0]
    if waiting["lines"] and now >= waiting["updated"] + policy.period:
        waiting["updated"] = now
        if policy.share_weight:
            fair_share.update_factors(state.usage, policy, now, state.queue.fair_share)
        if policy.share_weight or policy.age_weight:
            queue.sort_lines(state.queue, policy)
    if not policy.extends_in_steps:
        while ordering.soonest(state.running.expected_ends) <= now:
            _extend_estimate(state)

    round_time = next_round(policy, now)
    is_round = round_time <= now
    decisions.try_in_order(state, state.rule if is_round else NEVER)
    status["next_round"] = round_time if waiting["lines"] and not is_round else np.inf
