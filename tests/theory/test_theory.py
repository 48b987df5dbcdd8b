"""Eqs. 2 to 5 in float64, against explicit matrices and closed forms, and the forecast."""

import functools

import numpy as np
import pytest

from helpers import blank_figures, call, column, fill, images, read, scores, train
from pcbias._conditions.condition import FULL_BATCH, Condition
from pcbias._data.prepare import Preparer
from pcbias._data.standardise import standardise
from pcbias._theory.closed_form import closed_form
from pcbias._theory.scales import scales
from pcbias._training.seeds import Seeds

THEORY = {"init": "variant", "loss": "squared", "batch_size": FULL_BATCH, "precision": "float64"}
DATA = images(80, (1, 4, 4))
X, Y = standardise(DATA)[0], np.eye(3)[DATA.y_train]


def measured(name, members=1, **settings):
    return train(DATA, range(members), measure=[name], **THEORY | settings).tables[name]


def first_layers(**settings):
    c = Condition.of(**THEORY | settings)
    network = c.part("model").build(c, DATA.shape, 3, Seeds(c.entropy(DATA.id), 0).initialisation())
    return [layer.weight.detach().numpy() for layer in network]


def product(layers, size):
    return functools.reduce(lambda below, w: w @ below, layers, np.eye(size))


def scale_matrices(layers):
    """Eq. 3, as it is written."""
    for i, layer in enumerate(layers):
        above, below = product(layers[i + 1 :], len(layer)), product(layers[:i], 16)
        yield above @ above.T, below.T @ below


def test_eq4_is_exact_at_depth_1():
    table = measured("evolution", depth=1, lr=0.05, epochs=40)
    weights, steps = column(table, "weights", 1)[0], column(table, "step", 1)[0]
    d, vectors = np.linalg.eigh(X.T @ X / 80)
    d, vectors = d[::-1], vectors[:, ::-1]
    vectors = vectors * np.sign(vectors[np.abs(vectors).argmax(0), range(16)])
    kept = (1 - 0.05 * d) ** steps[:, None, None]
    expected = kept * weights[0] + (1 - kept) * (Y.T @ X @ vectors / 80) / d
    for name in ("weights", "eq4", "eq5"):
        np.testing.assert_allclose(column(table, name, 1)[0], expected, atol=1e-11)


@pytest.mark.parametrize("shape", [{"depth": 2}, {"depth": 3}, {"depth": 3, "init": "he"}])
def test_the_error_of_eq4_falls_with_width(shape):
    errors = []
    for width in (16, 64, 256):
        table = measured("evolution", 6, width=width, lr=0.0005, epochs=20, **shape)
        weights, eq4 = column(table, "weights", 6), column(table, "eq4", 6)
        moved = np.linalg.norm(weights[:, -1] - weights[:, 0])
        errors.append(np.linalg.norm(weights[:, -1] - eq4[:, -1]) / moved)
    assert errors[0] > errors[1] > errors[2]
    assert errors[0] / errors[2] == pytest.approx(4, rel=0.4), "as 1/√m"


def test_eq5_follows_the_networks_own_a():
    settings = {"widths": "7x5", "lr": 0.01, "epochs": 1}
    table, c = measured("evolution", **settings), Condition.of(**THEORY | settings)
    matrices, basis = (
        list(scale_matrices(first_layers(**settings))),
        Preparer(DATA).spectrum("uncentred"),
    )
    a = sum(beta * a for beta, (a, _) in zip(scales(c, 16, 3).beta, matrices, strict=True))
    start = column(table, "weights", 1)[0, 0]
    expected = start - 0.01 * a @ (start * basis.eigenvalues - Y.T @ X @ basis.directions.T / 80)
    np.testing.assert_allclose(column(table, "eq5", 1)[0, 1], expected, atol=1e-12)


def test_the_residual_of_eq2_falls_fourfold_when_the_rate_halves():
    settings = {"widths": "12x20x8", "lr": 0.001, "epochs": 1}
    residuals = column(measured("step_residual", **settings), "residual", 1)[0].reshape(2, 4)
    np.testing.assert_allclose(residuals[:, :-1] / residuals[:, 1:], 4, rtol=0.01)

    layers = first_layers(**settings)
    error = (product(layers, 16) @ X.T - Y.T) @ X / 80
    eq2 = -0.001 * sum(a @ error @ b for a, b in scale_matrices(layers))
    weights = column(measured("evolution", **settings), "weights", 1)[0]
    real_step = (weights[1] - weights[0]) @ Preparer(DATA).spectrum("uncentred").directions
    assert np.linalg.norm(real_step - eq2) == pytest.approx(residuals[0, 0], rel=1e-6)


