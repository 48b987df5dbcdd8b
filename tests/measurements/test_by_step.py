"""Any measurement can be taken by step. It sees a plain loop's network, and changes nothing."""

import pickle

import numpy as np
import pandas as pd
import pytest
import torch
from torch import nn
from torch.optim.optimizer import register_optimizer_step_post_hook

import pcbias
from helpers import images, member_tables, prepare, quickly, read
from pcbias import Data, Error, Grid, InputError, Results, Sweep
from pcbias._conditions.condition import Condition
from pcbias._conditions.user_code.code import Captures
from pcbias._measurements._declaration import resolve_measurements
from pcbias._training.steps.learner import GathersRows
from reference import own, plain_loop

TOY = images(40, (1, 4, 4))
DATA = Data((TOY.x_train[:, 0], TOY.y_train), test=(TOY.x_test[:, 0], TOY.y_test))
COMMON = {"lr": 0.02, "epochs": 3, "batch_size": 8, "precision": "float64"}  # 5 steps an epoch.
FUSED = {"width": 5, "epochs": 20}  # A shorter run wouldn't be fused.
LOG = [0, 1, 2, 4, 8, 15]


def parameters(snapshot):
    """In the order of the plain loop's optimiser."""
    ordered = sorted(snapshot.network.parameters(), key=lambda p: p.ndim <= 1)
    return {"value": torch.cat([p.flatten() for p in ordered]), "seen": snapshot.step}


def plain_steps(c, data, member):
    """The plain loop's parameters after each step, by step, and its last logits."""
    found = {}

    def note(optimiser, *_):
        each = (p.detach().flatten() for group in optimiser.param_groups for p in group["params"])
        found[len(found) + 1] = torch.cat(list(each)).numpy()

    with register_optimizer_step_post_hook(note):
        return found, plain_loop(c, data, member)[-1]


def block(c, members, *measure):
    """Returns a maker of trainers, and their data."""
    planned = pickle.loads(pickle.dumps(resolve_measurements("s", measure, Captures())))
    data = prepare(TOY, c, ["convergence", "projections", "evolution"])[0]
    return lambda: c.part("model").trainer(c, data, members, "cpu", planned), data


def interrupted(make):
    """Trained to the end, from another trainer's checkpoint after one epoch."""
    stopped, resumed = make(), make()
    resumed.restore(next(stopped.checkpoint() for _ in stopped if stopped.between_epochs))
    list(resumed)
    return resumed


def frame(trainer, table):
    (found,) = (t for name, t in trainer.results().tables.items() if name.startswith(table))
    return found.to_pandas()


def dropout_and_batch_norm(shape, classes):
    layers = nn.Linear(16, 6), nn.BatchNorm1d(6), nn.Dropout(), nn.Linear(6, classes)
    return nn.Sequential(nn.Flatten(), *layers)


