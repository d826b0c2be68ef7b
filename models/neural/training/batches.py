"""Train many networks of the same shape at once, with batched tensor operations.

Each network's weights are one row of a matrix. A round trains all networks that have not stopped
yet, which are called active.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import NamedTuple, cast

import torch
from torch import Tensor
from torch.nn.utils import parameters_to_vector, vector_to_parameters
from torch.nn.utils.rnn import pad_sequence

from somebus_sim.models.neural.modules.mfann import MFANN
from somebus_sim.models.neural.modules.network import MAX_GRADIENT_NORM
from somebus_sim.models.neural.modules.sigmoid_layers import (
    Layers,
    backward_pass,
    forward_pass,
    jacobian_block,
)
from somebus_sim.models.neural.training.task import Batch, TrainingTask
from somebus_sim.models.optimizers.jacobians.blocks import piece_entries
from somebus_sim.models.optimizers.step import BatchDescent, Damping
from somebus_sim.models.optimizers.systems.linear_algebra import batched_grams


class _PaddedRows:
    """The data of every network, padded to the same number of rows.

    Attributes:
        x: The inputs, shape (networks, inputs, rows).
        y: The targets, shape (networks, rows, outputs).
        mask: 1 for a real row and 0 for padding, shape (networks, rows).
        residual_counts: The number of real targets of each network.
    """

    def __init__(self, batches: Sequence[Batch], device: str) -> None:
        x = pad_sequence([inputs for inputs, _ in batches], batch_first=True)
        y = pad_sequence([targets for _, targets in batches], batch_first=True)
        row_counts = torch.tensor([len(inputs) for inputs, _ in batches])
        is_real = torch.arange(x.shape[1]) < row_counts[:, None]
        self.x = x.mT.contiguous().to(device)
        self.y = y.to(device)
        self.mask = is_real.to(self.x)
        self.residual_counts = self.mask.sum(dim=1) * y.shape[2]


class _Update(NamedTuple):
    """What a round did to each active network.

    Attributes:
        weights: The new weights.
        sum_of_squares: The training loss with those weights, before it is divided by the rows.
        ended_epoch: False if the network is still searching for its step, as it may on a GPU.
        gave_up: Whether the optimizer can find no further step.
    """

    weights: Tensor
    sum_of_squares: Tensor
    ended_epoch: Tensor
    gave_up: Tensor


class _Round(NamedTuple):
    """The record of a round. Without validation rows, the monitored loss is the training loss."""

    networks: Tensor
    ended_epoch: Tensor
    training_loss: Tensor
    monitored_loss: Tensor


class NetworkBatch(ABC):
    """Networks that train together, each with its own data and the early stopping of `KeepBest`.

    Attributes:
        rounds: The record of each round so far.
    """

    def __init__(self, tasks: Sequence[TrainingTask], device: str) -> None:
        self._networks = [cast(MFANN, task.network) for task in tasks]
        self._shapes = [parameter.shape for parameter in self._networks[0].parameters()]
        vectors = [parameters_to_vector(network.parameters()) for network in self._networks]
        self._weights = torch.stack(vectors).detach().to(device)

        self._training = _PaddedRows([task.training for task in tasks], device)
        held_out = [task.validation for task in tasks if task.validation is not None]
        self._validation = _PaddedRows(held_out, device) if held_out else None

        self._patience = self._weights.new_tensor([task.patience for task in tasks])
        self._max_epochs = self._weights.new_tensor([task.max_epochs for task in tasks])
        self._epochs = self._weights.new_zeros(len(tasks))
        self._epochs_since_best = self._weights.new_zeros(len(tasks))
        self._best_loss = self._weights.new_full((len(tasks),), math.inf)
        self._best_weights = self._weights.clone()
        self.rounds: list[_Round] = []

    @torch.no_grad()
    def train(self) -> None:
        """Train until every network has stopped."""
        active = torch.arange(len(self._networks), device=self._weights.device)
        while len(active):
            goes_on = self._train_one_round(active)
            active = active[goes_on]

    def restore_best(self) -> None:
        """Give each network the weights of its best epoch."""
        for network, weights in zip(self._networks, self._best_weights.cpu(), strict=True):
            vector_to_parameters(weights.clone(), network.eval().parameters())

    def loss_curves(self) -> list[tuple[list[float], list[float]]]:
        """Return each network's training losses and validation losses, one for each epoch."""
        every = _Round(*(torch.cat(field).cpu() for field in zip(*self.rounds, strict=True)))
        epochs = _Round(*(field[every.ended_epoch] for field in every))
        by_network = epochs.networks.argsort(stable=True)
        curves = []
        for own in by_network.split(epochs.networks.bincount().tolist()):
            training = epochs.training_loss[own].tolist()
            validation = [] if self._validation is None else epochs.monitored_loss[own].tolist()
            curves.append((training, validation))
        return curves

    @abstractmethod
    def _update(self, active: Tensor, weights: Tensor) -> _Update:
        """Train the networks with the indices `active`, whose `weights` may be changed in place."""

    def _train_one_round(self, active: Tensor) -> Tensor:
        """Train each active network for up to one epoch, and return whether each goes on."""
        weights, sum_of_squares, ended_epoch, gave_up = self._update(active, self._weights[active])
        self._weights[active] = weights
        self._epochs[active] += ended_epoch

        training_loss = sum_of_squares / self._training.residual_counts[active]
        monitored_loss = training_loss
        if self._validation is not None:
            validation_squares = self._sum_of_squares(self._validation, active, weights)
            monitored_loss = validation_squares / self._validation.residual_counts[active]
            self._epochs_since_best[active] += ended_epoch
        self.rounds.append(_Round(active, ended_epoch, training_loss, monitored_loss))

        is_best = ended_epoch & (monitored_loss < self._best_loss[active])
        self._best_loss[active] = monitored_loss.where(is_best, self._best_loss[active])
        self._best_weights[active] = weights.where(is_best[:, None], self._best_weights[active])
        self._epochs_since_best[active] = self._epochs_since_best[active].masked_fill(is_best, 0)

        has_patience = self._epochs_since_best[active] < self._patience[active]
        has_epochs_left = self._epochs[active] < self._max_epochs[active]
        return has_patience & has_epochs_left & ~gave_up

    def _hyperparameter(self, name: str) -> Tensor:
        """Return one setting of every network."""
        return self._weights.new_tensor([network.hparams[name] for network in self._networks])

    def _layers(self, weights: Tensor) -> Layers:
        """Return views of the rows of `weights` as each layer's weights and biases."""
        pieces = weights.split([shape.numel() for shape in self._shapes], dim=1)
        tensors = []
        for piece, shape in zip(pieces, self._shapes, strict=True):
            tensors.append(piece.unflatten(1, shape))
        return list(zip(tensors[::2], tensors[1::2], strict=True))

    def _forward(
        self, rows: _PaddedRows, networks: Tensor, layers: Layers
    ) -> tuple[list[Tensor], Tensor]:
        """Return the activations of some networks, and their residuals, which are 0 for padding."""
        activations = forward_pass(layers, rows.x[networks])
        residuals = (activations[-1].mT - rows.y[networks]) * rows.mask[networks, :, None]
        return activations, residuals.flatten(1)

    def _sum_of_squares(self, rows: _PaddedRows, networks: Tensor, weights: Tensor) -> Tensor:
        _, residuals = self._forward(rows, networks, self._layers(weights))
        return residuals.square().sum(dim=1)