def test_the_gradient_scale_matrices():
    settings = {"widths": "24x6", "lr": 0.001, "epochs": 1}
    rows = measured("gradient_scale", **settings).to_pandas().query("step == 0")
    for row, pair in zip(rows.itertuples(), scale_matrices(first_layers(**settings)), strict=True):
        for name, matrix in zip("ab", pair, strict=True):
            off = matrix[~np.eye(len(matrix), dtype=bool)]
            expected = matrix.diagonal().mean(), matrix.diagonal().std(), np.sqrt(np.mean(off**2))
            found = [getattr(row, f"{name}_{k}") for k in ("mean", "diagonal", "off_diagonal")]
            np.testing.assert_allclose(found, expected, atol=1e-9)


@pytest.mark.parametrize("init", ["variant", "glorot", "he"])
def test_the_expected_scales_are_those_of_real_networks(init):
    settings = {"init": init, "widths": "60x30x90", "lr": 1e-9, "epochs": 1}
    results = train(DATA, range(60), measure=["gradient_scale", "convergence"], **THEORY | settings)
    means = results.tables["gradient_scale"].to_pandas().query("step == 0").groupby("layer")
    expected = scales(Condition.of(**settings), 16, 3)
    np.testing.assert_allclose(means.a_mean.mean(), expected.alpha, rtol=0.06)
    np.testing.assert_allclose(means.b_mean.mean(), expected.beta, rtol=0.06)
    start = column(results.tables["convergence"], "weights", 60)[:, 0]
    assert start.var() == pytest.approx(expected.variance, rel=0.1)


def predicted(dataset, **settings):
    return closed_form(Condition.of(**settings), Preparer(dataset))


@pytest.mark.parametrize(
    ("classes", "settings"),
    [
        (2, {}),
        (4, {"lr_decay": 2, "lr_decay_every": 3}),
        (3, {"whiten": "zca"}),
        (3, {"amplify": "bottom", "labels": "shuffled"}),
    ],
)
def test_the_forecast_is_the_mean_of_many_convex_models(classes, settings):
    dataset = images(60, (1, 5, 5), classes)
    settings = THEORY | {"depth": 1, "lr": 0.04, "epochs": 8} | settings
    trained = scores(train(dataset, range(600), **settings)).mean(axis=0)
    assert np.abs(predicted(dataset, **settings).accessibility["train"] - trained).max() < 0.07


@pytest.mark.parametrize("decay", [1, 1.3])
def test_when_each_pc_converges(decay):
    found = predicted(DATA, **THEORY, depth=1, lr=0.1, lr_decay=decay, lr_decay_every=20)
    rates = 0.1 * decay ** -(np.arange(5000.0) // 20)
    left = np.cumprod(1 - rates[:, None] * found.eigenvalues, axis=0)
    expected = np.where(left[-1] <= 0.1, (left <= 0.1).argmax(axis=0) + 1, np.inf)
    np.testing.assert_array_equal(found.epochs_to_converge, expected)
    np.testing.assert_allclose(found.remaining, left[9])
    assert np.isinf(expected).any() == (decay > 1)


def test_predict_writes_its_table_and_meets_the_trained_ensembles(tmp_path, capsys, monkeypatch):
    blank_figures(monkeypatch)
    fill(tmp_path / "s", model=["linear", "mlp"], width=64, lr=0.01, members=10, measure=())
    arguments = "--store", tmp_path / "s", "--set", "width=64", "--set", "lr=0.01"
    status, output, _ = call(capsys, "predict", *arguments, "--out", tmp_path / "p.parquet")
    assert status == 0 and "model=mlp" in output
    own, other = read(tmp_path / "s", "report/forecast.parquet").itertuples()
    trained = read(tmp_path / "s", "accessibility").query("condition == @own.condition")
    means = trained.groupby(["split", "example"]).accessibility.mean()["train"]
    forecast = read(tmp_path, "p.parquet").query("split == 'train'").accessibility
    assert own.condition == own.forecast != other.condition
    assert own.r == pytest.approx(forecast.corr(means)) and own.r_low > 0.8
