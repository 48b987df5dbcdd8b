"""Pruning by a score against pruning at random, at equal steps"""

from collections import defaultdict
from collections.abc import Iterator
from functools import partial

import numpy as np
from matplotlib.figure import Figure

from pcbias.analysis._claims.claim import Claim, Result, above
from pcbias.analysis._claims.experiment import experiment
from pcbias.analysis._claims.needs import Needs
from pcbias.analysis._claims.outputs import Picture, Table
from pcbias.analysis._figures import plots
from pcbias.analysis._figures.style import GREEN, GREY, PURPLE
from pcbias.analysis._script import main
from pcbias.analysis._stats.interval import Interval
from pcbias.analysis._tables.evidence import Evidence, StoredEnsemble

_MARGIN = 0.005  # In test accuracy.
_COLOURS = {"random": GREY, "low": GREEN, "high": PURPLE}
_DROP, _SHARE = "prune.drop", "prune.share"

# By the end of the score that is dropped.
_RULES = {
    end: Claim(
        f"prune-{end}",
        f"Dropping the examples with {end} scores beats dropping as many at random.",
        "Its lead in final test accuracy",
        Interval.difference,
        above(_MARGIN),
    )
    for end in ("low", "high")
}
CLAIMS = list(_RULES.values())

NEEDS = Needs(
    "two conditions under sampler=prune that differ only in prune.drop=random and low or high",
    [
        {
            "width": 32,
            "lr": 0.02,
            "steps": 200,
            "sampler": ["none", "prune"],
            "prune.by": "el2n",
            _DROP: [*_COLOURS],
            _SHARE: 0.3,
        }
    ],
    allows=None,
    unless=lambda c: "sampler" * (c.sampler not in ("none", "prune")),
)


@experiment(claims=CLAIMS, needs=NEEDS)
def assess(evidence: Evidence) -> Iterator[Result | Picture | Table]:
    panels: dict[object, list[StoredEnsemble]] = defaultdict(list)  # Each has one score's shares.
    for group in evidence.groups(_DROP, lambda c: c.sampler == "prune"):
        by_end, c = {each.condition[_DROP]: each for each in group}, group[0].condition
        for end, claim in _RULES.items():
            if end in by_end and "random" in by_end:
                pair = by_end[end], by_end["random"]
                part = f"{c['prune.by']}, share={c[_SHARE]:g}, lr={c.lr:g}"
                yield claim.judge(pair, *map(_final, pair), part=part)
        panels[tuple(i for i in c.changed().items() if i[0] not in (_DROP, _SHARE))] += group
    whole = {each.condition: each for each in evidence.ensembles(lambda c: not c.sampled)}
    for pruned in panels.values():
        twin = whole.get(pruned[0].condition.replace("sampler", "none"))
        rows = [_row(each) for each in ([twin] if twin else []) + pruned]
        yield Table("by_pruning", "Final test accuracy. A share of 0 is no pruning.", rows)
        caption = "Test accuracy after pruning each class by a score. Dashes mark no pruning."
        yield Picture("pruning", caption, partial(_draw, pruned, twin))


def _final(ensemble: StoredEnsemble) -> np.ndarray:
    return ensemble.accuracy("test")[:, -1]


def _row(ensemble: StoredEnsemble) -> dict[str, object]:
    settings = ensemble.condition.settings()
    return {
        "lr": settings["lr"],
        "by": settings.get("prune.by"),
        "drop": settings.get(_DROP),
        "share": settings.get(_SHARE, 0.0),
        "test_accuracy": Interval.mean(_final(ensemble)),
    }


def _draw(pruned: list[StoredEnsemble], twin: StoredEnsemble | None) -> Figure:
    figure, (ax,) = plots.grid(1, size=(4.4, 3))
    if twin:
        ax.axhline(_final(twin).mean(), color=GREY, linestyle="--", linewidth=0.8)
    pruned = sorted(pruned, key=lambda each: each.condition[_SHARE])
    for end, colour in _COLOURS.items():
        if own := [each for each in pruned if each.condition[_DROP] == end]:
            label = end if end == "random" else f"{end} {own[0].condition['prune.by']}"
            found = [Interval.mean(_final(each)) for each in own]
            plots.points(ax, [e.condition[_SHARE] for e in own], found, color=colour, label=label)
    ax.set_xticks(sorted({each.condition[_SHARE] for each in pruned}))
    ax.set(xlabel="Share dropped", ylabel="Test accuracy")
    figure.legend(loc="outside lower center", ncols=3)
    return plots.titled(figure, pruned)


if __name__ == "__main__":
    main(__file__)
