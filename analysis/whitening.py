"""LOC and κ with and without whitening (Fig. 6)"""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
from matplotlib.figure import Figure

from pcbias.analysis._claims.claim import Claim, Result, above
from pcbias.analysis._claims.experiment import experiment
from pcbias.analysis._claims.needs import LINEAR, NON_LINEAR, Needs
from pcbias.analysis._claims.outputs import Picture
from pcbias.analysis._figures import plots
from pcbias.analysis._figures.style import GREY, INK, RAW, WHITENED
from pcbias.analysis._script import main
from pcbias.analysis._stats import interval
from pcbias.analysis._stats.consistency import SLIGHT, Curve, gap
from pcbias.analysis._stats.interval import Estimate, Interval
from pcbias.analysis._stats.loc import PAPERS_SIDE, change, fastest_loc, loc_between_halves, rescale
from pcbias.analysis._tables.evidence import Evidence, StoredEnsemble
from pcbias.analysis._tables.untested import untested_whitening

_SCOPES = {"all examples": loc_between_halves, "fastest 20%": fastest_loc}


def drop(loc: Callable[[np.ndarray], Estimate], raw: np.ndarray, white: np.ndarray) -> Interval:
    found = change(loc(white), loc(raw), PAPERS_SIDE)
    return found.size if found else interval.UNDEFINED


def drop_in_kappa(raw: Curve | None, white: Curve | None) -> Interval:
    return gap(white, raw)


_NETWORKS = {"fig6a": "linear", "fig6b": "non-linear"}
_ON_LOC = [
    Claim(
        id,
        f"Whitening lowers {kind} networks' LOC.",
        f"The drop in LOC at {PAPERS_SIDE} networks a side",
        partial(drop, loc),
        above(0.05),
        part=part,
        members=6,
    )
    for id, kind in _NETWORKS.items()
    for part, loc in _SCOPES.items()
]
_ON_KAPPA = [
    Claim(
        id,
        f"Whitening makes {kind} networks' order less consistent at equal accuracy.",
        "The drop in κ",
        drop_in_kappa,
        above(SLIGHT),
        part="κ",
        members=6,
    )
    for id, kind in _NETWORKS.items()
]
CLAIMS = sorted([*_ON_LOC, *_ON_KAPPA], key=lambda claim: claim.id)

NEEDS = Needs(
    "two conditions with real labels that differ only in whiten=none and whiten=zca",
    [{"whiten": ["none", "zca"], "width": 128, "lr": 0.002}],
    models=(*LINEAR, *NON_LINEAR),
    allows="whiten whiten_rank whiten_eps",
)


@experiment(claims=CLAIMS, needs=NEEDS)
def assess(evidence: Evidence) -> Iterator[Result | Picture]:
    for ensembles in evidence.pairs("whiten whiten_rank whiten_eps"):
        c, scores = ensembles[1].condition, [ensemble.accessibility() for ensemble in ensembles]
        curves = [ensemble.summary.consistency for ensemble in ensembles]
        id, doubt = "fig6a" if c.linear else "fig6b", untested_whitening(evidence, c)
        for claim in (claim for claim in CLAIMS if claim.id == id):
            inputs = curves if claim in _ON_KAPPA else scores
            part = f"lr={c.lr:g}" if c.linear else c.model
            yield claim.judge(ensembles, *inputs, part=part, doubt=doubt)
        caption = (
            f"LOC is scaled to {PAPERS_SIDE} networks a side. A further group of networks chooses "
            "the fastest examples."
        )
        yield Picture(id, caption, partial(_draw, ensembles, scores))


def _draw(ensembles: tuple[StoredEnsemble, StoredEnsemble], scores: list[np.ndarray]) -> Figure:
    figure, (ax,) = plots.grid(1, size=(4.4, 3))
    kinds = (-0.2, "raw", RAW), (0.2, "ZCA-whitened", WHITENED)
    for own, (shift, label, colour) in zip(scores, kinds, strict=True):
        found = [rescale(loc(own), PAPERS_SIDE) for loc in _SCOPES.values()]
        r, low, high = np.array([e.interval for e in found]).T
        places = np.arange(len(found)) + shift
        ax.bar(places, r, 0.38, color=colour, label=label)
        ax.vlines(places, low, high, color=INK, linewidth=1)
        for place in places[np.isnan(r)]:
            ax.text(place, 0.02, "undefined", rotation=90, ha="center", color=GREY)
    names = (f"{scope}, N={e.n_per_side}" for scope, e in zip(_SCOPES, found, strict=True))
    ax.set_xticks(range(len(found)), names)
    ax.set(ylabel="LOC", xlim=(-0.6, 1.6), ylim=(min(0, ax.get_ylim()[0]), 1))
    figure.legend(loc="outside lower center", ncols=2)
    return plots.titled(figure, ensembles)


if __name__ == "__main__":
    main(__file__)
