"""The best designs under constraints."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from somebus_sim.designs.design import Design, hardware_cost
from somebus_sim.experiments.decisions.space import Choices, Space, space_of, with_whole_numbers
from somebus_sim.experiments.simulators.runs import own_name
from somebus_sim.experiments.surrogates.model import Surrogate, as_surrogate
from somebus_sim.names import DESIGN_COLUMNS
from somebus_sim.simulation import Plan
from somebus_sim.support.errors import (
    InputError,
    check_integer,
    check_seed,
    name_list,
    simplified,
    warn,
)
from somebus_sim.support.outputs import StrPath, claim, csv_text, write_files
from somebus_sim.support.running.runner import Progress, Runner
from somebus_sim.sweeps import simulate_all

COST = "hardware_cost"
_WHOLE_SPACE, _FIRST_SAMPLE, _NEIGHBOURS = 100_000, 30_000, 4000
_STEPS = (0.2, 0.08, 0.03, 0.01, 0.003)  # of each range, in the rounds of the local search
_SHORTLIST = 12
_CONSTRAINT = re.compile(r"^(.+?)\s*(<=|>=|<|>|≤|≥)\s*([-+]?[\d.]+(?:[eE][-+]?\d+)?)(%?)$")


@dataclass(frozen=True)
class _Constraint:
    name: str
    sign: int  # 1 for an upper bound
    bound: float
    is_strict: bool
    is_percent: bool


@dataclass(frozen=True)
class _Question:
    aims: dict[str, int]  # 1 to minimize
    constraints: list[_Constraint]
    space: Space

    def costs(self, rows: pd.DataFrame, suffix: str = "") -> np.ndarray:
        return np.column_stack(
            [sign * rows.get(n + suffix, rows[n]) for n, sign in self.aims.items()]
        )

    def violation(self, rows: pd.DataFrame, upper: str = "", lower: str = "") -> np.ndarray:
        """0 where all hold, judged by the columns with these suffixes where there are such."""
        total = np.zeros(len(rows))
        for each in self.constraints:
            values = rows.get(each.name + (upper if each.sign > 0 else lower), rows[each.name])
            excess = each.sign * (values.to_numpy() - each.bound) / (abs(each.bound) or 1)
            total += excess.clip(0) + 1e-12 * (each.is_strict & (excess == 0))
        return total

    def best(self, rows: pd.DataFrame, count: int, suffix: str = "") -> pd.DataFrame:
        """For several aims, designs spread along the Pareto front."""
        costs = self.costs(rows, suffix)
        order = np.lexsort(costs.T[::-1])
        if len(self.aims) > 1 and len(rows):
            order = order[pareto_front(costs[order])]
            order = order[_spread_out(costs[order], count)]
        elif self.space.varying:
            order = order[~self._regions(rows.iloc[order]).duplicated().to_numpy()]
        return rows.iloc[order[:count]]

    def _regions(self, rows: pd.DataFrame) -> pd.DataFrame:
        """Answers differ in an input with levels, or if there is none, by a tenth of a range."""
        axes = {name: self.space.axes[name] for name in self.space.varying}
        if levelled := [name for name, axis in axes.items() if axis.levels is not None]:
            return rows[levelled]
        return pd.DataFrame(
            {n: (10 * (rows[n] - a.low) / (a.high - a.low)).round() for n, a in axes.items()}
        )


def suggest(
    model: Surrogate | StrPath | None = None,
    *,
    maximize: str | Iterable[str] = (),
    minimize: str | Iterable[str] = (),
    where: str | Iterable[str] = (),
    choices: Choices | None = None,
    top: int = 10,
    cautious: bool = False,
    simulate: bool = True,
    out: StrPath | None = None,
    seed: int = 0,
    workers: int | None = None,
    progress: Progress | None = None,
) -> pd.DataFrame:
    """The `top` designs for one aim, or along the Pareto front of several. It may be empty.

    Args:
        model: By default the pretrained surrogate.
        maximize, minimize: Targets, numeric inputs, or a SOME-Bus machine's `hardware_cost`.
        where: Constraints on any of those, such as `"network_latency < 800"`.
        choices: For an input, a value, a list or a range `"0.1:2"`; by default all that the model
            was trained on.
        cautious: A constraint must hold over the whole 90% interval.
        simulate: Run the best SOME-Bus designs, add their `_simulated` measures and rank by those.
            Designs that then break a constraint come last, and are not `confirmed`.
    """
    surrogate, top, seed = (
        as_surrogate(model),
        check_integer("top", top, 1, 10_000),
        check_seed(seed),
    )
    space = space_of(surrogate, choices)
    question = _Question(*_ask(surrogate, maximize, minimize, where), space)
    ends = ("_high", "_low") if cautious else ("", "")
    with claim(out, inputs=[model]):
        rows = _search(surrogate, space, question, ends, np.random.default_rng(seed))
        for each in question.constraints:
            if each.is_percent and rows[each.name].abs().median() > 1.5:
                raise InputError(f"{each.name} is not a fraction, so write its bound without %")
        violation = question.violation(rows, *ends)
        found = question.best(rows[violation == 0], top)
        if simulate and surrogate.is_machine:
            plausible = rows[
                question.violation(rows, *(ends if cautious else ("_low", "_high"))) == 0
            ]
            safe = rows[question.violation(rows, "_high", "_low") == 0]
            lists = [
                question.best(each, _SHORTLIST) for each in (rows[violation == 0], plausible, safe)
            ]
            shortlist = pd.concat([found, *lists])
            shortlist = shortlist[~shortlist.index.duplicated()]
            if len(shortlist):
                checked = _simulated(shortlist, surrogate, space, seed, Runner(workers, progress))
                found = _confirmed(checked, found.index, question, top)
        if found.empty:
            nearest = rows.iloc[violation.argmin()]
            values = ", ".join(f"{c.name} {nearest[c.name]:.4g}" for c in question.constraints)
            warn(f"no design meets the constraints; the nearest has {values}")
        found = with_whole_numbers(found.drop(columns=_settings(surrogate)), surrogate._columns())
        if out is not None:
            write_files({Path(out): csv_text(found)})
    named = name_list([*question.aims, *(each.name for each in question.constraints)])
    brief = [
        *space.varying,
        *(name + end for name in named for end in ("", "_simulated")),
        "confirmed",
    ]
    found.attrs["brief"] = [name for name in name_list(brief) if name in found]  # worth printing
    return found.reset_index(drop=True)


def pareto_front(costs: np.ndarray) -> list[int]:
    """The rows that no other matches or beats in every column. They come sorted by their costs."""
    left, front = np.arange(len(costs)), []
    while len(left):
        front.append(int(left[0]))
        left = left[(costs[left] < costs[left[0]]).any(axis=1)]
    return front


def _spread_out(costs: np.ndarray, count: int) -> np.ndarray:
    """Each aim's best, then always the design farthest from those already taken."""
    unit = pd.DataFrame(costs).rank(method="dense", pct=True).to_numpy()
    taken, nearest = [], np.full(len(costs), np.inf)
    for place in range(min(count + costs.shape[1], len(costs) + costs.shape[1])):
        taken.append(costs[:, place].argmin() if place < costs.shape[1] else nearest.argmax())
        nearest = np.minimum(nearest, np.linalg.norm(unit - unit[taken[-1]], axis=1))
    return np.sort(pd.unique(np.array(taken))[:count])


