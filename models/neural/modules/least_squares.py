"""A Lightning base class that trains a user's own module with Levenberg-Marquardt."""

import itertools
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor, nn

from somebus_sim.models.neural.modules.network import Network, unwrapped
from somebus_sim.models.optimizers.jacobians.modules import module_jacobian
from somebus_sim.models.optimizers.levenberg_marquardt import LevenbergMarquardt
from somebus_sim.models.optimizers.problems.problem import JacobianFunction
from somebus_sim.support.errors import InputError, check_number

_MAX_WEIGHT_DECAY = 10**6
_DECAY_ROWS_AT_ONCE = 256  # of the Jacobian; this bounds the memory
_LAYERS_THAT_MIX_ROWS = (nn.BatchNorm1d, nn.BatchNorm2d, nn.BatchNorm3d)
_DROPOUT_LAYERS = (nn.Dropout, nn.Dropout1d, nn.Dropout2d, nn.Dropout3d, nn.AlphaDropout)


class LeastSquaresModule(Network):
    """A Lightning module that trains any network of yours with Levenberg-Marquardt.

    Give it a module, or subclass it and define `forward`. A batch is `(x, y)`, or `(x, y, weights)`
    with a weight for each row. Each batch takes one step, so make it large, and at best the whole
    of the data: the fit then stops by itself at a minimum.

    It minimizes the mean squared error plus `weight_decay` times the sum of the squared trainable
    parameters. The logged `train_loss`, `val_loss` and `test_loss` are the error alone.

    Args:
        module: The network, unless a subclass defines `forward`.
        weight_decay: The factor of the penalty on the parameters.
        damping: The initial damping; see `LevenbergMarquardt`.

    Attributes:
        rows_are_independent: Whether each row's output depends on that row alone, which makes the
            Jacobian far quicker. Set it to `False` if your `forward` mixes rows, as along a
            sequence. Batch normalization is noticed without that.
    """

    rows_are_independent = True

    def __init__(
        self, module: nn.Module | None = None, *, weight_decay: float = 0.0, damping: float = 1e-3
    ) -> None:
        decay = check_number("weight_decay", weight_decay, 0, _MAX_WEIGHT_DECAY)
        super().__init__(
            {"weight_decay": decay},
            optimizer="lm",
            loss="squared",
            damping=damping,
            learning_rate=0.0,
            momentum=0.0,
            batch_size=None,
            seed=0,
            dtype="float64",
        )
        self.module = module

    def forward(self, x: Tensor) -> Tensor:
        """Return the predictions for the rows of `x`."""
        if self.module is None:
            raise InputError("give LeastSquaresModule a module, or define `forward` in a subclass")
        return self.module(x)

    def residuals(self, x: Tensor, y: Tensor) -> Tensor:
        """Return the predictions minus the targets, as one vector.

        A subclass may return other residuals, such as relative ones, or those of a differential
        equation. If the batch has weights, each row needs equally many, one row after the other.
        """
        predicted = self(x)
        if predicted.numel() != y.numel():
            raise InputError(
                f"the network's output has the shape {tuple(predicted.shape)}, but the targets "
                f"have {tuple(y.shape)}"
            )
        return predicted.flatten() - y.flatten()

    def weighted_error(self, x: Tensor, y: Tensor, weights: Tensor | None = None) -> Tensor:
        """Return the mean squared residual, with a weight for each row."""
        residuals = self._training_residuals(x, y)
        return self._mean_loss(residuals, _for_each_residual(weights, len(residuals)))

    def updater(
        self,
        optimizer: Any,
        x: Tensor,
        y: Tensor,
        weights: Tensor | None = None,
        is_distributed: bool = False,
    ) -> Callable[[], Tensor]:
        """Return a function that takes one step on this batch, and returns the new mean error.

        The penalty is a further residual for each parameter: the parameter itself.
        """
        if not isinstance(unwrapped(optimizer), LevenbergMarquardt):
            return super().updater(optimizer, x, y, weights, is_distributed)
        self._refuse_dropout()
        decay = self.hparams["weight_decay"]
        parameters = self._trainable_parameters() if decay > 0 else []
        penalty_count = sum(parameter.numel() for parameter in parameters)
        data_residuals, data_jacobian = self._least_squares_problem(x, y)

        def residuals() -> Tensor:
            return torch.cat([data_residuals(), *(each.flatten() for each in parameters)])

        def with_penalty() -> Iterator[Tensor]:
            assert data_jacobian is not None
            return itertools.chain(data_jacobian(), _identity(penalty_count, parameters[0]))

        residual_weights = None
        if parameters or weights is not None:
            count = len(data_residuals())
            residual_weights = _for_each_residual(weights, count)
            if residual_weights is None:
                residual_weights = torch.ones(count, device=x.device)
            # The optimizer minimizes a sum and not a mean, so the penalty grows with the rows.
            residual_weights = residual_weights.double()
            penalty_weights = (decay * residual_weights.sum()).expand(penalty_count)
            residual_weights = torch.cat([residual_weights, penalty_weights])
        jacobian = with_penalty if parameters and data_jacobian is not None else data_jacobian

        def update() -> Tensor:
            settings = unwrapped(optimizer).settings
            settings.weights = residual_weights
            settings.distributed = is_distributed
            optimizer.step(closure=residuals, jacobian=jacobian)
            with torch.no_grad():
                return self.weighted_error(x, y, weights)

        return update

    def _refuse_dropout(self) -> None:
        for layer in self.modules():
            if isinstance(layer, _DROPOUT_LAYERS) and layer.training and layer.p > 0:
                raise InputError(
                    "LevenbergMarquardt compares the errors before and after a step, which dropout "
                    "makes random; remove the dropout, and use `weight_decay=` in its place"
                )

    def _training_residuals(self, x: Tensor, y: Tensor) -> Tensor:
        return self._checked_residuals(x, y).flatten()

    def _residual_weights(self, x: Tensor, y: Tensor, weights: Tensor | None) -> Tensor | None:
        return _for_each_residual(weights, y.numel())

    def _jacobian_function(self, x: Tensor, y: Tensor) -> JacobianFunction | None:
        mixes_rows = any(isinstance(layer, _LAYERS_THAT_MIX_ROWS) for layer in self.modules())
        is_own = self._overrides("residuals", LeastSquaresModule)
        if mixes_rows or is_own or not self.rows_are_independent:
            return None
        return lambda: module_jacobian(self, x)

    def _mini_batch_gradients(self, x: Tensor, y: Tensor, weights: Tensor | None) -> Iterator[None]:
        raise InputError(
            "LeastSquaresModule trains only with LevenbergMarquardt; for another optimizer, "
            "subclass LightningModule"
        )


def _for_each_residual(weights: Tensor | None, count: int) -> Tensor | None:
    """Repeat each row's weight for all of that row's residuals."""
    if weights is None:
        return None
    if count % len(weights):
        raise InputError(f"{count} residuals cannot be shared among {len(weights)} weighted rows")
    return weights.repeat_interleave(count // len(weights))


def _identity(size: int, like: Tensor) -> Iterator[Tensor]:
    """Yield the identity matrix in blocks of rows."""
    columns = torch.arange(size, device=like.device)
    for rows in columns.split(_DECAY_ROWS_AT_ONCE):
        yield (rows[:, None] == columns).to(like.dtype)
