"""Elman's recurrent network."""

import math
from collections.abc import Iterator

import torch
from torch import Tensor, nn

from somebus_sim.models.networks.base import Network

_STEPS_BACK = 8  # how far a gradient is carried back in time
_SHORTEST_STREAM = 64


class Elman(Network):
    """A tanh recurrent layer and a linear output. The rows of `x` are one sequence, in order.

    Training cuts the sequence into up to `batch_size` / 8 streams that run side by side, each
    from a zero state. Gradient descent takes a step every eight rows of them and carries the state
    on. A row whose target is NaN moves the state but has no error. The arguments are `MFANN`'s.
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
            reach = 0.5 / math.sqrt(parameter.shape[-1])
            nn.init.uniform_(parameter, -reach, reach, generator=self._generator)
        self.to(getattr(torch, self.hparams["dtype"]))

    def forward(self, x: Tensor) -> Tensor:
        return self.output(self.recurrent(x.to(self.dtype))[0])

    def _streams(self, x: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
        """Inputs and targets by time, stream and column."""
        count = max(1, min(self.hparams["batch_size"] // _STEPS_BACK, len(x) // _SHORTEST_STREAM))
        padding = (0, 0, 0, -len(x) % count)
        x = nn.functional.pad(x.to(self.dtype), padding)
        y = nn.functional.pad(y.to(self.dtype).reshape(len(y), -1), padding, value=math.nan)
        x, y = (each.unflatten(0, (count, -1)).transpose(0, 1) for each in (x, y))
        return x, y

    def residuals(self, x: Tensor, y: Tensor) -> Tensor:
        x, y = self._streams(x, y)
        return (self(x) - y)[y.isfinite()]

    def _residual_count(self, y: Tensor) -> int:
        return int(y.isfinite().sum())

    def _gradients(self, x: Tensor, y: Tensor) -> Iterator[None]:
        x, y = self._streams(x, y)
        state = None
        for inputs, targets in zip(x.split(_STEPS_BACK), y.split(_STEPS_BACK), strict=True):
            states, last = self.recurrent(inputs, state)
            state, counted = last.detach(), targets.isfinite()
            if counted.any():
                self.zero_grad()
                self._losses((self.output(states) - targets)[counted]).mean().backward()
                nn.utils.clip_grad_norm_(self.parameters(), 1.0)
                yield

    @torch.no_grad()
    def _jacobian_blocks(self, x: Tensor, y: Tensor) -> Iterator[Tensor]:
        """Real-time recurrent learning: the state's derivatives travel forward with the state."""
        x, y = self._streams(x, y)
        states = self.recurrent(x)[0]
        previous = torch.zeros_like(states[0])
        feedback = self.recurrent.get_parameter("weight_hh_l0")
        one = x.new_ones(x.shape[1], 1)
        width = sum(parameter.numel() for parameter in self.recurrent.parameters())
        slopes = x.new_zeros(*previous.shape, width)
        for inputs, state, targets in zip(x, states, y, strict=True):
            direct = _own_weights([inputs, previous, one, one], self.output.in_features)
            slopes = (1 - state**2)[:, :, None] * (feedback @ slopes + direct)
            last_layer = _own_weights([state, one], self.output.out_features)
            yield torch.cat([self.output.weight @ slopes, last_layer], dim=2)[targets.isfinite()]
            previous = state


def _own_weights(carried: list[Tensor], units: int) -> Tensor:
    """By stream and unit, the derivatives of a layer's sums by weights that carry these values."""
    identity = torch.eye(units, dtype=carried[0].dtype, device=carried[0].device)[None, :, :, None]
    return torch.cat([(identity * values[:, None, None]).flatten(2) for values in carried], dim=2)
