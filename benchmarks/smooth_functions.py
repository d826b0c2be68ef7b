"""How often the 90% prediction intervals hold on smooth functions, and how wide they are.

Usage: smooth_functions.py [development] [held_out]

A surrogate learns each function from a few levels of its inputs. It is then asked between those
levels, and up to one range's width outside them.
"""

import warnings
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pandas as pd
from measure import run_parts

from somebus_sim.experiments import train

QUESTIONS = 200  # for each function, both between the levels and outside
OTHERS_OUTSIDE = 0.2  # the probability that a further input lies outside its range too


@dataclass(frozen=True)
class Input:
    """An input's levels, and the limits within which the function is defined."""

    levels: tuple[float, ...]
    is_logarithmic: bool = False
    least: float = 0.0
    most: float = np.inf

    def between(self, count, random):
        """Draw values from the gaps between the levels, with equal shares for the gaps."""
        gap = random.integers(len(self.levels) - 1, size=count)
        below, above = np.array(self.levels, float)[[gap, gap + 1]]
        share = random.random(count)
        values = below + share * (above - below)
        if self.is_logarithmic:
            rows = below > 0
            values[rows] = below[rows] * (above[rows] / below[rows]) ** share[rows]
        return values

    def outside(self, count, random):
        """Draw values up to one range's width outside, or return None if there is no room."""
        low, high = self.levels[0], self.levels[-1]
        sides = []
        if high < self.most:
            farthest = min(high + (high - low), self.most)
            sides.append(random.uniform(high, farthest, count))
        if low > self.least:
            farthest = max(low - (high - low), self.least)
            sides.append(random.uniform(farthest, low, count))
        return random.choice(np.concatenate(sides), count) if sides else None


@dataclass(frozen=True)
class Problem:
    """A function, which is run on the grid of its levels or on `rows` random designs."""

    function: Callable
    inputs: tuple[Input, ...]
    rows: int | None = None
    relative_noise: float = 0.0
    absolute_noise: float = 0.0

    def training(self, random):
        if self.rows is not None:
            return self.between(self.rows, random)
        grid = np.meshgrid(*[each.levels for each in self.inputs])
        return self._runs([axis.ravel().astype(float) for axis in grid], random)

    def between(self, count, random):
        return self._runs([each.between(count, random) for each in self.inputs], random)

    def outside(self, count, random):
        """Run designs with at least one input outside its range."""
        columns = [each.between(count, random) for each in self.inputs]
        beyond = [each.outside(count, random) for each in self.inputs]
        movable = [axis for axis, values in enumerate(beyond) if values is not None]
        chosen = random.choice(movable, count)
        for axis in movable:
            is_moved = (chosen == axis) | (random.random(count) < OTHERS_OUTSIDE)
            columns[axis] = np.where(is_moved, beyond[axis], columns[axis])
        return self._runs(columns, random)

    def _runs(self, columns, random):
        y = self.function(*columns)
        y = y * np.exp(random.normal(0, self.relative_noise, len(y)))
        y = y + random.normal(0, self.absolute_noise, len(y))
        return pd.DataFrame(dict(zip("abcdef", columns, strict=False))).assign(y=y)


def even(low, high, count=2, **limits):
    return Input(tuple(np.linspace(low, high, count)), **limits)


def wide(*levels, **limits):
    return Input(levels, is_logarithmic=True, **limits)


