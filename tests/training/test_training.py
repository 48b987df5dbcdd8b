"""Models, seeds and divergence."""

import subprocess
import sys

import numpy as np
import pytest
import torch

from helpers import images, scores, train
from pcbias._conditions.condition import Condition
from pcbias._training.seeds import Seeds


def build(shape=(3, 32, 32), classes=5, **settings):
    c = Condition.of(**settings)
    return c.part("model").build(c, shape, classes, np.random.default_rng(0))


@pytest.mark.parametrize("model", ["stvgg", "linear-stvgg"])
def test_stvgg_has_the_published_size(model):
    assert sum(p.numel() for p in build(model=model).parameters()) == 1_208_101


def test_vgg19_has_sixteen_convolutions_with_batch_norm():
    network = build(model="vgg19")
    for kind in (torch.nn.Conv2d, torch.nn.BatchNorm2d):
        assert sum(isinstance(layer, kind) for layer in network) == 16
    assert network.eval()(torch.ones(2, 3072)).shape == (2, 5)


@pytest.mark.parametrize(
    ("init", "variances"),
    [
        ("glorot", [2 / 3372, 2 / 500, 2 / 300]),
        ("he", [2 / 3072, 2 / 300, 2 / 200]),
        ("variant", [1 / 300, 2 / 500, 1 / 200]),
    ],
)
def test_initial_variances(init, variances):
    layers = build(classes=100, widths="300x200", init=init)
    found = [layer.weight.var().item() for layer in layers]
    np.testing.assert_allclose(found, variances, rtol=0.03)


def test_no_two_networks_share_a_random_stream():
    changes = [{}, {"lr": 0.1}, {"whiten": "zca"}, {"labels": "shuffled"}, {"seed": 1}]
    streams = [Seeds(Condition.of(**c).entropy("ab"), m) for c in changes for m in range(10)]
    assert len({seeds.initialisation().random() for seeds in streams}) == 50
    assert len({tuple(seeds.order(e, 30)) for seeds in streams for e in (1, 2)}) == 100
    assert len({seeds.dropout(e) for seeds in streams for e in (1, 2)}) == 100


def test_untrained_networks_do_not_correlate():
    """With a tiny step, accessibility is the initialisation's, so shared seeds would give r = 1."""
    dataset = images(600, classes=2)
    settings = {"members": range(20), "width": 8, "epochs": 1, "whiten": "zca"}
    a, b = (scores(train(dataset, lr=lr, **settings)) for lr in (1e-9, 2e-9))
    r = np.corrcoef(np.vstack([a, b]))[np.triu_indices(40, 1)]
    assert abs(r.mean()) < 0.02 and r.max() < 0.6


def test_a_member_does_not_depend_on_its_block():
    settings = {"width": 8, "lr": 0.05, "batch_size": 16, "precision": "float64"}
    alone = train(images(), [2], **settings).tables["curves"].to_pandas()
    stacked = train(images(), range(5), **settings).tables["curves"].to_pandas()
    np.testing.assert_allclose(stacked.query("member == 2").loss, alone.loss, rtol=1e-12)


def test_a_longer_or_finer_run_is_the_same_run():
    def losses(**settings):
        curves = train(images(), width=8, lr=0.05, batch_size=16, **settings).tables["curves"]
        return curves.to_pandas().query("epoch <= 2").loss.to_numpy()

    np.testing.assert_array_equal(losses(epochs=2), losses(epochs=5))
    np.testing.assert_allclose(losses(epochs=2), losses(epochs=2, precision="float64"), rtol=1e-5)


@pytest.mark.parametrize(
    "settings",
    [
        {"lr": 100},
        {"lr": 1e300},
        {"lr": 1e300, "momentum": 0.5, "weight_decay": 1e300},
        {"lr": 1e30, "widths": "400x400", "weight_decay": 1e30, "batch_size": 6},
        {"lr": 1e4, "model": "mlp", "loss": "squared"},
        {"lr": 1, "depth": 1, "loss": "squared"},
    ],
)
def test_a_blow_up_is_a_result(settings):
    results = train(
        images(), (0, 1), measure=["convergence"], **{"batch_size": 16, "width": 8} | settings
    )
    assert [row["state"] for row in results.members] == ["diverged"] * 2
    assert "loss was" in results.members[0]["reason"] and not results.tables


def test_a_diverged_member_leaves_its_neighbours_alone():
    settings = {"width": 4, "depth": 3, "loss": "squared", "batch_size": 16, "precision": "float64"}
    for lr in np.geomspace(0.02, 0.2, 8):  # Somewhere on the edge of stability, only some blow up.
        results = train(images(), range(10), lr=lr, **settings)
        done = [row["member"] for row in results.members if row["state"] == "done"]
        if 0 < len(done) < 10:
            np.testing.assert_array_equal(
                scores(results), scores(train(images(), done, lr=lr, **settings))
            )
            return
    pytest.fail("no learning rate split the members")


def test_training_and_the_bench_run_on_a_bare_host(tmp_path):
    """It has numpy, scipy, pyarrow, and torch with what torch itself needs."""
    absent = ["ray", "mlflow", "matplotlib", "sklearn", "pandas", "rich", "torchvision"]
    absent += ["boto3", "bs4", "openpyxl", "imagecodecs"]
    program = f"""
import importlib.machinery as machinery
find = machinery.PathFinder.find_spec
machinery.PathFinder.find_spec = lambda name, *rest: None if name in {absent} else find(name, *rest)
from pcbias._cli.main import main
small = ["--examples", "20", "--repeats", "1", "--case", "1024, 2"]
main(["bench", *small, "--out", "{tmp_path}/b.json"])
"""
    result = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert "5 layers of 1024" in result.stdout
