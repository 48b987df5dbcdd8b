"""What only a GPU can check. These need only torch, numpy, scipy, pyarrow and pytest.

`make gpu-check` sets PCBIAS_TEST_DEVICE. With `cuda` a missing GPU is a failure, and with `cpu` the
tests that can do without one run, which keeps them in working order.
"""

import dataclasses
import math
import os

import numpy as np
import pytest
import torch

from pcbias._bench.cases import CASES
from pcbias._bench.compare import compare
from pcbias._conditions.condition import Condition
from pcbias._conditions.user_code.code import Captures
from pcbias._measurements._declaration import resolve_measurements
from pcbias._training.device import gpu_obstacle
from pcbias._training.steps import cuda_graphs
from reference import final_logits, noise, plain_loop, resumed, trainer_for

DEVICE = os.environ.get("PCBIAS_TEST_DEVICE") or ("cuda" if torch.cuda.is_available() else None)
pytestmark = pytest.mark.skipif(not DEVICE, reason="needs a CUDA GPU")
cuda_only = pytest.mark.skipif(DEVICE != "cuda", reason="needs a CUDA GPU")

SCALE = 1 if DEVICE == "cuda" else 0.2  # A CPU only keeps these tests in working order.
WITHOUT_DROPOUT = [
    {"widths": "400x400", "bias": True, "weight_decay": 0.01, "flip": True, "crop": 2},
    {"width": 16, "optimizer": "adamw"},
    {"model": "mlp", "width": 16, "bias": True, "momentum": 0.9},
    {"model": "linear-stvgg", "filter_scale": 0.25 * SCALE},
    {"model": "vgg19", "filter_scale": 0.125 * SCALE, "lr": 1e-5},
]
STVGG = {"model": "stvgg", "filter_scale": 0.25 * SCALE}
MODELS = [*WITHOUT_DROPOUT, STVGG, {**STVGG, "optimizer": "adamw"}]


def condition(settings, precision="float64"):
    """On 20 examples: two rates, which reach a graph as a tensor."""
    schedule = {"lr": 0.003, "lr_decay": 2, "lr_decay_every": 15, "epochs": 10, "batch_size": 8}
    if DEVICE != "cuda":
        schedule |= {"lr_decay_every": 6, "epochs": 4}
    return Condition.of(**schedule | settings, precision=precision)


def trained(c, members=(0, 1), device=DEVICE):
    return final_logits(trainer_for(c, noise(c), members, device), noise(c), device)


def assert_close(found, expected):
    torch.testing.assert_close(found, expected, rtol=0, atol=1e-6)


@pytest.mark.parametrize("settings", WITHOUT_DROPOUT)
def test_a_gpu_gives_the_cpus_results(settings):
    c = condition(settings)
    data = noise(c)
    data = dataclasses.replace(data, extras={"basis": np.eye(5, 768)})
    measure = resolve_measurements("test", ["convergence"], Captures())
    cpu, gpu = (trainer_for(c, data, (0, 1), device, measure) for device in ("cpu", DEVICE))
    assert_close(final_logits(gpu, data, DEVICE), final_logits(cpu, data))
    found, expected = gpu.results().tables, cpu.results().tables
    assert found["predictions"].equals(expected["predictions"])
    np.testing.assert_allclose(found["curves"]["loss"], expected["curves"]["loss"], atol=1e-6)
    weights = (tables["convergence"]["weights"].to_pylist() for tables in (found, expected))
    np.testing.assert_allclose(*weights, atol=1e-5)


@pytest.mark.parametrize("settings", [*WITHOUT_DROPOUT, {"width": 16, "holdout": 0.25}])
def test_float32_follows_float64(settings):
    """Real runs are in float32, which takes other kernels."""
    brief = settings | {"epochs": 5}
    found, expected = trained(condition(brief, "float32")), trained(condition(brief), device="cpu")
    assert (found - expected).norm() < 0.02 * expected.norm()


@cuda_only
def test_the_card_is_found_usable():
    assert gpu_obstacle() is None


@pytest.mark.parametrize("settings", WITHOUT_DROPOUT[:3])
def test_batches_of_one_example(settings):
    c = condition(settings | {"batch_size": 1, "epochs": 2})
    assert_close(trained(c), trained(c, device="cpu"))


@cuda_only
@pytest.mark.parametrize("settings", MODELS)
def test_graphs_equal_ordinary_steps(settings, monkeypatch):
    c = condition(settings)
    replayed = trained(c)
    monkeypatch.setattr(cuda_graphs, "_WARM_UP", math.inf)
    assert_close(replayed, trained(c))


@pytest.mark.parametrize("precision", ["float64", "float32"])
@pytest.mark.parametrize(
    "settings",
    [
        {"widths": "512x512"},  # Its updates are deferred.
        {"widths": "512x512", "schedule": "cosine", "warmup": 4},
        {"model": "mlp", "width": 16, "optimizer": "adamw", "schedule": "linear", "warmup": 4},
    ],
)
def test_graphs_of_many_steps_follow_the_plain_loop(settings, precision):
    c = condition(settings | {"lr": 0.001, "lr_decay": 1, "epochs": 3}, precision)
    data = noise(c, 23 * c.batch_size)
    found = final_logits(trainer_for(c, data, (0, 1), DEVICE), data, DEVICE)[1]
    expected = plain_loop(c, data, 1)[-1]
    assert (found - expected).norm() < (1e-9 if precision == "float64" else 1e-3) * expected.norm()


@pytest.mark.parametrize("settings", MODELS)
def test_a_member_depends_neither_on_its_block_nor_on_a_stop(settings):
    c = condition(settings)
    together = trained(c, (0, 1, 2))
    assert_close(trained(c, [2])[0], together[2])
    assert_close(final_logits(resumed(c, noise(c), (0, 1, 2), DEVICE), noise(c), DEVICE), together)


@cuda_only
@pytest.mark.parametrize("settings", MODELS)
def test_steps_never_wait_for_the_gpu(settings):
    c = condition(settings, "float32")
    list(ensemble := trainer_for(c, noise(c), (0, 1), "cuda"))
    ensemble._replay.start(1, ensemble._seeds, [c.lr] * 3)
    torch.cuda.set_sync_debug_mode("error")
    try:
        ensemble._replay.run_until(3)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert ensemble._replay._counter.item() == 3


@cuda_only
@pytest.mark.parametrize("precision", ["tf32", "bfloat16"])
@pytest.mark.parametrize("settings", [{"width": 256}, {"model": "mlp", "width": 256}, MODELS[3]])
def test_reduced_precision_is_the_same_run_rounded(settings, precision):
    if torch.cuda.get_device_capability() < (8, 0):
        pytest.skip("needs an Ampere GPU or newer")
    reduced = trained(condition(settings, precision))
    assert torch.backends.cudnn.allow_tf32 == (precision == "tf32")
    full = trained(condition(settings, "float32"))
    assert not torch.backends.cudnn.allow_tf32 and not torch.backends.cuda.matmul.allow_tf32
    assert (reduced - full).norm() < 0.1 * full.norm()
    assert precision == "tf32" or not torch.equal(reduced, full)  # cuBLAS may decline TF32.


@cuda_only
@pytest.mark.parametrize("case", [case for case in CASES if case.device == "cuda"])
def test_the_benchmarks_gpu_cases_run(case):
    brief = dataclasses.replace(case.condition, epochs=2)
    small = dataclasses.replace(case, condition=brief, members=2, examples=300)
    assert compare(small, repeats=1).recording.ratio > 0
