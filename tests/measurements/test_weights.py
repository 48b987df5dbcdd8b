"""A stored network is the one that was trained."""

import numpy as np
import pytest
import torch
from torch import nn

from helpers import images, quickly
from pcbias import Data, Grid, InputError, Results, Sweep
from pcbias._data.standardise import standardise

TOY = images(30, (1, 8, 8))
DATA = Data((TOY.x_train[:, 0], TOY.y_train), test=(TOY.x_test[:, 0], TOY.y_test))


class Mine(nn.Module):
    def __init__(self, classes):
        super().__init__()
        self.projection = torch.randn(64, 6)  # Not in the state_dict.
        self.norm, self.head = nn.BatchNorm1d(6), nn.Linear(6, classes)

    def forward(self, x):
        return self.head(self.norm(x.flatten(1) @ self.projection))


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    small = {"width": 5, "bias": True, "filter_scale": 1 / 16, "epochs": 2, "batch_size": 10}
    grid = Grid(dataset=DATA, model=["linear", "mlp", "stvgg", Mine], lr=0.02, members=4, **small)
    store = tmp_path_factory.mktemp("weights")
    return store, quickly(Sweep("s", quick=grid, measure="weights"), store)


@pytest.mark.parametrize("model", ["linear", "mlp", "stvgg", Mine])
def test_it_has_the_loss_that_was_recorded_last(trained, model):
    store, of_run = trained
    row = of_run.table("curves", model=model, member=3, epoch=2, split="test").iloc[0]
    x = torch.tensor(standardise(TOY)[1]).float().view(-1, 1, 8, 8)
    given = {"model": Mine} if model is Mine else {}
    for network in (
        of_run.network(row.condition, 3),
        Results(store).network(row.condition, 3, **given),
    ):
        loss = nn.functional.cross_entropy(network(x), torch.tensor(TOY.y_test))
        np.testing.assert_allclose(loss.item(), row.loss, rtol=1e-5)
        assert not network.training and (model is not Mine or network.head.out_features == 3)


def test_what_is_missing_is_named(trained, tmp_path):
    results = Results(trained[0])
    mine, linear = (results.table("conditions", model=m).condition.item() for m in (Mine, "linear"))

    def wider(classes):
        return nn.Sequential(nn.Flatten(), nn.Linear(64, classes))

    for arguments, keywords, message in [
        ((mine, 0), {}, "model=Mine"),
        ((mine, 0), {"model": wider}, "isn't the one that was trained"),
        ((linear, 4), {}, "stored for members 0-3"),
        (("linear", 0), {}, "no condition 'linear'"),
    ]:
        with pytest.raises(InputError, match=message):
            results.network(*arguments, **keywords)
    bare = quickly(Sweep("s", quick=Grid(dataset=DATA, width=2, epochs=1, members=4)), tmp_path)
    with pytest.raises(InputError, match=r'measure=\["weights"\]'):
        bare.network(bare.table("conditions").condition.item(), 0)
