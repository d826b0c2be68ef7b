"""The recurrent network of J. L. Elman, "Finding structure in time" (1990)."""

import itertools
import math
from collections.abc import Iterator

import torch
from torch import Tensor, nn

from somebus_sim.models.neural.modules.network import Network
from somebus_sim.models.optimizers.problems.problem import JacobianFunction
from somebus_sim.support.errors import InputError

# Back-propagation through time is truncated to this many steps.
_BPTT_STEPS = 8
# Each stream starts from a zero state. In one of at least so many rows, that start matters little.
_SHORTEST_STREAM = 64
# Beyond so many weights, carrying every derivative forward in time is slower than autograd.
_MAX_WEIGHTS_FOR_RTRL = 10_000
# The longest sequence for one call of a recurrent layer. cuDNN refuses a longer one.
_MAX_TIME_STEPS = 65_535
# Initial weights are at most this over the root of their number of inputs. So small a feedback
# lets the state forget, and keeps the gradients from exploding.
_INITIAL_SIZE = 0.5


class Elman(Network):
    """Elman's recurrent network: one recurrent tanh layer and a linear output layer.

    The rows of a batch form one sequence, in order. A row whose target is NaN updates the hidden
    state but adds nothing to the loss.

    For speed, training cuts the sequence into at most `batch_size` / 8 pieces, called streams,
    which run in parallel and each start from a zero state. SGD and Adam use truncated
    back-propagation through time: they take a step after every eight rows of the streams, and carry
    the state on.

    The arguments are those of `MFANN`, except that `hidden_units` is a single width.
    """

    _allows_missing_targets = True

    def __init__(
        self,
        inputs: int,
        hidden_units: int = 16,
        outputs: int = 1,
        *,
        optimizer: str = "adam",
        loss: str = "squared",
        damping: float = 1e-3,
        learning_rate: float = 0.01,
        momentum: float = 0.2,
        batch_size: int = 256,
        seed: int | None = None,
        dtype: str = "float64",
    ) -> None:
        shape = {"inputs": int(inputs), "hidden_units": int(hidden_units), "outputs": int(outputs)}
        super().__init__(
            shape, optimizer, loss, damping, learning_rate, momentum, batch_size, seed, dtype
        )
        # Torch's own initialization would draw from the global generator.
        recurrent = nn.RNN(shape["inputs"], shape["hidden_units"], device="meta")
        self.recurrent = recurrent.to_empty(device="cpu")
        self.output = nn.utils.skip_init(nn.Linear, shape["hidden_units"], shape["outputs"])
        for parameter in self.parameters():
            bound = _INITIAL_SIZE / math.sqrt(parameter.shape[-1])
            nn.init.uniform_(parameter, -bound, bound, generator=self._generator)
        self.to(getattr(torch, self.hparams["dtype"]))

    def forward(self, x: Tensor) -> Tensor:
        """Return predictions of shape (rows, outputs) for a sequence of shape (rows, inputs)."""
        return self.output(self._states(x.to(self.dtype)))

    def residuals(self, x: Tensor, y: Tensor) -> Tensor:
        """Return the predictions minus the finite targets, as one vector.

        The sequence is cut into streams as in training, and the order is by time step, then stream.
        """
        targets = self._target_streams(y)
        return (self(self._streams(x)) - targets)[targets.isfinite()]

    def on_fit_start(self) -> None:
        """Refuse several processes, because each would get only every other row of the sequence."""
        super().on_fit_start()
        if self.trainer.world_size > 1:
            raise InputError("distributed training would break up Elman's sequence; use one device")

    def _states(self, x: Tensor) -> Tensor:
        """Return the hidden state after each time step.

        A long sequence runs in pieces. Each starts from the last state of the one before, with its
        graph, so the states and their gradients are those of one call.
        """
        pieces = []
        last_state = None
        for inputs in x.split(_MAX_TIME_STEPS):
            states, last_state = self.recurrent(inputs, last_state)
            pieces.append(states)
        return torch.cat(pieces)

    def _streams(self, values: Tensor, padding: float = 0) -> Tensor:
        """Cut rows into streams, to shape (time, streams, columns). The last stream is padded."""
        rows = len(values)
        streams = min(self.hparams["batch_size"] // _BPTT_STEPS, rows // _SHORTEST_STREAM)
        streams = max(streams, 1)
        missing_rows = -rows % streams
        table = values.to(self.dtype).reshape(rows, -1)
        padded = nn.functional.pad(table, (0, 0, 0, missing_rows), value=padding)
        return padded.unflatten(0, (streams, -1)).transpose(0, 1)

    def _target_streams(self, y: Tensor) -> Tensor:
        return self._streams(y, padding=math.nan)

    def _weight_streams(self, y: Tensor, weights: Tensor | None) -> Tensor:
        """Return a weight for each target of the streams, which is 0 where there is none."""
        target_weights = y.isfinite().to(self.dtype).reshape(len(y), -1)
        if weights is not None:
            target_weights = target_weights * weights.reshape(-1, 1)
        return self._streams(target_weights)

    def _has_closed_forms(self) -> bool:
        # The recurrent layer has two weights and two biases, and the output layer one of each.
        return self._is_unchanged(Elman, [self.recurrent, self.output], tensors=6)

    def _training_residuals(self, x: Tensor, y: Tensor) -> Tensor:
        if self._overrides("residuals", Elman):
            return self._checked_residuals(x, y)
        # Leaving out the rows without a target would make a GPU wait, so they get no weight.
        targets = self._target_streams(y).nan_to_num(0, 0, 0)
        return (self(self._streams(x)) - targets).reshape(-1)

    def _residual_weights(self, x: Tensor, y: Tensor, weights: Tensor | None) -> Tensor | None:
        if not self._overrides("residuals", Elman):
            return self._weight_streams(y, weights).reshape(-1)
        if weights is None:
            return None
        has_target = self._target_streams(y).isfinite()
        residual_weights = self._weight_streams(y, weights)[has_target]
        if len(residual_weights) != len(self._checked_residuals(x, y)):
            raise InputError("to weigh the rows, `residuals` must give one value for each target")
        return residual_weights

    def _mini_batch_gradients(self, x: Tensor, y: Tensor, weights: Tensor | None) -> Iterator[None]:
        if self._has_closed_forms():
            return self._gradients_through_time(x, y, weights)
        return self._gradients_of_subclass(x, y, weights)

    def _gradients_through_time(
        self, x: Tensor, y: Tensor, weights: Tensor | None
    ) -> Iterator[None]:
        """Take a few time steps of all streams as a mini-batch, and carry the state to the next."""
        mini_batches = zip(
            self._streams(x).split(_BPTT_STEPS),
            self._target_streams(y).split(_BPTT_STEPS),
            self._weight_streams(y, weights).split(_BPTT_STEPS),
            strict=True,
        )
        state = None
        for inputs, targets, target_weights in mini_batches:
            states, last_state = self.recurrent(inputs, state)
            state = last_state.detach()
            if target_weights.any():
                self._backpropagate(self._mean_loss(self.output(states) - targets, target_weights))
                yield

    def _gradients_of_subclass(
        self, x: Tensor, y: Tensor, weights: Tensor | None
    ) -> Iterator[None]:
        """Start each mini-batch from a zero state, because a subclass's `forward` takes none."""
        size = self.hparams["batch_size"]
        for start in range(0, len(x), size):
            rows = slice(start, start + size)
            if y[rows].isfinite().any():
                row_weights = None if weights is None else weights[rows]
                self._backpropagate(self.weighted_error(x[rows], y[rows], row_weights))
                yield

    def _jacobian_function(self, x: Tensor, y: Tensor) -> JacobianFunction | None:
        weight_count = sum(parameter.numel() for parameter in self.parameters())
        if weight_count > _MAX_WEIGHTS_FOR_RTRL or not self._has_closed_forms():
            return None
        return lambda: self._jacobian_blocks(x)

    @torch.no_grad()
    def _jacobian_blocks(self, x: Tensor) -> Iterator[Tensor]:
        """Yield the Jacobian's rows for each time step, by real-time recurrent learning (RTRL).

        That method, of Williams and Zipser (1989), carries the derivatives of the state forward in
        time, along with the state.
        """
        x = self._streams(x)
        states = self._states(x)
        _, streams, units = states.shape
        feedback = self.recurrent.get_parameter("weight_hh_l0")
        bias_input = x.new_ones(streams, 1)
        recurrent_weights = sum(parameter.numel() for parameter in self.recurrent.parameters())
        sizes = [parameter.numel() for parameter in self.parameters()]
        is_trainable = [parameter.requires_grad for parameter in self.parameters()]

        previous_state = torch.zeros_like(states[0])
        state_derivatives = x.new_zeros(streams, units, recurrent_weights)
        for inputs, state in zip(x, states, strict=True):
            # A weight acts on the state directly, and through the state before.
            direct = _direct_derivatives([inputs, previous_state, bias_input, bias_input], units)
            tanh_slopes = 1 - state**2
            state_derivatives = tanh_slopes[:, :, None] * (feedback @ state_derivatives + direct)
            previous_state = state

            by_recurrent_layer = self.output.weight @ state_derivatives
            by_output_layer = _direct_derivatives([state, bias_input], self.output.out_features)
            block = torch.cat([by_recurrent_layer, by_output_layer], dim=2).flatten(0, 1)
            if not all(is_trainable):
                columns = itertools.compress(block.split(sizes, dim=1), is_trainable)
                block = torch.cat(list(columns), dim=1)
            yield block


def _direct_derivatives(inputs: list[Tensor], units: int) -> Tensor:
    """Return the derivatives of a layer's weighted sums by its own weights.

    `inputs` holds the values that each tensor of weights multiplies, shape (streams, columns). The
    result has shape (streams, units, weights). A unit's sum depends only on that unit's weights.
    """
    identity = torch.eye(units, dtype=inputs[0].dtype, device=inputs[0].device)
    derivatives = []
    for values in inputs:
        by_unit_and_column = identity[None, :, :, None] * values[:, None, None, :]
        derivatives.append(by_unit_and_column.flatten(2))
    return torch.cat(derivatives, dim=2)