@pytest.mark.parametrize(
    ("settings", "steps", "expected"),
    [
        (FUSED, 3, [*range(0, 100, 3), 100]),
        (FUSED, "log", [0, 1, 2, 4, 8, 16, 32, 64, 100]),
        ({"width": 5, "bias": True, "momentum": 0.9}, 4, [0, 4, 8, 12, 15]),
        ({"model": "mlp", "width": 5}, "log", LOG),
        ({"model": "linear-stvgg", "filter_scale": 1 / 16}, 7, [0, 7, 14, 15]),
        (dropout_and_batch_norm, 1, list(range(16))),
    ],
)
def test_a_users_function_sees_the_plain_loops_steps_across_a_resume(settings, steps, expected):
    c = own(settings, **COMMON) if callable(settings) else Condition.of(**COMMON | settings)
    members = [4] if callable(settings) else [3, 4]
    make, data = block(c, members, pcbias.measurement(parameters, steps=steps))
    trainer = interrupted(make)
    assert isinstance(trainer.learner, GathersRows) == (settings is FUSED)
    rows = frame(trainer, "parameters").query("member == 4")
    assert list(rows.step) == list(rows.seen) == expected
    assert list(rows.epoch) == [-(-step // 5) for step in expected]
    plain = plain_steps(c, data, 4)[0]
    np.testing.assert_allclose(
        np.stack(rows.value[1:]), [plain[s] for s in expected[1:]], atol=1e-9
    )


@pytest.mark.parametrize(
    "settings", [FUSED, {"width": 5, "epochs": 12}, {"model": "mlp", "width": 5, "epochs": 9}]
)
def test_early_predictions_are_the_plain_loops_unasked(settings):
    c = Condition.of(**COMMON | settings)
    make, data = block(c, [3, 4])
    rows = frame(interrupted(make), "early_predictions").query("member == 4")
    plain = plain_steps(c, data, 4)[0]
    assert rows.step.min() == 1 and (rows.step % 5).all()
    for step, correct in zip(rows.step, rows.correct, strict=True):
        hidden = data.x_train @ plain[step][:80].reshape(5, 16).T
        logits = (hidden if c.linear else hidden.clip(0)) @ plain[step][80:95].reshape(3, 5).T
        ahead = (logits >= logits[np.arange(40), data.y_train, None]).sum(axis=1) == 1
        assert list(correct) == list(ahead)


def test_built_in_ones_see_the_plain_loops_steps_on_the_fused_path():
    c = Condition.of(**COMMON | FUSED)
    names = "convergence", "projections", "weights"
    make, data = block(c, [3, 4], *(pcbias.measurement(name, steps=3) for name in names))
    trainer, plain = interrupted(make), plain_steps(c, data, 4)[0]
    assert isinstance(trainer.learner, GathersRows)
    mean = data.x_train.mean(axis=0)
    top = np.linalg.svd(data.x_train - mean)[2][:1]
    for step in (3, 6, 15, 99, 100):
        along, accuracy, weights = (
            frame(trainer, name).query(f"member == 4 and step == {step}") for name in names
        )
        compact = plain[step][80:].reshape(3, 5) @ plain[step][:80].reshape(5, 16)
        expected = compact @ data.extras["basis"].T
        np.testing.assert_allclose(np.stack(along.weights.item()), expected, atol=1e-6)
        guesses = (((data.x_test - mean) @ top.T @ top + mean) @ compact.T).argmax(axis=1)
        assert accuracy.query("pcs == 1").accuracy.item() == (guesses == data.y_test).mean()
        np.testing.assert_allclose(np.frombuffer(b"".join(weights.bytes)), plain[step], atol=1e-9)


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        *((n, {"loss": "squared"}) for n in ("evolution", "gradient_scale", "step_residual")),
        *((name, {"model": "mlp"}) for name in ("convergence", "penultimate", "projections")),
        ("weights", {}),
        ("held_out", {"holdout": 0.2}),
    ],
)
def test_a_built_in_ones_rows_are_the_same_at_any_cadence(name, settings):
    c = Condition.of(**COMMON, width=5, **settings)
    cadences = {"steps": 1}, {"steps": "log"}, {"every": 2}, {"every": "last"}
    measure = name, *(pcbias.measurement(name, **each) for each in cadences)
    tables = interrupted(block(c, [0, 1], *measure)[0]).results().tables
    every_step = tables.pop(f"{name}@steps-1").to_pandas()
    last = 12 if c.holdout else 15
    assert sorted(set(every_step.step)) == list(range(last + 1))
    assert sorted(set(tables[f"{name}@every-2"]["epoch"].to_pylist())) == [0, 2, 3]
    assert name in tables
    for rows in (table.to_pandas() for key, table in tables.items() if key.startswith(name)):
        same = every_step[every_step.step.isin(rows.get("step", [last]))].reset_index(drop=True)
        for key in rows:
            pd.testing.assert_series_equal(*(flat(each[key]) for each in (rows, same)), atol=1e-6)


def flat(column):
    return column.explode().explode().infer_objects()


class Restless(nn.Module):
    """Its dropout and batch norm are on even in eval mode, and its buffers steer its training."""

    def __init__(self, classes):
        super().__init__()
        self.first, self.last = nn.Linear(16, 6), nn.Linear(6, classes)
        self.register_buffer("mean", torch.zeros(6))
        self.register_buffer("calls", torch.zeros(()))

    def forward(self, x):
        hidden = nn.functional.dropout(self.first(x.flatten(1)), training=True)
        self.mean.lerp_(hidden.detach().mean(0), 0.1)
        self.calls = self.calls + 1
        return self.last((hidden - self.mean) / self.calls.sqrt())


@pytest.mark.parametrize("model", [dropout_and_batch_norm, Restless, "stvgg", "linear"])
def test_measuring_within_an_epoch_leaves_training_exactly_as_it_was(model):
    def vandal(snapshot):
        snapshot.network.train()(snapshot.x_train)
        return torch.rand(())

    small = FUSED if model == "linear" else {"model": model, "filter_scale": 1 / 16}
    c = own(model, **COMMON) if callable(model) else Condition.of(**COMMON | small)
    asked = vandal, "convergence", "projections", "weights", *["penultimate"] * (not c.linear)
    measured = block(c, [0], *(pcbias.measurement(each, steps=3) for each in asked))[0]()
    bare = block(c, [0])[0]()
    list(measured), list(bare)
    for name, table in bare.results().tables.items():
        assert measured.results().tables[name].equals(table), name


def sweep(*measure, name="s", analysis="loc", **settings):
    grid = Grid(dataset=DATA, width=4, members=4, **COMMON | settings)
    return Sweep(name, quick=grid, measure=measure, analysis=analysis)


def clock(snapshot):
    for sign in (1, -1) if snapshot.member else (-1, 1):
        yield {"sign": sign, "value": sign * snapshot.step + snapshot.member}


