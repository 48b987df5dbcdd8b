"""Awkward arrays on their way to the networks: precision, units, amplification and the splits."""

import numpy as np
import pytest

import pcbias
from helpers import quickly
from pcbias import Data, Grid, InputError, Sweep
from pcbias._data.comparison import relative_spread, unlike
from pcbias._data.prepare import Preparer
from pcbias._sweep.sweep import plan_of

RNG = np.random.default_rng(0)
X, Y = RNG.normal(size=(300, 6)), np.arange(300) % 3
LOW_RANK = X[:, :4] @ RNG.normal(size=(4, 16))


def sweep(x, test=None, y=Y, **settings):
    data = Data((x, y[: len(x)]), test=None if test is None else (test, y[: len(test)]))
    small = {"depth": 1, "members": 2, "epochs": 1, "batch_size": 10**6}
    return Sweep("s", quick=Grid(dataset=data, **small | settings))


def prepared(*splits, **settings):
    """The condition, and its two splits."""
    plan = plan_of(sweep(*splits, **settings), "quick", {})
    (dataset,), c = plan.datasets.values(), plan.ensembles[0].condition
    return c, *Preparer(dataset, rule=c.standardise).rows(c)


def variances(x):
    return np.linalg.eigvalsh(np.cov(x.T.astype("f8"), bias=True))[::-1]


@pytest.mark.parametrize("kind", ["f8", "f4"])
def test_a_constant_with_rounding_error_is_no_input(kind):
    total = RNG.dirichlet([1] * 7, 300).astype(kind).sum(axis=1)
    assert total.std() > 0
    _, train, test = prepared(np.c_[X, total])
    assert not train[:, -1].any() and not test[:, -1].any()


def test_a_small_real_difference_is_an_input():
    _, train, _ = prepared(np.c_[X, 1e15 + Y, 1e6 + 0.5 + Y % 2, 1 + 1e-9 * X[:, 0]])
    np.testing.assert_allclose(train[:, -3:].std(axis=0), 1, rtol=1e-5)


@pytest.mark.parametrize("rule", ["channel", "global", "none"])
def test_a_feature_that_is_constant_in_training_is_so_in_the_test_split(rule):
    splits = (np.c_[x, np.full(150, year)] for x, year in ((X[:150], 2023), (X[150:], 2060)))
    _, train, test = prepared(*splits, standardise=rule)
    assert set(test[:, -1]) == set(train[:, -1])


@pytest.mark.parametrize(
    "x",
    [
        LOW_RANK.astype("f2"),
        LOW_RANK.astype("f2").astype("f4"),
        (LOW_RANK + 1e3).astype("f4"),
        LOW_RANK.round(3),
    ],
    ids=["float16", "float16 in float32", "float32 far from zero", "three decimals"],
)
def test_rounding_is_no_pc(x):
    for settings in ({"amplify": "bottom", "amplify_to": 0.5}, {"whiten": "zca", "whiten_eps": 0}):
        c, train, _ = prepared(x, **settings)
        assert (variances(train) > 0.01).sum() == 4 and c.numerics == 2
    assert prepared(x)[0].numerics == 1


def test_a_faint_pc_above_the_rounding_is_kept_with_its_id():
    x = (LOW_RANK + 0.01 * RNG.normal(size=LOW_RANK.shape)).round(3)
    c, train, _ = prepared(x, whiten="zca", whiten_eps=0)
    assert variances(train)[-1] > 0.99 and c.numerics == 1


@pytest.mark.parametrize("rule", ["channel", "global", "none"])
@pytest.mark.parametrize("units", [1e-6, [1, 1, 1, 1, 1e-2, 2e2]])
def test_whitening_whitens_in_any_units(rule, units):
    c, train, _ = prepared(X * units, whiten="zca", standardise=rule)
    np.testing.assert_allclose(variances(train), 1, atol=1e-3)
    assert c.numerics == (1 if rule == "channel" else 2)


def test_units_too_far_apart_to_whiten_are_refused():
    with pytest.raises(InputError, match="standardise=channel"):
        prepared(X * [1, 1, 1, 1, 1, 1e9], whiten="zca", standardise="global")


