"""A study's results in plain sentences, and the caveats that a reader must know."""

import statistics
from collections import Counter
from collections.abc import Iterator

from pcbias._base.words import count, least_to_most
from pcbias._conditions.naming import describe
from pcbias._data.comparison import copies_in_words, unlike_splits
from pcbias.analysis._claims.outputs import Finding
from pcbias.analysis._claims.setting_findings import PLAIN, setting_findings
from pcbias.analysis._stats.health import DIVERGED, LEAST_GAIN, UNSTABLE, WEAK
from pcbias.analysis._stats.interval import TIED, Estimate
from pcbias.analysis._stats.loc import PAPERS_SIDE, networks_needed
from pcbias.analysis._tables.derived.conditions import counts
from pcbias.analysis._tables.evidence import Evidence
from pcbias.analysis._tables.members import REPEATED
from pcbias.analysis._tables.study import Study

# The word for how well networks agree, by the lowest LOC at the paper's size that earns it.
_DEGREES = {0.8: "closely", 0.5: "moderately", 0.2: "weakly", -1: "hardly at all"}
AGREEMENT = "agreement"  # The key of the finding on LOC at large.
_UNCLEAR = "not clearly"
_NEGLIGIBLE_VARIANCE = 0.01
_UNSOUND = {
    DIVERGED: "Over a fifth of the members diverged, so the rest are no fair sample. Lower lr.",
    UNSTABLE: "The loss has risen, and ends above that of a guess. Try a lower lr.",
    WEAK: f"Training accuracy is never {LEAST_GAIN} above both its start and that of a constant "
    "answer, so there is too little learning to have an order. Try more epochs or a higher lr.",
}
_LEFT_OUT = (
    ("diverged", "diverged", "They are left out of the statistics. Try a lower lr."),
    (REPEATED, "repeated another", "Copies count once. Give each network a seed of its own."),
    ("failed", "failed", "`pcbias status` gives the reasons."),
    ("missing", "still to train", "Run the sweep again to finish it."),
)


def findings(evidence: Evidence) -> list[Finding]:
    return [*setting_findings(evidence), *_agreement(evidence), *_caveats(evidence)]


def _agreement(evidence: Evidence) -> Iterator[Finding]:
    locs = {id: s.loc_10 for id, s in evidence.summaries.items() if not s.caveat}
    values = {id: loc.r for id, loc in locs.items() if loc.r is not None}
    if not values and any(s.train.loc.r is not None for s in evidence.summaries.values()):
        detail = "The tables have their LOC, but it doesn't describe networks that learn."
        yield Finding("No condition trained well enough to show an order of learning.", detail)
        return
    if not values:
        detail = "It needs two networks that finish training, and scores that aren't all tied."
        yield Finding("No condition has an LOC.", detail)
        return
    lowest, highest = min(values, key=values.__getitem__), max(values, key=values.__getitem__)

    def quoted(id: str) -> str:
        return f"{values[id]:.2f}{_where(evidence.study, id)}"

    members = least_to_most(len(evidence.summaries[id].members) for id in values)
    size = f"For {PAPERS_SIDE} networks a side, as estimated from {members} members"
    if len(values) == 1:
        detail = f"{size}, LOC is {locs[lowest].interval}."
    else:
        detail = f"{size}, LOC runs from {quoted(lowest)} to {quoted(highest)}."
    needed = [networks_needed(r, locs[id].n_per_side, 0.95) for id, r in values.items()]
    if finite := [n for n in needed if n is not None]:
        detail += f" To reach 0.95 takes about {count(statistics.median_high(finite), 'network')}"
        detail += " a side"
        if len(finite) > 1:
            detail += f" in the median condition, and {max(finite):,} at worst"
        detail += "."
    yield Finding(
        agreement_in_words([locs[id] for id in values]), detail, AGREEMENT, conditions=[*values]
    )


