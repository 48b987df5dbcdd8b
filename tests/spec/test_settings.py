"""Identity, and the expansion of grids."""

import numpy as np
import pytest

from helpers import quickly
from pcbias import Data, Grid, InputError, Sweep
from pcbias._spec.settings import DEFAULTS, RULES, Condition
from pcbias._sweep import plan_of
from pcbias.sweeps.loc import sweep as loc


def identity(**settings):
    return Condition.of(**settings).identity("0123456789abcdef")


def test_ids_are_pinned():
    """If this fails, stores that users already have would be trained all over again."""
    assert identity() == "802e8d2216eaf61c"
    assert (
        identity(depth=5, whiten="zca", labels="shuffled", amplify="top", lr=0.01)
        == "ab712aef06faf460"
    )
    assert identity(model="stvgg", epochs=140) == "9791e57d433e69be"


def test_the_defaults_that_ids_leave_out_are_pinned():
    pinned = {
        "model": "linear",
        "depth": 2,
        "width": 1024,
        "widths": "",
        "bias": False,
        "init": "glorot",
        "standardise": "channel",
        "transform": "none",
        "whiten": "none",
        "whiten_eps": 1e-05,
        "whiten_rank": 0,
        "whiten_power": 1.0,
        "holdout": 0.0,
        "schedule": "steps",
        "warmup": 0,
        "convergence_every": 0,
        "labels": "real",
        "label_seed": 0,
        "amplify": "none",
        "amplify_share": 0.015,
        "amplify_strength": 10.0,
        "amplify_to": 0.0,
        "loss": "cross-entropy",
        "lr": 0.001,
        "lr_decay": 1.0,
        "lr_decay_every": 600,
        "momentum": 0.0,
        "weight_decay": 0.0,
        "batch_size": 100,
        "epochs": 10,
        "precision": "float32",
        "seed": 0,
        "filter_scale": 1.0,
        "separable": 0,
        "label_noise": 0.0,
        "flip": False,
        "crop": 0,
        "optimizer": "sgd",
        "scatter": "random",
        "features": 5,
        "imbalance": 0.0,
        "activation": "none",
        "solver": "descent",
        "steps": 2000,
    }
    assert pinned == DEFAULTS


@pytest.mark.parametrize("key", [key for key in RULES if key != "transform"])
def test_every_setting_changes_the_id_where_it_applies(key):
    dense = {
        "whiten": "zca",
        "labels": "shuffled",
        "amplify": "top",
        "lr_decay": 2,
        "widths": "4x8",
    }
    bases = {}, dense, dense | {"amplify_to": 0.5}, {"model": "stvgg"}, {"model": "diagonal"}
    base, rule = next(b for b in bases if key in Condition.of(**b).settings()), RULES[key]
    now = getattr(Condition.of(**base), key)
    others = rule.choices or {int: [7], float: [0.7, 3], bool: [True], str: ["8x4"]}[rule.kind]
    others = [value for value in others if rule.allows(value)]
    ids = {identity(**base | {key: value}) for value in {now, *others}}
    assert len(ids) == len({now, *others}) > 1


@pytest.mark.parametrize(
    ("a", "b"),
    [
        ({"model": "stvgg", "depth": 9, "width": 3, "bias": True}, {"model": "stvgg"}),
        ({"depth": 1, "width": 64}, {"depth": 1}),
        ({"whiten_eps": 1, "label_seed": 3, "amplify_strength": 2, "lr_decay_every": 5}, {}),
        ({"widths": "64x64"}, {"depth": 3, "width": 64}),
        ({"lr": "1e-2", "epochs": "20.0", "momentum": "-0"}, {"lr": 0.01, "epochs": 20}),
        ({"lr": 1}, {"lr": 1.0}),
    ],
)
def test_spellings_and_idle_settings_do_not(a, b):
    assert identity(**a) == identity(**b)


def test_only_non_linear_cnns_have_a_recipe():
    for model in ("linear", "mlp", "linear-stvgg"):
        c = Condition.of(model=model)
        assert (c.momentum, c.weight_decay, c.lr_at(10**6, 10)) == (0, 0, c.lr)
    stvgg = Condition.of(model="stvgg", lr=0.9)
    assert [stvgg.lr_at(step, 10) for step in (0, 599, 600)] == pytest.approx([0.9, 0.9, 0.5])


@pytest.mark.parametrize("preset", ["quick", "cpu", "paper"])
def test_each_loc_preset_varies_all_six_axes(preset):
    conditions = [each.condition for each in plan_of(loc, preset, {}, fetch=False).ensembles]
    for axis in ("depth", "width", "whiten", "labels", "amplify", "lr"):
        assert len({getattr(c, axis) for c in conditions}) > 1


def test_overrides_replace_axes_and_equal_conditions_merge():
    sweep = Sweep("s", quick=Grid(depth=[1, 2], width=[8, 16], lr=0.1))
    plan = plan_of(sweep, "quick", {"batch_size": [2000, 5000], "lr": ["0.5"]})
    found = [
        (c.depth, c.hidden, c.lr, c.batch_size)
        for c in (ensemble.condition for ensemble in plan.ensembles)
    ]
    assert found == [(1, (), 0.5, 1438), (2, (8,), 0.5, 1438), (2, (16,), 0.5, 1438)]


@pytest.mark.parametrize(
    "make",
    [
        lambda: Grid(depth=[]),
        lambda: Grid(lr=True),
        lambda: Grid(depth=None),
        lambda: Grid(dataset=3),
        lambda: Sweep("../up", quick=Grid()),
        lambda: Sweep("empty"),
        lambda: Sweep("s", quick={"depth": 2}),
        lambda: Sweep("s", quick=Grid(), measure=["wieghts"]),
        lambda: plan_of(Sweep("s", quick=Grid(seed=range(999), depth=range(1, 999))), "quick", {}),
    ],
)
def test_a_bad_declaration_is_refused(make):
    with pytest.raises(InputError):
        make()


def test_widths_leave_the_depth_of_a_model_that_has_none():
    assert Condition.of(model="diagonal", depth=5, widths="64x64") == Condition.of(
        model="diagonal", depth=5
    )


@pytest.mark.parametrize("key", [key for key, rule in RULES.items() if rule.kind is float])
def test_an_extreme_number_is_refused_or_leaves_a_sound_store(key, tmp_path):
    more = {"model": "diagonal", "steps": 2} if key == "imbalance" else {}
    more |= {"model": "stvgg"} if key == "filter_scale" else {}
    tiny = {"dataset": Data("digits", subsample=20), "width": 2, "epochs": 1, "members": 1}
    sweep = Sweep(
        "s", quick=Grid(**tiny, whiten="zca", amplify="top", **more), measure="convergence"
    )
    for value in (1e200, 1e30, 1e-200)[: 2 if key == "filter_scale" else 3]:
        try:
            found = quickly(sweep, tmp_path / str(value), **{key: value})
        except InputError:
            continue
        assert found.table("members").state.item() in ("done", "diverged")
        assert (
            not np.isnan(found.table("conditions").amplified_variance.item()) or key == "imbalance"
        )
        assert len(found.table("counts")) == 1


def test_a_strength_that_is_set_takes_the_place_of_a_grids_share():
    sweep = Sweep("s", quick=Grid(amplify="top", amplify_to=0.5))
    (found,) = (
        each.condition for each in plan_of(sweep, "quick", {"amplify_strength": 3}).ensembles
    )
    assert found == Condition.of(amplify="top", amplify_strength=3)
