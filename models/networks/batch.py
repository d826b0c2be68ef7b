"""Train many networks of the same shape at once, with batched tensor operations."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from lightning.pytorch import LightningModule
from torch import Tensor
from torch.nn.utils import parameters_to_vector
from torch.nn.utils.rnn import pad_sequence

from somebus_sim.models.networks.layers import Layers, activations, transposed_jacobian
from somebus_sim.models.networks.regressors import Prepared
from somebus_sim.models.optimizers.batched import descend_together
from somebus_sim.models.optimizers.linear_algebra import grams

# Entries in one block of Jacobians: few enough for a CPU's cache, or enough to keep a GPU busy.
_CPU_BLOCK, _GPU_BLOCK = 2**18, 2**27


class _PaddedRows(torch.nn.Module):
    """The data of every network, padded to the same number of rows.

    `x` has shape (networks, inputs, rows) and `y` (networks, rows, outputs). `mask` has shape
    (networks, rows), and is 1 for a real row and 0 for padding.
    """

    x: Tensor
    y: Tensor
    mask: Tensor

    def __init__(self, pairs: Sequence[tuple[Tensor, Tensor]]) -> None:
        super().__init__()
        x, y = (pad_sequence(list(each), batch_first=True) for each in zip(*pairs, strict=True))
        mask = torch.arange(x.shape[1]) < torch.tensor([len(pair[0]) for pair in pairs])[:, None]
        for name, values in {"x": x.mT.contiguous(), "y": y, "mask": mask.to(x.dtype)}.items():
            self.register_buffer(name, values)


class NetworkBatch(LightningModule):
    """Networks that train together. In an epoch, each active one takes a Levenberg-Marquardt step.

    Attributes:
        weights: The current weights, shape (networks, parameters).
        best: The weights of each network's best epoch, in the same shape.
        history: For each epoch, the indices of the active networks, their training losses and their
            validation losses. Without validation rows, the training losses stand in for those.
    """

    weights: Tensor
    best: Tensor

    def __init__(self, fits: Sequence[Prepared]) -> None:
        super().__init__()
        self.automatic_optimization = False
        self._shapes = [parameter.shape for parameter in fits[0].network.parameters()]
        weights = torch.stack([parameters_to_vector(f.network.parameters()) for f in fits]).detach()
        self.register_buffer("weights", weights)
        self.register_buffer("best", weights.clone())
        self._training = _PaddedRows([fit.training for fit in fits])
        held_out = [fit.validation for fit in fits if fit.validation is not None]
        self._validation = _PaddedRows(held_out) if held_out else None
        self._settings = [(f.network.hparams["damping"], f.patience, f.max_epochs) for f in fits]
        self.history: list[tuple[Tensor, Tensor, Tensor]] = []

    def configure_optimizers(self) -> Any:
        """Return no optimizer, because `training_step` updates the weights itself."""
        return None

    def on_train_start(self) -> None:
        """Create each network's damping and early-stopping state on the training device."""
        self._damping, self._patience, self._max_epochs = self.weights.new_tensor(self._settings).T
        self._mu, self._stalled = self.weights.new_zeros(2, len(self.weights))
        self._best_loss = torch.full_like(self._mu, math.inf)
        self._active = torch.arange(len(self.weights), device=self.device)

    @torch.no_grad()
    def training_step(self, batch: Any, batch_idx: int) -> None:
        """Take one step for each active network, and retire those that should stop."""
        active, weights = self._active, self.weights[self._active]
        loss, gram, gradient = self._normal_equations(active, weights)
        first = self._damping[active] * gram.diagonal(dim1=1, dim2=2).amax(dim=1)
        mu = self._mu[active].where(self._mu[active] > 0, first)
        moved = descend_together(
            weights,
            loss,
            mu,
            gram,
            gradient,
            lambda some, at: self._sum_of_squares(self._training, active[some], at),
        )
        self.weights[active], self._mu[active] = weights, mu
        monitored = loss = loss / self._residual_counts(self._training, active)
        if self._validation is not None:
            squares = self._sum_of_squares(self._validation, active, weights)
            monitored = squares / self._residual_counts(self._validation, active)
            self._stalled[active] += 1
        self.history.append((active, loss, monitored))
        better = active[monitored < self._best_loss[active]]
        self._best_loss[active] = self._best_loss[active].fmin(monitored)
        self.best[better], self._stalled[better] = self.weights[better], 0
        goes_on = (self._stalled < self._patience) & (len(self.history) < self._max_epochs)
        self._active = active[moved & goes_on[active]]
        self.trainer.should_stop = not len(self._active)

    def _layers(self, weights: Tensor) -> Layers:
        pieces = weights.split([shape.numel() for shape in self._shapes], dim=1)
        shaped = [piece.unflatten(1, s) for piece, s in zip(pieces, self._shapes, strict=True)]
        return list(zip(shaped[::2], shaped[1::2], strict=True))

    def _forward(
        self, rows: _PaddedRows, networks: Tensor, layers: Layers
    ) -> tuple[list[Tensor], Tensor]:
        values = activations(layers, rows.x[networks])
        errors = (values[-1].mT - rows.y[networks]) * rows.mask[networks, :, None]
        return values, errors.flatten(1)

    def _sum_of_squares(self, rows: _PaddedRows, networks: Tensor, weights: Tensor) -> Tensor:
        return self._forward(rows, networks, self._layers(weights))[1].square().sum(dim=1)

    def _residual_counts(self, rows: _PaddedRows, networks: Tensor) -> Tensor:
        return rows.mask[networks].sum(dim=1) * rows.y.shape[2]

    def _normal_equations(self, networks: Tensor, weights: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Return the sum of squared residuals, JᵀJ and Jᵀr for each of `networks`."""
        layers, mask = self._layers(weights), self._training.mask[networks]
        values, errors = self._forward(self._training, networks, layers)
        gram = weights.new_empty(*weights.shape, weights.shape[1])
        gradient = torch.empty_like(weights)
        entries = _CPU_BLOCK if weights.is_cpu else _GPU_BLOCK
        size = max(1, entries // (errors.shape[1] * weights.shape[1]))
        for some in (slice(start, start + size) for start in range(0, len(weights), size)):
            own = [(weight[some], bias[some]) for weight, bias in layers]
            slopes = transposed_jacobian(own, [each[some] for each in values], mask[some])
            gram[some] = grams(slopes)
            gradient[some] = torch.bmm(errors[some, None], slopes.mT)[:, 0]
        return errors.square().sum(dim=1), gram, gradient
