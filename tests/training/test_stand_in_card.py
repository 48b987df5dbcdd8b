"""The CUDA branches of training, on the stand-in card. test_gpu.py has what needs a real one."""

import numpy as np
import pyarrow as pa
import pytest
import torch
from torch import nn

import pcbias
import standin
from helpers import images, prepare
from pcbias._conditions.condition import Condition
from pcbias._conditions.user_code.code import capture
from pcbias._data.dataset import Outline
from pcbias._measurements import penultimate
from pcbias._theory.neighbours import nearest
from pcbias._training.steps import cuda_graphs, deferred
from reference import final_logits, noise, plain_loop, resumed, trainer_for

# 23 steps an epoch are two whole windows and a short one.
DENSE = {"width": 7, "lr": 0.01, "epochs": 3, "batch_size": 6, "precision": "float64"}
DENSE_ROWS, SMALL = 135, (1, 4, 4)
CNN = DENSE | {"filter_scale": 1 / 32, "lr": 0.003}
COSINE = {"schedule": "cosine", "warmup": 4}
HALVING = {"lr_decay": 2, "lr_decay_every": 7}


@pytest.fixture(autouse=True)
def early_captures(monkeypatch):
    monkeypatch.setattr(cuda_graphs, "_WARM_UP", 1)


@pytest.fixture
def deferring(monkeypatch):
    """In every layer but those of 5 rows, so that both kinds of layer meet."""
    monkeypatch.setattr(deferred, "_gains", lambda rows, columns, _: 5 not in (rows, columns))


def with_dropout(shape, classes):
    return nn.Sequential(nn.Flatten(), nn.LazyBatchNorm1d(), nn.Dropout(), nn.LazyLinear(classes))


@pcbias.loss
def hinge(logits, labels):
    return nn.functional.multi_margin_loss(logits, labels, p=2, reduction="none")


def assert_same_tables(found, expected):
    assert found.keys() == expected.keys()
    for name, table in expected.items():
        assert found[name].schema == table.schema
        for key in table.column_names:
            a, b = (each[key].combine_chunks() for each in (found[name], table))
            while pa.types.is_nested(a.type):
                a, b = a.flatten(), b.flatten()
            if pa.types.is_floating(a.type):
                a, b = (each.to_numpy(zero_copy_only=False) for each in (a, b))
                np.testing.assert_allclose(a, b, rtol=1e-5, atol=1e-6, err_msg=f"{name}.{key}")
            else:
                assert a.equals(b), f"{name}.{key}"


@pytest.mark.parametrize(
    ("kind", "settings", "graphs"),
    [
        ("DenseLinear", {"depth": 3, "bias": True, "weight_decay": 0.1, "flip": True}, 2),
        ("DenseLinear", {"holdout": 0.1, "balance": True, "momentum": 0.5, **COSINE}, 2),
        ("DenseLinear", {"batch_size": 1000, "loss": "squared"}, 0),
        ("DenseLinear", {"loss": hinge, "batch_size": 50}, 0),
        ("DeferredLinear", {"depth": 3}, 2),
        ("Stacked", {"model": "mlp", "bias": True, "optimizer": "adamw", "crop": 1}, 2),
        ("Stacked", {"model": "mlp", "precision": "bfloat16", "batch_size": 50, **HALVING}, 1),
        ("SideBySide", {"model": "linear-stvgg", "momentum": 0.9, **CNN}, 1),
        ("SideBySide", {"model": "stvgg", **CNN}, 1),
        ("BuiltIn", {"model": "vgg19", **CNN, "lr": 1e-6}, 1),
        ("UserModule", {"model": with_dropout, "batch_size": 50}, 0),
    ],
)
def test_a_resumed_block_gives_the_cpus_tables_and_no_step_waits(kind, settings, graphs, deferring):
    settings = {key: capture(v) if callable(v) else v for key, v in (DENSE | settings).items()}
    c = Condition.of(**settings)
    dataset = images(12, (1, 8, 8)) if c.convolutional else images(DENSE_ROWS, SMALL)
    names = ["projections", "convergence", "penultimate"] + ["held_out"] * bool(c.holdout)
    data, measure = prepare(dataset, c, [pcbias.measurement(n, every="last") for n in names])
    members = [3] if kind in ("BuiltIn", "UserModule") else [3, 4]
    expected = trainer_for(c, data, members, "cpu", measure)
    list(expected)
    with standin.card() as card:
        ensemble = resumed(c, data, members, "cuda", measure)
        before = card.count["captures"]
        steps = standin.counts_of_last_epoch(ensemble, card)
        found = ensemble.results().tables
    assert type(ensemble.learner).__name__ == kind
    assert_same_tables(found, expected.results().tables)
    assert card.count["captures"] - before == graphs
    # The host waits only as the epoch starts, to send its rows, moves and rates.
    sent = (c.batch_size < len(data.y_train)) + bool(c.flip or c.crop) + (not c.constant_lr)
    assert steps["d2h"] == 0 and steps["h2d"] == sent


