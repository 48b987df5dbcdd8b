"""Deep LDA: what is conserved, and what depth removes"""

from collections import defaultdict
from collections.abc import Iterator
from functools import partial

import numpy as np

from pcbias._conditions.condition import Condition
from pcbias._store.schemas import Row
from pcbias.analysis._claims import trajectories as lda
from pcbias.analysis._claims.claim import Claim, Result, above, below, near
from pcbias.analysis._claims.experiment import experiment
from pcbias.analysis._claims.needs import Needs
from pcbias.analysis._claims.outputs import Output, Picture, Series, Table
from pcbias.analysis._figures import deep_lda as figures
from pcbias.analysis._script import main
from pcbias.analysis._stats import interval
from pcbias.analysis._stats.interval import Interval
from pcbias.analysis._tables.evidence import Evidence, StoredEnsemble

_EXACT = 1e-8
_CONSERVED = "From a balanced start, Σ|w|^(2/L) is conserved."
_SPARSER = "A deeper network removes more of the weak features."
_SHARE = f"At matched loss, the rise in the share of features under {lda.WEAK:.0%} of the strongest"


def largest(errors: list[np.ndarray]) -> Interval:
    return Interval.exact(max(each.max() for each in errors))


def order_in_step(rates: list[float], drifts: np.ndarray) -> Interval:
    """From [members, rates]. A member has the same problem at every rate."""
    return Interval.median(interval.slope(np.log(rates), np.log(np.maximum(drifts, 1e-300))))


def paired_rise(before: np.ndarray, after: np.ndarray) -> Interval:
    return Interval.mean(after - before)


BALANCE = Claim(
    "lda-balance",
    "The gradient flow conserves the difference of any two layers' squares.",
    "Its largest change, from an unbalanced start",
    largest,
    below(_EXACT),
)
SCALE = Claim(
    "lda-scale-invariance",
    "The loss doesn't change with the weights' scale, so its gradient is orthogonal to them.",
    "The largest change of the loss on rescaling, or wᵀ∇ℒ, over 1 + ℒ",
    largest,
    below(_EXACT),
)
FLOW = Claim(
    "lda-quasi-norm", _CONSERVED, "Its largest relative change", largest, below(_EXACT), part="flow"
)
DESCENT = Claim(
    "lda-quasi-norm",
    _CONSERVED,
    "The median slope of log drift against log step size, over a fixed time",
    order_in_step,
    near(1),
    part="descent",
    members=6,
)
ANY_DEPTH = Claim(
    "lda-sparsity", _SPARSER, _SHARE, paired_rise, above(0.02), part="from depth 1", members=20
)
MORE_DEPTH = Claim(
    "lda-sparsity", _SPARSER, _SHARE, paired_rise, above(0.02), part="from depth 2", members=20
)
CLAIMS = [BALANCE, SCALE, FLOW, DESCENT, ANY_DEPTH, MORE_DEPTH]

NEEDS = Needs(
    "diagonal networks with activation=none. Several depths and both solvers give the most claims",
    [
        {"model": "diagonal", "depth": [1, 2, 5]},
        {"model": "diagonal", "solver": "flow", "imbalance": [0, 0.5]},
    ],
    models=["diagonal"],
    allows=None,
)


@experiment(claims=CLAIMS, needs=NEEDS)
def assess(evidence: Evidence) -> Iterator[Output]:
    ensembles = evidence.ensembles(needs="trajectory")
    if not ensembles:
        return
    yield from _conservation(evidence, ensembles)
    for group in evidence.groups("depth", lambda c: _linear(c) and not c.imbalance, "trajectory"):
        if group[0].condition.scatter == "random" and group[0].condition.depth == 1:
            yield from _depths(group)
    in_pcs = evidence.groups("depth", lambda c: _linear(c) and c.scatter == "pcs", "trajectory")
    if in_pcs := [group for group in in_pcs if lda.common(group)]:
        kept = [lda.kept(group) for group in in_pcs]
        caption = (
            f"A PC is kept if it adds at least {lda.WEAK:.0%} as much to the score as the "
            "strongest. Depths are compared at matched loss. Each member has its own signs."
        )
        yield Picture("lda-pcs", caption, partial(figures.kept_pcs, in_pcs[:4], kept[:4]))
        yield Table("lda_pcs", "The share of PCs that is kept.", list(_pc_rows(in_pcs, kept)))
    caption = "The largest relative change through training, as medians over members."
    yield Picture("lda-conservation", caption, partial(figures.conservation, ensembles[:40]))
    yield Table(
        "lda_conservation", caption, [_conservation_row(ensemble) for ensemble in ensembles]
    )
    for ensemble in ensembles:
        steps = ensemble.read("trajectory", "step")[0]
        for name in ("loss", "quasi_norm"):
            values = np.median(ensemble.read("trajectory", name), axis=0)
            yield Series(ensemble.id, name, steps[::-4][::-1], values[::-4][::-1])