# The intervals were designed with these functions in view.
DEVELOPMENT = {
    "M/D/1 wait": Problem(
        lambda load, service: service * (1 + load / (2 * (1 - load))),
        (even(0.1, 0.6, 6, most=0.95), wide(1, 10, 100, least=0.1)),
    ),
    "Noisy queue with a fixed delay": Problem(
        lambda rate, hops: 3 * hops + 400 / (50 - rate),
        (even(5, 30, 6, most=46), even(2, 8, 4, least=1)),
        relative_noise=0.02,
    ),
    "Amdahl's speedup": Problem(
        lambda cores, serial: 1 / (serial + (1 - serial) / cores),
        (wide(1, 4, 16, 64, 256, least=1), even(0.02, 0.1, 3, least=0.005)),
    ),
    "Universal scalability": Problem(
        lambda users: 90 * users / (1 + 0.04 * (users - 1) + 0.0004 * users * (users - 1)),
        (wide(1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64, least=1),),
    ),
    "Cache with size zero": Problem(
        lambda size, penalty: 2 + penalty / np.sqrt(1 + size / 8),
        (wide(0, 4, 32, 256, 2048), even(50, 200, 3, least=10)),
    ),
    "Saturating bandwidth": Problem(
        lambda window, links: links * 12 * (1 - np.exp(-window / 300)) + 1,
        (wide(0, 10, 100, 1000, 10000), wide(1, 2, 4, least=1)),
        relative_noise=0.01,
    ),
    "Power law of three inputs": Problem(
        lambda size, cores, clock: 0.01 * size**1.4 / cores**0.8 / clock,
        (wide(100, 1e5, least=10), wide(2, 128, least=1), even(1, 3, least=0.5)),
        rows=60,
        relative_noise=0.05,
    ),
    "Sorting": Problem(
        lambda keys, threads: 50 + keys * np.log2(keys) / (100 * threads),
        (wide(1e2, 1e3, 1e4, 1e5, 1e6, least=10), even(1, 4, 4, least=1)),
    ),
    "Signed plane": Problem(
        lambda a, b, c: 4 * a - 7 * b + 0.5 * c - 3,
        (even(-2, 2, 3, least=-np.inf), even(0, 3, 3), even(0, 10, 2)),
    ),
    "Noisy signed saddle": Problem(
        lambda a, b: a**2 - 2 * a * b - b,
        (even(-1, 2, least=-np.inf), even(-1, 1, least=-np.inf)),
        rows=50,
        absolute_noise=0.1,
    ),
    "Message time": Problem(
        lambda size, hops, rate: 1.5 + 0.2 * hops + size / rate,
        (wide(0, 64, 4096, 262144), even(1, 5, 3, least=1), wide(1e3, 1e4, least=500)),
    ),
    "Dynamic power": Problem(
        lambda volts, clock, cores: 5 + cores * volts**2 * clock,
        (even(0.8, 1.2, 3, least=0.4), even(1, 3, 3, least=0.2), wide(2, 8, 32, least=1)),
        relative_noise=0.01,
    ),
    "Five inputs": Problem(
        lambda a, b, c, d, e: 10 + 20 * a / (a + 30) + 2 * b * np.sqrt(c) + 5 / (1 - d) + 0 * e,
        (wide(0, 1, 30, 1000), even(1, 4), wide(1, 100), even(0, 0.5, most=0.9), even(0, 1)),
        rows=120,
    ),
    "Logistic loss rate": Problem(
        lambda load, buffer: 1 / (1 + np.exp(-6 * (load - 0.7) + 0.4 * np.log1p(buffer))),
        (even(0.2, 1, 5), wide(0, 2, 8, 32)),
    ),
    "Checkpoint overhead": Problem(
        lambda period, cost: cost / period + period / 2000,
        (wide(20, 50, 100, 200, 500, 1000, least=5), even(5, 25, 3, least=1)),
    ),
    "Noisy logarithm": Problem(
        lambda nodes: 3 * np.log10(nodes) - 4,
        (wide(1, 1e4, least=0.1),),
        rows=30,
        absolute_noise=0.2,
    ),
    "Wave on a slope": Problem(
        lambda a, b: 5 + np.sin(a) + 0.5 * b,
        (even(0, 5, 6), even(1, 3, 3)),
    ),
    "Bump over decades": Problem(
        lambda size, ways: 1 + ways * np.exp(-((np.log1p(size) - 4) ** 2) / 8),
        (wide(0, 1, 10, 100, 1000, 10000), even(1, 4, 4, least=1)),
    ),
    "Two levels of a logarithm": Problem(
        lambda nodes, load: 4 + 3 * np.log2(nodes) + 10 * load,
        (wide(4, 1024, least=1), even(0.1, 0.8, 8)),
    ),
    "Two levels of a square": Problem(
        lambda side, steps: 20 + side**2 * steps / 10,
        (even(4, 12, 2, least=1), wide(1, 3, 10, 30, 100, 300, least=0.5)),
    ),
    "Exponential leakage": Problem(
        lambda heat, area: 2 + area * np.exp(heat / 25),
        (even(20, 80, 4), wide(0.1, 1, 10, least=0.01)),
        relative_noise=0.03,
    ),
    "Square root from zero": Problem(
        lambda a, b: 3 + np.sqrt(a) * (1 + b / 4),
        (wide(0, 10, 1000), even(0, 6, 4)),
    ),
    "Smooth roofline": Problem(
        lambda intensity, peak: (peak**-3 + (25 * intensity) ** -3) ** (-1 / 3),
        (wide(0.1, 0.3, 1, 3, 10, 30, 100, least=0.02), wide(100, 200, 400, least=20)),
    ),
    "Decay to a floor": Problem(
        lambda entries, cost: 1 + cost * np.exp(-entries / 40),
        (wide(0, 1, 10, 100, 1000), even(10, 30, 3)),
    ),
    "Signed hyperbolic tangent": Problem(
        lambda a, b: 10 * np.tanh(a) + b,
        (even(-2, 2, 5, least=-np.inf), even(-3, 3, 3, least=-np.inf)),
    ),
    "Noisy cubic": Problem(
        lambda a: 40 + a**3 - 6 * a**2 + 5 * a,
        (even(0, 6, 13),),
        absolute_noise=0.5,
    ),
    "Noisy line": Problem(
        lambda hops, flits: 10 + 2 * hops + 0.5 * flits,
        (even(1, 3, 3, least=1), wide(0, 2, 8, 32)),
        relative_noise=0.05,
    ),
    "Four factors": Problem(
        lambda a, b, c, d: 30 + 5 * a * b + 8 * np.sqrt(c) - 2 * d**2 / (1 + d),
        (even(0, 1, 2), even(1, 3, 3), wide(0, 4, 64), even(1, 2, 2)),
    ),
    "Ratio of decades": Problem(
        lambda work, cores: 0.5 + work / cores + 0.05 * cores,
        (wide(10, 100, 1000, 10000, least=1), wide(1, 4, 16, 64, least=1)),
    ),
    "Queue at random loads": Problem(
        lambda load, size: 5 + np.log1p(size) / (1 - load),
        (even(0, 0.5, most=0.95), wide(0, 1, 100, 1e4)),
        rows=40,
    ),
    "Very noisy power law": Problem(
        lambda a, b: a**0.5 * (2 + b),
        (wide(1, 10, 100, 1000, least=0.2), even(0, 4, 5)),
        relative_noise=0.15,
    ),
    "Hill": Problem(
        lambda a, b: 100 - (a - 3) ** 2 - 2 * (b - 1) ** 2,
        (even(0, 4, 3), even(0, 3, 4)),
    ),
    "Learning curve": Problem(
        lambda samples: 0.05 + 2 * (samples + 10) ** -0.4,
        (wide(0, 1, 3, 10, 30, 100, 300, 1000, 3000, 1e4, 1e5),),
    ),
}

