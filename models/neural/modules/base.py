"""The base class of the networks: their losses, and a training step for each optimizer."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from lightning.pytorch import LightningModule
from torch import Tensor, nn

from somebus_sim.models.neural.modules.distributed import average_gradients, without_padding
from somebus_sim.models.neural.modules.marquardt import NetworkMarquardt
from somebus_sim.models.optimizers.groups import NO_LEARNING_RATE
from somebus_sim.models.optimizers.levenberg_marquardt import LevenbergMarquardt, check_weights
from somebus_sim.models.optimizers.problems.problem import (
    Closure,
    JacobianFunction,
    check_residuals,
)
from somebus_sim.support.errors import InputError, check_choice

# Huber's loss with so small a scale is the absolute loss, with its corner rounded off.
_ABSOLUTE: dict[str, Any] = {"loss": "huber", "scale": 1e-3}


class Network(LightningModule, ABC):
    """A Lightning module for regression, trained by Levenberg-Marquardt, SGD or Adam.

    A batch is inputs and targets, which should be scaled to about unit size, and optionally a
    weight for each row. A subclass that overrides `forward` or `residuals` is trained by autograd.

    Attributes:
        logs_losses: Whether to log the losses through Lightning. Setting it to `False` is faster,
            and is safe if no logger or callback reads the losses.
        exact: The argument of `LevenbergMarquardt`.
        minds_shape: Whether `lm` confirms a minimum, and warns of a plateau or idle weights.
        earlier_state: The state of an optimizer that the next one should go on from.
    """

    logs_losses = True
    exact = True
    minds_shape = True
    earlier_state: dict[str, Any] | None = None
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
                "seed": int(torch.randint(2**31, ()) if seed is None else seed),
                "dtype": check_choice("dtype", dtype, ("float64", "float32")),
            }
        )
        self.automatic_optimization = False  # Lightning's automatic mode needs a scalar loss
        self._generator = torch.Generator().manual_seed(self.hparams["seed"])

    @abstractmethod
    def residuals(self, x: Tensor, y: Tensor) -> Tensor:
        """Return the predictions for `x` minus the targets `y`, as one vector."""

    @abstractmethod
    def _entries(self, x: Tensor, y: Tensor) -> Tensor:
        """Return the residuals that training uses, which may include some of weight 0."""

    @abstractmethod
    def _entry_weights(self, x: Tensor, y: Tensor, weights: Tensor | None) -> Tensor | None:
        """Return a weight for each of `_entries`, given those of the rows."""

    @abstractmethod
    def _jacobian_function(self, x: Tensor, y: Tensor) -> JacobianFunction | None:
        """Return what computes the Jacobian of `_entries`, or `None` to leave that to autograd."""

    @abstractmethod
    def _gradients(self, x: Tensor, y: Tensor, weights: Tensor | None) -> Iterator[None]:
        """Set the parameters' gradients for each mini-batch in turn, and yield after each."""

    def _checked_residuals(self, x: Tensor, y: Tensor) -> Tensor:
        """Return `residuals`, unless a subclass has overridden them with a loss."""
        residuals = self.residuals(x, y)
        check_residuals(residuals, f"{type(self).__name__}.residuals")
        return residuals

    def _overrides(self, name: str, kind: type) -> bool:
        return getattr(getattr(self, name), "__func__", None) is not getattr(kind, name)

    def _is_unchanged(self, kind: type, layers: Sequence[nn.Module], parameters: int) -> bool:
        """Return whether this still computes what `kind` does, so that its closed forms hold."""
        if self._overrides("forward", kind) or self._overrides("residuals", kind):
            return False
        hooked = any(m._forward_hooks or m._forward_pre_hooks for m in (self, *layers))  # noqa: SLF001
        is_stock = all(type(layer) in (nn.Linear, nn.RNN) for layer in layers)
        return is_stock and not hooked and sum(1 for _ in self.parameters()) == parameters

    def error(self, x: Tensor, y: Tensor) -> Tensor:
        """Return the mean squared or absolute error on inputs `x` and targets `y`, as a scalar."""
        return self._mean_loss(self._entries(x, y), self._entry_weights(x, y, None))

    def weighted_error(self, x: Tensor, y: Tensor, weights: Tensor | None = None) -> Tensor:
        """Return `error`, with a weight for each row."""
        if weights is None:
            return self.error(x, y)
        return self._mean_loss(self._entries(x, y), self._entry_weights(x, y, weights))

    def _mean_loss(self, residuals: Tensor, weights: Tensor | None) -> Tensor:
        if weights is not None:
            residuals = residuals.where(weights > 0, 0)
        losses = residuals.square() if self.hparams["loss"] == "squared" else residuals.abs()
        if weights is None:
            return losses.mean()
        return (losses * weights).sum() / weights.sum().clamp(min=torch.finfo(weights.dtype).tiny)

    def _backpropagate(self, loss: Tensor) -> None:
        """Set the gradients, clipped to a norm of 1. DDP's own averaging is not set off."""
        trained = [each for each in self.parameters() if each.requires_grad]
        gradients = torch.autograd.grad(loss, trained, materialize_grads=True)
        for parameter, gradient in zip(trained, gradients, strict=True):
            parameter.grad = gradient.contiguous()
        nn.utils.clip_grad_norm_(trained, 1.0)

    def configure_optimizers(self) -> torch.optim.Optimizer:
        """Return the optimizer that the `optimizer` argument names."""
        settings, optimizer = self.hparams, None
        if settings["optimizer"] == "lm":
            loss = {} if settings["loss"] == "squared" else _ABSOLUTE
            optimizer = NetworkMarquardt(
                self.parameters(), settings["damping"], exact=self.exact, **loss
            )
            optimizer.minds_shape = self.minds_shape
            for earlier in self.earlier_state["param_groups"] if self.earlier_state else ():
                optimizer.param_groups[0] |= {
                    key: earlier[key]
                    for key in ("mu", "curvature", "doublings", "steps", "is_scaled")
                }
            return optimizer
        rate = settings["learning_rate"]
        descent = (
            torch.optim.Adam(self.parameters(), rate, fused=True)
            if settings["optimizer"] == "adam"
            else torch.optim.SGD(self.parameters(), rate, settings["momentum"])
        )
        if self.earlier_state:
            descent.load_state_dict(descent.state_dict() | {"state": self.earlier_state["state"]})
        return descent

    def go_on_from(self, earlier: "Network") -> None:
        """Take over another network's weights, place in the shuffles and optimizer's state."""
        shapes = [[p.shape for p in each.parameters()] for each in (self, earlier)]
        if shapes[0] != shapes[1]:
            raise InputError("with warm_start, the layers and the targets must stay as they were")
        self.load_state_dict(earlier.state_dict())
        self._generator.set_state(earlier._generator.get_state())  # noqa: SLF001
        if self.hparams["optimizer"] == earlier.hparams["optimizer"]:
            self.earlier_state = earlier.earlier_state

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        """Save the place in the shuffles, so that a resumed fit is the same as an unbroken one."""
        checkpoint["shuffles"] = self._generator.get_state()

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        """Restore the place in the shuffles."""
        if "shuffles" in checkpoint:
            self._generator.set_state(checkpoint["shuffles"].cpu())

    def on_fit_start(self) -> None:
        """Refuse a precision that Levenberg-Marquardt cannot work in."""
        precision = str(self.trainer.precision)
        if self.hparams["optimizer"] == "lm" and precision in ("16-mixed", "16-true", "bf16-true"):
            raise InputError(
                f"Levenberg-Marquardt cannot step in the precision {precision}; use 32-true"
            )

    def on_train_start(self) -> None:
        """Refuse a learning-rate scheduler for Levenberg-Marquardt, which has no such rate."""
        for config in self.trainer.lr_scheduler_configs:
            if isinstance(config.scheduler.optimizer, LevenbergMarquardt):
                raise InputError(NO_LEARNING_RATE)

    def on_train_end(self) -> None:
        """Let go of the last batch, so that the optimizer can be used on other rows."""
        for optimizer in self.trainer.optimizers:
            if isinstance(optimizer, NetworkMarquardt):
                optimizer.prepare(None, distributed=False)

    def training_step(self, batch: Sequence[Tensor], batch_idx: int) -> Tensor:
        """Update the weights on one batch, and return its mean loss after the update."""
        x, y, weights = [*batch, None][:3]
        assert x is not None and y is not None
        if self.current_epoch == 0:
            self._check_batch(x, y, weights)
        if is_distributed := self.trainer.world_size > 1:
            weights = without_padding(self.trainer, x, weights)
        optimizer: Any = self.optimizers()
        # So small a network gains nothing from mixed precision, and loses digits.
        with torch.autocast(x.device.type, enabled=False):
            loss = self.updater(optimizer, x, y, weights, is_distributed)()
        if self.logs_losses:
            self.log("train_loss", loss, batch_size=len(x), sync_dist=is_distributed)
        if getattr(optimizer, "stop_reason", None) and self.trainer.num_training_batches == 1:
            self.trainer.should_stop = True
        return loss

    def _check_batch(self, x: Tensor, y: Tensor, weights: Tensor | None) -> None:
        targets = y.where(~y.isnan(), 0) if self._allows_missing_targets else y
        for name, values in {"inputs": x, "targets": targets}.items():
            for row in (~values.isfinite()).nonzero()[:1, 0].tolist():
                raise InputError(f"the {name} are not finite in row {row} of a batch")
        if weights is not None:
            check_weights("a batch's weights", weights, may_all_be_zero=True)

    def updater(
        self,
        optimizer: Any,
        x: Tensor,
        y: Tensor,
        weights: Tensor | None = None,
        is_distributed: bool = False,
    ) -> Callable[[], Tensor]:
        """Return a function that trains on this batch once, and returns the new mean loss."""

        @torch.no_grad()
        def error() -> Tensor:
            return self.weighted_error(x, y, weights)

        @torch.enable_grad()
        def descend() -> Tensor:
            for _ in self._gradients(x, y, weights):
                if is_distributed:
                    average_gradients(self.parameters())
                optimizer.step()
            return error()

        if self.hparams["optimizer"] != "lm":
            return descend
        residuals, jacobian = self._least_squares(x, y)
        shares, is_squared = self._entry_weights(x, y, weights), self.hparams["loss"] == "squared"
        if shares is not None and not is_squared:
            shares = shares.square()  # a weight multiplies the square, whose root is the loss
        # Lightning's wrapper counts the steps, and the optimizer inside it takes them.
        inner = getattr(optimizer, "optimizer", optimizer)

        def marquardt() -> Tensor:
            inner.prepare(shares, is_distributed)
            squares = optimizer.step(closure=residuals, jacobian=jacobian)
            is_mean = shares is None and is_squared and not is_distributed
            return squares / inner.residual_count if is_mean else error()

        return marquardt

    def _least_squares(self, x: Tensor, y: Tensor) -> tuple[Closure, JacobianFunction | None]:
        """Return the two arguments of `LevenbergMarquardt.step` for a batch."""
        jacobian = self._jacobian_function(x, y)

        def residuals() -> Tensor:
            with torch.set_grad_enabled(jacobian is None):
                return self._entries(x, y)

        return residuals, jacobian

    def validation_step(self, batch: Sequence[Tensor], batch_idx: int) -> Tensor:
        """Return the mean loss on one batch, and log it as `val_loss`."""
        return self._logged_error("val_loss", batch)

    def test_step(self, batch: Sequence[Tensor], batch_idx: int) -> Tensor:
        """Return the mean loss on one batch, and log it as `test_loss`."""
        return self._logged_error("test_loss", batch)

    def _logged_error(self, name: str, batch: Sequence[Tensor]) -> Tensor:
        loss = self.weighted_error(*batch)
        self.log(name, loss, batch_size=len(batch[0]), sync_dist=self.trainer.world_size > 1)
        return loss

    def predict_step(self, batch: Tensor | Sequence[Tensor], *_: Any, **__: Any) -> Tensor:
        """Return the predictions for a batch, which is the inputs or starts with them."""
        return self(batch if isinstance(batch, Tensor) else batch[0])