def _linear(c: Condition) -> bool:
    return c.activation == "none"


def _conservation(
    evidence: Evidence, ensembles: list[StoredEnsemble]
) -> Iterator[Result | Picture]:
    linear = [ensemble for ensemble in ensembles if _linear(ensemble.condition)]
    flows = [ensemble for ensemble in linear if ensemble.condition.solver == "flow"]
    if tilted := [ensemble for ensemble in flows if ensemble.condition.imbalance]:
        yield BALANCE.judge(
            tilted, [ensemble.read("trajectory", "balance_drift") for ensemble in tilted]
        )
    if linear:
        columns = "scale_error", "radial_gradient"
        yield SCALE.judge(
            linear, [ensemble.read("trajectory", c) for ensemble in linear for c in columns]
        )
    if level := [ensemble for ensemble in flows if not ensemble.condition.imbalance]:
        yield FLOW.judge(level, [lda.drift(ensemble) for ensemble in level])

    def plain(c: Condition) -> bool:
        return _linear(c) and c.solver == "descent" and c.scatter == "random" and not c.imbalance

    by_time = defaultdict(list)
    for i, group in enumerate(evidence.groups("lr steps", plain, "trajectory")):
        for ensemble in group:
            by_time[i, f"{ensemble.condition.lr * ensemble.condition.steps:.9g}"].append(ensemble)
    groups = [group for group in by_time.values() if len(group) > 1 and lda.common(group)]
    drifts = [
        np.stack([lda.drift(ensemble) for ensemble in lda.common(group)], axis=1)
        for group in groups
    ]
    for group, drift in zip(groups, drifts, strict=True):
        rates, depth = [ensemble.condition.lr for ensemble in group], group[0].condition.depth
        yield DESCENT.judge(lda.common(group), rates, drift, part=f"at depth {depth}")
    if groups:
        caption = (
            "Descent leaves the quasi-norm by an amount that the grey line, of slope 1, predicts."
        )
        yield Picture("lda-drift", caption, partial(figures.drift_by_step, groups, drifts))


def _depths(group: list[StoredEnsemble]) -> Iterator[Result | Picture]:
    if not (ensembles := lda.common(group)):
        return
    caption = "The conserved quantity at each depth, and the weights, on the first problem."
    yield Picture("lda", caption, partial(figures.trajectories, ensembles[:8]))
    removed = [1 - kept.mean(axis=1) for kept in lda.kept(ensembles)]
    for claim, i in ((ANY_DEPTH, 0), (MORE_DEPTH, 1)):
        if i + 1 < len(ensembles) and ensembles[i].condition.depth == i + 1:
            part = f"to {ensembles[-1].condition.depth}"
            yield claim.judge([ensembles[i], ensembles[-1]], removed[i], removed[-1], part=part)
    caption = (
        f"A feature is removed if its weight is under {lda.WEAK:.0%} of the largest. "
        "Depth changes the step size too, so equal time isn't equal progress."
    )
    yield Picture("lda-sparsity", caption, partial(figures.sparsity, ensembles, removed))


def _conservation_row(ensemble: StoredEnsemble) -> Row:
    loss = ensemble.read("trajectory", "loss")
    return {
        "condition": ensemble.id,
        "settings": figures.label(ensemble),
        "members": len(ensemble.members),
        "blown_up": ensemble.diverged,
        "quasi_norm_drift": Interval.median(lda.drift(ensemble)),
        "balance_drift": Interval.median(lda.imbalance(ensemble)),
        "first_loss": float(np.median(loss[:, 0])),
        "last_loss": float(np.median(loss[:, -1])),
        "skipped_batches": int(ensemble.read("trajectory", "skipped")[:, -1].sum()),
    }


def _pc_rows(groups: list[list[StoredEnsemble]], kept: list[list[np.ndarray]]) -> Iterator[Row]:
    for group, by_depth in zip(groups, kept, strict=True):
        for ensemble, own in zip(group, by_depth, strict=True):
            half = -(-own.shape[1] // 2)
            row: Row = {
                "condition": ensemble.id,
                "settings": figures.label(ensemble),
                "members": len(own),
            }
            for name, part in (("top_half", own[:, :half]), ("bottom_half", own[:, -half:])):
                row[name] = Interval.mean(part.mean(axis=1))
            yield row


if __name__ == "__main__":
    main(__file__)
