"""The base class of the networks: their losses, and a training step for each optimizer."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from lightning.pytorch import LightningModule
from torch import Tensor, nn

from somebus_sim.models.neural.modules.distributed import average_gradients, without_padding
from somebus_sim.models.optimizers.groups import NO_LEARNING_RATE
from somebus_sim.models.optimizers.levenberg_marquardt import LevenbergMarquardt
from somebus_sim.models.optimizers.problems.problem import (
    Closure,
    JacobianFunction,
    check_residuals,
    check_weights,
)
from somebus_sim.support.errors import InputError, check_choice

# Gradients are clipped to this length. At a learning rate of 0.3, wide layers would diverge.
MAX_GRADIENT_NORM = 1.0
# Huber's loss with so small a scale is the absolute loss, with its corner rounded off.
_ABSOLUTE_LOSS: dict[str, Any] = {"loss": "huber", "scale": 1e-3}
# What a warm start takes over from Levenberg-Marquardt's state. The verdict on the last fit is not.
_WARM_START_KEYS = ("mu", "curvature", "doublings", "steps", "is_scaled")
# Lightning's precisions in which Levenberg-Marquardt cannot tell a better step from a worse one.
_HALF_PRECISIONS = ("16-mixed", "16-true", "bf16-true")


class Network(LightningModule, ABC):
    """A Lightning module for regression, trained by Levenberg-Marquardt, SGD or Adam.

    A batch is inputs and targets, which should be scaled to about unit size, and optionally a
    weight for each row. A subclass that overrides `forward` or `residuals` is trained by autograd.

    Attributes:
        logs_losses: Whether to log the losses through Lightning. Setting it to `False` is faster,
            and is safe if no logger or callback reads the losses.
        exact: The argument of `LevenbergMarquardt`.
        confirms_minimum: Whether `lm` tests the end of a fit for a saddle, and warns of a plateau
            or of idle weights.
        warm_start_state: The state of an optimizer that the next one should go on from.
    """

    logs_losses = True
    exact = True
    confirms_minimum = True
    warm_start_state: dict[str, Any] | None = None
    _allows_missing_targets = False

    def __init__(
        self,
        shape: dict[str, Any],
        optimizer: str,
        loss: str,
        damping: float,
        learning_rate: float,
        momentum: float,
        batch_size: int | None,
        seed: int | None,
        dtype: str,
    ) -> None:
        super().__init__()
        if seed is None:
            seed = int(torch.randint(2**31, ()))
        # Plain Python values only: a checkpoint with NumPy scalars cannot be loaded safely.
        self.save_hyperparameters(
            {
                **shape,
                "optimizer": check_choice("optimizer", optimizer, ("lm", "sgd", "adam")),
                "loss": check_choice("loss", loss, ("squared", "absolute")),
                "damping": float(damping),
                "learning_rate": float(learning_rate),
                "momentum": float(momentum),
                "batch_size": None if batch_size is None else int(batch_size),
                "seed": int(seed),
                "dtype": check_choice("dtype", dtype, ("float64", "float32")),
            }
        )
        self.automatic_optimization = False  # Lightning's automatic mode needs a scalar loss
        # It draws the initial weights, and then the order of the rows in each epoch.
        self._generator = torch.Generator().manual_seed(int(seed))

    # What each kind of network provides.

    @abstractmethod
    def residuals(self, x: Tensor, y: Tensor) -> Tensor:
        """Return the predictions for `x` minus the targets `y`, as one vector."""

    @abstractmethod
    def _training_residuals(self, x: Tensor, y: Tensor) -> Tensor:
        """Return the residuals that training uses, which may include some of weight 0."""

    @abstractmethod
    def _residual_weights(self, x: Tensor, y: Tensor, weights: Tensor | None) -> Tensor | None:
        """Return a weight for each of `_training_residuals`, given those of the rows."""

    @abstractmethod
    def _jacobian_function(self, x: Tensor, y: Tensor) -> JacobianFunction | None:
        """Return what computes the Jacobian of those residuals, or `None` to use autograd."""

    @abstractmethod
    def _mini_batch_gradients(self, x: Tensor, y: Tensor, weights: Tensor | None) -> Iterator[None]:
        """Set the parameters' gradients for each mini-batch in turn, and yield after each."""

    # Losses.

    def error(self, x: Tensor, y: Tensor) -> Tensor:
        """Return the mean squared or absolute error on inputs `x` and targets `y`, as a scalar."""
        return self._mean_loss(self._training_residuals(x, y), self._residual_weights(x, y, None))

    def weighted_error(self, x: Tensor, y: Tensor, weights: Tensor | None = None) -> Tensor:
        """Return `error`, with a weight for each row."""
        if weights is None:
            return self.error(x, y)
        residuals = self._training_residuals(x, y)
        return self._mean_loss(residuals, self._residual_weights(x, y, weights))

    def _mean_loss(self, residuals: Tensor, weights: Tensor | None) -> Tensor:
        if weights is not None:
            residuals = residuals.where(weights > 0, 0)  # one without weight may be NaN
        losses = residuals.square() if self.hparams["loss"] == "squared" else residuals.abs()
        if weights is None:
            return losses.mean()
        total_weight = weights.sum().clamp(min=torch.finfo(weights.dtype).tiny)
        return (losses * weights).sum() / total_weight

    # Optimizers and their steps.

    def configure_optimizers(self) -> torch.optim.Optimizer:
        """Return the optimizer that the `optimizer` argument names."""
        if self.hparams["optimizer"] == "lm":
            return self._levenberg_marquardt()
        rate = self.hparams["learning_rate"]
        optimizer: torch.optim.Optimizer
        if self.hparams["optimizer"] == "adam":
            optimizer = torch.optim.Adam(self.parameters(), rate, fused=True)
        else:
            optimizer = torch.optim.SGD(self.parameters(), rate, self.hparams["momentum"])
        if self.warm_start_state:
            # The momenta carry over, but the settings are this fit's own.
            momenta = {"state": self.warm_start_state["state"]}
            optimizer.load_state_dict(optimizer.state_dict() | momenta)
        return optimizer

    def _levenberg_marquardt(self) -> LevenbergMarquardt:
        loss = {} if self.hparams["loss"] == "squared" else _ABSOLUTE_LOSS
        damping = self.hparams["damping"]
        optimizer = LevenbergMarquardt(self.parameters(), damping, exact=self.exact, **loss)
        optimizer.settings.confirms_minimum = self.confirms_minimum
        if self.warm_start_state:
            earlier = self.warm_start_state["param_groups"][0]
            optimizer.param_groups[0] |= {key: earlier[key] for key in _WARM_START_KEYS}
        return optimizer

    def updater(
        self,
        optimizer: Any,
        x: Tensor,
        y: Tensor,
        weights: Tensor | None = None,
        is_distributed: bool = False,
    ) -> Callable[[], Tensor]:
        """Return a function that trains on this batch once, and returns the new mean loss."""
        if isinstance(unwrapped(optimizer), LevenbergMarquardt):
            return self._least_squares_updater(optimizer, x, y, weights, is_distributed)

        def update() -> Tensor:
            with torch.enable_grad():
                for _ in self._mini_batch_gradients(x, y, weights):
                    if is_distributed:
                        average_gradients(self.parameters())
                    optimizer.step()
            with torch.no_grad():
                return self.weighted_error(x, y, weights)

        return update

    def _least_squares_updater(
        self, optimizer: Any, x: Tensor, y: Tensor, weights: Tensor | None, is_distributed: bool
    ) -> Callable[[], Tensor]:
        settings = unwrapped(optimizer).settings
        residuals, jacobian = self._least_squares_problem(x, y)
        residual_weights = self._residual_weights(x, y, weights)
        if residual_weights is not None and self.hparams["loss"] == "absolute":
            # The optimizer's weights multiply the square, whose root is the loss.
            residual_weights = residual_weights.square()
        is_squared = self.hparams["loss"] == settings.loss == "squared"
        is_plain_sum = is_squared and residual_weights is None and not is_distributed
        residual_count = 0

        def closure() -> Tensor:
            nonlocal residual_count
            values = residuals()
            residual_count = values.numel()
            return values

        def update() -> Tensor:
            settings.weights = residual_weights
            settings.distributed = is_distributed
            loss = optimizer.step(closure=closure, jacobian=jacobian)
            if is_plain_sum:
                return loss / residual_count  # which saves a forward pass
            with torch.no_grad():
                return self.weighted_error(x, y, weights)

        return update

    def _least_squares_problem(
        self, x: Tensor, y: Tensor
    ) -> tuple[Closure, JacobianFunction | None]:
        """Return the two arguments of `LevenbergMarquardt.step` for a batch."""
        jacobian = self._jacobian_function(x, y)

        def residuals() -> Tensor:
            with torch.set_grad_enabled(jacobian is None):
                return self._training_residuals(x, y)

        return residuals, jacobian

    def _backpropagate(self, loss: Tensor) -> None:
        """Set the clipped gradients. Unlike `backward`, this does not set off DDP's averaging."""
        trainable = self._trainable_parameters()
        gradients = torch.autograd.grad(loss, trainable, materialize_grads=True)
        for parameter, gradient in zip(trainable, gradients, strict=True):
            parameter.grad = gradient.contiguous()
        nn.utils.clip_grad_norm_(trainable, MAX_GRADIENT_NORM)

    def _trainable_parameters(self) -> list[nn.Parameter]:
        return [parameter for parameter in self.parameters() if parameter.requires_grad]

    def go_on_from(self, earlier: "Network") -> None:
        """Take over another network's weights, random generator and optimizer's state."""
        own_shapes = [parameter.shape for parameter in self.parameters()]
        earlier_shapes = [parameter.shape for parameter in earlier.parameters()]
        if own_shapes != earlier_shapes:
            raise InputError("with warm_start, the layers and the targets must stay as they were")
        self.load_state_dict(earlier.state_dict())
        self._generator.set_state(earlier._generator.get_state())  # noqa: SLF001
        if self.hparams["optimizer"] == earlier.hparams["optimizer"]:
            self.warm_start_state = earlier.warm_start_state

    # What a user's subclass may have changed.

    def _overrides(self, method: str, original: type) -> bool:
        """Return whether a subclass, or the instance itself, has replaced a class's method."""
        bound_method = getattr(self, method)
        return getattr(bound_method, "__func__", None) is not getattr(original, method)

    def _is_unchanged(self, original: type, layers: Sequence[nn.Module], tensors: int) -> bool:
        """Return whether this computes what `original` does, so that its closed forms hold.

        Args:
            original: The class that the closed forms were derived for.
            layers: The layers that the class built.
            tensors: How many tensors of parameters those have.
        """
        if self._overrides("forward", original) or self._overrides("residuals", original):
            return False
        if any(type(layer) not in (nn.Linear, nn.RNN) for layer in layers):
            return False
        if any(_has_hooks(module) for module in (self, *layers)):
            return False
        return len(list(self.parameters())) == tensors

    def _checked_residuals(self, x: Tensor, y: Tensor) -> Tensor:
        """Return `residuals`, but refuse a subclass's that are a loss."""
        residuals = self.residuals(x, y)
        check_residuals(residuals, f"{type(self).__name__}.residuals")
        return residuals

    # Lightning's hooks.

    def on_fit_start(self) -> None:
        """Refuse a precision that Levenberg-Marquardt cannot work in."""
        precision = str(self.trainer.precision)
        if self.hparams["optimizer"] == "lm" and precision in _HALF_PRECISIONS:
            raise InputError(
                f"Levenberg-Marquardt cannot step in the precision {precision}; use 32-true"
            )

    def on_train_start(self) -> None:
        """Refuse what a subclass may have given Levenberg-Marquardt, and would have no effect."""
        for config in self.trainer.lr_scheduler_configs:
            if isinstance(config.scheduler.optimizer, LevenbergMarquardt):
                raise InputError(NO_LEARNING_RATE)
        for optimizer in self.trainer.optimizers:
            if isinstance(optimizer, LevenbergMarquardt) and optimizer.settings.weights is not None:
                raise InputError("give the weights as each batch's third tensor, not the optimizer")

    def on_train_end(self) -> None:
        """Let go of the last batch, so that the optimizer can be used on other rows."""
        for optimizer in self.trainer.optimizers:
            if isinstance(optimizer, LevenbergMarquardt):
                optimizer.settings.weights = None
                optimizer.settings.distributed = False

    def training_step(self, batch: Sequence[Tensor], batch_idx: int) -> Tensor:
        """Update the weights on one batch, and return its mean loss after the update."""
        x, y, weights = _parts_of(batch)
        if self.current_epoch == 0:
            self._check_batch(x, y, weights)
        is_distributed = self.trainer.world_size > 1
        if is_distributed:
            weights = without_padding(self.trainer, x, weights)

        optimizer = self.optimizers()
        # So small a network gains nothing from mixed precision, and loses digits.
        with torch.autocast(x.device.type, enabled=False):
            update = self.updater(optimizer, x, y, weights, is_distributed)
            loss = update()
        if self.logs_losses:
            self.log("train_loss", loss, batch_size=len(x), sync_dist=is_distributed)
        # With several batches, a minimum of one says nothing about the others.
        if has_stopped(optimizer) and self.trainer.num_training_batches == 1:
            self.trainer.should_stop = True
        return loss

    def validation_step(self, batch: Sequence[Tensor], batch_idx: int) -> Tensor:
        """Return the mean loss on one batch, and log it as `val_loss`."""
        return self._logged_error("val_loss", batch)

    def test_step(self, batch: Sequence[Tensor], batch_idx: int) -> Tensor:
        """Return the mean loss on one batch, and log it as `test_loss`."""
        return self._logged_error("test_loss", batch)

    def predict_step(self, batch: Tensor | Sequence[Tensor], *_: Any, **__: Any) -> Tensor:
        """Return the predictions for a batch, which is the inputs or starts with them."""
        return self(batch if isinstance(batch, Tensor) else batch[0])

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        """Save the random generator, so that a resumed fit shuffles as an unbroken one does."""
        checkpoint["shuffles"] = self._generator.get_state()

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        """Restore the random generator."""
        if "shuffles" in checkpoint:
            self._generator.set_state(checkpoint["shuffles"].cpu())

    def _check_batch(self, x: Tensor, y: Tensor, weights: Tensor | None) -> None:
        if self._allows_missing_targets:
            y = y.where(~y.isnan(), 0)
        for name, values in {"inputs": x, "targets": y}.items():
            not_finite = (~values.isfinite()).nonzero()
            if len(not_finite):
                row = int(not_finite[0, 0])
                raise InputError(f"the {name} are not finite in row {row} of a batch")
        if weights is not None:
            check_weights("a batch's weights", weights, may_all_be_zero=True)

    def _logged_error(self, name: str, batch: Sequence[Tensor]) -> Tensor:
        x, y, weights = _parts_of(batch)
        loss = self.weighted_error(x, y, weights)
        self.log(name, loss, batch_size=len(x), sync_dist=self.trainer.world_size > 1)
        return loss


def has_stopped(optimizer: Any) -> bool:
    """Return whether the optimizer is Levenberg-Marquardt, and has found no further step."""
    optimizer = unwrapped(optimizer)
    return isinstance(optimizer, LevenbergMarquardt) and optimizer.stop_reason is not None


def unwrapped(optimizer: Any) -> Any:
    """Return the optimizer inside Lightning's wrapper, which only counts the steps."""
    return getattr(optimizer, "optimizer", optimizer)


def _has_hooks(module: nn.Module) -> bool:
    # Torch has no public way to ask. See its upper bound in pyproject.toml.
    return bool(module._forward_hooks or module._forward_pre_hooks)  # noqa: SLF001


def _parts_of(batch: Sequence[Tensor]) -> tuple[Tensor, Tensor, Tensor | None]:
    """Return a batch's inputs, targets and weights."""
    if not isinstance(batch, Sequence) or len(batch) < 2:
        raise InputError("a batch must be (x, y) or (x, y, weights), as a TensorDataset gives it")
    weights = batch[2] if len(batch) > 2 else None
    return batch[0], batch[1], weights
