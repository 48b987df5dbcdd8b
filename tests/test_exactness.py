"""Every way of taking a step follows a plain autograd loop with torch's own optimiser."""

import itertools

import numpy as np
import pytest
import torch
from torch.nn import functional

from helpers import images, train
from pcbias import _models
from pcbias._data.prepare import Preparer
from pcbias._settings import Condition
from pcbias._tables import to_array
from pcbias._training import thin
from pcbias._training.conv_linear import ConvLinear
from pcbias._training.dense_layers import DeferredLayer, FusedLayer
from pcbias._training.dense_linear import DenseLinear
from pcbias._training.ensemble import Ensemble
from pcbias._training.seeds import Seeds
from pcbias._training.single import Single
from pcbias._training.stacked import Stacked

LOSSES = ["cross-entropy", "squared"]
OPTIMISERS = [
    {},
    {"momentum": 0.9},
    {"weight_decay": 0.05},
    {"momentum": 0.5, "weight_decay": 0.05, "lr_decay": 2, "lr_decay_every": 3},
]


def plain_loop(c, data, member):
    """One network's training logits [epochs + 1, n, K], sharing only its seeds with the product."""
    seeds = Seeds(c.entropy(data.data_id), member)
    network = _models.build(c, data.shape, data.classes, seeds.initialisation())
    groups = [
        {"params": [p for p in network.parameters() if p.ndim > 1], "weight_decay": c.weight_decay},
        {"params": [p for p in network.parameters() if p.ndim == 1]},
    ]
    optimiser = torch.optim.SGD(groups, lr=c.lr, momentum=c.momentum)
    schedule = torch.optim.lr_scheduler.StepLR(optimiser, c.lr_decay_every, 1 / c.lr_decay)
    x, y = torch.tensor(data.x_train), torch.tensor(data.y_train)
    history = [network.eval()(x).detach()]
    for epoch in range(1, c.epochs + 1):
        torch.manual_seed(seeds.dropout(epoch))
        for batch in torch.tensor(seeds.order(epoch, len(x))).split(c.batch_size):
            out = network.train()(x[batch])
            if c.loss == "squared":
                loss = ((out - functional.one_hot(y[batch], data.classes)) ** 2).sum(1).mean() / 2
            else:
                loss = functional.cross_entropy(out, y[batch])
            optimiser.zero_grad()
            loss.backward()
            optimiser.step()
            schedule.step()
        history.append(network.eval()(x).detach())
    return torch.stack(history)


def check(kind, dataset, members=(3,), **settings):
    # 16 doesn't divide the examples, so every epoch ends with a short batch.
    c = Condition.of(**{"lr": 0.01, "epochs": 3, "batch_size": 16, **settings}, precision="float64")
    data = Preparer(dataset).prepare(c)
    ensemble = Ensemble(c, data, members)
    assert type(ensemble.learner) is kind
    list(ensemble)
    for logits, member in zip(
        ensemble.learner.logits(torch.tensor(data.x_train)), members, strict=True
    ):
        expected = plain_loop(c, data, member)
        assert (expected[-1] - expected[0]).abs().max() > 1e-3, "the network must have moved"
        torch.testing.assert_close(logits.T, expected[-1], rtol=0, atol=1e-9)
    return ensemble


@pytest.mark.parametrize(
    ("depth", "loss", "bias", "optimiser"),
    list(itertools.product([1, 2, 3, 5], LOSSES, [False, True], OPTIMISERS)),
)
def test_dense_class_space_step(depth, loss, bias, optimiser):
    check(DenseLinear, images(), (0, 7), depth=depth, width=7, loss=loss, bias=bias, **optimiser)


@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize("decay", [{}, {"weight_decay": 0.1, "lr_decay": 2, "lr_decay_every": 9}])
@pytest.mark.parametrize("kind", [FusedLayer, DeferredLayer])
def test_wide_layers_with_and_without_a_compiler(loss, decay, kind, monkeypatch):
    """Forty steps, so that the waiting updates are applied twice and some still wait."""
    monkeypatch.setattr(thin, "_COMPILER", kind is FusedLayer)
    settings = {"widths": "400x380", "bias": True, "loss": loss, "epochs": 10, "lr": 0.003}
    ensemble = check(DenseLinear, images(), (0, 1), **settings, **decay)
    assert type(ensemble.learner._layers[1]) is kind


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize(("k", "rows", "columns"), [(1, 1, 3), (2, 8, 32), (5, 13, 21), (12, 3, 9)])
def test_the_kernels_equal_blas_at_every_edge(dtype, k, rows, columns, monkeypatch):
    monkeypatch.setattr(thin, "LARGE", 0)
    s, g = torch.randn(3, rows, k, dtype=dtype).mT, torch.randn(3, k, columns, dtype=dtype)
    guarded = torch.randn(5, rows, columns, dtype=dtype)
    before, w = guarded.clone(), guarded[1:4]
    assert thin.compiled(k, w)
    up = g @ w.mT
    torch.testing.assert_close(thin.times(s, w), s @ w)
    torch.testing.assert_close(thin.times_transposed(g, w), up)
    torch.testing.assert_close(thin.times_transposed_and_update(g, w, s, 0.9), up)
    before[1:4] = 0.9 * before[1:4] + s.mT @ g
    torch.testing.assert_close(guarded, before)