# Nothing was chosen on these. If they ever guide a change, move them above and write new ones.
HELD_OUT = {
    "M/M/2 response": Problem(
        lambda load, service: service / (1 - load**2),
        (even(0.1, 0.5, 5, most=0.92), wide(2, 20, 200, least=0.5)),
    ),
    "Tree broadcast": Problem(
        lambda nodes, size: np.log2(nodes) * (2 + size / 500),
        (wide(2, 8, 32, 128, 512, least=2), wide(0, 100, 10000, 1e6)),
    ),
    "Ring allreduce": Problem(
        lambda nodes, size: 2 * (nodes - 1) * (1 + size / nodes / 100),
        (wide(4, 16, 64, least=2), wide(1, 30, 1000, 30000, least=0.5)),
        relative_noise=0.02,
    ),
    "Gustafson's speedup": Problem(
        lambda cores, serial: serial + (1 - serial) * cores,
        (wide(1, 10, 100, 1000, least=1), even(0, 0.3, 3, most=0.9)),
    ),
    "TCP throughput": Problem(
        lambda delay, loss: 1200 / (delay * np.sqrt(loss + 1e-5)),
        (wide(5, 20, 80, least=1), wide(0, 1e-4, 1e-3, 1e-2)),
        relative_noise=0.04,
    ),
    "Prefetch distance": Problem(
        lambda distance, ways: 2 + 30 / (3 + distance) + 0.01 * distance + 4 / ways,
        (wide(0, 1, 4, 16, 64, 256), wide(2, 4, 8, least=1)),
    ),
    "ALOHA throughput": Problem(
        lambda load, rate: 0.1 + rate * load * np.exp(-load),
        (even(0, 3, 7), wide(1, 10, least=0.5)),
    ),
    "Disk seek": Problem(
        lambda tracks, speed: 1 + 0.08 * np.sqrt(tracks) + 30000 / speed,
        (wide(0, 10, 300, 10000), even(5400, 15000, 3, least=3000)),
        absolute_noise=0.05,
    ),
    "Batch efficiency": Problem(
        lambda batch, width, cards: 5 + cards**0.9 * 400 * batch / (batch + 2000 / width),
        (wide(1, 8, 64, 512, least=1), wide(16, 128, 1024, least=4), even(1, 4, 2, least=1)),
    ),
    "Stencil step": Problem(
        lambda side, ranks: side**3 / ranks / 1e4 + side**2 / ranks ** (2 / 3) / 200 + 0.3,
        (wide(32, 512, least=8), wide(1, 1000, least=1)),
        rows=45,
        relative_noise=0.03,
    ),
    "Signed gain": Problem(
        lambda size, cost: 4 * np.log1p(size / 5) - 3 * cost - 6,
        (wide(0, 5, 50, 500, 5000), even(0, 4, 3)),
    ),
    "Retries": Problem(
        lambda failure, timeout: 3 + timeout * failure / (1 - failure),
        (even(0, 0.4, 5, most=0.85), wide(1, 10, 100, 1000, least=0.2)),
        relative_noise=0.01,
    ),
    "Fan power": Problem(
        lambda speed, fans: 12 + fans * (speed / 1000) ** 3,
        (even(1000, 4000, 4), even(2, 6, 3, least=1)),
    ),
    "Daily cycle": Problem(
        lambda hour, users: users * (3 + np.cos(hour / 4)),
        (even(0, 16, 9), wide(10, 100, 1000, least=2)),
        relative_noise=0.02,
    ),
    "Hash collisions": Problem(
        lambda keys, slots: 1 + slots * (1 - np.exp(-keys / slots)),
        (wide(0, 10, 100, 1000, 10000), wide(64, 512, 4096, least=16)),
    ),
    "Noisy signed product": Problem(
        lambda a, b, c: a * b - 2 * c + 0.3 * c**2,
        (even(-1, 1, 3, least=-np.inf), even(1, 5, 3), even(0, 4, 4)),
        absolute_noise=0.15,
    ),
    "Six inputs": Problem(
        lambda a, b, c, d, e, f: (8 + np.log1p(a) + b**1.5) * (1 + c / 50) + 20 / d + e * f,
        (
            wide(0, 1, 100, 1e4),
            even(0, 3),
            wide(1, 100),
            even(2, 8, least=1),
            even(0, 2),
            even(1, 2),
        ),
        rows=100,
        relative_noise=0.02,
    ),
    "Wire delay": Problem(
        lambda length, repeaters: 5 + length**2 / (repeaters + 1) + 4 * repeaters,
        (wide(1, 3, 10, 30, least=0.2), even(0, 6, 4)),
    ),
    "Soft threshold": Problem(
        lambda memory, cores: 10 + 5 * np.logaddexp(0, (memory - 40) / 8) + 16 / cores,
        (even(0, 80, 5), wide(1, 4, 16, least=1)),
    ),
    "Branch predictor": Problem(
        lambda entries, depth: 1 + depth * (0.01 + 0.1 * (1 + entries / 50) ** -0.6),
        (wide(0, 16, 256, 4096, 65536), even(5, 20, 4, least=2)),
    ),
    "Thrashing": Problem(
        lambda jobs, frames: 2 + 10 * jobs * np.exp(-jobs / np.sqrt(frames)),
        (even(1, 9, 5, least=1), wide(16, 64, 256, least=4)),
        relative_noise=0.01,
    ),
    "Erlang loss of three servers": Problem(
        lambda load, calls: calls * load**3 / (6 + 6 * load + 3 * load**2 + load**3),
        (wide(0.5, 1, 2, 4, 8, least=0.2), wide(100, 1000, 10000, least=20)),
    ),
    "Interrupt coalescing": Problem(
        lambda delay, rate: 4 + delay / 2 + rate / (1 + delay / 3),
        (wide(0, 1, 5, 25, 125), even(10, 50, 3, least=2)),
        relative_noise=0.02,
    ),
}


