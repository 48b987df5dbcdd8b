"""A user's optimiser, and Muon, against a plain loop that uses the same objects."""

import collections
import runpy

import pytest
import torch
from torch import nn, optim

import pcbias
import standin
from helpers import ROOT, quickly, run
from pcbias._base.errors import Unsaveable
from pcbias._sweep.sweep import plan_of
from reference import final_logits, noise, plain_loop, resumed, trainer_for

sam = runpy.run_path(str(ROOT / "examples" / "own_optimiser.py"))["sam"]
SMALL = {"width": 5, "filter_scale": 1 / 32, "lr": 0.02, "epochs": 2, "batch_size": 8}
TINY = {"dataset": pcbias.Data("digits", subsample=40), "width": 4, "epochs": 2, "members": 2}


def condition(**settings):
    grid = pcbias.Grid(**SMALL | {"precision": "float64"} | settings)
    return plan_of(pcbias.Sweep("s", quick=grid), "quick", {}).ensembles[0].condition


def small_cnn(shape, classes):
    layers = nn.Conv2d(shape[0], 3, 3), nn.BatchNorm2d(3), nn.Dropout(), nn.Flatten()
    return nn.Sequential(*layers, nn.LazyLinear(classes))


@pcbias.optimizer
def lbfgs(network, lr):
    return optim.LBFGS(network.parameters(), lr, max_iter=3)


@pcbias.optimizer
def by_layer(network, lr, *, factor=3.0):
    first, *rest = network.parameters()
    return optim.RMSprop([{"params": [first], "lr": factor * lr}, {"params": rest}], lr)


class Noisy(optim.Optimizer):
    """It wraps another, draws at random, and counts in a tensor of whole numbers."""

    def __init__(self, parameters, lr):
        self.inner = optim.Adam(parameters, lr)
        super().__init__(self.inner.param_groups, {})

    def step(self, closure):
        self.inner.step(closure)
        for p in self.param_groups[0]["params"]:
            count = self.state[p].setdefault("count", torch.tensor(2**60)).add_(1)
            p.data += 1e-3 * (count % 7) * torch.randn_like(p)


@pcbias.optimizer
def noisy(network, lr):
    return Noisy(network.parameters(), lr)


@pytest.mark.parametrize(
    ("part", "settings"),
    [
        (sam, {"model": "mlp", "bias": True, "flip": True}),
        (sam, {"model": small_cnn, "lr_decay": 2, "lr_decay_every": 2}),
        (lbfgs, {"model": "linear-stvgg"}),
        (by_layer, {"model": "linear", "schedule": "cosine", "warmup": 2}),
        (noisy, {"model": "linear", "depth": 3}),
    ],
)
def test_it_equals_a_plain_loop_and_resumes_exactly(part, settings):
    c = condition(optimizer=part, **settings)
    data = noise(c, shape=(1, 8, 8))
    found = final_logits(trainer_for(c, data, [3]), data)
    torch.testing.assert_close(found[0], plain_loop(c, data, 3, own_optimiser=part.function)[-1])
    assert torch.equal(final_logits(resumed(c, data, [3]), data), found)


def test_weight_decay_is_a_penalty_as_under_the_built_in_sgd():
    part = pcbias.optimizer(lambda network, lr: optim.SGD(network.parameters(), lr))
    c = condition(optimizer=part, model="mlp", bias=True, weight_decay=0.5)
    data = noise(c)
    found = final_logits(trainer_for(c, data, [0]), data)
    torch.testing.assert_close(found[0], plain_loop(c, data, 0)[-1])


class PlainMuon(optim.Optimizer):
    """torch's Muon on copies of the weights as matrices, and its AdamW on the rest."""

    def __init__(self, network, lr):
        super().__init__(weights := list(network.parameters()), {"lr": lr})
        self.pairs = [(p, p.detach().flatten(1).clone()) for p in weights if p.ndim > 1]
        self.both = [optim.Muon([matrix for _, matrix in self.pairs], lr, weight_decay=0.2)]
        if rest := [p for p in weights if p.ndim == 1]:
            self.both.append(optim.AdamW(rest, lr, weight_decay=0))

    def step(self, closure):
        closure()
        for p, matrix in self.pairs:
            matrix.grad = p.grad.flatten(1)
        for each in self.both:
            each.param_groups[0]["lr"] = self.param_groups[0]["lr"]
            each.step()
        for p, matrix in self.pairs:
            p.data.copy_(matrix.view_as(p))