def test_each_cadence_has_its_own_table_and_curves(tmp_path):
    by_epoch = pcbias.measurement(clock, by="sign")
    first = quickly(sweep(by_epoch, "projections"), tmp_path)
    assert list(first.table("series", name="clock/value/sign_1").step) == [0, 1, 2, 3]
    before = first.table("projections")

    by_step = (pcbias.measurement(each, steps="log") for each in (by_epoch, "projections"))
    results = quickly(sweep(*by_step, pcbias.measurement("convergence", every=2)), tmp_path)
    tables = member_tables(tmp_path)
    assert {"projections", "projections@steps-log", "convergence@every-2"} < tables
    assert sum(name.startswith("clock@") for name in tables) == 2
    assert list(results.table("clock", member=0, sign=1).value) == LOG
    assert list(results.table("projections", member=0, pcs=1).step) == LOG
    assert list(results.table("convergence", pc=1).step) == [0, 10, 15]
    pd.testing.assert_frame_equal(Results(tmp_path).table("projections@default"), before)

    curve = results.table("series", name="clock by step/value/sign_-1")
    assert list(curve.step) == LOG and list(curve.value) == [1.5 - step for step in LOG]
    curve = results.table("series", name="projections by step/accuracy/pcs_1")
    means = (
        read(tmp_path, "projections@steps-log").query("pcs == 1").groupby("step").accuracy.mean()
    )
    assert list(curve.step) == LOG and list(curve.value) == pytest.approx(list(means))


def test_a_long_curve_is_thinned_for_mlflow_alone(tmp_path, monkeypatch):
    monkeypatch.setattr("pcbias.analysis._tables.derived.series._MOST_STEPS", 4)
    results = quickly(sweep(pcbias.measurement("projections", steps=1)), tmp_path)
    assert set(results.table("series").step) == {0, 5, 10, 15}
    assert set(results.table("projections").step) == set(range(16))


def test_an_experiment_reads_rows_by_step_beside_a_default_table(tmp_path):
    found, sixth = [], pcbias.measurement("gradient_scale", steps=6)

    @pcbias.experiment(measure=[pcbias.measurement(clock, steps=6, by="sign"), "gradient_scale"])
    def look(evidence):
        found.extend(evidence.ensembles(needs="projections@steps-6"))
        assert not evidence.ensembles(needs="projections")
        assert len(evidence.ensembles(needs=sixth)) == 1
        yield from ()

    more = (pcbias.measurement(name, steps=6) for name in ("projections", "gradient_scale"))
    quickly(sweep(*more, analysis=look), tmp_path)
    ensemble, steps = found[0], np.array([0, 6, 12, 15])
    values = ensemble.read("clock", "value") - np.arange(4)[:, None]
    assert (values == np.outer(steps, [-1, 1]).ravel()).all()
    assert (ensemble.read("projections@steps-6", "step", pcs=1) == steps).all()
    with pytest.raises(InputError, match="projections@steps-6"):
        ensemble.read("projections", "step")
    assert (ensemble.read(sixth, "step", layer=1) == steps).all()
    assert (ensemble.read("gradient_scale@default", "step", layer=1) == LOG).all()
    assert (ensemble.read("gradient_scale", "step", layer=1) == LOG).all()
    assert (ensemble.read("gradient_scale@steps-6", "step", layer=1) == steps).all()


def test_held_out_by_step_leaves_the_scores_that_need_its_default(tmp_path):
    results = quickly(sweep(pcbias.measurement("held_out", steps=4), holdout=0.5), tmp_path)
    assert results.scores().held_out_accuracy.notna().all()
    assert set(results.table("held_out@steps-4").step) == {0, 4, 8, 9}
    assert "step" not in results.table("held_out")
    assert "step" in results.table(pcbias.measurement("held_out", steps=4))


def test_a_member_that_diverges_within_an_epoch_is_not_a_fault(tmp_path):
    @pcbias.measurement(steps=1)
    def top(snapshot):
        return torch.linalg.svdvals(snapshot.network[1].weight)[0]  # It raises on NaN.

    measure = top, pcbias.measurement("penultimate", steps=1)
    settings = {"model": "mlp", "lr": [0.01, 1e8], "precision": "float32", "epochs": 1}
    results = quickly(sweep(*measure, **settings), tmp_path)
    assert set(results.table("top").lr) == {0.01}
    assert set(results.table("members", lr=1e8).state) == {"diverged"}


def test_a_fault_within_an_epoch_fails_its_members(tmp_path):
    late = pcbias.measurement(lambda snapshot: 1 / (snapshot.step - 7), steps=7)
    with pytest.warns(match="Members failed"), pytest.raises(Error, match="ZeroDivisionError"):
        quickly(sweep(late), tmp_path)


@pytest.mark.parametrize(
    ("given", "options", "message"),
    [
        (clock, {"steps": 0}, 'steps, if not "log", must be a whole number'),
        (clock, {"steps": "last"}, 'steps, if not "log"'),
        (clock, {"steps": 5, "every": 1}, "not both"),
        ("projection", {"steps": 5}, "projections"),
        ("projections", {"by": "layer"}, "takes only `every` or `steps`"),
        ("forecast", {"steps": 5}, "before training"),
    ],
)
def test_a_bad_cadence(given, options, message):
    with pytest.raises(InputError, match=message):
        pcbias.measurement(given, **options)
