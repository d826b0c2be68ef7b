"""Levenberg-Marquardt as the networks use it."""

from collections.abc import Callable

import torch
from torch import Tensor

from somebus_sim.models.optimizers.convergence.examination import Stop
from somebus_sim.models.optimizers.levenberg_marquardt import LevenbergMarquardt
from somebus_sim.models.optimizers.problems.problem import Problem
from somebus_sim.models.optimizers.step import Accepted


class NetworkMarquardt(LevenbergMarquardt):
    """The optimizer of a network, whose weights and number of processes can change between steps.

    Attributes:
        watch: A function that returns some losses. On a GPU they are fetched along with the step's
            own outcome, so that an epoch waits for the device only once.
        watched: Those losses after the last step, or `None` if they were not fetched.
        minds_shape: Whether to confirm a minimum by its curvature, and to warn of plateaus and idle
            weights. Saturated units make both. A regressor claims no minimum, and turns this off.
        residual_count: How many residuals the last step had.
    """

    watch: Callable[[], Tensor] | None = None
    watched: list[float] | None = None
    minds_shape = True
    residual_count = 0

    def prepare(self, weights: Tensor | None, distributed: bool) -> None:
        """Describe the next batch."""
        self._settings.weights, self._settings.distributed = weights, distributed
        self.watched = None

    def _advance(self, problem: Problem) -> Accepted | Stop:
        self.residual_count = len(problem.output)
        return super()._advance(problem)

    def _read(self, mu: Tensor) -> float:
        if self.watch is None:
            return float(mu)
        next_mu, *losses = torch.cat([mu[None], self.watch().to(mu)]).tolist()
        self.watched = losses if next_mu > 0 else None
        return next_mu

    @property
    def _claims_minimum(self) -> bool:
        return self.minds_shape

    def _tell(self, stop: Stop) -> None:
        if self.minds_shape or not stop.is_about_shape:
            super()._tell(stop)
