"""κ and what is made of it, against its definition, planted orders and simulated ensembles."""

import itertools

import numpy as np
import pytest
from scipy.stats import multivariate_normal, norm
from sklearn.metrics import cohen_kappa_score

from helpers import quickly, read
from pcbias import Data, Grid, InputError, Results, Sweep, measurement
from pcbias._theory.kappa import member_kappas
from pcbias.analysis._stats.consistency import Answers, Curve, gap, shared_span
from planting import Planted
from simulate_kappa import LOG_TIMES, World, coverage


@pytest.mark.parametrize("holdout", [False, True])
def test_kappa_is_cohens_over_the_examples_that_both_saw(holdout):
    rng = np.random.default_rng(0)
    correct = rng.random(131) + rng.random((4, 131)) > rng.uniform(0.5, 1, (4, 1))
    seen = rng.random((4, 131)) < (0.7 if holdout else 1)
    accuracy, kappa = member_kappas(correct, seen if holdout else None)
    for i in range(4):
        both = ((j, seen[i] & seen[j]) for j in range(4) if j != i)
        each = [cohen_kappa_score(correct[i, rows], correct[j, rows]) for j, rows in both]
        assert kappa[i] == pytest.approx(np.mean(each))
        assert accuracy[i] == pytest.approx(correct[i, seen[i]].mean())


@pytest.mark.parametrize("networks", [4, 30, 450])
def test_a_planted_order_has_its_closed_form_at_any_size(networks):
    """Two networks' scores are normal with a correlation of 0.6, and 80% of them are right."""
    rng, answers = np.random.default_rng(0), Answers(networks)
    ease = np.sqrt(0.6) * norm.ppf((np.arange(8000) + 0.5) / 8000)
    for _ in range(networks):
        answers.add((ease + np.sqrt(0.4) * rng.standard_normal(8000) < norm.ppf(0.8))[None])
    both = multivariate_normal(cov=[[1, 0.6], [0.6, 1]]).cdf([norm.ppf(0.8)] * 2)
    (found,) = answers.curve([0], [0], 0.5).kappa
    assert found.low < (both - 0.64) / 0.16 < found.high < found.low + 0.2 / np.sqrt(networks)


def test_the_intervals_cover_the_truth():
    assert (coverage("structured", 0.5, 6, trials=100, true_from=300) >= 0.88).all()


def test_the_same_networks_at_two_paces_show_no_change():
    world = World("gaussian", 1.0)
    slow, fast = (world.curve(20, np.random.default_rng(0), LOG_TIMES * p) for p in (0.3, 3))
    assert fast.kappa[-1].value > slow.kappa[-1].value + 0.05
    found = gap(slow, fast)
    assert abs(found.value) < 0.003 and found.low < 0 < found.high


def curve(accuracy, kappa, guess=0.5):
    steps = range(len(accuracy))
    return Curve(steps, steps, np.tile(accuracy, (4, 1)), np.tile(kappa, (4, 1)), guess)


def test_only_rising_accuracies_above_a_guess_and_short_of_one_are_compared():
    line = curve([0.3, 0.7, 0.6, 0.65, 1.0], [0.0, 0.4, 0.9, 0.9, 0.7])
    assert list(line.rising) == [0, 1, 4] and line.span == (0.5, 0.975)
    assert line.level((0.6, 0.8)).value == pytest.approx(0.4)
    assert shared_span(line, curve([0.4, 0.51], [0.0, 1.0])) is None


def test_records_far_apart_widen_the_interval():
    """κ is one parabola in both, and one of them has only its ends."""
    accuracy = np.linspace(0.5, 0.9, 41)
    kappa = 2 * (accuracy - 0.5) ** 2
    found = gap(curve(accuracy, kappa), curve(accuracy[::40], kappa[::40]))
    assert found.value > 0.05 and found.low <= 0


@pytest.fixture(scope="module")
def grid(tmp_path_factory):
    """Whitening takes half the order away at depth 2, and all of it at 3. lr changes the pace."""
    folder = tmp_path_factory.mktemp("grid")
    planted = Planted(folder)
    planted.dataset(examples=1500)
    ease = planted.rng.standard_normal(1500)
    for whiten, depth, lr in itertools.product(["none", "zca"], [2, 3], [0.001, 0.01]):
        signal = 1 if whiten == "none" else 0.5 if depth == 2 else 0
        scores = signal * ease + planted.rng.standard_normal((8, 1500))
        train = planted.accuracy(np.linspace(0.52, 0.7 if lr == 0.001 else 0.9, 12), 8)
        planted.ensemble(scores, train, whiten=whiten, depth=depth, lr=lr)
    return Results(folder)


