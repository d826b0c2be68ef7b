"""Train many networks of the same shape at once, with batched tensor operations."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import cast

import torch
from torch import Tensor
from torch.nn.utils import parameters_to_vector
from torch.nn.utils.rnn import pad_sequence

from somebus_sim.models.neural.modules.layers import Layers, activations, gradients, jacobian_parts
from somebus_sim.models.neural.modules.mfann import MFANN
from somebus_sim.models.neural.regressors.mfann import Prepared
from somebus_sim.models.optimizers.batched import Searches, descend_together
from somebus_sim.models.optimizers.jacobians.blocks import Block, piece_entries
from somebus_sim.models.optimizers.systems.linear_algebra import grams


class _PaddedRows:
    """The data of every network, padded to the same number of rows.

    `x` has shape (networks, inputs, rows) and `y` (networks, rows, outputs). `mask` has shape
    (networks, rows), and is 1 for a real row and 0 for padding.
    """

    def __init__(self, pairs: Sequence[Sequence[Tensor]], device: str) -> None:
        x, y = (pad_sequence(list(each), batch_first=True) for each in zip(*pairs, strict=True))
        mask = torch.arange(x.shape[1]) < torch.tensor([len(pair[0]) for pair in pairs])[:, None]
        self.x, self.y = x.mT.contiguous().to(device), y.to(device)
        self.mask = mask.to(self.x)


class NetworkBatch(ABC):
    """Networks that train together, each with its own early stopping.

    Attributes:
        best: The weights of each network's best epoch, shape (networks, parameters).
        history: For each round, the indices of the active networks, whether each ended an epoch,
            their training losses and their validation losses. Without validation rows, the
            training losses stand in for those.
    """

    def __init__(self, fits: Sequence[Prepared], device: str) -> None:
        self._shapes = [parameter.shape for parameter in fits[0].network.parameters()]
        weights = torch.stack([parameters_to_vector(f.network.parameters()) for f in fits])
        self._weights = weights.detach().to(device)
        self.best = self._weights.clone()
        self._training = _PaddedRows([fit.training for fit in fits], device)
        held_out = [fit.validation for fit in fits if fit.validation is not None]
        self._validation = _PaddedRows(held_out, device) if held_out else None
        settings = [(fit.patience, fit.max_epochs) for fit in fits]
        self._patience, self._max_epochs = self.best.new_tensor(settings).T
        self._stalled, self._epochs = self.best.new_zeros(2, len(fits))
        self._best_loss = torch.full_like(self._stalled, math.inf)
        self.history: list[tuple[Tensor, Tensor, Tensor, Tensor]] = []

    @torch.no_grad()
    def train(self) -> None:
        """Train until every network has stopped."""
        active = torch.arange(len(self.best), device=self.best.device)
        while len(active):
            active = active[self._round(active)]

    @abstractmethod
    def _step(self, active: Tensor, weights: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Move the active networks' `weights` in place.

        Returns:
            For each, its sum of squares, whether it ended an epoch, and whether it gave up.
        """

    def _round(self, active: Tensor) -> Tensor:
        """Train each active network a little, and return whether each goes on."""
        weights = self._weights[active]
        loss, is_epoch, gave_up = self._step(active, weights)
        self._weights[active] = weights
        self._epochs[active] += is_epoch
        monitored = loss = loss / self._residual_counts(self._training, active)
        if self._validation is not None:
            squares = self._sum_of_squares(self._validation, active, weights)
            monitored = squares / self._residual_counts(self._validation, active)
            self._stalled[active] += is_epoch
        self.history.append((active, is_epoch, loss, monitored))
        is_best = is_epoch & (monitored < self._best_loss[active])
        self._best_loss[active] = monitored.where(is_best, self._best_loss[active])
        self.best[active] = weights.where(is_best[:, None], self.best[active])
        self._stalled[active] *= ~is_best
        goes_on = (self._stalled < self._patience) & (self._epochs < self._max_epochs)
        return goes_on[active] & ~gave_up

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


class MarquardtBatch(NetworkBatch):
    """Networks that each take Levenberg-Marquardt steps, with a damping of their own."""

    def __init__(self, fits: Sequence[Prepared], device: str) -> None:
        super().__init__(fits, device)
        self._damping = self.best.new_tensor([fit.network.hparams["damping"] for fit in fits])
        self._mu, self._growth = (torch.full_like(self._damping, k) for k in (0, 2))

    def _step(self, active: Tensor, weights: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        mu = self._mu[active]
        loss, gram, gradient = self._normal_equations(active, weights)
        first = self._damping[active] * gram.diagonal(dim1=1, dim2=2).amax(dim=1)
        searches = Searches(weights, loss, mu.where(mu > 0, first), self._growth[active])
        moved, gave_up = descend_together(
            searches,
            gram,
            gradient,
            lambda some, at: self._sum_of_squares(self._training, active[some], at),
        )
        self._mu[active], self._growth[active] = searches.mu, searches.growth
        return loss, moved | gave_up, gave_up

    def _normal_equations(self, networks: Tensor, weights: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Return the sum of squared residuals, JᵀJ and Jᵀr for each of `networks`."""
        layers, mask = self._layers(weights), self._training.mask[networks]
        values, errors = self._forward(self._training, networks, layers)
        gram = weights.new_empty(*weights.shape, weights.shape[1])
        gradient = torch.empty_like(weights)
        size = max(1, piece_entries(weights) // (errors.shape[1] * weights.shape[1]))
        for some in (slice(start, start + size) for start in range(0, len(weights), size)):
            own = [(weight[some], bias[some]) for weight, bias in layers]
            parts = jacobian_parts(own, [each[some] for each in values], mask[some])
            slopes = Block(parts).transposed()
            gram[some] = grams(slopes)
            gradient[some] = torch.bmm(errors[some, None], slopes.mT)[:, 0]
        return errors.square().sum(dim=1), gram, gradient


class MomentumBatch(NetworkBatch):
    """Networks that train by SGD with momentum, on equally many rows and mini-batches."""

    def __init__(self, fits: Sequence[Prepared], device: str) -> None:
        super().__init__(fits, device)
        self._networks = [cast(MFANN, fit.network) for fit in fits]
        settings = [[n.hparams[k] for k in ("learning_rate", "momentum")] for n in self._networks]
        self._settings, self._velocity = self.best.new_tensor(settings), torch.zeros_like(self.best)

    def _step(self, active: Tensor, weights: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        rows, size = self._training, self._networks[0].hparams["batch_size"]
        shuffles = [self._networks[k].shuffle(rows.x.shape[2]) for k in active.tolist()]
        order = torch.stack(shuffles).to(weights.device).unsqueeze(1)
        x, y = (
            each.gather(2, order.expand_as(each)) for each in (rows.x[active], rows.y[active].mT)
        )
        rate, momentum = self._settings[active].split(1, dim=1)
        layers, velocity = self._layers(weights), self._velocity[active]
        for inputs, targets in zip(x.split(size, dim=2), y.split(size, dim=2), strict=True):
            values = activations(layers, inputs)
            found = gradients(layers, values, (values[-1] - targets) / targets[0].numel())
            gradient = torch.cat([each.flatten(1) for each in found], dim=1)
            velocity.mul_(momentum).addcdiv_(
                gradient, gradient.norm(dim=1, keepdim=True).clamp(min=1)
            )
            weights.addcmul_(velocity, rate, value=-1)
        self._velocity[active] = velocity
        always = torch.ones_like(active, dtype=torch.bool)
        return self._sum_of_squares(rows, active, weights), always, ~always
