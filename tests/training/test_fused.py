"""The fused step follows a plain autograd loop, at every edge of its bands and vectors."""

import dataclasses

import numpy as np
import pytest
import torch

from helpers import images, prepare
from pcbias._conditions.condition import Condition
from pcbias._training.kernels import bands, fused_kernel, vector_code
from pcbias._training.kernels.pixels import as_pixels
from pcbias._training.steps import fastest, fused
from pcbias._training.steps.fused import FusedLinear
from reference import plain_loop, trainer_for

SCHEDULE = {"weight_decay": 0.05, "lr_decay": 2, "lr_decay_every": 3}


@pytest.fixture(autouse=True)
def however_few_the_steps(monkeypatch):
    monkeypatch.setattr(fastest, "_FEWEST_FUSED_STEPS", 0)


def trainer(dataset, members=(0, 7), measure=(), **settings):
    # Batches of 26 leave a short band in each, and a short batch at the end of an epoch.
    c = Condition.of(**{"lr": 0.01, "epochs": 3, "batch_size": 26, **settings})
    data, measurements = prepare(dataset, c, measure)
    ensemble = trainer_for(c, data, members, "cpu", measurements)
    assert type(ensemble.learner) is FusedLinear
    return c, data, ensemble


def check(dataset, tolerance=1e-9, **settings):
    c, data, ensemble = trainer(dataset, **{"precision": "float64", **settings})
    list(ensemble)
    found = ensemble.learner.logits(torch.tensor(data.x_train))
    for logits, member in zip(found, (0, 7), strict=True):
        expected = plain_loop(c, data, member)
        assert (expected[-1] - expected[0]).abs().max() > 1e-2, "the network must have moved"
        torch.testing.assert_close(logits.T, expected[-1], rtol=0, atol=tolerance)
    return ensemble.learner


def photos(**more):
    """Bytes, in channels that use all the levels, a few of them, and every other one."""
    dataset = images(shape=(3, 5, 7), **more)
    x = np.concatenate([dataset.x_train, dataset.x_test])
    x = np.rint((x - x.min()) / np.ptp(x) * [[[400]], [[30]], [[100]]]) * [[[1]], [[1]], [[2]]]
    x = (x - [[[70]], [[0]], [[0]]]).clip(0, 255).astype(np.uint8)
    return dataclasses.replace(dataset, x_train=x[:60], x_test=x[60:])


@pytest.mark.parametrize("loss", ["cross-entropy", "squared"])
@pytest.mark.parametrize("layers", [{"depth": 1}, {"width": 7}, {"widths": "18x1x9"}])
@pytest.mark.parametrize("more", [{}, SCHEDULE])
def test_each_depth_and_loss(loss, layers, more):
    check(images(shape=(1, 5, 7)), loss=loss, **layers, **more)


@pytest.mark.parametrize("classes", [2, 12])
def test_one_vector_and_more_than_fit_in_the_registers(classes):
    check(images(classes=classes), width=16)


@pytest.mark.parametrize(
    ("classes", "settings"),
    [
        (2, {"depth": 1}),
        (3, {"width": 7, "loss": "squared", "standardise": "global", **SCHEDULE}),
        (12, {"depth": 3, "width": 9}),
        (3, {"width": 7, "precision": "float32", "tolerance": 2e-5}),
    ],
)
def test_rows_as_bytes(classes, settings, monkeypatch):
    monkeypatch.setattr(fused, "_CACHED", 0)
    assert check(photos(classes=classes), **settings)._pixels


def test_only_rows_that_are_bytes_to_rounding_are_read_as_bytes():
    c = Condition.of()
    x = prepare(photos(), c)[0].x_train.copy()
    levels, (scale, offset) = as_pixels(x, 3)
    np.testing.assert_allclose(offset + scale * levels, x, rtol=0, atol=1e-6)
    assert as_pixels(prepare(photos(), Condition.of(whiten="zca"))[0].x_train, 3) is None
    for change in (1e-4, 300 * float(scale[0]), np.nan):  # In a row that isn't sampled.
        changed = x.copy()
        changed[58, 0] += change
        assert as_pixels(changed, 3) is None


def test_float32():
    check(images(shape=(3, 5, 5)), 2e-5, width=21, depth=3, precision="float32", **SCHEDULE)


def test_the_other_size_of_register(monkeypatch):
    other = {(32, 64): (16, 32), (16, 32): (32, 64)}[vector_code.registers()]
    for module in (bands, vector_code):
        monkeypatch.setattr(module, "registers", lambda: other)
    monkeypatch.setattr(fused_kernel, "compiled", fused_kernel.compiled.__wrapped__)
    check(images(52, (1, 5, 7), classes=5), width=10, epochs=1)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_the_exponential_is_right_to_rounding(dtype):
    f = vector_code.Function(dtype.itemsize, arrays=1, factors=0)
    count, array = f.arguments
    f.loop(count, lambda i: f.store(f.at(array, i, 4), f.exp(f.load(f.at(array, i, 4), 4))))
    x = torch.cat([-torch.linspace(0, 59, 9997), torch.tensor([-1e9, -np.inf, np.nan])]).to(dtype)
    found = x.clone()
    f.compile()(len(x) // 4, found.data_ptr())
    torch.testing.assert_close(found[:-3], x[:-3].exp(), rtol=2 * torch.finfo(dtype).eps, atol=0)
    assert (found[-3:-1] < 1e-25).all() and found[-1].isnan()


def test_neither_a_checkpoint_nor_a_measurement_nor_the_block_changes_a_bit():
    def weights(ensemble):
        list(ensemble)
        return torch.cat([layer[-1].flatten() for layer in ensemble.learner.layers()])

    settings = {"dataset": images(shape=(3, 5, 5)), "width": 21, "depth": 3}
    plain, stopped, resumed = (trainer(**settings)[2] for _ in range(3))
    resumed.restore(next(stopped.checkpoint() for _ in stopped if stopped.between_epochs))
    alone = trainer(**settings, members=[7], measure=["convergence"])[2]
    expected = weights(plain)
    assert torch.equal(weights(resumed), expected) and torch.equal(weights(alone), expected)
    assert alone.results().tables["convergence"]["step"].to_pylist() == [0, 1, 2, 4, 8, 9]


@pytest.mark.parametrize("lr", [1e3, 1e30])
def test_divergence_is_seen(lr):
    *_, ensemble = trainer(images(shape=(3, 5, 5)), width=21, depth=3, lr=lr)
    list(ensemble)
    assert {row["state"] for row in ensemble.results().members} == {"diverged"}