def test_a_planted_effect_and_interaction_are_found_and_the_pace_is_not(grid):
    axes = grid.table("axes").fillna({"within": ""}).set_index(["setting", "within"])
    clear = axes[(axes.change_kappa_low > 0.02) | (axes.change_kappa_high < -0.02)]
    assert set(clear.index) == {
        ("whiten", ""),
        ("depth", ""),
        ("whiten", "depth"),
        ("depth", "whiten"),
    }
    assert abs(axes.change_kappa["lr", ""]) < 0.02
    effects = grid.table("effects", axis="whiten")
    assert axes.change_kappa["whiten", ""] == pytest.approx(effects.change_kappa.mean())
    assert axes.change["whiten", ""] == pytest.approx(effects.change.mean())
    by_depth = effects.groupby("depth").change_kappa.mean()
    assert axes.change_kappa["whiten", "depth"] == pytest.approx(
        by_depth[3] - by_depth[2], abs=0.003
    )
    leads = list(grid.table("findings").lead)
    assert leads[0].startswith("Whitening makes the order less consistent (κ -0.2")
    assert leads[2].startswith("Changing lr from 0.001 to 0.01 hardly changes the order")
    assert leads[3].startswith("The effect of whitening depends on depth") and "Of 8" in leads[4]


def test_a_side_that_stops_far_sooner_is_named_and_a_lone_network_is_left_out(tmp_path):
    planted = Planted(tmp_path)
    planted.dataset(examples=1500)
    ease = planted.rng.standard_normal(1500)
    for labels, signal, end in (("real", 0.3, 0.95), ("shuffled", 2, 0.6)):
        for depth, members in ((2, 8), (3, 1)):
            scores = signal * ease + planted.rng.standard_normal((members, 1500))
            train = planted.accuracy(np.linspace(0.52, end, 12), members)
            planted.ensemble(scores, train, labels=labels, depth=depth)
    results = Results(tmp_path)
    (lead,) = (lead for lead in results.table("findings").lead if "convergence" in lead)
    assert "stop at an accuracy of 0.60" in lead and "go on to 0.95" in lead
    (row,) = results.table("axes", setting="labels").query("within.isna()").itertuples()
    assert row.n_per_side == 4
    assert row.change == pytest.approx(results.table("effects", axis="labels").change.max())


def test_keywords_choose_the_pairs_of_an_axis(grid):
    (row,) = grid.table("axes", depth=3, setting="whiten", within=None).itertuples()
    own = grid.table("effects", axis="whiten", depth=3)
    assert row.pairs == 2 and row.change_kappa == pytest.approx(own.change_kappa.mean())


def test_any_two_conditions_are_compared(grid):
    pair = grid.table("effects", axis="whiten").iloc[0]
    row = grid.compare(pair.baseline, pair.condition)
    for key in ("axis", "change_kappa_low", "change", "change_accuracy", "accuracy_to"):
        assert row[key] == pair[key]
    raw = {"whiten": "none", "depth": 2, "lr": 0.001}
    row = grid.compare(raw, raw | {"depth": 3, "lr": 0.01})
    assert row.axis == "depth lr" and row.r_low < row.r < row.r_high
    assert row.r == pytest.approx(row.ceiling, abs=0.08)
    with pytest.raises(InputError, match=r"2 conditions match .* Give lr too"):
        grid.compare(raw, {"whiten": "zca", "depth": 2})
    with pytest.raises(InputError, match="two different"):
        grid.compare(raw, raw)


def test_r_10_and_its_words_dont_move_with_the_members(tmp_path):
    """With this signal, ten networks a side have an LOC of 0.6, and two have 0.23."""
    for members in (4, 40):
        planted = Planted(tmp_path / str(members))
        planted.dataset(examples=6000)
        noise = planted.rng.standard_normal((members + 1, 6000))
        planted.ensemble((0.5 + 0.12 * (np.sqrt(0.15) * noise[0] + noise[1:])).clip(0, 1))
        results = Results(tmp_path / str(members))
        assert results.table("loc", split="train").r_10.item() == pytest.approx(0.6, abs=0.04)
        assert "agree moderately" in results.table("findings").lead[0]


def test_the_table_has_every_step_that_all_members_recorded(tmp_path):
    small = Grid(dataset=Data("digits", subsample=200), width=8, batch_size=20, lr=0.02, epochs=3)
    more = measurement("early_predictions", steps=25)
    results = quickly(Sweep("s", quick=small, measure=[more]), tmp_path, members=4)
    table = results.table("consistency").set_index("step")
    assert list(table.index) == [0, 4, 10, 20, 25, 30]
    assert list(table.epoch) == [-(-step // 10) for step in table.index]
    stored = read(tmp_path, "early_predictions"), read(tmp_path, "predictions")
    for step, rows in (
        (4, stored[0].query("step == 4")),
        (20, stored[1].query("epoch == 2 and split == 'train'")),
    ):
        each = [cohen_kappa_score(*two) for two in itertools.combinations(rows.correct, 2)]
        assert table.kappa[step] == pytest.approx(np.mean(each))
        assert table.accuracy[step] == pytest.approx(np.stack(rows.correct).mean())
