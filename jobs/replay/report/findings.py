"""Put the results of a replay into words, for its page, the terminal and the JSON alike."""

import math
from typing import Any

import pandas as pd

from somebus_sim.jobs.logs.inspection import log_name
from somebus_sim.jobs.logs.log import JobLog
from somebus_sim.jobs.replay.scoring import outcomes
from somebus_sim.jobs.replay.scoring.scores import CHANGED, NEEDS_THE_FUTURE, Replay
from somebus_sim.support.errors import counted
from somebus_sim.support.numbers.time_units import TimeUnit
from somebus_sim.support.reports.cells import percent_text
from somebus_sim.support.text import listed, signed

# The ways in which jobs are grouped: by their columns, and what a reader calls them.
GROUPINGS = {"partition": "partition", "processors": "size", "account": "account", "user": "user"}
FEWEST_JOBS = 10  # of a group that is singled out for its waits
# What happens to a job, for each reason for which its work is lost.
FATES = {
    outcomes.KILLED: "would be killed at the new maximum time",
    outcomes.CANNOT_RUN: "could not run at all",
    outcomes.CANCELLED: "would be cancelled by preemption",
    outcomes.RESTARTED: "would be preempted and start again",
    outcomes.TOO_LARGE: "would not fit the replayed machine",
}

_GROUPS_NAMED = 4
_WORTH_MENTIONING = 0.05  # the share of the wait that is unexplained
_SAME_SIZE = 0.1  # a log's peak use may fall short of its machine's size by this share
_NEARLY_FULL = 0.95  # a utilization at which the queue may never drain

_Row = dict[str, Any]


def wait_unit(replay: Replay) -> TimeUnit:
    """Return the one unit in which all the waits of a replay are shown."""
    return TimeUnit.suiting([*replay.comparison["mean_wait"], replay.logged_mean_wait or 0])


def question_of(replay: Replay, log: JobLog) -> str:
    """Say what a replay was asked."""
    if replay.changes:
        return f"What would {_changes_text(replay)} do to the jobs of {log_name(log)}?"
    has_rivals = len(replay.comparison) > 1
    asked = "Which scheduling policy suits" if has_rivals else "How long is the wait for"
    machine = counted(replay.machine_size, "processor")
    return f"{asked} the jobs of {log_name(log)}, replayed on {machine}?"


def _changes_text(replay: Replay) -> str:
    """Name the changes as they were typed, and in words if one resizes the machine."""
    assert replay.changed_settings
    processors = int(replay.changed_settings.total("processors"))
    if len(replay.changes) > 1:
        return f"the changes {listed(replay.changes)}"
    if processors == replay.machine_size:
        return f"the change {replay.changes[0]}"
    sizes = f"from {replay.machine_size:,} to {counted(processors, 'processor')}"
    return f"going {sizes} ({replay.changes[0]})"


def summary_of(replay: Replay) -> dict[str, str]:
    """Return a replay's `finding`, its `caveat`, and how far to `trust` it."""
    present, *others = replay.comparison.to_dict("records")
    if replay.what_if is not None:
        rival = others[-1]
        finding = _what_if_finding(replay, present, rival)
        caveat = _what_if_caveat(replay, present, rival)
    else:
        best = [row for row in others if row["policy"] == replay.best_policy]
        deployable = [row for row in others if row["deployable"]]
        rival = min(
            best or deployable, key=lambda row: row["mean_bounded_slowdown"], default=present
        )
        finding = [*_losses(replay, present["policy"]), _policy_finding(replay, present, rival)]
        caveat = _policy_caveat(replay, present, rival)
    if mismatch(replay):
        finding.append("But the replay is far from the log, so this may not hold.")
    return {
        "finding": " ".join(finding),
        "caveat": " ".join([*caveat, *_left_out_of_the_model(replay)]),
        "trust": " ".join([*_against_chance(replay, present, rival), *_against_the_log(replay)]),
    }


def _losses(replay: Replay, policy: str) -> list[str]:
    """Return a sentence for each way in which a policy loses work."""
    sentences = []
    for row in replay.lost_work[replay.lost_work["policy"] == policy].to_dict("records"):
        all_jobs = counted(round(row["jobs"] / row["share_of_jobs"]), "job")
        sentences.append(
            f"{row['jobs']:,} of {all_jobs} ({percent_text(row['share_of_jobs'])}) "
            f"{FATES[row['reason']]}, which loses {percent_text(row['share_of_hours'])} of the "
            "processor-hours."
        )
    return sentences


