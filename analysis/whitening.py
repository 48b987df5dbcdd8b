"""LOC with and without whitening (Fig. 6)"""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
from matplotlib.figure import Figure

from pcbias.analysis._claims.claim import Claim, Result, above
from pcbias.analysis._claims.experiment import experiment
from pcbias.analysis._claims.findings import white_already
from pcbias.analysis._claims.outputs import Picture
from pcbias.analysis._figures import plots
from pcbias.analysis._figures.style import GREY, INK, RAW, WHITENED
from pcbias.analysis._script import main
from pcbias.analysis._stats import interval
from pcbias.analysis._stats.interval import Estimate, Interval
from pcbias.analysis._stats.loc import change, fastest_loc, loc_between_halves
from pcbias.analysis._tables.evidence import Evidence, StoredEnsemble

_SCOPES = {"all examples": loc_between_halves, "fastest 20%": fastest_loc}


def drop(loc: Callable[[np.ndarray], Estimate], raw: np.ndarray, white: np.ndarray) -> Interval:
    found = change(loc(white), loc(raw))
    return found.size if found else interval.UNDEFINED


CLAIMS = [
    Claim(id, says, "The drop in LOC", partial(drop, loc), above(0.05), part=part, members=6)
    for id, says in (
        ("fig6a", "Whitening lowers linear networks' LOC."),
        ("fig6b", "Whitening lowers non-linear networks' LOC too."),
    )
    for part, loc in _SCOPES.items()
]


@experiment(claims=CLAIMS)
def assess(evidence: Evidence) -> Iterator[Result | Picture]:
    for ensembles in evidence.pairs("whiten whiten_rank whiten_eps"):
        c, scores = ensembles[0].condition, [ensemble.accessibility() for ensemble in ensembles]
        id = "fig6a" if c.linear else "fig6b"
        for claim in (claim for claim in CLAIMS if claim.id == id):
            part = f"lr={c.lr:g}" if c.linear else c.model
            yield claim.judge(ensembles, *scores, part=part, doubt=white_already(evidence, c))
        caption = "N is the networks a side. A further group chooses the fastest examples."
        yield Picture(id, caption, partial(_draw, ensembles, scores))


def _draw(ensembles: tuple[StoredEnsemble, StoredEnsemble], scores: list[np.ndarray]) -> Figure:
    figure, (ax,) = plots.grid(1, size=(4.4, 3))
    kinds = (-0.2, "raw", RAW), (0.2, "ZCA-whitened", WHITENED)
    for own, (shift, label, colour) in zip(scores, kinds, strict=True):
        found = [loc(own) for loc in _SCOPES.values()]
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
