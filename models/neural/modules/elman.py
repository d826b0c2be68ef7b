"""Elman's recurrent network."""

import itertools
import math
from collections.abc import Iterator

import torch
from torch import Tensor, nn

from somebus_sim.models.neural.modules.base import Network
from somebus_sim.models.optimizers.problems.problem import JacobianFunction
from somebus_sim.support.errors import InputError

_BPTT_STEPS = 8  # back-propagation through time is truncated to this many steps
_SHORTEST_STREAM = 64
_MOST_FORWARD_WEIGHTS = 10_000  # beyond this, carrying every derivative forward is too slow
_MOST_TIME_STEPS = 65_535  # in one call of a recurrent layer; cuDNN refuses a longer sequence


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
        inputs, units, outputs = shape.values()
        self.recurrent = nn.RNN(inputs, units, device="meta").to_empty(device="cpu")
        self.output = nn.utils.skip_init(nn.Linear, units, outputs)
        for parameter in self.parameters():
            bound = 0.5 / math.sqrt(parameter.shape[-1])
            nn.init.uniform_(parameter, -bound, bound, generator=self._generator)
        self.to(getattr(torch, self.hparams["dtype"]))

    def forward(self, x: Tensor) -> Tensor:
        """Return predictions of shape (rows, outputs) for a sequence of shape (rows, inputs)."""
        return self.output(self._states(x.to(self.dtype)))

    def _states(self, x: Tensor) -> Tensor:
        """Return the hidden state after each time step.

        A long sequence runs in pieces. Each starts from the last state of the one before, with its
        graph, so the states and their gradients are those of one call.
        """
        pieces = []
        last_state = None
        for inputs in x.split(_MOST_TIME_STEPS):
            states, last_state = self.recurrent(inputs, last_state)
            pieces.append(states)
        return torch.cat(pieces)

    def _streams(self, x: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
        """Cut the inputs and targets into streams, each with shape (time, streams, columns)."""
        count = max(1, min(self.hparams["batch_size"] // _BPTT_STEPS, len(x) // _SHORTEST_STREAM))
        padding = (0, 0, 0, -len(x) % count)
        x = nn.functional.pad(x.to(self.dtype), padding)
        y = nn.functional.pad(y.to(self.dtype).reshape(len(y), -1), padding, value=math.nan)
        x, y = (each.unflatten(0, (count, -1)).transpose(0, 1) for each in (x, y))
        return x, y

    def residuals(self, x: Tensor, y: Tensor) -> Tensor:
        """Return the predictions minus the finite targets, as one vector.

        The sequence is cut into streams as in training, and the order is by time step, then stream.
        """
        x, y = self._streams(x, y)
        return (self(x) - y)[y.isfinite()]

    def on_fit_start(self) -> None:
        """Refuse several processes, because each would get only every other row of the sequence."""
        super().on_fit_start()
        if self.trainer.world_size > 1:
            raise InputError("distributed training would break up Elman's sequence; use one device")

    def _has_closed_forms(self) -> bool:
        return self._is_unchanged(Elman, [self.recurrent, self.output], 6)

    def _entries(self, x: Tensor, y: Tensor) -> Tensor:
        if self._overrides("residuals", Elman):
            return self._checked_residuals(x, y)
        x, y = self._streams(x, y)  # leaving rows out would make a GPU wait, so they get no weight
        return (self(x) - y.nan_to_num(0, 0, 0)).reshape(-1)

    def _entry_weights(self, x: Tensor, y: Tensor, weights: Tensor | None) -> Tensor | None:
        if not self._overrides("residuals", Elman):
            return self._stream_weights(x, y, weights).reshape(-1)
        if weights is None:
            return None
        shares = self._stream_weights(x, y, weights)[self._streams(x, y)[1].isfinite()]
        if len(shares) != len(self._entries(x, y)):
            raise InputError("to weigh the rows, `residuals` must give one value for each target")
        return shares

    def _stream_weights(self, x: Tensor, y: Tensor, weights: Tensor | None) -> Tensor:
        """Return a weight for each target of the streams, which is 0 where there is none."""
        shares = y.isfinite().to(self.dtype).reshape(len(y), -1)
        shares = shares if weights is None else shares * weights.reshape(-1, 1)
        return self._streams(x[:, :0], shares)[1].nan_to_num(0)

    def _gradients(self, x: Tensor, y: Tensor, weights: Tensor | None) -> Iterator[None]:
        if not self._has_closed_forms():  # `forward` takes no state, so each piece starts afresh
            size = self.hparams["batch_size"]
            for rows in (slice(start, start + size) for start in range(0, len(x), size)):
                if y[rows].isfinite().any():
                    own = None if weights is None else weights[rows]
                    self._backpropagate(self.weighted_error(x[rows], y[rows], own))
                    yield
            return
        shares, state = self._stream_weights(x, y, weights), None
        pieces = (each.split(_BPTT_STEPS) for each in (*self._streams(x, y), shares))
        for inputs, targets, own in zip(*pieces, strict=True):
            states, last = self.recurrent(inputs, state)
            state = last.detach()
            if own.any():
                self._backpropagate(self._mean_loss(self.output(states) - targets, own))
                yield

    def _jacobian_function(self, x: Tensor, y: Tensor) -> JacobianFunction | None:
        is_small = sum(each.numel() for each in self.parameters()) <= _MOST_FORWARD_WEIGHTS
        if not (is_small and self._has_closed_forms()):
            return None
        return lambda: self._jacobian_blocks(x, y)

    @torch.no_grad()
    def _jacobian_blocks(self, x: Tensor, y: Tensor) -> Iterator[Tensor]:
        """Yield a block for each time step, by real-time recurrent learning.

        That method carries the derivatives of the state forward in time, along with the state.
        """
        x, y = self._streams(x, y)
        states = self._states(x)
        previous = torch.zeros_like(states[0])
        feedback = self.recurrent.get_parameter("weight_hh_l0")
        one = x.new_ones(x.shape[1], 1)
        width = sum(parameter.numel() for parameter in self.recurrent.parameters())
        slopes = x.new_zeros(*previous.shape, width)
        sizes = [each.numel() for each in self.parameters()]
        is_trained = [each.requires_grad for each in self.parameters()]
        for inputs, state in zip(x, states, strict=True):
            direct = _weight_derivatives([inputs, previous, one, one], self.output.in_features)
            slopes = (1 - state**2)[:, :, None] * (feedback @ slopes + direct)
            last_layer = _weight_derivatives([state, one], self.output.out_features)
            block = torch.cat([self.output.weight @ slopes, last_layer], dim=2).flatten(0, 1)
            if not all(is_trained):
                block = torch.cat(
                    [*itertools.compress(block.split(sizes, dim=1), is_trained)], dim=1
                )
            yield block
            previous = state


def _weight_derivatives(inputs: list[Tensor], units: int) -> Tensor:
    """Return the derivatives of a layer's pre-activations with respect to its own weights.

    `inputs` holds the values that each group of weights multiplies, shape (streams, columns). The
    result has shape (streams, units, weights).
    """
    identity = torch.eye(units, dtype=inputs[0].dtype, device=inputs[0].device)[None, :, :, None]
    return torch.cat([(identity * values[:, None, None]).flatten(2) for values in inputs], dim=2)