def _what_if_finding(replay: Replay, before: _Row, after: _Row) -> list[str]:
    """Say first what work is lost, and only then what becomes of the waits."""
    unit = wait_unit(replay)
    waits = f"from {unit.text(before['mean_wait'])} to {unit.text(after['mean_wait'])}"
    verb = "falls" if after["mean_wait"] < before["mean_wait"] else "rises"
    change = f"{verb} {waits}"
    if after["mean_wait"] == before["mean_wait"]:
        change = f"stays at {unit.text(before['mean_wait'])}"
    elif 0 in (after["wait_low"], after["wait_high"]):  # many resamples miss the whole effect
        change += ", but only because of a short part of the log"
    elif not (after["wait_high"] < 0 or after["wait_low"] > 0):
        change = f"goes {waits}, which may be chance"

    sentences = _losses(replay, CHANGED)
    losses_now = replay.lost_work[replay.lost_work["policy"] == before["policy"]]
    if (losses_now["reason"] != outcomes.TOO_LARGE).any():
        sentences.append(
            f"As the cluster is, {counted(before['lost_jobs'], 'job')} and "
            f"{before['lost_hours']:,.0f} processor-hours are lost; after the change, "
            f"{after['lost_jobs']:,} and {after['lost_hours']:,.0f}."
        )

    if before["jobs"] < len(replay.waits):
        same_jobs = f"For the {counted(before['jobs'], 'job')} that can run before and after"
        return [*sentences, f"{same_jobs}, the mean wait {change}."]
    if _loses_more(before, after) and verb == "falls":
        return [*sentences, f"At that price, the mean wait {change}."]
    return [*sentences, f"The mean wait of all {counted(before['jobs'], 'job')} {change}."]


def _loses_more(before: _Row, after: _Row) -> bool:
    return after["lost_jobs"] > before["lost_jobs"] or after["lost_hours"] > before["lost_hours"]


def _what_if_caveat(replay: Replay, before: _Row, after: _Row) -> list[str]:
    assert replay.what_if is not None and replay.changed_settings and replay.settings
    sentences = []
    if not (before["deployable"] and after["deployable"]):
        sentences.append(
            f"The estimates {NEEDS_THE_FUTURE} need the future, so they cannot be deployed."
        )
    processors = int(replay.changed_settings.total("processors"))
    if processors != replay.machine_size:
        sentences.append(
            f"The machine goes from {replay.machine_size:,} to {counted(processors, 'processor')}."
        )
    if after["utilization"] >= _NEARLY_FULL > before["utilization"]:
        sentences.append("The machine is then full, so the waits grow with the log's length.")
    if after["lost_jobs"] > before["lost_jobs"]:
        sentences.append(
            "Lost jobs are not submitted again here. Real users would split or resize them, and "
            "the waits would then be longer."
        )
    else:
        whole = replay.what_if.iloc[0]
        sentences.append(
            f"Of the jobs, {percent_text(whole['gain'])} start sooner and "
            f"{percent_text(whole['lose'])} later. Users are taken to submit the same jobs."
        )
    if replay.changed_settings.outages != replay.settings.outages:
        sentences.append("Jobs that are running when an outage begins are taken to survive it.")
    return sentences


def _policy_finding(replay: Replay, present: _Row, rival: _Row) -> str:
    """Set the best other policy that can be deployed, the `rival`, against the present one."""
    unit = wait_unit(replay)
    wait = unit.text(present["mean_wait"])
    slowdown = f"{present['mean_bounded_slowdown']:,.1f}"
    role = "assumed present policy" if _is_plain(replay) else "present policy"
    name = f"{role}, {present['policy']}"
    if rival is present:
        return f"The {name}, gives a mean wait of {wait} and a bounded slowdown of {slowdown}."

    if _changes_nothing(present, rival):
        return (
            f"Keep the {name}, which gives a mean wait of {wait}: "
            f"none tried that can be deployed beats it, and {rival['policy']} gives the same waits."
        )

    effect = (
        f"takes the mean wait from {wait} to {unit.text(rival['mean_wait'])}, and the bounded "
        f"slowdown from {slowdown} to {rival['mean_bounded_slowdown']:,.1f}."
    )
    if rival["policy"] == replay.best_policy:
        return (
            f"The best policy that can be deployed is {rival['policy']}. Against the {name}, it "
            f"{effect}"
        )
    is_better = rival["mean_bounded_slowdown"] < present["mean_bounded_slowdown"]
    beats = "clearly beats" if is_better else "beats"
    return (
        f"Keep the {name}: none tried that can be deployed {beats} "
        f"it. The nearest, {rival['policy']}, {effect}"
    )


