"""Members that never see some rows, the scores that they give, and the audit of labels."""

import dataclasses

import numpy as np
import pytest

from helpers import images, quickly, read, train
from pcbias import Data, Grid, InputError, Sweep
from pcbias._conditions.condition import Condition
from pcbias._training.samplers import Examples, order_for
from pcbias._training.seeds import Seeds
from pcbias.analysis._stats.groups import Groups
from pcbias.analysis._stats.loc import fastest_of, loc_of
from pcbias.sweeps.audit import sweep as audit


@pytest.mark.parametrize(
    "model", [{"epochs": 30}, {"model": "mlp"}, {"batch_size": 999}, {"balance": True}]
)
def test_a_held_out_label_never_reaches_the_weights(model):
    def member(data):
        settings = {"width": 5, "holdout": 0.3, "batch_size": 10, "epochs": 3, "lr": 0.05} | model
        tables = train(data, measure=["weights", "held_out"], **settings).tables
        held = tables["held_out"].to_pandas().query("split == 'train'").example
        return tables["weights"]["bytes"], tables["curves"]["loss"], held.to_numpy()

    def relabelled(rows):
        y = data.y_train.copy()
        y[rows] = (y[rows] + 1) % 3
        return dataclasses.replace(data, y_train=y)

    weights, loss, held = member(data := images())
    assert member(relabelled(held))[:2] == (weights, loss)
    assert member(relabelled(np.setdiff1d(range(60), held)[:1]))[0] != weights


@pytest.fixture(scope="module")
def planted(tmp_path_factory):
    """Two clusters. The first six rows are lone examples, each with a mark of its own."""
    rng = np.random.default_rng(0)
    y = np.arange(300) % 2
    x = np.hstack([rng.normal(size=(300, 2)) + 6 * y[:, None], np.eye(300, 6)])
    y[:6] = 1 - y[:6]
    data = Data((x[:250], y[:250]), test=(x[250:], y[250:]))
    descent = {"lr": 0.5, "weight_decay": 0.03, "schedule": "cosine", "batch_size": 25}
    grid = Grid(**descent, dataset=data, depth=1, holdout=0.3, epochs=30, members=12)
    store = tmp_path_factory.mktemp("planted")
    return store, quickly(Sweep("s", quick=grid), store)


def test_rare_examples_are_memorised_and_typical_ones_are_not(planted):
    scores = planted[1].scores().query("split == 'train'")
    assert scores.memorisation[:6].min() > 0.5 and scores.memorisation[6:].abs().mean() < 0.01
    assert list(np.flatnonzero(scores.flagged)) == list(range(6))
    assert (scores.suggested_class != scores.class_name)[:6].all()


def test_seen_and_unseen_predictions_are_never_mixed(planted):
    store, results = planted
    held = read(store, "held_out").query("split == 'train'").set_index(["member", "example"])
    rows = results.table("predictions", split="train").query("epoch > 0")
    rows = rows.set_index(["member", "example"])
    seen, unseen = rows.drop(held.index), rows.query("epoch == 30").loc[held.index]
    scores = results.scores().query("split == 'train'")
    np.testing.assert_allclose(scores.accessibility, seen.groupby("example").correct.mean())
    np.testing.assert_allclose(scores.held_out_accuracy, unseen.groupby("example").correct.mean())
    confidence = held.confidence.astype(float).groupby("example")
    np.testing.assert_allclose(scores.held_out_confidence_se, confidence.sem(), atol=1e-9)
    curves = read(store, "curves").query("split == 'train' and epoch > 0")
    np.testing.assert_allclose(curves.accuracy, seen.groupby(["member", "epoch"]).correct.mean())
    agreement = results.table("agreement").query("epoch > 0").agreement
    np.testing.assert_allclose(agreement, seen.groupby(["epoch", "example"]).correct.mean())


@pytest.mark.parametrize("holdout", [0.3, 0.5])
@pytest.mark.parametrize("signal", [0, 1])
def test_loc_over_seen_examples_is_that_of_networks_that_see_all(holdout, signal):
    rng = np.random.default_rng(0)
    scores = signal * rng.normal(size=6000) + 2 * rng.normal(size=(12, 6000))
    seen = order_for(Examples(Condition.of(holdout=holdout), scores[0])).seen(
        [Seeds(0, m) for m in range(12)]
    )
    groups = Groups.empty(12, (6000,), partial=True)
    for member in range(12):
        groups.add(member, scores[member], seen[member])
    assert loc_of(groups).r == pytest.approx(6 * signal / (6 * signal + 4), abs=0.04)
    assert signal or abs(fastest_of(groups).r) < 0.06


def test_too_few_members_are_refused_before_anything_is_written(tmp_path):
    with pytest.raises(InputError, match="takes 10 members"):
        quickly(audit, tmp_path / "s", holdout=0.1, members=9)
    assert not list(tmp_path.iterdir())
