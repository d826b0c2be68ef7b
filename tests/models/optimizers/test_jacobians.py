"""The Jacobian of a module, from the rules for its layers or else row by row."""

import pytest
import torch
from torch import nn

from helpers.devices import DEVICES
from somebus_sim.models import (
    module_jacobian,
)
from somebus_sim.models.optimizers.jacobians import blocks, modules


class Tangled(nn.Module):
    """Uses one layer twice, one weight outside its layer, and one parameter in no layer."""

    def __init__(self):
        super().__init__()
        self.twice = nn.Linear(4, 4)
        self.last = nn.Linear(4, 1)
        self.gain = nn.Parameter(torch.ones(4))

    def forward(self, x):
        return self.last(self.twice(self.twice(x).tanh()) * self.gain) + x @ self.last.weight.T


class Reversed(nn.Linear):
    def forward(self, x):
        return super().forward(x.flip(0)).flip(0).sin()


class Reader(nn.GRU):
    def forward(self, x):
        return super().forward(x)[0][:, -1]


# name: layers, the shape of a row, and whether the rules for layers cover them all
MODULES = {
    "dense": (
        lambda: [
            nn.Linear(4, 5),
            nn.ReLU(inplace=True),
            nn.LayerNorm(5),
            nn.Linear(5, 2, bias=False),
        ],
        (4,),
        True,
    ),
    "by position": (
        lambda: [nn.Linear(3, 4), nn.SiLU(inplace=True), nn.LayerNorm((2, 4))],
        (2, 3),
        True,
    ),
    "1d": (
        lambda: [nn.Conv1d(2, 3, 2, stride=2, padding=1), nn.GELU(), nn.Flatten(), nn.Linear(9, 2)],
        (2, 5),
        True,
    ),
    "2d": (
        lambda: [nn.Conv2d(2, 2, (2, 3), dilation=(2, 1), padding=(0, 1)), nn.Tanh()],
        (2, 4, 3),
        True,
    ),
    "grouped": (lambda: [nn.Conv1d(2, 2, 3, groups=2), nn.PReLU(), nn.Linear(3, 1)], (2, 5), False),
    "tangled": (lambda: [Tangled()], (4,), False),
    "reordered rows": (lambda: [Reversed(4, 2)], (4,), False),
    "recurrent": (lambda: [Reader(2, 3, batch_first=True), nn.Linear(3, 1)], (4, 2), False),
}


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("name", MODULES)
def test_the_jacobian_of_any_module(name, device, monkeypatch):
    layers, shape, is_covered = MODULES[name]
    monkeypatch.setattr(blocks, "_CPU_ENTRIES", 40)
    if is_covered:
        monkeypatch.delattr(modules, "_by_rows")
    torch.manual_seed(0)
    module = nn.Sequential(*layers()).to(device).double()
    x = torch.randn(23, *shape).to(device).double()
    [*module.parameters()][1].requires_grad_(name != "dense")
    trained = [each for each in module.parameters() if each.requires_grad]
    rows = [torch.autograd.grad(y, trained, retain_graph=True) for y in module(x).reshape(-1)]
    expected = torch.stack([torch.cat([each.reshape(-1) for each in row]) for row in rows])
    torch.testing.assert_close(torch.cat([*module_jacobian(module, x)]), expected)