def _changes_nothing(present: _Row, rival: _Row) -> bool:
    scores = ("mean_wait", "max_wait", "mean_bounded_slowdown", "lost_jobs", "lost_hours")
    return all(present[score] == rival[score] for score in scores)


def _policy_caveat(replay: Replay, present: _Row, rival: _Row) -> list[str]:
    unit = wait_unit(replay)
    sentences = []
    if not _changes_nothing(present, rival):
        if _loses_more(present, rival):
            sentences.append(
                f"{rival['policy']} loses {counted(rival['lost_jobs'], 'job')} and "
                f"{rival['lost_hours']:,.0f} processor-hours, against {present['lost_jobs']:,} "
                f"and {present['lost_hours']:,.0f} now."
            )
        sentences.append(
            f"The longest wait goes from {unit.text(present['max_wait'])} to "
            f"{unit.text(rival['max_wait'])}."
        )
    ideal = replay.comparison[~replay.comparison["deployable"]]
    if len(ideal):
        best = ideal.loc[ideal["mean_bounded_slowdown"].idxmin()]
        sentences.append(
            f"{best['policy']} gives a mean wait of {unit.text(best['mean_wait'])}, but it needs "
            "the future and cannot be deployed."
        )
    return sentences or ["Users are taken to submit the same jobs at the same times."]


def _is_plain(replay: Replay) -> bool:
    """Say whether the replay follows the published studies, and knows nothing of the cluster."""
    return replay.settings is None or replay.settings.published


def _left_out_of_the_model(replay: Replay) -> list[str]:
    if _is_plain(replay):
        return ["The model is one pool of processors, without priorities."]
    assert replay.settings is not None
    fit = replay.held_out
    if fit is not None and fit["jobs"] and fit["unexplained"] >= _WORTH_MENTIONING:
        return [
            f"{fit['unexplained']:.0%} of the wait is a delay that the model cannot explain, and "
            "that no change will alter."
        ]
    if fit is None and replay.settings.unexplained_delay:
        return ["The waits include a delay that the model cannot explain, and no change alters."]
    return []


def _against_chance(replay: Replay, present: _Row, rival: _Row) -> list[str]:
    if _changes_nothing(present, rival):
        return []
    if math.isnan(rival["wait_low"]):
        return ["There are too few jobs to tell a difference from chance."]
    unit = wait_unit(replay)
    sentence = (
        f"The change in the mean wait has a 90% interval of {unit.difference(rival['wait_low'])} "
        f"to {unit.difference(rival['wait_high'])} {unit.symbol}"
    )
    if replay.what_if is None:  # then the slowdown decides
        low = signed(rival["slowdown_low"])
        high = signed(rival["slowdown_high"])
        sentence += f", and that in the slowdown one of {low} to {high}"
    return [f"{sentence}."]


def _against_the_log(replay: Replay) -> list[str]:
    """Say how well the replay of the present policy repeats the waits that the log records."""
    if replay.logged_mean_wait is None:
        return ["The log has no waits, so nothing shows that the model is like the real cluster."]
    unit = wait_unit(replay)
    replayed = unit.text(replay.comparison["mean_wait"][0])
    logged = unit.text(replay.logged_mean_wait)
    if _is_another_machine(replay):
        return [
            f"The log has a mean wait of {logged} on {replay.logged_machine_size:,} processors, so "
            "it cannot show whether the model is right for this size."
        ]
    sentences = [
        f"As it is, these jobs wait {replayed} on average in the replay, and {logged} in the log."
    ]

    fit = replay.held_out
    if fit is not None and fit["jobs"]:
        sentence = (
            "On the last 30% of the jobs, which calibration did not see, they are "
            f"{unit.text(fit['mean_wait'])} and {unit.text(fit['logged_mean_wait'])}"
        )
        correlation = fit["daily_rank_correlation"]
        if correlation is not None:
            sentence += f", and the daily means have a rank correlation of {correlation:.2f}"
        sentences.append(f"{sentence}.")
    return sentences


