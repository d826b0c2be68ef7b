"""The Levenberg-Marquardt method as a PyTorch optimizer."""

import math
from collections.abc import Callable, Iterable

import torch
from torch import Tensor
from torch.optim.optimizer import ParamsT

from somebus_sim.models.optimizers.jacobians import autograd_jacobian
from somebus_sim.models.optimizers.normal_equations import NormalEquations, check_marquardt_size
from somebus_sim.support.errors import warn

# Rejected steps multiply the damping by 2, 4, 8 and so on, so 30 attempts span a factor of 1e140.
MAX_ATTEMPTS = 30


class LevenbergMarquardt(torch.optim.Optimizer):
    """A PyTorch optimizer that minimizes the sum of squares of a vector of residuals r.

    A step δ solves (JᵀJ + μI) δ = −Jᵀr, where J is the Jacobian of r and μ is the damping. If the
    step does not lower the sum, it is undone and tried again with a larger μ. That happens when the
    step is too long, the system is singular or the residuals stop being finite. After a successful
    step, μ follows Nielsen's rule: the better the linear model predicted the gain, the lower the
    next μ, down to a third of its value.

    The closure must give the same residuals for the same parameters within one step. Memory grows
    with the square of the number of parameters, and time with its cube.

    Args:
        params: The parameters to optimize, or groups of them. All groups share one damping.
        damping: The initial μ, as a multiple of the largest diagonal entry of JᵀJ.
    """

    def __init__(self, params: ParamsT, damping: float = 1e-3) -> None:
        if not 0 < damping < math.inf:
            raise ValueError(f"damping must be positive and finite, not {damping}")
        # The state lives in the groups, which `state_dict` saves without casting.
        super().__init__(params, {"damping": float(damping), "mu": None, "converged": False})

    @property
    def converged(self) -> bool:
        """Whether the last step found no way to lower the sum, although the sum was finite."""
        return self.param_groups[0]["converged"]

    @torch.no_grad()
    def step(  # type: ignore[override]
        self,
        closure: Callable[[], Tensor],
        jacobian: Callable[[], Tensor | Iterable[Tensor]] | None = None,
    ) -> Tensor:
        """Evaluate one Jacobian, take one step, and return the sum of squares after it.

        Args:
            closure: A function that returns the residuals, in any shape. It must not call
                `backward`.
            jacobian: A function that returns J, with shape (residuals, parameters), either whole or
                as successive blocks of rows. The columns follow the order of the flattened
                trainable parameters. By default autograd computes J.
        """
        parameters = [p for group in self.param_groups for p in group["params"] if p.requires_grad]
        residuals = _evaluate(closure)
        loss = residuals.square().sum()
        if not math.isfinite(loss):
            warn("the residuals are not finite, so no step was taken; start somewhere else")
            self._set_state(converged=False)
            return loss
        start = torch.cat([parameter.reshape(-1) for parameter in parameters])
        check_marquardt_size(len(start), len(residuals))
        blocks = autograd_jacobian(residuals, parameters) if jacobian is None else jacobian()
        system = NormalEquations(
            [blocks] if isinstance(blocks, Tensor) else blocks, residuals.detach(), len(start)
        )

        def loss_after(step: Tensor) -> Tensor:
            _assign(parameters, start + step)
            return _evaluate(closure).square().sum()

        lower = None
        try:
            lower = self._descend(system, loss, loss_after)
        finally:
            if lower is None:
                _assign(parameters, start)
        self._set_state(converged=lower is None)
        return loss if lower is None else lower

    def _descend(
        self, system: NormalEquations, loss: Tensor, loss_after: Callable[[Tensor], Tensor]
    ) -> Tensor | None:
        """Search for a damping whose step lowers the loss, and return that loss or `None`."""
        group, limits = self.param_groups[0], torch.finfo(loss.dtype)
        mu = group["mu"] or group["damping"] * system.largest_curvature()
        rounding = limits.eps * float(loss)
        growth, may_relax = 2.0, True
        for _ in range(MAX_ATTEMPTS):
            if not 0 < mu < limits.max:
                break
            step = system.solve(mu)
            if step is not None:
                predicted_gain = float(step @ (mu * step - system.gradient))
                if predicted_gain <= rounding and not may_relax:
                    break
                if predicted_gain <= rounding:
                    # In a badly scaled problem the damping can hide a direction that still helps.
                    mu /= 1000
                    continue
                trial = loss_after(step)
                gain = float(loss - trial)
                if gain > 0:
                    ratio = min(gain / predicted_gain, 1.0)
                    self._set_state(mu=max(mu * max(1 / 3, 1 - (2 * ratio - 1) ** 3), limits.tiny))
                    return trial
            mu, growth, may_relax = mu * growth, growth * 2, False
        return None

    def _set_state(self, **state: float | bool) -> None:
        for group in self.param_groups:
            group.update(state)


def _evaluate(closure: Callable[[], Tensor]) -> Tensor:
    with torch.enable_grad():  # a closure may itself differentiate
        return closure().reshape(-1)


def _assign(parameters: list[Tensor], values: Tensor) -> None:
    pieces = values.split([parameter.numel() for parameter in parameters])
    for parameter, piece in zip(parameters, pieces, strict=True):
        parameter.copy_(piece.view_as(parameter))
