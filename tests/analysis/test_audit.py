"""The audit, on data whose wrong labels are known."""

import numpy as np
import pandas as pd
import pytest

from helpers import call, quickly, read
from pcbias import Data
from pcbias.sweeps.audit import sweep as audit


def clusters(sizes, features, spread):
    """Unit noise round a random centre for each class."""
    rng, y = np.random.default_rng(0), np.repeat(np.arange(len(sizes)), sizes)
    centres = rng.normal(size=(len(sizes), features)) * spread
    return centres[y] + rng.normal(size=(len(y), features)), y


@pytest.fixture
def audited(tmp_path):
    def run(x, y, test=slice(None, None, 5), **settings):
        """Each row's flag, the row of rates, and the results."""
        tested = np.zeros(len(y), bool)
        tested[test] = True
        data = Data((x[~tested], y[~tested]), test=(x[tested], y[tested]))
        results = quickly(audit, tmp_path, dataset=data, members=8, **settings)
        ranked = results.table("audit").sort_values("example")
        flags = np.zeros(len(y), bool)
        flags[~tested], flags[tested] = (
            ranked.flagged[ranked.split == split] for split in ("train", "test")
        )
        return flags, results.table("audit_rates").iloc[0], results

    return run


def test_planted_wrong_labels_are_ranked_first_among_every_row_of_a_table(tmp_path, capsys):
    x, truth = clusters([150] * 4, 10, 3)
    wrong = np.arange(0, 150, 4)
    table = pd.DataFrame(x).add_prefix("x").assign(label=truth + np.isin(range(600), wrong))
    table.to_csv(tmp_path / "t.csv", index=False)
    quickly(audit, tmp_path / "s", dataset=tmp_path / "t.csv", members=8)
    status, output, _ = call(capsys, "report", tmp_path / "s")
    ranked = read(tmp_path / "s", "report/audit.parquet")
    assert status == 0 and len(ranked) == 600 and "of 1 for 0" in output
    assert set(ranked.name[: len(wrong)]) == {f"row {row}" for row in wrong}
    assert set(ranked.suggested_class[: len(wrong)]) == {"0"}
    rate = read(tmp_path / "s", "report/audit_rates.parquet").noise_rate.item()
    assert rate == pytest.approx(len(wrong) / 600, abs=0.02)


def test_the_right_labels_of_a_long_tail_are_not_flagged(audited):
    with pytest.warns(UserWarning, match="a single example"):
        flags, rates, _ = audited(*clusters([100] * 5 + [6, 5, 4, 2, 1], 32, 1.2))
    assert flags.sum() <= 1 and not flags[-1] and rates.trusted and rates.noise_rate_low == 0


def test_clean_labels_give_an_empty_table_of_confusions(audited, tmp_path, capsys):
    flags, rates, results = audited(*clusters([50, 50], 10, 2))
    assert not flags.any() and rates.noise_rate == 0
    assert "Few labels are wrong" in results.table("findings").lead[0]
    confusions = results.table("audit_confusions")
    assert confusions.empty and {"class_name", "suggested_class", "flags"} <= set(confusions)
    assert call(capsys, "report", tmp_path)[0] == 0


@pytest.mark.parametrize("balance", [True, False])
def test_a_minority_that_the_features_partly_tell_is_not_noise(audited, balance):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(1000, 6))
    score = x[:, :4].sum(1) / 2 + rng.normal(size=1000)
    y = (score > np.quantile(score, 0.85)).astype(int)
    flags, rates, _ = audited(x, y, balance=balance)
    assert flags[y == 1].mean() < 0.15 and flags.mean() < 0.03
    assert not rates.trusted and pd.isna(rates.noise_rate) and rates.noise_rate_low == 0


@pytest.mark.parametrize(("classes", "spread"), [(2, 0), (4, 0), (4, 0.3)])
def test_a_weak_model_is_not_trusted(audited, classes, spread):
    flags, rates, results = audited(*clusters([150] * classes, 10, spread))
    assert not rates.trusted and flags.mean() < 0.03
    assert "too weak" in results.table("findings").lead[0]


@pytest.mark.parametrize(
    ("sizes", "noise"), [([950, 50], 0.1), ([900, 40], 0.046), ([900, 100], 0.12), ([950, 50], 0.2)]
)
def test_wrong_labels_that_outnumber_a_rare_class_are_found(audited, sizes, noise):
    x, y = clusters(sizes, 8, 2)
    wrong = np.random.default_rng(0).random(len(y)) < noise
    flags, rates, _ = audited(x, y ^ wrong)
    assert rates.trusted and rates.noise_rate == pytest.approx(wrong.mean(), abs=0.01)
    assert flags[wrong].mean() > 0.9 and flags[~wrong].sum() <= 3


@pytest.mark.parametrize(("sizes", "renamed"), [([1000], 100), ([550, 450], 200)])
def test_a_small_class_that_looks_like_a_larger_one_is_not_noise(audited, sizes, renamed):
    x, y = clusters(sizes, 10, 2)
    y[:renamed] = len(sizes)
    flags, rates, _ = audited(x, y)
    assert not rates.trusted and flags.mean() < 0.01


def test_noise_in_one_direction_is_counted_and_flagged(audited):
    x, y = clusters([500, 500], 10, 2)
    wrong = (y == 0) & (np.random.default_rng(0).random(1000) < 0.4)
    flags, rates, _ = audited(x, y + wrong)
    assert rates.trusted and rates.noise_rate == pytest.approx(wrong.mean(), abs=0.01)
    assert wrong.mean() - 0.05 < rates.noise_rate_low < wrong.mean() < rates.noise_rate_high
    assert (flags != wrong).mean() < 0.01


@pytest.mark.parametrize("noise", [0.1, 0.4])
def test_each_split_has_its_own_rate(audited, noise):
    flags, rates, results = audited(*clusters([200] * 6, 32, 0.8), label_noise=noise)
    scores = results.scores()
    wrong = scores.class_name != scores.source_class
    assert 2 * (wrong & scores.flagged).sum() / (wrong.sum() + flags.sum()) > 0.93
    assert rates.trusted and rates.train_noise_rate == pytest.approx(noise, abs=0.03)
    assert rates.train_noise_rate_low < noise < rates.train_noise_rate_high
    assert (
        rates.test_noise_rate_low == 0 and rates.test_noise_rate_high < rates.train_noise_rate_low
    )
    assert "The splits differ" in results.table("findings").lead[1]


def test_a_lone_wrong_label_is_found(audited):
    x, y = clusters([100, 100], 10, 2)
    y[1] = 1
    assert list(np.flatnonzero(audited(x, y)[0])) == [1]


def test_a_copy_in_either_split_does_not_vouch_for_its_twin(audited):
    x, y = clusters([100, 100], 384, 0.35)
    y[:6] = 1
    rows = np.r_[np.tile(np.arange(6), 3), np.arange(200)]
    with pytest.warns(UserWarning, match="are copies"):
        flags, *_ = audited(x[rows], y[rows], test=np.r_[:6, 30:218:5])
    np.testing.assert_array_equal(flags, rows < 6)


def test_a_trusted_range_reaches_0_where_clean_classes_overlap(audited):
    x, y = np.random.default_rng(0).normal(size=(2000, 5)), np.arange(2000) % 2
    flags, rates, _ = audited(x + np.outer(y, [2.8, 0, 0, 0, 0]), y)
    assert rates.trusted and rates.disagreement > 0.06
    assert rates.noise_rate_low == 0 and flags.mean() < 0.02