def _is_another_machine(replay: Replay) -> bool:
    logged = replay.logged_machine_size
    return logged is not None and abs(replay.machine_size / logged - 1) > _SAME_SIZE


def mismatch(replay: Replay) -> str:
    """Return a warning if the present policy's mean wait is over a factor of two from the log's."""
    if replay.logged_mean_wait is None or _is_another_machine(replay):
        return ""
    comparisons = [("", replay.comparison["mean_wait"][0], replay.logged_mean_wait)]
    fit = replay.held_out
    if fit is not None:
        where = " on the last 30% of the jobs"
        comparisons.append((where, fit["mean_wait"], fit["logged_mean_wait"]))

    unit = wait_unit(replay)
    for where, replayed, logged in comparisons:
        shorter, longer = sorted([replayed, logged])
        if longer > 2 * shorter and longer > 1:
            warning = (
                f"the replay's mean wait{where} is {unit.text(replayed)}, and the log's is "
                f"{unit.text(logged)}. They are more than a factor of two apart, so the replay "
                "does not behave like the real cluster"
            )
            if _is_plain(replay):
                warning += "; `config=` or `calibrate=True` can bring them closer"
            return warning
    return ""


def who_gains_and_loses(replay: Replay) -> list[str]:
    """Name the groups that a what-if helps and harms most. One that loses jobs never gains."""
    assert replay.what_if is not None
    unit = wait_unit(replay)
    groups = replay.what_if[replay.what_if["group"] != ""]
    groups = groups[groups["all_jobs"] < len(replay.waits)]  # such a group is the whole cluster
    more_lost_jobs = groups["lost_jobs_after"] - groups["lost_jobs_before"]
    more_lost_hours = groups["lost_hours_after"] - groups["lost_hours_before"]
    loses_work = (more_lost_jobs > 0) | (more_lost_hours > 0)

    losers = []
    losses = pd.DataFrame({"jobs": more_lost_jobs, "hours": more_lost_hours})[loses_work]
    for row in losses.nlargest(_GROUPS_NAMED, ["jobs", "hours"]).index:
        loss = f"{more_lost_hours[row]:,.0f} processor-hours lost"
        if more_lost_jobs[row] > 0:
            loss = f"{more_lost_jobs[row]:,} of {counted(groups['all_jobs'][row], 'job')} lost"
        losers.append(f"{_group_name(groups, row)} ({loss})")

    # A group clearly gains or loses time if its interval lies wholly on one side of zero.
    others = groups[~loses_work & (groups["jobs"] >= FEWEST_JOBS)]
    gainers = _most_moved(others[others["wait_high"] < 0], unit)
    losers += _most_moved(others[others["wait_low"] > 0], unit)
    among = ", of the groups that lose no work" if loses_work.any() else ""
    return [
        f"Gains most{among}: {', '.join(gainers) or 'no group clearly'}.",
        f"Loses most: {', '.join(losers[:_GROUPS_NAMED]) or 'no group clearly'}.",
    ]


def _most_moved(groups: pd.DataFrame, unit: TimeUnit) -> list[str]:
    """Name the groups whose mean wait changes most, each with that change."""
    change = groups["wait_after"] - groups["wait_before"]
    named = []
    for row in change.abs().nlargest(_GROUPS_NAMED).index:
        direction = "less" if change[row] < 0 else "more"
        named.append(
            f"{_group_name(groups, row)} (waits {unit.text(abs(change[row]))} {direction})"
        )
    return named


def _group_name(groups: pd.DataFrame, row: int) -> str:
    by = groups["by"][row]
    name = groups["group"][row]
    if by == "processors":
        return "jobs on 1 processor" if name == "1" else f"jobs on {name} processors"
    return f"{GROUPINGS[by]} {name}"