@pytest.mark.parametrize(
    ("kind", "settings"),
    [
        ("DeferredLinear", {"widths": "7x6x5x8", "bias": True}),
        ("DeferredLinear", {"depth": 3, "loss": "squared", **COSINE}),
        ("DenseLinear", {"depth": 3, "weight_decay": 0.1, "schedule": "linear", "warmup": 3}),
        ("DenseLinear", {"momentum": 0.5, "weight_decay": 0.1, "bias": True, **HALVING}),
        ("Stacked", {"model": "mlp", "weight_decay": 0.1, **COSINE}),
        ("Stacked", {"model": "mlp", "optimizer": "adamw", "weight_decay": 0.1, **COSINE}),
        ("Stacked", {"model": "mlp", "optimizer": "adamw", "precision": "float32", **COSINE}),
        ("BuiltIn", {"model": "stvgg", **CNN, **COSINE}),
    ],
)
def test_graphs_follow_the_plain_loop_under_any_schedule(kind, settings, deferring):
    c = Condition.of(**DENSE | {"epochs": 2} | settings)
    data = noise(c, 18) if c.convolutional else noise(c, DENSE_ROWS, SMALL)
    with standin.card() as card:
        ensemble = trainer_for(c, data, [3], "cuda")
        found = final_logits(ensemble, data, "cuda")[0]
    assert type(ensemble.learner).__name__ == kind
    assert card.count["captures"] == (2 if c.dense else 1)
    expected = plain_loop(c, data, 3)
    assert (expected[-1] - expected[0]).abs().max() > 1e-3, "the network must have moved"
    tolerance = 1e-9 if c.dtype == "float64" else 1e-5
    torch.testing.assert_close(found, expected[-1], rtol=0, atol=tolerance)


def test_neither_a_stop_nor_a_measurement_changes_a_bit_of_deferred_updates(deferring):
    c = Condition.of(**DENSE | {"depth": 3, "precision": "float32", "epochs": 2})
    data, measure = prepare(images(DENSE_ROWS, SMALL), c, [pcbias.measurement("weights", steps=7)])
    with standin.card():
        undisturbed = final_logits(trainer_for(c, data, [0, 1], "cuda"), data, "cuda")
        disturbed = resumed(c, data, [0, 1], "cuda", measure)
        assert torch.equal(final_logits(disturbed, data, "cuda"), undisturbed)
        found = disturbed.results().tables["weights@steps-7"]
    list(on_cpu := trainer_for(c, data, [0, 1], "cpu", measure))
    tables = found, on_cpu.results().tables["weights@steps-7"]
    weights = (np.frombuffer(b"".join(t["bytes"].to_pylist()), np.float32) for t in tables)
    np.testing.assert_allclose(*weights, atol=1e-5)  # The open window's updates are in them.


@pytest.mark.parametrize(("settings", "passes"), [({}, 2.7), ({"weight_decay": 0.1}, 4.1)])
def test_a_window_is_one_launch_and_deferring_spares_passes(settings, passes):
    c = Condition.of(width=512, epochs=2, batch_size=4, **settings)
    with standin.card() as card:
        ensemble = trainer_for(c, noise(c, 4 * 40, (512, 1, 1), 2), [0], "cuda")
        steps = standin.counts_of_last_epoch(ensemble, card)
    assert passes - 0.4 < steps["bytes"] / 40 / (4 * 512**2) < passes + 0.1
    assert steps["launches"] <= 4 + 4  # Four windows, and the epoch's start and end.


@pytest.mark.parametrize("examples", [5, 130])
def test_the_cards_neighbours_are_the_cpus_even_among_ties(examples, monkeypatch):
    monkeypatch.setattr(penultimate, "_DISTANCES", 50 * examples)
    x = np.random.default_rng(0).integers(3, size=(examples, 4)).astype(np.float32)
    with standin.card() as card:
        found = penultimate._nearest_on_card(torch.tensor(x, device="cuda"), 100)
        assert found.is_cuda and card.count["copied bytes"] <= 16 * examples
    np.testing.assert_array_equal(found, nearest(x, 100))


def test_a_card_too_old_for_tf32_is_refused_with_a_remedy():
    c = Condition.of(width=2, precision="tf32")
    with standin.card(), pytest.MonkeyPatch.context() as patch:
        patch.setattr(torch.cuda, "get_device_capability", lambda _: (7, 5))
        with pytest.raises(pcbias.InputError, match=r"Ampere.*--set precision=float32"):
            trainer_for(c, noise(c), [0], "cuda")


def test_no_product_on_a_gpu_needs_a_compiler():
    c = Condition.of(width=2)
    trainer_for(c, noise(c), [0])
    (kernel,) = (k for k in torch._C._dispatch_dump("aten::bmm").splitlines() if k[:4] == "CUDA")
    assert "_native" not in kernel


def test_a_card_takes_several_small_cnns_at_once():
    def cost(model):
        c = Condition(model=model)
        return c.part("model").cost(c, Outline("", (3, 32, 32), 5, 2500, 500))

    models = ["linear-stvgg", "stvgg", "vgg19", "own"]
    assert [cost(model).stack(on_gpu=True) for model in models] == [10, 5, 1, 1]
    assert [cost(model).stack(on_gpu=False) for model in models] == [1, 1, 1, 1]
    assert [cost("stvgg").gpu_share(members) for members in (5, 10)] == [0.25, 1]
