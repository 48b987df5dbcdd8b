"""Which conditions are compared, and what the findings say when none can be."""

import numpy as np
import pytest

from helpers import quickly
from pcbias import Data, Grid, Results, Sweep
from pcbias._conditions.condition import Condition
from pcbias._conditions.user_code.code import UserCode
from pcbias.analysis._tables.pairing import pairs_along
from planting import Planted


def paired(axis, values, settings, sound=None):
    conditions = {str(i): Condition.of(**own) for i, own in enumerate(settings)}
    found = pairs_along(axis, values, conditions, conditions if sound is None else sound)
    return " ".join(pair.baseline + pair.condition for pair in found)


@pytest.mark.parametrize(("sound", "pairs"), [("012", "01 02"), ("12", "01 12"), ("", "01 02")])
def test_the_baseline_is_the_first_sound_value(sound, pairs):
    assert paired("lr", [0.1, 0.2, 0.3], [{"lr": lr} for lr in (0.1, 0.2, 0.3)], sound) == pairs


def test_a_setting_that_depends_on_the_axis_is_no_second_difference():
    settings = [{}, {"whiten": "zca", "whiten_rank": 3}, {"whiten": "zca", "lr": 0.1}]
    assert paired("whiten", ["none", "zca"], settings) == "01"
    own = UserCode("mine@1")
    settings = [{"model": "mlp", "width": 4}, {"model": "mlp", "width": 8}, {"model": own}]
    assert paired("model", ["mlp", own], [*settings, {"model": own, "lr": 0.1}]) == "02 12"


def leads(folder):
    return " ".join(Results(folder).table("findings").lead)


def test_a_weak_first_value_leaves_a_finding_and_own_rates_say_why_there_is_none(tmp_path):
    planted = Planted(tmp_path / "rates")
    planted.dataset()
    planted.ensemble(train=np.full((6, 21), 0.5), lr=0.0001)
    for lr in (0.01, 0.1):
        planted.ensemble(lr=lr)
    assert leads(tmp_path / "rates").startswith("Changing lr from 0.01 to 0.1")

    planted = Planted(tmp_path / "own")
    planted.dataset()
    planted.ensemble(lr=0.1)
    planted.ensemble(lr=0.001, optimizer="adamw")
    assert "No two conditions differ only in optimizer or in lr" in leads(tmp_path / "own")


def test_whitening_fewer_examples_than_features_is_no_finding(tmp_path):
    planted = Planted(tmp_path)
    planted.dataset(examples=40)
    for whiten in ("none", "zca"):
        planted.ensemble(whiten=whiten)
    assert "Whitening isn't tested." in leads(tmp_path) and Results(tmp_path).table("axes").empty


def test_the_survivors_of_divergence_supply_no_finding(tmp_path):
    grid = Grid(dataset=Data("digits", subsample=300), width=16, depth=3, lr=[0.02, 0.4])
    results = quickly(Sweep("s", quick=grid), tmp_path, members=30)
    loc = results.table("loc", split="train").set_index("lr")
    assert 1 < loc.members[0.4] < 24 and loc.caveat[0.4] == "diverged"
    assert "There is no finding on lr" in leads(tmp_path) and results.table("axes").empty
