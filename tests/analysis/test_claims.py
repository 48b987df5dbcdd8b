"""Every rule of the scoreboard, on data with its effect planted and on data without it."""

import importlib

import numpy as np
import pytest
from scipy import stats

from pcbias.analysis._claims.experiment import PAPERS
from pcbias.analysis._stats import interval
from pcbias.analysis._stats.interval import Interval
from simulate_kappa import World

CLAIMS = [
    claim for name in PAPERS for claim in importlib.import_module(f"pcbias.analysis.{name}").CLAIMS
]
M, N = 30, 2000  # Members and examples.
WIDTHS, RATES = [64, 256, 1024], np.array([4e-3, 2e-3, 1e-3])


def planted(claim, present, rng):
    """The inputs of a claim's statistic."""

    def noise(*shape, size=0.01):
        return size * rng.standard_normal((M, *shape))

    def related(r):
        """Two scores of the examples, whose correlation is r."""
        a, b = rng.standard_normal((2, N))
        return a, r * a + np.sqrt(1 - r * r) * b

    def curve(fall, size=0.002):
        return np.interp(range(20), [0, 4, 19], [0.2, 0.5, 0.5 - fall]) + noise(20, size=size)

    match claim.id, claim.part:
        case "thm1", _:
            return RATES, RATES ** (1 + present) * np.exp(noise(3))
        case ("thm2", _) | ("eq4" | "eq5", ""):
            return WIDTHS, [width**-present * np.exp(noise()) for width in map(float, WIDTHS)]
        case "eq4" | "eq5", _:
            return (1 - 0.9 * present + noise(),)
        case "fig1", _:
            return noise(5, size=0.003) + present * np.linspace(0, 1, 5), noise(5, size=0.003)
        case "init", "":
            return [2, 4, 8], [(2 - present) ** depth * np.exp(noise()) for depth in (2, 4, 8)]
        case "init", _:
            return [(1 + present) ** d * np.exp(noise()) for d in (2, 4)], [
                1 + noise(),
                1 + noise(),
            ]
        case id, part if id.startswith(("fig2", "fig3")):
            biased = present != (id == "fig3c")
            rates = 1 / np.arange(1, 301) if biased else np.full(300, 0.3)
            left = np.exp(-np.arange(5)[:, None] * rates)[:, None]
            weights = rng.standard_normal((M, 1, 2, 300)) * left + noise(5, 2, 300)
            return (weights if part == "spread" else np.linalg.norm(weights, axis=2),)
        case "fig4", _:
            return (np.stack([curve(0.1 * present), curve(0.1 * present), curve(0), curve(0)], 2),)
        case "fig5a", _:
            return tuple(scores + noise(N, size=0.5) for scores in related(0.9 * present))
        case "fig5b", _:
            pcs = rng.integers(1, 400, 5 * N).astype(float)
            scores = noise(5 * N, size=0.3) - present * pcs / 400
            return scores, np.where(pcs > 390, np.nan, pcs)
        case "fig6a" | "fig6b", "κ":
            return [World("gaussian", signal).curve(M, rng) for signal in (1, 1 - present / 2)]
        case "fig6a" | "fig6b", _:
            shared = rng.standard_normal(N)
            return shared + noise(N, size=0.7), (1 - 0.8 * present) * shared + noise(N, size=0.7)
        case "table1", _:
            absent = 0.6 if claim.dataset == "imagenet20" and claim.part == "raw" else -0.05
            a, b = related((claim.paper or 0.5) if present else absent)
            return a + noise(N, size=0.3), b[None]
        case "spectral", _:
            discriminability = np.linspace(1, 0.5, N)
            pattern = discriminability if present else np.abs(discriminability - 0.75)
            return pattern + noise(N, size=0.1), discriminability
        case "fig7", _:
            return curve(0.05), curve(0.05 + 0.1 * present)
        case "fig8", part:
            return curve(0) + 0.1 * (present == (part == "raw")), curve(0)
        case "fig9", part if part.startswith("from"):
            return [10, 50, 500], [curve(0) - 0.1 * i * present for i in range(3)]
        case "fig9", _:
            original, r = (
                rng.integers(2, size=5 * N),
                claim.paper if present else 0.88 - claim.paper,
            )
            return original ^ (rng.random(5 * N) < (1 - r) / 2), original
        case "lda-quasi-norm", "descent":
            return RATES, RATES**present * np.exp(noise(3))
        case "lda-sparsity", _:
            return noise(), noise() + 0.2 * present
        case "lda-balance" | "lda-scale-invariance" | "lda-quasi-norm", _:
            return ([np.abs(noise(4, size=1e-12 if present else 1e-3))],)


@pytest.mark.parametrize("claim", CLAIMS, ids=lambda c: f"{c.id} {c.part} {c.dataset}")
def test_a_rule_tells_an_effect_from_none(claim):
    rng = np.random.default_rng(0)
    with_it, without = (claim.measure(*planted(claim, present, rng)) for present in (1, 0))
    assert claim.verdict(with_it, M, claim.dataset) == ("reproduced", "")
    assert claim.verdict(without, M, claim.dataset) == ("not reproduced", "")
    for found in (with_it, without):
        assert claim.verdict(found, claim.members - 1, claim.dataset)[0] == "undecided"
        if claim.paper is not None:
            assert claim.verdict(found, M, "digits")[0] == "undecided"


@pytest.mark.parametrize("found", [Interval(0.1, 0.0, 0.2), Interval(0.1, np.nan, np.nan)])
def test_an_open_interval_decides_nothing(found):
    (claim,) = (claim for claim in CLAIMS if claim.id == "fig7")
    assert claim.verdict(found, M, "")[0] == "undecided"


def test_the_jackknife_of_a_difference_is_welchs():
    a, b = np.random.default_rng(0).normal(size=(2, 8)) * [[1], [3]]
    found, error = Interval.difference(a, b), np.hypot(stats.sem(a), stats.sem(b))
    assert found.high - found.value == pytest.approx(stats.t.ppf(0.975, 7) * error)


def test_the_medians_interval_covers():
    samples = np.random.default_rng(0).standard_cauchy((2000, 10))
    assert np.mean([(m := Interval.median(x)).low < 0 < m.high for x in samples]) > 0.95
    assert np.isnan(Interval.median(samples[0, :5]).low)


def test_early_stopping_gains_nothing_on_noise():
    curves = np.random.default_rng(0).normal(size=(2000, 4, 20))
    assert np.mean([interval.gain_from_stopping(c) for c in curves]) == pytest.approx(0, abs=0.05)
    assert (curves.max(axis=2) - curves[:, :, -1]).mean() > 1.5, (
        "choosing one's own best epoch would show a gain"
    )


def test_ranks_are_scipys():
    values = np.random.default_rng(0).integers(5, size=40) / 3
    np.testing.assert_array_equal(interval.ranks(values), stats.rankdata(values))
