"""A user's loss trains as a plain autograd loop does, under every step."""

import dataclasses
import functools

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional

import pcbias
from helpers import images, quickly
from pcbias._conditions.catalogue import built_in
from pcbias._conditions.condition import Condition
from pcbias._conditions.user_code.code import capture
from pcbias._data.prepare import Preparer
from pcbias._training.criterion import Criterion
from reference import final_logits, plain_loop, resumed

TOY = images(30, (1, 4, 4))
DATA = pcbias.Data((TOY.x_train[:, 0], TOY.y_train))
SMALL = {"dataset": DATA, "width": 4, "epochs": 2, "batch_size": 8, "members": 2}


@pcbias.loss
def focal(logits, labels, *, gamma=2.0):
    surprise = functional.cross_entropy(logits, labels, reduction="none")
    return (1 - torch.exp(-surprise)) ** gamma * surprise


@pcbias.loss
def hardest(logits, labels):
    """It ties a batch's examples together, branches on their values, and works in place."""
    surprise = functional.cross_entropy(logits.mul_(2), labels, reduction="none")
    return surprise * (surprise > surprise.median()) if surprise.max() > 0 else surprise


@pcbias.loss
def softmax_weighted(logits, labels):
    """It ties them together too, and changes when a number is added to all of the logits."""
    hinge = (1 - logits.gather(1, labels[:, None])[:, 0]).relu() + logits.square().mean(1)
    return hinge * hinge.detach().softmax(0) * len(hinge)


def own_network(classes):
    return nn.Sequential(nn.Flatten(), nn.LazyLinear(5), nn.Tanh(), nn.Linear(5, classes))


def condition(loss, **settings):
    common = {"lr": 0.03, "epochs": 2, "batch_size": 8, "width": 5, "precision": "float64"}
    values = {f"{loss.name}.{key}": value for key, value in loss.combinations()[0].items()}
    return Condition.of(values, loss=capture(loss.function), **common | settings)


@pytest.mark.parametrize("loss", [focal(gamma=1.5), hardest, softmax_weighted], ids=repr)
@pytest.mark.parametrize(
    ("step", "members", "settings"),
    [
        ("DenseLinear", 4, {"depth": 3, "bias": True}),
        ("DenseLinear", 1, {"epochs": 30, "depth": 1}),  # Cross-entropy would be fused here.
        ("Stacked", 4, {"model": "mlp", "optimizer": "adamw"}),
        ("ConvLinear", 1, {"model": "linear-stvgg", "filter_scale": 0.02, "epochs": 1}),
        ("UserModule", 1, {"model": capture(own_network), "momentum": 0.5}),
    ],
)
def test_it_equals_a_plain_loop(loss, step, members, settings):
    c = condition(loss, **settings)
    data = Preparer(TOY).prepare(c)
    ensemble = c.part("model").trainer(c, data, range(members))
    assert type(ensemble.learner).__name__ == step
    logits, function = (
        final_logits(ensemble, data),
        functools.partial(loss, **loss.combinations()[0]),
    )
    curves = ensemble.results().tables["curves"].to_pandas().query("split == 'train'")
    for member in {0, members - 1}:
        expected = plain_loop(c, data, member, function)
        assert (expected[-1] - expected[0]).abs().max() > 1e-3, "the network must have moved"
        torch.testing.assert_close(logits[member], expected[-1], rtol=0, atol=1e-9)
        losses = [function(each, torch.tensor(data.y_train)).mean() for each in expected]
        np.testing.assert_allclose(curves[curves.member == member].loss, losses, rtol=1e-9)


def test_a_resumed_block_equals_an_undisturbed_one():
    c = condition(focal, model="mlp", momentum=0.9)
    data = Preparer(TOY).prepare(c)
    whole = final_logits(c.part("model").trainer(c, data, range(4)), data)
    assert torch.equal(final_logits(resumed(c, data, range(4)), data), whole)


