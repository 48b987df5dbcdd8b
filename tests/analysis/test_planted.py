"""Every experiment's `assess`, on stores with its paper's claims planted, absent and reversed.

An experiment NAME has a planter, `NAME(planted, world)`, in one of `PLANTERS`.
"""

import numpy as np
import pytest

import planted_interventions
import planted_learning
import planted_theory
from pcbias._store.schemas import SPLITS
from pcbias.analysis._claims.experiment import built_in_names, find
from pcbias.analysis._tables.evidence import Evidence
from pcbias.analysis._tables.study import find_studies
from planted_truth import World
from planting import Planted

PLANTERS = planted_theory, planted_learning, planted_interventions


@pytest.mark.parametrize("world", World, ids=lambda world: world.name.lower())
@pytest.mark.parametrize("name", [name for name in built_in_names() if find(name).claims])
def test_every_claim_gets_the_planted_verdict_and_size(name, world, tmp_path):
    plant = next(getattr(module, name) for module in PLANTERS if hasattr(module, name))
    planted = Planted(tmp_path, name)
    expected = {(e.claim, e.part, *sorted(e.conditions)): e for e in plant(planted, world)}
    rows = planted.claims()
    keys = [(row["claim"], row["part"], *sorted(row["conditions"].split())) for row in rows]
    assert sorted(keys) == sorted(expected)
    for key, row in zip(keys, rows, strict=True):
        assert row["verdict"] == ("reproduced" if world is World.HOLDS else "not reproduced"), row
        assert row["measured"] == pytest.approx(expected[key].value, abs=expected[key].within), row

    judged = {row["place"] for row in rows}
    assert [c for place, c in enumerate(find(name).claims) if place not in judged] == [], "Plant it"


@pytest.mark.parametrize(
    ("name", "plant", "reason"),
    [
        (
            "convergence",
            lambda p: planted_theory.converging(p, (0.999,) * 2, (0.999,) * 2, whiten="zca"),
            "hardly moved",
        ),
        (
            "early_stopping",
            lambda p: planted_learning.amplified(p, "stvgg", (0.1, 0.02), shares=(0.01, 0.9)),
            "amplify_strength",
        ),
        ("early_stopping", lambda p: planted_learning.amplified(p, "stvgg", (0, 0)), "peaked"),
        (
            "random_labels",
            lambda p: planted_learning.relabelled(p, 0, last=0.53, whiten="zca"),
            "hardly learned",
        ),
    ],
)
def test_a_run_that_could_not_show_the_effect_decides_nothing(name, plant, reason, tmp_path):
    planted = Planted(tmp_path, name)
    planted.dataset()
    plant(planted)
    rows = planted.claims()
    assert {(row["verdict"], reason in row["note"]) for row in rows} == {("undecided", True)}


@pytest.mark.parametrize(
    ("name", "plant"),
    [
        (
            "deep_lda",
            lambda p: [
                planted_theory.diagonal(p, 0.03, lr=lr, steps=5 / lr, activation="tanh")
                for lr in (0.005, 0.0025)
            ],
        ),
        ("random_labels", lambda p: planted_learning.relabelled(p, 0.04, model="mlp")),
        (
            "convergence",
            lambda p: [
                planted_theory.converging(p, (0.6, 0.9), (0.6, 0.9), model=model, depth=depth)
                for model, depth in (("linear", 1), ("mlp", 5))
            ],
        ),
        ("separable_labels", lambda p: [p.ensemble(model="linear", separable=n) for n in (3, 30)]),
    ],
)
def test_a_claim_is_not_decided_on_a_model_that_it_is_not_about(name, plant, tmp_path):
    planted = Planted(tmp_path, name)
    planted.dataset()
    plant(planted)
    assert [row for row in planted.claims() if row["verdict"] != "undecided"] == []


def test_planted_members_are_whole_steady_and_as_asked(tmp_path):
    planted = Planted(tmp_path)
    planted.dataset()
    scores, curves = planted.rng.integers(10, 21, (7, 300)) / 20, planted.rising(0.9, 7)
    planted.ensemble(scores, seed=1)
    planted.ensemble(train=curves, seed=2)
    store = planted.store
    by_scores, by_curves = Evidence(store, *find_studies(store), store.inventory()).ensembles()
    np.testing.assert_allclose(by_scores.accessibility(), scores)
    np.testing.assert_allclose(by_curves.accuracy("train"), curves, atol=0.51 / 300)
    for ensemble in (by_scores, by_curves):
        for split in SPLITS:
            correct = ensemble.read("predictions", "correct", split=split)
            stored = ensemble.read("accessibility", "accessibility", split=split)
            loss = ensemble.read("curves", "loss", split=split)
            np.testing.assert_allclose(stored, correct[:, 1:].mean(axis=1))
            np.testing.assert_allclose(ensemble.accuracy(split), correct.mean(axis=2))
            assert (ensemble.accuracy(split)[:, 1:] > 0.5).all()
            assert (np.diff(loss) < 0).all() and (loss[:, 1:] < np.log(2)).all()
            assert len(np.unique(stored, axis=0)) == len(np.unique(loss[:, -1])) == 7
