import pytest
import torch
from lightning.pytorch import LightningModule
from torch import nn

from helpers.networks import trained
from somebus_sim import InputError
from somebus_sim.models import LeastSquaresModule, LevenbergMarquardt

GENERATOR = torch.Generator().manual_seed(0)
X = torch.randn(30, 3, dtype=torch.float64, generator=GENERATOR)
Y = torch.randn(30, 2, dtype=torch.float64, generator=GENERATOR)
WEIGHTS = torch.rand(30, dtype=torch.float64, generator=GENERATOR)


class Plane(LeastSquaresModule):
    def __init__(self, weight_decay=0.0):
        super().__init__(weight_decay=weight_decay)
        self.save_hyperparameters()
        self.layer = nn.Linear(3, 2, bias=False, dtype=torch.float64)

    def forward(self, x):
        return self.layer(x)


class ByAutograd(Plane):
    def residuals(self, x, y):
        return y - self(x)


@pytest.mark.parametrize("kind", [Plane, ByAutograd])
@pytest.mark.parametrize("decay", [0.0, 0.3])
@pytest.mark.parametrize("is_weighted", [False, True])
def test_a_plane_with_weight_decay_is_ridge_regression(kind, decay, is_weighted):
    network = kind(decay)
    trained(network, X, Y, *([WEIGHTS] if is_weighted else []), epochs=15)
    weights = WEIGHTS if is_weighted else torch.ones_like(WEIGHTS)
    weighted = X.T * weights
    penalty = decay * Y.shape[1] * weights.sum() * torch.eye(3)
    ridge = torch.linalg.solve(weighted @ X + penalty, weighted @ Y)
    torch.testing.assert_close(network.layer.weight.T, ridge, atol=1e-6, rtol=1e-6)


def test_dropout_and_a_batch_that_is_a_dict_are_refused():
    with pytest.raises(InputError, match="remove the dropout"):
        trained(LeastSquaresModule(nn.Sequential(nn.Dropout(0.1), Plane())), X, Y, epochs=1)
    with pytest.raises(InputError, match=r"a batch must be \(x, y\)"):
        Plane().training_step({"x": X, "y": Y}, 0)


def test_a_checkpoint_gives_the_subclass_back(tmp_path):
    network = Plane(0.1)
    trained(network, X, Y, epochs=2)
    network.trainer.save_checkpoint(tmp_path / "plane.ckpt")
    again = Plane.load_from_checkpoint(tmp_path / "plane.ckpt")
    assert again.hparams["weight_decay"] == 0.1
    torch.testing.assert_close(again(X), network(X))


def test_a_given_module_may_mix_rows_and_give_a_column():
    layers = nn.Sequential(nn.BatchNorm1d(3), nn.Linear(3, 1)).double()
    network = LeastSquaresModule(layers)
    trained(network, X, 2 * X[:, 0] + 1, epochs=15)
    assert network.train().error(X, 2 * X[:, 0] + 1) < 1e-8
    with pytest.raises(InputError, match=r"shape \(30, 1\), but the targets have \(30, 2\)"):
        network.error(X, Y)


@pytest.mark.parametrize("loss", [torch.mean, torch.flatten])
def test_automatic_optimization_is_told_the_fix(loss):
    class Automatic(LightningModule):
        def __init__(self):
            super().__init__()
            self.layer = nn.Linear(3, 2, dtype=torch.float64)

        def training_step(self, batch):
            return loss((self.layer(batch[0]) - batch[1]) ** 2)

        def configure_optimizers(self):
            return LevenbergMarquardt(self.parameters())

    with pytest.raises(InputError, match=r"LeastSquaresModule.*automatic_optimization = False"):
        trained(Automatic(), X, Y, epochs=1)


def test_another_optimizer_is_refused():
    class ByAdam(Plane):
        def configure_optimizers(self):
            return torch.optim.Adam(self.parameters())

    with pytest.raises(InputError, match="only with LevenbergMarquardt"):
        trained(ByAdam(), X, Y, epochs=1)
