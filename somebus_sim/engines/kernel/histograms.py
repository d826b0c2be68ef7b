"""Histograms of latencies, which give a run's percentiles in a fixed amount of memory.

There are two scales. Latencies in whole cycles have a bin each while they are short, so that their
percentiles are exact. Continuous latencies have bins that are even in their fourth root.
"""

import math

import numpy as np

from somebus_sim.support.compilation import inlined

PERCENTS = (50, 90, 95, 99)
_BINS = 16_384
_EXACT_BINS = 4096  # whole latencies below this have a bin each
_BINS_AN_OCTAVE = 256  # above that, so that a bin is 0.3% wide
_BINS_TO_UNIT = 512  # of continuous latencies, so that the last bin is at a million units


def empty_histogram() -> np.ndarray:
    """Return a histogram of no latencies, on either scale."""
    return np.zeros(_BINS, np.int64)


@inlined
def whole_bin(latency: int) -> int:
    """Return the bin of a latency in whole cycles."""
    if latency < _EXACT_BINS:
        return latency
    octaves = math.log2(latency / _EXACT_BINS)
    return min(_EXACT_BINS + int(_BINS_AN_OCTAVE * octaves), _BINS - 1)


def whole_histogram(latencies: np.ndarray) -> np.ndarray:
    """Return the histogram of latencies in whole cycles."""
    values, counts = np.unique(latencies, return_counts=True)
    bins = np.array([whole_bin(value) for value in values.tolist()], int)
    histogram = empty_histogram()
    np.add.at(histogram, bins, counts)
    return histogram


def whole_percentiles(histogram: np.ndarray) -> dict[str, float]:
    """Return, as `latency_p50` and so on, the least latency that such a share does not exceed."""
    cumulative = np.cumsum(histogram)
    percentiles = {}
    for percent in PERCENTS:
        index = int(np.searchsorted(100 * cumulative, percent * cumulative[-1]))
        if index < _EXACT_BINS:
            latency = index
        else:
            octaves = (index - _EXACT_BINS + 0.5) / _BINS_AN_OCTAVE  # to the middle of the bin
            latency = round(_EXACT_BINS * 2**octaves)
        percentiles[f"latency_p{percent}"] = float(latency)
    return percentiles


@inlined
def continuous_bin(latency: float, unit: float) -> int:
    """Return the bin of a continuous latency. `unit` is a typical latency."""
    fourth_root = math.sqrt(math.sqrt(latency / unit))  # much quicker than a logarithm
    return min(int(_BINS_TO_UNIT * fourth_root), _BINS - 1)


def continuous_percentiles(histogram: np.ndarray, unit: float) -> dict[str, float]:
    """Return `latency_p50` and so on, each interpolated within its bin."""
    cumulative = np.cumsum(histogram)
    percentiles = {}
    for percent in PERCENTS:
        rank = percent / 100 * cumulative[-1]
        index = int(np.searchsorted(cumulative, rank))
        share_of_bin = 1 - (cumulative[index] - rank) / histogram[index]
        fourth_root = (index + share_of_bin) / _BINS_TO_UNIT
        percentiles[f"latency_p{percent}"] = round(float(unit * fourth_root**4), 6)
    return percentiles
