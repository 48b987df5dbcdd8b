"""A Recorder with measurements, groups, and outputs that were logged elsewhere."""

import numpy as np
import pandas as pd
import pytest
import torch
from torch import nn
from torch.nn import functional
from torch.utils.data import DataLoader, SubsetRandomSampler, TensorDataset

import pcbias
from pcbias import Data, InputError, Recorder

X = torch.randn(50, 4, generator=torch.Generator().manual_seed(0))
Y = (X[:, 0] > 0).long() + (X[:, 1] > 1)
DATA = Data((X[:40], Y[:40]), test=(X[40:], Y[40:]), groups=["a", "b"] * 20)


@pcbias.measurement
def gradient(snapshot, *, power=2):
    loss = functional.cross_entropy(snapshot.network(snapshot.x_train), snapshot.y_train)
    torch.rand(3)  # It must not reach the loop.
    return torch.autograd.grad(loss, snapshot.network[0].weight)[0].norm(power)


@pcbias.measurement(every="last")
def fragile(snapshot):
    return 1 / (2 - snapshot.epoch) if snapshot.network[0].weight.numel() else 0


def train(store, seed, epochs=3, stop=3, **options):
    """Returns the logits and the gradient's norm, from epoch 0."""
    torch.manual_seed(seed)
    model, logits, norms = nn.Sequential(nn.Linear(4, 3), nn.Dropout(0.2)), [], []
    recorder = store and Recorder(model, DATA, name="s", epochs=epochs, store=store, **options)
    for epoch in range(stop + 1):
        if epoch:
            functional.cross_entropy(model.train()(X[:40]), Y[:40]).backward()
            torch.optim.SGD(model.parameters(), 0.5).step()
            model.zero_grad()
            recorder and recorder.record()
        logits.append(out := model.eval()(X))
        loss = functional.cross_entropy(out[:40], Y[:40])
        norms.append(torch.autograd.grad(loss, model[0].weight)[0].norm().item())
    recorder and recorder.finish()
    return torch.stack(logits).detach(), norms


def test_measurements_are_the_loops_own_and_leave_it_alone(tmp_path):
    found = [train(tmp_path, s, 4, measure=gradient, config={"w": s % 2}) for s in range(3)]
    assert torch.equal(found[2][0], train(None, 2)[0])
    results = pcbias.Results(tmp_path)
    table = results.table("gradient", member=1, **{"config.w": 0})
    assert table.value.tolist() == pytest.approx([*found[2][1], found[2][1][-1]])
    assert table.epoch.tolist() == [0, 1, 2, 3, 4] and table.step.isna().all()
    assert "def gradient" in results.table("runs").source[0]
    assert set(results.table("group_curves").group) == {"a", "b"}
    assert results.table("effects").axis.tolist() == ["config.w"]


def test_a_late_fault_in_a_measurement_does_not_lose_the_run(tmp_path):
    with pytest.warns(UserWarning, match=r"failed in fragile .*line \d+.*stored without fragile"):
        train(tmp_path, 0, 2, 2, measure=[gradient, fragile])
    results = pcbias.Results(tmp_path)
    assert len(results.table("gradient")) == 3 and len(results.table("curves")) == 6


@pytest.mark.parametrize(
    ("measure", "message"),
    [
        ("convergence", "only of networks that a sweep trains"),
        (pcbias.measurement(gradient, steps=5), "sees no steps"),
        (pcbias.measurement(every="last")(lambda snapshot: snapshot.x), r"line \d+"),
    ],
)
def test_a_measurement_that_cannot_work_is_refused_at_once(measure, message, tmp_path):
    with pytest.raises(InputError, match=message):
        train(tmp_path, 0, measure=[measure])


@pytest.mark.parametrize("untrained", [True, False])
def test_logged_outputs_give_what_the_model_gives(untrained, tmp_path):
    for seed in range(2):
        logits, _ = train(tmp_path / "live", seed)
        logged = logits.numpy() if untrained else logits[1:].softmax(2)
        recorder = Recorder(None, DATA, name="s", epochs=3, store=tmp_path / "logged")
        for i, rows in enumerate(logged):
            recorder.record(train=rows[:40], test=rows[40:], untrained=untrained and not i)
    live, logged = (pcbias.Results(tmp_path / name) for name in ("live", "logged"))
    for table, columns in (("accessibility", ["accessibility", "margin"]), ("loc", ["r"])):
        pd.testing.assert_frame_equal(
            live.table(table)[columns], logged.table(table)[columns], atol=1e-5
        )
    start = live.table("curves", epoch=0).accuracy * untrained
    np.testing.assert_allclose(logged.table("curves", epoch=0).accuracy, start)


