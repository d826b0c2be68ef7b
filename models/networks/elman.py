"""Elman's recurrent network."""

import math
from collections.abc import Iterator

import torch
from torch import Tensor, nn

from somebus_sim.models.networks.base import Network

_BPTT_STEPS = 8  # back-propagation through time is truncated to this many steps
_SHORTEST_STREAM = 64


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
        return self.output(self.recurrent(x.to(self.dtype))[0])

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

    def _gradients(self, x: Tensor, y: Tensor) -> Iterator[None]:
        x, y = self._streams(x, y)
        state = None
        for inputs, targets in zip(x.split(_BPTT_STEPS), y.split(_BPTT_STEPS), strict=True):
            states, last = self.recurrent(inputs, state)
            state, counted = last.detach(), targets.isfinite()
            if counted.any():
                self.zero_grad()
                self._losses((self.output(states) - targets)[counted]).mean().backward()
                nn.utils.clip_grad_norm_(self.parameters(), 1.0)
                yield

    @torch.no_grad()
    def _jacobian_blocks(self, x: Tensor, y: Tensor) -> Iterator[Tensor]:
        """Yield a block for each time step, by real-time recurrent learning.

        That method carries the derivatives of the state forward in time, along with the state.
        """
        x, y = self._streams(x, y)
        states = self.recurrent(x)[0]
        previous = torch.zeros_like(states[0])
        feedback = self.recurrent.get_parameter("weight_hh_l0")
        one = x.new_ones(x.shape[1], 1)
        width = sum(parameter.numel() for parameter in self.recurrent.parameters())
        slopes = x.new_zeros(*previous.shape, width)
        for inputs, state, targets in zip(x, states, y, strict=True):
            direct = _weight_derivatives([inputs, previous, one, one], self.output.in_features)
            slopes = (1 - state**2)[:, :, None] * (feedback @ slopes + direct)
            last_layer = _weight_derivatives([state, one], self.output.out_features)
            yield torch.cat([self.output.weight @ slopes, last_layer], dim=2)[targets.isfinite()]
            previous = state


def _weight_derivatives(inputs: list[Tensor], units: int) -> Tensor:
    """Return the derivatives of a layer's pre-activations with respect to its own weights.

    `inputs` holds the values that each group of weights multiplies, shape (streams, columns). The
    result has shape (streams, units, weights).
    """
    identity = torch.eye(units, dtype=inputs[0].dtype, device=inputs[0].device)[None, :, :, None]
    return torch.cat([(identity * values[:, None, None]).flatten(2) for values in inputs], dim=2)