@pytest.mark.parametrize("name", built_in("loss"))
def test_a_built_in_loss_has_the_gradient_and_the_value_that_it_declares(name):
    loss, labels = built_in("loss")[name], torch.tensor([[0, 2, 1, 1], [2, 2, 0, 1]])
    logits = torch.linspace(-2, 3, 24, dtype=torch.float64).sin().view(2, 3, 4).requires_grad_()
    criterion = Criterion(Condition.of(loss=name))
    total = sum(loss(own.T, y).mean() for own, y in zip(logits, labels, strict=True))
    found = criterion.gradient(logits.detach(), functional.one_hot(labels).mT.double())
    torch.testing.assert_close(found, *torch.autograd.grad(total, logits))
    if (at_zero := loss.at_zero(3)) is not None:
        assert loss(torch.zeros(4, 3), labels[0]).mean() == pytest.approx(at_zero)


@pytest.mark.parametrize("settings", [{}, {"model": "mlp", "bias": True}])
def test_a_dense_network_gets_autograd_if_its_optimiser_cannot_take_a_stack(settings, monkeypatch):
    optimisers = built_in("optimizer")
    per_network = dataclasses.replace(optimisers["adamw"], elementwise=False)
    monkeypatch.setitem(optimisers, "adamw", per_network)
    c = condition(focal, optimizer="adamw", **settings)
    data = Preparer(TOY).prepare(c)
    ensemble = c.part("model").trainer(c, data, (0, 1))
    assert type(ensemble.learner).__name__ == "SideBySide"
    expected = plain_loop(c, data, 1, focal)[-1]
    torch.testing.assert_close(final_logits(ensemble, data)[1], expected, rtol=0, atol=1e-9)
    first, last = ensemble.learner.layers()
    torch.testing.assert_close(ensemble.learner.compact(), last @ first)


def test_its_parameter_is_an_axis_and_part_of_the_id(tmp_path):
    grid = pcbias.Grid(**SMALL | {"members": 6}, loss=["cross-entropy", focal(gamma=[0, 2])])
    results = quickly(pcbias.Sweep("focal", quick=grid, measure="convergence"), tmp_path)
    rows = results.table("conditions")
    assert rows.condition.nunique() == 3 and sorted(rows["focal.gamma"].dropna()) == [0, 2]
    assert len(results.table("loc", split="train", loss=focal(gamma=2))) == 1
    assert "focal.gamma" in set(results.table("effects").axis)
    assert results.table("convergence", loss="focal").distance.isna().all()
    # The default is stored, so giving it is the same condition. Another value is a new one.
    again = pcbias.Sweep("again", quick=pcbias.Grid(**SMALL, loss=focal))
    for more, known in (({}, True), ({"focal.gamma": "2"}, True), ({"focal.gamma": 3}, False)):
        (id,) = quickly(again, tmp_path, **more).table("conditions").condition
        assert (id in set(rows.condition)) == known


def test_held_out_labels_do_not_reach_the_recorded_loss():
    c = condition(softmax_weighted, holdout=0.3)
    data = Preparer(TOY).prepare(c)
    ensemble = c.part("model").trainer(c, data, range(4))
    logits, labels = final_logits(ensemble, data), torch.tensor(data.y_train)
    tables = ensemble.results().tables
    seen = tables["accessibility"].to_pandas().query("split == 'train'").margin.notna()
    seen = torch.tensor(seen.to_numpy()).view(4, -1)
    expected = [softmax_weighted(z[s], labels[s]).mean() for z, s in zip(logits, seen, strict=True)]
    found = tables["curves"].to_pandas().query("split == 'train' and epoch == 2").loss
    np.testing.assert_allclose(found, expected, rtol=1e-9)


@pytest.mark.parametrize("settings", [{}, {"model": capture(own_network)}])
def test_a_batch_that_the_loss_ignores_changes_nothing(settings):
    @pcbias.loss
    def nothing(logits, labels):
        return torch.zeros(len(labels))

    c = condition(nothing, **settings)
    ensemble = c.part("model").trainer(c, data := Preparer(TOY).prepare(c), [0])
    before = ensemble.learner.logits(torch.tensor(data.x_train)).mT
    assert torch.equal(final_logits(ensemble, data), before)