def score(problem, seed):
    """Return the coverage, the median width and the median error, between and outside.

    All are percentages. Widths and errors are relative to the true value, or to the range of the
    training values for a function that changes sign.
    """
    random = np.random.default_rng(seed)
    runs = problem.training(random)
    inputs = list(runs.columns[:-1])
    # The folds only measure the error that `train` reports. They do not change the intervals.
    model = train(runs, inputs=inputs, targets="y", folds=2, seed=seed, workers=1)
    questions = {
        "between": problem.between(QUESTIONS, random),
        "outside": problem.outside(QUESTIONS, random),
    }
    scores = {}
    for place, asked in questions.items():
        answers = model.predict(asked[inputs])
        actual = asked["y"]
        size = abs(actual) if runs["y"].min() > 0 else np.ptp(runs["y"])
        scores[place, "covered"] = actual.between(answers["y_low"], answers["y_high"]).mean()
        scores[place, "width"] = ((answers["y_high"] - answers["y_low"]) / size).median()
        scores[place, "error"] = (abs(answers["y"] - actual) / size).median()
    return 100 * pd.Series(scores)


def report(problems):
    scores = {}
    for seed, (name, problem) in enumerate(problems.items()):
        scores[name] = score(problem, seed)
    table = pd.DataFrame(scores).T
    summary = table.agg(["mean", "median", "min"])
    print(pd.concat([table, summary]).round(1).to_string())


def development():
    report(DEVELOPMENT)


def held_out():
    report(HELD_OUT)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    run_parts(development, held_out)
