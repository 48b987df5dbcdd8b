"""Findings follow the evidence: their words, their caveats, and the noise ceiling."""

import shutil

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest
import torch
from torch import nn

from helpers import fill, images, quickly, read, save
from pcbias import Data, Grid, Results, Sweep, experiment, loss
from pcbias._mlflow.run_contents import reported_contents
from pcbias._store.schemas import BlockResults
from pcbias._store.store import Store
from pcbias.analysis import Claim, Estimate, Interval, Table, above, loc_between_halves
from pcbias.analysis._claims.findings import agreement_in_words
from pcbias.analysis._claims.setting_findings import change_in_words
from pcbias.analysis._figures.examples import _of_the_hardest
from pcbias.analysis._report.folder import write_report
from pcbias.analysis._stats.health import caveat
from pcbias.analysis._stats.loc import ceiling, reliability


def leads(store):
    return " ".join(Results(store).table("findings").lead)


@pytest.mark.parametrize(
    ("values", "words"),
    [
        ([0.05], "Networks hardly agree"),
        ([0.3], "agree weakly"),
        ([0.6], "agree moderately"),
        ([0.9, 0.95], "agree closely on the order of learning, in each of 2"),
        ([0.005], "doesn't show"),
        ([0.9, 0.05, 0.0], "closely in 1, hardly at all in 1 and not clearly in 1"),
    ],
)
def test_the_words_for_agreement_follow_its_size(values, words):
    assert words in agreement_in_words([Estimate(10, r, r - 0.01, r + 0.01) for r in values])


@pytest.mark.parametrize(
    ("size", "words"),
    [
        ((-0.35, -0.4, -0.3), "makes the order less consistent"),
        ((0.01, 0.005, 0.015), "makes the order slightly more consistent"),
        ((0.0198, 0.01, 0.03), "makes the order more consistent"),  # It is printed as 0.020.
        ((0.0, -0.01, 0.01), "hardly changes the order"),
        ((-0.2, -0.5, 0.1), "makes no clear change to the order"),
    ],
)
def test_the_words_for_a_change_follow_its_size(size, words):
    assert change_in_words(Interval(*size)) == words


@pytest.mark.parametrize(
    ("accuracy", "margin", "doubts"),
    [(0.6, -1, False), (None, -1, False), (0.97, 1, False), (0.97, -1, True)],
)
def test_only_a_strong_model_that_disagrees_casts_doubt_on_labels(accuracy, margin, doubts):
    assert ("labels" in _of_the_hardest(accuracy, margin)[0]) == doubts


@pytest.mark.parametrize(
    ("loss", "accuracy", "found"),
    [
        ([1.2, 0.6, 0.5, 0.4], 0.8, None),
        ([1.2, 0.5, 0.6, 0.4], 0.8, None),
        ([1.5, 1.3, 1.1, 0.9], 0.8, None),  # Slow, and still above log 2.
        ([1.18, 0.731, 0.708, 0.718], 0.8, None),  # It falls to a guess's, with SGD's noise.
        ([1.2, 0.8, 2.0, 1.1], 0.8, "unstable"),
        ([1.2, 0.6, 0.5, 0.4], 0.71, "weak"),  # Seven in ten labels are of one class.
    ],
)
def test_weak_and_unstable_training_are_told_from_sound(loss, accuracy, found):
    labels = np.arange(100) < 30
    curves = np.tile(loss, (4, 1)), np.tile(np.linspace(0.5, accuracy, 4), (4, 1))
    right = np.array([np.full(100, 0.5), ~labels])
    assert caveat(*curves, right, labels.astype(int), np.log(2)) == found


def test_learning_a_rare_class_is_not_weak():
    labels = (np.arange(1000) < 15).astype(int)
    curves = np.tile([0.7, 0.1], (4, 1)), np.tile([0.5, 1], (4, 1))
    right = np.array([np.full(1000, 0.5), np.ones(1000)])
    assert caveat(*curves, right, labels, np.log(2)) is None


