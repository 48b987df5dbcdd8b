"""Identity, and the expansion of grids."""

import numpy as np
import pytest

from helpers import call, quickly
from pcbias import Data, Grid, InputError, Sweep
from pcbias._conditions.condition import SETTINGS, Condition
from pcbias._conditions.rules import format_value, listed
from pcbias._data.dataset import Outline
from pcbias._models.dense import DenseCost
from pcbias._sweep.sweep import plan_of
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
        "balance": False,
        "flip": False,
        "crop": 0,
        "optimizer": "sgd",
        "scatter": "random",
        "features": 5,
        "imbalance": 0.0,
        "activation": "none",
        "solver": "descent",
        "steps": 0,
        "muon_momentum": 0.95,
        "init_scale": 1.0,
        "sampler": "none",
        "vary": "all",
    }
    assert pinned == {key: setting.default for key, setting in SETTINGS.items()}


@pytest.mark.parametrize("key", [key for key in SETTINGS if key != "transform"])
def test_every_setting_changes_the_id_where_it_applies(key):
    dense = {
        "whiten": "zca",
        "labels": "shuffled",
        "amplify": "top",
        "lr_decay": 2,
        "widths": "4x8",
    }
    bases = {}, dense, dense | {"amplify_to": 0.5}, {"model": "stvgg"}, {"model": "diagonal"}
    bases += ({"optimizer": "muon"},)
    base, setting = next(b for b in bases if key in Condition.of(**b).settings()), SETTINGS[key]
    now = getattr(Condition.of(**base), key)
    others = (
        setting.choices or {int: [7], float: [0.7, 3], bool: [True], str: ["8x4"]}[setting.kind]
    )
    others = [value for value in others if setting.rule.allows(value)]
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
    ],
)
def test_a_bad_declaration_is_refused(make):
    with pytest.raises(InputError):
        make()


def test_widths_leave_the_depth_of_a_model_that_has_none():
    assert Condition.of(model="diagonal", depth=5, widths="64x64") == Condition.of(
        model="diagonal", depth=5
    )


@pytest.mark.parametrize("key", [key for key, rule in SETTINGS.items() if rule.kind is float])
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


def planned(*grids, **changes):
    return [each.condition for each in plan_of(Sweep("s", quick=grids), "quick", changes).ensembles]


@pytest.mark.parametrize(
    ("computed", "typed"),
    [
        (np.arange(0.1, 0.35, 0.1), [0.1, 0.2, 0.3]),
        (np.arange(0.1, 0.75, 0.3, dtype="f4"), [0.1, 0.4, 0.7]),
        ([np.float32(0.012345), 0.012345], [0.012345]),
        (np.array(0.02), [0.02]),
        ([1 - 0.9999, 0.0001, 1 / 3], [0.0001, 1 / 3]),
    ],
)
def test_a_computed_value_is_the_one_that_would_be_typed(computed, typed):
    assert [c.lr for c in planned(Grid(lr=computed))] == typed
    assert [float(format_value(value)) for value in typed] == typed


def test_a_range_meets_zero_and_whole_numbers():
    assert listed(np.arange(-0.3, 0.15, 0.1)) == [-0.3, -0.2, -0.1, 0, 0.1]
    assert [c.width for c in planned(Grid(width=np.geomspace(2, 32, 5)))] == [2, 4, 8, 16, 32]


@pytest.mark.parametrize(
    ("grids", "changes", "message"),
    [
        ([Grid(seed=range(300), depth=range(1, 200))] * 2, {}, "119,400 conditions"),
        ([Grid()], {"seed": range(10**12)}, "at most 100,000 values"),
        ([Grid(widths="x".join(["2"] * 1000))], {}, "depth must be"),
        ([Grid(model="diagonal", steps=10**12)], {}, "steps, and the limit"),
        ([Grid(epochs=10**8)], {}, "1,500,000,000 steps"),
        ([Grid(whiten_rank=[2, 4])], {"lr": 0.1}, "whiten_rank has several values"),
        ([Grid(widths="8x4", depth=[2, 3])], {}, "depth has several values"),
        ([Grid(widths="8x4")], {"width": [2, 3]}, "width has several values"),
        ([Grid(model="stvgg")], {"depth": [2, 3]}, "depth has several values"),
        ([Grid(amplify="top", amplify_strength=2, amplify_to=0.5)], {}, "Give one"),
    ],
)
def test_a_limit_or_an_idle_axis_is_refused_however_it_is_reached(grids, changes, message):
    with pytest.raises(InputError, match=message):
        planned(*grids, **changes)


def test_an_axis_may_be_idle_in_some_grids_or_in_one_run():
    assert len(planned(Grid(whiten_rank=[2, 4]), whiten="zca")) == 2
    assert len(planned(Grid(depth=[2, 3]), model="stvgg")) == 1
    assert len(planned(Grid(depth=[2, 3]), Grid(depth=[2, 3], model="stvgg"))) == 3


def test_a_dry_run_refuses_what_does_not_fit_the_machine(tmp_path, capsys):
    arguments = "run", "scores", "--store", tmp_path / "s", "--set", f"width={10**11}"
    (dry, _, said), (real, _, error) = (
        call(capsys, *arguments, *more) for more in (["--dry-run"], [])
    )
    assert dry == real == 2 and "One member of" in said and said == error


def test_the_planned_memory_counts_classes_by_rows():
    cost = DenseCost(Condition.of(depth=1), Outline("", (8, 1, 1), 1000, 100_000, 0))
    assert 1.2e9 < cost.memory + cost.shared_memory < 4.8e9


def test_a_setting_of_a_transform_that_is_off_is_named():
    sweep = Sweep("s", quick=Grid(whiten_rank=4))
    assert plan_of(sweep, "quick", {}).warnings == [
        "whiten_rank has no effect in any of these conditions."
    ]
    assert not any(plan_of(sweep, "quick", {"whiten": how}).warnings for how in ("zca", "none"))
