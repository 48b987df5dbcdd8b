"""Deep LDA against autograd, its conservation laws and closed forms, and its singular cases."""

import numpy as np
import pytest
import torch
from scipy.linalg import eigh

from helpers import call, column, images, prepare
from pcbias._conditions.condition import Condition
from pcbias._data.dataset import Dataset
from pcbias._data.prepare import Preparer
from pcbias._models.deep_lda import network
from pcbias._models.deep_lda.objective import Scatter
from pcbias.analysis._claims.trajectories import at_loss

DATA = images(90, (1, 2, 3))


def run(dataset=None, members=range(4), **settings):
    condition = Condition.of(model="diagonal", **settings)
    data = prepare(dataset, condition)[0] if condition.uses_data else None
    ensemble = condition.part("model").trainer(condition, data, members)
    list(ensemble)
    return ensemble


def trajectory(ensemble, name):
    results = ensemble.results()
    assert {row["state"] for row in results.members} == {"done"}
    values = column(results.tables["trajectory"], name, len(results.members))
    assert np.isfinite(values).all()
    return values


def rows(x, y):
    x = np.asarray(x, float)[:, :, None, None]
    return Dataset("rows", x, np.array(y), x, np.array(y), tuple(map(str, range(max(y) + 1))))


def fisher(scores, y):
    """Within-class over between-class scatter, as a textbook writes it."""
    groups = [scores[y == k] for k in set(y.tolist())]
    within = sum(((group - group.mean()) ** 2).sum() for group in groups)
    return within / sum(len(group) * (group.mean() - scores.mean()) ** 2 for group in groups)


@pytest.mark.parametrize("activation", ["none", "relu", "tanh"])
@pytest.mark.parametrize("depth", [1, 2, 4])
def test_the_gradient_is_autograds(depth, activation):
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(30, 5)), rng.choice([0, 1, 3], 30)  # Class 2 is lacking.
    u, signs = rng.normal(size=(depth, 1, 5)), rng.choice([-1.0, 1.0], (1, 5))
    u[0, 0, 0] = 0
    layers, hidden = torch.tensor(u, requires_grad=True), torch.tensor(x * signs)
    for layer in layers[:-1]:
        hidden = (
            hidden * layer if activation == "none" else getattr(torch, activation)(hidden * layer)
        )
    expected = fisher(hidden @ layers[-1, 0], y)
    expected.backward()
    found = [network.through_examples(u, signs, x[None], np.eye(4)[y][None], activation)]
    if activation == "none":
        found.append(network.through_scatter(u, signs, Scatter.of_examples(x, y)))
    for loss, gradient in found:
        assert loss[0] == pytest.approx(expected.item(), rel=1e-12)
        np.testing.assert_allclose(gradient, layers.grad, rtol=1e-9, atol=1e-9)


def test_the_gradient_is_orthogonal_to_the_weights():
    scatter = Scatter.random(6, [np.random.default_rng(seed) for seed in range(20)])
    w = np.random.default_rng(0).normal(size=(20, 6))
    loss, gradient = scatter.quotient(w)
    assert np.abs(np.vecdot(w, gradient)).max() < 1e-13 < np.abs(gradient).max(axis=1).min()
    np.testing.assert_allclose(scatter.quotient(-7 * w)[0], loss)


@pytest.mark.parametrize("depth", [1, 2, 5, 20])
def test_the_flow_conserves_the_quasi_norm(depth):
    weights = trajectory(ensemble := run(depth=depth, solver="flow"), "weights")
    norm = (np.abs(weights) ** (2 / depth)).sum(axis=2)
    assert np.abs(norm / norm[:, :1] - 1).max() < 1e-8 and np.ptp(weights, axis=1).max() > 0.5
    np.testing.assert_allclose(trajectory(ensemble, "quasi_norm"), norm)


def test_from_an_unbalanced_start_it_conserves_the_balance_alone():
    ensemble = run(depth=3, solver="flow", imbalance=0.5)
    squares = ensemble._path.layers**2
    gaps = squares[:, 1:] - squares[:, :1]
    assert np.abs(gaps - gaps[0]).max() < 1e-8 < 0.1 < np.abs(gaps[0]).mean()
    assert trajectory(ensemble, "balance_drift").max() < 1e-8
    assert np.ptp(trajectory(ensemble, "quasi_norm"), axis=1).min() > 1e-3
    np.testing.assert_allclose(
        trajectory(ensemble, "weights")[:, 0], trajectory(run(), "weights")[:, 0]
    )


@pytest.mark.parametrize("depth", [1, 2, 7])
def test_a_step_raises_the_quasi_norm_by_its_own_square(depth):
    ensemble = run(depth=depth, steps=1, lr=0.05)
    gradient = ensemble._problem.whole(ensemble._problem.start)[1][0]
    rise = np.diff(trajectory(ensemble, "quasi_norm"))[:, 0]
    np.testing.assert_allclose(rise, 0.05**2 * (gradient**2).sum(axis=1), rtol=1e-8)