def test_conditions_that_share_their_networks_are_not_correlated(tmp_path):
    small = {"dataset": Data("digits", subsample=100), "width": 4, "members": 4}
    found = quickly(Sweep("s", quick=Grid(**small, epochs=[1, 2], seed=[0, 1])), tmp_path)
    seeds, pairs = (
        found.table("conditions").set_index("condition").seed,
        found.table("correlations"),
    )
    assert len(pairs) == 4
    assert (pairs.condition_a.map(seeds) != pairs.condition_b.map(seeds)).all()


def test_weak_and_unstable_conditions_supply_no_headline_or_verdict(tmp_path):
    claim = Claim("c", "It learns.", "Accuracy", lambda a: Interval.mean(a[:, -1]), above(0.4))

    @experiment
    def learns(evidence):
        for each in evidence.ensembles(lr=[0.05, 30]):
            yield claim.judge([each], each.accuracy("train"))

    data = save(tmp_path / "toy.npz", images(300))
    grid = Grid(dataset=data, depth=1, lr=[1e-7, 0.05, 30], batch_size=30, epochs=8, members=8)
    found = quickly(Sweep("s", quick=grid), tmp_path / "s")
    loc = found.table("loc", split="train").set_index("lr")
    assert loc.caveat.fillna("").to_dict() == {1e-7: "weak", 0.05: "", 30: "unstable"}
    findings = found.table("findings")
    assert f"LOC is {loc.r_10[0.05]:.3f}" in " ".join(findings.detail)
    assert "Changing lr" not in leads(tmp_path / "s") and "unstable in 1" in leads(tmp_path / "s")
    claims = quickly(Sweep("t", quick=grid, analysis=learns), tmp_path / "s").table("claims")
    assert list(claims.verdict) == ["reproduced", "undecided"] and "unstable" in claims.note[1]


@loss
def scaled(logits, labels, *, factor=1.0):
    return factor * nn.functional.cross_entropy(logits, labels, reduction="none")


@experiment
def by_loss(evidence):
    pairs = evidence.pairs("loss")
    yield Table("pairs", "", [{"factor": own.condition["scaled.factor"]} for _, own in pairs])


def test_a_users_loss_is_paired_found_and_judged_on_its_own_scale(tmp_path):
    """Each condition's steps are as large as those of cross-entropy at lr × factor."""
    data, losses = save(tmp_path / "toy.npz", images(300)), scaled(factor=[10, 6000])
    small = {"depth": 1, "lr": 0.005, "batch_size": 30, "epochs": 8, "members": 8}
    grid = Grid(**small, dataset=data, loss=["cross-entropy", losses])
    found = quickly(Sweep("s", quick=grid), tmp_path / "s")
    caveats = [found.table("loc", loss=scaled(factor=f)).caveat.fillna("")[0] for f in (10, 6000)]
    assert caveats == ["", "unstable"]
    assert sorted(found.table("effects").axis) == ["loss", "loss", "scaled.factor"]
    assert "Changing loss from cross-entropy to scaled" in leads(tmp_path / "s")
    pairs = quickly(Sweep("t", quick=grid, analysis=by_loss), tmp_path / "s").table("pairs")
    assert list(pairs.factor) == [10, 6000]


def test_the_ceiling_is_what_two_ensembles_of_one_order_reach():
    rng = np.random.default_rng(0)
    ease = rng.standard_normal(20_000)
    a, b = (ease + 3 * rng.standard_normal((members, 20_000)) for members in (4, 9))
    shares = [reliability(loc_between_halves(own), len(own)) for own in (a, b)]
    assert shares == pytest.approx([4 / 13, 9 / 18], abs=0.02)
    assert ceiling(*shares) == pytest.approx(np.corrcoef(a.mean(0), b.mean(0))[0, 1], abs=0.02)
    assert ceiling(shares[1]) == pytest.approx(np.corrcoef(ease, b.mean(0))[0, 1], abs=0.02)


