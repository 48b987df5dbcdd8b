"""Schedules, partial whitening, and convergence for any network."""

import numpy as np
import pytest
import torch
from torch import nn

from helpers import column, images, prepare, quickly, train
from pcbias import Grid, Sweep
from pcbias._conditions.condition import Condition
from pcbias._training.seeds import Seeds
from reference import final_logits, noise, own, plain_loop, trainer_for

STEPS = {
    "fused": {"width": 8, "epochs": 40},
    "class space": {"width": 8, "bias": True},
    "stacked": {"model": "mlp", "width": 8, "optimizer": "adamw"},
    "convolutional": {"model": "linear-stvgg", "filter_scale": 0.1},
}


@pytest.mark.parametrize("schedule", ["cosine", "linear"])
@pytest.mark.parametrize("step", STEPS)
def test_a_schedule_is_torchs_own_on_every_path(step, schedule):
    common = {"lr": 0.01, "warmup": 4, "epochs": 4, "batch_size": 8, "precision": "float64"}
    c = Condition.of(**common | STEPS[step], schedule=schedule)
    found = final_logits(trainer_for(c, noise(c), [0], "cpu"), noise(c))[0]
    torch.testing.assert_close(found, plain_loop(c, noise(c), 0)[-1], rtol=0, atol=1e-8)


def test_partial_whitening_runs_from_the_raw_data_to_zca():
    data = images(300)

    def rows(**settings):
        return prepare(data, Condition.of(precision="float64", **settings))[0].x_train

    np.testing.assert_allclose(rows(whiten="zca", whiten_power=0), rows(), atol=1e-9)
    assert Condition.of(whiten="zca", whiten_power=1) == Condition.of(whiten="zca")
    half = rows(whiten="zca", whiten_power=0.5, whiten_eps=0)
    raw, found = (np.linalg.eigvalsh(np.cov(x.T, bias=True)) for x in (rows(), half))
    np.testing.assert_allclose(found, np.sqrt(raw))
    np.testing.assert_allclose(half.mean(axis=0), rows().mean(axis=0) / 2, atol=1e-12)


def test_a_sweep_over_the_power_draws_loc_against_it(tmp_path):
    grid = Grid(whiten_power=[0, 0.5, 1], width=16, lr=0.01, epochs=4, members=4)
    results = quickly(Sweep("s", quick=grid, measure=["convergence"]), tmp_path, subsample=200)
    assert results.figure("loc").axes[0].get_xlabel() == "whiten_power"
    assert results.table("convergence").distance.notna().all()


def test_the_jacobian_of_a_linear_module_is_the_built_in_networks_matrix(monkeypatch):
    data = images()
    settings = {"lr": 0.05, "epochs": 3, "batch_size": 20, "precision": "float64"}
    monkeypatch.setattr(Condition, "entropy", lambda *_: 7)  # The same batches for both.
    c = Condition.of(depth=3, width=6, **settings)
    start = c.part("model").build(c, data.shape, 3, Seeds(7, 0).initialisation()).state_dict()

    def linear():
        sizes = (48, 6), (6, 6), (6, 3)
        layers = nn.Sequential(*(nn.Linear(*size, bias=False) for size in sizes))
        layers.load_state_dict(start)
        return nn.Sequential(nn.Flatten(), layers)

    ours, theirs = (
        train(data, measure=["convergence"], **settings, **model).tables["convergence"]
        for model in ({"depth": 3, "width": 6}, {"model": own(linear).model})
    )
    assert ours["step"] == theirs["step"]
    np.testing.assert_allclose(column(theirs, "weights", 1), column(ours, "weights", 1), atol=1e-6)


def test_the_jacobian_has_its_cadence_and_leaves_training_alone():
    class Noisy(nn.Linear):
        def forward(self, x):
            return super().forward(x.flatten(1).tanh() + 0.1 * torch.randn(()))

    common = {"model": own(lambda: Noisy(48, 3)).model, "epochs": 3, "batch_size": 20, "lr": 0.1}
    plain = train(images(), **common).tables
    measured = train(images(), measure=["convergence"], convergence_every=4, **common).tables
    assert measured["convergence"]["step"].to_pylist() == [0, 4, 8, 9]
    assert measured["curves"]["loss"] == plain["curves"]["loss"]


def test_a_network_that_hides_its_inputs_from_the_gradient_is_named(tmp_path):
    class Detached(nn.Linear):
        def forward(self, x):
            return super().forward(torch.from_numpy(x.flatten(1).numpy()))

    grid = Grid(model=lambda: Detached(64, 10), epochs=1, members=4)
    with pytest.warns(UserWarning, match="No gradient reaches"):
        results = quickly(Sweep("s", quick=grid, measure="convergence"), tmp_path, subsample=50)
    assert results.table("convergence").spread.isna().all() and results.figure("convergence")
