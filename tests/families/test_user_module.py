"""A user's own network may be any module."""

import pytest
import torch
from torch import nn

from pcbias._base.errors import InputError
from pcbias._families import trainer_for
from pcbias._spec.settings import Condition
from reference import final_logits, noise, plain_loop, resumed

SHAPE = (2, 4, 4)


class Awkward(nn.Module):
    def __init__(self):
        super().__init__()
        self.frozen = nn.Conv2d(2, 3, 1).requires_grad_(False)
        self.hidden = nn.Sequential(nn.Linear(48, 6), nn.BatchNorm1d(6), nn.Dropout(0.3))
        self.head, self.sometimes, self.unused = (nn.Linear(6, 3) for _ in range(3))
        self.temperature = nn.Parameter(torch.tensor(1.5))
        self.register_buffer("calls", torch.tensor(0), persistent=False)
        self.register_buffer("mask", torch.tensor([True]).expand(6))

    def forward(self, x):
        hidden = self.hidden(self.frozen(x.mul_(2)).view(len(x), -1)) * self.mask
        if not self.training:
            return self.head(hidden) / self.temperature
        self.calls = self.calls + 1
        return self.head(hidden) / self.temperature + (
            self.calls % 3 == 0 and self.sometimes(hidden)
        )


@pytest.fixture
def own(monkeypatch):
    """Makes a condition whose network comes from this factory."""

    def condition(factory, **settings):
        def build(c, shape, classes, rng):
            with torch.random.fork_rng([]):
                torch.manual_seed(int(rng.integers(2**63)))
                return nn.Sequential(nn.Unflatten(1, shape), factory()).double()

        monkeypatch.setattr("pcbias._families.user.networks.build", build)
        common = {"lr": 0.02, "epochs": 2, "batch_size": 8, "precision": "float64"}
        return Condition(model="own", **common | settings)

    return condition


@pytest.mark.parametrize("settings", [{"momentum": 0.9}, {"optimizer": "adamw", "flip": True}])
def test_an_awkward_module_follows_the_plain_loop_and_resumes(own, settings):
    c = own(Awkward, weight_decay=0.1, **settings)
    data = noise(c, 20, SHAPE)
    logits = final_logits(trainer_for(c, data, [2]), data)
    assert (data.x_train == noise(c, 20, SHAPE).x_train).all()
    torch.testing.assert_close(logits[0], plain_loop(c, data, 2)[-1], rtol=0, atol=1e-8)
    assert torch.equal(final_logits(resumed(c, data, [2]), data), logits)


def test_a_last_batch_of_one_uses_batch_norms_running_statistics(own):
    c = own(Awkward)
    ensemble = trainer_for(c, noise(c, 17, SHAPE), [0])
    list(ensemble)
    assert ensemble.results().members[0]["state"] == "done"
    counts = [int(t) for t in ensemble.learner.flush() if t.dtype == torch.int64]
    assert counts == [6, 4]  # Every step was taken, and the lone examples left the statistics be.


def test_features_are_the_input_of_the_last_linear_layer_called(own):
    c = own(Awkward)
    data = noise(c, 130, SHAPE)
    learner, x = trainer_for(c, data, [0]).learner, torch.tensor(data.x_train)
    head = learner._network[1].head
    torch.testing.assert_close(head(learner.features(x)).mT / 1.5, learner.logits(x))


def test_a_network_with_nothing_to_train_is_refused(own):
    c = own(lambda: Awkward().requires_grad_(False))
    with pytest.raises(InputError, match="no parameter"):
        trainer_for(c, noise(c, 8, SHAPE), [0])
