"""A user's transform: what it is given, what it does to the data, and what identifies it."""

import runpy

import numpy as np
import pytest

import pcbias
from helpers import blank_figures, call, images, quickly, read, run, save
from pcbias import Data, Grid, InputError, Results, Sweep
from pcbias._data.prepare import Preparer
from pcbias._data.standardise import standardise
from pcbias._sweep.sweep import plan_of

TOY = images(90, (1, 4, 4))
DATA = Data((TOY.x_train[:, 0], TOY.y_train), test=(TOY.x_test[:, 0], TOY.y_test))
TINY = {"dataset": DATA, "width": 4, "epochs": 2, "members": 2, "precision": "float64"}


@pcbias.transform
def scaled(train, *, factor=2.0):
    return lambda x: factor * x


@pcbias.transform
def squared(train):
    return np.square


def conditions(overrides=None, **settings):
    plan = plan_of(Sweep("s", quick=Grid(**TINY | settings)), "quick", overrides or {})
    return [ensemble.condition for ensemble in plan.ensembles]


def test_it_is_fitted_on_the_training_split_and_applied_to_both():
    @pcbias.transform
    def top(train, *, pcs):
        assert train.x.shape == (90, 1, 4, 4) and train.labels.shape == (90,)
        kept = train.directions[:pcs].T * train.eigenvalues[:pcs] @ train.directions[:pcs]
        return lambda x: ((x.reshape(-1, 16) - train.mean) @ kept).reshape(x.shape)

    (condition,) = conditions(transform=top(pcs=3))
    found, (train, test) = Preparer(TOY).prepare(condition), standardise(TOY)
    values, vectors = np.linalg.eigh(np.cov(train.T, bias=True))
    kept = vectors[:, -3:] * values[-3:] @ vectors[:, -3:].T
    np.testing.assert_allclose(found.x_train, (train - train.mean(0)) @ kept, atol=1e-10)
    np.testing.assert_allclose(found.x_test, (test - train.mean(0)) @ kept, atol=1e-10)


def test_whitening_and_amplifying_follow_the_pcs_of_its_output():
    settings = {"whiten": "zca", "whiten_eps": 0, "amplify": "top", "amplify_strength": 3}
    (condition,) = conditions(transform=squared, **settings)
    found, (train, _) = Preparer(TOY).prepare(condition), standardise(TOY)
    first = np.linalg.eigh(np.cov(train.T**2))[1][:, -1]
    expected = np.eye(16) + 8 * np.outer(first, first)
    np.testing.assert_allclose(np.cov(found.x_train.T, bias=True), expected, atol=1e-8)


def test_a_shortcut_for_the_training_split_alone():
    def mark(train):
        return lambda x: x + train.labels[:, None, None, None]

    only, both = conditions(
        transform=[pcbias.transform(training_only=True)(mark), pcbias.transform(mark)]
    )
    found, (train, test) = Preparer(TOY).prepare(only), standardise(TOY)
    np.testing.assert_array_equal(found.x_train, train + TOY.y_train[:, None])
    np.testing.assert_array_equal(found.x_test, test)
    assert only.identity("") != both.identity("")


def test_no_two_transforms_or_values_share_prepared_inputs():
    def in_place(train, *, shift):
        def apply(x):
            x += shift
            return x

        return apply

    def twin(train, *, factor=2.0):
        return lambda x: x / factor

    twin.__name__ = "scaled"  # The same name and parameters, with other code.
    every = [
        None,
        scaled(factor=[2, 3]),
        pcbias.transform(twin),
        pcbias.transform(in_place)(shift=1),
    ]
    x, preparer = standardise(TOY)[0], Preparer(TOY)
    pairs = list(zip(conditions(transform=every), [x, 2 * x, 3 * x, x / 2, x + 1], strict=True))
    for condition, expected in pairs + pairs[::-1]:
        np.testing.assert_array_equal(preparer.prepare(condition).x_train, expected)


def test_noise_from_a_global_generator_is_the_same_in_every_run():
    @pcbias.transform
    def noisy(train):
        return lambda x: x + np.random.normal(size=x.shape)

    (condition,) = conditions(transform=noisy)
    np.random.seed(1)
    first = Preparer(TOY).prepare(condition)
    assert np.random.random() == np.random.RandomState(1).random()
    np.testing.assert_array_equal(Preparer(TOY).prepare(condition).x_test, first.x_test)
    assert (first.x_train - standardise(TOY)[0]).std() == pytest.approx(1, abs=0.1)


