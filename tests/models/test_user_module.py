"""A user's own network may be any module."""

import collections
from types import SimpleNamespace

import pytest
import torch
from torch import nn

from pcbias._base.errors import InputError
from reference import final_logits, noise, own, plain_loop, resumed, trainer_for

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


@pytest.mark.parametrize("settings", [{"momentum": 0.9}, {"optimizer": "adamw", "flip": True}])
def test_an_awkward_module_follows_the_plain_loop_and_resumes(settings):
    c = own(Awkward, weight_decay=0.1, **settings)
    data = noise(c, 20, SHAPE)
    logits = final_logits(trainer_for(c, data, [2]), data)
    assert (data.x_train == noise(c, 20, SHAPE).x_train).all()
    torch.testing.assert_close(logits[0], plain_loop(c, data, 2)[-1], rtol=0, atol=1e-8)
    assert torch.equal(final_logits(resumed(c, data, [2]), data), logits)


def test_batch_norm_gets_no_lone_example():
    c = own(Awkward)
    ensemble = trainer_for(c, noise(c, 17, SHAPE), [0])
    list(ensemble)
    assert ensemble.results().members[0]["state"] == "done"
    counts = [int(t) for t in ensemble.learner._network.buffers() if t.dtype == torch.int64]
    assert counts == [6, 6]


def test_features_are_the_input_of_the_last_linear_layer_called():
    c = own(Awkward)
    data = noise(c, 130, SHAPE)
    learner, x = trainer_for(c, data, [0]).learner, torch.tensor(data.x_train)
    head = learner._network[1].head
    torch.testing.assert_close(head(learner.features(x)).mT / 1.5, learner.logits(x))


def test_a_network_with_nothing_to_train_is_refused():
    c = own(lambda: Awkward().requires_grad_(False))
    with pytest.raises(InputError, match="no parameter"):
        trainer_for(c, noise(c, 8, SHAPE), [0])


class Dressed(nn.Linear):
    """A linear classifier that returns `dress(logits)`."""

    def __init__(self, dress, outputs=3):
        super().__init__(32, outputs)
        self.dress = dress

    def forward(self, x):
        return self.dress(super().forward(x.flatten(1)))


def trained(model, classes=3):
    """Under one label, and so from the same seeds."""
    c = own(model, version="1")
    data = noise(c, 17, SHAPE, classes)
    return final_logits(trainer_for(c, data, [0]), data)[0], c, data


@pytest.mark.parametrize(
    "dress",
    [
        lambda z: z.squeeze(),
        lambda z: z[:, :, None, None],
        lambda z: (z, z.sum()),
        lambda z: [z, None],
        lambda z: {"hidden": -z, "logits": z},
        lambda z: {"out": z},
        lambda z: SimpleNamespace(logits=z),
        lambda z: collections.namedtuple("Output", "aux logits")(-z, z),
    ],
)
def test_logits_are_found_however_they_are_returned(dress):
    _, c, data = trained(lambda: Dressed(lambda z: z))
    found = trained(lambda: Dressed(dress))[0]
    torch.testing.assert_close(found, plain_loop(c, data, 0)[-1], rtol=0, atol=1e-12)


def test_a_single_logit_trains_as_under_binary_cross_entropy():
    c = own(lambda: Dressed(lambda z: z.squeeze(), outputs=1), epochs=1, batch_size=17)
    data = noise(c, 17, SHAPE, classes=2)
    ensemble, x = trainer_for(c, data, [0]), torch.tensor(data.x_train)
    weight, bias = (p.detach().clone() for p in ensemble.learner._network.parameters())
    error = (x @ weight[0] + bias).sigmoid() - torch.tensor(data.y_train)
    expected = x @ (weight[0] - c.lr * error @ x / 17) + bias - c.lr * error.mean()
    logits = final_logits(ensemble, data)[0]
    torch.testing.assert_close(logits.softmax(1)[:, 1], expected.sigmoid())


def test_a_lazy_layer_that_only_train_mode_calls_is_trained():
    class Late(nn.Module):
        def __init__(self, classes):
            super().__init__()
            self.head, self.extra = nn.LazyLinear(classes), nn.LazyLinear(classes)

        def forward(self, x):
            return self.head(x.flatten(1)) + (self.training and self.extra(x.flatten(1)))

    logits, c, data = trained(Late)
    torch.testing.assert_close(logits, plain_loop(c, data, 0)[-1], rtol=0, atol=1e-12)