def test_full_batch():
    check(DenseLinear, images(), (0, 1), width=5, batch_size=60, loss="squared")


@pytest.mark.parametrize(
    ("shape", "loss", "optimiser"),
    [
        ((3, 16, 16), "cross-entropy", OPTIMISERS[0]),
        ((1, 8, 8), "squared", OPTIMISERS[3]),  # Upsampled.
        ((1, 19, 17), "cross-entropy", OPTIMISERS[3]),  # Pooling drops rows.
    ],
)
def test_convolutional_class_space_step(shape, loss, optimiser):
    dataset = images(20, shape)
    check(ConvLinear, dataset, model="linear-stvgg", loss=loss, epochs=2, **optimiser)


@pytest.mark.parametrize("optimiser", OPTIMISERS)
def test_stacked_mlps(optimiser):
    check(Stacked, images(), (0, 1, 2), model="mlp", depth=3, width=9, bias=True, **optimiser)


def test_linear_networks_with_many_classes_use_autograd():
    check(Stacked, images(classes=12), (0, 1), depth=3, width=9, bias=True)
    check(Single, images(20, (1, 8, 8), classes=9), model="linear-stvgg", epochs=1)


@pytest.mark.parametrize("model", ["stvgg", "vgg19"])
def test_non_linear_cnns(model):
    """Also trap 9: the loop reads its predictions in eval mode, without dropout."""
    check(Single, images(6, (1, 8, 8)), model=model, epochs=1, batch_size=4)


def test_every_record_equals_the_plain_loops():
    dataset = images()
    settings = {"width": 8, "lr": 0.05, "epochs": 12, "batch_size": 16, "precision": "float64"}
    results = train(dataset, (4, 5), **settings)
    c = Condition.of(**settings)
    logits = plain_loop(c, Preparer(dataset).prepare(c), 5)
    y = torch.tensor(dataset.y_train)
    correct = (logits.argmax(2) == y).numpy()
    probabilities, onehot = logits.softmax(2), functional.one_hot(y)
    p = probabilities[1:, range(60), y].numpy()
    margin = logits[1:, range(60), y] - (logits[1:] - 1e9 * onehot).amax(2)

    def rows(table):
        return results.tables[table].to_pandas().query("member == 5 and split == 'train'")

    np.testing.assert_array_equal(np.stack(rows("predictions").correct), correct)
    curves, each = rows("curves"), rows("accessibility")
    assert list(curves.epoch) == list(range(13)) and list(curves.step) == list(range(0, 52, 4))
    np.testing.assert_allclose(curves.accuracy, correct.mean(1))
    np.testing.assert_allclose(curves.loss, [functional.cross_entropy(z, y) for z in logits])
    np.testing.assert_allclose(each.accessibility, correct[1:].mean(0))  # Less epoch 0.
    np.testing.assert_allclose(each.confidence, p.mean(0), atol=1e-6)
    np.testing.assert_allclose(each.variability, p.std(0), atol=1e-6)
    np.testing.assert_allclose(each.margin, margin.mean(0), atol=1e-6)
    np.testing.assert_allclose(each.el2n, (probabilities[2] - onehot).norm(dim=1), atol=1e-6)


def test_one_layer_follows_its_closed_form_along_each_pc():
    """Full-batch descent on the squared loss shrinks PC j's distance by 1 - lr·d_j a step."""
    dataset = images(200)
    settings = {"depth": 1, "loss": "squared", "batch_size": 200, "lr": 0.02, "epochs": 20}
    table = train(dataset, convergence=True, precision="float64", **settings).tables["convergence"]
    steps, distance = to_array(table["step"]), to_array(table["distance"])
    assert list(steps) == [0, 1, 2, 4, 8, 16, 20]
    rates = 1 - 0.02 * Preparer(dataset).spectrum("uncentred").eigenvalues
    np.testing.assert_allclose(distance, distance[0] * rates ** steps[:, None], atol=1e-5)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")
@pytest.mark.parametrize("model", ["linear", "mlp", "linear-stvgg"])
def test_a_gpu_gives_the_cpus_results(model):
    dataset, settings = images(40, (3, 16, 16)), {"epochs": 2, "batch_size": 16, "model": model}
    cpu, gpu = (
        train(dataset, convergence=True, device=device, precision="float64", **settings).tables
        for device in ("cpu", "cuda")
    )
    np.testing.assert_allclose(gpu["curves"]["loss"], cpu["curves"]["loss"], rtol=1e-8)
    weights = [to_array(tables["convergence"]["weights"]) for tables in (gpu, cpu)]
    np.testing.assert_allclose(*weights, atol=1e-6)
