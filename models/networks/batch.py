"""Many networks of one shape, trained side by side."""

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

# Entries in one block of Jacobians: what a processor's cache holds, or what keeps a GPU busy.
_CPU_BLOCK, _GPU_BLOCK = 2**18, 2**27


class _Rows(torch.nn.Module):
    """Each network's own rows, padded to one length. `real` is 0 for the padding."""

    x: Tensor
    y: Tensor
    real: Tensor

    def __init__(self, pairs: Sequence[tuple[Tensor, Tensor]]) -> None:
        super().__init__()
        x, y = (pad_sequence(list(each), batch_first=True) for each in zip(*pairs, strict=True))
        real = torch.arange(x.shape[1]) < torch.tensor([len(pair[0]) for pair in pairs])[:, None]
        for name, values in {"x": x.mT.contiguous(), "y": y, "real": real.to(x.dtype)}.items():
            self.register_buffer(name, values)


class NetworkBatch(LightningModule):
    """An epoch is one Levenberg-Marquardt step of each network that has not stopped.

    Attributes:
        best: A row a network, with the weights of its best epoch.
        history: For each epoch, who took part and their training and validation losses.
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
        self._training = _Rows([fit.training for fit in fits])
        held_out = [fit.validation for fit in fits if fit.validation is not None]
        self._validation = _Rows(held_out) if held_out else None
        self._settings = [(f.network.hparams["damping"], f.patience, f.max_epochs) for f in fits]
        self.history: list[tuple[Tensor, Tensor, Tensor]] = []

    def configure_optimizers(self) -> Any:
        return None

    def on_train_start(self) -> None:
        self._damping, self._patience, self._max_epochs = self.weights.new_tensor(self._settings).T
        self._mu, self._stalled = self.weights.new_zeros(2, len(self.weights))
        self._least = torch.full_like(self._mu, math.inf)
        self._active = torch.arange(len(self.weights), device=self.device)

    @torch.no_grad()
    def training_step(self, batch: Any, batch_idx: int) -> None:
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
            lambda some, at: self._squares(self._training, active[some], at),
        )
        self.weights[active], self._mu[active] = weights, mu
        judged = loss = loss / self._counts(self._training, active)
        if self._validation is not None:
            squares = self._squares(self._validation, active, weights)
            judged = squares / self._counts(self._validation, active)
            self._stalled[active] += 1
        self.history.append((active, loss, judged))
        better = active[judged < self._least[active]]
        self._least[active] = self._least[active].fmin(judged)
        self.best[better], self._stalled[better] = self.weights[better], 0
        goes_on = (self._stalled < self._patience) & (len(self.history) < self._max_epochs)
        self._active = active[moved & goes_on[active]]
        self.trainer.should_stop = not len(self._active)

    def _layers(self, weights: Tensor) -> Layers:
        pieces = weights.split([shape.numel() for shape in self._shapes], dim=1)
        shaped = [piece.unflatten(1, s) for piece, s in zip(pieces, self._shapes, strict=True)]
        return list(zip(shaped[::2], shaped[1::2], strict=True))

    def _forward(
        self, rows: _Rows, networks: Tensor, layers: Layers
    ) -> tuple[list[Tensor], Tensor]:
        values = activations(layers, rows.x[networks])
        errors = (values[-1].mT - rows.y[networks]) * rows.real[networks, :, None]
        return values, errors.flatten(1)

    def _squares(self, rows: _Rows, networks: Tensor, weights: Tensor) -> Tensor:
        return self._forward(rows, networks, self._layers(weights))[1].square().sum(dim=1)

    def _counts(self, rows: _Rows, networks: Tensor) -> Tensor:
        return rows.real[networks].sum(dim=1) * rows.y.shape[2]

    def _normal_equations(self, networks: Tensor, weights: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        layers, real = self._layers(weights), self._training.real[networks]
        values, errors = self._forward(self._training, networks, layers)
        gram, gradient = (
            weights.new_empty(*weights.shape, weights.shape[1]),
            torch.empty_like(weights),
        )
        entries = _CPU_BLOCK if weights.is_cpu else _GPU_BLOCK
        size = max(1, entries // (errors.shape[1] * weights.shape[1]))
        for some in (slice(start, start + size) for start in range(0, len(weights), size)):
            own = [(weight[some], bias[some]) for weight, bias in layers]
            slopes = transposed_jacobian(own, [each[some] for each in values], real[some])
            gram[some] = grams(slopes)
            gradient[some] = torch.bmm(errors[some, None], slopes.mT)[:, 0]
        return errors.square().sum(dim=1), gram, gradient