def test_the_reports_correlations_come_with_their_ceiling(tmp_path):
    data = Data("digits", classes=[3, 8])
    fill(tmp_path, measure=["forecast"], dataset=data, width=16, lr=0.01, seed=[0, 1], members=12)
    ((r, most),) = Results(tmp_path).table("correlations")[["r", "ceiling"]].to_numpy()
    assert r == pytest.approx(most, abs=0.1) and most < 0.95
    forecast = Results(tmp_path).table("forecast")
    assert np.prod(forecast.ceiling.unique()) == pytest.approx(most)


def test_copies_among_scores_count_once():
    noise = np.random.default_rng(0).random((4, 500))
    with pytest.warns(match="8 of these 12 networks are copies"):
        assert loc_between_halves(np.tile(noise, (3, 1))) == loc_between_halves(noise)


def dense(shape, classes):
    return nn.Sequential(nn.Flatten(), nn.Linear(int(np.prod(shape)), classes))


def test_copies_that_a_store_holds_count_once(tmp_path):
    """Members 4 to 7 are made copies of 0 to 3, as a script that was recorded twice left them."""
    settings = {"dataset": save(tmp_path / "toy.npz", images(200)), "model": dense, "lr": 0.1}
    four, eight = (tmp_path / name for name in ("four", "eight"))
    _, (block, *_) = fill(four, measure=(), members=4, epochs=3, **settings)
    shutil.copytree(four, eight)
    store = Store(str(eight))
    tables = {}
    for name in ("accessibility", "curves", "predictions"):
        table = pq.read_table(four / name)
        tables[name] = table.set_column(
            1, "member", pc.add(table["member"], pa.scalar(4, pa.int32()))
        )
    store.commit(BlockResults.of(block.ensemble.id, range(4, 8), {}, tables, 0, {}))
    assert len(read(eight, "members")) == 8
    for question in (lambda r: r.table("loc"), Results.scores):
        assert question(Results(eight)).equals(question(Results(four)))
    assert "4 members repeated another" in leads(eight)


def seeded(shape, classes):
    torch.manual_seed(0)
    return dense(shape, classes)


def test_a_start_that_all_members_share_is_named(tmp_path):
    fill(
        tmp_path,
        measure=(),
        model=[dense, seeded],
        members=3,
        epochs=1,
        dataset=Data("digits", subsample=200),
    )
    assert "share their initial weights in 1 condition" in leads(tmp_path)


def test_variants_of_a_dataset_have_headings_and_runs_of_their_own(tmp_path):
    variants = [{"subsample": 50}, {"subsample": 50, "image_size": 4}, {"subsample": 60}]
    variants += [{"subsample": 40, "classes": pair} for pair in ([0, 1], [2, 3])]
    data = [Data("digits", **options) for options in variants]
    store, _ = fill(tmp_path, measure=(), dataset=data, width=2, members=1, epochs=1, lr=1e30)
    studies = write_report(store).studies
    titles, runs = [study.title for study in studies], list(reported_contents(store, studies))
    assert titles[:2] == ["test on digits (50 of 8×8)", "test on digits (50 of 4×4)"]
    assert len(set(titles)) == len({run.name for run in runs}) == 5
    assert all(title in (tmp_path / "report/index.html").read_text() for title in titles)
    assert (runs[1].params["train_examples"], runs[1].params["input_size"]) == ("50", "4×4")


def test_a_measurement_that_some_conditions_lack_is_named_before_training(tmp_path):
    grid = Grid(model=["linear", dense], dataset=Data("digits", subsample=20), epochs=1, members=4)
    with pytest.warns(
        match="gradient_scale doesn't suit 1 of the 2 conditions of s, such as model="
    ):
        quickly(Sweep("s", quick=grid, measure=["gradient_scale"]), tmp_path, width=4)
