"""The Levenberg-Marquardt method as a PyTorch optimizer."""

import math
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

import torch
from torch import Tensor
from torch.optim.optimizer import ParamsT

from somebus_sim.models.optimizers import groups
from somebus_sim.models.optimizers.convergence import stops
from somebus_sim.models.optimizers.convergence.examination import examine
from somebus_sim.models.optimizers.convergence.precision import overall_rounding
from somebus_sim.models.optimizers.convergence.stops import Stop
from somebus_sim.models.optimizers.covariance import covariance
from somebus_sim.models.optimizers.problems.linearization import Linearization
from somebus_sim.models.optimizers.problems.losses import ROBUST_LOSSES
from somebus_sim.models.optimizers.problems.problem import (
    Closure,
    JacobianFunction,
    Problem,
    Settings,
    check_weights,
)
from somebus_sim.models.optimizers.step import Accepted, Descent
from somebus_sim.models.optimizers.systems import linear_algebra
from somebus_sim.models.optimizers.systems.choice import fast_system, precise_system
from somebus_sim.models.optimizers.systems.normal_equations import SampledSystem, System
from somebus_sim.support.errors import InputError, check_choice, warn

# If a parameter's answer is 0, the loss can fall for ever. So the search ends once the residuals
# are this many times smaller than the error from rounding the other parameters.
_FAR_BELOW_ROUNDING = 100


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
        groups.check_positive("damping", damping)
        groups.check_positive("scale", scale)
        if distributed and not torch.distributed.is_initialized():
            raise InputError("distributed=True needs torch.distributed.init_process_group first")
        loss = check_choice("loss", loss, ("squared", *ROBUST_LOSSES))
        if weights is not None:
            weights = torch.as_tensor(weights, dtype=torch.float64, device="cpu").detach()
            check_weights("weights", weights)

        super().__init__(params, {"damping": float(damping), **groups.INITIAL_STATE})
        self.settings = Settings(bounds, weights, loss, float(scale), distributed, exact)
        self._forget_last_step()

    def _forget_last_step(self) -> None:
        """Forget what was known of the parameters before they were loaded or added to."""
        self._known_minimum: tuple[Tensor, ...] | None = None
        self._last_warning = ""
        self._has_checked_bounds = False
        self._written_rate = self._state["lr"]

    @property
    def _state(self) -> groups.Group:
        """The state of the search. Every group holds the same; see `groups.INITIAL_STATE`."""
        return self.param_groups[0]

    def _update_state(self, **changes: Any) -> None:
        for group in self.param_groups:
            group.update(changes)

    def add_param_group(self, param_group: dict[str, Any]) -> None:
        """Add parameters to the fit. They join it at its current damping."""
        groups.check_new_group(param_group)
        # Torch fills in the dictionary, and the user's own must stay fit to use again.
        group = dict(param_group)
        if self.param_groups:
            groups.check_groups(self.param_groups, self._written_rate)
            groups.check_same_damping(group, self._state)
            group |= groups.shared_state(self._state)
        super().add_param_group(group)
        self._update_state(converged=False, stop_reason=None)
        self._forget_last_step()

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"settings": self.settings}

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Restore a saved optimizer. `load_state_dict` comes here too."""
        groups.check_saved(state["param_groups"])
        super().__setstate__(state)
        groups.restore_groups(self.param_groups)
        self._forget_last_step()

    @property
    def converged(self) -> bool:
        """Whether the last step found the parameters at a local minimum."""
        return self._state["converged"]

    @property
    def stop_reason(self) -> str | None:
        """Why the last step stayed where it was, or `None` if it moved.

        At a minimum it is `loss` if the residuals are 0 to rounding, `gradient` if the gradient is,
        and `step` if the loss rises on all sides within the shortest step that can be measured.
        Anywhere else it is `stalled`, and a `SomebusWarning` names the cause.
        """
        return self._state["stop_reason"]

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
        _refuse_automatic_optimization(closure)
        groups.check_groups(self.param_groups, self._written_rate)
        with self._problem(closure, jacobian) as problem:
            outcome = self._step_or_stop(problem)
            end = outcome if isinstance(outcome, Accepted) else problem.start
            problem.assign(end.values)

        if isinstance(outcome, Accepted):
            self._record_step(outcome)
        else:
            self._record_stop(outcome)
        self._known_minimum = _fingerprint(problem) if self.converged else None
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
        device_type = self.param_groups[0]["params"][0].device.type
        with torch.no_grad(), _without_autocast(device_type):
            problem = Problem(self.param_groups, closure, jacobian, self.settings)
            try:
                yield problem
            except BaseException:
                problem.assign(problem.start.values)
                raise

    def _step_or_stop(self, problem: Problem) -> Accepted | Stop:
        """Find parameters with a lower loss, or the reason why there are none.

        Each value that is read from a GPU makes the host wait. So a GPU tries a step first, and
        the checks that a CPU makes beforehand follow only if that step fails.
        """
        is_on_host = linear_algebra.is_on_host(problem.start.loss)
        if problem.bounds is not None and (is_on_host or not self._has_checked_bounds):
            problem.bounds.check(problem.start.values)
            self._has_checked_bounds = True
        self._update_state(steps=self._state["steps"] + 1)
        if self._is_at_known_minimum(problem):
            return Stop(self.stop_reason or "step")
        if is_on_host and not _has_reducible_loss(problem):
            return stops.zero_or_not_finite(problem.start)

        linear = Linearization(problem)
        is_scaled = self._state["is_scaled"]
        system = precise_system(linear) if is_scaled else fast_system(linear, self._state)
        if not is_on_host:
            if not (is_scaled or linear.is_matrix_free):
                accepted = self._search_on_device(problem, system)
                if accepted is not None:
                    return accepted
            if not _has_reducible_loss(problem):
                return stops.zero_or_not_finite(problem.start)

        if not math.isfinite(system.diagonal.sum()):
            system = precise_system(linear, repair=True)
            if not system.diagonal.isfinite().all():
                return stops.derivatives_not_finite(system.diagonal)

        lowest_loss = (overall_rounding(linear, system) / _FAR_BELOW_ROUNDING) ** 2
        if float(problem.start.loss) < lowest_loss:
            return self._examine(linear)
        return self._search(linear, system) or self._examine(linear)

    def _is_at_known_minimum(self, problem: Problem) -> bool:
        """Return whether the last step confirmed this very point, which is costly to do again."""
        if self._known_minimum is None:
            return False
        current = _fingerprint(problem)
        if len(current) != len(self._known_minimum):
            return False
        return all(map(torch.equal, current, self._known_minimum))

    def _search(self, linear: Linearization, system: System) -> Accepted | None:
        """Search for a step, for as many attempts as that takes."""
        start = linear.problem.start
        scale = system.marquardt_scale(start) if self._state["is_scaled"] else None
        descent = Descent(linear.problem, system, scale)
        curvature = float(descent.largest_curvature())
        self._update_state(curvature=curvature)
        mu = self._state["mu"] or self._state["damping"] * curvature
        found = descent.search(mu)

        if isinstance(system, SampledSystem):
            move = found.values - start.values
            if not found.is_accepted or system.is_too_small_for(move, mu):
                self._update_state(doublings=self._state["doublings"] + 1)
        if not found.is_accepted:
            return None
        return Accepted(found.values, start.loss.new_tensor(found.loss), float(found.damping.mu))

    def _search_on_device(self, problem: Problem, system: System) -> Accepted | None:
        """Make a fixed number of attempts on a GPU, and wait for it only once."""
        descent = Descent(problem, system, may_wait=False)
        mu = self._state["damping"] * descent.largest_curvature()
        if self._state["mu"]:
            mu = torch.full_like(mu, self._state["mu"])
        found = descent.search(mu)

        problem.assign(found.values)
        next_mu = self.settings.read_damping(found.damping.mu.where(found.is_accepted, math.nan))
        if math.isnan(next_mu):
            return None
        return Accepted(found.values, found.loss, next_mu)

    def _examine(self, linear: Linearization) -> Accepted | Stop:
        outcome = examine(linear)
        if isinstance(outcome, Accepted) and outcome.mu is not None:
            # Marquardt's scaling found a step that one damping for all parameters had missed.
            self._update_state(is_scaled=True)
        return outcome

    def _record_step(self, step: Accepted) -> None:
        self._written_rate = groups.learning_rate(step.mu)
        self._update_state(mu=step.mu, lr=self._written_rate, converged=False, stop_reason=None)

    def _record_stop(self, stop: Stop) -> None:
        self._update_state(converged=stop.reason != "stalled", stop_reason=stop.reason)
        if stop.is_about_shape and not self.settings.confirms_minimum:
            return
        if stop.warning and stop.warning != self._last_warning:
            self._last_warning = stop.warning
            warn(stop.warning)


def _refuse_automatic_optimization(closure: Closure) -> None:
    """Explain what to do if the closure comes from Lightning's automatic optimization.

    Lightning hands over a partial function, one of whose arguments is the module.
    """
    for argument in getattr(closure, "args", ()):
        if getattr(argument, "automatic_optimization", False) is True:
            raise InputError(
                "LevenbergMarquardt needs residuals, and Lightning's automatic optimization gives "
                "it only a loss. Subclass somebus_sim.models.LeastSquaresModule. Or set "
                "self.automatic_optimization = False, and in training_step call "
                "self.optimizers().step(closure=f), where f returns the residuals"
            )


def _without_autocast(device_type: str) -> AbstractContextManager[Any]:
    """Turn autocast off, because half precision cannot tell a better step from a worse one."""
    if torch.is_autocast_enabled(device_type):
        return torch.autocast(device_type, enabled=False)
    return nullcontext()


def _has_reducible_loss(problem: Problem) -> bool:
    return 0 < float(problem.start.loss) < math.inf


def _fingerprint(problem: Problem) -> tuple[Tensor, ...]:
    """Return what shows that a later step starts at the same point of the same problem."""
    start = problem.start
    # Other residuals may have the same loss, but hardly also the same unevenly weighted sum.
    uneven_weights = torch.arange(len(start.residuals)).to(start.residuals).cos()
    checksum = problem.all_reduce(start.residuals @ uneven_weights)
    if problem.bounds is None:
        return start.values, start.loss, checksum
    return start.values, start.loss, checksum, problem.bounds.lower, problem.bounds.upper