class MarquardtBatch(NetworkBatch):
    """Networks that each take Levenberg-Marquardt steps, with a damping of their own."""

    def __init__(self, tasks: Sequence[TrainingTask], device: str) -> None:
        super().__init__(tasks, device)
        self._relative_damping = self._hyperparameter("damping")
        # The first round sets it, since the first damping depends on the curvature.
        self._damping: Damping | None = None

    def _update(self, active: Tensor, weights: Tensor) -> _Update:
        loss, gram, gradient = self._normal_equations(active, weights)
        if self._damping is None:
            largest_curvature = gram.diagonal(dim1=1, dim2=2).amax(dim=1)
            self._damping = Damping.starting_at(self._relative_damping * largest_curvature)

        def sum_of_squares(chosen: Tensor, trial_weights: Tensor) -> Tensor:
            return self._sum_of_squares(self._training, active[chosen], trial_weights)

        damping = Damping(*(field[active] for field in self._damping))
        found = BatchDescent(weights, gram, gradient, sum_of_squares).search(loss, damping)
        for field, new_values in zip(self._damping, found.damping, strict=True):
            field[active] = new_values

        ended_epoch = ~found.is_searching
        return _Update(found.values, found.loss, ended_epoch, ended_epoch & ~found.is_accepted)

    def _normal_equations(self, networks: Tensor, weights: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Return the sum of squared residuals, JᵀJ and Jᵀr for each of `networks`."""
        count, parameters = weights.shape
        layers = self._layers(weights)
        mask = self._training.mask[networks]
        activations, residuals = self._forward(self._training, networks, layers)
        gram = weights.new_empty(count, parameters, parameters)
        gradient = weights.new_empty(count, parameters)

        # Form the Jacobians of only as many networks at once as suit the device.
        jacobian_entries = residuals.shape[1] * parameters
        group_size = max(1, piece_entries(weights) // jacobian_entries)
        for start in range(0, count, group_size):
            group = slice(start, start + group_size)
            own_layers = [(weight[group], bias[group]) for weight, bias in layers]
            own_activations = [values[group] for values in activations]
            transposed = jacobian_block(own_layers, own_activations, mask[group]).transposed()
            gram[group] = batched_grams(transposed)
            gradient[group] = torch.bmm(residuals[group, None], transposed.mT)[:, 0]
        return residuals.square().sum(dim=1), gram, gradient


class MomentumBatch(NetworkBatch):
    """Networks that train by SGD with momentum, on equally many rows and mini-batches."""

    def __init__(self, tasks: Sequence[TrainingTask], device: str) -> None:
        super().__init__(tasks, device)
        self._batch_size = self._networks[0].hparams["batch_size"]
        self._learning_rate = self._hyperparameter("learning_rate")
        self._momentum = self._hyperparameter("momentum")
        self._velocity = torch.zeros_like(self._weights)

    def _update(self, active: Tensor, weights: Tensor) -> _Update:
        learning_rate = self._learning_rate[active, None]
        momentum = self._momentum[active, None]
        velocity = self._velocity[active]
        layers = self._layers(weights)  # views, so they follow the changes of `weights`
        for inputs, targets in self._mini_batches(active):
            activations = forward_pass(layers, inputs)
            sensitivities = (activations[-1] - targets) / targets[0].numel()
            gradients = backward_pass(layers, activations, sensitivities)
            gradient = torch.cat([each.flatten(1) for each in gradients], dim=1)
            excess = (gradient.norm(dim=1, keepdim=True) / MAX_GRADIENT_NORM).clamp_(min=1)
            velocity.mul_(momentum).addcdiv_(gradient, excess)
            weights.addcmul_(velocity, learning_rate, value=-1)
        self._velocity[active] = velocity

        return _Update(
            weights,
            self._sum_of_squares(self._training, active, weights),
            ended_epoch=torch.ones_like(active, dtype=torch.bool),
            gave_up=torch.zeros_like(active, dtype=torch.bool),
        )

    def _mini_batches(self, active: Tensor) -> Iterator[tuple[Tensor, Tensor]]:
        """Return an epoch's inputs and targets, in the order that each network would draw alone."""
        x = self._training.x[active]
        y = self._training.y[active].mT
        shuffles = [self._networks[index].shuffle(x.shape[2]) for index in active.tolist()]
        order = torch.stack(shuffles).to(x.device).unsqueeze(1)
        inputs = x.gather(2, order.expand_as(x)).split(self._batch_size, dim=2)
        targets = y.gather(2, order.expand_as(y)).split(self._batch_size, dim=2)
        return zip(inputs, targets, strict=True)