@pytest.mark.parametrize(
    ("x", "share"),
    [(LOW_RANK + 0.01 * RNG.normal(size=(300, 16)), 0.2), (X[:, :2], 0.75), (LOW_RANK, 0.62)],
)
def test_the_bottom_band_is_raised_enough_to_matter(x, share, tmp_path):
    row = quickly(sweep(x, amplify="bottom"), tmp_path).table("conditions").iloc[0]
    assert row.amplify_to == share and row.amplified_variance == pytest.approx(share)


def test_amplifying_never_shrinks(tmp_path):
    with pytest.raises(InputError, match="can't amplify them"):
        quickly(sweep(LOW_RANK, amplify="top", amplify_to=0.2), tmp_path)
    with pytest.warns(match="leaves out 1 condition"):
        found = quickly(sweep(LOW_RANK, amplify="top", amplify_to=[0.2, 0.9]), tmp_path)
    assert found.table("conditions").amplify_to.tolist() == [0.9]


def test_separable_labels_keep_two_classes(tmp_path):
    with pytest.raises(InputError, match="separable=1 leaves arrays with one class"):
        quickly(sweep(X, y=np.arange(300) % 10 == 0, separable=1), tmp_path)


@pytest.mark.parametrize(("split", "value"), [(1, -9999), (1, -3.4e38), (0, 9.97e36)])
def test_a_fill_value_is_refused_by_its_row(split, value):
    splits = [X[:150].copy(), X[150:].copy()]
    splits[split][5, 2] = value
    with pytest.raises(InputError, match=rf"'{('train', 'test')[split]}/5'.* in feature 3"):
        prepared(*splits)


WIDE = RNG.normal(size=(120, 58))


@pytest.mark.parametrize(
    ("splits", "settings", "said", "lead"),
    [
        ((X[:150], X[150:] / 255), {}, "in one unit", "The test split is unlike"),
        ((X[:150], X[150:] + 10), {}, "in one unit", "The test split is unlike"),
        ((WIDE[:60], WIDE[60:]), {"whiten": "zca"}, "whiten_rank", "The test split is unlike"),
        ((X[:150], X[140:]), {}, "10 of the 160 test examples are copies", "The splits overlap"),
    ],
)
def test_the_user_and_the_reader_are_told_of_unlike_splits(splits, settings, said, lead, tmp_path):
    with pytest.warns(match=said):
        findings = quickly(sweep(*splits, **settings), tmp_path).table("findings")
    assert said in findings.detail[findings.lead.str.startswith(lead)].item()


def test_amplifying_the_training_split_is_not_such_a_difference(tmp_path):
    found = quickly(sweep(X[:150], X[150:], amplify="top"), tmp_path).table("conditions")
    assert 0.7 < found.test_spread.item() < 1.4 and found.test_copies.item() == 0


def test_a_last_digit_that_tells_the_classes_apart_is_a_pc():
    price = X[:, 0].round(2)
    c, train, _ = prepared(np.c_[price, price + 0.01 * (Y == 0)].round(2), whiten="zca")
    assert variances(train)[-1] > 0.3 and c.numerics == 1


def test_a_transform_keeps_its_id_on_data_that_lose_no_pc():
    same = pcbias.transform(version=1)(lambda train: np.tanh)
    assert prepared(X.round(3), transform=same)[0].numerics == 1


@pytest.mark.filterwarnings("ignore:.*copies")
@pytest.mark.parametrize("seed", range(3))
def test_sparse_and_one_hot_splits_from_one_source_are_alike(seed):
    rng = np.random.default_rng(seed)
    sparse = np.where(rng.random((300, 1000)) < 0.01, rng.lognormal(0, 2, (300, 1000)), 0)
    assert len(prepared(sparse)[1]) == 240  # No value is refused.
    one_hot = np.eye(300)[rng.zipf(1.3, 400) % 300]
    assert not unlike(relative_spread(*prepared(one_hot[:200], one_hot[200:])[1:]))