def test_parameters_are_axes_with_one_id_however_they_are_spelled():
    by_default, given = conditions(transform=scaled), conditions(transform=scaled(factor=[2, 5]))
    assert given == conditions({"scaled.factor": ["2", "5.0"]}, transform=scaled)
    assert by_default == given[:1] and given[1]["scaled.factor"] == 5
    assert conditions({"transform": "none"}, transform=scaled) == conditions()


SWEEP = """
import pcbias

POWER = 2

@pcbias.transform{pin}
def bend(train, *, factor=1.0):
    return lambda x: factor * x**POWER

@pcbias.transform
def negate(train):
    return lambda x: -x

grid = pcbias.Grid(transform=[None, negate, bend(factor=[1, 2])], width=4, epochs=1, members=2)
sweep = pcbias.Sweep("mine", quick=grid)
"""


def trained(folder, old="", new="", pin=""):
    (folder / "mine.py").write_text(SWEEP.format(pin=pin).replace(old, new))
    sweep = runpy.run_path(folder / "mine.py")["sweep"]
    _, blocks = run(folder / "store", sweep, dataset=save(folder / "toy.npz", TOY))
    return sorted(block.ensemble.condition.transform.partition("@")[0] for block in blocks)


def test_an_edit_retrains_the_conditions_that_use_it_and_no_others(tmp_path, capsys, monkeypatch):
    blank_figures(monkeypatch)
    assert trained(tmp_path) == ["bend", "bend", "negate", "none"]
    assert trained(tmp_path, "POWER = 2", "# A comment.\nPOWER = 2") == []
    assert trained(tmp_path, "[1, 2]", "[1, 2, 3]") == ["bend"]
    assert trained(tmp_path, "POWER = 2", "POWER = 3") == ["bend", "bend"]

    (tmp_path / "mine.py").unlink()
    stored = read(tmp_path / "store", "conditions")
    assert (
        sorted(stored["bend.factor"].dropna()) == [1, 1, 2, 2, 3]
        and stored["transform"].nunique() == 4
    )
    status, output, _ = call(capsys, "report", tmp_path / "store")
    assert status == 0 and all(label in output for label in stored["transform"])
    latest = Results(tmp_path / "store", sweep="mine").table("effects", axis="transform")
    assert len(latest) == 3 and set(latest.baseline) == set(
        stored.query("transform == 'none'").condition
    )


def test_a_pinned_version_alone_decides(tmp_path):
    assert len(trained(tmp_path, pin="(version=1)")) == 4
    assert trained(tmp_path, "POWER = 2", "POWER = 3", pin="(version=1)") == []
    assert trained(tmp_path, pin="(version=2)") == ["bend", "bend"]


def raises(train):
    return lambda x: x[99999]


def unseeded(train):
    return lambda x: x + np.random.default_rng().normal(size=x.shape)


def edits_the_split(train):
    train.x[0] = 0


LINE = raises.__code__.co_firstlineno + 1


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (
            raises,
            rf"transform raises\(\) failed in .*{__name__}.py, line {LINE}\): IndexError",
        ),
        (unseeded, "other values each time"),
        (edits_the_split, "read-only"),
        (lambda train: train.x, "must return a function"),
        (lambda train: lambda x: x[:, :, :2], "must keep the shape"),
        (lambda train: np.fft.fft2, "real numbers"),
        (lambda train: lambda x: x * np.nan, "NaN"),
        (lambda train: np.zeros_like, "all the training examples the same"),
        (lambda train, *, cutoff: None, "needs a value"),
    ],
)
def test_a_faulty_transform_is_named_before_anything_is_trained(function, message, tmp_path):
    grid = Grid(**TINY, transform=[None, pcbias.transform(function)])
    with pytest.raises(InputError, match=message):
        quickly(Sweep("s", quick=grid), tmp_path)
    assert not (tmp_path / "conditions").exists()


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: scaled(facter=1), "Did you mean 'factor'"),
        (lambda: scaled(factor="big"), "scaled.factor must be a number"),
        (lambda: scaled(factor=[]), "no values"),
        (lambda: Grid(transform=raises), "@pcbias.transform"),
        (lambda: pcbias.transform(version="../1")(raises), "version must be"),
        (lambda: conditions({"scaled.factor": 1}), "Unknown setting"),
        (lambda: conditions(transform=scaled, model="diagonal", scatter="pcs"), "scatter=pixels"),
        (
            lambda: conditions(
                transform=[pcbias.transform(version=1)(f) for f in (lambda t: 1, lambda t: 2)]
            ),
            "both pinned",
        ),
    ],
)
def test_a_bad_declaration_of_a_transform(make, message):
    with pytest.raises(InputError, match=message):
        make()
