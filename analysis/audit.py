"""The labels that are probably wrong"""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pcbias._base.words import count
from pcbias._store.schemas import SPLITS, Row, stacked
from pcbias.analysis._claims.experiment import Experiment
from pcbias.analysis._claims.needs import Needs
from pcbias.analysis._claims.outputs import Finding, Gallery, Output, Review, Rows, Table
from pcbias.analysis._script import main
from pcbias.analysis._stats.wrong_labels import Judgement, Rates
from pcbias.analysis._tables.derived.scores import condition_scores
from pcbias.analysis._tables.evidence import Evidence

_SHOWN, _MOST_PAIRS = 24, 100
_RANKED = "condition name text class_name suggested_class held_out_confidence flagged split example"
_PAIR = ["class_name", "suggested_class"]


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
        judgement, pairs = Judgement(scores, ensemble.condition.balance), _confusions(scores)
        where = f"With {ensemble.name}: " * (len(ensembles) > 1)
        found = _findings(judgement, scores, pairs)
        yield Rows("findings", [keys | {"lead": where + f.lead, "detail": f.detail} for f in found])

        yield Review(ensemble.id, scores)
        first = scores.slice(0, _SHOWN)
        pngs = pa.array(evidence.thumbnails(first["place"].to_pylist()), pa.binary())
        about = "Each has its label, and the class that the members which never saw it suggest."
        shown = first.append_column("png", pngs).to_pylist()
        yield Gallery("The least likely labels", about, shown)
        ranked = scores.select([name for name in _RANKED.split() if name in scores.column_names])
        caption = "Every example: the flagged ones first, and then by how unlikely its label is."
        yield Table("audit", caption, ranked)
        yield Table("audit_confusions", "The classes that are confused.", pairs)
        row = {"condition": ensemble.id} | _row_of_rates(judgement)
        yield Table("audit_rates", "The share of the labels that is wrong.", [row])


def _confusions(scores: pa.Table) -> pa.Table:
    groups = scores.filter(scores["flagged"]).group_by(["condition", *_PAIR])
    pairs = groups.aggregate([([], "count_all")]).rename_columns({"count_all": "flags"})
    order = [("flags", "descending"), *((name, "ascending") for name in _PAIR)]
    return pairs.sort_by(order).slice(0, _MOST_PAIRS)


def _row_of_rates(judgement: Judgement) -> Row:
    """A weak model's mistakes look like wrong labels, so it gives only an upper bound."""
    trusted, whole = judgement.trusted(), judgement.rates()

    def columns(name: str, rates: Rates) -> Row:
        estimate, low = (rates.estimate, rates.low) if trusted else (None, 0.0)
        return {name: estimate, f"{name}_low": low, f"{name}_high": rates.high}

    row = columns("noise_rate", whole) | {"trusted": trusted}
    for split, rows in judgement.splits.items():
        row |= columns(f"{split}_noise_rate", judgement.rates(rows))
    return row | {"disagreement": whole.disagreement, "disagreement_where_sure": whole.where_sure}


def _findings(judgement: Judgement, scores: pa.Table, pairs: pa.Table) -> Iterator[Finding]:
    rates, flagged = judgement.rates(), pc.sum(scores["flagged"]).as_py()
    verb = "is" if flagged == 1 else "are"
    counted = f"{flagged:,} of {count(len(scores), 'label')} {verb} flagged"
    detail = (
        f"The model disagrees with {rates.disagreement:.1%} of the labels that it never saw, which "
        f"includes its own mistakes, and with {rates.where_sure:.1%} where it is surest."
    )
    if not judgement.trusted():
        remedy = "a stronger --encoder, better features or more examples"
        yield Finding(
            "The model is too weak for its flags to be trusted. "
            f"At most {rates.high:.0%} of the labels are wrong, and perhaps none.",
            f"{detail} {counted}, and many may be its own mistakes. "
            f"Try {'--set balance=true' if judgement.lopsided else remedy}.",
        )
        return
    if rates.estimate < 0.01:
        hard = ", perhaps only for being hard" * bool(flagged)
        yield Finding(f"Few labels are wrong: {_range(rates)}. {counted}{hard}.", detail)
    else:
        yield Finding(f"{_range(rates)} of the labels are wrong. {counted}.", detail)
    own = [judgement.rates(judgement.splits[s]) for s in SPLITS if s in judgement.splits]
    if max(each.low for each in own) > min(each.high for each in own):
        train, test = map(_range, own)
        lead = (
            f"The splits differ: {train} of training labels are wrong, and {test} of test labels."
        )
        yield Finding(lead, "The table audit_rates has each split's rate.")
    if flagged:
        some = "; ".join(
            f"{row['class_name']} for {row['suggested_class']} ({row['flags']:,})"
            for row in pairs.slice(0, 3).to_pylist()
        )
        yield Finding(f"The commonest flags are of {some}.", "The label comes first in each.")


def _range(rates: Rates) -> str:
    return f"{rates.low:.1%} to {rates.high:.1%}"


NEEDS = Needs(
    "a condition with holdout above 0, on the dataset's own labels",
    [{"depth": 1, "holdout": 0.3, "lr": 0.1, "weight_decay": 0.15, "members": 40}],
    allows=None,
    forbids="labels separable",
    unless=lambda c: "holdout" * (not c.holdout),
)
assess = Experiment(_outputs, needs=NEEDS)

if __name__ == "__main__":
    main(__file__)
