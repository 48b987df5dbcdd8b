"""Spectra, transforms and optima against plain linear algebra."""

import dataclasses

import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression

import helpers
from helpers import images, save
from pcbias import Grid, Sweep
from pcbias._conditions.condition import Condition
from pcbias._data import inputs, loading
from pcbias._data.prepare import Preparer
from pcbias._data.standardise import standardise
from pcbias._sweep.sweep import plan_of
from pcbias._theory import optimum


def prepare(dataset, convergence=False, **settings):
    return helpers.prepare(
        dataset, Condition.of(precision="float64", **settings), ["convergence"] * convergence
    )[0]


def variances_along(x, directions):
    return (x @ directions.T).var(axis=0)


def test_each_channel_is_standardised_with_the_training_splits_statistics():
    dataset = images()
    mean = dataset.x_train.mean(axis=(0, 2, 3), keepdims=True)
    spread = dataset.x_train.std(axis=(0, 2, 3), keepdims=True)
    for found, raw in zip(standardise(dataset), (dataset.x_train, dataset.x_test), strict=True):
        np.testing.assert_allclose(found, ((raw - mean) / spread).reshape(len(raw), -1), atol=1e-12)


@pytest.mark.parametrize("n", [20, 200])
@pytest.mark.parametrize("basis", ["centred", "uncentred"])
def test_the_spectrum_is_the_svds_with_signs_fixed(n, basis):
    dataset = images(n)
    x = standardise(dataset)[0]
    _, singular, vt = np.linalg.svd(x - x.mean(axis=0) * (basis == "centred"))
    found = Preparer(dataset).spectrum(basis)
    assert found.rank == min(48, n - (basis == "centred"))
    np.testing.assert_allclose(found.eigenvalues, singular[: found.rank] ** 2 / n, rtol=1e-9)
    np.testing.assert_allclose(np.abs(found.directions), np.abs(vt[: found.rank]), atol=1e-8)
    assert (found.directions.max(axis=1) > -found.directions.min(axis=1)).all()


def test_zca_is_the_inverse_square_root_of_the_training_covariance():
    dataset = images(300)
    train, test = standardise(dataset)
    values, vectors = np.linalg.eigh(np.cov(train.T, bias=True) + 1e-3 * np.eye(48))
    zca = vectors / np.sqrt(values) @ vectors.T
    found = prepare(dataset, whiten="zca", whiten_eps=1e-3)
    np.testing.assert_allclose(found.x_train, (train - train.mean(0)) @ zca, atol=1e-9)
    np.testing.assert_allclose(found.x_test, (test - train.mean(0)) @ zca, atol=1e-9)


def test_whitening_stays_within_the_numerical_rank():
    dataset = images(20)
    dataset.x_train[1] = dataset.x_train[0]  # As in small mammals, an image occurs twice.
    found = prepare(dataset, whiten="zca", whiten_eps=0)
    values = np.linalg.eigvalsh(np.cov(found.x_train.T, bias=True))[::-1]
    np.testing.assert_allclose(values, [1] * 18 + [0] * 30, atol=1e-9)
    assert np.linalg.matrix_rank(np.vstack([found.x_train, found.x_test]), tol=1e-8) == 18
    capped = prepare(dataset, whiten="zca", whiten_rank=5)
    assert np.linalg.matrix_rank(np.vstack([capped.x_train, capped.x_test]), tol=1e-8) == 5


def test_constant_pixels_and_the_test_split_play_no_part():
    digits = loading.load("digits")
    constant = digits.x_train.reshape(-1, 64).std(axis=0) == 0
    found = prepare(digits, whiten="zca", whiten_eps=0)
    assert constant.sum() == 3 and np.abs(found.x_train[:, constant]).max() < 1e-9
    other = prepare(
        dataclasses.replace(digits, x_test=digits.x_test * 3), whiten="zca", whiten_eps=0
    )
    np.testing.assert_array_equal(other.x_train, found.x_train)


def test_whitening_few_examples_warns_and_offers_a_cap(tmp_path):
    sweep = Sweep("s", quick=Grid(dataset=save(tmp_path / "few.npz", images(20)), whiten="zca"))
    (warning,) = plan_of(sweep, "quick", {}).warnings
    assert "nearly orthogonal" in warning and "whiten_rank" in warning
    assert not plan_of(sweep, "quick", {"whiten_rank": 5}).warnings


@pytest.mark.parametrize("whiten", ["none", "zca"])
@pytest.mark.parametrize(
    ("amplify", "share", "band"),
    [("top", 0.1, [0, 1]), ("bottom", 0.1, [17, 18]), ("bottom", 0.001, [18])],
)
def test_the_band_is_counted_within_the_rank(whiten, amplify, share, band):
    dataset = images(20)  # Rank 19 in 48 dimensions: the very last PCs are the null space.
    spectrum = Preparer(dataset).spectrum("centred")
    settings = {"whiten": whiten, "amplify": amplify, "amplify_share": share, "amplify_strength": 4}
    before, after = prepare(dataset, whiten=whiten), prepare(dataset, **settings)
    variances = variances_along(after.x_train, spectrum.directions)
    expected = np.where(np.isin(np.arange(19), band), 16, 1)
    np.testing.assert_allclose(
        variances / variances_along(before.x_train, spectrum.directions), expected
    )
    np.testing.assert_array_equal(after.x_test, before.x_test)
    assert Preparer(dataset).describe(Condition.of(**settings))[
        "amplified_variance"
    ] == pytest.approx(variances[band].sum() / after.x_train.var(axis=0).sum())


