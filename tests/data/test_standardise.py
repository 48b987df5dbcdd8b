"""The setting `standardise`, and the warning where its default has whitened the data."""

import warnings

import numpy as np
import pytest

from helpers import quickly
from pcbias import Data, Grid, InputError, Sweep
from pcbias._data.loading import load
from pcbias._data.transforms.standardise import flattening_warning, standardise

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


def test_values_too_large_to_train_on_are_refused():
    with pytest.raises(InputError, match="standardise=global"):
        standardise(load(Data((PCA * 1e33, LABELS))), "none")


@pytest.mark.parametrize(
    ("x", "warns"),
    [(PCA, True), (PCA[:40], True), (ROTATED, False), (PCA / SCALES, False), (PCA[:, :1], False)],
    ids=["uncorrelated", "few rows", "correlated", "white from the start", "one feature"],
)
def test_the_warning_is_for_a_spectrum_that_standardising_flattens(x, warns):
    assert bool(flattening_warning(load(Data((x, LABELS[: len(x)]))))) == warns


def sweep(x, **settings):
    grid = {"width": 32, "lr": 0.02, "epochs": 10, "members": 16, "whiten": ["none", "zca"]}
    return Sweep(
        "s", quick=Grid(dataset=Data((x, LABELS)), **grid | settings), measure="convergence"
    )


def test_whitening_is_not_called_harmless_where_standardising_has_done_it(tmp_path):
    with pytest.warns(match="has already whitened it"):
        found = quickly(sweep(PCA), tmp_path)
    assert [lead for lead in found.table("findings").lead if "hitening" in lead] == [
        "Whitening isn't tested."
    ]

    with warnings.catch_warnings(record=True) as said:
        found = quickly(sweep(PCA, standardise="global"), tmp_path)
    assert not any("whitened" in str(warning.message) for warning in said)
    assert any(lead.startswith("Whitening lowers LOC") for lead in found.table("findings").lead)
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
