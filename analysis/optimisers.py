"""The order of learning under SGD, AdamW and Muon, beside whitening"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import partial

from matplotlib.figure import Figure

from pcbias.analysis._claims.claim import Claim, Result, below, near
from pcbias.analysis._claims.experiment import experiment
from pcbias.analysis._claims.needs import NON_LINEAR, Needs
from pcbias.analysis._claims.outputs import Picture, Table
from pcbias.analysis._figures import plots
from pcbias.analysis._figures.style import GREEN, PURPLE, RAW, WHITENED
from pcbias.analysis._script import main
from pcbias.analysis._stats.consistency import SLIGHT, Curve, Span, shared_span, weighted_sum
from pcbias.analysis._stats.interval import UNDEFINED, Interval
from pcbias.analysis._tables.evidence import Evidence, StoredEnsemble, kappa_curves

Arms = dict[str, list[StoredEnsemble]]  # Each optimiser's ensembles, one for each rate.
_WHITE = "sgd, whitened"
_COLOURS = {"sgd": RAW, "adamw": GREEN, "muon": PURPLE, _WHITE: WHITENED}
_BY_ARM = "optimizer", "lr", "muon_momentum", "whiten", "whiten_rank", "whiten_eps"


def mean_gap(before: Sequence[Curve], after: Sequence[Curve]) -> Interval:
    """Each side is a mean over its rates, and over the accuracies that all the curves reach."""
    if not (span := shared_span(*before, *after)):
        return UNDEFINED
    sides = (-1, before), (1, after)
    return weighted_sum((sign / len(own), c, c.level(span)) for sign, own in sides for c in own)


# By the two arms that each compares.
_RULES = {
    ("sgd", "muon"): Claim(
        "muon",
        "Under Muon, networks agree less on the order than under SGD.",
        "Muon's κ minus SGD's, at equal accuracy",
        mean_gap,
        below(-SLIGHT),
        part="against SGD",
    ),
    (_WHITE, "muon"): Claim(
        "muon",
        "Muon takes away as much of the shared order as whitening does.",
        "Muon's κ minus that of SGD on whitened data, at equal accuracy",
        mean_gap,
        below(SLIGHT),
        part="against whitening",
    ),
    ("sgd", "adamw"): Claim(
        "adamw",
        "Under AdamW, networks agree on the order as much as under SGD.",
        "AdamW's κ minus SGD's, at equal accuracy",
        mean_gap,
        near(0, SLIGHT),
    ),
}
CLAIMS = list(_RULES.values())

NEEDS = Needs(
    "conditions that differ only in their rate and in optimizer=sgd, adamw or muon",
    [
        {"model": "mlp", "width": 32, "optimizer": ["sgd", "adamw", "muon"], "lr": [0.003, 0.01]},
        {"model": "mlp", "width": 32, "whiten": "zca", "lr": [0.003, 0.01]},
    ],
    models=NON_LINEAR,
    allows=" ".join([*_BY_ARM, "steps"]),
    unless=lambda c: "optimizer" * (not c.part("optimizer").built_in),
)


@experiment(claims=CLAIMS, needs=NEEDS)
def assess(evidence: Evidence) -> Iterator[Result | Picture | Table]:
    for arms in _groups(evidence):
        for names, claim in _RULES.items():
            if all(name in arms for name in names):
                ensembles = [each for name in names for each in arms[name]]
                one_rate = min(len(arms[name]) for name in names) < 2
                doubt = "Each optimiser needs two rates, since a rate can change κ." * one_rate
                yield claim.judge(
                    ensembles, *(kappa_curves(arms[name]) for name in names), doubt=doubt
                )
        everything = [each for own in arms.values() for each in own]
        span = shared_span(*kappa_curves(everything))
        caption = "κ is a mean over the training accuracies that all these conditions reach."
        yield Table("by_optimiser", caption, [_row(each, span) for each in everything])
        caption = "Error consistency at equal accuracy. The lower rate is dashed."
        yield Picture("optimisers", caption, partial(_draw, arms))


def _groups(evidence: Evidence) -> list[Arms]:
    """Sets that differ only in the optimiser, its rate and whitening."""
    groups: dict[object, Arms] = defaultdict(lambda: defaultdict(list))
    for each in sorted(evidence.ensembles(), key=lambda each: each.condition.lr):
        c = each.condition
        arm = c.optimizer + ", whitened" * c.whitened
        if arm in _COLOURS and each.summary.consistency:
            groups[tuple(i for i in c.changed().items() if i[0] not in _BY_ARM)][arm].append(each)
    found = ({arm: arms[arm] for arm in _COLOURS if arm in arms} for arms in groups.values())
    return [arms for arms in found if any({*names} <= arms.keys() for names in _RULES)]


def _row(ensemble: StoredEnsemble, span: Span | None) -> dict[str, object]:
    (curve,), c = kappa_curves([ensemble]), ensemble.condition
    return {
        "optimizer": c.optimizer,
        "whiten": c.whiten,
        "lr": c.lr,
        "kappa": weighted_sum([(1, curve, curve.level(span))] if span else []),
        "accuracy_from": span and span[0],
        "accuracy_to": span and span[1],
        "r_10": ensemble.summary.loc_10.interval,
        "test_accuracy": ensemble.summary.test_accuracy,
    }


def _draw(arms: Arms) -> Figure:
    figure, (ax,) = plots.grid(1, size=(6, 3.2))
    for arm, ensembles in arms.items():
        for each, curve in zip(ensembles, kappa_curves(ensembles), strict=True):
            label, dashes = (
                f"{arm}, lr={each.condition.lr:g}",
                "--" if each is ensembles[0] else "-",
            )
            plots.kappa_curve(ax, curve, color=_COLOURS[arm], linestyle=dashes, label=label)
    ax.set_ylabel("Error consistency, κ")
    figure.legend(loc="outside right center")
    return plots.titled(figure, [each for own in arms.values() for each in own])


if __name__ == "__main__":
    main(__file__)