class Weighted(nn.Module):
    def __init__(self):
        super().__init__()
        self.weights = torch.tensor([1.0, 2.0, 3.0])

    def forward(self, logits, labels):
        self.weights = self.weights.to(logits)
        return functional.cross_entropy(logits, labels, self.weights, reduction="none")


def largest_eight(logits, labels):
    each = functional.cross_entropy(logits, labels, reduction="none")
    return each * (each >= each.topk(min(8, len(each))).values[-1])


def refuses_nan(logits, labels):
    assert logits.isfinite().all()
    return (logits - functional.one_hot(labels, 3)).square().sum(1)


def test_a_module_is_a_loss_and_a_diverged_member_is_a_result(tmp_path):
    losses = [pcbias.loss(each) for each in (Weighted(), largest_eight)]
    grids = [
        pcbias.Grid(**SMALL, loss=losses, precision="float64"),
        pcbias.Grid(**SMALL, loss=pcbias.loss(refuses_nan), lr=1e20, depth=3),
    ]
    members = quickly(pcbias.Sweep("s", quick=grids), tmp_path).table("members")
    assert members.state.tolist() == ["done"] * 4 + ["diverged"] * 2


CALLS = []


def averaged(logits, labels):
    return functional.cross_entropy(logits, labels)


def noisy(logits, labels):
    return focal(logits + torch.randn_like(logits), labels)


def annealed(logits, labels):
    CALLS.append(1)
    return focal(logits, labels, gamma=len(CALLS) // 100)


def of_probabilities(logits, labels):
    return -logits.log().gather(1, labels[:, None])[:, 0]


def rarely_noisy(logits, labels):
    return focal(logits, torch.where(torch.rand(len(labels)) < 1e-9, 0, labels))


def by_class(logits, labels):
    return (logits - functional.one_hot(labels, logits.shape[1])) ** 2


def squeezed(logits, labels):
    return -logits.log_softmax(1).gather(1, labels[:, None]).squeeze()


def rounded(logits, labels):
    return focal(logits, labels).round()


def constant(logits, labels):
    return (logits.argmax(1) != labels).float()


def misspelt(logits, labels):
    return logits.softmx(1)


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (averaged, r'as a tensor \[1\], and it returns \[\].*reduction="none"'),
        (squeezed, r"on 1 example, failed: it must return a loss for each example"),
        (by_class, r"returns \[1, 3\]. Sum over the classes"),
        (rarely_noisy, "draws at random"),
        (rounded, "has no gradient"),
        (noisy, "draws at random"),
        (annealed, "keeps something from one call to the next"),
        (of_probabilities, "isn't finite.*not probabilities"),
        (constant, "has no gradient"),
        (
            misspelt,
            r"misspelt\(\), on 1 example, failed in misspelt \(.*losses.py, line \d+",
        ),
    ],
)
def test_a_faulty_loss_is_refused_before_anything_is_stored(function, message, tmp_path):
    grid = pcbias.Grid(**SMALL | {"batch_size": 1}, loss=pcbias.loss(function))
    sweep = pcbias.Sweep("faulty", quick=grid)
    with pytest.raises(pcbias.InputError, match=message):
        quickly(sweep, tmp_path / "store")
    assert not (tmp_path / "store").exists()


def test_what_is_no_loss_is_named():
    with pytest.raises(pcbias.InputError, match=r"Unknown loss 'averaged'.*under @pcbias\.loss"):
        pcbias.Grid(loss=averaged)
    with pytest.raises(pcbias.InputError, match="a function of 2 arguments or more"):
        pcbias.loss(lambda logits: logits)
    with pytest.raises(pcbias.InputError, match=r"instance: pcbias.loss\(CrossEntropyLoss\(\)\)"):
        pcbias.loss(nn.CrossEntropyLoss)
    with pytest.raises(pcbias.InputError, match="Unknown option 'softmax'"):
        pcbias.loss(softmax=True)(averaged)