def test_descent_tends_to_the_flow_and_members_ignore_their_block():
    flow = trajectory(run(solver="flow", lr=0.01, steps=100), "weights")[:, -1]
    coarse, fine = (trajectory(run(lr=1 / n, steps=n), "weights")[:, -1] for n in (200, 2000))
    assert np.abs(coarse - flow).max() / np.abs(fine - flow).max() == pytest.approx(10, rel=0.1)
    settings = {"scatter": "pcs", "batch_size": 30, "steps": 20, "lr": 1e-4}
    alone, stacked = (trajectory(run(DATA, m, **settings), "weights") for m in ([2], range(4)))
    np.testing.assert_allclose(alone[0], stacked[2])


def test_depth_1_reaches_the_smallest_generalised_eigenvalue():
    ensemble = run(depth=1, solver="flow", lr=1.0)
    scatter = ensemble._problem._scatter
    pairs = zip(scatter.within, scatter.factor @ scatter.factor.mT, strict=True)
    expected = [eigh(within, between, eigvals_only=True)[0] for within, between in pairs]
    np.testing.assert_allclose(trajectory(ensemble, "loss")[:, -1], expected, rtol=1e-7)


@pytest.mark.parametrize(("depth", "tolerance"), [(2, 1e-6), (3, 0.01)])
def test_deeper_networks_approach_an_optimum_over_positive_weights(depth, tolerance):
    ensemble = run(depth=depth, solver="flow", lr=0.5)
    w = trajectory(ensemble, "weights")[:, -1]
    gradient = ensemble._problem._scatter.quotient(w)[1]
    assert w.min() >= 0 and gradient.min() > -tolerance and np.abs(w * gradient).max() < tolerance
    assert gradient.max() > 0.02, "some weight would go negative if it could"


def test_a_between_class_scatter_of_rank_one_gives_fishers_discriminant():
    dataset = images(90, (1, 2, 3), classes=2)
    ensemble = run(dataset, depth=1, solver="flow", scatter="pixels", whiten="zca", lr=1.0)
    x = Preparer(dataset).prepare(Condition.of(whiten="zca", precision="float64")).x_train
    best = fisher(x @ np.linalg.lstsq(x, 2.0 * dataset.y_train - 1)[0], dataset.y_train)
    np.testing.assert_allclose(trajectory(ensemble, "loss")[:, -1], best, rtol=1e-6)


@pytest.mark.parametrize("solver", ["descent", "flow"])
def test_a_singular_within_class_scatter_leads_to_a_loss_of_zero(solver):
    y = [0, 0, 1, 1]
    dataset = rows(np.column_stack([y, [1, -1, 1, -1], [3, 3, 3, 3]]), y)
    ensemble = run(dataset, depth=2, scatter="pixels", solver=solver, lr=0.01)
    assert trajectory(ensemble, "loss")[:, -1].max() < 1e-3
    assert np.ptp(trajectory(ensemble, "weights")[:, :, 2], axis=1).max() == 0, "a constant feature"


@pytest.mark.parametrize("solver", ["descent", "flow"])
def test_a_start_with_no_between_class_scatter_is_named(solver):
    dataset = rows([[0.1, 2], [-0.1, -2], [0.3, -1], [-0.3, 1]], [0, 0, 1, 1])
    results = run(dataset, scatter="pixels", solver=solver).results()
    assert not results.tables and all("wᵀS_b w = 0" in row["reason"] for row in results.members)


def test_a_minibatch_of_one_class_is_skipped_and_counted():
    y = (np.arange(40) < 4).astype(int)
    dataset = rows(np.random.default_rng(0).normal(size=(40, 3)) + 5 * y[:, None], y)
    ensemble = run(dataset, scatter="pixels", batch_size=5, steps=400, lr=1e-4)
    expected = np.prod([(36 - i) / (40 - i) for i in range(5)])
    assert trajectory(ensemble, "skipped")[:, -1].mean() / 400 == pytest.approx(expected, abs=0.05)


@pytest.mark.parametrize("depth", [1, 20])
def test_a_step_that_blows_up_is_named(depth):
    results = run(depth=depth, lr=1e6).results()
    assert not results.tables and all("blew up" in row["reason"] for row in results.members)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ("activation=tanh", "needs examples"),
        ("batch_size=1", "3 or more"),
        ("batch_size=50", "flow has no minibatches"),
    ],
)
def test_settings_that_make_no_sense_are_refused(settings, message, capsys):
    status, _, errors = call(capsys, "run", "deep_lda", "--dry-run", "--set", settings)
    assert status == 2 and message in errors


def test_weights_are_read_at_a_level_of_the_loss():
    weights, loss = np.array([[[0.0], [10], [30]]] * 3), np.array([[9.0, 5, 1]] * 3)
    np.testing.assert_allclose(at_loss(weights, loss, np.array([9, 4, 1]))[:, 0], [0, 15, 30])
