"""The Levenberg-Marquardt method as a PyTorch optimizer."""

import math
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

import torch
from torch import Tensor
from torch.optim.optimizer import ParamsT

from somebus_sim.models.optimizers import groups
from somebus_sim.models.optimizers.convergence.examination import (
    Examination,
    Stop,
    named,
    stalled,
    units,
)
from somebus_sim.models.optimizers.convergence.precision import overall_rounding
from somebus_sim.models.optimizers.covariance import covariance
from somebus_sim.models.optimizers.problems.linearization import Linearization
from somebus_sim.models.optimizers.problems.losses import ROBUST_LOSSES
from somebus_sim.models.optimizers.problems.problem import (
    Closure,
    JacobianFunction,
    Problem,
    Settings,
)
from somebus_sim.models.optimizers.step import Accepted, Descent
from somebus_sim.models.optimizers.systems import linear_algebra
from somebus_sim.models.optimizers.systems.choice import careful_system, final_system, quick_system
from somebus_sim.models.optimizers.systems.normal_equations import SampledSystem, System
from somebus_sim.support.errors import InputError, check_choice, warn


class LevenbergMarquardt(torch.optim.Optimizer):
    """A PyTorch optimizer that minimizes the sum of squares of a vector of residuals r.

    A step δ solves (JᵀJ + μI) δ = −Jᵀr, where J is the Jacobian of r and μ is the damping. If the
    step does not lower the sum, it is undone and tried again with a larger μ. After a successful
    step, μ follows Nielsen's rule: the better the linear model predicted the gain, the lower the
    next μ, down to a third of its value.

    When no damping helps, the point is examined before it is called a minimum; see `stop_reason`.
    The closure must give the same residuals for the same parameters within one step.

    Args:
        params: The parameters to optimize, or groups of them. A group may have `bounds` of its
            own and a `name`, and all groups share one `damping`. Any other key, such as `lr` or
            `weight_decay`, is refused, and so is a learning-rate scheduler.
        damping: The initial μ, as a multiple of the largest diagonal entry of JᵀJ.
        bounds: A pair (lower, upper). Each is `None`, a number, or a number for each element of
            the flattened parameters.
        weights: A factor for each squared residual, such as 1 / σ². A weight of 0 drops its row.
        loss: `squared`, or one of SciPy's robust losses: `huber`, `soft_l1` or `cauchy`.
        scale: The size of a weighted residual at which a robust loss starts to count it less.
        distributed: Whether to minimize the sum over all processes of `torch.distributed`. Each
            must start from the same parameters, and its closure gives its own rows.
        exact: With `False`, a large problem estimates JᵀJ from some rows and in float32 while
            that serves. The loss, the gradient and the tests of convergence stay exact.
    """

    def __init__(
        self,
        params: ParamsT,
        damping: float = 1e-3,
        *,
        bounds: tuple[Any, Any] | None = None,
        weights: Any = None,
        loss: str = "squared",
        scale: float = 1.0,
        distributed: bool = False,
        exact: bool = True,
    ) -> None:
        for name, value in {"damping": damping, "scale": scale}.items():
            if not 0 < value < math.inf:
                raise InputError(f"{name} must be positive and finite, not {value}")
        if distributed and not torch.distributed.is_initialized():
            raise InputError("distributed=True needs torch.distributed.init_process_group first")
        super().__init__(params, {"damping": float(damping), **groups.STATE})
        loss = check_choice("loss", loss, ("squared", *ROBUST_LOSSES))
        if weights is not None:
            weights = torch.as_tensor(weights, dtype=torch.float64, device="cpu").detach()
            check_weights("weights", weights)
        self._settings = Settings(bounds, weights, loss, float(scale), distributed, exact)
        self._start_afresh()

    def _start_afresh(self) -> None:
        """Forget what was known of the parameters before they were loaded or added to."""
        self._minimum: tuple[Tensor, ...] = ()
        self._told = ""
        self._has_started = False
        self._learning_rate = self.param_groups[0]["lr"]

    def add_param_group(self, param_group: dict[str, Any]) -> None:
        """Add parameters to the fit. They join it at its current damping."""
        groups.check_new_group(param_group)
        # Torch fills in the dictionary, and the user's own must stay fit to use again.
        group = dict(param_group)
        if self.param_groups:
            groups.check_groups(self.param_groups, self._learning_rate)
            groups.check_shared(group, self.param_groups[0])
            group |= groups.shared_state(self.param_groups[0])
        super().add_param_group(group)
        self._set(converged=False, stop_reason=None)
        self._start_afresh()

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"_settings": self._settings}

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Fill in what an earlier release did not save. `load_state_dict` comes here too."""
        groups.check_saved(state["param_groups"])
        super().__setstate__(state)
        vars(self).setdefault("_settings", Settings())
        groups.restore_groups(self.param_groups)
        self._start_afresh()

    @property
    def converged(self) -> bool:
        """Whether the last step found the parameters at a local minimum."""
        return self.param_groups[0]["converged"]

    @property
    def stop_reason(self) -> str | None:
        """Why the last step stayed where it was, or `None` if it moved.

        At a minimum it is `loss` if the residuals are 0 to rounding, `gradient` if the gradient is,
        and `step` if the loss rises on all sides within the shortest step that can be measured.
        Anywhere else it is `stalled`, and a `SomebusWarning` names the cause.
        """
        return self.param_groups[0]["stop_reason"]

    def step(  # type: ignore[override]
        self, closure: Closure, jacobian: JacobianFunction | None = None
    ) -> Tensor:
        """Evaluate one Jacobian, take one step, and return the sum of squares after it.

        Args:
            closure: A function that returns the residuals, as a tensor with at least one
                dimension. It must not call `backward`, nor return a scalar loss. Residuals and
                parameters may be complex.
            jacobian: A function that returns J, with shape (residuals, parameters), either whole or
                as successive blocks of rows. The columns follow the order of the flattened
                trainable parameters. By default autograd computes J.
        """
        groups.check_groups(self.param_groups, self._learning_rate)
        with self._problem(closure, jacobian) as problem:
            outcome = self._advance(problem)
            end = outcome.point if isinstance(outcome, Accepted) else problem.start
            problem.assign(end.values)
        if isinstance(outcome, Accepted):
            self._set(mu=outcome.mu or None, converged=False, stop_reason=None)
            self._learning_rate = groups.learning_rate(outcome.mu)
            self._set(lr=self._learning_rate)
        else:
            self._set(converged=outcome.reason != "stalled", stop_reason=outcome.reason)
            self._tell(outcome)
        self._minimum = _identity(problem) if self.converged else ()
        return end.loss.to(problem.output.dtype)

    def covariance(
        self,
        closure: Closure,
        jacobian: JacobianFunction | None = None,
        *,
        absolute_weights: bool = False,
    ) -> Tensor:
        """Return the covariance of the flattened trainable parameters, as `curve_fit` defines it.

        Call it after the fit, with the arguments of `step`. The residuals' variance is estimated
        from their scatter, unless `absolute_weights` says that each weight is exactly 1 / σ². A
        parameter that the residuals do not determine gets an infinite variance and a warning.
        """
        with self._problem(closure, jacobian) as problem:
            matrix = covariance(problem, absolute_weights)
            problem.assign(problem.start.values)
        return matrix

    def standard_errors(
        self,
        closure: Closure,
        jacobian: JacobianFunction | None = None,
        *,
        absolute_weights: bool = False,
    ) -> Tensor:
        """Return the square roots of the diagonal of `covariance`."""
        matrix = self.covariance(closure, jacobian, absolute_weights=absolute_weights)
        return matrix.diagonal().sqrt()

    @contextmanager
    def _problem(self, closure: Closure, jacobian: JacobianFunction | None) -> Iterator[Problem]:
        """Yield the problem, and put the parameters back if anything goes wrong."""
        kind = self.param_groups[0]["params"][0].device.type
        # Half precision cannot tell a better step from a worse one.
        is_mixed = torch.is_autocast_enabled(kind)
        with torch.no_grad(), torch.autocast(kind, enabled=False) if is_mixed else nullcontext():
            problem = Problem(self.param_groups, closure, jacobian, self._settings)
            try:
                yield problem
            except BaseException:
                problem.assign(problem.start.values)
                raise

    def _advance(self, problem: Problem) -> Accepted | Stop:
        state, start = self.param_groups[0], problem.start
        on_host = linear_algebra.is_on_host(start.loss)
        if problem.bounds is not None and (on_host or not self._has_started):
            problem.bounds.check(start.values)
        self._has_started = True
        self._set(steps=state["steps"] + 1)
        now = _identity(problem) if self._minimum else ()
        if now and len(now) == len(self._minimum) and all(map(torch.equal, now, self._minimum)):
            return Stop(state["stop_reason"] or "step")
        if on_host and (stop := _stop_at_once(problem)):
            return stop
        linear = Linearization(problem)
        system = careful_system(linear) if state["is_scaled"] else quick_system(linear, state)
        may_go_blind = not (on_host or linear.is_matrix_free or state["is_scaled"])
        if may_go_blind and (accepted := self._search_blind(problem, system)):
            return accepted
        if not on_host and (stop := _stop_at_once(problem)):
            return stop
        if not math.isfinite(system.diagonal.sum()):
            system = careful_system(linear, mend=True)
            if (broken := ~system.diagonal.isfinite()).any():
                return stalled(f"the derivatives for {named(broken)} are not finite")
        # If the answer has a 0, the loss can fall for ever, far below the others' rounding.
        is_spent = start.loss < (overall_rounding(linear, system) / 100) ** 2
        return (not is_spent and self._search(linear, system)) or self._examine(linear)

    def _search(self, linear: Linearization, system: System) -> Accepted | None:
        state = self.param_groups[0]
        descent = Descent(
            linear.problem, system, units(linear, system) if state["is_scaled"] else None
        )
        self._set(curvature=float(descent.largest_curvature()))
        mu = state["mu"] or state["damping"] * state["curvature"]
        accepted = descent.search(mu)
        if isinstance(system, SampledSystem) and (
            not accepted
            or system.misjudges(accepted.point.values - linear.problem.start.values, mu)
        ):
            self._set(doublings=state["doublings"] + 1)
        return accepted

    def _search_blind(self, problem: Problem, system: System) -> Accepted | None:
        """Search on the device, and wait for it once."""
        state, descent = self.param_groups[0], Descent(problem, system)
        first = state["damping"] * descent.largest_curvature()
        point, mu = descent.search_blind(
            torch.full_like(first, state["mu"]) if state["mu"] else first
        )
        problem.assign(point.values)
        next_mu = self._read(mu)
        return Accepted(point, next_mu) if next_mu > 0 else None

    def _read(self, mu: Tensor) -> float:
        return float(mu)

    def _examine(self, linear: Linearization) -> Accepted | Stop:
        system = careful_system(linear, mend=True)
        if (broken := ~system.diagonal.isfinite()).any():
            return stalled(f"the derivatives for {named(broken)} are not finite")
        outcome = Examination(linear, system, self._claims_minimum).run()
        if isinstance(outcome, Stop) and outcome.is_about_shape and self._claims_minimum:
            # JᵀJ keeps half of J's digits, and the way on may lie in the other half.
            precise = final_system(linear, system)
            if precise is not None:
                outcome = Examination(linear, precise).run()
        if isinstance(outcome, Accepted) and outcome.mu:
            self._set(is_scaled=True)  # it found a step that one damping for all had missed
        return outcome

    @property
    def _claims_minimum(self) -> bool:
        """Whether the end of a fit is worth the costly tests of its shape."""
        return True

    def _tell(self, stop: Stop) -> None:
        if stop.warning and stop.warning != self._told:
            self._told = stop.warning
            warn(stop.warning)

    def _set(self, **state: Any) -> None:
        for group in self.param_groups:
            group.update(state)


def check_weights(name: str, weights: Tensor, may_all_be_zero: bool = False) -> None:
    """Raise `InputError` unless the weights are finite, none is negative, and some are positive."""
    flat = weights.reshape(-1)
    for place in (~(flat.isfinite() & (flat >= 0))).nonzero()[:1, 0].tolist():
        raise InputError(
            f"{name} must be finite and not negative, but entry {place} is {float(flat[place]):g}"
        )
    if not (may_all_be_zero or flat.any()):
        raise InputError(f"{name} must not all be zero")


def _identity(problem: Problem) -> tuple[Tensor, ...]:
    """Return what shows that a later step starts at the same point of the same problem."""
    residuals = problem.start.residuals
    moment = problem.total(residuals @ torch.arange(len(residuals)).to(residuals).cos())
    bounds = () if problem.bounds is None else (problem.bounds.lower, problem.bounds.upper)
    return problem.start.values, problem.start.loss, moment, *bounds


def _stop_at_once(problem: Problem) -> Stop | None:
    if math.isfinite(loss := float(problem.start.loss)):
        return None if loss else Stop("loss")
    places = (~problem.start.residuals.isfinite()).nonzero()[:1, 0].tolist()
    first = f", first at entry {places[0]}" if places else ""
    return stalled(
        f"the residuals are not finite{first}, so no step was taken; check the data, or start "
        "somewhere else"
    )
