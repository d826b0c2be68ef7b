"""The theory of SOME-Bus designs, in the form in which the pretrained surrogate corrects it."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from somebus_sim.experiments.priors.networks import Theory
from somebus_sim.experiments.priors.sources import PROCESSOR_UTILIZATION, UTILIZATION
from somebus_sim.names import DESIGN_COLUMNS, MEASURES
from somebus_sim.support.errors import InputError
from somebus_sim.support.running.runner import Runner

_FAMILY_COLUMNS = ["topology", "pattern", "mode"]
_THEORY = Theory(attachments={})  # it is shared, because it remembers the networks that it built

# Stored surrogates were fitted with these values, so none of them may change.
_TINY = 1e-9  # keeps the logarithm of a zero finite
_MIN_T_OVER_R = 1e-3  # likewise, for a design whose transfers take no time
_WAIT_FLOOR = 0.25  # cycles; a wait may be exactly zero, and differences below this do not matter
_MAX_LOG_RATIO = 5.0  # theory is not wrong by a factor of 150, so more comes from a model astray


@dataclass(frozen=True)
class FamilyBaseline:
    """The theory's measures for some designs, and what a model needs to correct them.

    Attributes:
        values: The measures, in a row for each measure and a column for each design.
        floors: What is added to each value, so that a value of zero has a logarithm.
        features: For each design, the numbers from which a model learns the theory's error.
        families: The rows of each family of designs, which share a topology, a pattern and a
            mode. Every family has models of its own.
    """

    values: np.ndarray
    floors: np.ndarray
    features: pd.DataFrame
    families: dict[str, np.ndarray]

    @classmethod
    def of(cls, designs: pd.DataFrame) -> Self:
        """Ask the theory about some designs."""
        solved, first_fault = _THEORY.results(designs[list(DESIGN_COLUMNS)], Runner())
        if first_fault:
            raise InputError(first_fault)
        threads = designs["threads"].to_numpy(float)
        t_over_r = designs["t_over_r"].to_numpy(float)
        busiest_channel = solved[UTILIZATION].to_numpy().clip(min=_TINY)
        log_utilization_ratio = np.log(busiest_channel / solved[PROCESSOR_UTILIZATION].to_numpy())
        features = {
            # Like the theory's error, 1 / sqrt(nodes) levels off as machines grow.
            "size": designs["nodes"].to_numpy(float) ** -0.5,
            "threads": np.log(threads),
            "t_over_r": np.log(t_over_r.clip(min=_MIN_T_OVER_R)),
            # Near -1 if the processors are the bottleneck, and near 1 if the channels are. With
            # more threads, the change from one to the other is sharper.
            "balance": np.tanh(log_utilization_ratio * np.sqrt(threads) / 2),
            "load": solved["processor_utilization"].to_numpy(),
        }
        rows_by_family = designs.groupby(_FAMILY_COLUMNS).indices
        families = {" ".join(family): rows for family, rows in rows_by_family.items()}
        values = solved[list(MEASURES)].to_numpy().T
        return cls(values, _floors(t_over_r), pd.DataFrame(features), families)

    def residuals(self, measured: np.ndarray) -> np.ndarray:
        """Return the logarithm of the measured over the theory's values, which models learn."""
        return np.log((measured + self.floors) / (self.values + self.floors))

    def restore(self, residuals: np.ndarray) -> np.ndarray:
        """Turn bands of residuals, shape (measures, 3, designs), into those of the measures."""
        ratios = np.exp(residuals.clip(-_MAX_LOG_RATIO, _MAX_LOG_RATIO))
        floors = self.floors[:, None]
        return (self.values[:, None] + floors) * ratios - floors


def _floors(t_over_r: np.ndarray) -> np.ndarray:
    floors = np.full((len(MEASURES), len(t_over_r)), _TINY)
    floors[MEASURES.index("input_waiting_time")] += _WAIT_FLOOR
    # At light load, the wait for a channel grows with the square of the transfer time.
    floors[MEASURES.index("channel_waiting_time")] += _WAIT_FLOOR * t_over_r**2
    return floors
