"""LOC and its intervals, against the plain definition and simulated ensembles."""

import itertools

import numpy as np
import pytest

from pcbias import InputError
from pcbias.analysis import Estimate, Interval, fastest_loc, loc_between_halves, networks_needed
from pcbias.analysis._stats.loc import change, divisions
from pcbias.analysis._tables.derived.comparisons import at_accuracy, shared_accuracy
from pcbias.analysis._tables.summary import SplitSummary
from simulate import coverage, true_loc, world


def test_loc_is_the_mean_correlation_between_disjoint_halves():
    scores = world("structured", 0.8)(6, np.random.default_rng(0))
    halves = [np.isin(range(6), side) for side in itertools.combinations(range(6), 3)]
    plain = [np.corrcoef(scores[a].mean(0), scores[~a].mean(0))[0, 1] for a in halves]
    assert loc_between_halves(scores).r == pytest.approx(np.mean(plain), abs=0.003)
    assert loc_between_halves(scores[:2]).r == pytest.approx(np.corrcoef(scores[:2])[0, 1])


@pytest.mark.parametrize("networks", [2, 7, 20])
def test_no_division_puts_a_network_on_both_sides(networks):
    a, b = divisions(networks, networks // 2, 200)
    assert not (a * b).any() and {*a.sum(1), *b.sum(1)} == {networks // 2}


def test_loc_grows_with_the_ensemble_as_spearman_brown_says():
    rng = np.random.default_rng(0)
    scores = rng.standard_normal(20_000) + 2 * rng.standard_normal((40, 20_000))  # One a side: 0.2.
    for side in (2, 5, 20):
        found = loc_between_halves(scores[: 2 * side])
        assert found.n_per_side == side
        assert found.r == pytest.approx(side / (side + 4), abs=0.015)
    assert networks_needed(5 / 9, 5, 0.95) == 76 and networks_needed(0.2, 1, 0.5) == 4
    assert networks_needed(-0.1, 5, 0.95) is None


@pytest.mark.parametrize("kind", ["gaussian", "structured"])
@pytest.mark.parametrize("signal", [0.2, 0.8])
def test_intervals_cover_the_truth(kind, signal):
    truth, estimate, covered = coverage(kind, signal, 20, fastest=False, trials=300)
    assert estimate == pytest.approx(truth, abs=0.03) and 0.9 <= covered <= 0.99


def test_the_fastest_examples_are_chosen_by_other_networks():
    noise = np.random.default_rng(0).random((21, 5000))
    a, b = noise[:10].mean(0), noise[10:20].mean(0)
    chosen = np.argsort(a + b)[-1000:]
    assert np.corrcoef(a[chosen], b[chosen])[0, 1] < -0.5, "the trap itself"
    found = fastest_loc(noise)
    assert found.n_per_side == 7 and abs(found.r) < 0.04


@pytest.mark.parametrize("kind", ["gaussian", "structured"])
def test_intervals_on_the_fastest_cover_the_truth(kind):
    truth, estimate, covered = coverage(kind, 0.8, 20, fastest=True, trials=120)
    assert estimate == pytest.approx(truth, abs=0.02) and covered >= 0.88


def test_tied_scores_are_undefined_in_words():
    scores = np.random.default_rng(0).random((9, 100)) / 2
    scores[:, :40] = 0.7
    assert fastest_loc(scores) == Estimate(3, note="the scores are all tied")
    assert loc_between_halves(scores[:, :40]) == Estimate(4, note="the scores are all tied")


def test_small_and_perfect_ensembles():
    scores = np.random.default_rng(0).random((3, 50))
    assert loc_between_halves(scores[:1]).r is None and fastest_loc(scores[:2]).r is None
    for found in (loc_between_halves(scores), fastest_loc(scores)):
        assert found.r is not None and found.low is None and "interval" in found.note
    with pytest.warns(match="share a seed"):
        perfect = loc_between_halves(np.tile(scores[0], (6, 1)))
    assert (perfect.low, perfect.high) == pytest.approx((1, 1))
    with pytest.raises(InputError):
        loc_between_halves([[0.5, np.nan], [1, 0]])


def test_conditions_are_compared_at_one_ensemble_size():
    found = change(Estimate(5, 5 / 9, 0.5, 0.6), Estimate(20, 20 / 24, 0.82, 0.85))
    assert found.n_per_side == 5 and found.size.value == pytest.approx(0) and found.sign == 0


def test_the_interval_of_a_change_covers_no_change():
    draw, rng = world("structured", 0.8), np.random.default_rng(0)
    signs = [change(*(loc_between_halves(draw(20, rng)) for _ in "ab")).sign for _ in range(300)]
    assert 0.9 <= signs.count(0) / 300 <= 0.995


def test_a_change_of_pace_alone_vanishes_at_matched_accuracy():
    def run(pace):
        accuracy = 0.5 + pace * np.arange(11)
        so_far = {e: Estimate(10, a - 0.2, a - 0.21, a - 0.19) for e, a in enumerate(accuracy) if e}
        return SplitSummary(so_far[10], Estimate(6), so_far, accuracy, accuracy, accuracy)

    slow, fast = run(0.01), run(0.04)
    assert change(fast.loc, slow.loc).sign == -1
    accuracy = shared_accuracy(slow, fast)
    assert accuracy == pytest.approx(0.6)
    assert change(
        at_accuracy(fast, accuracy), at_accuracy(slow, accuracy)
    ).size.value == pytest.approx(0)
    assert shared_accuracy(run(0.001), fast) is None


@pytest.mark.parametrize("networks", [201, 5003])
def test_a_large_ensemble_has_the_loc_of_its_full_size(networks):
    """With unit signal, and noise that makes LOC one half in expectation."""
    rng, side = np.random.default_rng(0), networks // 2
    ease = rng.standard_normal(500)
    scores = ease / ease.std() + np.sqrt(side) * rng.standard_normal((networks, 500), np.float32)
    found, fastest = loc_between_halves(scores), fastest_loc(scores)
    assert (found.n_per_side, fastest.n_per_side) == (side, networks // 3)
    assert found.r == pytest.approx(0.5, abs=0.07) and found.low < found.r < found.high


def test_intervals_from_groups_of_networks_cover_the_truth():
    draw, rng = world("structured", 0.06), np.random.default_rng(0)
    truth = true_loc(draw, 405, False, rng, repeats=50)
    found = [loc_between_halves(draw(405, rng)) for _ in range(40)]
    error = np.std([each.r for each in found]) * (1 / 40 + 1 / 50) ** 0.5  # Of both means.
    assert np.mean([each.r for each in found]) == pytest.approx(truth, abs=3 * error)
    assert np.mean([each.low < truth < each.high for each in found]) >= 0.85


def test_the_jackknife_of_a_large_ensemble_gives_the_error_of_its_mean():
    values = np.random.default_rng(0).standard_normal(5001)
    grouped, exact = Interval.jackknife(np.mean, values), Interval.mean(values)
    assert grouped.high - grouped.low == pytest.approx(exact.high - exact.low, rel=0.15)
