"""The Levenberg-Marquardt method as a PyTorch optimizer."""

import math
from collections.abc import Callable, Iterable

import torch
from torch import Tensor
from torch.optim.optimizer import ParamsT

from somebus_sim.models.optimizers.jacobians import autograd_jacobian
from somebus_sim.models.optimizers.normal_equations import NormalEquations, check_marquardt_size
from somebus_sim.support.errors import warn

# Each rejection raises the damping twice as steeply as the last, so these span 1e140.
MAX_ATTEMPTS = 30


class LevenbergMarquardt(torch.optim.Optimizer):
    """Minimize the sum of squares of a residual vector r.

    A step solves (JᵀJ + μI) δ = −Jᵀr, where J is the Jacobian of r. If δ does not lower the sum,
    because it is too long, the system is singular or the residuals stop being finite, it is
    undone and tried again with a larger μ. After a success μ follows Nielsen's rule: it falls by
    up to three times, according to how well the linear model predicted the gain.

    The closure must give the same residuals for the same parameters within one step. Memory grows
    with the square of the number of parameters, and time with its cube.

    Args:
        params: What to optimize. All groups share one damping.
        damping: The first μ, relative to the largest diagonal entry of JᵀJ.
    """

    def __init__(self, params: ParamsT, damping: float = 1e-3) -> None:
        if not 0 < damping < math.inf:
            raise ValueError(f"damping must be positive and finite, not {damping}")
        # The state lives in the groups, which `state_dict` saves without casting.
        super().__init__(params, {"damping": float(damping), "mu": None, "converged": False})

    @property
    def converged(self) -> bool:
        """Whether the last step, from finite residuals, found no way to lower the sum."""
        return self.param_groups[0]["converged"]

    @torch.no_grad()
    def step(  # type: ignore[override]
        self,
        closure: Callable[[], Tensor],
        jacobian: Callable[[], Tensor | Iterable[Tensor]] | None = None,
    ) -> Tensor:
        """Evaluate one Jacobian, take one step, and return the sum of squares after it.

        Args:
            closure: Returns the residuals, in any shape. It does not call `backward`.
            jacobian: Returns J, whole or as successive blocks of rows, with columns in the order
                of the flattened trainable parameters. By default autograd finds it.
        """
        parameters = [p for group in self.param_groups for p in group["params"] if p.requires_grad]
        residuals = _evaluate(closure)
        loss = residuals.square().sum()
        if not math.isfinite(loss):
            warn("the residuals are not finite, so no step was taken; start somewhere else")
            self._remember(converged=False)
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
        self._remember(converged=lower is None)
        return loss if lower is None else lower

    def _descend(
        self, system: NormalEquations, loss: Tensor, loss_after: Callable[[Tensor], Tensor]
    ) -> Tensor | None:
        """Search for a damping whose step lowers the loss, and return that loss."""
        group, limits = self.param_groups[0], torch.finfo(loss.dtype)
        mu = group["mu"] or group["damping"] * system.largest_curvature()
        rounding = limits.eps * float(loss)
        growth, may_relax = 2.0, True
        for _ in range(MAX_ATTEMPTS):
            if not 0 < mu < limits.max:
                break
            step = system.solve(mu)
            if step is not None:
                promised = float(step @ (mu * step - system.gradient))
                if promised <= rounding and not may_relax:
                    break
                if promised <= rounding:
                    # In a badly scaled problem the damping can hide a direction that still helps.
                    mu /= 1000
                    continue
                trial = loss_after(step)
                gained = float(loss - trial)
                if gained > 0:
                    ratio = min(gained / promised, 1.0)
                    self._remember(mu=max(mu * max(1 / 3, 1 - (2 * ratio - 1) ** 3), limits.tiny))
                    return trial
            mu, growth, may_relax = mu * growth, growth * 2, False
        return None

    def _remember(self, **state: float | bool) -> None:
        for group in self.param_groups:
            group.update(state)


def _evaluate(closure: Callable[[], Tensor]) -> Tensor:
    with torch.enable_grad():  # a closure may itself differentiate
        return closure().reshape(-1)


def _assign(parameters: list[Tensor], values: Tensor) -> None:
    pieces = values.split([parameter.numel() for parameter in parameters])
    for parameter, piece in zip(parameters, pieces, strict=True):
        parameter.copy_(piece.view_as(parameter))