def agreement_in_words(locs: list[Estimate]) -> str:
    found = Counter(map(_degree, locs))
    degrees = [degree for degree in (*_DEGREES.values(), _UNCLEAR) if found[degree]]
    if degrees == [_UNCLEAR]:
        return "The evidence doesn't show that networks agree on the order of learning."
    if len(degrees) == 1:
        where = f", in each of {len(locs):,} conditions" * (len(locs) > 1)
        if degrees == [_DEGREES[-1]]:
            return f"Networks hardly agree on the order of learning{where}."
        return f"Networks agree {degrees[0]} on the order of learning{where}."
    *first, last = (f"{degree} in {found[degree]:,}" for degree in degrees)
    parts = f"{', '.join(first)} and {last}"
    return f"Of {len(locs):,} conditions, networks agree on the order of learning {parts}."


def _degree(loc: Estimate) -> str:
    if loc.r is None or (loc.low or 0) <= 0:
        return _UNCLEAR
    return next(degree for least, degree in _DEGREES.items() if loc.r >= least)


def _where(study: Study, id: str) -> str:
    """A condition inside a sentence. With many axes, those that do nothing are omitted."""
    condition = study.conditions[id]
    keys = study.axes
    if len(keys) > 2:
        keys = [key for key in keys if condition.settings().get(key) not in PLAIN]
    return f" ({describe(condition, keys).replace(' ', ', ')})" if keys else ""


def _caveats(evidence: Evidence) -> Iterator[Finding]:
    study, summaries = evidence.study, evidence.summaries
    for kind, why in _UNSOUND.items():
        if ids := [id for id, summary in summaries.items() if summary.caveat == kind]:
            state = "often diverged" if kind == DIVERGED else f"is {kind}"
            yield Finding(
                f"Training {state} in {count(len(ids), 'condition')}, which no finding uses.",
                f"{why} The first is {study.name(ids[0])}.",
                kind,
                conditions=ids,
            )
    if shared := [id for id, summary in summaries.items() if summary.shared_start]:
        yield Finding(
            f"The networks share their initial weights in {count(len(shared), 'condition')}.",
            "A shared initialisation raises LOC. Unless the weights are pretrained, "
            "look for a fixed seed in the code that builds the network.",
            "shared-start",
            conditions=shared,
        )
    if study.outdated:
        yield Finding(
            f"An earlier release trained {count(len(study.outdated), 'condition')} in another way.",
            "They are listed as outdated=true, and are left out of the settings' effects.",
            "outdated",
            conditions=sorted(study.outdated),
        )
    odd, why = unlike_splits(study.conditions, study.rows)
    if odd:
        lead = f"The test split is unlike the training split in {count(len(odd), 'condition')}."
        yield Finding(lead, f"{why} The first is {study.name(odd[0])}.", "unlike", conditions=odd)
    if copies := max(row.get("test_copies") or 0 for row in study.rows.values()):
        yield Finding("The splits overlap.", copies_in_words(copies, study.data["test"]))
    shares = {id: row["amplified_variance"] for id, row in study.rows.items()}
    if faint := {id: s for id, s in shares.items() if s is not None and s < _NEGLIGIBLE_VARIANCE}:
        yield Finding(
            f"Amplification barely changes the data in {count(len(faint), 'condition')}.",
            f"The amplified PCs end up with at most {100 * max(faint.values()):.2g}% of the "
            "variance. To make it a real test, give the share that they should have, as in "
            "amplify_to=0.5.",
            "faint",
            conditions=[*faint],
        )
    for key, scope in {"loc": "LOC", "fastest": "LOC on the fastest 20%"}.items():
        if tied := [id for id, s in summaries.items() if getattr(s.train, key).note == TIED]:
            yield Finding(
                f"{scope} is undefined in {count(len(tied), 'condition')}.",
                "The scores are all tied there, as when every network gets those examples right "
                "from the first epoch, so there is no order to agree on.",
                f"tied-{key}",
                conditions=tied,
            )
    states = counts(evidence).values()
    for state, verb, detail in _LEFT_OUT:
        if own := {row["condition"]: row[state] for row in states if row[state]}:
            members = count(sum(own.values()), "member")
            lead = f"{members} {verb}, in {count(len(own), 'condition')}."
            yield Finding(lead, detail, f"members-{state}", conditions=[*own])