@pytest.mark.parametrize("model", ["linear", "mlp", "linear-stvgg", small_cnn])
def test_muon_is_torchs(model):
    c = condition(optimizer="muon", model=model, weight_decay=0.2, lr_decay=2, lr_decay_every=2)
    data, members = noise(c, shape=(1, 8, 8)), [1] if callable(model) else [0, 1]
    found = final_logits(trainer_for(c, data, members), data)
    torch.testing.assert_close(found[-1], plain_loop(c, data, 1, own_optimiser=PlainMuon)[-1])
    assert torch.equal(final_logits(resumed(c, data, members), data), found)


@pytest.mark.parametrize(("part", "members"), [("muon", [0, 1]), (by_layer, [1])])
def test_on_a_card(part, members):
    c = condition(optimizer=part, model="mlp", bias=True)
    data = noise(c, shape=(1, 3, 3))
    expected = final_logits(trainer_for(c, data, members), data)
    with standin.card():
        found = final_logits(resumed(c, data, members, "cuda"), data, "cuda")
    torch.testing.assert_close(found, expected)


class Keeping(optim.SGD):
    def step(self, closure):
        self.keep(self, self.param_groups[0]["params"][0])
        return super().step(closure)


@pytest.mark.parametrize(
    ("keep", "cause"),
    [
        (lambda own, p: setattr(own, "t", getattr(own, "t", 0) + 1), "changes Keeping.t"),
        (lambda own, p: own.state[p].update(past=collections.deque([1])), "more than tensors"),
        (lambda own, p: own.state[p].update(same=p.data), "shares memory"),
    ],
)
def test_state_that_a_checkpoint_would_miss_is_named(keep, cause):
    @pcbias.optimizer
    def keeping(network, lr):
        made = Keeping(network.parameters(), lr)
        made.keep = keep
        return made

    c = condition(optimizer=keeping)
    with pytest.raises(Unsaveable, match=cause):
        resumed(c, noise(c), [0])


class Orthogonal(optim.SGD):
    def step(self, closure):
        super().step(closure)
        torch.linalg.svd(self.param_groups[0]["params"][0].grad)  # It raises on NaN.


def test_a_member_that_breaks_its_optimiser_by_diverging_is_a_result(tmp_path):
    part = pcbias.optimizer(lambda network, lr: Orthogonal(network.parameters(), lr))
    grid = pcbias.Grid(**TINY, optimizer=part, batch_size=5, lr=[0.01, 1e20])
    members = quickly(pcbias.Sweep("s", quick=grid), tmp_path).table("members")
    assert members.state.tolist() == ["done"] * 2 + ["diverged"] * 2


def test_an_edit_retrains_its_conditions_and_no_others(tmp_path):
    def trained(momentum, **parameters):
        @pcbias.optimizer
        def heavy(network, lr, *, decay=0.0):
            return optim.SGD(network.parameters(), lr, momentum, weight_decay=decay)

        grid = pcbias.Grid(**TINY, optimizer=["sgd", heavy(**parameters) if parameters else heavy])
        _, blocks = run(tmp_path, pcbias.Sweep("s", quick=grid))
        found = (block.ensemble.condition.settings() for block in blocks)
        return sorted((s["optimizer"][:3], s.get("heavy.decay")) for s in found)

    assert trained(0.5) == [("hea", 0), ("hea", 0), ("sgd", None)]
    assert trained(0.5, decay=[0, 0.1]) == [("hea", 0.1)] * 2
    assert trained(0.9) == [("hea", 0)] * 2


class Deaf(optim.SGD):
    def step(self, closure=None):
        super().step()


def misspelt(network, lr):
    return optim.SGD(network.parametres(), lr)


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (misspelt, r"misspelt\(\) failed in misspelt \(.*test_optimisers.py, line \d+"),
        (lambda network, lr: Deaf(network.parameters(), lr), "never called the closure"),
        (lambda network, lr: optim.SGD, "must return a torch.optim.Optimizer.*not a type"),
        (lambda network, lr: optim.SGD(nn.Linear(2, 2).parameters(), lr), "none of the network's"),
    ],
)
def test_a_faulty_one_is_refused_before_anything_is_stored(function, message, tmp_path):
    sweep = pcbias.Sweep("s", quick=pcbias.Grid(**TINY, optimizer=pcbias.optimizer(function)))
    with pytest.raises(pcbias.InputError, match=message):
        quickly(sweep, tmp_path / "store")
    assert not (tmp_path / "store").exists()


def test_what_is_no_optimiser_is_named():
    with pytest.raises(pcbias.InputError, match=r"Unknown optimizer 'Adam'.*@pcbias\.optimizer"):
        pcbias.Grid(optimizer=optim.Adam)
    with pytest.raises(pcbias.InputError, match=r"returns Adam\(network.parameters"):
        pcbias.optimizer(optim.Adam)