def _search(
    model: Surrogate,
    space: Space,
    question: _Question,
    ends: tuple[str, str],
    generator: np.random.Generator,
) -> pd.DataFrame:
    """Every design of a small space; else a sample, and ever closer neighbours of its best."""
    if space.size <= _WHOLE_SPACE:
        return _predicted(model, space.everything())
    shares = generator.random((_FIRST_SAMPLE, len(space.axes)))
    rows = _predicted(model, space.possible(space.at(shares).drop_duplicates()))
    for step in _STEPS:
        violation = question.violation(rows, *ends)
        leaders = question.best(rows[violation == 0], 40).index
        leaders = leaders if len(leaders) else rows.index[np.argsort(violation)[:40]]
        moved = shares[generator.choice(leaders, _NEIGHBOURS)]
        moved += generator.normal(0, step, moved.shape) * (generator.random(moved.shape) < 0.6)
        moved = np.where(generator.random(moved.shape) < 0.05, generator.random(moved.shape), moved)
        designs = space.at(moved := moved.clip(0, 1)).set_axis(len(shares) + np.arange(len(moved)))
        shares = np.vstack([shares, moved])
        rows = pd.concat([rows, _predicted(model, space.possible(designs.drop_duplicates()))])
        rows = rows.drop_duplicates(list(space.axes))
    return rows


