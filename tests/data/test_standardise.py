"""The setting `standardise`, and how its default is chosen."""

import dataclasses

import numpy as np
import pytest

from helpers import quickly
from pcbias import Data, Grid, InputError, Sweep
from pcbias._data.loading import load
from pcbias._data.standardise import scales_are_a_spectrum, standardise

RNG = np.random.default_rng(0)
SCALES = np.geomspace(8, 0.5, 30)
PCA = RNG.normal(size=(600, 30)) * SCALES + 3
ROTATED = PCA @ np.linalg.qr(RNG.normal(size=(30, 30)))[0]
LABELS = (PCA[:, 0] + PCA[:, 5] > 6).astype(int)


def test_one_scale_keeps_the_shape_of_the_spectrum_and_none_keeps_the_values():
    data = load(Data((PCA, LABELS)))
    raw = data.x_train[..., 0, 0], data.x_test[..., 0, 0]
    scale = np.sqrt(raw[0].var(axis=0).mean())
    for own, found, plain in zip(
        raw, standardise(data, "global"), standardise(data, "none"), strict=True
    ):
        np.testing.assert_allclose(found, (own - raw[0].mean(axis=0)) / scale, atol=1e-6)
        np.testing.assert_array_equal(plain, own)


@pytest.mark.parametrize("unit", [1e33, 1e-200])
def test_values_past_float32_are_refused_as_they_are(unit):
    with pytest.raises(InputError, match="standardise=global"):
        standardise(load(Data((PCA * unit, LABELS))), "none")


@pytest.mark.parametrize("rule", ["channel", "global"])
@pytest.mark.parametrize("unit", [1e-200, 1e100])
def test_standardising_takes_any_units(rule, unit):
    plain = load(Data((PCA, LABELS)))
    scaled = dataclasses.replace(plain, x_train=plain.x_train.astype("f8") * unit)
    np.testing.assert_allclose(standardise(scaled, rule)[0], standardise(plain, rule)[0], atol=1e-9)


@pytest.mark.parametrize(
    ("x", "kept"),
    [
        pytest.param(PCA, True, id="uncorrelated"),
        pytest.param(PCA[:40], True, id="few rows"),
        pytest.param(ROTATED, False, id="correlated"),
        pytest.param(PCA / SCALES, False, id="white from the start"),
        pytest.param(PCA[:, :1], False, id="one feature"),
        pytest.param(np.c_[PCA, PCA[:, :3] > 3], False, id="with flags"),
        pytest.param(PCA[:, :5] + np.r_[170, 80, 0, 120, 45], False, id="measurements"),
        pytest.param(np.c_[PCA, 1e-7 * PCA[::-1, 0]], False, id="one small unit"),
        pytest.param(PCA * np.r_[1e4, np.ones(29)], False, id="one large unit"),
        pytest.param(PCA / SCALES * np.geomspace(1e4, 1e-3, 30), False, id="mixed units"),
    ],
)
def test_scales_are_kept_only_where_they_are_a_spectrum(x, kept):
    assert scales_are_a_spectrum(load(Data((x, LABELS[: len(x)])))) == kept


def sweep(x, **settings):
    grid = {"width": 32, "lr": 0.02, "epochs": 10, "members": 16, "whiten": ["none", "zca"]}
    return Sweep(
        "s", quick=Grid(dataset=Data((x, LABELS)), **grid | settings), measure="convergence"
    )


def test_whitening_is_not_called_harmless_where_standardising_has_done_it(tmp_path):
    found = quickly(sweep(PCA, standardise="channel"), tmp_path)
    assert [lead for lead in found.table("findings").lead if "hitening" in lead] == [
        "Whitening isn't tested."
    ]


def test_a_sweep_about_the_spectrum_keeps_it_and_says_so(tmp_path, capsys):
    found = sweep(PCA).run(store=tmp_path, inline=True, report=False)
    assert capsys.readouterr().out.count("chose standardise=global") == 1
    assert set(found.table("conditions").standardise) == {"global"}
    (whitening,) = found.table("axes", setting="whiten").itertuples()
    assert whitening.change_10_high < 0
    spectra = found.table("spectra").query("basis == 'centred-global'")
    x = load(Data((PCA, LABELS))).x_train[..., 0, 0]
    truth = np.linalg.eigvalsh(np.cov(x.T, bias=True))[::-1]
    np.testing.assert_allclose(spectra.eigenvalue, truth / truth.mean(), rtol=1e-5)


def test_rules_of_standardisation_never_share_prepared_inputs(tmp_path):
    small = {"whiten": "none", "members": 4, "epochs": 1, "lr": 0.001}
    rules = ["channel", "global", "none"]
    together = quickly(sweep(ROTATED, standardise=rules, **small), tmp_path / "all")
    for rule in rules:
        alone = quickly(sweep(ROTATED, standardise=rule, **small), tmp_path / rule)
        for name, column in (("curves", "loss"), ("convergence", "distance")):
            assert together.table(name, standardise=rule)[column].equals(alone.table(name)[column])
    assert together.table("curves", epoch=0, member=0, split="train").loss.nunique() == 3
