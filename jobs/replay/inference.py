"""Infer a cluster's capacities, limits and priority weights from what its log shows."""

import numpy as np
import pandas as pd

from somebus_sim.jobs.logs.log import DAY
from somebus_sim.jobs.scheduler.settings.cluster import ANY, SCOPES, Values
from somebus_sim.jobs.scheduler.traces import decayed_usage, eligible_times, held_processors, in_use

_WAITED = 120  # seconds; a shorter wait may be only the scheduler's own delay
_FEWEST_SIGNS, _SHARE_OF_SIGNS = 10, 0.3
_MOMENTS, _RIVALS, _MOST_LABELS = 1500, 8, 12
_WEEK = 7 * DAY


def capacities(jobs: pd.DataFrame, size: int) -> Values:
    """Return groups of one-processor nodes, from the most that ran together.

    Partitions get nodes of their own if their peaks add up to the machine's. Otherwise they share.
    """
    processors, start = held_processors(jobs), jobs["start"].to_numpy()
    place, names = pd.factorize(jobs["partition"])
    levels = in_use(jobs, processors, 0 * place, start)
    # Some machines run more than their size by sharing time. A rare excess is a fault of the log.
    total = min(np.nanmax(levels), max(size, np.ceil(np.nanquantile(levels, 0.99))))
    peaks = pd.Series(in_use(jobs, processors, place, start)).groupby(place).max().dropna()
    if len(peaks) == 1 or peaks.sum() > 1.1 * total:
        groups = {"all": (max(total, 0 if total < 0.9 * size else size), [ANY], 0 * place == 0)}
    else:
        groups = {
            names[n] or "all": (peak, [names[n], *[ANY] * int(n == peaks.idxmax())], place == n)
            for n, peak in peaks.items()
        }
    values: Values = {}
    for name, (count, partitions, is_own) in groups.items():
        values["nodes", name, "count"] = count
        if partitions != [ANY]:
            values["nodes", name, "partitions"] = partitions
        if gpus := np.nanmax(
            in_use(jobs, jobs["gpus"].fillna(0).to_numpy() * is_own, 0 * place, start)
        ):
            values["nodes", name, "gpus"] = np.ceil(1e6 * gpus / count) / 1e6
    return values


def limits(jobs: pd.DataFrame, size: float) -> Values:
    """Return the plateaus: levels that a group did not pass while its jobs waited and had room."""
    processors, start = held_processors(jobs), jobs["start"].to_numpy()
    joined = eligible_times(jobs)
    midway = np.where(start - joined > _WAITED, (start + joined) / 2, np.nan)
    had_room = in_use(jobs, processors, np.zeros(len(jobs), int), midway) + processors <= size
    values: Values = {}
    for scope in ("partition", "qos", "user_in_qos", "user"):
        names = jobs[SCOPES[scope][0]]
        if names.nunique() < 2:
            continue
        group = jobs.groupby(list(SCOPES[scope])).ngroup().to_numpy()
        for resource, amounts in (("jobs", np.ones(len(jobs))), ("processors", processors)):
            reached = pd.Series(in_use(jobs, amounts, group, start), jobs.index)
            level = reached.groupby(names).quantile(0.98, "higher")
            is_stopped = in_use(jobs, amounts, group, midway) + amounts > names.map(level)
            signs = is_stopped[had_room].groupby(names[had_room]).agg(["sum", "mean"])
            signs = signs[(signs["sum"] >= _FEWEST_SIGNS) & (signs["mean"] >= _SHARE_OF_SIGNS)]
            found = level[signs.index].drop("", errors="ignore")
            found = found[found < 0.9 * size]
            if scope == "user" and len(found) and (found == (usual := found.mode()[0])).sum() >= 3:
                # Several users share one plateau, so it holds for all who never passed it.
                above = (
                    reached.groupby(names).max()[level > usual].drop(found.index, errors="ignore")
                )
                found = pd.concat([pd.Series({ANY: usual}), found[found != usual], above])
            values |= {("limits", scope, name, resource): most for name, most in found.items()}
    return values


def priorities(jobs: pd.DataFrame, size: float) -> Values:
    """Fit weights to who overtook whom, by a logistic regression on pairs of waiting jobs."""
    from sklearn.linear_model import LogisticRegression

    labels = {name: jobs[name].value_counts().index[:_MOST_LABELS] for name in ("partition", "qos")}
    marks = [
        jobs[name].to_numpy(object)[:, None] == own.to_numpy(object) for name, own in labels.items()
    ]
    gaps = _overtakings(jobs, np.column_stack([held_processors(jobs) / size, *marks]))
    if len(gaps) < 100:
        return {}
    scale = np.sqrt((gaps**2).mean(axis=0)) + 1e-9
    both = np.vstack([gaps, -gaps]) / scale, np.repeat([1, 0], len(gaps))
    weights = LogisticRegression(C=0.05, fit_intercept=False).fit(*both).coef_[0] / scale
    age, fair_share, by_size, *by_label = weights * 10_000 / (abs(weights).max() or 1)
    values: Values = {
        ("priority", "age"): max(age, 1),
        ("priority", "fair_share"): max(fair_share, 0),
    }
    values |= {("priority", "size"): abs(by_size), ("priority", "favor_small"): bool(by_size < 0)}
    for (name, own), section in zip(labels.items(), ("partitions", "qos"), strict=True):
        effects, by_label = np.array(by_label[: len(own)]), by_label[len(own) :]
        if np.ptp(effects) >= 1:
            values["priority", name] = np.ptp(effects)
            values |= {
                (section, n, "priority"): e - effects.min()
                for n, e in zip(own, effects, strict=True)
            }
    return {
        key: value if isinstance(value, bool) else round(value) for key, value in values.items()
    }


def _overtakings(jobs: pd.DataFrame, traits: np.ndarray) -> np.ndarray:
    """Return the age, fair share and `traits` of a job that started, less those of a rival.

    The two are of different users and of about one size, so that neither a user's limit nor
    backfilling explains the order.
    """
    random, user = np.random.default_rng(0), pd.factorize(jobs["user"])[0]
    processors, start = held_processors(jobs), jobs["start"].to_numpy()
    joined, end = eligible_times(jobs), jobs["end"].fillna(np.inf).to_numpy()
    left = np.where(np.isnan(start), end, start)
    waited, gaps = np.flatnonzero(start - joined > _WAITED), [np.zeros((0, 2 + traits.shape[1]))]
    for winner in waited[:: len(waited) // _MOMENTS + 1]:
        now = start[winner]
        rivals = np.flatnonzero((joined < now - _WAITED) & (left > now + _WAITED))
        rivals = rivals[
            (user[rivals] != user[winner])
            & (abs(np.log2(processors[rivals] / processors[winner])) <= 1)
        ]
        if len(rivals):
            usage = decayed_usage(start, end, processors, user, now, _WEEK)
            fair_share = 1 - np.searchsorted(np.sort(usage), usage) / len(usage)
            rows = np.append(winner, random.permutation(rivals)[:_RIVALS])
            age = np.minimum((now - joined[rows]) / _WEEK, 1)
            factors = np.column_stack([age, fair_share[user[rows]], traits[rows]])
            gaps.append(factors[0] - factors[1:])
    return np.vstack(gaps)
