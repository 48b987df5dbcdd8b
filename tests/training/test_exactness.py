"""Every way of taking a step follows a plain autograd loop with torch's own optimiser."""

import itertools

import numpy as np
import pytest
import torch
from torch.nn import functional

from helpers import images, train
from pcbias._base.errors import InputError
from pcbias._conditions.condition import Condition
from pcbias._data.dataset import Outline
from pcbias._data.prepare import Preparer
from pcbias._store.schemas import to_array
from pcbias._training.kernels import products, thin
from pcbias._training.seeds import Seeds
from pcbias._training.steps.autograd import BuiltIn
from pcbias._training.steps.conv_linear import ConvLinear
from pcbias._training.steps.dense_layers import FusedLayer
from pcbias._training.steps.dense_linear import DenseLinear
from pcbias._training.steps.elu import Elu
from pcbias._training.steps.side_by_side import SideBySide
from pcbias._training.steps.stacked import Stacked
from reference import final_logits, noise, plain_loop, trainer_for

LOSSES = ["cross-entropy", "squared"]
OPTIMISERS = [
    {},
    {"momentum": 0.9},
    {"weight_decay": 0.05},
    {"momentum": 0.5, "weight_decay": 0.05, "lr_decay": 2, "lr_decay_every": 3},
    {"optimizer": "adamw", "weight_decay": 0.05, "lr_decay": 2, "lr_decay_every": 3},
]
NARROW = {"filter_scale": 1 / 8}


def check(kind, dataset, members=(3,), **settings):
    # 16 doesn't divide the examples, so every epoch ends with a short batch.
    c = Condition.of(**{"lr": 0.01, "epochs": 3, "batch_size": 16, **settings}, precision="float64")
    data = Preparer(dataset).prepare(c)
    ensemble = trainer_for(c, data, members)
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
    list(itertools.product([1, 2, 5], LOSSES, [False, True], OPTIMISERS)),
)
def test_dense_class_space_step(depth, loss, bias, optimiser):
    check(DenseLinear, images(), (0, 7), depth=depth, width=7, loss=loss, bias=bias, **optimiser)


@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize("decay", [{}, {"weight_decay": 0.1, "lr_decay": 2, "lr_decay_every": 9}])
@pytest.mark.parametrize("compiler", [True, False])
def test_wide_layers_with_and_without_a_compiler(loss, decay, compiler, monkeypatch):
    monkeypatch.setattr(products, "COMPILER", compiler)
    settings = {"widths": "400x380", "bias": True, "loss": loss, "epochs": 4, "lr": 0.003}
    ensemble = check(DenseLinear, images(), (0, 1), **settings, **decay)
    assert type(ensemble.learner._layers[1]) is FusedLayer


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


@pytest.mark.parametrize("optimiser", [OPTIMISERS[0], *OPTIMISERS[3:]])
def test_kernels_on_the_batch_the_layers_and_the_evaluation(optimiser, monkeypatch):
    monkeypatch.setattr(thin, "LARGE", 0)
    check(DenseLinear, images(), (0, 1), width=9, bias=True, **optimiser)


@pytest.mark.parametrize(
    ("dtype", "rows", "inner", "columns"),
    [(torch.float32, 13, 531, 83), (torch.float64, 6, 9, 32), (torch.float64, 1, 1, 1)],
)
@pytest.mark.parametrize("transposed", [False, True])
def test_the_product_equals_blas_at_every_edge(
    dtype, rows, inner, columns, transposed, monkeypatch
):
    monkeypatch.setattr(products, "_LEAST", 0)
    a, b = torch.randn(3, inner, rows, dtype=dtype), torch.randn(3, inner, columns, dtype=dtype)
    a, b = (a.mT.contiguous(), b.mT.contiguous().mT) if transposed else (a.mT, b)
    guarded = torch.randn(5, rows, columns, dtype=dtype)
    expected, close = (
        guarded.double().clone(),
        {"rtol": 0, "atol": inner * 2 * torch.finfo(dtype).eps},
    )
    assert products._compiled(a, b)
    products.add_to(guarded[1:4], a, b, 0.9, -0.5)
    expected[1:4] = 0.9 * expected[1:4] - 0.5 * a.double() @ b.double()
    torch.testing.assert_close(guarded.double(), expected, **close)
    products.add_to(guarded[1:4].fill_(torch.nan), a, b, 0, 1)
    torch.testing.assert_close(guarded[1:4], a @ b, **close)


@pytest.mark.parametrize("optimiser", [OPTIMISERS[0], OPTIMISERS[3]])
def test_mlps_by_the_compiled_product(optimiser, monkeypatch):
    monkeypatch.setattr(products, "_LEAST", 0)
    check(Stacked, images(150), (0, 1), model="mlp", width=9, bias=True, epochs=1, **optimiser)


def test_the_fast_elu_is_torchs():
    x = torch.tensor([-800, -3, -1e-9, 0, 1e-9, 2, 800, torch.nan], dtype=torch.float64)
    x.requires_grad_()
    found, expected = Elu(inplace=True)(x.clone()), functional.elu(x)
    slopes = (torch.autograd.grad(each[:-1].sum(), x)[0][:-1] for each in (found, expected))
    torch.testing.assert_close(found, expected, rtol=0, atol=1e-15, equal_nan=True)
    torch.testing.assert_close(*slopes, rtol=0, atol=1e-15)


def test_full_batch():
    check(DenseLinear, images(), (0, 1), width=5, batch_size=60, loss="squared")


