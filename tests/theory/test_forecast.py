"""Forecasts of whole sweeps, the account of the order, and bimodality."""

import itertools
import shutil

import numpy as np
import pandas as pd
import pytest
import torch
from scipy import integrate, linalg, stats

import pcbias
from helpers import blank_figures, call, quickly, read, sets
from pcbias import Data, Grid, Results, Sweep
from pcbias._conditions.condition import Condition
from pcbias._theory.forecast import _curve
from pcbias._theory.imagined import Imagined, Mobility, Problem, follow
from pcbias._training import tangent
from pcbias.analysis._stats.account import explained
from pcbias.analysis._stats.agreement import bimodality, null_bimodality
from pcbias.sweeps.loc import sweep as loc_sweep
from reference import noise, own

RNG = np.random.default_rng(0)
X = (np.linalg.qr(RNG.normal(size=(400, 6)))[0] * 20 * [3, 2, 1, 0.5, 0.3, 0.1]).astype("f4")
Y = (X[:, 0] + 8 * X[:, 4] > 0).astype(int)


def test_one_layer_under_the_squared_loss_follows_the_matrix_exponential():
    c = Condition.of(depth=1, loss="squared", lr=0.2, batch_size=400, epochs=15)
    start = np.random.default_rng(1).normal(size=(3, 2, 6))
    found = follow(c, Problem(X, Y, 400, 2), start, Mobility.of(c, 6, 2), RNG)
    best = np.linalg.lstsq(X, np.eye(2)[Y])[0].T
    paths = (best + (start - best) @ linalg.expm(-0.2 * t * X.T @ X / 400) for t in range(1, 16))
    expected = np.mean([(w @ X.T).argmax(axis=1) == Y for w in paths], axis=0)
    assert np.abs(found.accessibility - expected).mean() < 1e-4


def plain_kappa(correct, pairs):
    def kappa(a, b):
        chance = a.mean() * b.mean() + (1 - a.mean()) * (1 - b.mean())
        return ((a == b).mean() - chance) / (1 - chance)

    return np.mean([kappa(correct[i], correct[j]) for i, j in pairs])


@pytest.mark.parametrize("spread", [0, 0.03])
def test_within_the_first_epoch_kappa_is_that_of_a_plain_loop(spread):
    """From zero, only the order of the batches sets the networks apart."""
    rng, pairs = np.random.default_rng(0), list(itertools.combinations(range(40), 2))
    x = (rng.normal(size=(1600, 40)) * 3 / np.arange(1, 41) ** 0.5).astype("f4")
    y = (x[:, :8].sum(axis=1) + 8 * rng.normal(size=len(x)) > 0).astype(int)
    c = Condition.of(depth=1, loss="squared", lr=0.01, batch_size=25, epochs=1)
    w = spread * rng.normal(size=(40, 2, 40))
    found = follow(c, Problem(x, y, len(x), 2), w, Mobility(1), rng).records
    assert list(found) == [0, 1, 2, 4, 8, 16, 32, 64]
    orders = np.array([rng.permutation(len(x)) for _ in w]).reshape(40, 64, 25)
    for step, rows in enumerate(orders.swapaxes(0, 1), 1):
        w = w - 0.01 * (w @ x[rows].mT - np.eye(2)[y[rows]].mT) @ x[rows] / 25
        if step in found:
            right = (w @ x.T).argmax(axis=1) == y
            assert found[step].mean() == pytest.approx(right.mean(), abs=0.02)
            expected = plain_kappa(right, pairs)
            assert plain_kappa(found[step], pairs) == pytest.approx(expected, abs=0.05), step


def test_kappa_never_pairs_an_initialisation_with_its_negation():
    chances, luck = RNG.random(500), RNG.random((8, 500))
    right = np.vstack([luck < chances, 1 - luck < chances])
    pairs = [(i, j) for i, j in itertools.combinations(range(16), 2) if j - i != 8]
    (row,) = _curve(Imagined(right, right, {15: right}), per_epoch=10)
    assert row == pytest.approx((15, 2, right.mean(), plain_kappa(right, pairs)))


