"""The verdicts of `optimisers` and `sources` against κ that is worked out by hand."""

import itertools

import numpy as np
import pytest
from sklearn.metrics import cohen_kappa_score

from helpers import call, quickly
from pcbias import Data
from pcbias.sweeps import optimisers, pruning, sources

SMALL = {"dataset": Data("digits", subsample=200), "width": 16, "members": 4}


def kappa(results, id, low, high):
    """Its mean over those accuracies, along straight lines between the rising records."""
    late = results.table("predictions", condition=id, split="train")
    steps = results.table("curves", condition=id, split="train", member=0).set_index("epoch").step
    points = []
    for rows, keys in (
        (late, steps[late.epoch].to_numpy()),
        (early := results.table("early_predictions", condition=id), early.step),
    ):
        for step, own in rows.groupby(keys):
            right = own.correct.to_numpy().reshape(4, -1)
            pairs = [cohen_kappa_score(a, b) for a, b in itertools.combinations(right, 2)]
            points.append((step, right.mean(), np.mean(pairs)))
    _, accuracy, values = np.array(sorted(points)).T
    rising = accuracy > np.maximum.accumulate([0, *accuracy[:-1]])
    return np.interp(np.linspace(low, high, 2001), accuracy[rising], values[rising]).mean()


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_the_optimisers_claims_are_gaps_between_means_over_rates(tmp_path):
    results = quickly(optimisers.sweep, tmp_path, **SMALL, epochs=4, batch_size=10)
    claims = results.table("claims")
    assert claims.part.tolist() == ["against SGD", "against whitening", ""]
    ids = claims.conditions[0].split()
    assert (
        results.table("conditions").set_index("condition").optimizer[ids].tolist()
        == ["sgd"] * 2 + ["muon"] * 2
    )
    reached = results.table("consistency", condition=ids).groupby("condition").accuracy
    guess = results.scores().query("split == 'train'").label.value_counts(normalize=True).max()
    span = max(reached.first().max(), guess), reached.max().min()
    expected = np.dot([-0.5, -0.5, 0.5, 0.5], [kappa(results, id, *span) for id in ids])
    assert claims.measured[0] == pytest.approx(expected, abs=1e-3)


def test_a_shared_start_is_found_to_matter_and_one_seed_decides_nothing(tmp_path):
    settings = SMALL | {"vary": ["init", "order"], "init_scale": 2, "batch_size": 50, "epochs": 6}
    (claim, _) = quickly(sources.sweep, tmp_path, **settings).table("claims").itertuples()
    assert claim.conclusion == "supported" and len(claim.conditions.split()) == 6
    (claim, _) = quickly(sources.sweep, tmp_path, **settings, seed=0).table("claims").itertuples()
    assert claim.verdict == "undecided" and "needs 3 values of seed" in claim.note


def test_a_dry_run_knows_the_pruned_conditions_once_their_scores_are_stored(tmp_path, capsys):
    command = "run", "pruning", "--dry-run", "--store", tmp_path, "--set", "steps=15"
    assert call(capsys, *command)[1].count("(awaits scores)") == 6
    quickly(pruning.sweep, tmp_path, steps=15)
    assert "42 stored, 0 to train" in call(capsys, *command)[1]