def _predicted(model: Surrogate, designs: pd.DataFrame) -> pd.DataFrame:
    rows = designs.join(model._answer(designs))
    if model.is_machine:
        rows[COST] = list(map(hardware_cost, rows["topology"], rows["nodes"].astype(int).tolist()))
    return rows


def _simulated(
    rows: pd.DataFrame, model: Surrogate, space: Space, seed: int, runner: Runner
) -> pd.DataFrame:
    designs = [Design(**row) for row in rows[list(space.axes)].to_dict("records")]
    runs = simulate_all(designs, Plan(seed=seed), runner)
    measures = [name for name in model.targets if own_name(name) in runs]
    for name in set(model.targets) - set(measures):
        warn(f"the simulator has no {name}, so that stays a prediction")
    return rows.assign(
        **{f"{name}_simulated": runs[own_name(name)].to_numpy() for name in measures}
    )


def _confirmed(
    rows: pd.DataFrame, predicted: pd.Index, question: _Question, top: int
) -> pd.DataFrame:
    rows = rows.assign(confirmed=question.violation(rows, "_simulated", "_simulated") == 0)
    refuted = rows.loc[predicted][~rows.loc[predicted, "confirmed"]]
    if len(refuted) and not rows["confirmed"].any():
        warn("in simulation, none of these designs meets the constraints")
    return pd.concat([question.best(rows[rows["confirmed"]], top, "_simulated"), refuted]).head(top)


def _settings(model: Surrogate) -> list[str]:
    return [name for name in model.fixed if model.is_machine and name not in DESIGN_COLUMNS]


def _ask(
    model: Surrogate,
    maximize: str | Iterable[str],
    minimize: str | Iterable[str],
    where: str | Iterable[str],
) -> tuple[dict[str, int], list[_Constraint]]:
    numeric = [column.name for column in model._columns() if column.categories is None]
    known = [*model.targets, *numeric, *[COST] * model.is_machine]

    def find(name: str) -> str:
        equal = [each for each in known if simplified(own_name(each)) == simplified(own_name(name))]
        ending = [each for each in known if simplified(each.rsplit("_")[-1]) == simplified(name)]
        if name not in known and len(equal or ending) != 1:
            raise InputError(f"unknown quantity {name!r}; choose from {', '.join(known)}")
        return name if name in known else (equal or ending)[0]

    signed = [(find(name), -1) for name in name_list(maximize)] + [
        (find(n), 1) for n in name_list(minimize)
    ]
    if not signed or len(dict(signed)) < len(signed):
        raise InputError(
            f"give --maximize or --minimize, each aim once; choose from {', '.join(known)}"
        )
    constraints = []
    for text in name_list(where):
        try:
            name, relation, number, percent = _CONSTRAINT.findall(text.strip())[0]
            bound = float(number) / (100 if percent else 1)
        except (IndexError, ValueError):
            raise InputError(
                f"cannot read the constraint {text!r}; write it as '{known[0]}<800', with <, <=, "
                "> or >=. To give an input one value, use --set"
            ) from None
        sign = 1 if relation[0] in "<≤" else -1
        constraints.append(_Constraint(find(name), sign, bound, relation in "<>", bool(percent)))
    return dict(signed), constraints