def test_shuffled_labels_belong_to_the_dataset():
    dataset = images()
    shuffled = prepare(dataset, labels="shuffled")
    twin = prepare(dataset, labels="shuffled", whiten="zca", seed=5, lr=0.3, model="mlp")
    np.testing.assert_array_equal(shuffled.y_train, twin.y_train)
    np.testing.assert_array_equal(shuffled.y_test, dataset.y_test)
    np.testing.assert_array_equal(np.sort(shuffled.y_train), np.sort(dataset.y_train))
    assert (shuffled.y_train != dataset.y_train).mean() > 0.4
    assert (shuffled.y_train != prepare(dataset, labels="shuffled", label_seed=1).y_train).any()


@pytest.mark.parametrize("n", [20, 200])
@pytest.mark.parametrize("bias", [False, True])
@pytest.mark.parametrize(
    "data",
    [
        {},
        {"whiten": "zca"},
        {"whiten": "zca", "whiten_power": 0.5, "whiten_rank": 5},
        {"amplify": "top", "labels": "shuffled"},
        {"amplify": "bottom", "amplify_to": 0.9},
    ],
)
def test_the_squared_optimum_is_least_squares(n, bias, data):
    found = prepare(images(n), convergence=True, loss="squared", bias=bias, **data)
    x = found.x_train - bias * found.x_train.mean(axis=0)
    expected = np.linalg.lstsq(x, np.eye(3)[found.y_train], rcond=1e-9)[0].T
    np.testing.assert_allclose(found.extras["optimum"], expected, atol=1e-4)


@pytest.mark.parametrize("bias", [False, True])
@pytest.mark.parametrize("classes", [3, 7])
def test_the_cross_entropy_optimum_is_logistic_regression(bias, classes, monkeypatch):
    monkeypatch.setattr(optimum, "LOGIT_PENALTY", 0)
    found = prepare(images(600, (1, 3, 3), classes=classes), convergence=True, bias=bias)
    fit = LogisticRegression(C=1e12, fit_intercept=bias, tol=1e-10, max_iter=5000)
    np.testing.assert_allclose(
        found.extras["optimum"], fit.fit(found.x_train, found.y_train).coef_, atol=1e-3
    )


def test_the_optimum_of_amplified_data_is_sought_in_units_of_their_own_variance():
    preparer = Preparer(images(200))
    inputs = preparer.inputs(Condition.of(amplify="bottom", amplify_to=0.999))
    span = inputs.span("uncentred")
    white = inputs.training_rows("float64") @ span.directions.T / np.sqrt(span.eigenvalues)
    # The mean alone stands out, and one direction costs the solver only a few steps.
    np.testing.assert_allclose(np.linalg.eigvalsh(white.T @ white / 200)[:-1], 1, atol=1e-8)


def test_separable_data_have_a_finite_optimum_that_separates_them():
    found = prepare(images(20), convergence=True)
    logits = found.x_train @ found.extras["optimum"].T
    assert (logits.argmax(axis=1) == found.y_train).all() and np.abs(logits).max() < 10


@pytest.mark.parametrize("whiten", ["none", "zca"])
@pytest.mark.parametrize(("end", "share"), [("top", 0.95), ("bottom", 0.3)])
def test_a_band_is_amplified_to_its_share_and_the_rest_is_left(whiten, end, share):
    preparer, plain = Preparer(images(200)), {"whiten": whiten, "precision": "float64"}
    c = Condition.of(**plain, amplify=end, amplify_share=0.1, amplify_to=share)
    before, after = preparer.prepare(Condition.of(**plain)), preparer.prepare(c)
    directions = preparer.spectrum("centred").directions
    old, new = ((each.x_train @ directions.T).var(axis=0) for each in (before, after))
    inside = np.arange(48) < 5 if end == "top" else np.arange(48) >= 43
    assert new[inside].sum() / new.sum() == pytest.approx(share)
    assert preparer.describe(c)["amplified_variance"] == pytest.approx(share)
    np.testing.assert_allclose(new[~inside], old[~inside])
    np.testing.assert_array_equal(after.x_test, before.x_test)


def test_keeping_the_whitened_rows_changes_no_bit(monkeypatch):
    def rows():
        preparer = Preparer(images(300))
        ends = ("none", "top", "bottom")
        return [x for end in ends for x in preparer.rows(Condition.of(whiten="zca", amplify=end))]

    kept = rows()
    monkeypatch.setattr(inputs, "_MOST_KEPT", 0)
    for found, expected in zip(kept, rows(), strict=True):
        np.testing.assert_array_equal(found, expected)