def test_logged_outputs_that_do_not_fit_are_refused_and_can_be_given_again(tmp_path):
    recorder, rows = Recorder(None, DATA, name="s", epochs=1, store=tmp_path), X[:, :3]
    for given, message in (
        ({"train": rows[:40]}, r"record\(train=logits, test=logits\)"),
        ({"train": rows[:40].T, "test": rows[40:]}, r"shape \[3, 40\]. Give \[40, classes\]"),
        ({"train": Y[:40], "test": Y[40:]}, "whole numbers"),
        ({"train": rows[:40, :2], "test": rows[40:, :2]}, "Labels must index the model's 2"),
    ):
        with pytest.raises(InputError, match=message):
            recorder.record(**given)
    recorder.record(train=rows[:40], test=rows[40:])
    accuracy = pcbias.Results(tmp_path).table("curves", epoch=1, split="train").accuracy.item()
    assert accuracy == pytest.approx((rows.argmax(1) == Y)[:40].float().mean().item())


def test_weights_that_are_restored_after_an_early_stop_are_not_measured(tmp_path):
    model = nn.Linear(4, 3)
    bias = pcbias.measurement(lambda snapshot: snapshot.network.bias[0], version=1)
    recorder = Recorder(model, DATA, name="s", epochs=3, store=tmp_path, measure=bias)
    for value in (1.0, 2.0):
        nn.init.constant_(model.bias, value)
        recorder.record()
    nn.init.constant_(model.bias, 1.0)
    recorder.finish()
    assert list(pcbias.Results(tmp_path).table(bias).value[1:]) == [1, 2, 2]
    assert model.bias.tolist() == [1, 1, 1]


def test_a_repeated_run_adds_its_new_measurements(tmp_path):
    norms = [train(tmp_path, seed, config={"w": None})[1] for seed in range(2)]
    for seed in (1, 0, 1):
        with pytest.warns(UserWarning, match=f"identical to its member {seed}.*gains any"):
            train(tmp_path, seed, config={"w": None}, measure=gradient)
    table = pcbias.Results(tmp_path).table("gradient", **{"config.w": None})
    np.testing.assert_allclose(table.value, np.ravel(norms), 1e-5)
    assert list(table.member) == [0] * 4 + [1] * 4


def test_groups_are_of_a_loaders_whole_dataset(tmp_path):
    rows = np.random.default_rng(0).permutation(50)[:30]
    loader = DataLoader(TensorDataset(X, Y), sampler=SubsetRandomSampler(rows.tolist()))
    options = {"name": "s", "epochs": 1, "store": tmp_path}
    with pytest.raises(InputError, match="has 30 values, and the data have 50 examples"):
        Recorder(nn.Linear(4, 3), Data(loader, groups=Y[rows]), **options)
    Recorder(nn.Linear(4, 3), Data(loader, groups=Y), **options).record()
    scores = pcbias.Results(tmp_path).scores()
    assert len(scores) == 30 and list(scores.group) == list(scores.class_name)


def test_probabilities_that_were_logged_to_two_decimals_are_a_softmaxs(tmp_path):
    y = torch.arange(50) % 10
    noise = torch.randn(50, 10, generator=torch.Generator().manual_seed(0))
    p = (noise + 3 * torch.eye(10)[y]).softmax(1)
    assert (p.round(decimals=2).sum(1) - 1).abs().max() > 0.01
    options = {"name": "s", "epochs": 1, "store": tmp_path, "outputs": "probabilities"}
    Recorder(None, Data((X, y)), **options).record(train=p.round(decimals=2))
    loss = pcbias.Results(tmp_path).table("curves", epoch=1).loss.item()
    assert loss == pytest.approx(functional.nll_loss(p.log(), y).item(), abs=0.01)
