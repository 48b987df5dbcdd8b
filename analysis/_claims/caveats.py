"""What a reader must know before quoting a study: the members and conditions that don't count."""

import math
from collections.abc import Iterator
from typing import NamedTuple

from pcbias._base.words import count
from pcbias._conditions.settings import BY_CHANNEL, Condition
from pcbias._data.comparison import copies_in_words, spread_in_words, unlike
from pcbias._data.spectrum import CENTRED, effective_pcs, is_white, stored_name
from pcbias.analysis._claims.evidence import Evidence
from pcbias.analysis._stats.health import LEAST_GAIN, UNSTABLE, WEAK
from pcbias.analysis._stats.interval import TIED
from pcbias.analysis._tables.repeats import REPEATED
from pcbias.analysis._tables.statistics import Statistics

_NEGLIGIBLE_VARIANCE = 0.01
_UNSOUND = {
    UNSTABLE: "The loss has risen, and ends above that of a guess. Try a lower lr.",
    WEAK: f"Training accuracy gains under {LEAST_GAIN} on its start or on giving one answer, over "
    "examples and over classes alike. So there is little learning to put in order. Try more "
    "epochs or a higher lr.",
}
_LEFT_OUT = (
    ("diverged", "diverged", "They are left out of the statistics. Try a lower lr."),
    (REPEATED, "repeated another", "Copies count once. Give each network a seed of its own."),
    ("failed", "failed", "`pcbias status` gives the reasons."),
    ("missing", "still to train", "Run the sweep again to finish it."),
)


class Finding(NamedTuple):
    lead: str
    detail: str
    axis: str | None = None  # The setting that it is about. Empty if it is about LOC at large.


def caveats(analysis: Statistics) -> Iterator[Finding]:
    study, summaries = analysis.study, analysis.summaries
    for kind, why in _UNSOUND.items():
        if ids := [id for id, summary in summaries.items() if summary.caveat == kind]:
            yield Finding(
                f"Training is {kind} in {count(len(ids), 'condition')}, which no finding rests on.",
                f"{why} The first is {study.name(ids[0])}.",
            )
    if shared := sum(summary.shared_start for summary in summaries.values()):
        yield Finding(
            f"The networks share their initial weights in {count(shared, 'condition')}.",
            "LOC there includes what a common start gives them. Unless the start is pretrained, "
            "look for a fixed seed in the code that builds the network.",
        )
    if study.outdated:
        yield Finding(
            f"An earlier release trained {count(len(study.outdated), 'condition')} in another way.",
            "They are listed as outdated=true, and no setting's effect rests on them.",
        )
    if odd := [id for id, row in study.rows.items() if unlike(row.get("test_spread"))]:
        first = min(odd, key=lambda id: study.conditions[id].whitened)
        why = spread_in_words(study.rows[first]["test_spread"], study.conditions[first].whitened)
        lead = f"The test split is unlike the training split in {count(len(odd), 'condition')}."
        yield Finding(lead, f"{why} The first is {study.name(first)}.")
    if copies := max(row.get("test_copies") or 0 for row in study.rows.values()):
        yield Finding("The splits overlap.", copies_in_words(copies, study.data["test"]))
    shares = [row["amplified_variance"] for row in study.rows.values()]
    if faint := [share for share in shares if share is not None and share < _NEGLIGIBLE_VARIANCE]:
        yield Finding(
            f"Amplification barely changes the data in {count(len(faint), 'condition')}.",
            f"The amplified PCs end up with at most {100 * max(faint):.2g}% of the variance. "
            "To make it a real test, give the share that they should have, as in amplify_to=0.5.",
        )
    splits = [summary.train for summary in summaries.values()]
    for scope, tied in (
        ("LOC", sum(s.loc.note == TIED for s in splits)),
        ("LOC on the fastest 20%", sum(s.fastest.note == TIED for s in splits)),
    ):
        if tied:
            yield Finding(
                f"{scope} is undefined in {count(tied, 'condition')}.",
                "The scores are all tied there, as when every network gets those examples right "
                "from the first epoch, so there is no order to agree on.",
            )
    for state, verb, detail in _LEFT_OUT:
        if numbers := [row[state] for row in analysis.counts.values() if row[state]]:
            lead = f"{count(sum(numbers), 'member')} {verb}, in {count(len(numbers), 'condition')}."
            yield Finding(lead, detail)


def white_already(evidence: Evidence, condition: Condition) -> str:
    """Why whitening this condition's data tests nothing. Empty if it does test something."""
    return "" if condition.transformed else white_under(evidence, condition.standardise)


def white_under(evidence: Evidence, rule: str) -> str:
    """The same for the data under a rule of standardisation. It reads their whole spectrum."""
    data, basis = evidence.study.data, stored_name(CENTRED, rule)
    if not evidence.store.has("spectra", f"{data['data_id']}-{basis}"):
        return ""
    values = evidence.store.spectrum(data["data_id"], basis, directions=False).eigenvalues
    # Constant features don't count, and with few examples the rank doesn't show how many they are.
    q = len(values) if len(values) < data["train"] - 1 else math.prod(data["shape"])
    if not is_white(effective_pcs(values), data["train"], q):
        return ""
    why = "The standardised data are as good as white already, so whitening has nothing to remove."
    remedy = " If the features' own scales matter, keep them with standardise=global."
    return why + remedy * (rule == BY_CHANNEL)