def test_an_older_forecast_gets_its_curve_and_it_is_drawn_before_training(tmp_path):
    grids = [Grid(width=8, epochs=2, lr=0.05, depth=[1, 2]), Grid(optimizer="adamw")]
    sweep, options = Sweep("s", quick=grids), {"progress": False, "subsample": 300}
    ids = sweep.predict(store=tmp_path, **options).condition.unique()
    curves, older = Results(tmp_path).table("kappa_forecasts"), read(tmp_path, "loc_forecasts")
    assert list(curves.step) == [0, 1, 2, 3, 6] * 2 and set(curves.condition) == {*ids[:2]}
    shutil.rmtree(tmp_path / "kappa_forecasts")
    assert Results(tmp_path).table("kappa_forecasts").empty
    sweep.predict(store=tmp_path, **options)
    pd.testing.assert_frame_equal(Results(tmp_path).table("kappa_forecasts"), curves)
    pd.testing.assert_frame_equal(read(tmp_path, "loc_forecasts"), older)
    (ax,) = Results(tmp_path).figure("consistency", x="step").axes
    (line,) = (line for line in ax.lines if line.get_label() == f"{ids[0]} forecast")
    assert line.get_linestyle() == "--"
    np.testing.assert_allclose(line.get_ydata(), curves.kappa[curves.condition == ids[0]][1:])


def test_the_balance_gives_a_narrow_networks_gradient_flow():
    """Two layers with one hidden unit and one output, for which the closed form is exact."""
    c = Condition.of(lr=0.05, batch_size=400, epochs=20)
    first, top, signs = np.random.default_rng(1).normal(size=6) * 0.6, 1.2, (1 - 2 * Y) * 2**0.5

    def flow(_, state):
        gradient = -(signs / (1 + np.exp(signs * (X @ state[1:]) * state[0]))) @ X / 400
        return -0.05 * np.array([gradient @ state[1:], *(state[0] * gradient)])

    path = integrate.solve_ivp(flow, (0, 20), [top, *first], t_eval=range(1, 21), rtol=1e-8).y
    expected = (signs * (X @ (path[0] * path[1:])).T > 0).mean(axis=0)

    def error(mobility):
        found = follow(c, Problem(X, Y, 400, 2), (top * first)[None, None], mobility, RNG)
        return np.abs(found.accessibility[0] - expected).mean()

    balanced = error(Mobility(even=0, balance=first @ first - top**2, coupling=1))
    assert balanced < 0.005 and error(Mobility(top**2 + first @ first / 6)) > 4 * balanced


@pytest.mark.parametrize("time", [0.01, 1, 100])
def test_a_layer_wears_out_as_a_regression_on_random_features_does(time):
    rng, spectrum, width = np.random.default_rng(2), 30 / np.arange(1, 301), 40
    features = rng.normal(size=(20, width, 300)) * np.sqrt(spectrum / width)
    left = np.linalg.inv(np.eye(300) + time * features.mT @ features).mean(axis=0).diagonal()
    worn = Mobility(1, layers=((1, width),)).wear(spectrum)(0, time)
    assert np.abs(1 / (1 + time * worn.even * spectrum) - left).mean() < 0.01


def test_the_forecast_follows_a_deep_narrow_network_on_whitened_data(tmp_path):
    rng = np.random.default_rng(3)
    x = rng.normal(size=(1500, 400))
    data = Data((x, (x[:, 0] + rng.normal(size=len(x)) > 0).astype(int)), name="white")
    grid = Grid(dataset=data, whiten="zca", depth=4, width=16, lr=0.01, epochs=10, members=20)
    sweep = Sweep("narrow", quick=grid)
    sweep.predict(store=tmp_path, progress=False)
    row = quickly(sweep, tmp_path).table("loc", split="train").iloc[0]
    assert row.accuracy_forecast == pytest.approx(row.accuracy, abs=0.03)


@pytest.mark.parametrize("folded", [2**14, 1500])
def test_a_linear_layers_tangent_kernel_is_the_datas_gram_matrix(folded, monkeypatch):
    monkeypatch.setattr(tangent, "_FOLDED", folded)
    c = Condition.of(depth=1, bias=True)
    kernel, logits, _ = tangent.tangent_kernel(c, data := noise(c), 4, RNG)
    error = np.abs(kernel - data.x_train @ data.x_train.T - 1).max() / 768
    assert error < (0.1 if folded < 2307 else 1e-5) and logits.shape == (4, 3, 20)


