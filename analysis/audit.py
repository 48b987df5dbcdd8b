"""The labels that are probably wrong"""

from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pcbias._base.words import count
from pcbias._store.schemas import stacked
from pcbias.analysis._claims.caveats import Finding
from pcbias.analysis._claims.evidence import Evidence, StoredEnsemble
from pcbias.analysis._claims.experiment import Experiment
from pcbias.analysis._claims.outputs import Gallery, Output, Rows, Table
from pcbias.analysis._read.scores import condition_scores
from pcbias.analysis._script import main

_MOST_OWN_ERROR = 0.15
_LEAST_SKILL = 1 / 3  # Of the way from chance to full agreement with the labels.
_SHOWN, _MOST_PAIRS = 24, 100
_RANKED = "name text class_name suggested_class held_out_confidence flagged split example"


class Rates(NamedTuple):
    """How often the members that never saw an example disagree with its label."""

    flagged: float
    overall: float  # Wrong labels, and the model's own mistakes.
    where_sure: float  # On the surer half of each suggested class, where mistakes are few.
    skill: float  # The agreement there, as a mean over classes. Chance is 0, and perfection 1.

    @classmethod
    def of(cls, scores: pa.Table, classes: int) -> "Rates":
        label, suggested, sureness, flagged = (
            scores[name].to_numpy()
            for name in ("class_name", "suggested_class", "suggested_confidence", "flagged")
        )
        differs, sure, agreement = label != suggested, np.zeros(len(label), bool), 0.0
        for own in (suggested == name for name in np.unique(suggested)):
            own &= sureness >= np.median(sureness[own])
            sure, agreement = sure | own, agreement + 1 - differs[own].mean()
        return cls(
            flagged.mean(), differs.mean(), differs[sure].mean(), (agreement - 1) / (classes - 1)
        )

    @property
    def own_error(self) -> float:
        return max(0, self.overall - self.where_sure) / max(1 - self.where_sure, 1e-9)

    @property
    def weak(self) -> bool:
        return self.own_error > _MOST_OWN_ERROR or self.skill < _LEAST_SKILL


def _outputs(evidence: Evidence) -> Iterator[Output]:
    study, ensembles = evidence.study, evidence.ensembles(needs="held_out")
    keys = {"sweep": study.sweep, "data_id": study.data_id}
    if not ensembles:
        detail = "It needs a condition with holdout above 0, whose members finish training."
        yield Rows("findings", [keys | Finding("There is no audit.", detail)._asdict()])
    for ensemble in ensembles:
        splits = condition_scores(evidence.store, study.rows[ensemble.id], ensemble.members)
        scores = stacked(list(splits.values()))
        scores = scores.append_column("place", pa.array(np.arange(len(scores))))
        scores = scores.filter(pc.is_valid(scores["flagged"]))
        scores = scores.sort_by([("flagged", "descending"), ("held_out_confidence", "ascending")])
        rates = Rates.of(scores, len(study.data["classes"]))
        flagged = scores.filter(scores["flagged"])
        pairs = Counter(
            zip(
                *(flagged[key].to_pylist() for key in ("class_name", "suggested_class")),
                strict=True,
            )
        )
        where = f"With {ensemble.name}: " * (len(ensembles) > 1)
        found = _findings(rates, len(flagged), len(scores), pairs)
        yield Rows("findings", [keys | {"lead": where + f.lead, "detail": f.detail} for f in found])
        yield from _lists(evidence, ensemble, scores, rates, pairs)


def _findings(
    rates: Rates, flagged: int, examples: int, pairs: Counter[tuple[str, str]]
) -> Iterator[Finding]:
    counted = f"{flagged:,} of {count(examples, 'label')} {'is' if flagged == 1 else 'are'} flagged"
    if rates.weak:
        yield Finding(
            "The model is too weak for its flags to be trusted, so there is no noise rate.",
            f"It disagrees with {rates.overall:.0%} of the labels that it never saw, and with "
            f"{rates.where_sure:.0%} where it is surest. {counted}, and many may be its own "
            "mistakes. Try a stronger --encoder, or more examples.",
        )
        return
    bounds = (
        f"The model disagrees with {rates.where_sure:.1%} of the labels where it is surest, and "
        f"with {rates.overall:.1%} of all. The true rate usually lies between those."
    )
    if rates.where_sure < rates.flagged / 4 or not flagged:
        lead = f"Few labels are wrong. {counted}" + ", most of them hard examples" * bool(flagged)
        yield Finding(f"{lead}.", bounds)
    else:
        yield Finding(f"{counted}: a noise rate of about {rates.flagged:.1%}.", bounds)
    if pairs:
        some = "; ".join(f"{a} for {b} ({n:,})" for (a, b), n in pairs.most_common(3))
        yield Finding(f"The commonest flags are of {some}.", "The label comes first in each.")


def _lists(
    evidence: Evidence,
    ensemble: StoredEnsemble,
    scores: pa.Table,
    rates: Rates,
    pairs: Counter[tuple[str, str]],
) -> Iterator[Output]:
    key, first = {"condition": ensemble.id}, scores.slice(0, _SHOWN)
    shown = first.append_column(
        "png", pa.array(evidence.thumbnails(first["place"].to_pylist()), pa.binary())
    )
    about = "Each has its label, and the class that the members which never saw it suggest."
    yield Gallery("The least likely labels", about, shown.to_pylist())
    ranked = scores.select([name for name in _RANKED.split() if name in scores.column_names])
    caption = "Every example: the flagged ones first, and then by how unlikely its label is."
    yield Table("audit", caption, (key | row for row in ranked.to_pylist()))
    names = "class_name", "suggested_class"
    confused = [
        key | dict(zip(names, pair, strict=True)) | {"flags": n}
        for pair, n in pairs.most_common(_MOST_PAIRS)
    ]
    if confused:
        yield Table("audit_confusions", "The classes that are confused.", confused)
    row: dict[str, object] = {
        **key,
        "noise_rate": None if rates.weak else rates.flagged,
        "trusted": not rates.weak,
    }
    row |= {"disagreement": rates.overall, "disagreement_where_sure": rates.where_sure}
    yield Table("audit_rates", "The share of the labels that is wrong.", [row])


assess = Experiment(_outputs)

if __name__ == "__main__":
    main(__file__)