@pytest.mark.parametrize(
    ("shape", "loss", "optimiser"),
    [
        ((3, 16, 16), "cross-entropy", OPTIMISERS[0]),
        ((1, 8, 8), "squared", OPTIMISERS[3]),  # Upsampled.
        ((1, 19, 17), "cross-entropy", OPTIMISERS[3]),  # Pooling drops rows.
        ((2, 16, 16), "squared", {**OPTIMISERS[4], "flip": True, "crop": 3}),
    ],
)
def test_convolutional_class_space_step(shape, loss, optimiser):
    dataset = images(20, shape)
    check(ConvLinear, dataset, model="linear-stvgg", loss=loss, epochs=2, **optimiser, **NARROW)


@pytest.mark.parametrize("optimiser", OPTIMISERS)
def test_stacked_mlps(optimiser):
    check(Stacked, images(), (0, 1, 2), model="mlp", depth=3, width=9, bias=True, **optimiser)


@pytest.mark.parametrize("bias", [False, True])
def test_two_classes_are_recorded_as_the_plain_loop_would(bias):
    dataset, settings = images(classes=2), {"width": 7, "bias": bias}
    found = check(DenseLinear, dataset, **settings).results().tables
    c = Condition.of(lr=0.01, epochs=3, batch_size=16, precision="float64", **settings)
    logits, y = plain_loop(c, Preparer(dataset).prepare(c), 3), torch.tensor(dataset.y_train)
    curves, answers = (
        found[t].to_pandas().query("split == 'train'") for t in ("curves", "predictions")
    )
    losses = [float(functional.cross_entropy(each, y)) for each in logits]
    np.testing.assert_allclose(curves.loss, losses, rtol=1e-9)
    np.testing.assert_array_equal(np.stack(answers.correct), [e.argmax(1) == y for e in logits])


def test_linear_networks_with_many_classes_use_backpropagation():
    check(Stacked, images(classes=12), (0, 1), depth=3, width=9, bias=True)
    check(BuiltIn, images(20, (1, 8, 8), classes=9), model="linear-stvgg", epochs=1, **NARROW)


@pytest.mark.parametrize("model", ["stvgg", "vgg19"])
@pytest.mark.parametrize(
    ("kind", "members", "settings"),
    [(BuiltIn, [3], {}), (SideBySide, [3, 4], {"optimizer": "adamw", "lr": 1e-4, "crop": 1})],
)
def test_non_linear_cnns(model, kind, members, settings):
    """Also trap 9: the loop reads its predictions in eval mode, without dropout."""
    settings = {"model": model, "epochs": 2, "batch_size": 4, **NARROW, **settings}
    check(kind, images(7, (2, 8, 8)), members, **settings)


@pytest.mark.parametrize(("kind", "model"), [(DenseLinear, "linear"), (Stacked, "mlp")])
@pytest.mark.parametrize(
    "settings", [{"flip": True}, {"crop": 2}, {"flip": True, "crop": 1, "batch_size": 60}]
)
def test_flips_and_crops(kind, model, settings):
    check(kind, images(shape=(2, 4, 5)), (0, 1), model=model, width=6, **settings)


def test_every_flip_and_crop_is_drawn_anew_for_each_member_and_epoch():
    draws = [Seeds(1, member).moves(epoch, 999, True, 2) for member in (0, 1) for epoch in (1, 2)]
    assert len({moves.tobytes() for moves in draws}) == 4
    assert set(map(tuple, draws[0])) == set(itertools.product(range(-2, 3), range(-2, 3), (0, 1)))
    assert not Seeds(1, 0).moves(1, 99, False, 0).any()


@pytest.mark.parametrize("model", ["linear", "mlp", "stvgg"])
def test_bfloat16_is_autocast(model, monkeypatch):
    """The weights are far nearer to those of a loop under autocast than to float32's."""
    # st-VGG's ELU works in place, and so takes its gradient from its rounded output.
    monkeypatch.setattr(torch.nn.ELU.__init__, "__defaults__", (1.0, True))
    if not torch.ops.mkldnn._is_mkldnn_bf16_supported():  # Then each layout rounds differently.
        layout = "pcbias._training.steps.autograd.layout"
        monkeypatch.setattr(layout, lambda *_: torch.contiguous_format)
    settings = {"model": model, "width": 16, "lr": 0.05, "epochs": 1, "batch_size": 10, **NARROW}
    c, full = Condition.of(**settings, precision="bfloat16"), Condition.of(**settings)
    data = noise(c)
    ensemble = trainer_for(c, data, [0])
    assert final_logits(ensemble, data).dtype == torch.float32
    ensemble.learner._condition = full  # The loop evaluates in float32.
    logits = ensemble.learner.logits(torch.tensor(data.x_train))[0].T
    near, far = ((logits - plain_loop(each, data, 0)[-1]).norm() for each in (c, full))
    assert 1e-4 < far / logits.norm() < 0.1
    assert near < far / 10


@pytest.mark.parametrize(
    ("settings", "shape", "message"),
    [
        ({"precision": "tf32"}, (1, 4, 4), "needs a GPU"),
        ({"crop": 4}, (1, 4, 4), "out of view"),
        ({"flip": True}, (16, 1, 1), "needs images"),
    ],
)
def test_a_setting_that_cannot_take_effect_is_refused(settings, shape, message):
    c = Condition.of(width=4, **settings)
    with pytest.raises(InputError, match=message):
        c.check(Outline("", shape, 3, 20, 5), 1)
        trainer_for(c, noise(c, shape=shape), [0])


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
    table = train(dataset, measure=["convergence"], precision="float64", **settings).tables[
        "convergence"
    ]
    steps, distance = to_array(table["step"]), to_array(table["distance"])
    assert list(steps) == [0, 1, 2, 4, 8, 16, 20]
    rates = 1 - 0.02 * Preparer(dataset).spectrum("uncentred").eigenvalues
    np.testing.assert_allclose(distance, distance[0] * rates ** steps[:, None], atol=1e-5)
