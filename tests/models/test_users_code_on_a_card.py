"""What plain PyTorch runs on a GPU runs in a sweep, and what it doesn't fails before training."""

import numpy as np
import pytest
import torch
from torch import nn

import pcbias
import standin
from helpers import images, prepare, quickly, save
from pcbias import Grid, InputError, Sweep
from pcbias._data.prepare import Preparer
from pcbias._models import user_tryout
from pcbias._run.tryout import rehearse
from pcbias._sweep.sweep import plan_of
from pcbias._training.tangent import tangent_kernel
from reference import noise, own, trainer_for

DATASET = images(24, (1, 4, 4))
without_a_gpu = pytest.mark.skipif(torch.cuda.is_available(), reason="needs a head with no GPU")


class Plain(nn.Module):
    def __init__(self, shape, classes):
        super().__init__()
        self.out, self.table = nn.LazyLinear(classes), None

    def forward(self, x):
        return self.out(x.flatten(1) + self.offsets(x))

    def offsets(self, x):
        return torch.arange(16, device=x.device).sin()


class KeepsATable(Plain):
    def offsets(self, x):
        if self.table is None:
            self.table = super().offsets(x)
        return self.table


class PicksItsDevice(Plain):
    def offsets(self, x):
        return torch.arange(16).sin().to("cuda" if torch.cuda.is_available() else "cpu")


class NamesTheCard(Plain):
    def offsets(self, x):
        return torch.arange(16).sin().cuda()


class Recurrent(nn.Module):
    def __init__(self, shape, classes):
        super().__init__()
        self.rnn = nn.GRU(4, 3, num_layers=2, dropout=0.5, batch_first=True)

    def forward(self, x):
        return self.rnn(x[:, 0])[0][:, -1]


@pcbias.loss
def weighted(logits, labels):
    weights = torch.tensor([1.0, 2.0, 3.0]).cuda()
    return nn.functional.cross_entropy(logits, labels, weights, reduction="none")


@pcbias.measurement(every="last")
def on_the_host(snapshot):
    return np.linalg.norm(next(snapshot.network.parameters()).detach().numpy())


@pcbias.measurement(every="last")
def on_the_card(snapshot):
    return snapshot.network(snapshot.x_train.cuda()).norm()


@pcbias.measurement(every="last")
def gradient(snapshot):
    snapshot.network(snapshot.x_train).sum().backward()
    return next(snapshot.network.parameters()).grad.norm()


@pytest.fixture(autouse=True)
def a_new_worker(monkeypatch):
    monkeypatch.setattr(user_tryout, "_PASSED_ON_CARD", set())


@pytest.fixture
def sweep(tmp_path):
    usual = {"dataset": save(tmp_path / "d.npz", DATASET), "epochs": 1, "members": 1}
    return lambda measure=(), **more: Sweep("s", quick=Grid(**usual | more), measure=measure)


def tables(c, device, measure=()):
    data, measurements = prepare(DATASET, c, measure)
    list(ensemble := trainer_for(c, data, [0], device, measurements))
    return ensemble.results().tables


@pytest.mark.parametrize("network", [KeepsATable, PicksItsDevice, NamesTheCard])
def test_a_worker_first_calls_a_network_on_its_card_from_the_cpus_weights(network):
    c = own(network, version=1, precision="float32")
    with standin.card():
        found = tables(c, "cuda")["curves"]["loss"]
    with pytest.MonkeyPatch.context() as patch:  # The same network and seeds, fit for a CPU.
        patch.setattr(torch.Tensor, "cuda", lambda tensor: tensor)
        patch.setattr(torch.cuda, "is_available", lambda: False)
        np.testing.assert_allclose(found, tables(c, "cpu")["curves"]["loss"], rtol=1e-6)


def test_lazy_weights_are_drawn_on_the_cpu():
    """The stand-in has the CPU's generator, so the weights alone can't show it."""
    c = own(Plain)
    with standin.card() as card:
        network = c.part("model").build(c, (1, 4, 4), 3, np.random.default_rng(0), "cuda")
        assert all(p.is_cuda for p in network.parameters())
    assert "addmm" in card.by_op and "uniform_" not in card.by_op


def test_a_head_with_a_card_tries_every_part_on_it(sweep, tmp_path):
    """Inline and under a private Ray, the head plans and prepares alike."""
    asked = sweep(["convergence", on_the_card], model=NamesTheCard, loss=weighted)
    with standin.card():
        assert not [w for w in plan_of(asked, "quick", {}).warnings if "GPU" in w]
        results = quickly(asked, tmp_path / "s")
    assert results.table("members").state.item() == "done"
    assert results.table("on_the_card").value.item() > 0


def test_a_head_with_a_card_refuses_a_measurement_that_fails_there(sweep, tmp_path):
    with standin.card(), pytest.raises(InputError, match=r"on_the_host failed.*Tensor.cpu\(\)"):
        quickly(sweep([on_the_host], width=2), tmp_path / "s")
    assert not list(tmp_path.glob("s/members/*.parquet"))


@without_a_gpu
def test_a_head_with_no_card_leaves_what_needs_one_to_the_workers(sweep):
    plan = plan_of(sweep(model=NamesTheCard, loss=weighted), "quick", {})
    loss, network = (w for w in plan.warnings if "A worker with a GPU will try it" in w)
    assert "loss weighted" in loss and "network NamesTheCard" in network
    plan = plan_of(sweep([on_the_card], width=2), "quick", {})
    with pytest.warns(UserWarning, match="on_the_card.*A worker with a GPU will try it"):
        rehearse(plan.ensembles, Preparer(*plan.datasets.values()))


def test_a_worker_finds_what_the_head_could_not_before_its_first_step():
    class Probabilities(NamesTheCard):
        def forward(self, x):
            return super().forward(x).softmax(1)

    c = own(Plain)
    data, measurements = prepare(DATASET, c, [on_the_host])
    with standin.card():
        with pytest.raises(InputError, match="returns probabilities"):
            trainer_for(own(Probabilities), data, [0], "cuda")
        with pytest.raises(InputError, match="on_the_host failed"):
            trainer_for(c, data, [0], "cuda", measurements)


def test_a_head_whose_card_is_full_says_so_and_goes_on():
    said = []
    with standin.card(), user_tryout.on_the_head("The network mine", said.append):
        raise torch.OutOfMemoryError("CUDA out of memory")
    assert "The network mine wasn't tried, since this machine's GPU is full" in said[0]


def test_a_recurrent_network_is_differentiated_in_eval_mode():
    c, measure = own(Recurrent, epochs=1), [pcbias.measurement("convergence", every=1), gradient]
    with standin.card():
        found = tables(c, "cuda", measure)
    expected = tables(c, "cpu", measure)
    for name in (name for name in expected if "@" in name):
        column = "weights" if "convergence" in name else "value"
        values = [each[name][column].to_pylist() for each in (found, expected)]
        np.testing.assert_allclose(*values, rtol=1e-5, equal_nan=False)
    assert len(expected) == 5 and torch.backends.cudnn.enabled


@pytest.mark.parametrize("network", [PicksItsDevice, Recurrent])
def test_a_forecast_takes_a_users_kernel_on_the_heads_card(network):
    c = own(network, precision="float32")

    def kernel():
        return tangent_kernel(c, noise(c, 4, (1, 4, 4)), 1, np.random.default_rng(0)).kernel

    with standin.card() as card:
        found = kernel()
    assert "addmm_" in card.by_op
    np.testing.assert_allclose(found, kernel(), rtol=1e-4, atol=1e-6)
