"""The names, signatures, flags and ids of each release still stand."""

import dataclasses
import json
import pkgutil
from pathlib import Path

import pytest

import released
import released_0_2
from pcbias import Error, Grid, InputError, Sweep
from pcbias._cli.run import find_sweep
from pcbias._sweep.sweep import plan_of

RELEASES = {
    name: json.loads(Path(__file__).with_name(f"{name}.json").read_text())
    for name in ("d088eeb", "0.2.0", "0.3.0")
}
PINS = RELEASES["d088eeb"]


def pinned(kind):
    return [(release, name) for release, pins in RELEASES.items() for name in pins.get(kind, ())]


@pytest.mark.parametrize(("release", "name"), pinned("signatures"))
def test_a_call_that_worked_still_binds(release, name):
    found, before = pkgutil.resolve_name(name), RELEASES[release]["signatures"][name]
    now = released.parameters(found) if before else []
    required = {key for key, _, default in before if default is None}  # These may gain a default.
    now = [[key, kind, None if key in required else default] for key, kind, default in now]
    if name == "pcbias.measurement" and release != "0.3.0":
        # `every` is unset by default, which must still mean 1.
        assert found(lambda snapshot: 0).cadence == found(lambda snapshot: 0, every=1).cadence
        now = [[key, kind, "1" if key == "every" else default] for key, kind, default in now]
    if name == "pcbias.Sweep.run" and release != "0.3.0":
        # The changelog has the step for `neighbours`, now unset.
        now = [[key, kind, "True" if key == "neighbours" else was] for key, kind, was in now]
    positional = [parameter for parameter in before if parameter[1] == "POSITIONAL_OR_KEYWORD"]
    assert now[: len(positional)] == positional and all(parameter in now for parameter in before)
    assert all(p in before or p[2] is not None or p[1].startswith("VAR") for p in now)
    assert name in released.signatures(), "it has left __all__"


def test_the_attributes_of_a_sweep_and_of_the_errors():
    sweep = Sweep("s", quick=Grid(), measure="penultimate", analysis="projection")
    assert (sweep.name, sweep.analysis) == ("s", "projection")
    assert sweep.measure == ("penultimate", "projections")
    assert issubclass(InputError, Error) and issubclass(InputError, ValueError)
    assert (Error.exit_status, InputError.exit_status) == (1, 2)


@pytest.mark.parametrize(("release", "command"), pinned("flags"))
def test_a_command_keeps_its_flags(release, command):
    assert set(released.flags(command)) >= set(RELEASES[release]["flags"][command])


def ids_under_numerics_1(sweep, preset="quick", **settings):
    """A condition has had the same id since, unless its results have changed. On digits, only the
    filling of the last batch changes them.
    """
    try:
        plan = plan_of(sweep, preset, settings)
    except InputError:
        return None
    found = []
    for each in (each for own in plan.asked.values() for each in own.values()):
        c = each.condition
        found.append(dataclasses.replace(c, numerics=1).identity(each.data_id))
        changed = c.classifier and c.rows_seen(each.data.train) % c.batch_size > 0
        assert (found[-1] != each.id) == changed
    return sorted(found)


def test_a_wide_spread_of_conditions_keep_their_ids():
    assert sum(ids is not None for ids in PINS["spread"]) > 250
    for settings, ids in zip(released.spread(), PINS["spread"], strict=True):
        # The release let `widths` set the depth of a model that has no widths.
        if settings["model"] == "diagonal" and "widths" in settings:
            settings |= {"depth": 3}
        if settings["model"] != "diagonal":  # It ignored a classifier's `steps`.
            settings.pop("steps", None)
        # Its default strength is now the top band's alone.
        grid = Grid(**{"amplify_strength": 10} | settings)
        assert ids_under_numerics_1(Sweep("s", quick=grid)) == ids, settings


@pytest.mark.parametrize(
    ("release", "run"), [pin for pin in pinned("sweeps") if "audit" not in pin[1]]
)
def test_the_built_in_sweeps_keep_their_ids(release, run):
    name, preset = run.split()
    # The LOC presets amplify to a share of the variance, unless they are given a strength.
    strength = {"amplify_strength": 3} if (release, name) == ("d088eeb", "loc") else {}
    # The CNNs of `paper` have since moved to TF32.
    precision = {"precision": "float32"} if preset == "paper" else {}
    found = ids_under_numerics_1(find_sweep(name), preset, dataset="digits", **strength | precision)
    assert found == sorted(RELEASES[release]["sweeps"][run])


@pytest.mark.parametrize(("release", "run"), pinned("ids"))
def test_a_dry_run_lists_the_ids_that_it_did(release, run):
    assert released_0_2.ids(run) == RELEASES[release]["ids"][run] != []