def test_batch_norm_standardises_in_the_kernel_and_gets_a_mark(tmp_path):
    def network(shape, classes):
        layers = torch.nn.BatchNorm1d(np.prod(shape), affine=False), torch.nn.LazyLinear(classes)
        return torch.nn.Sequential(torch.nn.Flatten(), *layers)

    data = noise(c := own(network))
    x = stats.zscore(data.x_train, ddof=1)
    found = tangent.tangent_kernel(c, data, 1, RNG)
    np.testing.assert_allclose(found.kernel, x @ x.T + 1, atol=0.05)
    sweep = Sweep("s", quick=Grid(model=network, epochs=1))
    assert "batch norm" in sweep.predict(store=tmp_path, progress=False, subsample=50).outside[0]


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize(
    ("settings", "reason"),
    [
        ({"loss": "squared", "lr": 1, "depth": 1}, "likely to diverge"),
        ({"lr": 1e100}, "overflows"),
        ({"init": "he", "depth": 300}, "overflows"),
        ({"init": "he", "depth": 200, "bias": True}, "overflows"),
        ({"amplify": "top", "amplify_strength": 1e30}, "overflows"),
        ({"optimizer": "adamw"}, "only SGD"),
    ],
)
def test_no_forecast_is_a_reason_and_no_numbers(settings, reason, tmp_path, capsys):
    small = {"width": 8, "depth": 2, "epochs": 1, "lr": 0.01, "whiten": "none", "labels": "real"}
    (out := tmp_path / "order.csv").write_text("earlier")
    options = ["--subsample", 30, *sets(**small | {"amplify": "none"} | settings), "--out", out]
    status, output, errors = call(capsys, "predict", "loc", "--store", tmp_path / "s", *options)
    assert status == 2 and "No condition has a forecast" in errors and reason in output
    assert out.read_text() == "earlier"
    assert read(tmp_path / "s", "loc_forecasts").accuracy.isna().all()


@pytest.mark.parametrize("option", [("--preset", "cpu"), ("--target", 0.9)])
def test_a_sweeps_options_are_refused_without_one(option, tmp_path, capsys):
    status, _, errors = call(capsys, "predict", "--store", tmp_path / "s", *option)
    assert status == 2 and "need a sweep" in errors and not (tmp_path / "s").exists()


@pytest.mark.parametrize("sweep", [["loc"], []])
def test_a_condition_that_the_pcs_rule_out_gets_a_warning_and_no_forecast(
    sweep, tmp_path, capsys, monkeypatch, recwarn
):
    blank_figures(monkeypatch)
    small = sets(width=8, depth=2, epochs=1, lr=0.01, whiten="none", labels="real", amplify="top")
    options = ["--subsample", 100, *small, *sets(amplify_to="0.01,0.9"), "--store", tmp_path]
    status, _, errors = call(capsys, "predict", *sweep, *options)
    assert status == 0 and "amplify_to=0.01 can't amplify them" in errors
    assert not [each for each in recwarn if "amplify" in str(each.message)]
    assert list(read(tmp_path, "conditions").amplify_to) == [0.9]


@pcbias.loss
def own_cross_entropy(logits, labels):
    return torch.nn.functional.cross_entropy(logits, labels, reduction="none")


def test_a_users_loss_is_outside_the_theory_and_has_no_optimum(tmp_path):
    grid = Grid(loss=["squared", own_cross_entropy], width=4, epochs=1, members=4)
    sweep = Sweep("s", quick=grid, measure=["convergence", "forecast", "evolution"])
    known, *_, own = sweep.predict(store=tmp_path, progress=False, subsample=50).itertuples()
    assert known.r_forecast >= 0 and np.isnan(own.r_forecast)
    assert own.outside == "the theory covers only cross-entropy and the squared loss"
    with pytest.warns(match="doesn't suit 1 of the 2"):
        results = quickly(sweep, tmp_path, subsample=50)
    for name in ("forecasts", "evolution"):
        assert set(results.table(name).condition) == {known.condition}
    along = results.table("convergence")
    assert (along.distance.isna() == (along.condition == own.condition)).all()
    assert along.spread.notna().all()


def test_a_networks_parameter_gives_it_another_kernel(tmp_path):
    @pcbias.network
    def scaled(shape, classes, *, gain=1.0):
        first = torch.nn.Linear(np.prod(shape), 8)
        first.weight.data *= gain
        return torch.nn.Sequential(
            torch.nn.Flatten(), first, torch.nn.Tanh(), torch.nn.Linear(8, classes)
        )

    def predict(gain, store):
        sweep = Sweep("s", quick=Grid(model=scaled(gain=gain), lr=0.02, epochs=2))
        return sweep.predict(store=tmp_path / store, progress=False, subsample=30).accessibility

    np.testing.assert_array_equal(predict([0.1, 3], "both")[1], predict(3, "alone")[0])


