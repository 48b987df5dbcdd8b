"""The critical PC, discriminability, made-up labels and the probes, against brute force."""

import numpy as np
import pytest
import torch
from scipy.spatial.distance import cdist

from helpers import column, images, prepare
from pcbias._conditions.condition import Condition
from pcbias._data import spectrum
from pcbias._data.dataset import Dataset
from pcbias._data.loading import load
from pcbias._data.prepare import Preparer
from pcbias._theory import example_scores as scores
from pcbias._theory import neighbours


def data_scores(dataset):
    preparer = Preparer(dataset)
    found = scores.critical_pc_scores(dataset, preparer.standardised, preparer.spectrum("centred"))
    found |= scores.neighbour_scores(dataset, preparer.standardised)
    splits = {"train": slice(len(dataset.y_train)), "test": slice(len(dataset.y_train), None)}
    return {split: {key: found[key][rows] for key in found} for split, rows in splits.items()}


def along_pcs(dataset):
    """Both splits along the centred PCs, after a column of ones."""
    train, test = Preparer(dataset).standardised
    mean, rank = train.mean(axis=0), np.linalg.matrix_rank(train - train.mean(axis=0))
    directions = np.linalg.svd(train - mean)[2][:rank]
    return [np.column_stack([np.ones(len(x)), (x - mean) @ directions.T]) for x in (train, test)]


def nearest_labels(x, y, k):
    return y[np.argsort(cdist(x, x) + np.diag(np.full(len(x), np.inf)), axis=1)[:, :k]]


@pytest.mark.parametrize("n", [20, 150])
def test_critical_pcs(n, monkeypatch):
    monkeypatch.setattr(spectrum, "_CHUNK", 200)
    dataset = images(n, (1, 5, 5))
    found, (train, test) = data_scores(dataset), along_pcs(dataset)
    weights = np.linalg.lstsq(train, np.eye(3)[dataset.y_train])[0]
    for split, x, y in (("train", train, dataset.y_train), ("test", test, dataset.y_test)):
        counts = range(1, x.shape[1])
        for i in range(len(y)):
            right = {p: (x[i, : p + 1] @ weights[: p + 1]).argmax() == y[i] for p in counts}
            first = next((p for p in counts if right[p]), None)
            stable = next((p for p in counts if all(right[q] for q in counts[p - 1 :])), None)
            assert found[split]["critical_pc"].tolist()[i] == first
            assert found[split]["stable_pc"].tolist()[i] == stable
    assert None in found["test"]["stable_pc"].tolist()


def test_discriminability_leaves_the_example_out():
    dataset = images(600, (1, 3, 3))
    found, (train, test), y = data_scores(dataset), Preparer(dataset).standardised, dataset.y_train
    expected = (nearest_labels(train, y, 50) == y[:, None]).mean(axis=1)
    np.testing.assert_array_equal(found["train"]["discriminability"], expected)
    among_train = y[np.argsort(cdist(test, train), axis=1)[:, :100]] == dataset.y_test[:, None]
    np.testing.assert_array_equal(found["test"]["neighbours_agree"], among_train)


@pytest.mark.parametrize(("n", "at_once"), [(2, 1), (9, 1), (150, 1), (150, 2**22)])
def test_neighbours_are_the_same_however_the_queries_are_divided(n, at_once, monkeypatch):
    monkeypatch.setattr(neighbours, "_DISTANCES", at_once)
    x, queries = np.split(np.random.default_rng(n).normal(size=(n + 13, 3)), [n])
    expected = np.argsort(cdist(x, x), axis=1)[:, 1:13]
    np.testing.assert_array_equal(neighbours.nearest(x, 12), expected)
    expected = np.argsort(cdist(queries, x), axis=1)[:, :12]
    np.testing.assert_array_equal(neighbours.nearest(x, 12, queries), expected)


def test_a_row_among_many_copies_is_not_its_own_neighbour():
    found = neighbours.nearest(np.ones((30, 3)), 5)
    assert found.shape == (30, 5) and (found != np.arange(30)[:, None]).all()


def test_a_planted_stranger_has_no_discriminability():
    y = np.repeat([0, 1], 60)
    x = (np.random.default_rng(0).normal(size=(120, 2)) + 50 * y[:, None])[:, :, None, None]
    y[7] = 1
    found = data_scores(Dataset("two", x, y, x[:2], y[:2], ("a", "b")))["train"]
    assert (
        found["discriminability"][7] == 0 and np.delete(found["discriminability"], 7).min() > 0.97
    )


@pytest.mark.parametrize("labels", ["real", "shuffled"])
def test_separable_labels_are_a_linear_function_of_the_top_pcs(labels):
    dataset = images(200, classes=2)
    preparer, (train, test) = Preparer(dataset), along_pcs(dataset)
    before = preparer.labels(Condition.of(labels=labels))[0]
    after = preparer.labels(Condition.of(labels=labels, separable=4, whiten="zca"))
    separator = np.linalg.lstsq(train[:, :5], 2.0 * before - 1)[0]
    for x, y in zip((train, test), after, strict=True):
        np.testing.assert_array_equal(y, x[:, :5] @ separator > 0)
    assert 0 < (after[0] != before).mean() < 0.5


def test_label_noise_flips_an_exact_share_of_the_training_labels():
    dataset = images(200)
    (less, test), (more, _) = (
        Preparer(dataset).labels(Condition.of(label_noise=share)) for share in (0.1, 0.3)
    )
    flipped = less != dataset.y_train
    assert flipped.sum() == 20 and (more != dataset.y_train).sum() == 60
    assert (more[flipped] == less[flipped]).all() and (test == dataset.y_test).all()


def test_the_probes_of_a_trained_network():
    dataset = images(150, (3, 6, 6))
    condition = Condition.of(model="mlp", width=12, lr=0.1, epochs=3, precision="float64")
    data, probes = prepare(dataset, condition, ["penultimate", "projections"])
    ensemble = condition.part("model").trainer(condition, data, [0, 1], "cpu", probes)
    list(ensemble)
    tables, mean = ensemble.results().tables, data.x_train.mean(axis=0)
    first, last = (layer[1].numpy() for layer in ensemble.learner.layers())

    rows = tables["projections"].to_pandas().query("member == 1 and epoch == 3")
    assert list(rows.pcs) == [1, 3, 11, 36]
    for row in rows.itertuples():
        top = np.linalg.svd(data.x_train - mean)[2][: row.pcs]
        hidden = np.maximum(((data.x_test - mean) @ top.T @ top + mean) @ first.T, 0)
        assert row.accuracy == ((hidden @ last.T).argmax(axis=1) == data.y_test).mean()

    features = torch.tensor(data.x_train @ first.T).relu().numpy()
    expected = (nearest_labels(features, data.y_train, 50) == data.y_train[:, None]).mean(axis=1)
    found = column(tables["penultimate"], "discriminability", 2)[1, 1]
    np.testing.assert_allclose(found, expected, atol=1e-6)


def test_rounding_does_not_choose_between_tied_neighbours():
    """Digits has many exact ties. Another order of the pixels rounds them another way."""
    x = Preparer(load("digits")).standardised[0]
    shuffled = x[:, np.random.default_rng(0).permutation(64)] * (1 + 2e-16)
    np.testing.assert_array_equal(neighbours.nearest(shuffled, 100), neighbours.nearest(x, 100))