def test_forecasts_come_before_training_and_meet_its_results(tmp_path):
    common = {"dataset": Data("digits", subsample=400), "width": 64, "lr": 0.01, "members": 16}
    grids = [
        Grid(**common, model=["linear", "mlp"], whiten=["none", "zca"], epochs=20),
        Grid(**common, optimizer="adamw", epochs=1),
        Grid(**common | {"lr": 2}, depth=1, epochs=1),
    ]
    sweep, state = Sweep("s", quick=grids), torch.get_rng_state()
    before = sweep.predict(store=tmp_path, progress=False).query("split == 'train'")
    assert not (tmp_path / "members").exists() and torch.equal(state, torch.get_rng_state())
    assert list(before.method[:4]) == ["spectrum"] * 2 + ["kernel"] * 2
    assert list(before.outside[4:]) == [
        "the theory covers only SGD",
        "a step overshoots along the top PC",
    ]
    results = quickly(sweep, tmp_path)
    loc = results.table("loc", split="train").set_index("condition").loc[before.condition]
    np.testing.assert_allclose(loc.r_forecast, before.r_forecast)
    # Both sides are small ensembles, so each LOC here is known to about 0.1.
    assert (loc.r - loc.r_forecast)[:4].abs().mean() < 0.15
    assert loc.order_forecast[loc.whiten == "none"][:2].min() > 0.8
    account = results.table("order_account", model="mlp", whiten="none").iloc[0]
    assert account.together >= max(account.spectrum, account.kernel, account.neighbours) - 0.01
    assert account.left_low < account.left < account.left_high
    curves = results.table("consistency", optimizer="sgd", epochs=20)
    gaps = (curves.kappa - curves.kappa_forecast).abs().groupby(curves.condition)
    assert gaps.count().min() > 10 and gaps.mean().max() < 0.05
    assert results.table("consistency", optimizer="adamw").kappa_forecast.isna().all()
    assert results.figure("forecast").axes[0].get_xlabel() == "Forecast LOC"


def test_the_command_forecasts_a_trained_sweep_as_it_does_an_untrained_one(
    tmp_path, capsys, monkeypatch
):
    blank_figures(monkeypatch)
    small = {"width": 8, "depth": 2, "amplify": "none", "labels": "real"}
    small |= {"epochs": 2, "lr": 0.02, "members": 4}
    quickly(loc_sweep, tmp_path / "a", subsample=100, **small)
    options = ["--subsample", 100, *sets(**small)]
    for store in "ab":
        out = ["--out", tmp_path / f"{store}.csv", "--store", tmp_path / store]
        status, output, _ = call(capsys, "predict", "loc", *options, *out)
        assert status == 0 and "Members for 0.95" in output
    pd.testing.assert_frame_equal(*(pd.read_csv(tmp_path / f"{store}.csv") for store in "ab"))
    assert read(tmp_path / "a", "report/loc.parquet").r_forecast.notna().all()
    assert "An account of the order" in (tmp_path / "a/report/index.html").read_text()
    assert len(Results(tmp_path / "b").table("loc_forecasts")) == 4


def test_the_account_finds_planted_shares_however_noisy_the_members():
    rng = np.random.default_rng(0)
    a, b, rest = np.linalg.qr(rng.normal(size=(4000, 3)))[0].T * 4000**0.5
    scores = 0.5**0.5 * a + 0.2**0.5 * b + 0.3**0.5 * rest + 2 * rng.normal(size=(12, 4000))
    for predictors, share in (([a], 0.5), ([3 * b + 1], 0.2), ([a, b, a + b], 0.7)):
        found = explained(scores, np.array(predictors))
        assert found.low < share < found.high and found.high - found.low < 0.15


def test_bimodality_of_a_shared_order_and_of_independent_networks(tmp_path):
    rng, accuracies = np.random.default_rng(0), np.linspace(0.3, 0.9, 10)
    independent = (rng.random((10, 200_000)) < accuracies[:, None]).mean(axis=0)
    assert bimodality(independent) == pytest.approx(null_bimodality(accuracies), abs=0.03)
    assert null_bimodality(np.full(10, 0.7)) == pytest.approx(2 - 2 / 10)
    assert bimodality((rng.random(100) < 0.7) * 1.0) == pytest.approx(0, abs=1e-9)

    grid = Grid(width=8, lr=0.05, epochs=3, members=6)
    results = quickly(Sweep("s", quick=grid), tmp_path, subsample=200)
    shares = results.table("predictions", split="train", epoch=3).groupby("example").correct.mean()
    np.testing.assert_allclose(results.table("agreement", epoch=3).agreement, shares)
    expected = stats.kurtosis(shares, fisher=False) - stats.skew(shares) ** 2 - 1
    found = results.table("progress", split="train", epoch=3).bimodality.item()
    assert found == pytest.approx(expected)
